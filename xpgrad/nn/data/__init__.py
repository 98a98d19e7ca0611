"""Batches from arrays, memory-mapped files and ragged sequences."""

from xpgrad.nn.data.loader import DataLoader
from xpgrad.nn.data.ragged import Padded, Ragged

__all__ = ["DataLoader", "Padded", "Ragged"]
