"""The engines that serve each mode, and the choice between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from xpgrad.ad import completion
from xpgrad.ad.engine import Engine, FlatFunction
from xpgrad.ad.engines import ForwardEngine, TapeEngine
from xpgrad.ad.registry import resolve_engine
from xpgrad.ad.sweeps import LinearMap
from xpgrad.backends.base import DType
from xpgrad.core.values import Value
from xpgrad.errors import ConversionError, UnsupportedError

T = TypeVar("T")


class Modes(NamedTuple):
    """None for a mode that is not to be used."""

    forward: Engine | None
    reverse: Engine | None

    @classmethod
    def of(cls, engine: Engine | None) -> Modes:
        """A named engine works only in the modes that it has."""
        if engine is None:
            return cls(resolve_engine("forward"), resolve_engine("tape"))
        return cls(engine if hasattr(engine, "jvp") else None, engine if hasattr(engine, "vjp") else None)

    @property
    def follow_rules(self) -> bool:
        """Whether the derivatives are those of the primitives' own rules, and so exact to rounding."""
        return all(engine is None or type(engine) in (ForwardEngine, TapeEngine) for engine in self)

    def tolerance(self, dtype: DType) -> float:
        """The relative gap beyond which two ways to one derivative disagree."""
        return float(np.finfo(dtype).eps ** (0.4 if self.follow_rules else 0.25))

    def singly(self, *, reverse_first: bool) -> list[Modes]:
        both = [Modes(self.forward, None), Modes(None, self.reverse)][:: -1 if reverse_first else 1]
        return [one for one in both if one.forward is not None or one.reverse is not None]

    def linear_map(self, f: FlatFunction, primals: Sequence[Value], *, reverse: bool) -> LinearMap:
        if reverse:
            return completion.pullback(self.reverse, f, primals)
        return completion.pushforward(self.forward, f, primals, [])


def first_that_works(attempt: Callable[[Modes], T], choices: Sequence[Modes]) -> T:
    """A rule that wraps opaque code has only one mode. If no choice works, the error is the first one's."""
    try:
        return attempt(choices[0])
    except (UnsupportedError, ConversionError):
        for modes in choices[1:]:
            try:
                return attempt(modes)
            except (UnsupportedError, ConversionError):
                continue
        raise
