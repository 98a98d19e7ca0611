"""`callback`: host code inside a transformed function."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import trees
from xpgrad.core.boundary import Results, backend_among
from xpgrad.core.cells import Cell
from xpgrad.core.frames import ambient_backend, current_frame, within
from xpgrad.core.handle import is_weak
from xpgrad.core.operands import as_dtype, is_array, plain, unbox
from xpgrad.core.primitive import AlwaysStaged, Primitive
from xpgrad.core.values import PYTHON_SCALARS, Params, Spec, Tracer, Value, newest_trace, placement, spec_of
from xpgrad.errors import ArgumentTypeError, ConversionError, ShapeError

Arrays = list[np.ndarray[Any, Any]]


class CallbackHasNoDerivative(ConversionError):
    def __init__(self, *_: object) -> None:
        super().__init__(
            "A callback was given a value that carries a derivative, which host code would lose. Pass "
            "xg.stop_gradient(x) if the result should count as a constant, or give the derivative with "
            "xg.custom_vjp."
        )


def _on_host(values: Sequence[Value]) -> Arrays:
    return [(placement(value) or NUMPY).to_numpy(value) for value in values]


class _Callback(AlwaysStaged):
    """`function` maps NumPy arrays to ones of `specs`, which go to `backend`."""

    differentiable = True

    def locate(self, backends: Sequence[Backend | None], params: Params) -> Any:
        return params["backend"]

    def evaluate(self, args: Sequence[Value], params: Params) -> Any:
        return list(map(params["backend"].from_numpy, params["function"](_on_host(args))))

    def jvp(self, *_: Any) -> Any:
        raise CallbackHasNoDerivative

    def vjp(self, *_: Any) -> Any:
        raise CallbackHasNoDerivative


def _batch(
    args: Sequence[Value],
    batched: Sequence[bool],
    size: int,
    *,
    function: Callable[[Arrays], Arrays],
    specs: tuple[Spec, ...],
    backend: Backend,
) -> Any:
    stacked = tuple(Spec((size, *shape), dtype) for shape, dtype in specs)

    def each(arrays: Arrays) -> Arrays:
        results = [np.empty(*spec) for spec in stacked]
        for k in range(size):
            example = [np.array(array[k] if flag else array) for array, flag in zip(arrays, batched)]
            for result, found in zip(results, function(example)):
                result[k] = found
        return results

    return host_call(*args, function=each, specs=stacked, backend=backend), [True] * len(specs)


host_call: Primitive = _Callback(
    "callback", impl=NotImplemented, shape=lambda *args, specs, **_: specs, batch=_batch, multiple=True
)


def _sample(value: Value) -> Value:
    while isinstance(value, Tracer):
        label, value = value.trace.label, value.trace.sample(value)
        if value is None:
            raise ArgumentTypeError(
                f"Inside {label} a callback has no values to show what it returns. Give out_like=, "
                "an array or a tree of them with the result's shapes and dtypes."
            )
    return value


def as_callback(function: Callable[[list[Value]], list[Value]], args: Sequence[Value]) -> Callable[..., Any]:
    """A function of plain values like `args`, as one that can be recorded."""
    homes = list(map(placement, args))

    def on_host(arrays: Arrays) -> Arrays:
        with within(None):
            return _on_host(function([(home or NUMPY).from_numpy(x) for home, x in zip(homes, arrays)]))

    specs = tuple(map(spec_of, on_host(_on_host(list(map(_sample, args))))))
    backend = next(filter(None, homes), NUMPY)
    return lambda values: host_call(*values, function=on_host, specs=specs, backend=backend)


def _spec_like(leaf: Any, backend: Backend) -> Spec:
    if type(leaf) in PYTHON_SCALARS:
        leaf = np.asarray(leaf)
    if not hasattr(leaf, "shape") or not hasattr(leaf, "dtype") or isinstance(leaf, type):
        raise ArgumentTypeError(f"out_like holds arrays, or objects with a shape and a dtype; not {leaf!r}.")
    dtype = as_dtype(leaf.dtype)
    if dtype not in backend.dtypes and dtype.kind in "fci":
        dtype = backend.default_dtype(dtype.kind)
    return Spec(tuple(leaf.shape), dtype)


class _HostFunction:
    """A user's function of trees, as one of the arrays in them."""

    def __init__(self, f: Callable[..., Any], leaves: list[Any], structure: trees.Structure) -> None:
        self.f, self.structure = f, structure
        self.name = getattr(f, "__name__", type(f).__name__)
        self.positions = [n for n, leaf in enumerate(leaves) if is_array(leaf) or isinstance(leaf, Cell)]
        self.numbers = {n for n in self.positions if is_weak(leaves[n])}
        self.others = [None if n in self.positions else leaf for n, leaf in enumerate(leaves)]

    def run(self, arrays: Arrays) -> Any:
        leaves = list(self.others)
        for number, array in zip(self.positions, arrays):
            leaves[number] = array.item() if number in self.numbers else array
        with within(None):
            return self.f(*self.structure.unflatten(leaves))

    def as_array(self, leaf: Any) -> np.ndarray[Any, Any]:
        array = leaf if isinstance(leaf, np.ndarray) else np.asarray(leaf)
        if array.dtype.kind not in "biufc":
            raise ArgumentTypeError(f"The callback {self.name} must return numbers, not {leaf!r}.")
        return plain(array)  # type: ignore[no-any-return]

    def fitted(self, result: Any, structure: trees.Structure, specs: Sequence[Spec]) -> Arrays:
        arrays = list(map(self.as_array, trees.flatten_like(structure, result, f"The result of {self.name}")))
        for array, spec in zip(arrays, specs):
            fits = np.can_cast(array.dtype, spec.dtype, "same_kind")
            if array.dtype.kind in "iu" and spec.dtype.kind in "iu":
                fits = np.array_equal(array.astype(spec.dtype), array)
            if array.shape != spec.shape or not fits:
                raise ShapeError(
                    f"The callback {self.name} returned {spec_of(array)} where {spec} was expected, from "
                    "out_like or from its first call. Its results must keep one shape and dtype."
                )
        return [array.astype(spec.dtype, copy=False) for array, spec in zip(arrays, specs)]


def callback(f: Callable[..., Any], *args: Any, out_like: Any = None) -> Any:
    """`f(*args)` on NumPy copies of the arrays in `args`, with the results on the caller's backend.

    `f` must be pure. It runs on every call of a compiled function, and once for each example of a `vmap`.
    `out_like` gives the result's structure, shapes and dtypes; without it, a transform that must know them
    beforehand calls `f` once more. An argument that carries a derivative is refused.
    """
    if not callable(f):
        raise ArgumentTypeError(f"callback takes a function, not a {type(f).__name__}.")
    leaves, structure = trees.flatten(args)
    host = _HostFunction(f, leaves, structure)
    values = [unbox(leaves[number]) for number in host.positions]
    backend, frame = backend_among(leaves) or ambient_backend(), current_frame()
    if frame is not None and backend is NUMPY:
        backend = ambient_backend()
    early: list[Any] = []
    if out_like is None:
        result = host.run(_on_host(list(map(_sample, values))))
        likes, out_structure = trees.flatten(result)
        likes = list(map(host.as_array, likes))
        if (frame is None or frame.stage is None) and newest_trace(values) is None:
            early.append(result)
    else:
        likes, out_structure = trees.flatten(out_like)
    specs = tuple(_spec_like(like, backend) for like in likes)

    def function(arrays: Arrays) -> Arrays:
        return host.fitted(early.pop() if early else host.run(arrays), out_structure, specs)

    outputs = host_call(*values, function=function, specs=specs, backend=backend) if specs else []
    return out_structure.unflatten(map(Results().give, outputs))
