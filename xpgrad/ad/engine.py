"""The engine protocol."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeAlias

from xpgrad.errors import UnsupportedError

Arrays: TypeAlias = tuple[Any, ...]
FlatFunction: TypeAlias = Callable[..., Arrays]


class Engine(Protocol):
    """A way to differentiate a function from arrays to a tuple of arrays.

    An engine defines at least one of these methods; xpgrad builds the other from it.

        def jvp(self, f, primals, tangents) -> (outputs, output_tangents)
        def vjp(self, f, primals) -> (outputs, pullback)    # pullback(cotangents) -> one array per primal

    It works on tuples of floating-point handles with `xp`, and may call `f(*arrays)` any number of
    times: each call starts from the same state and random numbers. Two optional attributes, False by
    default, say that its results can be differentiated again (`nests`) and that `jvp` and pullbacks take
    tangents batched by `vmap`, so that many directions cost one call (`batches`).

    An engine that differentiates with another array library has a third, `backend`: a `Backend` for that
    library, whose `to_numpy` also takes the arrays that are being differentiated. Then `f` is a pure
    function of that library's arrays, and the engine takes and returns those in place of handles.
    """

    name: str


def nests(engine: Engine) -> bool:
    return bool(getattr(engine, "nests", False))


def cannot_nest(engine: Engine) -> UnsupportedError:
    return UnsupportedError(
        f"The engine {getattr(engine, 'name', type(engine).__name__)!r} is used inside another derivative, "
        "which cannot see into it. Use 'tape' or 'forward' for the inner one, as in "
        "hessian(f, engine=(outer, 'tape')). 'torch' and 'jax' also nest in themselves, and an engine "
        "written with xp alone may set nests = True."
    )
