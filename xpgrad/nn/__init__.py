"""Modules, layers and optimisers, with PyTorch's names, layouts and initialisation."""

from xpgrad.nn import functional, optim
from xpgrad.nn.layers import Dropout, Linear, ReLU, Sequential, Sigmoid, Tanh
from xpgrad.nn.module import Buffer, Module, Parameter

__all__ = [
    "Buffer",
    "Dropout",
    "Linear",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
    "Sigmoid",
    "Tanh",
    "functional",
    "optim",
]
