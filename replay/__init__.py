"""Stores of experience, and the collector that fills them. NumPy only."""
