"""One record for each special function: its formula, its library counterpart and its derivatives."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from xpgrad.backends.base import Array, Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.rules import Binary, Elementwise, Rule, Unary, broadcast_shapes
from xpgrad.core.values import PYTHON_SCALARS, Value, dtype_of
from xpgrad.core.xp.special.jets import Index, Jet, Space, piecewise
from xpgrad.errors import UnsupportedError

Formula = Callable[..., Jet]

# Formulas see this many elements at a time, which bounds their temporaries and keeps NumPy's in cache.
_HOST_CHUNK, _DEVICE_CHUNK = 1 << 14, 1 << 18


class Ternary(Elementwise):
    operands = "xyz"


def _times(derivative: Callable[[], Elementwise], arity: int) -> Rule:
    rules: list[Rule] = [
        lambda t, x: ops.multiply(t, derivative()(x)),
        lambda t, x, y: ops.multiply(t, derivative()(x, y)),
        lambda t, x, y, z: ops.multiply(t, derivative()(x, y, z)),
    ]
    return rules[arity - 1]


def no_derivative(name: str, argument: str) -> Rule:
    def refuse(t: Value) -> Value:
        raise UnsupportedError(
            f"special.{name} has no derivative in its {argument}. Pass that as an integer, or through "
            "xg.stop_gradient."
        )

    return refuse


def _as_dtype(backend: Backend, x: Any, dtype: DType) -> Array:
    if type(x) in PYTHON_SCALARS:
        return backend.xp.full((), x, dtype=backend.native_dtype(dtype), device=backend.device)
    return x if dtype_of(x) == dtype else backend.xp.astype(x, backend.native_dtype(dtype))


class Special:
    """A function on values. `formula` computes it on jets, if the backend has no function `library`, and
    for the elements that `mend` selects, where SciPy's loses digits or fails.

    The derivative in an argument is the first of these that is given: a partial in `rules`; another record
    in `slopes`; the formula, run on longer jets.
    """

    def __init__(
        self,
        name: str,
        formula: Formula | None,
        *,
        arity: int,
        library: str | None,
        rules: Sequence[Rule | None] = (),
        slopes: Mapping[int, Special] | None = None,
        mend: Callable[..., Array] | None = None,
    ) -> None:
        self.name = name
        self.formula = formula
        self.library = library
        self.mend = mend
        self.rules = rules
        self.slopes = slopes or {}
        self._derivatives: dict[Index, Elementwise] = {}
        self.primitive = self.derivative(*(0,) * arity)

    def __call__(self, *args: Value) -> Value:
        return self.primitive(*args)

    def at(self, *args: Jet) -> Jet:
        """The value alone, for use in another formula."""
        space, fixed = args[0].space, [arg.fixed for arg in args]
        if (function := self._in_library(space.backend)) is None:
            return self._formula(space.backend)(*fixed)

        def by_library(*args: Jet) -> Jet:
            return Jet(space, _as_dtype(space.backend, function(*[arg.value for arg in args]), space.dtype))

        if self.mend is None:
            return by_library(*fixed)
        return piecewise(fixed, (self.mend(*fixed), self._formula(space.backend)), otherwise=by_library)

    def derivative(self, *orders: int) -> Elementwise:
        """The primitive for a number of derivatives in each argument."""
        for position, slope in self.slopes.items():
            if orders[position]:
                return slope.derivative(*[n - (k == position) for k, n in enumerate(orders)])
        if orders not in self._derivatives:
            partials = [self._partial(orders, position) for position in range(len(orders))]
            suffix = "".join(f".{order}" for order in orders) if any(orders) else ""
            self._derivatives[orders] = (Unary, Binary, Ternary)[len(orders) - 1](
                f"special.{self.name}{suffix}",
                *partials,
                impl=lambda backend, *args: self._evaluate(backend, args, orders),
            )
        return self._derivatives[orders]

    def _partial(self, orders: Index, position: int) -> Rule:
        if self.rules and not any(orders) and (rule := self.rules[position]) is not None:
            return rule
        higher = [order + (k == position) for k, order in enumerate(orders)]
        return _times(lambda: self.derivative(*higher), len(orders))

    def _in_library(self, backend: Backend) -> Any:
        return None if self.library is None else getattr(backend.scipy("special"), self.library, None)

    def _formula(self, backend: Backend) -> Formula:
        if self.formula is None:
            remedy = "Install SciPy." if backend is NUMPY else "Move the arrays with xg.to(arrays, 'numpy')."
            raise UnsupportedError(f"Backend '{backend}' has no special function {self.name}. {remedy}")
        return self.formula

    def _evaluate(self, backend: Backend, args: Sequence[Any], orders: Index) -> Array:
        dtype = next(dtype_of(arg) for arg in args if type(arg) not in PYTHON_SCALARS)
        function = None if any(orders) else self._in_library(backend)
        with np.errstate(all="ignore"):
            if function is not None and self.mend is not None:
                result = _on_jets(self.at, backend, args, orders)
            elif function is not None:
                working = np.promote_types(dtype, np.float32)
                result = function(*[_as_dtype(backend, arg, working) for arg in args])
            elif dtype.kind == "c":
                what = "this derivative of " if any(orders) else ""
                raise UnsupportedError(
                    f"Backend '{backend}' cannot compute {what}special.{self.name} for complex numbers. "
                    "Pass real ones, or give the function a rule of your own with xg.custom_vjp."
                )
            else:
                result = _on_jets(self._formula(backend), backend, args, orders)
            result = _as_dtype(backend, result, dtype)
        return result[()] if type(result) is np.ndarray and not result.shape else result


def _on_jets(formula: Formula, backend: Backend, args: Sequence[Any], orders: Index) -> Array:
    xp, space = backend.xp, Space(backend, backend.default_dtype("f"), orders)
    arrays = [_as_dtype(backend, arg, space.dtype) for arg in args]
    shape = broadcast_shapes("A special function", *[array.shape for array in arrays])
    size, chunk = math.prod(shape), _HOST_CHUNK if backend is NUMPY else _DEVICE_CHUNK
    if not size:
        return xp.empty(shape, dtype=arrays[0].dtype, device=backend.device)
    arrays = [xp.reshape(backend.copy(xp.broadcast_to(array, shape)), (size,)) for array in arrays]
    parts = []
    for start in range(0, size, chunk):
        jets = [Jet(space, array[start : min(start + chunk, size)]) for array in arrays]
        for position, jet in enumerate(jets):
            if orders[position]:
                jet.terms = {tuple(int(k == position) for k in range(len(orders))): xp.ones_like(jet.value)}
        parts.append(_read(formula(*jets), orders))
    return xp.reshape(parts[0] if len(parts) == 1 else xp.concat(parts), shape)


def _read(jet: Jet, orders: Index) -> Array:
    if not any(orders):
        return jet.value
    term = jet.terms[orders] if orders in jet.terms else jet.constant(0).value
    return jet.xp.where(jet.is_nan(), math.nan, term * float(math.prod(map(math.factorial, orders))))


def special(
    *rules: Rule | None,
    library: bool | str = True,
    slopes: Mapping[int, Special] | None = None,
    mend: Callable[..., Array] | None = None,
) -> Callable[[Formula], Special]:
    """Makes a record of a formula. By default the library's function has the formula's name."""

    def record(formula: Formula) -> Special:
        name = formula.__name__.lstrip("_")
        counterpart = library if isinstance(library, str) else name if library else None
        arity = len(inspect.signature(formula).parameters)
        return Special(name, formula, arity=arity, library=counterpart, rules=rules, slopes=slopes, mend=mend)

    return record


def replaced(x: Value, condition: Value, number: float) -> Value:
    return ops.where(condition, dtype_of(x).type(number), x)
