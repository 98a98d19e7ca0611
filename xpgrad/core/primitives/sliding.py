"""The convolutions of neural networks, which do not flip the kernel.

With G groups, an image is (N, G, C, *size), a kernel (G, F, C, *taps) and the features (N, G, F, *windows).
Any two give the third, and each of those three ops has the other two as its derivatives. They go through
the features block by block, so the matrix of patches is never whole.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.eager_kernels import Composite, is_available, is_worth_compiling
from xpgrad.core.rules import Rule, Smooth
from xpgrad.core.values import Shape, Spec, Value, dtype_of

# Elements of patches in one block: what a processor's cache holds, or what keeps a device busy.
_BLOCK_ON_HOST, _BLOCK_ON_DEVICE = 1 << 19, 1 << 24
# Up to this many elements of patches, one gather through a table is quicker than a slice for each tap.
_MOST_GATHERED = 1 << 13
# NumPy multiplies about this many times as it would pass over one element. So many of those repay a kernel.
_PRODUCTS_AN_ELEMENT, _LEAST_COMPILED = 16, 1 << 17


class Axis(NamedTuple):
    """Tap `k` of feature `o` meets the image at `o * stride + k * dilation - padding`, if that exists."""

    size: int
    taps: int
    windows: int
    stride: int
    dilation: int
    padding: int


Axes: TypeAlias = tuple[Axis, ...]
Slices: TypeAlias = tuple[slice, ...]


def _blocks(shape: Shape, most: int) -> Iterator[tuple[range, ...]]:
    """Boxes of nearly one size, none above `most` elements, that cover `shape`."""
    axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most)
    size, inner = shape[axis], shape[axis + 1 :]
    step = math.ceil(size / math.ceil(size / (most // math.prod(inner))))
    for outer in itertools.product(*map(range, shape[:axis])):
        for start in range(0, size, step):
            yield *(range(i, i + 1) for i in outer), range(start, min(start + step, size)), *map(range, inner)


def _meetings_along(axis: Axis, span: range) -> Iterator[tuple[slice, slice] | None]:
    for tap in range(axis.taps):
        shift = tap * axis.dilation - axis.padding
        first = max(span.start, -(shift // axis.stride))
        last = min(span[-1], (axis.size - 1 - shift) // axis.stride)
        in_image = slice(first * axis.stride + shift, last * axis.stride + shift + 1, axis.stride)
        yield (slice(first - span.start, last - span.start + 1), in_image) if first <= last else None


@functools.lru_cache(maxsize=512)
def _meetings(axes: Axes, spans: tuple[range, ...]) -> list[tuple[int, Slices, Slices]]:
    """For each tap that meets the image in this block: its number, and where, in the block and the image."""
    taps = enumerate(itertools.product(*map(_meetings_along, axes, spans)))
    return [(tap, *zip(*parts)) for tap, parts in taps if None not in parts]  # type: ignore[misc]


class _Sweep:
    """One op's way through the blocks. Its arrays have the axes group, channel, example."""

    def __init__(self, backend: Backend, axes: Axes, n: int, kernel: Shape, dtype: Any) -> None:
        g, f, c = kernel[:3]
        self.backend, self.xp, self.axes, self.dtype = backend, backend.xp, axes, dtype
        self.groups, self.features, self.channels = g, f, c
        self.taps = math.prod(axis.taps for axis in axes)
        shape, patch = (n, *(axis.windows for axis in axes)), g * c * self.taps
        self.blocks: list[tuple[range, ...]] = []
        if math.prod(shape) * patch * f:
            most = (_BLOCK_ON_HOST if backend is NUMPY else _BLOCK_ON_DEVICE) // patch
            # A narrower product would spend its time reading a large kernel.
            self.blocks += _blocks(shape, max(most, min(f, 512)))

    def zeros(self, shape: Shape) -> Value:
        return self.xp.zeros(shape, dtype=self.dtype, device=self.backend.device)

    def by_group(self, x: Value) -> Value:
        return self.xp.permute_dims(x, (1, 2, 0, *range(3, x.ndim)))

    def pairs(self, block: tuple[range, ...]) -> Iterator[tuple[Any, Any]]:
        """Keys of the same elements in the patches and in the image."""
        every, examples = slice(None), slice(block[0].start, block[0].stop)
        for tap, in_block, in_image in _meetings(self.axes, block[1:]):
            yield (every, every, tap, every, *in_block), (every, every, examples, *in_image)

    def patch_shape(self, block: tuple[range, ...]) -> Shape:
        return self.groups, self.channels, self.taps, *map(len, block)

    def patches(self, image: Value, block: tuple[range, ...]) -> Value:
        patches = self.zeros(self.patch_shape(block))
        for own, source in self.pairs(block):
            patches[own] = image[source]
        return self.xp.reshape(patches, (self.groups, self.channels * self.taps, -1))

    def rows(self, features: Value, block: tuple[range, ...]) -> Value:
        return self.xp.reshape(features[_key(block)], (self.groups, self.features, -1))

    def matrix(self, kernel: Value) -> Value:
        return self.xp.reshape(kernel, (self.groups, self.features, self.channels * self.taps))


def _key(block: tuple[range, ...]) -> Slices:
    return slice(None), slice(None), *(slice(span.start, span.stop) for span in block)


class _Table(NamedTuple):
    """For each element of the patches, its place in the flat image, from 1. The padding is at 0."""

    places: np.ndarray[Any, Any]
    size: Shape
    windows: Shape
    taps: Shape

    def patches(self, image: Value) -> Value:
        flat = np.zeros(image.size + 1, image.dtype)
        flat[1:] = image.ravel()
        return flat.take(self.places)


@functools.lru_cache(maxsize=128)
def _table(axes: Axes, n: int, groups: int, channels: int) -> _Table | None:
    """For patches by example, group, channel and tap together, and window. None if they are many."""
    size, taps, windows = tuple(zip(*axes))[:3]
    if not 0 < n * groups * channels * math.prod(taps + windows) <= _MOST_GATHERED or 0 in size:
        return None
    sweep, shape = _Sweep(NUMPY, axes, n, (groups, 1, channels), np.intp), (n, groups, channels, *size)
    numbers = sweep.by_group(np.arange(1, math.prod(shape) + 1).reshape(shape))
    places = sweep.patches(numbers, tuple(map(range, (n, *windows))))
    return _Table(places.reshape(*places.shape[:2], n, -1).transpose(2, 0, 1, 3).copy(), size, windows, taps)


def _rows(features: Value) -> Value:
    return features.reshape(*features.shape[:3], -1)


def _gathered_features(table: _Table, image: Value, kernel: Value) -> Value:
    rows = kernel.reshape(*kernel.shape[:2], -1) @ table.patches(image)
    return rows.reshape(rows.shape[:3] + table.windows)


def _gathered_image(table: _Table, features: Value, kernel: Value) -> Value:
    shape = (*features.shape[:2], kernel.shape[2], *table.size)
    flat = np.zeros(math.prod(shape) + 1, kernel.dtype)
    patches = kernel.reshape(*kernel.shape[:2], -1).mT @ _rows(features)
    np.add.at(flat, table.places.ravel(), patches.ravel())
    return flat[1:].reshape(shape)


def _gathered_kernel(table: _Table, image: Value, features: Value) -> Value:
    rows, patches = _rows(features), table.patches(image)
    if len(rows) > 1:
        rows, patches = (x.transpose(1, 2, 0, 3).reshape(*x.shape[1:3], -1) for x in (rows, patches))
    return (rows @ patches.mT).reshape(*features.shape[1:3], image.shape[2], *table.taps)


def _features_spec(image: Value, kernel: Value, *, axes: Axes) -> Spec:
    return Spec((image.shape[0], *kernel.shape[:2], *(axis.windows for axis in axes)), dtype_of(image))


def _image_spec(features: Value, kernel: Value, *, axes: Axes) -> Spec:
    return Spec((*features.shape[:2], kernel.shape[2], *(axis.size for axis in axes)), dtype_of(kernel))


def _kernel_spec(image: Value, features: Value, *, axes: Axes) -> Spec:
    return Spec((*features.shape[1:3], image.shape[2], *(axis.taps for axis in axes)), dtype_of(image))


def _features(backend: Backend, image: Value, kernel: Value, *, axes: Axes) -> Value:
    sweep = _Sweep(backend, axes, image.shape[0], kernel.shape, image.dtype)
    result = sweep.zeros(_features_spec(image, kernel, axes=axes).shape)
    image, features, matrix = sweep.by_group(image), sweep.by_group(result), sweep.matrix(kernel)
    for block in sweep.blocks:
        rows = backend.matmul(matrix, sweep.patches(image, block))
        features[_key(block)] = backend.xp.reshape(rows, (*kernel.shape[:2], *map(len, block)))
    return result


def _image(backend: Backend, features: Value, kernel: Value, *, axes: Axes) -> Value:
    sweep = _Sweep(backend, axes, features.shape[0], kernel.shape, kernel.dtype)
    result = sweep.zeros(_image_spec(features, kernel, axes=axes).shape)
    image, features, matrix = sweep.by_group(result), sweep.by_group(features), sweep.matrix(kernel).mT
    for block in sweep.blocks:
        patches = backend.matmul(matrix, sweep.rows(features, block))
        patches = backend.xp.reshape(patches, sweep.patch_shape(block))
        for own, target in sweep.pairs(block):
            image[target] += patches[own]
    return result


def _kernel(backend: Backend, image: Value, features: Value, *, axes: Axes) -> Value:
    shape = _kernel_spec(image, features, axes=axes).shape
    sweep = _Sweep(backend, axes, image.shape[0], shape, image.dtype)
    image, features, total = sweep.by_group(image), sweep.by_group(features), sweep.matrix(sweep.zeros(shape))
    for block in sweep.blocks:
        total += backend.matmul(sweep.rows(features, block), sweep.patches(image, block).mT)
    return backend.xp.reshape(total, shape)


def _merged_into(x: Value, axis: int) -> Value:
    """`x` with its batch axis as the slow part of `axis`."""
    x = ops.move_axis(x, 0, axis)
    return ops.reshaped(x, (*x.shape[:axis], x.shape[axis] * x.shape[axis + 1], *x.shape[axis + 2 :]))


def _padded(image: Value, axes: Axes) -> tuple[Value, Axes]:
    """A kernel would pad it in scratch memory, which stays allocated, and with code for this one shape."""
    ends = [(axis.windows - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1 for axis in axes]
    sizes = tuple(max(end, axis.padding + axis.size) for end, axis in zip(ends, axes))
    if sizes == image.shape[3:] or any(axis.padding < 0 for axis in axes):
        return image, axes
    padded = np.zeros(image.shape[:3] + sizes, image.dtype)
    inside: Any = ..., *(slice(axis.padding, axis.padding + axis.size) for axis in axes)
    padded[inside] = image
    return padded, tuple(axis._replace(size=size, padding=0) for axis, size in zip(axes, sizes))


def _is_large(axes: Axes, n: int, g: int, c: int, f: int) -> bool:
    # Moving the patches costs as much as multiplying them by some more features.
    products = n * g * c * (f + _PRODUCTS_AN_ELEMENT) * math.prod(axis.taps * axis.windows for axis in axes)
    lengths = n, *(axis.size for axis in axes)
    return is_worth_compiling(products // _PRODUCTS_AN_ELEMENT, _LEAST_COMPILED, lengths)


def _primitive(
    name: str, roles: str, swept: Rule, gathered: Rule, shape: Callable[..., Spec], pull: Sequence[Rule]
) -> Smooth:
    """`roles` names the first three axes of each operand and of the result."""
    *operands, result = roles.split()
    counts = operator.itemgetter(*map("".join(operands).index, "ngcf"))

    def impl(backend: Backend, x: Value, y: Value, *, axes: Axes) -> Value:
        if backend is NUMPY:
            n, g, c, f = counts(x.shape[:3] + y.shape[:3])
            if f and (table := _table(axes, n, g, c)) is not None:
                return gathered(table, x, y)
            if _is_large(axes, n, g, c, f) and is_available((x, y)):
                first, own = _padded(x, axes) if operands[0] == "ngc" else (x, axes)
                if results := Composite(op, (("axes", own),)).compiled([first, y]):
                    return results[0]
        return swept(backend, x, y, axes=axes)

    def batch(args: Sequence[Value], batched: Sequence[bool], size: int, *, axes: Axes) -> Value:
        # The batch joins the one axis that the result shares with just the batched operands.
        (role,) = [role for role in result if [role in own for own in operands] == list(batched)]
        parts = list(zip(args, batched, operands))
        length = next(x.shape[1 + own.index(role)] for x, flag, own in parts if flag)
        out = op(*[_merged_into(x, own.index(role)) if flag else x for x, flag, own in parts], axes=axes)
        axis = result.index(role)
        return ops.move_axis(
            ops.reshaped(out, (*out.shape[:axis], size, length, *out.shape[axis + 1 :])), axis, 0
        )

    push: list[Rule] = [lambda t, y, *, axes: op(t, y, axes=axes), lambda t, x, *, axes: op(x, t, axes=axes)]
    op: Smooth = Smooth(name, impl=impl, shape=shape, batch=batch, linear_in=(0, 1), push=push, pull=pull)
    return op


conv: Smooth = _primitive(
    "conv",
    "ngc gfc ngf",
    _features,
    _gathered_features,
    _features_spec,
    [
        lambda t, y, *, axes: conv_transpose(t, y, axes=axes),
        lambda t, x, *, axes: conv_kernel(x, t, axes=axes),
    ],
)
conv_transpose: Smooth = _primitive(
    "conv_transpose",
    "ngf gfc ngc",
    _image,
    _gathered_image,
    _image_spec,
    [lambda t, y, *, axes: conv(t, y, axes=axes), lambda t, x, *, axes: conv_kernel(t, x, axes=axes)],
)
conv_kernel: Smooth = _primitive(
    "conv_kernel",
    "ngc ngf gfc",
    _kernel,
    _gathered_kernel,
    _kernel_spec,
    [lambda t, y, *, axes: conv_transpose(y, t, axes=axes), lambda t, x, *, axes: conv(x, t, axes=axes)],
)
