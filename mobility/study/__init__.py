"""Variants of a model, each trained with several seeds and compared."""
