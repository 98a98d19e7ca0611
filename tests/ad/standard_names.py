"""The names of the array API standard, revision 2025.12, as array-api-strict implements it."""

import functools
import inspect

import array_api_strict as strict

_ITS_OWN = {"__array_namespace_info__", *(name for name in strict.__all__ if "array_api_strict" in name)}


def _functions(module):
    return sorted(
        name for name in set(module.__all__) - _ITS_OWN if inspect.isfunction(getattr(module, name))
    )


MAIN = _functions(strict)
# The revision added these two to the other 23; array-api-strict has them, but not in its `__all__`.
LINALG = [f"linalg.{name}" for name in sorted({*_functions(strict.linalg), "eig", "eigvals"})]
FFT = [f"fft.{name}" for name in _functions(strict.fft)]
STANDARD = [*MAIN, *LINALG, *FFT]


def lookup(namespace, name):
    return functools.reduce(getattr, name.split("."), namespace)
