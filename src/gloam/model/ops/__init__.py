"""Tensor operations that the model's parts share."""
