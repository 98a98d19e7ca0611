"""Solves with a sparse matrix.

A factorisation is no array, so `factorise` gives a ticket for it: an array with a number that is never
reused. The factors live for as long as that very array does. A solve uses them if they are still there and
are those of its own entries, and otherwise factorises again, so a ticket can only save time.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.sparse_lu import Factors
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import Primitive, Pullback
from xpgrad.core.primitives.sparse import batch_map, block_diagonal, product, sampled_product
from xpgrad.core.values import Params, Spec, Trace, Value, placement, spec_of, tick

_TICKET = Spec((1,), np.dtype("int64"))
_factors: dict[int, Factors] = {}


def _issue_ticket(backend: Backend, values: Value, rows: Value, cols: Value, *, size: int) -> list[Value]:
    number = tick()
    ticket = backend.from_numpy(np.full(_TICKET.shape, number, _TICKET.dtype))
    weakref.finalize(ticket, _factors.pop, number, None)
    _factors[number] = Factors(backend, values, rows, cols, size)
    return [ticket]


def _batch_factorise(args: Sequence[Value], batched: Sequence[bool], count: int, *, size: int) -> Any:
    return factorise(*block_diagonal(args, batched, count, (size, size)), size=count * size), [False]


class _Factorise(Primitive):
    holds_resources = True


# Gives a list of one ticket, since one ticket serves a whole batch.
factorise = _Factorise(
    "sparse_factorise",
    multiple=True,
    impl=_issue_ticket,
    shape=lambda values, rows, cols, *, size: [_TICKET],
    batch=_batch_factorise,
)


def _solve(
    backend: Backend, b: Value, values: Value, rows: Value, cols: Value, ticket: Value, *, transposed: bool
) -> Value:
    matrix = values, rows, cols, b.shape[0]
    factors = _factors.get(int(ticket[0]))
    if factors is None or not factors.are_of(*matrix):
        factors = Factors(backend, *matrix)
    return factors.solve(b, transposed=transposed)


def _batch_solve(args: Sequence[Value], batched: Sequence[bool], count: int, **params: Any) -> Value:
    ticket = args[-1]
    if batched[-1]:
        ticket = ops.slice_axis(ticket, 0, 0) if count else ops.zeros(*_TICKET, placement(ticket))

    def apply(*operands: Any) -> Value:
        return sparse_solve(*operands[:-1], ticket, **params)

    return batch_map(apply, args[:-1], batched[:-1], count, args[0].shape[-2])


class _Solve(Primitive):
    """Each mode makes one more solve, for `b` and the values together. Masks stop here."""

    differentiable = True
    linear_in = (0,)

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        x, (of_b, of_values, *_) = self(*args, **params), tangents
        rows, cols = args[3:1:-1] if params["transposed"] else args[2:4]
        with np.errstate(all="ignore"):
            if of_values is not None:
                change = product(masks.dense(of_values), rows, cols, x, x.shape[0])
                of_b = masks.plus(of_b, ops.negative(change))
            return x, self(masks.dense(of_b), *args[1:], **params)

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        x, matrix = self(*args, **params), args[1:]
        rows, cols = args[3:1:-1] if params["transposed"] else args[2:4]

        def pullback(t: Any) -> list[Any]:
            adjoint = self(masks.dense(t), *matrix, transposed=not params["transposed"])
            of_values = sampled_product(ops.negative(adjoint), rows, x, cols) if needs[1] else None
            return [adjoint, of_values, None, None, None]

        return x, pullback


# Takes (b, values, rows, cols, ticket), where `b` is a matrix of the values' dtype.
sparse_solve = _Solve(
    "sparse_solve", impl=_solve, shape=lambda b, *_, **params: spec_of(b), batch=_batch_solve
)
