"""Differential privacy: the rows give only noisy counts, and the model fits made-up rows."""
