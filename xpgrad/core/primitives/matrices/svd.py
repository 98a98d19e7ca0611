"""The singular value decomposition, as `(s, U, V)`.

Singular values fall into groups: those that are equal up to rounding or, with a `cutoff` operand, the
two on either side of it. `U^H A V` stays block diagonal by groups, and each block but the null one stays
Hermitian. So functions of a group's subspaces, and the sum of its values, are right to any order.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from xpgrad.backends.base import Backend
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.primitives.matrices.alerts import repeated_message, stands_out, used_together, warned, watch
from xpgrad.core.primitives.matrices.algebra import (
    as_column,
    as_row,
    beside,
    column_dots,
    columns,
    dagger,
    diagonal_matrix,
    diagonal_of,
    dot,
    from_row,
    gaps,
    is_complex,
    largest,
    minus_dagger,
    only,
    over,
    pairs,
    plus_dagger,
    real_part,
    repeated,
    resolution,
    times,
    unless,
)
from xpgrad.core.primitives.matrices.factorisation import Factorisation, Spectrum, factorised
from xpgrad.core.primitives.matrices.orders import orders_wanted, vanishing
from xpgrad.core.values import Spec, Value, dtype_of

_ARBITRARY = (
    "The result depends on a choice that svd makes freely: the phase of a complex pair of singular vectors, "
    "or the basis in the extra columns of full_matrices=True. The derivative holds that choice still. Use "
    "a function that is the same for every choice, such as u v^H or a projector."
)


def above(values: Value, cutoff: Value) -> Value:
    """Which singular values exceed `cutoff` times the largest. Its last axis has size 1."""
    return ops.less(ops.multiply(columns(values, 0, 1), cutoff), values)


class _Turn(NamedTuple):
    """`dU = U @ left + outside` and `dV = V @ right`. A square matrix has no outside."""

    left: Value
    right: Value
    outside: Value | None


class _Tall:
    """The equations for the change in the thin factors of a matrix that is no wider than it is tall.

    Their right-hand sides are `U^H dA V`, `inside`, and the part of `dA V` that is `outside` the span of U.
    """

    def __init__(self, x: Value, out: Sequence[Value], cutoff: Value | None) -> None:
        self.is_flipped = x.shape[-2] < x.shape[-1]
        self.x = self.oriented(x)
        self.is_square, self.size = x.shape[-2] == x.shape[-1], self.x.shape[-1]
        self.values, self.whole_u, self.v = self.ordered(out)
        self.u = columns(self.whole_u, 0, self.size)
        self.extra = columns(self.whole_u, self.size) if self.whole_u.shape[-1] > self.size else None
        s = ops.stop_gradient(self.values)
        if cutoff is None:
            null, self.together = ops.less_equal(s, resolution(s)), repeated(s)
        else:
            null = ops.logical_not(above(s, cutoff))
            self.together = ops.equal(as_column(null), as_row(null))
        self.null, self.both_null = as_row(null), ops.logical_and(as_column(null), as_row(null))
        self.row, self.gaps, self.sums = as_row(s), gaps(s), ops.add(as_column(s), as_row(s))

    def oriented(self, x: Value) -> Value:
        return dagger(x) if self.is_flipped else x

    def ordered(self, factors: Sequence[Any]) -> list[Any]:
        return [factors[0], factors[2], factors[1]] if self.is_flipped else list(factors)

    def split(self, x: Value) -> tuple[Value, Value | None]:
        inside = dot(dagger(self.u), x)
        return inside, None if self.is_square else ops.subtract(x, dot(self.u, inside))

    def _changes(self) -> tuple[Value, Value | None]:
        inside, outside = self.split(dot(self.x, self.v))
        return only(self.together, vanishing(inside)), (
            None if outside is None else only(self.null, vanishing(outside))
        )

    def _divided(self, inside: Value, outside: Value | None) -> _Turn:
        half = ops.multiply(inside, 0.5)
        both = over(plus_dagger(half), self.gaps, self.together)
        against = over(minus_dagger(half), self.sums, self.both_null)
        outside = None if outside is None else over(outside, self.row, self.null)
        return _Turn(ops.add(both, against), ops.subtract(both, against), outside)

    def solve(self, inside: Value, outside: Value | None) -> _Turn:
        turn, orders = self._divided(inside, outside), orders_wanted(self.x)
        blocks, rest = self._changes() if orders else (None, None)
        for _ in range(orders):
            within, beyond = ops.subtract(dot(blocks, turn.right), dot(turn.left, blocks)), None
            if rest is not None:
                within = ops.add(within, dot(dagger(turn.outside), rest))
                beyond = ops.add(outside, ops.subtract(dot(rest, turn.right), dot(turn.outside, blocks)))
            turn = self._divided(ops.add(inside, within), beyond)
        return turn

    def _divided_adjoint(self, g: _Turn) -> tuple[Value, Value | None]:
        both = over(minus_dagger(ops.add(g.left, g.right)), self.gaps, self.together)
        against = over(minus_dagger(ops.subtract(g.left, g.right)), self.sums, self.both_null)
        outside = None if g.outside is None else over(g.outside, self.row, self.null)
        return ops.multiply(ops.add(both, against), 0.5), outside

    def solve_adjoint(self, g: _Turn) -> tuple[Value, Value | None]:
        (inside, outside), orders = self._divided_adjoint(g), orders_wanted(self.x)
        blocks, rest = self._changes() if orders else (None, None)
        for _ in range(orders):
            left = ops.subtract(g.left, dot(inside, dagger(blocks)))
            right, beyond = ops.add(g.right, dot(dagger(blocks), inside)), None
            if rest is not None:
                right = ops.add(right, dot(dagger(rest), outside))
                beyond = ops.add(
                    g.outside, ops.subtract(dot(rest, dagger(inside)), dot(outside, dagger(blocks)))
                )
            inside, outside = self._divided_adjoint(_Turn(left, right, beyond))
        return inside, outside

    def clashes(self, *, signed: bool) -> Value:
        """Pairs of repeated values. A zero meets its own negative, unless it can take a sign instead."""
        if signed and self.is_square and not is_complex(self.x):
            return pairs(self.together)
        return ops.logical_or(pairs(self.together), self.both_null)


def _push(t: Value, out: Sequence[Value], x: Value, cutoff: Value = None, *, full: bool) -> list[Value]:
    tall = _Tall(x, out, cutoff)
    # The values' second derivatives go through the vectors, even if nothing else does.
    v = watched_singular_vectors(tall.v, x, out) if cutoff is None else tall.v
    inside, outside = tall.split(dot(tall.oriented(t), v))
    turn = tall.solve(inside, outside)
    du = masks.plus(dot(tall.u, turn.left), turn.outside)
    if tall.extra is not None:
        du = beside(du, ops.negative(dot(tall.u, dot(dagger(turn.outside), tall.extra))))
    return tall.ordered([real_part(diagonal_of(inside)), du, dot(tall.v, turn.right)])


def _checked(inside: Value, tall: _Tall, g: Sequence[Any], of_turn: _Turn, scale: Value) -> Value:
    """`inside`, with a warning if the result depends on what the matrix leaves open."""
    spins = stands_out(minus_dagger(ops.add(of_turn.left, of_turn.right)), scale)
    apart = ops.logical_and(tall.both_null, stands_out(minus_dagger(of_turn.left), scale))
    unsafe = ops.logical_or(spins, apart)
    if of_turn.outside is not None:
        leaves = ops.reduce_sum(stands_out(of_turn.outside, scale), axes=(len(inside.shape) - 2,))
        unsafe = ops.logical_or(unsafe, ops.logical_and(tall.null, leaves))
    if g[0] is not None:
        used = [(g[1], tall.whole_u), (g[2], tall.v)]
        unsafe = ops.logical_or(unsafe, used_together(g[0], tall.values, used))
    inside = warned(inside, ops.logical_and(tall.clashes(signed=True), unsafe), repeated_message("svd"))
    return warned(inside, diagonal_of(spins), _ARBITRARY) if is_complex(inside) else inside


def _adjoint(g: Sequence[Any], out: Sequence[Value], x: Value, cutoff: Value = None, *, full: bool) -> Value:
    if g[1] is None and g[2] is None:
        u, v = (columns(vectors, 0, out[0].shape[-1]) for vectors in out[1:])
        u = u if cutoff is not None else watched_singular_vectors(u, x, out)
        return dot(times(u, as_row(masks.dense(g[0]))), dagger(v))
    tall = _Tall(x, out, cutoff)
    g = tall.ordered(g)
    of_whole_u, of_v = masks.filled(g[1:], [tall.whole_u, tall.v])
    of_u, scale = columns(of_whole_u, 0, tall.size), ops.maximum(largest(of_whole_u, 2), largest(of_v, 2))
    if tall.extra is not None and g[1] is not None:
        of_extra = columns(of_whole_u, tall.size)
        of_u = ops.subtract(of_u, dot(tall.extra, dot(dagger(of_extra), tall.u)))
        of_u = warned(of_u, stands_out(minus_dagger(dot(dagger(tall.extra), of_extra)), scale), _ARBITRARY)
    left, outside = tall.split(of_u)
    of_turn = _Turn(left, dot(dagger(tall.v), of_v), outside)
    inside, outside = tall.solve_adjoint(of_turn)
    if g[0] is not None:
        inside = ops.add(inside, diagonal_matrix(ops.convert(masks.dense(g[0]), dtype_of(x))))
    if cutoff is None:
        inside = _checked(inside, tall, g, of_turn, scale)
    return tall.oriented(dot(masks.plus(dot(tall.u, inside), outside), dagger(tall.v)))


def _svd(backend: Backend, x: Value, cutoff: Value = None, *, full: bool) -> list[Value]:
    u, s, vh = factorised(backend, "svd", x, full_matrices=full)
    return [s, u, backend.xp.conj(vh.mT) if is_complex(x) else vh.mT]


def _values_spec(x: Value) -> Spec:
    return Spec((*x.shape[:-2], min(x.shape[-2:])), ops.real_dtype(dtype_of(x)))


def _shapes(x: Value, cutoff: Value = None, *, full: bool) -> list[Spec]:
    shapes = [(*x.shape[:-2], size, size if full else min(x.shape[-2:])) for size in x.shape[-2:]]
    return [_values_spec(x), *(Spec(shape, dtype_of(x)) for shape in shapes)]


svd = Factorisation("svd", impl=_svd, shape=_shapes, push=_push, adjoint=_adjoint)


def _check_tangent(of_vectors: Value, t: Value, x: Value, *out: Value) -> Value:
    tall = _Tall(x, out, None)
    unsafe = tall.clashes(signed=True)
    # A direction that does not couple equal values may still do so at the next order.
    if not orders_wanted(x):
        inside, outside = tall.split(dot(tall.oriented(t), tall.v))
        coupled = stands_out(ops.where(tall.both_null, inside, plus_dagger(inside)), t)
        if outside is not None:
            leaves = ops.reduce_sum(stands_out(outside, t), axes=(len(x.shape) - 2,))
            coupled = ops.logical_or(coupled, ops.logical_and(tall.null, leaves))
        unsafe = ops.logical_and(unsafe, coupled)
    return warned(of_vectors, unsafe, repeated_message("svd"))


def watched_singular_vectors(vectors: Value, x: Value, out: Sequence[Value]) -> Value:
    return watch(vectors, x, *out, check=_check_tangent)


def in_singular_bases(x: Value, out: Sequence[Value]) -> Value:
    """The Hermitian part of `U^H x V`, with `U` and `V` held still."""
    u, v = (columns(ops.stop_gradient(vectors), 0, out[0].shape[-1]) for vectors in out[1:])
    return ops.multiply(plus_dagger(dot(dagger(u), x, v)), 0.5)


def _left_vectors(x: Value, out: Sequence[Value]) -> Value:
    """U for the slopes of the values alone. An exact zero is a kink, with slope 0."""
    is_zero = ops.equal(out[0], 0)
    u = watched_singular_vectors(out[1], x, out)
    return unless(as_row(is_zero), warned(u, is_zero, repeated_message("svd")) if orders_wanted(x) else u)


singular_values = Spectrum(
    "svdvals",
    impl=lambda backend, x: factorised(backend, "svdvals", x),
    shape=_values_spec,
    factorise=lambda x: svd(x, full=False),
    push=lambda t, x, out: real_part(from_row(column_dots(_left_vectors(x, out), dot(t, out[2])))),
    adjoint=lambda g, x, out: dot(times(_left_vectors(x, out), as_row(g)), dagger(out[2])),
)
