"""Embedding models: sentence-transformers, image encoders, and CLIP with both of its towers."""
