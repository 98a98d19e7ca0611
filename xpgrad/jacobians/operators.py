"""`jacobian`, `hessian` and `hvp`, for every engine and pair of engines."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from xpgrad.ad import completion
from xpgrad.ad.engine import Arrays, Engine
from xpgrad.ad.engines import from_engine, handles, matching, values_of
from xpgrad.ad.flattening import FlatCall, derivative_frame
from xpgrad.ad.operators import positions, require_scalar_loss
from xpgrad.ad.registry import resolve_engine
from xpgrad.core import trees
from xpgrad.core.boundary import Results
from xpgrad.core.operands import as_ints
from xpgrad.errors import ArgumentTypeError, ArgumentValueError
from xpgrad.jacobians.derivative import Derivative
from xpgrad.jacobians.modes import Modes, first_that_works

EngineChoice: TypeAlias = "str | Engine | None"
EnginePair: TypeAlias = "EngineChoice | tuple[EngineChoice, EngineChoice]"


def _engine(choice: EngineChoice) -> Engine | None:
    return None if choice is None else resolve_engine(choice)


def _engine_pair(choice: EnginePair) -> tuple[Engine | None, Engine | None]:
    pair = choice if isinstance(choice, (tuple, list)) else (choice, choice)
    if len(pair) != 2:
        raise ArgumentValueError(f"A second derivative takes one engine or (outer, inner), not {choice!r}.")
    outer, inner = map(_engine, pair)
    return outer, inner


def _checked_chunk(chunk_size: int | None) -> int | None:
    if chunk_size is not None and as_ints([chunk_size], "chunk_size")[0] < 1:
        raise ArgumentValueError(f"chunk_size is a number of directions, at least 1; not {chunk_size}.")
    return None if chunk_size is None else int(chunk_size)


def _operator(
    f: Callable[..., Any],
    argnums: int | Sequence[int],
    engines: Sequence[Engine | None],
    has_aux: bool,
    sparsity: Any,
    chunk_size: int | None,
) -> Callable[..., Any]:
    """The derivative whose order is the number of `engines`, outermost first."""
    if isinstance(sparsity, (str, int, float)) and sparsity != "auto":
        raise ArgumentValueError(f'sparsity is None, "auto" or a pattern; not {sparsity!r}.')
    chunk = _checked_chunk(chunk_size)

    @functools.wraps(f, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        call = FlatCall(f, args, kwargs, positions(argnums, len(args)), has_aux=has_aux)
        wanted = Derivative(call, engines, is_many=isinstance(argnums, (tuple, list, range)))
        if sparsity is None:
            with call.frame(engines[0]):
                build = wanted.dense(chunk)
        else:
            from xpgrad.jacobians.sparsity.operator import sparse_derivative

            build = sparse_derivative(wanted, sparsity, chunk)
        results = Results([*call.leaves, *call.primals])
        answer = (build(results), call.aux(results)) if has_aux else build(results)
        results.commit(call.writes)
        return answer

    return derivative


def jacobian(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    engine: EngineChoice = None,
    sparsity: Any = None,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """A function that returns the derivative of every result of `f` with respect to `argnums`.

    It has the structure of the result, and in place of each array that of a gradient. A block has the
    result's axes and then the argument's. With `has_aux`, `f` returns `(result, aux)` and this gives
    `(jacobian, aux)`. With no `engine`, the sizes choose between forward and reverse mode.

    With `sparsity`, which is "auto" or a pattern, each block is a sparse matrix with a row for each element
    of the result. `chunk_size` is the most directions to take at once.
    """
    return _operator(f, argnums, [_engine(engine)], has_aux, sparsity, chunk_size)


def hessian(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    engine: EnginePair = None,
    sparsity: Any = None,
    chunk_size: int | None = None,
) -> Callable[..., Any]:
    """The `jacobian` of the `jacobian` of `f`. `engine` is one for both, or a pair `(outer, inner)`."""
    return _operator(f, argnums, _engine_pair(engine), has_aux, sparsity, chunk_size)


def hvp(
    f: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], *, engine: EnginePair = None
) -> Any:
    """The Hessian of the scalar `f(*primals)` times `tangents`: the change in the gradient along them.

    It is like the gradient for one primal, and a tuple of those for several. `engine` is one for both
    derivatives, or a pair `(outer, inner)`.
    """
    outer, inner = _engine_pair(engine)
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise ArgumentTypeError(
            "hvp takes a tuple of primals and a tuple of tangents: xg.hvp(f, (x,), (v,))."
        )
    call = FlatCall(f, tuple(primals), {}, range(len(primals)), check=require_scalar_loss)
    inner = inner or resolve_engine("tape")

    def gradient(*arrays: Any) -> Arrays:
        with derivative_frame(inner):
            outputs, pull = completion.vjp(inner, call, arrays, once=True)
            seed = matching(1, values_of(outputs)[0], "The loss")
            return handles(from_engine(pull(handles([seed])), values_of(arrays)))

    def product(mode: Modes) -> Arrays:
        if mode.forward is not None:
            return completion.jvp(mode.forward, gradient, handles(call.primals), handles(directions))[1]
        # A Hessian is its own adjoint, so one pullback gives the product.
        _, pull = completion.vjp(mode.reverse, gradient, handles(call.primals), once=True)
        return pull(handles(directions))

    with call.frame(outer):
        given = call.parameters.gather(tangents, "The tangents")
        directions = [matching(t, x, "A tangent") for t, x in zip(given, call.primals)]
        found = from_engine(
            first_that_works(product, Modes.of(outer).singly(reverse_first=False)), directions
        )
        call.ensure_evaluated()
    results = Results([*call.leaves, *call.primals, *trees.flatten(tangents)[0]])
    products = call.parameters.arrange(list(map(results.give, found)))
    results.commit(call.writes)
    return products[0] if len(products) == 1 else products
