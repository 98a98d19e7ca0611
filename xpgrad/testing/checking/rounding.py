"""What rounding costs one function at one point, measured by running it with other rounding errors."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import Primitive
from xpgrad.core.rules import Elementwise, Rearranging
from xpgrad.core.values import PYTHON_SCALARS, Params, Value, dtype_of, placement
from xpgrad.testing.checking.vectors import Host, gaps, largest, on_host
from xpgrad.testing.interception import Method, Observer, observing, results_of

# Each rounding is off by up to this many units in the last place.
_UNITS = 3
_STEPS = {"sign", "floor", "ceil", "trunc", "round", "floor_divide"}
_EXACT = {
    *_STEPS,
    *("where", "maximum", "minimum", "max", "min", "segment_max", "negative", "copysign"),
    *("clip_below", "clip_above", "real", "imag", "conj", "fill", "iota", "nextafter"),
    *("stop_gradient", "differentiated_as", "unit_scale", "callback", "alert", "watch", "vanishing"),
}
# These are exact up to the rounding of their result. Others are as good as exact for nearby operands.
_ROUNDED_ONCE = {"add", "subtract", "multiply", "divide", "square", "sqrt", "norm_root", "abs"}
_SUMS = {"sum", "running_sum", "index_add", "put_add", "scatter_add"}
_ENTRYWISE = {*_SUMS, "matmul", "prod", "running_product", "sparse_product", "det", "slogdet", "length"}


def _is_float(value: Value) -> bool:
    return type(value) not in PYTHON_SCALARS and hasattr(value, "dtype") and dtype_of(value).kind in "fc"


def _decides(primitive: Primitive, args: Sequence[Value], params: Params) -> bool:
    """Whether it turns floats into something that changes in steps."""
    if primitive.differentiable or primitive.multiple or not any(map(_is_float, args)):
        return False
    return primitive.name in _STEPS or primitive.shape(*args, **params).dtype.kind in "biu"


def _is_double(value: Value) -> bool:
    return _is_float(value) and dtype_of(value) == np.float64


def _was_single(value: Value) -> bool:
    """Whether float64 numbers have float32's digits: no more, and too many to be round numbers."""
    if not _is_double(value):
        return False
    digits = np.frexp(np.nan_to_num(on_host(value), posinf=0, neginf=0))[0]
    return not np.any(digits * 2**24 % 1) and bool(np.any(digits * 2**16 % 1))


class _Decisions(Observer):
    def __init__(self) -> None:
        super().__init__()
        self.made: list[tuple[Primitive, Value]] = []

    def op(self, primitive: Primitive, args: Sequence[Value], params: Params, run: Method) -> Any:
        out = run(*args)
        if _decides(primitive, args, params):
            self.made.append((primitive, out))
        return out


class _Jitter(Observer):
    """Given the `decisions` of another run, it makes the same ones."""

    def __init__(self, seed: int, decisions: _Decisions | None) -> None:
        super().__init__()
        self.decisions = None if decisions is None else iter(decisions.made)
        self.seed = seed
        self.rng = np.random.default_rng(seed)

    def _hashed(self, array: Host, name: str) -> Host:
        """Numbers in [-1, 1] that follow from the elements, so that equal ones stay tied."""
        bits = np.array(array.real + 0.7 * array.imag, np.float64, ndmin=1).view(np.uint64)
        bits += np.uint64(zlib.crc32(name.encode(), self.seed) << 20)
        for _ in range(2):
            bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
        return np.reshape(bits.view(np.int64) / 2.0**63, array.shape)

    def _moved(self, value: Value, shares: Callable[[Host], Host], *, by_norm: bool = False) -> Value:
        if not _is_float(value):
            return value
        array = on_host(value)
        size = largest(array) if by_norm else np.abs(array)
        limits = np.finfo(array.dtype)
        unit = _UNITS * (float(limits.eps) * size + float(limits.smallest_subnormal) * (size != 0))
        moved = array + shares(array) * unit * (0.8 + 0.6j if array.dtype.kind == "c" else 1)
        return _like(value, np.where(np.isfinite(moved), moved, array))

    def _random(self, array: Host) -> Host:
        return np.asarray(self.rng.uniform(-1, 1, array.shape))

    def _moved_as_single(self, value: Value) -> Value:
        if not _is_double(value):
            return value
        array = on_host(value)
        return _like(value, array * (1 + _UNITS * float(np.finfo(np.float32).eps) * self._random(array)))

    def custom(self, args: Sequence[Value], params: Params, run: Callable[[], list[Value]]) -> list[Value]:
        """A custom function may wrap a float32 kernel, whose results have that many digits at any point."""
        outputs = run()
        if not any(map(_was_single, outputs)):
            return outputs
        with self.having(busy=True):
            nearby = params["rules"].primal(list(map(self._moved_as_single, args)))
            return [
                self._moved_as_single(new) if _was_single(new) else old for new, old in zip(nearby, outputs)
            ]

    def op(self, primitive: Primitive, args: Sequence[Value], params: Params, run: Method) -> Any:
        name, elementwise = primitive.name, isinstance(primitive, Elementwise)
        if self.decisions is not None and _decides(primitive, args, params):
            earlier, decision = next(self.decisions)
            if earlier is not primitive:
                raise LookupError("The function has taken another path.")
            return decision
        is_real_abs = name == "abs" and dtype_of(args[0]).kind != "c"
        if name in _EXACT or is_real_abs or (isinstance(primitive, Rearranging) and name not in _SUMS):
            return run(*args)

        def hashed(array: Host) -> Host:
            return self._hashed(array, name)

        if isinstance(primitive, ops.Update):
            return run(args[0], self._moved(args[1], self._random), *args[2:])
        outputs = results_of(primitive, run(*args))
        if not any(map(_is_float, outputs)):
            return outputs if primitive.multiple else outputs[0]
        if name not in _ROUNDED_ONCE and not name.startswith("to_"):
            nearby = [self._moved(arg, hashed if elementwise else self._random) for arg in args]
            outputs = list(map(_where_finite, results_of(primitive, run(*nearby)), outputs))
        by_norm = not elementwise and name not in _ENTRYWISE
        outputs = [self._moved(out, self._random if by_norm else hashed, by_norm=by_norm) for out in outputs]
        return outputs if primitive.multiple else outputs[0]


def _like(value: Value, array: Host) -> Value:
    array, backend = np.asarray(array).astype(dtype_of(value)), placement(value)
    return array[()] if backend is None else array if backend is NUMPY else backend.from_numpy(array)


def _where_finite(moved: Value, plain: Value) -> Value:
    """An operand at the edge of the op's domain cannot be moved."""
    if not _is_float(plain):
        return plain
    array = on_host(moved)
    return _like(plain, np.where(np.isfinite(array), array, on_host(plain)))


class Noise:
    """How far the result of `compute` moves under other rounding errors. A wrong rule does not move.

    Unless `may_branch`, every comparison keeps its outcome: the jump to another branch could excuse anything.
    """

    def __init__(self, compute: Callable[[], Host], *, may_branch: bool = False) -> None:
        self.may_branch = may_branch
        self._decisions = _Decisions()
        self._compute = compute
        self._samples = 0
        self._plain: Host | None = None
        self._spread: Any = 0.0

    def after(self, samples: int) -> Any:
        """For each element, the largest change in at least so many runs."""
        while self._samples < samples:
            self._samples += 1
            try:
                if self._plain is None:
                    with observing(self._decisions):
                        self._plain = self._compute()
                with observing(_Jitter(self._samples, None if self.may_branch else self._decisions)):
                    change = gaps(self._compute(), self._plain)
            except Exception:  # As when an index is computed from a float. This run shows nothing.
                continue
            self._spread = np.maximum(self._spread, np.where(np.isfinite(change), change, 0))
        return self._spread
