"""The cached decoder of any encoder-decoder model of transformers, for the recipes that have one."""
