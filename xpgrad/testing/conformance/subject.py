"""What is being checked, and the comparison that all checks use."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.selection import resolve, use_backend
from xpgrad.core import trees
from xpgrad.core.transfer import backend_of


def require(holds: object, complaint: str) -> None:
    if not holds:
        raise AssertionError(complaint)


class Subject(NamedTuple):
    backend: Backend
    engine: Any = None
    exact: bool = True

    def array(self, numbers: Any) -> Any:
        """A copy on the backend, in the narrower dtype if the device lacks the wide one."""
        array = np.asarray(numbers)
        return self.backend.from_numpy(array.astype(self._dtype(array)))

    def _dtype(self, array: Any) -> Any:
        return (
            array.dtype
            if array.dtype in self.backend.dtypes
            else self.backend.default_dtype(array.dtype.kind)
        )

    def same(self, found: Any, expected: Any, what: str, *, order: int = 1) -> None:
        """A tree of the backend's arrays against NumPy's: structure, place, shape, dtype and value."""
        leaves, structure = trees.flatten(expected)
        for own, wanted in zip(trees.flatten_like(structure, found, what), map(np.asarray, leaves)):
            home = backend_of(own)
            require(home is self.backend, f"{what} is on '{home}' rather than '{self.backend}'.")
            own, dtype = home.to_numpy(own), self._dtype(wanted)
            require(own.shape == wanted.shape, f"{what} has shape {own.shape} rather than {wanted.shape}.")
            require(own.dtype == dtype, f"{what} is {own.dtype} rather than {dtype}.")
            if dtype.kind in "fc":
                tolerance = float(np.finfo(dtype).eps) ** (0.75 if self.exact else 0.45 / order)
                agrees = np.allclose(own, wanted, tolerance, tolerance, equal_nan=True)
            else:
                agrees = np.array_equal(own, wanted)
            require(agrees, f"{what} is\n{own!r}\nrather than\n{wanted!r}")


def bound(
    checks: Iterable[Callable[[Subject], None]], backend: str | Backend, **fields: Any
) -> list[Callable[[], None]]:
    """Each check as a function of no arguments, under its own name. Nothing loads until one is called."""

    def bind(check: Callable[[Subject], None]) -> Callable[[], None]:
        def run() -> None:
            subject = Subject(resolve(backend), **fields)
            with use_backend(subject.backend):
                check(subject)

        run.__name__ = run.__qualname__ = check.__name__
        return run

    return list(map(bind, checks))
