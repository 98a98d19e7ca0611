"""Seeing the calls to a library's public functions and methods, with no change to its files."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NamedTuple

# Called as `observer(path, function, args, kwargs)` in place of the function.
Observer = Callable[[str, Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]

_FOR_TESTS = {"test", "tests", "testing", "conftest"}


class _Patch(NamedTuple):
    owner: object
    name: str
    original: object


class _WatchedObject:
    """Stands for a function that has methods of its own, such as a `custom_vjp` or an `lru_cache`."""

    def __init__(self, original: Any, call: Callable[..., Any]) -> None:
        vars(self).update(
            __wrapped__=original, __doc__=original.__doc__, __module__=original.__module__, _call=call
        )

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __reduce__(self) -> str:
        return str(self.__wrapped__.__qualname__)


def _is_watchable(member: Any) -> bool:
    """Wrapping a generator or a coroutine function would change what `inspect` says of it."""
    if isinstance(member, type) or not callable(member):
        return False
    kinds = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    is_function = inspect.isfunction(member) or "__wrapped__" in getattr(member, "__dict__", {})
    return is_function and not any(is_kind(member) for is_kind in kinds)


class _Loader:
    """Calls `then(module)` once the real loader has run it."""

    def __init__(self, loader: Any, then: Callable[[ModuleType], None]) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)


class Watcher:
    """An import hook, so that the library is imported when and how its tests choose to."""

    def __init__(self, libraries: Sequence[str], observer: Observer) -> None:
        self.libraries, self.observer = libraries, observer
        # The shortest public name of each watched function, by its path for `pkgutil.resolve_name`.
        self.names: dict[str, str] = {}
        self._paths: dict[int, str] = {}
        self._stand_ins: dict[int, Any] = {}
        self._patches: list[_Patch] = []

    def start(self) -> None:
        sys.meta_path.insert(0, self)
        modules = [module for module in list(sys.modules.values()) if isinstance(module, ModuleType)]
        for module in modules:
            if self._is_public(vars(module).get("__name__", "")):
                self._watch(module)
        # A conftest.py may have imported the functions by name already.
        for module in modules if self._stand_ins else ():
            for name, member in list(vars(module).items()):
                if id(member) in self._stand_ins:
                    self._patch(module, name, self._stand_ins[id(member)])

    def stop(self) -> None:
        with suppress(ValueError):
            sys.meta_path.remove(self)
        while self._patches:
            setattr(*self._patches.pop())

    def has_seen(self, library: str) -> bool:
        return any(name.startswith(f"{library}.") for name in self.names.values())

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not self._is_public(name):
            return None
        for finder in sys.meta_path:
            is_other = hasattr(finder, "find_spec") and not isinstance(finder, Watcher)
            if is_other and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader, self._watch)  # type: ignore[assignment]
                return spec
        return None

    def _is_public(self, module: str) -> bool:
        for library in self.libraries:
            if f"{module}.".startswith(f"{library}."):
                parts = module[len(library) :].split(".")
                if not any(part in _FOR_TESTS or part.startswith(("_", "test_")) for part in parts):
                    return True
        return False

    def _patch(self, owner: object, name: str, replacement: object) -> None:
        self._patches.append(_Patch(owner, name, vars(owner)[name]))
        setattr(owner, name, replacement)

    def _stand_in(self, function: Any, path: str) -> Any:
        observer = self.observer

        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            return observer(path, function, args, kwargs)

        return watched if inspect.isfunction(function) else _WatchedObject(function, watched)

    def add_name(self, path: str, name: str) -> None:
        self.names[path] = min(self.names.get(path, name), name, key=lambda n: (n.count("."), n))

    def _members(self, module: ModuleType) -> Iterator[tuple[str, Any]]:
        """What the module exports: all that `__all__` lists, else what its own package defined."""
        listed = vars(module).get("__all__")
        package = module.__name__.partition(".")[0]
        for name, member in list(vars(module).items()):
            if callable(member) and not name.startswith("_"):
                is_own = str(getattr(member, "__module__", "")).partition(".")[0] == package
                if is_own and (listed is None or name in listed):
                    yield name, member

    def _watch(self, module: ModuleType) -> None:
        for name, member in self._members(module):
            if isinstance(member, type):
                self._watch_class(member, module.__name__, name)
                continue
            if id(member) not in self._paths:
                if not _is_watchable(member):
                    continue
                if id(member) not in self._stand_ins:
                    stand_in = self._stand_ins[id(member)] = self._stand_in(
                        member, f"{module.__name__}:{name}"
                    )
                    self._paths[id(stand_in)] = f"{module.__name__}:{name}"
                    # Where it is defined too, or pickle would refuse it as an impostor.
                    home, own_name = sys.modules.get(member.__module__), getattr(member, "__name__", "")
                    if home is not None and vars(home).get(own_name) is member:
                        self._patch(home, own_name, stand_in)
                member = self._stand_ins[id(member)]
                self._patch(module, name, member)
            self.add_name(self._paths[id(member)], f"{module.__name__}.{name}")

    def _watch_class(self, kind: type, module: str, name: str) -> None:
        for method, entry in list(vars(kind).items()):
            function = entry.__func__ if isinstance(entry, staticmethod) else entry
            if (method.startswith("_") and method != "__call__") or not inspect.isfunction(function):
                continue
            if id(function) not in self._paths and _is_watchable(function):
                path = f"{module}:{name}.{method}"
                function = self._stand_in(function, path)
                self._paths[id(function)] = path
                self._patch(
                    kind, method, staticmethod(function) if isinstance(entry, staticmethod) else function
                )
            if id(function) in self._paths:
                self.add_name(self._paths[id(function)], f"{module}.{name}.{method}")
