"""One graph for every batch size, from the sketches of a few. They may differ only in sizes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.errors import ExportError
from xpgrad.onnx.sketch import Line, Sketch, Tensor
from xpgrad.onnx.tensors import HostArray

# Primes, so that no other size is likely to equal one. The fourth tests what three can always be fitted to.
SIZES = (23, 37, 53, 1009)
# Tried last, where it can be. It is past the bounds that code has, and is a multiple of its round numbers.
LARGE = 2**14 * 3 * 5 * 7
_MOST_CONSTANT_BYTES = 1 << 28
BATCH, SIZE = "batch", "/batch"


def refusal(what: str, where: str = "") -> ExportError:
    return ExportError(
        f"The batch axis cannot be dynamic: {what} with the batch size. Remove the Python loop or branch on "
        "that size, or export for one size.",
        where or None,
    )


def _sizes(samples: Sequence[Any]) -> tuple[int, ...]:
    return (*SIZES, LARGE)[: len(samples)]


def can_be_large(sketches: Sequence[Sketch]) -> bool:
    """Whether the arrays that a trace makes from the size, as with `np.ones`, would fit at `LARGE`."""
    before, last = map(_constant_bytes, sketches[-2:])
    return (last - before) * LARGE / SIZES[-1] < _MOST_CONSTANT_BYTES


def _constant_bytes(s: Sketch) -> int:
    values = [own for line in s.lines for own in line.attributes.values()]
    return sum(_constant_bytes(own) if type(own) is Sketch else getattr(own, "nbytes", 0) for own in values)


def _are_equal(arrays: Sequence[HostArray]) -> bool:
    return len({(own.shape, own.dtype, own.tobytes()) for own in arrays}) == 1


def _polynomial(s: Sketch, arrays: Sequence[HostArray]) -> str | None:
    """Integers that are at most quadratic in the size. Python's own do not overflow."""
    samples = [np.array(own.tolist(), object) for own in arrays]
    (a, b, c), (p, q, r) = SIZES[:3], samples[:3]
    square = ((r - q) // (c - b) - (q - p) // (b - a)) // (c - a)
    slope = (q - p) // (b - a) - square * (a + b)
    start = p - (slope + square * a) * a
    if not all(np.all(start + (slope + square * n) * n == own) for n, own in zip(_sizes(samples), samples)):
        return None
    factor = s.constant(slope, np.int64)
    if np.any(square):
        factor = s.add("Add", factor, s.add("Mul", s.constant(square, np.int64), SIZE))
    product = s.add("Mul", factor, SIZE)
    return s.add("Add", product, s.constant(start, np.int64)) if np.any(start) else product


def _power_law(s: Sketch, numbers: Sequence[HostArray]) -> str | None:
    """A float that goes as a power of the size less an offset, as the slopes of means and variances do."""
    dtype, sizes, values = (
        numbers[0].dtype,
        np.array(_sizes(numbers), np.float64),
        np.array(numbers, np.float64),
    )
    wide = np.promote_types(dtype, np.float32)
    with np.errstate(all="ignore"):
        roots = {power: np.abs(values) ** (1 / power) for power in (-1, 1, -0.5, 0.5, -2, 2)}
        guesses = [(less, power) for less in (0, 1) for power in roots]
        guesses += [(sizes[0] - r[0] * np.ptp(sizes) / (r[-1] - r[0]), power) for power, r in roots.items()]
        for less, power in guesses:
            factors = values / (sizes - less) ** power
            if less <= 1 and factors[0] and np.allclose(factors, factors[0], 4 * np.finfo(dtype).eps, 0):
                size = s.add("Sub", s.cast(SIZE, wide), s.constant(less, wide))
                scaled = s.add("Pow", size, s.constant(power, wide))
                return s.cast(s.add("Mul", scaled, s.constant(factors[0], wide)), dtype)
    return None


def _is_whole(array: HostArray) -> bool:
    return array.dtype.kind in "iu" or (
        array.dtype.kind == "f" and bool(np.all(np.abs(array) < 2**24) and np.all(array % 1 == 0))
    )


def _fitted(s: Sketch, arrays: Sequence[HostArray]) -> str | None:
    """A value that is each of `arrays` at its size."""
    first = arrays[0]
    if _are_equal(arrays):
        return s.constant(first)
    if len({(own.ndim, own.dtype) for own in arrays}) > 1:
        return None
    if len({own.shape for own in arrays}) == 1:
        if all(map(_is_whole, arrays)) and (
            found := _polynomial(s, [own.astype(np.int64) for own in arrays])
        ):
            return found if first.dtype == np.int64 else s.cast(found, first.dtype)
        if first.dtype.kind != "f" or not all(np.all(own == own.flat[0]) for own in arrays):
            return None
        found = _power_law(s, [own.flat[0] for own in arrays])
        return s.add("Expand", found, s.sizes(*first.shape)) if found and first.ndim else found
    if 0 in first.shape or (shape := _polynomial(s, [np.array(own.shape) for own in arrays])) is None:
        return None
    # The same row for every example.
    key = tuple(slice(None if len(set(sizes)) == 1 else 1) for sizes in zip(*[own.shape for own in arrays]))
    if all(np.array_equal(own, np.broadcast_to(own[key], own.shape), equal_nan=True) for own in arrays):
        rows = [own[key] if own[key].size > 1 else own[key].reshape(()) for own in arrays]
        return (row := _fitted(s, rows)) and s.add("Expand", row, shape)
    # Or evenly spaced whole numbers, as from `arange`.
    if all(_is_whole(own) and own.size > 1 and len(set(np.diff(own.ravel()))) == 1 for own in arrays):
        flat = [own.ravel().astype(np.int64) for own in arrays]
        bounds = [(own[0], own[-1] + own[1] - own[0], own[1] - own[0]) for own in flat]
        parts = [_fitted(s, list(map(np.asarray, column))) for column in zip(*bounds)]
        if None not in parts:
            return s.cast(s.add("Reshape", s.add("Range", *map(str, parts)), shape), first.dtype)
    return None


def _tensor(tensors: Sequence[Tensor]) -> Tensor:
    if len({(own.name, own.dtype, len(own.shape)) for own in tensors}) > 1:
        raise refusal("the results change")
    columns = zip(*[own.shape for own in tensors])
    return tensors[0]._replace(
        shape=tuple(
            BATCH if own == _sizes(own) else own[0] if len(set(own)) == 1 else None for own in columns
        )
    )


def _line(s: Sketch, lines: Sequence[Line], varying: dict[str, Sequence[HostArray]]) -> None:
    first = lines[0]
    if len({(own.op, tuple(own.inputs), tuple(own.outputs), tuple(own.attributes)) for own in lines}) > 1:
        raise refusal("the ops change", first.where)
    attributes: dict[str, Any] = {}
    for name, value in first.attributes.items():
        values = [own.attributes[name] for own in lines]
        if type(value) is Sketch:
            value = merged(values, s.inner())
        elif first.op == "Constant" and not _are_equal(values):
            if (found := _fitted(s, values)) is None:
                raise refusal("a constant changes", first.where)
            varying[first.outputs[0]] = values
            s.lines.append(Line("Identity", [found], first.outputs, {}, first.where))
            return
        elif first.op != "Constant" and any(own != value for own in values):
            raise refusal(f"the {name} of a {first.op} changes", first.where)
        attributes[name] = value
    inputs = list(first.inputs)
    if first.op == "Slice":
        # In a small batch a bound such as `size - 4` is negative, which Slice would count from the end.
        for place in (1, 2):
            if (bounds := varying.get(inputs[place])) is not None:
                inputs[place] = s.add("Max", inputs[place], s.constant(np.minimum(np.min(bounds, 0), 0)))
    s.lines.append(first._replace(inputs=inputs, attributes=attributes))


def cuts_the_batch(s: Sketch) -> bool:
    """If so, the graph may be right at some small sizes and wrong at others."""
    fixed = {line.outputs[0] for line in s.lines if line.op == "Constant"}
    inner = [own for line in s.lines for own in line.attributes.values() if type(own) is Sketch]
    cuts = [line for line in s.lines if line.op in ("Slice", "Pad")]
    return any(not fixed.issuperset(line.inputs[1:]) for line in cuts) or any(map(cuts_the_batch, inner))


def merged(sketches: Sequence[Sketch], into: Sketch) -> Sketch:
    """`sketches` are for `SIZES`, and perhaps `LARGE`. `into` has `SIZE` in scope, and names of its own."""
    varying: dict[str, Sequence[HostArray]] = {}
    for lines in zip(*[own.lines for own in sketches]):
        _line(into, lines, varying)
    if len({(len(own.lines), len(own.outputs)) for own in sketches}) > 1:
        raise refusal("the ops change", max(sketches, key=lambda own: len(own.lines)).where)
    into.inputs = list(map(_tensor, zip(*[own.inputs for own in sketches])))
    into.outputs = list(map(_tensor, zip(*[own.outputs for own in sketches])))
    return into
