"""`grad`, `value_and_grad`, `jvp` and `vjp`, for every engine."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.ad import completion
from xpgrad.ad.engine import Engine
from xpgrad.ad.engines import from_engine, handles, matching, values_of
from xpgrad.ad.flattening import FlatCall
from xpgrad.ad.registry import resolve_engine
from xpgrad.core import primitives as ops
from xpgrad.core import trees
from xpgrad.core.boundary import Results
from xpgrad.core.frames import Frame
from xpgrad.core.handle import Handle
from xpgrad.core.operands import array_value, as_ints
from xpgrad.core.values import dtype_of, placement, spec_of
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError


def require_scalar_loss(result: Any) -> None:
    leaves, structure = trees.flatten(result)
    if not structure.is_leaf():
        found = "None" if result is None else f"a {type(result).__name__}"
        raise ShapeError(
            f"grad needs a function that returns one scalar, but it returned {found}. "
            "To return more beside the loss, return (loss, aux) and pass has_aux=True."
        )
    spec = spec_of(array_value(leaves[0]))
    if spec.shape:
        raise ShapeError(
            f"grad needs a function that returns a scalar, but the result has shape {spec.shape}. "
            "Reduce it with xp.sum or xp.mean, or use xg.jacobian, xg.vjp or xg.jvp."
        )
    if spec.dtype.kind != "f":
        raise ArgumentTypeError(
            f"grad needs a real floating-point loss, but the result is {spec.dtype}. "
            "Return a float; from a complex result take xp.real or xp.abs, or use xg.vjp."
        )


def positions(argnums: int | Sequence[int], count: int) -> tuple[int, ...]:
    numbers = as_ints(argnums, "argnums")
    if not all(-count <= number < count for number in numbers):
        raise ArgumentValueError(
            f"argnums={argnums} needs more than the {count} positional arguments given. "
            "Pass the arguments to differentiate by position."
        )
    if len({number % count for number in numbers}) != len(numbers):
        raise ArgumentValueError(f"argnums={argnums} names one argument twice.")
    return tuple(number % count for number in numbers)


def value_and_grad(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    engine: str | Engine | None = None,
) -> Callable[..., Any]:
    """A function that returns `f`'s scalar result and its gradient with respect to `argnums`.

    The gradient has the structure of the argument; a module's is a dict keyed by parameter path. With
    `has_aux`, `f` returns `(loss, aux)` and the result is `((loss, aux), gradient)`.
    """
    chosen = resolve_engine("tape" if engine is None else engine)

    @functools.wraps(f, updated=())
    def value_and_gradient(*args: Any, **kwargs: Any) -> Any:
        call = FlatCall(
            f, args, kwargs, positions(argnums, len(args)), has_aux=has_aux, check=require_scalar_loss
        )
        with call.frame(chosen):
            outputs, pullback = completion.vjp(chosen, call, handles(call.primals), once=True)
            call.ensure_evaluated()
            (loss,) = values_of(outputs)
            seed = ops.spread(dtype_of(loss).type(1), (), placement(loss))
            gradients = from_engine(pullback((Handle(seed),)), call.primals)
        results = Results([*call.leaves, *call.primals])
        value = (results.give(loss), call.aux(results)) if has_aux else results.give(loss)
        gradient = call.parameters.arrange(list(map(results.give, gradients)))
        results.commit(call.writes)
        return value, gradient if isinstance(argnums, (tuple, list, range)) else gradient[0]

    return value_and_gradient


def grad(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    *,
    has_aux: bool = False,
    engine: str | Engine | None = None,
) -> Callable[..., Any]:
    """As `value_and_grad`, returning the gradient alone, or `(gradient, aux)` with `has_aux`."""
    both = value_and_grad(f, argnums, has_aux=has_aux, engine=engine)

    @functools.wraps(f, updated=())
    def gradient(*args: Any, **kwargs: Any) -> Any:
        value, found = both(*args, **kwargs)
        return (found, value[1]) if has_aux else found

    return gradient


def jvp(
    f: Callable[..., Any],
    primals: Sequence[Any],
    tangents: Sequence[Any],
    *,
    engine: str | Engine | None = None,
) -> tuple[Any, Any]:
    """`f(*primals)` and its derivative along `tangents`, which have the structure of a gradient."""
    chosen = resolve_engine("forward" if engine is None else engine)
    if not isinstance(primals, (tuple, list)) or not isinstance(tangents, (tuple, list)):
        raise ArgumentTypeError(
            "jvp takes a tuple of primals and a tuple of tangents: xg.jvp(f, (x,), (t,))."
        )
    call = FlatCall(f, tuple(primals), {}, range(len(primals)))
    with call.frame(chosen):
        given = call.parameters.gather(tangents, "The tangents")
        directions = [matching(t, x, "A tangent") for t, x in zip(given, call.primals)]
        outputs, pushed = completion.jvp(chosen, call, handles(call.primals), handles(directions))
        call.ensure_evaluated()
        values = values_of(outputs)
        found = from_engine(pushed, values)
    results = Results([*call.leaves, *call.primals, *trees.flatten(tangents)[0]])
    answer = call.outputs(values, results), call.outputs(found, results, tangents=True)
    results.commit(call.writes)
    return answer


def vjp(
    f: Callable[..., Any], *primals: Any, engine: str | Engine | None = None
) -> tuple[Any, Callable[[Any], Any]]:
    """`f(*primals)`, and a function from a cotangent of it to a tuple with one gradient per primal."""
    chosen = resolve_engine("tape" if engine is None else engine)
    call = FlatCall(f, primals, {}, range(len(primals)), borrow=False)
    with call.frame(chosen) as frame:
        call.snapshot(frame)
        outputs, flat_pullback = completion.vjp(chosen, call, handles(call.primals), once=False)
        call.ensure_evaluated()
        values = values_of(outputs)

    def pullback(cotangent: Any) -> Any:
        parts = trees.flatten_like(call.structure, cotangent, "The cotangent")
        with Frame(call.backend):
            inexact = [part for part, exact in zip(parts, call.exact) if exact is None]
            weights = [matching(part, out, "A cotangent") for part, out in zip(inexact, values)]
            gradients = from_engine(flat_pullback(handles(weights)), call.primals)
        return call.parameters.arrange(list(map(Results([*parts, *gradients]).give, gradients)))

    # The pullback may have kept the results, so the caller gets copies.
    results = Results([*call.leaves, *call.primals, *values])
    answer = call.outputs(values, results)
    results.commit(call.writes)
    return answer, pullback
