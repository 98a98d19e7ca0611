"""The standard's main namespace."""

from typing import Any

import numpy as np

from xpgrad.testing.op_cases.source import Source
from xpgrad.testing.op_cases.table import Built, Call, binary, case, reduction, unary

unary("abs real imag isfinite isinf isnan logical_not", "fciub")
unary("conj negative positive square sign round", "fciu")
unary("ceil floor trunc", "fiu")
unary("sin cos sinh cosh tanh asinh atan exp expm1", "fc")
unary("asin acos atanh tan", "fc", -0.9, 0.9)
unary("sqrt log log1p log2 log10 reciprocal", "fc", 0.3, 3)
unary("acosh", "fc", 1.2, 3)
unary("signbit", "f")
unary("bitwise_invert", "iub")
binary("add multiply equal not_equal logical_and logical_or logical_xor", "fciub")
binary("subtract", "fciu")
binary("divide", "fci", second=(0.5, 3))
binary("pow", "fciu", (0.5, 2), (0, 3))
binary("floor_divide remainder", "fiu", (-5, 5), (0.5, 3))
binary("maximum minimum greater greater_equal less less_equal", "fiub")
binary("atan2 hypot copysign logaddexp nextafter", "f")
binary("bitwise_and bitwise_or bitwise_xor", "iub")
binary("bitwise_left_shift bitwise_right_shift", "iu", (-9, 9), (0, 3))


@case("where")
def _(s: Source, call: Call) -> Built:
    shape = s.shape()
    condition = s.array(s.broadcastable(shape), dtype="bool")
    return call(), condition, s.array(s.broadcastable(shape)), s.array(s.broadcastable(shape))


@case("clip", "fi")
def _(s: Source, call: Call) -> Built:
    x = s.any_array()
    if s.flag():
        return call(min=s.pick(-1, None), max=s.pick(1, None)), x
    return call(), x, s.array(s.broadcastable(x.shape), -1, 0), s.array(s.broadcastable(x.shape), 0, 1)


reduction("sum prod any all count_nonzero", "fciub")
reduction("max min", "fiub", least=1)
reduction("mean", "fcib", least=1)
reduction("var std", "fci", least=1, correction=(0, 0.5))


@case("argmax argmin", "fiub")
def _(s: Source, call: Call) -> Built:
    x = s.any_array(least=1)
    return call(axis=s.pick(s.axis(x.ndim), None) if x.ndim else None, keepdims=s.flag()), x


@case("cumulative_sum cumulative_prod")
def _(s: Source, call: Call) -> Built:
    x = s.array(s.pick(s.shape(min_rank=1), (5,)))
    return call(axis=s.axis(x.ndim), include_initial=s.flag()), x


@case("sort argsort", "fiub")
def _(s: Source, call: Call) -> Built:
    x = s.any_array(min_rank=1)
    return call(axis=s.axis(x.ndim), descending=s.flag()), x


@case("reshape")
def _(s: Source, call: Call) -> Built:
    x = s.any_array()
    return call(s.pick(x.shape[::-1], (-1,), (1, x.size)), copy=s.pick(None, True)), x


@case("permute_dims")
def _(s: Source, call: Call) -> Built:
    x = s.any_array()
    return call(s.order(x.ndim)), x


@case("moveaxis")
def _(s: Source, call: Call) -> Built:
    x = s.any_array(min_rank=1)
    return call(*s.pick((0, s.axis(x.ndim)), (s.order(x.ndim)[:2], s.order(x.ndim)[:2]))), x


case("matrix_transpose linalg.matrix_transpose")(lambda s, call: (call(), s.any_array(min_rank=2)))
case("tril triu")(lambda s, call: (call(k=s.pick(0, 1, -1, 5)), s.any_array(min_rank=2)))
case("tile")(lambda s, call: (call(s.shape(max_rank=2)), s.any_array(max_rank=2)))


@case("expand_dims")
def _(s: Source, call: Call) -> Built:
    x = s.any_array()
    return call(axis=s.pick(s.axis(x.ndim + 1), (0, -1))), x


@case("squeeze")
def _(s: Source, call: Call) -> Built:
    return call(axis=s.pick(0, -1, (0, -1), None)), s.array((1, *s.shape(max_rank=2), 1))


@case("broadcast_to")
def _(s: Source, call: Call) -> Built:
    shape = s.shape()
    return call((2, *shape)), s.array(s.broadcastable(shape))


@case("broadcast_arrays")
def _(s: Source, call: Call) -> Built:
    shape = s.shape(min_rank=1)
    return call(), s.array(s.broadcastable(shape[1:])), s.array(s.broadcastable(shape))


@case("flip")
def _(s: Source, call: Call) -> Built:
    x = s.any_array()
    return call(axis=s.axes(x.ndim)), x


@case("unstack")
def _(s: Source, call: Call) -> Built:
    x = s.any_array(min_rank=1, least=1)
    return call(axis=s.axis(x.ndim)), x


@case("roll")
def _(s: Source, call: Call) -> Built:
    x = s.any_array(min_rank=1)
    shift, axis = s.pick((1, s.axis(x.ndim)), (-4, None), ((1, 2), (0, -1)), (1, (0, -1)))
    return call(shift, axis=axis), x


@case("concat")
def _(s: Source, call: Call) -> Built:
    shape = s.shape(min_rank=1)
    axis = s.axis(len(shape))
    other = list(shape)
    other[axis] = s.size()
    axis = s.pick(axis, None)
    return lambda xp, x, y: xp.concat([x, y, x], axis=axis), s.array(shape), s.array(tuple(other))


@case("stack")
def _(s: Source, call: Call) -> Built:
    shape = s.shape(max_rank=2)
    axis, other = s.axis(len(shape) + 1), s.array(shape, dtype=s.pick(*s.dtypes))
    return lambda xp, x, y: xp.stack([x, y], axis=axis), s.array(shape), other


@case("take")
def _(s: Source, call: Call) -> Built:
    x = s.any_array(min_rank=1, least=1)
    axis = s.axis(x.ndim)
    return call(axis=axis), x, s.indices(s.shape(max_rank=2), x.shape[axis])


@case("take_along_axis")
def _(s: Source, call: Call) -> Built:
    x = s.any_array(min_rank=1, least=1)
    axis, shape = s.axis(x.ndim), [s.pick(size, 1) for size in x.shape]
    shape[axis] = s.size()
    return call(axis=axis), x, s.indices(tuple(shape), x.shape[axis])


@case("getitem", on_handles_only=True)
def _(s: Source, call: Call) -> Built:
    x = s.array((3, s.size(1)))
    return (
        lambda xp, x, ids: (x[::-2, None, -1], x[ids, :], x[xp.arange(3) != 1, ...]),
        x,
        s.indices(s.shape(min_rank=1, max_rank=1), 3),
    )


@case("setitem", on_handles_only=True)
def _(s: Source, call: Call) -> Built:
    def f(xp: Any, x: Any, new: Any, ids: Any) -> Any:
        x = xp.asarray(x, copy=True)
        x[1:, 0] = x[:-1, -1]
        x[ids, :] = new
        x[ids[:1], :] *= x[0, 0]
        return x

    x, ids = s.array((3, s.size(1))), s.indices((s.size(),), 3)
    return f, x, s.array(s.broadcastable((ids.size, x.shape[1]))), ids


@case("astype asarray")
def _(s: Source, call: Call) -> Built:
    x = s.any_array()
    # Unsigned targets are left out: a negative float has no defined one.
    targets = [name for name in s.dtypes if name[0] != "u" and (x.dtype.kind != "c" or name[0] in "cb")]
    dtype = np.dtype(s.pick(*targets[1:], *targets[:1] or ["int64"]))
    return call(dtype) if call.name == "astype" else call(dtype=dtype, copy=True), x


case("zeros_like ones_like empty_like")(lambda s, call: (call(), s.any_array()))
case("full_like")(lambda s, call: (call(), s.any_array(), s.array(())))


@case("full")
def _(s: Source, call: Call) -> Built:
    shape = s.shape()
    return lambda xp, value: xp.full(shape, value), s.array(())


@case("linspace", "fc")
def _(s: Source, call: Call) -> Built:
    return call(s.pick(4, 1, 0), endpoint=not s.flag()), s.array(()), s.array(())


case("zeros ones empty", creates=True)(lambda s, call: (call(s.shape(), dtype=np.dtype(s.dtype)),))
case("eye", creates=True)(
    lambda s, call: (call(s.size(), s.size(), k=s.pick(0, 1, -1), dtype=np.dtype(s.dtype)),)
)


@case("arange", "fi", creates=True)
def _(s: Source, call: Call) -> Built:
    fractions = [(0.5, 2, 0.25)] if s.dtype[0] == "f" else []
    return (call(*s.pick((7, -2, -3), (4,), (3, 1), *fractions), dtype=np.dtype(s.dtype)),)


case("from_dlpack")(lambda s, call: (call(copy=s.pick(True, None)), s.any_array()))
case("nonzero", shaped_by_data=True)(lambda s, call: (call(), s.any_array(min_rank=1)))
case("unique_all unique_counts unique_inverse unique_values", shaped_by_data=True)(
    lambda s, call: (call(), s.any_array())
)


@case("diff")
def _(s: Source, call: Call) -> Built:
    x = s.array(s.pick((2, 4), s.shape(min_rank=1)))
    axis, n = s.axis(x.ndim), s.pick(2, 1, 5)
    edge = list(x.shape)
    edge[axis] = s.size()
    if s.flag():
        return call(axis=axis, n=s.pick(n, 0)), x
    return (
        lambda xp, x, before, after: xp.diff(x, axis=axis, n=n, prepend=before, append=after),
        *(x, s.array(tuple(edge)), s.array(())),
    )


@case("meshgrid")
def _(s: Source, call: Call) -> Built:
    return call(indexing=s.pick("xy", "ij")), *[s.array((s.size(),)) for _ in range(s.pick(3, 2, 1))]


@case("repeat")
def _(s: Source, call: Call) -> Built:
    x = s.any_array()
    axis = s.pick(s.axis(x.ndim), None) if x.ndim else None
    each = s.array((x.size if axis is None else x.shape[axis],), 0, 3, "int64").tolist()
    return call(s.pick(each or 1, 2, [3], 0), axis=axis), x


@case("searchsorted", "fiub")
def _(s: Source, call: Call) -> Built:
    side, table = s.pick("left", "right"), s.array((s.pick(5, 1, 0, 8),))

    def f(xp: Any, table: Any, values: Any) -> Any:
        order = xp.argsort(table, axis=0, descending=False)
        ascending = xp.take(table, order)
        return [xp.searchsorted(table, values, side=side, sorter=order), xp.searchsorted(ascending, values)]

    return f, table, s.array(s.shape(), dtype=s.pick(*s.dtypes))


@case("isin")
def _(s: Source, call: Call) -> Built:
    x = s.any_array()
    candidates = np.concat([x.ravel()[::2], s.array((s.pick(9, 1, 0),), 1, 2)])
    return call(invert=s.flag()), x, candidates
