"""Engines by name."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

from xpgrad.ad.engine import Engine
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, EngineUnavailableError

_engines: dict[str, Engine] = {}
BUILT_IN = ("tape", "forward", "finite_diff")
# Each is named after its library and its extra, and loads when it is first asked for.
_OUTSIDE = {"torch": "TorchEngine", "jax": "JaxEngine"}


def _entry_points() -> dict[str, Any]:
    from importlib.metadata import entry_points

    return {entry.name.lower(): entry for entry in entry_points(group="xpgrad.engines")}


def _checked(engine: Any) -> Engine:
    if isinstance(engine, type) or not (hasattr(engine, "jvp") or hasattr(engine, "vjp")):
        raise ArgumentTypeError(
            f"An engine is a name such as 'tape', or an object with jvp or vjp; not {engine!r}."
        )
    if getattr(engine, "backend", None) is not None:
        from xpgrad.ad.outside.bridge import Bridge

        return Bridge(engine)
    return engine  # type: ignore[no-any-return]


def register_engine(engine: Engine) -> None:
    """Make `engine` selectable as `engine=engine.name`."""
    checked, name = _checked(engine), getattr(engine, "name", None)
    if not isinstance(name, str) or not name or (name.lower() in BUILT_IN and name.lower() in _engines):
        raise ArgumentValueError(
            f"An engine needs a .name other than {', '.join(BUILT_IN)}; this one has {name!r}."
        )
    _engines[name.lower()] = checked


def engine_names() -> Sequence[str]:
    return list(dict.fromkeys([*_engines, *_OUTSIDE, *_entry_points()]))


def _load(name: str) -> Any:
    entry = None if name in _OUTSIDE else _entry_points().get(name)
    if entry is None and name not in _OUTSIDE:
        known = ", ".join(map(repr, engine_names()))
        raise ArgumentValueError(
            f"Unknown engine {name!r}. Use one of {known}, or add one with xg.register_engine."
        )
    try:
        if entry is not None:
            return entry.load()
        return getattr(importlib.import_module(f"xpgrad.ad.outside.{name}_engine"), _OUTSIDE[name])
    except Exception as error:  # A broken installation can raise anything.
        remedy = f"Check its package, {entry.module}." if entry else f"Run `pip install 'xpgrad[{name}]'`."
        raise EngineUnavailableError(
            f"The engine {name!r} is unavailable: {str(error).rstrip('.')}. {remedy}"
        ) from error


def resolve_engine(engine: str | Engine) -> Engine:
    if not isinstance(engine, str):
        return _checked(engine)
    name = engine.strip().lower()
    if name not in _engines:
        found = _load(name)
        _engines.setdefault(name, _checked(found() if callable(found) else found))
    return _engines[name]
