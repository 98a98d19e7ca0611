"""Eigenvalues and eigenvectors.

Among repeated eigenvalues the vectors do not turn into each other. They stay a basis of the invariant
subspace, so `inv(V) A V` stays block diagonal, and functions of the subspace are right to any order.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.primitives.matrices.alerts import (
    refused,
    repeated_message,
    stands_out,
    used_together,
    warned,
    watch,
)
from xpgrad.core.primitives.matrices.algebra import (
    as_column,
    as_row,
    column_dots,
    column_sums,
    complex_dtype,
    dagger,
    diagonal_matrix,
    diagonal_of,
    dot,
    epsilon,
    fold_to_lower,
    from_row,
    gaps,
    hermitian_from_lower,
    imaginary_part,
    is_complex,
    largest,
    minus_dagger,
    only,
    over,
    pairs,
    real_part,
    repeated,
    times,
)
from xpgrad.core.primitives.matrices.factorisation import Factorisation, Spectrum, factorised
from xpgrad.core.primitives.matrices.orders import orders_wanted, vanishing
from xpgrad.core.values import Spec, Value, dtype_of, placement, spec_of

_PHASE = (
    "The result depends on the phase of a complex eigenvector, which is arbitrary. The derivative holds "
    "that phase still. Use a function that is the same for every phase, such as abs(v) or v v^H."
)
_DEFECTIVE = (
    "The matrix given to eig is defective or nearly so: its eigenvectors are almost dependent, and "
    "derivatives through them are inaccurate or do not exist. Use det, matrix_power or xg.linalg.expm."
)


def _turn(b: Value, values: Value, together: Value, blocks: Callable[[], Value], orders: int) -> Value:
    """The `y` that is 0 among repeated values, and elsewhere solves `y @ blocks - blocks @ y = b`."""
    divisor = gaps(ops.stop_gradient(values))
    turn = over(b, divisor, together)
    change = only(together, vanishing(blocks())) if orders else None
    for _ in range(orders):
        turn = over(ops.add(b, ops.subtract(dot(change, turn), dot(turn, change))), divisor, together)
    return turn


def in_eigenbasis(name: str, x: Value, vectors: Value) -> Value:
    """`inv(V) x V`, with `V` held still."""
    vectors = ops.stop_gradient(vectors)
    if name == "eigh":
        return dot(dagger(vectors), hermitian_from_lower(x), vectors)
    return dot(_dual_basis(vectors), ops.convert(x, dtype_of(vectors)), vectors)


def _is_unsafe(g: Sequence[Any], out: Sequence[Value], together: Value, spin: Value) -> Value:
    """Where the result changes as vectors of a repeated value mix, or may be of the form V f(w) V^H."""
    unsafe = stands_out(spin, masks.dense(g[1]))
    if g[0] is not None:
        unsafe = ops.logical_or(unsafe, used_together(g[0], out[0], [(g[1], out[1])]))
    return ops.logical_and(pairs(together), unsafe)


def _check_tangent(of_vectors: Value, t: Value, x: Value, values: Value, vectors: Value, name: str) -> Value:
    unsafe = pairs(repeated(values))
    # A direction that does not couple equal eigenvalues may still do so at the next order.
    if not orders_wanted(x):
        unsafe = ops.logical_and(unsafe, stands_out(in_eigenbasis(name, t, vectors), t))
    return warned(of_vectors, unsafe, repeated_message(name))


_CHECKS = {name: functools.partial(_check_tangent, name=name) for name in ("eigh", "eig")}


def watched_eigenvectors(name: str, x: Value, values: Value, vectors: Value) -> Value:
    return watch(vectors, x, values, vectors, check=_CHECKS[name])


# Hermitian matrices, of which the lower triangle is read


def _eigenvalues_spec(x: Value) -> Spec:
    return Spec(tuple(x.shape[:-1]), ops.real_dtype(dtype_of(x)))


def _hermitian_turn(b: Value, out: Sequence[Value], x: Value, together: Value) -> Value:
    values, vectors = out
    return _turn(
        b, values, together, lambda: dot(dagger(vectors), hermitian_from_lower(x), vectors), orders_wanted(x)
    )


def _push_eigh(t: Value, out: Sequence[Value], x: Value) -> list[Value]:
    # The values' second derivatives go through the vectors, even if nothing else does.
    values, vectors = out[0], watched_eigenvectors("eigh", x, *out)
    local = dot(dagger(vectors), hermitian_from_lower(t), vectors)
    return [real_part(diagonal_of(local)), dot(vectors, _hermitian_turn(local, out, x, repeated(values)))]


def _from_eigenvalues(g: Value, vectors: Value) -> Value:
    return fold_to_lower(dot(times(vectors, as_row(g)), dagger(vectors)))


def _eigh_adjoint(g: Sequence[Any], out: Sequence[Value], x: Value) -> Value:
    values, vectors = out
    if g[1] is None:
        return _from_eigenvalues(masks.dense(g[0]), watched_eigenvectors("eigh", x, *out))
    of_vectors, together = masks.dense(g[1]), repeated(values)
    spin = ops.multiply(minus_dagger(dot(dagger(vectors), of_vectors)), 0.5)
    local = _hermitian_turn(spin, out, x, together)
    if g[0] is not None:
        local = ops.add(local, diagonal_matrix(ops.convert(masks.dense(g[0]), dtype_of(x))))
    local = warned(local, _is_unsafe(g, out, together, spin), repeated_message("eigh"))
    if is_complex(x):
        local = warned(local, stands_out(as_row(diagonal_of(spin)), of_vectors), _PHASE)
    return fold_to_lower(dot(vectors, local, dagger(vectors)))


eigh = Factorisation(
    "eigh",
    impl=lambda backend, x: factorised(backend, "eigh", x, lower=True),
    shape=lambda x: [_eigenvalues_spec(x), spec_of(x)],
    push=_push_eigh,
    adjoint=_eigh_adjoint,
)


def _push_eigvalsh(t: Value, x: Value, out: Sequence[Value]) -> Value:
    vectors = watched_eigenvectors("eigh", x, *out)
    return real_part(from_row(column_dots(vectors, dot(hermitian_from_lower(t), vectors))))


eigvalsh = Spectrum(
    "eigvalsh",
    impl=lambda backend, x: factorised(backend, "eigvalsh", x, lower=True),
    shape=_eigenvalues_spec,
    factorise=eigh,
    push=_push_eigvalsh,
    adjoint=lambda g, x, out: _eigh_adjoint([g, None], out, x),
)

# General matrices. Each eigenvector has length 1, and its largest element is real.


def _as_complex(backend: Backend, x: Value) -> Value:
    return backend.xp.astype(x, backend.native_dtype(complex_dtype(dtype_of(x))), copy=False)


def _dual_basis(vectors: Value) -> Value:
    is_singular = ops.equal(ops.slogdet(ops.stop_gradient(vectors))[0], 0)
    inverse = ops.inverse(refused(vectors, is_singular, _DEFECTIVE))
    is_tame = ops.less(largest(inverse, 2), max(0.1 * epsilon(vectors) ** -0.5, 1e3))
    return warned(inverse, ops.logical_not(is_tame), _DEFECTIVE)


def _phase_gauge(vectors: Value) -> Value:
    """Weights that pick the relative change in the real element out of each vector's change."""
    axis, backend = len(vectors.shape) - 2, placement(vectors)
    positions = as_column(ops.arange(vectors.shape[-2], backend))
    sizes = ops.absolute(ops.real(ops.stop_gradient(vectors)))
    chosen = ops.equal(positions, ops.argmax(sizes, axis=axis, dtype=dtype_of(positions)))
    return over(ops.convert(chosen, dtype_of(vectors)), vectors, ops.logical_not(chosen))


def _real_as_complex(x: Value) -> Value:
    return ops.convert(ops.real(x), dtype_of(x))


def _push_eig(t: Value, out: Sequence[Value], x: Value) -> list[Value]:
    values, vectors = out[0], watched_eigenvectors("eig", x, *out)
    dual, dtype = _dual_basis(vectors), dtype_of(vectors)
    local = dot(dual, ops.convert(t, dtype), vectors)
    turn = _turn(
        local, values, repeated(values), lambda: dot(dual, ops.convert(x, dtype), vectors), orders_wanted(x)
    )
    moved = dot(vectors, turn)
    stretch = _real_as_complex(column_dots(vectors, moved))
    phase = imaginary_part(column_sums(ops.multiply(_phase_gauge(vectors), moved)))
    return [diagonal_of(local), ops.subtract(moved, ops.multiply(vectors, ops.add(stretch, phase)))]


def _eig_adjoint(g: Sequence[Any], out: Sequence[Value], x: Value) -> Value:
    values, vectors = out
    vectors = watched_eigenvectors("eig", x, *out) if g[1] is None else vectors
    dual, dtype = _dual_basis(vectors), dtype_of(vectors)
    local = None if g[0] is None else diagonal_matrix(masks.dense(g[0]))
    if g[1] is not None:
        of_vectors, together = masks.dense(g[1]), repeated(values)
        along = column_dots(vectors, of_vectors)
        stretch = ops.multiply(vectors, _real_as_complex(along))
        phase = ops.multiply(ops.conj(_phase_gauge(vectors)), imaginary_part(along))
        spin = dot(dagger(vectors), ops.subtract(of_vectors, ops.add(stretch, phase)))
        turn = _turn(
            spin,
            ops.conj(values),
            together,
            lambda: dagger(dot(dual, ops.convert(x, dtype), vectors)),
            orders_wanted(x),
        )
        unsafe = _is_unsafe(g, out, together, spin)
        local = warned(masks.plus(local, turn), unsafe, repeated_message("eig"))
    return ops.convert(dot(dagger(dual), local, dagger(vectors)), dtype_of(x))


def _complex_spec(x: Value, rank: int) -> Spec:
    return Spec(tuple(x.shape[: len(x.shape) - 2 + rank]), complex_dtype(dtype_of(x)))


eig = Factorisation(
    "eig",
    impl=lambda backend, x: [_as_complex(backend, part) for part in factorised(backend, "eig", x)],
    shape=lambda x: [_complex_spec(x, 1), _complex_spec(x, 2)],
    push=_push_eig,
    adjoint=_eig_adjoint,
)


def _push_eigvals(t: Value, x: Value, out: Sequence[Value]) -> Value:
    vectors = watched_eigenvectors("eig", x, *out)
    moved = dot(ops.convert(t, dtype_of(vectors)), vectors)
    return from_row(column_sums(ops.multiply(ops.transposed(_dual_basis(vectors)), moved)))


eigvals = Spectrum(
    "eigvals",
    impl=lambda backend, x: _as_complex(backend, factorised(backend, "eigvals", x)),
    shape=lambda x: _complex_spec(x, 1),
    factorise=eig,
    push=_push_eigvals,
    adjoint=lambda g, x, out: _eig_adjoint([g, None], out, x),
)
