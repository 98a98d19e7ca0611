"""`xp.fft`, `einsum` and the segment reductions."""

from typing import Any

import numpy as np

import xpgrad as xg
from xpgrad.testing.op_cases.reference import REFERENCE
from xpgrad.testing.op_cases.source import Source
from xpgrad.testing.op_cases.table import Built, Call, case


def _reduced(name: str, rows: Any) -> Any:
    """One segment's result, from its rows."""
    if name == "segment_sum":
        return rows.sum(axis=0, dtype=rows.dtype)
    if name == "segment_mean":
        return rows.sum(axis=0) / max(len(rows), 1)
    return rows.max(axis=0, initial=-np.inf if rows.dtype.kind == "f" else np.iinfo(rows.dtype).min)


def _segments(s: Source, call: Call) -> Built:
    count, values = s.size(1), s.any_array(min_rank=1, least=int(call.name == "segment_max"))
    ids = s.indices(values.shape[: s.pick(1, 2)], count)
    if call.name == "segment_max":
        # An empty segment's -inf has no differences.
        present, ids = np.unique(ids % count, return_inverse=True)
        count = len(present)

    def f(xp: Any, values: Any, ids: Any) -> Any:
        if xp is not REFERENCE:
            return getattr(xg, call.name)(values, ids, count)
        return np.stack([_reduced(call.name, values[ids % count == k]) for k in range(count)])

    return f, values, ids


case("segment_sum segment_mean", "fci")(_segments)
case("segment_max", "fiu")(_segments)


@case("einsum")
def _(s: Source, call: Call) -> Built:
    text = s.pick(
        "bij,bjk,k->ib", "iij,jk", "...i,...i->...", "i,j,ij", "ii", "ijk->kj", ",i->i", "Ab,c...->b...A"
    )
    sizes = {letter: s.size() for letter in "Abcijk."}
    terms = text.replace("...", ".").partition("->")[0].split(",")
    operands = [s.array(tuple(sizes[letter] for letter in term)) for term in terms]
    return lambda xp, *arrays: (np if xp is REFERENCE else xg).einsum(text, *arrays), *operands


def _norm(s: Source) -> Any:
    return s.pick("ortho", "backward", "forward")


def _one_axis(s: Source, call: Call) -> Built:
    x = s.any_array(min_rank=1, least=1)
    axis = s.axis(x.ndim)
    n = s.pick(5, None, 4, 2, 1)
    n = 3 if n is None and x.shape[axis] == 1 and call.name in ("fft.irfft", "fft.hfft") else n
    return call(n=n, axis=axis, norm=_norm(s)), x


def _many_axes(s: Source, call: Call) -> Built:
    x = s.any_array(min_rank=1, least=2)
    axes = s.order(x.ndim)[: s.pick(3, 2, 1)]
    lengths = s.pick(tuple(s.pick(3, -1, 4, 1) for _ in axes), None)
    axes = axes if lengths else s.pick(axes, None)
    return call(s=lengths, axes=axes, norm=_norm(s)), x


case("fft.fft fft.ifft fft.irfft fft.hfft", "cf")(_one_axis)
case("fft.rfft fft.ihfft", "f")(_one_axis)
case("fft.fftn fft.ifftn fft.irfftn", "cf")(_many_axes)
case("fft.rfftn", "f")(_many_axes)


@case("fft.fftshift fft.ifftshift", "fci")
def _(s: Source, call: Call) -> Built:
    x = s.any_array(min_rank=1)
    return call(axes=s.pick(None, s.axis(x.ndim), s.order(x.ndim)[:2])), x


@case("fft.fftfreq fft.rfftfreq", "f", creates=True)
def _(s: Source, call: Call) -> Built:
    n, d, name = s.pick(5, 4, 1), s.pick(0.25, 1.0, 3), call.name.removeprefix("fft.")

    def f(xp: Any) -> Any:
        if xp is REFERENCE:
            return getattr(np.fft, name)(n, d).astype(s.dtype)
        return getattr(xp.fft, name)(n, d=d, dtype=getattr(xp, s.dtype))

    return (f,)
