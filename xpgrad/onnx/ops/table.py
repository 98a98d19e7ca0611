"""The table of ops, and the two kinds of value that they meet.

An op takes its inputs in order and its attributes by name. One that moved from an attribute to an input
has the same name as both, so a function serves every opset.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core import xp
from xpgrad.core.frames import ambient_backend
from xpgrad.core.operands import box, unbox
from xpgrad.core.values import Tracer, concrete, dtype_of, placement
from xpgrad.onnx.program import Program, Step
from xpgrad.onnx.tensors import HostArray, Unsupported

F = TypeVar("F", bound=Callable[..., Any])


class Known:
    """An array that no input's values affect."""

    __slots__ = ("array", "shape")

    def __init__(self, array: HostArray) -> None:
        self.array, self.shape = array, array.shape


class Context(NamedTuple):
    """For an op that asks for it: its node, and a way to run a subgraph where the node stands."""

    step: Step
    run: Callable[[Program, Sequence[Any]], list[Any]]

    def wants(self, output: int) -> bool:
        return any(self.step.outputs[output : output + 1])


def dtype(x: Any) -> DType:
    return dtype_of(x.array if type(x) is Known else unbox(x))


def available(wanted: DType) -> DType:
    """Graphs use float64 for scalars that a device without it can hold in float32."""
    backend = ambient_backend()
    return wanted if wanted in backend.dtypes else backend.default_dtype(wanted.kind)


def cast(x: Any, to: DType) -> Any:
    return x if dtype(x) == to else xp.astype(x, available(to))


def placed(array: Any) -> Any:
    """A table from the host, where the model is."""
    array, backend = np.asarray(array), ambient_backend()
    array = array.astype(available(array.dtype), copy=False)
    if array.size and not any(array.strides):  # A constant that was broadcast need not be stored.
        return box(ops.spread(array.flat[0], array.shape, backend) if array.ndim else _scalar(array[()]))
    return box(array if backend is NUMPY else backend.from_numpy(array))


def _scalar(number: Any) -> Any:
    return number if (backend := ambient_backend()) is NUMPY else ops.spread(number, (), backend)


def lifted(x: Any) -> Any:
    return placed(x.array) if type(x) is Known else list(map(lifted, x)) if type(x) is list else x


def on_host(x: Any) -> Any:
    """The numbers of a shape, an axis or the like. Under `jit`, one that an input gives becomes a guard."""
    if x is None or type(x) is Known:
        return x and x.array
    if isinstance(value := unbox(xp.asarray(x)), Tracer):
        value = concrete(ops.stop_gradient(value) if dtype(x).kind == "f" else value, complex)
    return (placement(value) or NUMPY).to_numpy(value)


def ints(numbers: Any) -> list[int]:
    return list(map(int, np.reshape(numbers, -1)))


def one(numbers: Any) -> Any:
    return np.asarray(numbers).item()


def axis_of(axis: Any, rank: int) -> int:
    if not -rank <= (number := int(one(axis))) < rank:
        raise ValueError(f"There is no axis {number} among {rank}.")
    return number % rank


class Op:
    """`static` inputs come as NumPy's arrays. `settings` are not weights, so they are not trained.

    With `takes_anything`, values come and go as they are: known or not, or lists for sequences.
    `choices` has the values that an attribute may have.
    """

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        *,
        static: str = "",
        settings: str = "",
        takes_anything: bool = False,
        is_random: bool = False,
        since: int = 1,
        choices: Mapping[str, Collection[Any]] | None = None,
    ) -> None:
        self.name, self.function, self.takes_anything, self.is_random = (
            name,
            function,
            takes_anything,
            is_random,
        )
        self._since, self._choices = since, choices or {}
        parameters = inspect.signature(function).parameters
        self._names = list(parameters)
        self._static, self._settings = (
            {self._names.index(n) for n in own.split()} for own in (static, settings)
        )
        self.takes_context = "context" in parameters

    def is_static(self, place: int) -> bool:
        return place in self._static

    def is_setting(self, place: int) -> bool:
        return place in self._settings

    def check(self, attributes: Mapping[str, Any], opset: int) -> None:
        if opset < self._since:
            raise Unsupported(f"{self.name} before opset {self._since}")
        for name, value in attributes.items():
            if name not in self._names:
                raise Unsupported(f"{self.name} with {name}")
            for own in value if type(value) is list else [value]:
                if name in self._choices and own not in self._choices[name]:
                    raise Unsupported(f"{self.name} with {name}={own}")

    def call(self, operands: Sequence[Any], options: Mapping[str, Any]) -> list[Any]:
        operands = list(operands)
        while operands and operands[-1] is None:
            operands.pop()
        results = self.function(*operands, **options)
        return list(results) if isinstance(results, tuple) else [results]


OPS: dict[str, Op] = {}


def op(names: str, **traits: Any) -> Callable[[F], F]:
    def register(function: F) -> F:
        OPS.update({name: Op(name, function, **traits) for name in names.split()})
        return function

    return register
