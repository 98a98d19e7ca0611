"""Modules that have every name of one of NumPy's, looked up and wrapped when first asked for."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np

from xpgrad.core.frames import current_frame
from xpgrad.numpy import _classes, _functions, _random

_PREFIX = "xpgrad."
# The modules whose functions make arrays. Any other is NumPy's own, apart from `random`.
_WRAPPED = ("numpy.fft", "numpy.lib", "numpy.linalg", "numpy.polynomial")


def _is_wrapped(module: str) -> bool:
    return module == "numpy" or module.startswith(_WRAPPED)


def _counterpart(found: Any, home: str, name: str) -> Any:
    if isinstance(found, ModuleType):
        has_mirror = _is_wrapped(found.__name__) or found.__name__ == "numpy.random"
        return importlib.import_module(_PREFIX + found.__name__) if has_mirror else found
    if home == "numpy.random":
        return _random.counterpart(found, name)
    if not _is_wrapped(home):
        return found
    if home == "numpy" and name in _classes.REPLACEMENTS:
        return _classes.REPLACEMENTS[name]
    return _functions.wrapped(found, _PREFIX + home, name)


def mirror(namespace: dict[str, Any]) -> None:
    """Make the module whose globals these are stand for NumPy's module of the same name."""
    source = importlib.import_module(namespace["__name__"].removeprefix(_PREFIX))

    def __getattr__(name: str) -> Any:
        if source is np and name in _classes.STAND_INS:
            # Not kept, so that outside transforms it is NumPy's very class.
            return getattr(np, name) if current_frame() is None else _classes.STAND_INS[name]
        found = getattr(source, name)
        if name.startswith("_"):
            return found
        return namespace.setdefault(name, _counterpart(found, source.__name__, name))

    public = getattr(source, "__all__", None) or [name for name in vars(source) if not name.startswith("_")]
    namespace.update(__getattr__=__getattr__, __dir__=lambda: dir(source), __all__=list(public))


class _Finder:
    """Serves `import xpgrad.numpy.linalg`, and every other module that NumPy has."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith(f"{_PREFIX}numpy."):
            return None
        source = name.removeprefix(_PREFIX)
        if source not in sys.modules and importlib.util.find_spec(source) is None:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        mirror(vars(module))


sys.meta_path.append(_Finder())
