"""The cells of a module."""

from __future__ import annotations

from typing import Any, Self

from xpgrad.advice import Absent
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.cells import Cell
from xpgrad.core.frames import current_frame
from xpgrad.core.values import Value, dtype_of, is_inexact, join, placement
from xpgrad.errors import ArgumentTypeError, ShapeError


class Switch:
    """A boolean attribute that compiled code depends on: `jit` traces again when it has changed."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.stored = f"_{name}"

    def __get__(self, holder: Any, owner: type | None = None) -> bool:
        if holder is not None and (frame := current_frame()) is not None:
            frame.watch(holder, self.stored)
        return getattr(holder, self.stored, True)

    def __set__(self, holder: Any, on: bool) -> None:
        setattr(holder, self.stored, bool(on))
        if (frame := current_frame()) is not None:
            frame.watch(holder, self.stored, written=True)


class Buffer(Cell):
    """State that is not trained, such as a running mean. Only a `persistent` one is in the state dict."""

    __slots__ = ("persistent",)
    _rank = 1

    def __init__(self, data: Any, *, persistent: bool = True) -> None:
        super().__init__(data)
        self.persistent = persistent


class Parameter(Cell):
    """A trained array. It is frozen, and absent from gradients, while `requires_grad` is False."""

    __slots__ = ("_requires_grad",)
    requires_grad = Switch()
    data = Absent("Read or assign its value, or pass the parameter itself to nn.init.")
    grad = Absent("xg.grad(loss)(model) returns the gradients, by path.")

    def __init__(self, data: Any, requires_grad: bool = True) -> None:
        super().__init__(data)
        self.requires_grad = requires_grad
        self._check_replacement(self._stored)

    @property
    def trainable(self) -> bool:
        return self.requires_grad

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        self.requires_grad = requires_grad
        return self

    def _check_replacement(self, value: Value) -> None:
        if not is_inexact(value):
            raise ArgumentTypeError(
                f"A Parameter holds floats, not {dtype_of(value)}. Convert it, or use nn.Buffer."
            )
        if tuple(value.shape) != tuple(self._stored.shape):
            raise ShapeError(
                f"A Parameter of shape {tuple(self._stored.shape)} cannot take a value of shape "
                f"{tuple(value.shape)}."
            )
        join([placement(self._stored) or NUMPY, placement(value)], "Assignment to a Parameter")
