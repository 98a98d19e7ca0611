"""Functions of trees, with their derivatives, in the flat form that SciPy's solvers take."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.ad.engines import handles
from xpgrad.ad.flattening import FlatCall
from xpgrad.ad.operators import grad, require_scalar_loss
from xpgrad.ad.unit_directions import direction_count
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler.jit import jit as compile_function
from xpgrad.core import primitives as ops
from xpgrad.core import trees
from xpgrad.core.boundary import Results
from xpgrad.core.cells import Cell
from xpgrad.core.frames import Frame
from xpgrad.core.handle import Handle
from xpgrad.core.operands import array_value, unbox
from xpgrad.core.parameters import ParameterTree
from xpgrad.core.primitives.searching import flattened
from xpgrad.core.transfer import to
from xpgrad.core.values import Value, dtype_of, join, placement
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from xpgrad.jacobians import hessian, hvp, jacobian
from xpgrad.jacobians.operators import EnginePair
from xpgrad.sparse.inputs import is_foreign_sparse
from xpgrad.sparse.matrix import Matrix

__all__ = ["Dynamics", "Objective", "Residuals"]


def _for_scipy(result: Any) -> Any:
    if isinstance(result, Matrix):
        result = to(result, NUMPY).astype(np.float64).to_scipy()
    elif not is_foreign_sparse(result):
        result = result if type(result) is np.ndarray else to(result, NUMPY)
    elif hasattr(result, "get"):
        result = result.get()  # From CuPy.
    return result.astype(np.float64, copy=False)


def _as_floats(start: Any) -> Any:
    """As in SciPy, a start may be written in whole numbers."""

    def converted(leaf: Any) -> Any:
        if isinstance(leaf, (np.ndarray, np.integer)) and leaf.dtype.kind in "iu":
            return leaf.astype(np.float64)
        return float(leaf) if type(leaf) is int else leaf

    leaves, structure = trees.flatten(start)
    return structure.unflatten(map(converted, leaves))


class _Adapter:
    """The vector has the tree's arrays end to end. A complex one has its real parts, then the others."""

    def __init__(
        self,
        f: Callable[..., Any],
        start: Any,
        *,
        sparsity: Any = None,
        engine: EnginePair = None,
        jit: bool = True,
    ) -> None:
        start = _as_floats(start)
        call = FlatCall(f, (start,), {}, [0])
        self._f, self._start, self._structure = f, start, call.parameters.structure
        self._arrays = [(tuple(x.shape), dtype_of(x)) for x in call.primals]
        self._ends = list(itertools.accumulate(map(direction_count, call.primals), initial=0))
        if not self._ends[-1]:
            raise ArgumentValueError("There is nothing to solve for: the start has no trainable numbers.")
        self._backend = join(map(placement, call.primals), "A solver") or NUMPY
        self._dtype = np.result_type(*(ops.real_dtype(dtype) for _, dtype in self._arrays))
        functions = {"fun": self._flat, **self._derivatives(sparsity, engine)}
        self._functions = {name: compile_function(g) if jit else g for name, g in functions.items()}
        self.x0 = self.flatten(start)

    def _derivatives(self, sparsity: Any, engine: Any) -> dict[str, Callable[..., Any]]:
        return {"jac": jacobian(self._flat, engine=engine, sparsity=sparsity)}

    def _result(self, tree: Any, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def _joined(self, values: Sequence[Value]) -> Value:
        parts = []
        for value in values:
            value = flattened(ops.spread(value, tuple(value.shape), placement(value) or self._backend))
            parts += [ops.real(value), ops.imag(value)] if dtype_of(value).kind == "c" else [value]
        dtype = np.result_type(self._dtype, *(dtype_of(x) for x in parts if dtype_of(x).kind == "f"))
        return ops.concat(*(ops.convert(part, dtype) for part in parts), axis=0)

    def _split(self, vector: Value) -> list[Value]:
        values = []
        for (shape, dtype), (first, end) in zip(self._arrays, itertools.pairwise(self._ends)):
            middle = (first + end) // 2 if dtype.kind == "c" else end
            value = ops.convert(ops.slice_axis(vector, 0, range(first, middle)), dtype)
            if dtype.kind == "c":
                imaginary = ops.convert(ops.slice_axis(vector, 0, range(middle, end)), dtype)
                value = ops.add(value, ops.multiply(imaginary, dtype.type(1j)))
            values.append(ops.reshaped(value, (*shape, *vector.shape[1:])))
        return values

    def _like_start(self, values: Sequence[Value], what: str) -> Value:
        for value, (shape, dtype) in zip(values, self._arrays):
            if tuple(value.shape) != shape:
                raise ShapeError(f"{what} has an array of shape {value.shape} where the start has {shape}.")
            if dtype_of(value).kind == "c" and dtype.kind != "c":
                raise ArgumentTypeError(f"{what} is complex where the start is real. Make the start complex.")
        return self._joined([ops.convert(value, dtype) for value, (_, dtype) in zip(values, self._arrays)])

    def _flat(self, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = FlatCall(self._result, (self._start, *args), kwargs, [0])
        with Frame(self._backend):
            value = unbox(call(*handles(self._split(unbox(x))))[0])
        return Results().give(value)

    def _placed(self, x: Any, *, columns: bool = False) -> Any:
        x = np.asarray(x)
        if x.shape[:1] != (self._ends[-1],) or (x.ndim > 1 and not columns) or x.dtype.kind not in "biuf":
            raise ShapeError(
                f"Expected a real vector of {self._ends[-1]} numbers, like x0; not {x.dtype}{list(x.shape)}."
            )
        return self._backend.from_numpy(np.ascontiguousarray(x, self._dtype))

    def _call(self, name: str, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _for_scipy(self._functions[name](self._placed(x), *args, **kwargs))

    def flatten(self, tree: Any) -> np.ndarray[Any, Any]:
        """The vector for a tree like the start, such as one of bounds."""
        parts = trees.flatten_like(self._structure, (tree,), "The tree")
        values = [array_value(slot.source) for slot in ParameterTree(to(parts, self._backend)).slots]
        if len(values) != len(self._arrays):
            raise ShapeError(f"The tree has {len(values)} arrays, and the start has {len(self._arrays)}.")
        return np.array(_for_scipy(self._like_start(values, "The tree")))

    def unflatten(self, x: Any) -> Any:
        """A new tree like the start, from a vector. Any further axes of `x` go last in each array."""
        vector = self._placed(x, columns=True)
        values = list(map(Results([vector]).own, self._split(vector)))
        parameters = ParameterTree(to(self._start, self._backend))
        for slot, value in zip(parameters.slots, values):
            if isinstance(slot.source, Cell):
                slot.source.value = value
        return parameters.replaced(values)


class Objective(_Adapter):
    """The scalar `f(tree, *args)` for `scipy.optimize.minimize`. `sparsity` is the Hessian's."""

    def _derivatives(self, sparsity: Any, engine: Any) -> dict[str, Callable[..., Any]]:
        def hessp(x: Any, p: Any, *args: Any) -> Any:
            return hvp(lambda x: self._flat(x, *args), (x,), (p,), engine=engine)

        hess = hessian(self._flat, engine=engine, sparsity=sparsity)
        inner = engine[-1] if isinstance(engine, (tuple, list)) else engine
        return {"jac": grad(self._flat, engine=inner), "hess": hess, "hessp": hessp}

    def _result(self, tree: Any, *args: Any, **kwargs: Any) -> Any:
        require_scalar_loss(loss := self._f(tree, *args, **kwargs))
        return loss

    def fun(self, x: Any, *args: Any) -> float:
        return float(self._call("fun", x, *args))

    def jac(self, x: Any, *args: Any) -> Any:
        return self._call("jac", x, *args)

    def hess(self, x: Any, *args: Any) -> Any:
        return self._call("hess", x, *args)

    def hessp(self, x: Any, p: Any, *args: Any) -> Any:
        return self._call("hessp", x, self._placed(p), *args)


class Residuals(_Adapter):
    """`f(tree, *args)`, which returns a tree of residuals, for `scipy.optimize.least_squares` and `root`."""

    def _result(self, tree: Any, *args: Any, **kwargs: Any) -> Any:
        if not (leaves := trees.flatten(self._f(tree, *args, **kwargs))[0]):
            raise ArgumentValueError("The function returned no residuals.")
        return Handle(self._joined(list(map(array_value, leaves))))

    def fun(self, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._call("fun", x, *args, **kwargs)

    def jac(self, x: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self._call("jac", x, *args, **kwargs)


class Dynamics(_Adapter):
    """`f(t, state, *args)`, which returns the rates in a tree like `state`, for `solve_ivp`."""

    def _result(self, tree: Any, *args: Any, **kwargs: Any) -> Any:
        found = self._f(args[0], tree, *args[1:])
        if type(tree) in (list, tuple):
            # As in SciPy, a list of numbers and a vector stand for each other.
            is_sequence = type(found) in (list, tuple) or getattr(found, "ndim", 0) > 0
            found = type(tree)(found) if is_sequence else found
        rates = ParameterTree(tree).gather(found, "The rates")
        values = [
            ops.zeros(*array, self._backend) if rate is None else array_value(rate)
            for rate, array in zip(rates, self._arrays)
        ]
        return Handle(self._like_start(values, "The rates"))

    def _time(self, t: float) -> Any:
        # An array, so that one trace serves every time.
        dtype = np.float64 if np.dtype(np.float64) in self._backend.dtypes else self._dtype
        return self._backend.from_numpy(np.asarray(t, dtype))

    def fun(self, t: float, y: Any, *args: Any) -> Any:
        return self._call("fun", y, self._time(t), *args)

    def jac(self, t: float, y: Any, *args: Any) -> Any:
        return self._call("jac", y, self._time(t), *args)
