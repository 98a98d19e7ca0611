"""Both modes on any engine: whichever it lacks is built from the one that it has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xpgrad.ad import forward
from xpgrad.ad.engine import Arrays, FlatFunction
from xpgrad.ad.engines import ForwardEngine, TapeEngine, from_engine, handles, on_values, values_of
from xpgrad.ad.finite_diff import FiniteDiffEngine
from xpgrad.ad.unit_directions import adjoint, columns_of, direction_count
from xpgrad.core import masks
from xpgrad.core.values import Value

LinearMap = Callable[[Arrays], Arrays]


def _jacobian(engine: Any, f: FlatFunction, primals: Arrays) -> tuple[Arrays, list[Value]]:
    """The results of `f` and the columns of its Jacobian, from an engine that has only `jvp`."""
    domain = values_of(primals)
    if not any(map(direction_count, domain)):
        return f(*primals), []
    outputs: Arrays = ()

    def push_masked(directions: list[Any]) -> list[Value]:
        nonlocal outputs
        values, tangents = forward.push(on_values(f), domain, directions)
        outputs = handles(values)
        return masks.filled(tangents, values)

    def push(directions: list[Any]) -> list[Value]:
        nonlocal outputs
        outputs, tangents = jvp_at(handles(masks.filled(directions, domain)))
        return from_engine(tangents, values_of(outputs))

    # Differences share one evaluation at the point itself between all directions.
    jvp_at = engine.at(f, primals) if type(engine) is FiniteDiffEngine else partial(engine.jvp, f, primals)
    columns = columns_of(
        push_masked if type(engine) is ForwardEngine else push,
        domain,
        batches=getattr(engine, "batches", False),
    )
    return outputs, columns


def vjp(engine: Any, f: FlatFunction, primals: Arrays, *, once: bool) -> tuple[Arrays, LinearMap]:
    """With `once`, the pullback will be called one time, and may free what it kept as it goes."""
    if hasattr(engine, "vjp"):
        outputs, pullback = engine.vjp(f, primals)
        return outputs, partial(pullback, consume=True) if once and type(engine) is TapeEngine else pullback
    # The whole Jacobian is taken now, while the cells and captured arrays are as the caller left them.
    outputs, columns = _jacobian(engine, f, primals)
    return outputs, lambda weights: handles(adjoint(columns, values_of(primals), values_of(weights)))


def jvp(engine: Any, f: FlatFunction, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    if hasattr(engine, "jvp"):
        return engine.jvp(f, primals, tangents)  # type: ignore[no-any-return]
    outputs, pullback = engine.vjp(f, primals)
    results = values_of(outputs)

    def pull(weights: Sequence[Any]) -> list[Value]:
        return from_engine(pullback(handles(masks.filled(weights, results))), values_of(primals))

    if not getattr(engine, "nests", False):
        rows = columns_of(pull, results, batches=False)
        return outputs, handles(adjoint(rows, results, values_of(tangents)))
    # A pullback is linear, so its own pullback, at any point, is the pushforward.
    zeros = handles(masks.filled([None] * len(results), results))
    _, push = vjp(engine, lambda *weights: handles(pull(values_of(weights))), zeros, once=True)
    return outputs, push(tangents)
