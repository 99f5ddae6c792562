"""Encoder-decoder models of transformers that write text, such as T5, BART and TrOCR."""
