"""`average`: a weighted mean over the ranks, as a few large messages, in compiled code too."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xpgrad.backends import transfers
from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core import trees
from xpgrad.core.frames import current_frame
from xpgrad.core.operands import box_new, is_array, unbox
from xpgrad.core.primitive import AlwaysStaged
from xpgrad.core.values import PYTHON_SCALARS, Params, Value, dtype_of, placement, spec_of
from xpgrad.distributed import world
from xpgrad.distributed.buffers import AUTO, ROUTES, check_route, summed
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, UnsupportedError

# Large enough to use a network's bandwidth, and small beside a model that needs several.
_BUCKET_BYTES = 32 << 20


class _Mean(AlwaysStaged):
    """Of one bucket. `number` tells it from another of the same values, with which it must not be shared."""

    is_check = has_effect = True

    def locate(self, backends: Sequence[Backend | None], params: Params) -> Any:
        return backends[0]

    def evaluate(self, args: Sequence[Value], params: Params) -> Any:
        (bucket, weight), backend = args, placement(args[0]) or NUMPY
        with transfers.explicit():  # MPI makes the host wait in any case.
            own = float((placement(weight) or NUMPY).to_numpy(weight))
        weights = world.meet("average", params["contents"], own)
        if not (np.all(weights >= 0) and 0 < weights.sum() < math.inf):
            raise ArgumentValueError(
                f"The ranks' weights must be at least 0, and not all 0; they are {weights}."
            )
        # A rank with no examples may have NaNs.
        part = (
            ops.multiply(bucket, own / float(weights.sum()))
            if own
            else backend.run(backend.xp.zeros_like, bucket)
        )
        return backend.run(summed, backend, part, params["route"])


def _refuse_batch(*args: Any, **params: Any) -> Any:
    raise UnsupportedError("Ranks cannot be averaged under vmap. Average what it returns.")


_mean = _Mean(
    "mean_over_ranks", impl=NotImplemented, shape=lambda x, weight, **_: spec_of(x), batch=_refuse_batch
)


def _buckets(values: Sequence[Value]) -> Iterator[list[int]]:
    """The positions of values that share a backend and a dtype, up to a size."""
    filling: dict[Any, tuple[list[int], int]] = {}
    for number, value in enumerate(values):
        key, size = (
            (placement(value) or NUMPY, dtype_of(value)),
            math.prod(value.shape) * dtype_of(value).itemsize,
        )
        members, held = filling.get(key, ([], 0))
        if members and held + size > _BUCKET_BYTES:
            yield members
            members, held = [], 0
        if size:
            members.append(number)
            filling[key] = members, held + size
    yield from (members for members, _ in filling.values())


def _inexact(leaf: Any) -> Value:
    if not (is_array(leaf) or type(leaf) in PYTHON_SCALARS):
        raise ArgumentTypeError(
            f"average takes arrays and numbers, such as gradients; not a {type(leaf).__name__}."
        )
    value = unbox(leaf)
    return (
        value
        if dtype_of(value).kind in "fc"
        else ops.convert(value, (placement(value) or NUMPY).default_dtype("f"))
    )


def average(tree: Any, weight: Any, *, buffers: str = AUTO) -> Any:
    """The mean of `tree` over the ranks, each counting by `weight`: how many examples its loss averages.

    Every rank gets the same result. `buffers` says how a device's arrays reach MPI: "auto" hands them over
    where the library says that it can take them, and otherwise raises; "direct" always does; "host" copies.
    """
    if buffers not in ROUTES:
        raise ArgumentValueError(f"buffers must be one of {ROUTES}, not {buffers!r}.")
    if (frame := current_frame()) is not None and frame.derivatives:
        raise UnsupportedError("average has no derivative. Differentiate first, then average the gradients.")
    (leaves, structure), share = trees.flatten(tree), _inexact(weight)
    if share.shape or dtype_of(share).kind == "c":
        raise ArgumentValueError(f"weight is one real number, not {spec_of(share)}.")
    values = list(map(_inexact, leaves))
    if world.size() > 1:
        paths = (path or "the value" for path in trees.paths(structure))
        contents = "\n".join(f"{path} {spec_of(value)}" for path, value in zip(paths, values))
        for members in list(_buckets(values)):
            backend, dtype = placement(values[members[0]]) or NUMPY, dtype_of(values[members[0]])
            check_route(backend, buffers)
            flat = [ops.reshaped(values[n], (math.prod(values[n].shape),)) for n in members]
            bucket = ops.convert(ops.concat(*flat, axis=0), np.promote_types(dtype, np.float32))
            number = 0 if frame is None or frame.stage is None else len(frame.stage.nodes)
            bucket, start = (
                ops.convert(_mean(bucket, share, contents=contents, route=buffers, number=number), dtype),
                0,
            )
            for n, own in zip(members, flat):
                span = range(start, start := start + own.shape[0])
                values[n] = ops.reshaped(ops.slice_axis(bucket, 0, span), values[n].shape)
    return structure.unflatten(map(box_new, values))
