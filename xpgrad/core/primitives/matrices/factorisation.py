"""What factorisations share: their record, and the errors of the libraries behind them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import Primitive, Pullback
from xpgrad.core.rules import Rule, with_batch_axis
from xpgrad.core.values import Params, Trace, Value
from xpgrad.errors import FactorisationError


class Factorisation(Primitive):
    """An op from a matrix that is not empty to several factors. Further operands have no derivative.

    `push(t, out, *args)` gives the factors' tangents. `adjoint(g, out, *args)` is its adjoint under the
    real inner product, as papers state it. Each of `g` is None, a value or a `Masked` one, so that the
    rule can tell which parts of the factors were used.
    """

    differentiable = True
    passes_masks = True

    def __init__(self, name: str, *, push: Rule, adjoint: Rule, **record: Any) -> None:
        super().__init__(name, batch=self._batch, multiple=True, **record)
        self.push = push
        self.adjoint = adjoint

    def _batch(self, args: Sequence[Value], batched: Sequence[bool], size: int, **params: Any) -> Any:
        out = self(*with_batch_axis(args, batched, size), **params)
        return out, [True] * len(out)

    def evaluate(self, args: Sequence[Value], params: Params) -> Any:
        return list(super().evaluate(args, params))

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        out = self(*args, **params)
        if tangents[0] is None:
            return out, [None] * len(out)
        with np.errstate(all="ignore"):
            return out, self.push(masks.dense(tangents[0]), out, *args, **params)

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        out = self(*args, **params)

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            found = self.adjoint(list(map(_conjugated, cotangents)), out, *args, **params)
            return [ops.conjugate(found), *[None] * (len(args) - 1)]

        return out, pullback


class Spectrum(Primitive):
    """The first factor of `factorise` alone, which is cheaper unless a derivative is taken.

    `push(t, x, out)` and `adjoint(g, x, out)` get all the factors.
    """

    differentiable = True

    def __init__(self, name: str, *, factorise: Rule, push: Rule, adjoint: Rule, **record: Any) -> None:
        super().__init__(name, batch=lambda args, batched, size, **params: self(*args, **params), **record)
        self.factorise = factorise
        self.push = push
        self.adjoint = adjoint

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        out = self.factorise(*args, **params)
        with np.errstate(all="ignore"):
            return out[0], self.push(masks.dense(tangents[0]), args[0], out)

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        out = self.factorise(*args, **params)
        return out[0], lambda t: [ops.conjugate(self.adjoint(ops.conjugate(masks.dense(t)), args[0], out))]


def _conjugated(t: Any) -> Any:
    if type(t) is masks.Masked:
        return t._replace(value=ops.conjugate(t.value))
    return None if t is None else ops.conjugate(t)


def factorised(
    backend: Backend, name: str, x: Value, *, lower: bool = False, failure: str = "", **options: Any
) -> Any:
    """The library's `linalg.<name>(x)`, failing alike on all. With `lower` it reads that triangle alone."""
    xp = backend.xp
    if not xp.all(xp.isfinite(x)):
        x = xp.tril(x) if lower else x
        if not xp.all(xp.isfinite(x)):
            raise FactorisationError(f"{name}: the matrix holds NaN or infinity. Find where they arise.")
    if backend is not NUMPY and not backend.is_contiguous(x):
        x = backend.copy(x)  # dpnp's eigh refuses reversed views.
    function: Callable[..., Any] = getattr(xp.linalg, name)
    try:
        return function(x, **options)
    except ValueError as error:
        if not ops.is_linalg_error(error):
            raise
        raise FactorisationError(failure or f"{name} did not converge. Rescale the matrix.") from error
