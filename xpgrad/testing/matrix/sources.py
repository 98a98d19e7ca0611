"""Where cases come from: xpgrad's own ops, or a user's module."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.errors import ArgumentTypeError, ArgumentValueError
from xpgrad.testing.matrix.case import Case, Cases
from xpgrad.testing.matrix.results import Column
from xpgrad.testing.report import EAGER, VALUES

_CASE_FORMS = "a tuple (f, *args), an xpgrad.testing.Case, or a list of those"
# The incomplete gamma and beta functions, and what is built on them: thousands of ops for each value.
_LONG_SERIES = re.compile(r"special\.(gammainc|betainc|(ch|f|g|p|st)dtr)")


class _OpCase(Case):
    def __init__(self, op: Any, dtype: str, in_full: bool) -> None:
        example = op.example(dtype)
        argnums = example.argnums if op.differentiable else ()
        super().__init__(example.inexact, *example.arrays, argnums=argnums, reference=example.reference)
        self._example, self._in_full = example, in_full

    def _omits(self, backend: Backend, column: Column) -> str:
        is_slow = backend.name == "dpnp" and _LONG_SERIES.match(self._example.name)
        if is_slow and not self._in_full and column not in ((VALUES, EAGER), ("tape", EAGER)):
            return "it takes minutes on dpnp; name it with --cases to run it"
        return ""

    def _values(self, *args: Any, **kwargs: Any) -> Any:
        return self._example.value(*args)


def own_ops(dtypes: tuple[str, ...] = (), *, in_full: bool = False) -> Cases:
    """Each op's fixed example, in those of `dtypes` that it takes, or else in its main dtype."""
    from xpgrad.testing.op_cases import CASES

    cases: dict[str, list[Case]] = {}
    for name in sorted(CASES, key=lambda name: ("." in name, name)):
        chosen = [dtype for dtype in dtypes if dtype in CASES[name].dtypes] or CASES[name].dtypes[:1]
        for dtype in chosen:
            cases.setdefault(name, []).append(case := _OpCase(CASES[name], dtype, in_full))
            case._label = dtype if len(chosen) > 1 else ""
    return cases


def _import_file(path: Path) -> ModuleType:
    """As part of its package if it has one, so that its relative imports work."""
    folder, parts = path.parent, [] if path.stem == "__init__" else [path.stem]
    while (folder / "__init__.py").exists() and folder.name.isidentifier():
        folder, parts = folder.parent, [folder.name, *parts]
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    if folder != path.parent:
        importlib.import_module(".".join(parts if path.stem == "__init__" else parts[:-1]))
    name = ".".join(parts) or path.stem
    if (loaded := sys.modules.get(name)) is not None:
        if Path(getattr(loaded, "__file__", None) or "").resolve() == path:
            return loaded
        name += "_under_check"  # It shares its name with another module.
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def import_target(target: str) -> ModuleType:
    """The module at a path that ends in `.py`, or with a dotted name."""
    is_file = target.endswith(".py")
    if is_file and not os.path.isfile(target):
        raise ArgumentValueError(f"There is no file {target}.")
    if not is_file and not all(part.isidentifier() for part in target.split(".")):
        raise ArgumentValueError(f"{target!r} is neither a file that ends in .py nor the name of a module.")
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        return _import_file(Path(target).resolve()) if is_file else importlib.import_module(target)
    except (Exception, SystemExit) as error:
        ours = ("<frozen", os.path.dirname(importlib.__file__), str(Path(__file__).parents[2]) + os.sep)
        frames = [f for f in traceback.extract_tb(error.__traceback__) if not f.filename.startswith(ours)]
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        raise ArgumentValueError(
            f"Importing {target} raised {type(error).__name__}{place}: {error}"
        ) from None


def _as_case(entry: object, name: str) -> Case:
    if isinstance(entry, Case):
        return entry
    if isinstance(entry, tuple) and entry and callable(entry[0]):
        return Case(*entry)
    raise ArgumentTypeError(f"CASES[{name!r}] must be {_CASE_FORMS}; it holds a {type(entry).__name__}.")


def module_cases(target: str) -> Cases:
    entries = getattr(import_target(target), "CASES", None)
    if not isinstance(entries, Mapping) or not entries:
        raise ArgumentValueError(
            f"{target} must define CASES, a dict from each case's name to {_CASE_FORMS}."
        )
    cases: dict[str, list[Case] | str] = {}
    for name, entry in entries.items():
        if not isinstance(name, str):
            raise ArgumentTypeError(f"The keys of CASES in {target} must be strings, and {name!r} is not.")
        is_one = not isinstance(entry, list) or (entry and callable(entry[0]))
        calls = [tuple(entry) if isinstance(entry, list) else entry] if is_one else entry
        cases[name] = [_as_case(call, name) for call in calls] or "its list of calls is empty"
    return cases
