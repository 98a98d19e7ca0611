"""The maximum of the rows that share an id. Ids are 1-d, and have been through `wrap_index`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.segment_max import segment_max
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.masks import Masked
from xpgrad.core.primitive import Primitive, Pullback
from xpgrad.core.rules import with_batch_axis
from xpgrad.core.values import Params, Spec, Trace, Value, dtype_of, placement


def totals(rows: Value, ids: Value, count: int) -> Value:
    """The sum of the rows of each of `count` segments."""
    empty = ops.zeros((count, *rows.shape[len(ids.shape) :]), dtype_of(rows), placement(rows))
    return ops.scatter_add(empty, rows, ids)


def _largest(backend: Backend, rows: Value, ids: Value, *, count: int) -> Value:
    dtype = dtype_of(rows)
    return segment_max(backend, rows, ids, count, -math.inf if dtype.kind == "f" else np.iinfo(dtype).min)


def _batch(args: Sequence[Value], batched: Sequence[bool], size: int, *, count: int) -> Value:
    if not batched[1]:
        return ops.move_axis(largest_of_segments(ops.move_axis(args[0], 0, 1), args[1], count=count), 1, 0)
    rows, ids = with_batch_axis(args, batched, size)
    starts = ops.reshaped(ops.multiply(ops.arange(size, placement(ids)), count), (size, 1))
    total, rest = size * ids.shape[1], rows.shape[2:]
    merged = largest_of_segments(
        ops.reshaped(rows, (total, *rest)), ops.reshaped(ops.add(ids, starts), (total,)), count=size * count
    )
    return ops.reshaped(merged, (size, count, *rest))


def _among_ties(t: Value, rows: Value, ids: Value, out: Value) -> Masked:
    # A NaN result ties with nothing, and 0 / 0 passes the NaN on. A float16 count would overflow.
    largest, dtype = ops.take(out, ids), dtype_of(rows)
    tied = ops.convert(ops.equal(rows, largest), np.promote_types(dtype, np.float32))
    shares = ops.divide(tied, ops.take(totals(tied, ids, out.shape[0]), ids))
    return Masked(ops.multiply(t, ops.convert(shares, dtype)), ops.logical_not(ops.less(rows, largest)))


def _shared(t: Any, *kept: Value) -> Masked:
    return masks.through(_among_ties, t, kept) if type(t) is Masked else _among_ties(t, *kept)


class _SegmentMax(Primitive):
    differentiable = True
    passes_masks = True

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        out, (rows, ids), count = self(*args, **params), args, params["count"]
        with np.errstate(all="ignore"):
            term = _shared(tangents[0], rows, ids, out)
            live = totals(masks.live_mask(term, rows), ids, count)
            return out, Masked(totals(masks.dense(term), ids, count), live, True)

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        out, (rows, ids) = self(*args, **params), args

        def pullback(t: Any) -> list[Any]:
            gathered = ops.take(masks.dense(t), ids)
            if type(t) is Masked:
                gathered = Masked(gathered, ops.take(masks.live_mask(t, out), ids), True)
            return [_shared(gathered, rows, ids, out), None]

        return out, pullback


largest_of_segments = _SegmentMax(
    "segment_max",
    impl=_largest,
    shape=lambda rows, ids, *, count: Spec((count, *rows.shape[1:]), dtype_of(rows)),
    batch=_batch,
)
