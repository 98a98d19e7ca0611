"""Runs a flat stretch on a library's arrays, under that library's derivatives."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from xpgrad.ad import forward
from xpgrad.ad.outside import factors, translations
from xpgrad.ad.outside.mirror import Mirror, Mirrored
from xpgrad.ad.outside.stretch import Linear, Stretch, derivative, factorised
from xpgrad.core import masks
from xpgrad.core.graph import Graph, Node, Var
from xpgrad.core.primitive import Primitive
from xpgrad.core.values import Value
from xpgrad.errors import UnsupportedError, XpgradError

Function = Callable[[Sequence[Mirrored]], list[Mirrored]]


class Replay:
    def __init__(self, engine: Any, name: str) -> None:
        self.engine, self.name = engine, name
        self.mirror = Mirror(engine.backend)

    def derivative(self, stretch: Stretch, operands: Sequence[Value]) -> list[Value]:
        """From NumPy's arrays to NumPy's."""

        def linearise(stretch: Stretch, point: Sequence[Value]) -> Linear:
            linear = self._linearise(1, stretch, list(map(self.mirror.from_numpy, point)))
            return lambda ts: [x.values() for x in linear(list(map(self.mirror.from_numpy, ts)))]

        with self._refusing("this function"):
            return self.engine.backend.run(stretch.run, operands, linearise)  # type: ignore[no-any-return]

    @contextmanager
    def _refusing(self, what: str, where: str | None = None) -> Iterator[None]:
        try:
            yield
        except XpgradError as error:
            error.where = where or error.where
            raise
        except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
            reason = " ".join(str(error).split()).rstrip(".") or type(error).__name__
            raise UnsupportedError(
                f"The engine {self.name!r} cannot differentiate {what}: {reason}. Use another engine, or "
                "give that part a rule with xg.custom_jvp.",
                where or None,
            ) from error

    def _linear(self, f: Function, point: Sequence[Mirrored], *, reverse: bool) -> Linear:
        def natives(values: Sequence[Mirrored]) -> tuple[Any, ...]:
            return tuple(x.native() for x in values)

        def boxes(arrays: Sequence[Any]) -> list[Mirrored]:
            return [Mirrored(x, self.mirror) for x in arrays]

        def function(*arrays: Any) -> tuple[Any, ...]:
            return natives(f(boxes(arrays)))

        primals = natives(point)
        if reverse:
            pullback = self.engine.vjp(function, primals)[1]
            return lambda cotangents: boxes(pullback(natives(cotangents)))
        return lambda tangents: boxes(self.engine.jvp(function, primals, natives(tangents))[1])

    def _linearise(self, order: int, stretch: Stretch, point: Sequence[Mirrored]) -> Linear:
        """`order` counts this derivative and those around it."""
        primals, constants = point[: stretch.moving], point[stretch.moving :]
        return self._linear(
            lambda values: self._run(stretch.graph, [*values, *constants], order),
            primals,
            reverse=stretch.reverse,
        )

    def _run(self, graph: Graph, args: Sequence[Mirrored], order: int) -> list[Mirrored]:
        values = dict(zip(graph.inputs, args, strict=True))
        atoms = itertools.chain(graph.outputs, *(node.inputs for node in graph.nodes))
        used = {atom for atom in atoms if type(atom) is Var}
        for node in graph.nodes:
            operands = [values[x] if type(x) is Var else self.mirror.from_numpy(x) for x in node.inputs]
            with self._refusing(node.params.get("name", node.primitive.name), node.where):
                results = self._apply(node, operands, [var in used for var in node.outputs], order)
                for var, result in zip(node.outputs, results, strict=True):
                    if result.shape != var.shape:
                        raise TypeError(f"its result has shape {result.shape} rather than {var.shape}")
                    values[var] = self.mirror.converted(result, var.dtype)
        return [values[var] for var in graph.outputs]

    def _apply(self, node: Node, args: list[Mirrored], wanted: list[bool], order: int) -> Sequence[Mirrored]:
        primitive, params = node.primitive, node.params
        if primitive is derivative:
            return params["stretch"].run(args, partial(self._linearise, order + 1))  # type: ignore[no-any-return]
        if primitive is factorised:
            given = args[params["count"] :]
            if order > 1 and params["name"] != "qr":
                factors.require_distinct(given[0], "repeated values")
            return getattr(factors, params["name"])(self.mirror, args[0], given, wanted)  # type: ignore[no-any-return]
        own = translations.find(self.mirror, primitive)
        if own is None and primitive.name.startswith("special."):
            self._require_smooth_formula(primitive, args, order)
        found = (own or primitive.impl)(self.mirror, *args, **params)
        return found if primitive.multiple else [found]

    def _require_smooth_formula(self, primitive: Primitive, args: list[Mirrored], order: int) -> None:
        """A formula may take a shortcut at a special point, which gives the value and not the slopes.

        The op's own rule can tell. It only ever refuses; the derivative that is used is the library's.
        """
        xp, reverse = self.mirror.xp, hasattr(self.engine, "vjp")
        point = np.broadcast_arrays(*(x.values() for x in args))
        ones = np.ones_like(point[0])

        def by_library(path: Sequence[int], values: Sequence[Mirrored]) -> Any:
            if not path:
                return primitive.impl(self.mirror, *values)
            n, rest = path[0], path[1:]

            def of_one(x: Sequence[Mirrored]) -> list[Mirrored]:
                return [by_library(rest, [*values[:n], *x, *values[n + 1 :]])]

            slope = self._linear(of_one, [values[n]], reverse=reverse)([xp.asarray(ones)])[0]
            return xp.conj(slope) if reverse else slope

        def by_rule(path: Sequence[int], values: Sequence[Value]) -> list[Value]:
            if not path:
                return [primitive(*values)]
            tangents = [ones if n == path[0] else None for n in range(len(values))]
            return masks.filled(forward.push(partial(by_rule, path[1:]), values, tangents)[1], [ones])

        moving, tolerance = [n for n, x in enumerate(args) if x.varies], np.finfo(ones.dtype).eps ** 0.45
        for depth in range(1, order + 1):
            for path in itertools.combinations_with_replacement(moving, depth):
                (expected,) = by_rule(path, point)
                try:
                    found = by_library(path, list(map(self.mirror.from_numpy, point))).values()
                except UnsupportedError:
                    raise NotImplementedError("its library lacks the function") from None
                close = np.isclose(found, expected, tolerance, tolerance**2, equal_nan=True)
                if not np.all(close | ~np.isfinite(primitive(*point)) & ~np.isfinite(found)):
                    raise NotImplementedError(
                        "its library lacks the function, and the formula for it has no accurate slope here"
                    )
