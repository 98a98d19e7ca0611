"""Saving and loading trees of arrays, modules, optimisers and loaders, as safetensors files."""

from xpgrad.nn.checkpoints.loading import load
from xpgrad.nn.checkpoints.saving import save

__all__ = ["load", "save"]
