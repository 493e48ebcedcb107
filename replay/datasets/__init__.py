"""Logged episodes: `load_dataset` reads them from many kinds of file, and `save_dataset` writes them. NumPy only."""

from .dataset import Dataset
from .loading import load_dataset
from .writing import save_dataset

__all__ = ["Dataset", "load_dataset", "save_dataset"]
