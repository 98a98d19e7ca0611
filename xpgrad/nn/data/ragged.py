"""Sequences of unequal length, and the padded batches that are made of them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.operands import box, is_plain_array, unbox
from xpgrad.core.values import dtype_of, placement
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from xpgrad.nn.data.mapped import HostArray, release


class Padded(NamedTuple):
    """`values` has the shape (batch, time, ...). Row `i` holds `lengths[i]` steps, and then padding."""

    values: Any
    lengths: Any

    @property
    def mask(self) -> Any:
        """True, in the shape (batch, time), where `values` is not padding."""
        lengths = unbox(self.lengths)
        steps = ops.convert(ops.arange(self.values.shape[1], placement(lengths)), dtype_of(lengths))
        return box(ops.less(steps, ops.reshaped(lengths, (*lengths.shape, 1))))


def _numeric(given: Any, what: str) -> HostArray:
    if not isinstance(given, np.ndarray) and is_plain_array(given):
        raise ArgumentTypeError(
            f"{what} must be on the host. Give the loader a backend= to move its batches."
        )
    if isinstance(given, np.ma.MaskedArray):
        raise ArgumentTypeError(f"{what} has a mask, which would be lost. Use its .filled().")
    try:
        array = given if isinstance(given, np.memmap) else np.asarray(given)
    except ValueError as error:
        raise ShapeError(f"{what} has steps of unequal shape.") from error
    if array.dtype.kind not in "biufc" or not array.ndim:
        raise ArgumentTypeError(f"{what} must be a list or array of numbers, not {given!r:.80}.")
    return array


class Ragged:
    """Sequences that differ in the length of their first axis. A loader gives them as `Padded` batches."""

    _values: HostArray
    _offsets: HostArray

    def __init__(self, sequences: Iterable[Any], *, padding_value: float = 0) -> None:
        parts = [_numeric(given, f"Sequence {number}") for number, given in enumerate(sequences)]
        # An empty list says nothing of the dtype or of a step's shape.
        telling = [part for part in parts if len(part)] or parts[:1] or [np.empty(0)]
        if len(shapes := {part.shape[1:] for part in telling}) > 1:
            raise ShapeError(
                f"Only the first axis of sequences may differ; their steps have {sorted(shapes)}."
            )
        self._parts: list[HostArray] | None = parts
        self._start(
            np.array([len(part) for part in parts], np.int64),
            np.result_type(*{part.dtype for part in telling}),
            shapes.pop(),
            padding_value,
        )

    @classmethod
    def from_offsets(cls, values: Any, offsets: Any, *, padding_value: float = 0) -> Self:
        """Sequence `i` is `values[offsets[i]:offsets[i + 1]]`. `values` may be a memory-mapped file."""
        values, offsets = _numeric(values, "values"), _numeric(offsets, "offsets")
        if offsets.ndim != 1 or offsets.dtype.kind not in "iu" or not len(offsets):
            raise ArgumentTypeError(
                "offsets must be a vector of integers, one more than there are sequences."
            )
        offsets = np.array(offsets, np.int64)
        lengths = np.diff(offsets)
        if offsets[0] < 0 or offsets[-1] > len(values) or np.any(lengths < 0):
            raise ArgumentValueError(f"offsets must never fall, and must lie from 0 to {len(values)}.")
        ragged = cls.__new__(cls)
        ragged._parts, ragged._values, ragged._offsets = None, values, offsets
        ragged._start(lengths, values.dtype, values.shape[1:], padding_value)
        return ragged

    def _start(self, lengths: HostArray, dtype: np.dtype[Any], step: tuple[int, ...], padding: Any) -> None:
        self.lengths, self._step = NUMPY.read_only(lengths), step
        try:
            with np.errstate(over="raise", invalid="raise"):
                self._padding = dtype.type(padding)
            fits = np.ndim(padding) == 0 and (dtype.kind in "fc" or self._padding == padding)
        except (ArithmeticError, TypeError, ValueError):
            fits = False
        if not fits or padding is None:
            raise ArgumentValueError(f"Sequences of {dtype} cannot be padded with {padding!r}.")

    def __len__(self) -> int:
        return len(self.lengths)

    def _padded(self, ids: HostArray, width: int | None) -> Padded:
        lengths = self.lengths[ids]
        values = np.full((len(ids), lengths.max() if width is None else width, *self._step), self._padding)
        for row, number in zip(values, ids.tolist()):
            if self._parts is None:
                sequence = self._values[self._offsets[number] : self._offsets[number + 1]]
            else:
                sequence = self._parts[number]
            if len(sequence):
                row[: len(sequence)] = sequence
                release(sequence)
        return Padded(values, lengths)
