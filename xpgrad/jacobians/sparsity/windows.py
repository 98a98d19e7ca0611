"""The rules of ops that slide a window: running sums and convolutions."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.core.graph import Node
from xpgrad.jacobians.sparsity.context import Context, has_labels, union_of
from xpgrad.jacobians.sparsity.sets import Ints, Sets


def _windows(sets: Sets, labels: Ints, width: int) -> Ints:
    """Along the last axis, the union of each element with the `width - 1` before it."""
    reach = 1
    while reach < width:
        step = min(reach, width - reach)
        later = sets.union(labels[..., step:], labels[..., :-step])
        labels, reach = np.concatenate([labels[..., :step], later], axis=-1), reach + step
    return labels


def running_sum(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    labels = np.moveaxis(operands[0], node.params["axis"], -1)
    return np.moveaxis(_windows(sets, labels, labels.shape[-1]), -1, node.params["axis"])


def convolution(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    start, parts = node.params["start"], []
    for labels, other in zip(operands, reversed(node.inputs)):
        if has_labels(labels):
            padded = np.pad(labels, [*[(0, 0)] * (labels.ndim - 1), (0, other.shape[-1] - 1)])
            parts.append(_windows(sets, padded, other.shape[-1])[..., start : start + node.params["count"]])
    return union_of(sets, parts)


def _meeting(axis: Any, tap: int) -> tuple[Ints, Ints]:
    """Where a tap meets the image: the windows, and the places in the image."""
    places = np.arange(axis.windows) * axis.stride + tap * axis.dilation - axis.padding
    inside = np.flatnonzero((places >= 0) & (places < axis.size))
    return inside, places[inside]


def layer(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    """`conv` and `conv_transpose`. All the channels of a group are taken to mix."""
    (data, kernel), axes, parts = operands, node.params["axes"], []
    is_transposed, shape = node.primitive.name == "conv_transpose", node.outputs[0].shape
    if has_labels(kernel):
        mixed = sets.along(kernel, [1 if is_transposed else 2, *range(3, kernel.ndim)])
        parts.append(mixed.reshape(1, *shape[1:3], *(1,) * len(axes)))
    if has_labels(data):
        nonzero, data = sets.read(kernel), sets.along(data, [2])
        total = np.zeros((*shape[:2], 1, *shape[3:]), np.int64)
        for taps in itertools.product(*(range(axis.taps) for axis in axes)):
            if type(nonzero) is not np.ndarray or nonzero[np.s_[:, :, :] + taps].any():
                keys = [(..., *np.ix_(*side)) for side in zip(*map(_meeting, axes, taps))]
                own, source = keys[::-1] if is_transposed else keys
                total[own] = sets.union(total[own], data[source])
        parts.append(total)
    return union_of(sets, parts)
