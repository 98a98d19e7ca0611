"""Modules and their cells."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Self

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.cells import Cell, Stateful, backend_of_state, walk
from xpgrad.core.frames import current_frame, following
from xpgrad.core.handle import Handle
from xpgrad.core.operands import is_array, unbox
from xpgrad.core.values import Tracer, Value, dtype_of, is_inexact, join, placement
from xpgrad.errors import ArgumentTypeError, ShapeError, UnsupportedError


class _Switch:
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
    """State that is not trained, such as a running mean. Read and replace it through `.value`."""

    __slots__ = ()


class Parameter(Cell):
    """A trained array. It is frozen, and absent from gradients, while `requires_grad` is False."""

    __slots__ = ("_requires_grad",)
    requires_grad = _Switch()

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


class Module(Stateful):
    """A plain class with `forward`. Its cells are found in attributes, lists, tuples and dicts."""

    training = _Switch()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here rather than in `__init__`, which a subclass need not call.
        module = super().__new__(cls)
        vars(module)["_training"] = True
        return module

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if not isinstance(old, Cell) or not (is_array(value) or isinstance(value, (int, float))):
            super().__setattr__(name, value)
        elif isinstance(old, Parameter):
            raise ArgumentTypeError(
                f"{name!r} is a Parameter, and a plain array in its place would no longer be trained. "
                f"Assign to {name}.value, or wrap the array in nn.Parameter."
            )
        else:
            old.value = value

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} needs a forward method.")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current_frame() is None and any(
            type(arg) is Handle and isinstance(unbox(arg), Tracer) for arg in args
        ):
            raise UnsupportedError(
                "A module was called in a thread that does not see the running transform, so its parameters "
                "would get no derivative. Run the thread's work through contextvars.copy_context().run."
            )
        self._note_use()
        with following(backend_of_state(self)):
            return self.forward(*args, **kwargs)

    def modules(self) -> Iterator[Module]:
        return (found for _, found in walk(self) if isinstance(found, Module))

    def named_parameters(self) -> Iterator[tuple[str, Parameter]]:
        return ((path, found) for path, found in walk(self) if isinstance(found, Parameter))

    def parameters(self) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters())

    def train(self, mode: bool = True) -> Self:
        for module in self.modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self
