"""Warnings and errors that depend on values. They are ops, so they fire when compiled code runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import Primitive, Pullback
from xpgrad.core.primitives.matrices.algebra import as_column, column_sums, columns, epsilon, largest
from xpgrad.core.rules import with_batch_axis
from xpgrad.core.values import Params, Trace, Value, newest_trace, spec_of
from xpgrad.errors import DegenerateSpectrumWarning, FactorisationError, warn_user

REPEATED = (
    "{} has repeated {}. First derivatives are right for symmetric functions of them, and second ones to "
    "about six digits if they are float64 and not zero. All are right for functions of whole subspaces, and "
    "wrong for V f(w) V^H and for single vectors. Use the matrix functions in xg.linalg (funmh, sqrtmh, "
    "logmh, expmh, powmh, expm), which are right to any order."
)


def repeated_message(name: str) -> str:
    return REPEATED.format(
        f"The matrix given to {name}", "or zero singular values" if "svd" in name else "eigenvalues"
    )


class Passing(Primitive):
    """Gives its first operand, and passes that one's derivatives on."""

    differentiable = True
    passes_masks = True
    linear_in = (0,)

    def __init__(self, name: str, impl: Callable[..., Value]) -> None:
        super().__init__(name, impl=impl, shape=lambda x, *rest, **params: spec_of(x), batch=self._batch)

    def _batch(self, args: Sequence[Value], batched: Sequence[bool], size: int, **params: Any) -> Value:
        return self(*with_batch_axis(args, batched, size), **params)

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        # Compiled code drops the op unless something that is used goes through it.
        t = tangents[0]
        return self(*args, **params), None if t is None else self(masks.dense(t), *args[1:], **params)

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        rest = args[1:]
        return self(*args, **params), lambda t: [self(masks.dense(t), *rest, **params), *[None] * len(rest)]


def _alert(backend: Backend, x: Value, flags: Value, *, message: str, fatal: bool) -> Value:
    if backend.xp.any(flags):
        if fatal:
            raise FactorisationError(message)
        warn_user(message, DegenerateSpectrumWarning)
    return x


alert = Passing("alert", _alert)


def warned(x: Value, flags: Value, message: str) -> Value:
    """`x`, with a warning if any of `flags` holds."""
    return alert(x, flags, message=message, fatal=False)


def refused(x: Value, flags: Value, message: str) -> Value:
    """`x`, or an error if any of `flags` holds."""
    return alert(x, flags, message=message, fatal=True)


def stands_out(x: Value, scale: Value) -> Value:
    """Where `x` is more than the rounding error of a computation on matrices like `scale`."""
    floor = ops.multiply(largest(scale, 2), math.sqrt(epsilon(x)))
    return ops.less(floor, ops.absolute(ops.stop_gradient(x)))


def used_together(of_values: Any, values: Value, of_vectors: Sequence[tuple[Any, Value]]) -> Value:
    """At `[i, j]`, whether value `i` and vector `j` were both used, from their cotangents' masks."""
    vectors = None
    for g, like in of_vectors:
        live = columns(column_sums(masks.live_mask(g, like)), 0, values.shape[-1])
        vectors = live if vectors is None else ops.logical_or(vectors, live)
    return ops.logical_and(as_column(masks.live_mask(of_values, values)), vectors)


class _Watch(Passing):
    """Gives `vectors`. Forward mode cannot see how they will be used, so it warns wherever it would matter.

    `check(vectors, t, x, *factors)` is the vectors' tangent, with a warning, for a tangent `t` of `x`.
    """

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        out, (of_vectors, of_matrix, *_) = self(*args, **params), tangents
        if of_vectors is None or of_matrix is None:
            return out, of_vectors
        return out, params["check"](masks.dense(of_vectors), masks.dense(of_matrix), *args[1:])

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        others = [None] * (len(args) - 1)
        return self(*args, **params), lambda t: [t, *others]

    def __call__(self, *args: Value, **params: Any) -> Value:
        trace = newest_trace(args)
        return args[0] if trace is None or trace.outermost else super().__call__(*args, **params)


watch = _Watch("watch", lambda backend, vectors, *rest, check: vectors)
