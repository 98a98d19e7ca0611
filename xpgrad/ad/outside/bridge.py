"""An engine that works on its own library's arrays, as one that works on handles."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from xpgrad.ad.engine import Arrays, FlatFunction, nests
from xpgrad.ad.engines import handles, on_values, values_of
from xpgrad.ad.outside import recording
from xpgrad.ad.outside.replay import Replay
from xpgrad.ad.outside.stretch import Linear, Stretch
from xpgrad.backends.base import Backend
from xpgrad.core.values import Value
from xpgrad.errors import ArgumentTypeError


class Bridge:
    """Has the modes that `inner` has. If that nests, it does so in itself and in engines that see values."""

    batches = True

    def __init__(self, inner: Any) -> None:
        if not isinstance(inner.backend, Backend):
            raise ArgumentTypeError(f"An engine's .backend is an xg.Backend, not {inner.backend!r}.")
        self.inner = inner
        self.name: str = getattr(inner, "name", type(inner).__name__)
        self.nests = nests(inner)
        self.replay = Replay(inner, self.name)
        if hasattr(inner, "jvp"):
            self.jvp = self._jvp
        if hasattr(inner, "vjp"):
            self.vjp = self._vjp

    def __repr__(self) -> str:
        return f"<xpgrad engine {self.name}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Bridge) and other.inner is self.inner

    def __hash__(self) -> int:
        return id(self.inner)

    def _jvp(self, f: FlatFunction, primals: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        outputs, found = recording.push(
            self, on_values(f), values_of(primals), values_of(tangents), unrolls=False
        )
        return handles(outputs), handles(found)

    def _vjp(self, f: FlatFunction, primals: Arrays) -> tuple[Arrays, Callable[[Arrays], Arrays]]:
        outputs, pullback = recording.record(self, on_values(f), values_of(primals), unrolls=False)
        return handles(outputs), lambda cotangents: handles(pullback(values_of(cotangents)))

    def unrolled(self, stretch: Stretch, point: Sequence[Value]) -> Linear:
        """The derivative of a stretch that is not flat, from flat ones, now that its numbers are known."""
        primals, constants = point[: stretch.moving], point[stretch.moving :]

        def function(values: list[Value]) -> list[Value]:
            return stretch.graph.run([*values, *constants])

        if stretch.reverse:
            return recording.record(self, function, primals, unrolls=True)[1]
        return lambda tangents: recording.push(self, function, primals, tangents, unrolls=True)[1]
