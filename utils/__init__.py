"""Padding, returns and other mathematics on NumPy or JAX arrays. Nothing here imports JAX."""
