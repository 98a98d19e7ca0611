"""A toy array library: NumPy's functions on an array type of its own. It knows nothing of xpgrad."""

from types import ModuleType

import numpy as np


def _unwrapped(item):
    if isinstance(item, (tuple, list)):
        return type(item)(map(_unwrapped, item))
    return item.data if isinstance(item, Array) else item


def _wrapped(item):
    if isinstance(item, tuple):
        return tuple(map(_wrapped, item))
    return Array(item) if isinstance(item, (np.ndarray, np.generic)) else item


def _lifted(function):
    return lambda *args, **options: _wrapped(function(*_unwrapped(args), **options))


class Namespace:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        found = getattr(self._module, name)
        if isinstance(found, ModuleType):
            return Namespace(found)
        return _lifted(found) if callable(found) and not isinstance(found, type) else found


namespace = Namespace(np)


class Array:
    __array_ufunc__ = None

    def __init__(self, data):
        self.data = np.asarray(data)

    def __repr__(self):
        return f"toy({self.data})"

    def __array_namespace__(self, *, api_version=None):
        return namespace

    def __getattr__(self, name):
        if name not in ("device", "dtype", "mT", "ndim", "shape", "size"):
            raise AttributeError(name)
        return _wrapped(getattr(self.data, name)) if name == "mT" else getattr(self.data, name)


def _operator(function):
    def method(self, other):
        # Leaving unknown operands to their own reflected method is what lets `array @ handle` work.
        known = isinstance(other, (Array, bool, int, float, complex))
        return _lifted(function)(self, other) if known else NotImplemented

    return method


_ARITHMETIC = "add sub mul truediv floordiv mod pow matmul and or xor"
_COMPARISONS = "lt le gt ge eq ne"
_OTHERS = "getitem setitem neg abs invert bool int float complex index dlpack dlpack_device"

for name in _ARITHMETIC.split():
    for form in (name, f"r{name}", f"i{name}"):
        setattr(Array, f"__{form}__", _operator(getattr(np.ndarray, f"__{form}__")))
for name in _COMPARISONS.split():
    setattr(Array, f"__{name}__", _operator(getattr(np.ndarray, f"__{name}__")))
for name in _OTHERS.split():
    setattr(Array, f"__{name}__", _lifted(getattr(np.ndarray, f"__{name}__")))
