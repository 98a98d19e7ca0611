"""One call to check."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from xpgrad.backends.base import Backend
from xpgrad.errors import ArgumentTypeError, ArgumentValueError
from xpgrad.testing.matrix.results import Column


class Case:
    """The call `f(*args, **kwargs)`, for `xpgrad matrix` to check on every backend.

    `argnums` defaults to every argument that holds floating-point arrays alone, or is a module. `order`
    replaces the command's, and 0 compares values only. `reference` takes the same arguments as NumPy arrays,
    and gives the values that `f` must give. `rtol` and `atol` are as in `check_grads`.
    """

    # Which of a row's calls this is, for a reason.
    _label = ""

    def __init__(
        self,
        f: Callable[..., Any],
        *args: Any,
        argnums: int | Sequence[int] | None = None,
        kwargs: dict[str, Any] | None = None,
        order: int | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        reference: Callable[..., Any] | None = None,
    ) -> None:
        for function in (f, *([] if reference is None else [reference])):
            if not callable(function):
                raise ArgumentTypeError(f"A case needs a function, not a {type(function).__name__}.")
        if order is not None and (type(order) is not int or order < 0):
            raise ArgumentValueError(f"order must be a whole number of 0 or more, not {order!r}.")
        self._f, self._args, self._argnums, self._kwargs = f, args, argnums, kwargs or {}
        self._order, self._rtol, self._atol, self._reference = order, rtol, atol, reference

    def _values(self, *args: Any, **kwargs: Any) -> Any:
        """The function whose values are compared."""
        return self._f(*args, **kwargs)

    def _omits(self, backend: Backend, column: Column) -> str:
        """Why one cell is left out, if it is."""
        return ""

    def _obstacle(self) -> str:
        """Why checking this call would say nothing, if there is a reason."""
        return ""


# The calls of each row, or why it has none.
Cases: TypeAlias = Mapping[str, "Sequence[Case] | str"]
# Each backend's process builds the cases for itself, so a source must survive pickling.
Source: TypeAlias = Callable[[], Cases]
