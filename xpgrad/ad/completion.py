"""Both modes on any engine: whichever it lacks is built from the one that it has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xpgrad.ad import forward, tape
from xpgrad.ad.engine import Arrays, FlatFunction, cannot_nest, nests
from xpgrad.ad.engines import ForwardEngine, TapeEngine, from_engine, handles, on_values, values_of
from xpgrad.ad.finite_diff import FiniteDiffEngine
from xpgrad.ad.sweeps import LinearMap, chunks_form_a_loop, sweep
from xpgrad.ad.unit_directions import UnitDirections, adjoint
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.masks import Masked
from xpgrad.core.primitive import VALUE
from xpgrad.core.values import Value, has_derivative

# Directions that share one batched call: at most this many, and this many tangent elements in all.
_MOST_DIRECTIONS = 256
_MOST_ELEMENTS = 1 << 22


def pushforward(engine: Any, f: FlatFunction, domain: Sequence[Value], outputs: list[Value]) -> LinearMap:
    """The derivative of `f` at `domain`, by the engine's `jvp`. Each use puts `f`'s results in `outputs`."""

    def push_masked(directions: list[Any]) -> list[Value]:
        outputs[:], tangents = forward.push(on_values(f), domain, directions)
        return masks.filled(tangents, outputs)

    def push(directions: list[Any]) -> list[Value]:
        results, tangents = jvp_at(handles(masks.filled(directions, domain)))
        outputs[:] = values_of(results)
        return from_engine(tangents, outputs)

    def jvp_anew(tangents: Arrays) -> Any:
        return engine.jvp(f, handles(domain), tangents)

    # Differences share one evaluation at the point itself between all directions.
    jvp_at = engine.at(f, handles(domain)) if type(engine) is FiniteDiffEngine else jvp_anew
    apply = push_masked if type(engine) is ForwardEngine else push
    return LinearMap(apply, domain, getattr(engine, "batches", False))


def _conjugated(t: Any) -> Any:
    if type(t) is Masked:
        return t._replace(value=ops.conjugate(t.value))
    return None if t is None else ops.conjugate(t)


def pullback(engine: Any, f: FlatFunction, primals: Sequence[Value]) -> LinearMap:
    """The adjoint of the derivative of `f`, by the engine's `vjp`. Its domain is `f`'s results."""
    if type(engine) is TapeEngine:
        outputs, walk_back = tape.record(on_values(f), primals, [VALUE] * len(primals))

        def pull(weights: list[Any]) -> list[Value]:
            return list(map(ops.conjugate, masks.filled(walk_back(list(map(_conjugated, weights))), primals)))

    else:
        results, given = engine.vjp(f, handles(primals))
        outputs = values_of(results)

        def pull(weights: list[Any]) -> list[Value]:
            return from_engine(given(handles(masks.filled(weights, outputs))), primals)

    return LinearMap(pull, outputs, getattr(engine, "batches", False))


def _chunk(directions: UnitDirections) -> int:
    return max(1, min(_MOST_DIRECTIONS, _MOST_ELEMENTS // directions.count))


def _jacobian(engine: Any, f: FlatFunction, primals: Arrays) -> tuple[Arrays, list[Value]]:
    """The results of `f` and the columns of its Jacobian, from an engine that has only `jvp`."""
    units = UnitDirections(values_of(primals))
    if not units.count:
        return f(*primals), []
    # What a loop's body computes cannot leave it, so then the results need an evaluation of their own.
    loops = chunks_form_a_loop() and units.count > (_chunk(units) if getattr(engine, "batches", False) else 1)
    results = f(*handles(units.domain)) if loops else ()
    outputs: list[Value] = []
    columns = sweep(pushforward(engine, f, units.domain, outputs), units, _chunk(units))
    return results if loops else handles(outputs), columns


def _pull_plain(engine: Any, pull: Callable[[Arrays], Arrays], weights: Arrays) -> Arrays:
    if any(map(has_derivative, values_of(weights))):
        raise cannot_nest(engine)
    return pull(weights)


def vjp(
    engine: Any, f: FlatFunction, primals: Arrays, *, once: bool
) -> tuple[Arrays, Callable[[Arrays], Arrays]]:
    """With `once`, the pullback will be called one time, and may free what it kept as it goes."""
    if hasattr(engine, "vjp"):
        outputs, pull = engine.vjp(f, primals)
        if not nests(engine):
            return outputs, partial(_pull_plain, engine, pull)
        return outputs, partial(pull, consume=True) if once and type(engine) is TapeEngine else pull
    # The whole Jacobian is taken now, while the cells and captured arrays are as the caller left them.
    outputs, columns = _jacobian(engine, f, primals)
    return outputs, lambda weights: handles(adjoint(columns, values_of(primals), values_of(weights)))


def jvp(engine: Any, f: FlatFunction, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
    if hasattr(engine, "jvp"):
        return engine.jvp(f, primals, tangents)  # type: ignore[no-any-return]
    linear = pullback(engine, f, values_of(primals))
    results = linear.domain
    if not nests(engine):
        units = UnitDirections(results)
        rows = sweep(linear, units, _chunk(units)) if units.count else []
        return handles(results), handles(adjoint(rows, results, values_of(tangents)))
    # A pullback is linear, so its own pullback, at any point, is the pushforward.
    zeros = handles(masks.filled([None] * len(results), results))
    _, push = vjp(engine, lambda *weights: handles(linear.apply(values_of(weights))), zeros, once=True)
    return handles(results), push(tangents)
