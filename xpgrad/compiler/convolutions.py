"""Convolutions as ones with no padding, which are plain contractions of strided views."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from xpgrad.compiler.kernel import has_arithmetic
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Node
from xpgrad.core.primitives.sliding import Axes, Axis, conv, conv_kernel
from xpgrad.core.values import Value, dtype_of, placement

# A transposed convolution is one convolution for each remainder of a position by the stride.
_MOST_PHASES = 64


def _reach(axis: Axis) -> int:
    return (axis.windows - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1


def _stays_inside(axes: Axes) -> bool:
    return all(axis.padding == 0 and _reach(axis) <= axis.size for axis in axes)


def is_contraction(node: Node) -> bool:
    if node.primitive is conv or node.primitive is conv_kernel:
        return _stays_inside(node.params["axes"]) and has_arithmetic(node.outputs[0].dtype)
    return node.primitive is ops.matmul and has_arithmetic(node.outputs[0].dtype)


def _extended(x: Value, spans: Sequence[range]) -> Value:
    """The positions `spans` of the last axes, with zeros where they lie outside."""
    whole, sizes = [range(size) for size in x.shape[:3]], x.shape[3:]
    inside = [range(max(span.start, 0), min(span.stop, size)) for span, size in zip(spans, sizes)]
    if inside == list(spans):
        return ops.sliced(x, (*whole, *spans))
    zeros = ops.zeros((*x.shape[:3], *map(len, spans)), dtype_of(x), placement(x))
    if not all(inside):
        return zeros
    at = [range(part.start - span.start, part.stop - span.start) for part, span in zip(inside, spans)]
    return ops.index_update(zeros, ops.sliced(x, (*whole, *inside)), at=(*whole, *at))


def _unpadded(image: Value, axes: Axes) -> tuple[Value, Axes]:
    spans = [range(-axis.padding, max(_reach(axis) - axis.padding, axis.size)) for axis in axes]
    return _extended(image, spans), tuple(a._replace(size=len(s), padding=0) for a, s in zip(axes, spans))


def _has_code(*operands: Value) -> bool:
    return has_arithmetic(dtype_of(operands[0])) and all(0 not in x.shape for x in operands)


def features(image: Value, kernel: Value, *, axes: Axes) -> Value | None:
    if _stays_inside(axes) or not _has_code(image, kernel):
        return None
    image, axes = _unpadded(image, axes)
    return conv(image, kernel, axes=axes)


def kernel(image: Value, features: Value, *, axes: Axes) -> Value | None:
    if _stays_inside(axes) or not _has_code(image, features):
        return None
    image, axes = _unpadded(image, axes)
    return conv_kernel(image, features, axes=axes)


def _phases(axis: Axis) -> list[tuple[range, range, range, Axis]]:
    """For each phase that some tap meets: its positions, those taps, the features that they meet, and how."""
    common = math.gcd(axis.stride, axis.dilation)
    phases = []
    for phase in range(min(axis.stride, axis.size)):
        meeting = [
            k for k in range(axis.taps) if (phase + axis.padding - k * axis.dilation) % axis.stride == 0
        ]
        if meeting:
            positions = range(phase, axis.size, axis.stride)
            taps = range(meeting[-1], -1, -(axis.stride // common))
            first = (phase + axis.padding - taps[0] * axis.dilation) // axis.stride
            own = Axis(0, len(taps), len(positions), 1, axis.dilation // common, 0)
            phases.append(
                (positions, taps, range(first, first + _reach(own)), own._replace(size=_reach(own)))
            )
    return phases


def image(features: Value, kernel: Value, *, axes: Axes) -> Value | None:
    if not _has_code(features, kernel) or math.prod(axis.stride for axis in axes) > _MOST_PHASES:
        return None
    kernel = ops.permuted(kernel, (0, 2, 1, *range(3, len(kernel.shape))))
    shape = (features.shape[0], *kernel.shape[:2], *(axis.size for axis in axes))
    result = ops.zeros(shape, dtype_of(kernel), placement(kernel))
    by_axis = list(map(_phases, axes))
    if not all(by_axis):
        return result
    spans = [range(min(p[2].start for p in phases), max(p[2].stop for p in phases)) for phases in by_axis]
    features = _extended(features, spans)
    for phase in itertools.product(*by_axis):
        positions, taps, met, own = zip(*phase)
        met = tuple(range(part.start - span.start, part.stop - span.start) for part, span in zip(met, spans))
        part = conv(
            ops.sliced(features, (*map(range, features.shape[:3]), *met)),
            ops.sliced(kernel, (*map(range, kernel.shape[:3]), *taps)),
            axes=own,
        )
        result = (
            part
            if part.shape == shape
            else ops.index_update(result, part, at=(*map(range, shape[:3]), *positions))
        )
    return result
