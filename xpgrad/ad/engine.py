"""The engine protocol, and engines by name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias

from xpgrad.errors import ArgumentTypeError, ArgumentValueError, UnsupportedError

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
    """

    name: str


_engines: dict[str, Engine] = {}
BUILT_IN = ("tape", "forward", "finite_diff")


def nests(engine: Engine) -> bool:
    return bool(getattr(engine, "nests", False))


def cannot_nest(engine: Engine) -> UnsupportedError:
    return UnsupportedError(
        f"The engine {getattr(engine, 'name', type(engine).__name__)!r} is used inside another derivative, "
        "which cannot see into it. Use 'tape' or 'forward' for the inner one, as in "
        "hessian(f, engine=(outer, 'tape')). An engine written with xp alone may set nests = True."
    )


def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name.lower(): entry for entry in entry_points(group="xpgrad.engines")}


def _checked(engine: Any) -> Engine:
    if isinstance(engine, type) or not (hasattr(engine, "jvp") or hasattr(engine, "vjp")):
        raise ArgumentTypeError(
            f"An engine is a name such as 'tape', or an object with jvp or vjp; not {engine!r}."
        )
    return engine  # type: ignore[no-any-return]


def register_engine(engine: Engine) -> None:
    """Make `engine` selectable as `engine=engine.name`."""
    name = getattr(_checked(engine), "name", None)
    if not isinstance(name, str) or not name or (name.lower() in BUILT_IN and name.lower() in _engines):
        raise ArgumentValueError(
            f"An engine needs a .name other than {', '.join(BUILT_IN)}; this one has {name!r}."
        )
    _engines[name.lower()] = engine


def engine_names() -> Sequence[str]:
    return list(dict.fromkeys([*_engines, *_entry_points()]))


def resolve_engine(engine: str | Engine) -> Engine:
    if not isinstance(engine, str):
        return _checked(engine)
    name = engine.strip().lower()
    if name not in _engines:
        if (entry := _entry_points().get(name)) is None:
            known = ", ".join(map(repr, engine_names()))
            raise ArgumentValueError(
                f"Unknown engine {engine!r}. Use one of {known}, or add one with xg.register_engine."
            )
        found = entry.load()
        _engines[name] = _checked(found() if callable(found) else found)
    return _engines[name]
