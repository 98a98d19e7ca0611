"""A call that a test made, stored so that another process can make it again on any backend.

The arguments are pickled with holes where their arrays, namespaces, dtypes and devices were, even inside
objects and closures. Replaying fills the holes for the backend at hand.
"""

from __future__ import annotations

import dataclasses
import functools
import inspect
import io
import pickle
import pkgutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends import registry
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import use_backend
from xpgrad.core import xp
from xpgrad.core.cells import Stateful
from xpgrad.core.frames import ambient_backend, current_frame
from xpgrad.core.handle import Handle
from xpgrad.core.operands import is_array, plain, unbox
from xpgrad.core.transfer import to
from xpgrad.core.values import Tracer, peel, placement, to_numpy_dtype
from xpgrad.errors import UnsupportedError
from xpgrad.testing.matrix.case import Case

try:
    import cloudpickle
except ImportError:
    cloudpickle = None

MOST_ELEMENTS = 100_000
# Their objects hold NumPy arrays that must stay NumPy's.
_HOST_LIBRARIES = ("numpy.", "scipy.sparse.", "pandas.")
_ARRAY_PROTOCOLS = ("__dlpack__", "__array_namespace__", "__array_function__")
_Pickler: Any = pickle.Pickler if cloudpickle is None else cloudpickle.Pickler


class NotStoredError(Exception):
    """The message says why, as a cell's reason."""


class _Hole(Enum):
    NAMESPACE = "xp"
    DEVICE = "device"


class StoredCall(NamedTuple):
    """Strings, bytes and numbers only, as xdist sends nothing else between processes.

    `function` is for `pkgutil.resolve_name`. `inputs` pickles the arrays and modules that fill the holes in
    `template`. With `in_place`, the function returns no numbers, and its inputs afterwards are its result.
    """

    function: str
    template: bytes
    inputs: bytes
    label: str = ""
    in_place: bool = False
    from_numpy: bool = True


def _is_namespace(node: object) -> bool:
    if not isinstance(node, ModuleType) or node is np:
        return False
    return node is xp or hasattr(node, "__array_api_version__")


def _dtype_name(node: Any) -> str | None:
    if isinstance(node, type):
        return np.dtype(node).name if any(node is dtype.type for dtype in NUMPY.dtypes) else None
    dtype = to_numpy_dtype(node) if "dtype" in type(node).__name__.lower() else None
    return dtype.name if dtype is not None and dtype in NUMPY.dtypes else None


def _standard_name(function: object) -> str | None:
    """The name of a function of some backend's namespace, as in `apply(xp.sin, x)`."""
    spaces = [xp, sys.modules.get("array_api_compat.numpy"), *(backend.xp for backend in registry.loaded())]
    members = [getattr(space, "__dict__", {}) for space in spaces]
    return next((name for name in xp.__all__ for own in members if own.get(name) is function), None)


def _namespace_of(array: Any) -> Any:
    from array_api_compat import array_namespace

    return array_namespace(array)


def _follow_arguments(name: str, *args: Any, **kwargs: Any) -> Any:
    namespace = next((_namespace_of(argument) for argument in args if is_array(argument)), xp)
    return getattr(namespace, name)(*args, **kwargs)


class _HolePuncher(_Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.originals: list[Any] = []
        self.has_namespace = False

    def _input(self, node: Any) -> tuple[str, int]:
        for number, seen in enumerate(self.originals):
            if seen is node:
                return "input", number
        self.originals.append(node)
        return "input", len(self.originals) - 1

    def persistent_id(self, node: Any) -> object:
        kind = type(node)
        if callable(node) and not isinstance(node, type) and (name := _standard_name(node)):
            return "function", name
        if kind.__module__ == "builtins" and kind not in (type, ModuleType):
            return None
        if node is _Hole.NAMESPACE or _is_namespace(node):
            self.has_namespace = True
            return "namespace", None
        if node is _Hole.DEVICE:
            return "device", None
        # A NumPy integer is more often an axis or a size than the result of an op on 0-d arrays.
        if isinstance(node, Stateful) or (is_array(node) and not isinstance(node, np.integer)):
            return self._input(node)
        if name := _dtype_name(node):
            return "dtype", name
        if kind.__module__.startswith(_HOST_LIBRARIES) or kind.__module__ == "numpy":
            return "host", pickle.dumps(node)
        if any(hasattr(kind, protocol) for protocol in _ARRAY_PROTOCOLS):
            raise NotStoredError(f"its arrays are {kind.__module__.partition('.')[0]}'s, which is no backend")
        return None


def host_copy(node: Any) -> Any:
    if isinstance(node, Stateful):
        return to(node, NUMPY)
    value = peel(unbox(node), -1) if type(node) is Handle else plain(node)
    if isinstance(value, Tracer):
        raise NotStoredError("it was called inside jit or vmap")
    if np.prod(value.shape) > MOST_ELEMENTS:
        raise NotStoredError(f"its arrays have more than {MOST_ELEMENTS} elements")
    return (placement(value) or NUMPY).to_numpy(value)


@contextmanager
def _by_value(module: ModuleType | None) -> Iterator[None]:
    """Only pytest can be relied on to import a test module, so its functions travel whole."""
    if (
        cloudpickle is None
        or module is None
        or module.__name__ in cloudpickle.list_registry_pickle_by_value()
    ):
        yield
        return
    cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        cloudpickle.unregister_pickle_by_value(module)


def _with_holes(f: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """Namespaces and devices have no common type, but their parameters have common names."""

    def hole(name: str, value: Any) -> Any:
        if value is np:
            return _Hole.NAMESPACE
        return _Hole(name) if name in ("xp", "device") and value is not None else value

    parameters = inspect.signature(f).parameters.values()
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    positional = [hole(names[n] if n < len(names) else "", value) for n, value in enumerate(args)]
    return positional, {name: hole(name, value) for name, value in kwargs.items()}


def numbers_in(result: Any, depth: int = 0) -> list[Any]:
    """The arrays and numbers in a result, and the arrays among an object's attributes."""
    if is_array(result) or type(result) in (bool, int, float, complex):
        return [result]
    if isinstance(result, (tuple, list, Mapping)):
        parts = result.values() if isinstance(result, Mapping) else result
        return [number for part in parts for number in numbers_in(part, depth + 1)] if depth < 8 else []
    if dataclasses.is_dataclass(type(result)):
        return numbers_in([getattr(result, field.name) for field in dataclasses.fields(result)], depth)
    return list(filter(is_array, getattr(result, "__dict__", {}).values()))


def _describe(value: Any) -> str:
    if inspect.isroutine(value):
        return str(getattr(value, "__name__", "<function>"))
    if is_array(value) and not isinstance(value, np.integer):
        return f"{str(value.dtype).rpartition('.')[2]}{list(value.shape)}"
    if type(value) in (tuple, list):
        parts = ", ".join([*map(_describe, value[:4]), *["..."][: len(value) > 4]])
        return f"({parts}{',' * (len(value) == 1)})" if type(value) is tuple else f"[{parts}]"
    if value is None or isinstance(value, (int, float, complex, str, slice, np.integer)):
        return repr(value)[:40]
    return value.value if isinstance(value, _Hole) else _dtype_name(value) or f"<{type(value).__name__}>"


class Snapshot:
    """A call's arguments, taken before the call can write to them."""

    def __init__(
        self, f: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any], test: ModuleType | None
    ) -> None:
        args, kwargs = _with_holes(f, args, kwargs)
        template, inputs = io.BytesIO(), io.BytesIO()
        puncher = _HolePuncher(template)
        try:
            with _by_value(test):
                puncher.dump((args, kwargs))
                self.hosts = list(map(host_copy, puncher.originals))
                _Pickler(inputs).dump(self.hosts)
        except (pickle.PicklingError, AttributeError) as error:
            remedy = "; install cloudpickle" if cloudpickle is None else ""
            raise NotStoredError(f"its arguments cannot be pickled ({error}){remedy}") from None
        if not self.hosts and not puncher.has_namespace:
            raise NotStoredError("it takes no arrays")
        self.originals, self.template, self.inputs = puncher.originals, template.getvalue(), inputs.getvalue()
        parts = [*map(_describe, args), *(f"{name}={_describe(value)}" for name, value in kwargs.items())]
        self.text = f"({', '.join(parts)})"
        if inside := [text for text in map(_describe, self.hosts[:4]) if text not in self.text]:
            self.text += f" holding {', '.join(inside)}"

    def stored(self, function: str, result: Any, test: str) -> StoredCall:
        in_place = not numbers_in(result)
        pairs = [pair for pair in zip(self.originals, self.hosts) if isinstance(pair[1], np.ndarray)]
        if in_place and all(host_copy(now).tobytes() == before.tobytes() for now, before in pairs):
            raise NotStoredError("it gives no arrays or numbers")
        from_numpy = all(registry.owner(type(array)) in (NUMPY, None) for array, _ in pairs)
        return StoredCall(
            function, self.template, self.inputs, f"{self.text} in {test}", in_place, from_numpy
        )


class _HoleFiller(pickle.Unpickler):
    def __init__(self, template: bytes, inputs: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(template))
        self.inputs = inputs

    def persistent_load(self, hole: tuple[str, Any]) -> Any:
        kind, detail = hole
        if kind == "function":
            return functools.partial(_follow_arguments, detail)
        if kind == "input":
            return self.inputs[detail]
        if kind == "host":
            return pickle.loads(detail)
        # What the caller would have got from `array_namespace`.
        backend, is_traced = ambient_backend(), current_frame() is not None
        namespace = xp if is_traced else _namespace_of(backend.from_numpy(np.zeros(0, bool)))
        if kind == "dtype" and not hasattr(namespace, detail):
            raise UnsupportedError(f"The backend has no {detail}.")
        if kind == "device":
            return xp.empty(0).device if is_traced else backend.device
        return namespace if kind == "namespace" else getattr(namespace, detail)


def _replay(call: StoredCall, *inputs: Any) -> Any:
    args, kwargs = _HoleFiller(call.template, inputs).load()
    result = pkgutil.resolve_name(call.function)(*args, **kwargs)
    if call.in_place:
        return list(filter(is_array, inputs))
    return result if is_array(result) else numbers_in(result)


class Replay(Case):
    def __init__(self, call: StoredCall) -> None:
        super().__init__(functools.partial(_replay, call), *pickle.loads(call.inputs))
        self._call, self._label = call, call.label

    def _obstacle(self) -> str:
        """A call that leans on its test's set-up, or on chance, says nothing about backends."""
        try:
            with use_backend(NUMPY):
                first, second = (numbers_in(to(self._f(*to(self._args, NUMPY)), NUMPY)) for _ in range(2))
        except Exception as error:
            reason = f"it raises outside its test ({type(error).__name__}: {error})"
            return reason if self._call.from_numpy else ""
        same = len(first) == len(second) and all(
            map(functools.partial(np.array_equal, equal_nan=True), first, second)
        )
        return "" if same else "it gives another result each time"
