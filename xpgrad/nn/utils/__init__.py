"""Helpers under PyTorch's names."""

from xpgrad.nn.init import skip_init
from xpgrad.nn.utils import rnn

__all__ = ["rnn", "skip_init"]
