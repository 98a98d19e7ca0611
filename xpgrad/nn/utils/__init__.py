"""Helpers under PyTorch's names."""

from xpgrad.nn.utils import rnn

__all__ = ["rnn"]
