"""Values: what primitives take and return.

A value is a backend's array, a NumPy scalar or a `Tracer`, and is never changed once made. A NumPy
scalar is a host value: it belongs to no backend and may meet the arrays of any.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from xpgrad.backends import registry
from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.errors import (
    ArgumentTypeError,
    ConversionError,
    LeakedHandleError,
    MixedBackendsError,
    user_frame,
)

if TYPE_CHECKING:
    from xpgrad.core.eager_kernels import Composite
    from xpgrad.core.primitive import Primitive
    from xpgrad.core.rules import Elementwise

Value: TypeAlias = Any
Shape: TypeAlias = tuple[int, ...]
Params: TypeAlias = dict[str, Any]

BOOL = np.dtype("bool")
PYTHON_SCALARS = frozenset({bool, int, float, complex})
HOST_SCALARS = frozenset(np.dtype(code).type for code in np.typecodes["AllInteger"] + "?efdFD")
ON_HOST = PYTHON_SCALARS | HOST_SCALARS | {np.ndarray}

# One clock orders traces, frames and handles. A number is never reused, so a leak is always seen.
tick = itertools.count(1).__next__


class Spec(NamedTuple):
    shape: Shape
    dtype: DType

    def __str__(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


_COMPILED_CODE = (
    "A function that always needs plain numbers can run in xg.callback, with xg.custom_vjp for its "
    "derivative or xg.stop_gradient for none."
)
# The first prefix that fits the caller's module counts.
_REMEDIES = {
    "numpy.ma.": "A MaskedArray has its own arithmetic: use its .filled() and .mask with xp.where.",
    "scipy.sparse.": "SciPy's sparse matrices take only plain arrays: use xg.sparse.from_scipy(A).",
    "scipy.": (
        "SciPy takes handles only if SCIPY_ARRAY_API=1 is set before it is imported, and if the other "
        f"arrays and limits go through xp.asarray. {_COMPILED_CODE}"
    ),
    "sklearn.": (
        "scikit-learn takes handles only with SCIPY_ARRAY_API=1 and set_config(array_api_dispatch=True), "
        f"and a regression metric only with multioutput='raw_values'. {_COMPILED_CODE}"
    ),
}


def caller_remedy() -> str:
    """What to do if it is another library that asks for a plain value."""
    caller = user_frame()
    module = "" if caller is None else str(caller.f_globals.get("__name__"))
    return next((remedy for prefix, remedy in _REMEDIES.items() if module.startswith(prefix)), "")


class Trace:
    """One run of one transform. Of the traces among an op's operands, the newest handles it."""

    __slots__ = ("alive", "id")
    label = "a transform"
    # What to do instead of converting one of its values to a plain one.
    remedy = ""
    differentiates = False
    takes_composites = False
    # Whether it is `jit`'s: its graph is final, and its values are known.
    outermost = False
    # False while any thread records a branch. Then every operand must go through `unbox`.
    direct = True

    def __init__(self) -> None:
        self.id = tick()
        self.alive = True

    def process(self, primitive: Primitive, args: Sequence[Value], params: Params) -> Any:
        raise NotImplementedError

    def unary(self, primitive: Elementwise, x: Value) -> Value:
        return self.process(primitive, (x,), {})

    def binary(self, primitive: Elementwise, x: Value, y: Value) -> Value:
        return self.process(primitive, (x, y), {})

    def composite(self, composite: Composite, args: Sequence[Value]) -> list[Value] | None:
        """The results of several ops taken as one. None if there is no kernel for them."""
        raise NotImplementedError

    def constant(self, tracer: Tracer) -> Value:
        """The plain value of `tracer` if that is the same whatever the inputs, else None."""
        return None

    def sample(self, tracer: Tracer) -> Value:
        """One value that `tracer` stands for, one level down and with no guard; None if none is known."""
        return tracer.primal if self.differentiates else self.constant(tracer)

    def concretise(self, tracer: Tracer, kind: type) -> Value:
        """What `tracer` stands for, one level down, for conversion to a Python scalar type or an ndarray."""
        if self.differentiates and kind in (bool, int):
            return tracer.primal
        if (fixed := self.constant(tracer)) is not None:
            return fixed
        target = "a plain array" if kind is np.ndarray else f"a Python {kind.__name__}"
        if self.differentiates:
            if remedy := caller_remedy():
                raise ConversionError(f"Converting this handle would lose its derivative. {remedy}")
            raise ConversionError(
                f"Converting this handle to {target} would lose its derivative. For np.array, np.asarray or "
                "a write into np.zeros, use `import xpgrad.numpy as np`, or xp.asarray and xp.zeros; for a "
                "SciPy sparse matrix, xg.sparse; for A.dot(x) with a plain A, A @ x. To drop the derivative "
                "use xg.stop_gradient; to wrap outside code use xg.custom_vjp."
            )
        raise ConversionError(
            f"Inside {self.label} this handle stands for many values, so it cannot become {target}. "
            f"{caller_remedy() or self.remedy}"
        )

    def leak(self) -> LeakedHandleError:
        return LeakedHandleError(
            f"This handle was made inside {self.label}, which has ended. Return it from the function "
            "(with has_aux=True if it is not the loss), or store it in an nn.Buffer, "
            "rather than keeping it in a global, list or attribute."
        )


class Tracer:
    """A value that belongs to a trace. `primal` is what it wraps, where it wraps something."""

    __slots__ = ("dtype", "primal", "shape", "trace")
    trace: Trace
    primal: Value
    shape: Shape
    dtype: DType

    @property
    def backend(self) -> Backend | None:
        return NUMPY if type(self.primal) in ON_HOST else placement(self.primal) or NUMPY


_foreign_dtypes: dict[type, dict[Any, DType]] = {}


def to_numpy_dtype(native: Any) -> DType | None:
    """NumPy's name for a dtype of a library that has its own, or None."""
    known = _foreign_dtypes.get(type(native))
    if known is not None and native in known:
        return known[native]
    registry.load_imported()
    for backend in registry.loaded():
        if (dtype := backend.numpy_dtype(native)) is not None:
            _foreign_dtypes.setdefault(type(native), {})[native] = dtype
            return dtype
    return None


def dtype_of(value: Value) -> DType:
    dtype = value.dtype
    if isinstance(dtype, np.dtype):
        return dtype
    found = to_numpy_dtype(dtype)
    if found is None:
        raise ArgumentTypeError(f"The dtype {dtype} is not one of the array API standard's.")
    return found


def spec_of(value: Value) -> Spec:
    return Spec(tuple(value.shape), dtype_of(value))


def is_inexact(value: Value) -> bool:
    return dtype_of(value).kind in "fc"


def placement(value: Value) -> Backend | None:
    """The backend and device that hold `value`; None for a host scalar."""
    kind = type(value)
    if kind is np.ndarray:
        return NUMPY
    if isinstance(value, Tracer):
        return value.backend
    if kind in ON_HOST:
        return None
    library = registry.owner(kind)
    if library is None:
        raise ArgumentTypeError(f"Expected an array of a registered backend, got {kind.__name__}.")
    return library.of(value)


def join(backends: Iterable[Backend | None], what: str) -> Backend | None:
    """The one backend among `backends`."""
    found = None
    for backend in backends:
        if backend is not None and backend is not found:
            if found is not None:
                raise MixedBackendsError(
                    f"{what} was given arrays from both '{found}' and '{backend}'. Data never moves by "
                    f"itself: bring them together with xg.to(array, '{backend}') or xg.to(array, '{found}')."
                )
            found = backend
    return found


def newest_trace(values: Iterable[Value]) -> Trace | None:
    newest = None
    for value in values:
        if isinstance(value, Tracer) and (newest is None or value.trace.id > newest.id):
            newest = value.trace
    return newest


def check_alive(value: Value) -> Value:
    if isinstance(value, Tracer) and not value.trace.alive:
        raise value.trace.leak()
    return value


def has_derivative(value: Value) -> bool:
    while isinstance(value, Tracer) and not value.trace.differentiates:
        value = getattr(value, "primal", None)
    return isinstance(value, Tracer)


def may_have_derivative(value: Value) -> bool:
    """As `has_derivative`, or in a loop body, which may be differentiated after it has been recorded."""
    while isinstance(value, Tracer) and not value.trace.differentiates and hasattr(value, "primal"):
        value = value.primal
    return isinstance(value, Tracer) and not value.trace.outermost


def peel(value: Value, since: int) -> Value:
    """`value` without the derivatives of traces that began after the tick `since`."""
    while isinstance(value, Tracer) and value.trace.id > since:
        if not value.trace.differentiates:
            raise value.trace.leak()
        value = value.primal
    return value


def concrete(value: Value, kind: type) -> Value:
    """The plain array or scalar behind `value`, if its traces allow conversion to `kind`."""
    while isinstance(value, Tracer):
        value = check_alive(value).trace.concretise(value, kind)
    return value
