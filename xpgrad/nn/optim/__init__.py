"""Optimisers, for modules and for any tree of arrays, with PyTorch's arguments and updates."""

from xpgrad.nn.optim import lr_scheduler
from xpgrad.nn.optim.accumulation import Accumulator
from xpgrad.nn.optim.base import Optimizer
from xpgrad.nn.optim.clipping import clip_grad_norm, clip_grad_value
from xpgrad.nn.optim.first_order import SGD, Adam, AdamW, RMSprop
from xpgrad.nn.optim.lbfgs import LBFGS

__all__ = [
    "LBFGS",
    "SGD",
    "Accumulator",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "clip_grad_norm",
    "clip_grad_value",
    "lr_scheduler",
]
