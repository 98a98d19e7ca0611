"""Batches of sequences of different lengths."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.handle import Handle
from xpgrad.core.operands import array_value, box, cast, unbox, unshared
from xpgrad.core.values import Value, dtype_of, placement
from xpgrad.errors import ArgumentValueError, ShapeError
from xpgrad.nn.functional.arguments import constant, lengths_beside, one_of, take_along
from xpgrad.nn.functional.padding import filled_around

__all__ = ["PackedSequence", "pack_padded_sequence", "pack_sequence", "pad_packed_sequence", "pad_sequence"]


def _on_host(integers: Any) -> np.ndarray[Any, Any]:
    return np.array(Handle(array_value(integers)).tolist(), np.int64)


@dataclasses.dataclass(init=False, eq=False)
class PackedSequence:
    """Sequences of shape (steps, N, ...) with their lengths. They stay padded, so shapes are fixed.

    It is made from, and unpacks as, PyTorch's four fields. Those are worked out on the host when asked for.
    """

    padded: Any
    lengths: Any

    def __init__(
        self, data: Any, batch_sizes: Any, sorted_indices: Any = None, unsorted_indices: Any = None
    ) -> None:
        rows, sizes = array_value(data), _on_host(batch_sizes)
        is_falling = sizes.ndim == 1 and sizes.size and np.all(np.diff(sizes, append=0) <= 0)
        if not is_falling or tuple(rows.shape[:1]) != (sizes.sum(),):
            raise ShapeError(
                f"batch_sizes must never rise, and must add up to the rows of data; got {sizes} for the "
                f"shape {tuple(rows.shape)}. For a padded array, use pack_padded_sequence."
            )
        ranks = np.arange(sizes[0]) if sorted_indices is None else np.argsort(_on_host(sorted_indices))
        ranks = ranks if unsorted_indices is None else _on_host(unsorted_indices)
        live = ranks < sizes[:, None]
        self.padded = box(take_along(rows, 0, ((np.cumsum(sizes) - sizes)[:, None] + ranks) * live))
        self.lengths = box(constant(live.sum(0), rows))

    @classmethod
    def _of(cls, padded: Any, lengths: Any) -> Self:
        sequence = object.__new__(cls)
        sequence.padded, sequence.lengths = padded, lengths
        return sequence

    def _order(self) -> np.ndarray[Any, Any]:
        return np.argsort(-_on_host(self.lengths), stable=True)

    def _live(self) -> np.ndarray[Any, Any]:
        lengths = _on_host(self.lengths)[self._order()]
        return np.arange(lengths.max(initial=0))[:, None] < lengths  # type: ignore[no-any-return]

    @property
    def data(self) -> Any:
        """Step after step, the sequences that still run, the longest first."""
        x, (steps, places) = unbox(self.padded), np.nonzero(self._live())
        rows = ops.reshaped(x, (x.shape[0] * x.shape[1], *x.shape[2:]))
        return box(take_along(rows, 0, steps * x.shape[1] + self._order()[places]))

    @property
    def batch_sizes(self) -> Any:
        """How many sequences run at each step, on the host."""
        return self._live().sum(1)

    @property
    def sorted_indices(self) -> Any:
        """The sequences' numbers, the longest first."""
        return box(constant(self._order(), unbox(self.padded)))

    @property
    def unsorted_indices(self) -> Any:
        """Each sequence's place in that order."""
        return box(constant(np.argsort(self._order()), unbox(self.padded)))

    def __getitem__(self, field: int) -> Any:
        return getattr(self, ("data", "batch_sizes", "sorted_indices", "unsorted_indices")[field])


def _swapped(x: Value, batch_first: bool) -> Value:
    return ops.move_axis(x, 0, 1) if batch_first else x


def pack_padded_sequence(
    input: Any, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Mark where each sequence ends, for a recurrent layer. Any order of lengths is accepted."""
    x = array_value(input)
    if len(x.shape) < 2:
        raise ShapeError(
            f"Padded sequences have an axis of steps and one of examples; the shape is {x.shape}."
        )
    x = _swapped(x, batch_first)
    return PackedSequence._of(box(unshared(x)), box(lengths_beside(lengths, x, x.shape[1], x.shape[0])))


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Any, Any]:
    """The padded array, as long as the longest sequence or as `total_length`, and the lengths."""
    x = unbox(sequence.padded)
    steps = int(xp.max(sequence.lengths)) if total_length is None else total_length
    if total_length is not None and steps < x.shape[0] and steps < int(xp.max(sequence.lengths)):
        raise ArgumentValueError(f"total_length is {steps}, which is less than the longest sequence.")
    filler, trailing = cast(padding_value, dtype_of(x)), (1,) * (len(x.shape) - 2)
    x = filled_around(ops.slice_axis(x, 0, range(min(steps, x.shape[0]))), 0, 0, steps - x.shape[0], filler)
    times = ops.reshaped(ops.arange(steps, placement(x)), (steps, 1, *trailing))
    live = ops.less(times, ops.reshaped(unbox(sequence.lengths), (x.shape[1], *trailing)))
    return box(_swapped(ops.where(live, x, filler), batch_first)), sequence.lengths


def pad_sequence(
    sequences: Sequence[Any],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Any:
    """Arrays that differ only in their first axis, padded and stacked."""
    values = [array_value(sequence) for sequence in sequences]
    if not all(x.shape for x in values) or len({tuple(x.shape[1:]) for x in values}) != 1:
        raise ShapeError(f"Sequences may differ only in their first axis; got {[x.shape for x in values]}.")
    longest = max(x.shape[0] for x in values)
    way = 1 if one_of(padding_side, "padding_side", "right", "left") == "right" else -1

    def padded(x: Value) -> Any:
        before, after = (0, longest - x.shape[0])[::way]
        return box(filled_around(x, 0, before, after, cast(padding_value, dtype_of(x))))

    return xp.stack(list(map(padded, values)), axis=0 if batch_first else 1)


def pack_sequence(sequences: Sequence[Any], enforce_sorted: bool = True) -> PackedSequence:
    """`pad_sequence`, then `pack_padded_sequence`."""
    return pack_padded_sequence(pad_sequence(sequences), [sequence.shape[0] for sequence in sequences])
