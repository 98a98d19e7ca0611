"""Whole programs, which each library writes as its users would: their sizes, weights and data.

The modules beside this one have a function for each, from ``compiled`` to a ``Step``:

    from benchmarks.applications import in_xpgrad
    step = in_xpgrad.resnet18(compiled=True)
    step.call()
"""

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from benchmarks import workloads
from benchmarks.compare import CHANGE

Arrays: TypeAlias = dict[str, NDArray[Any]]

APPLICATIONS = {
    "resnet18": "ResNet-18 training step",
    "inference": "`mlp` inference, batch 1",
}
BATCH, SIDE, CLASSES = 8, 128, 1000
LEARNING_RATE, MOMENTUM = 1e-3, 0.9
# Input channels, output channels and stride of each residual block.
BLOCKS = (
    *((64, 64, 1), (64, 64, 1), (64, 128, 2), (128, 128, 1)),
    *((128, 256, 2), (256, 256, 1), (256, 512, 2), (512, 512, 1)),
)


def _convolutions() -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "stem", (64, 3, 7, 7)
    for number, (inputs, outputs, stride) in enumerate(BLOCKS):
        yield f"blocks.{number}.first", (outputs, inputs, 3, 3)
        yield f"blocks.{number}.second", (outputs, outputs, 3, 3)
        if stride != 1:
            yield f"blocks.{number}.shortcut", (outputs, inputs, 1, 1)


def resnet_state() -> Arrays:
    """Random weights and fresh statistics, named and laid out as in a PyTorch state dict."""
    rng = np.random.default_rng(0)

    def weight(*shape: int) -> NDArray[Any]:
        return rng.standard_normal(shape, np.float32) * math.prod(shape[1:]) ** -0.5

    state = {"head.weight": weight(CLASSES, 512), "head.bias": np.zeros(CLASSES, np.float32)}
    for name, shape in _convolutions():
        state[f"{name}.conv.weight"] = weight(*shape)
        for part, fill in ("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1):
            state[f"{name}.norm.{part}"] = np.full(shape[0], fill, np.float32)
    return state


def resnet_batch() -> tuple[NDArray[Any], NDArray[Any]]:
    rng = np.random.default_rng(1)
    return rng.standard_normal((BATCH, 3, SIDE, SIDE), np.float32), rng.integers(CLASSES, size=BATCH)


def training_outcome(loss: Any, state: Mapping[str, Any]) -> Arrays:
    """The loss and how far the state has moved: a wrong update would hide in the weights themselves."""
    moves = {f"{CHANGE} {name}": np.asarray(state[name]) - start for name, start in resnet_state().items()}
    return {"value": np.asarray(loss), **moves}


def classifier() -> tuple[list[tuple[NDArray[Any], NDArray[Any]]], NDArray[Any]]:
    """The weight and bias of each layer of the ``mlp`` workload, and one row of its input."""
    workload = workloads.build("mlp")
    return list(zip(workload.params[::2], workload.params[1::2])), workload.data[0][:1].copy()
