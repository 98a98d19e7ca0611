"""One random case for each public function.

A case is drawn as `(f, arrays)`, where `f(xp, *arrays)` runs on `xpgrad.xp` and on `REFERENCE` alike.
Choices list the most telling option first, since Hypothesis always starts with that.
"""

import itertools
import math

import numpy as np
from hypothesis import strategies as st

import xpgrad as xg

DTYPES = {
    "f": ["float64", "float32"],
    "c": ["complex128", "complex64"],
    "i": ["int64", "int32", "int8"],
    "u": ["uint8"],
    "b": ["bool"],
}
CASES = {}


class Reference:
    """NumPy, with the few functions that it lacks or spells otherwise."""

    def __getattr__(self, name):
        return getattr(np, name)

    empty, empty_like = staticmethod(np.zeros), staticmethod(np.zeros_like)

    def argsort(self, x, axis, descending):
        return np.argsort(-x.astype(float) if descending else x, axis=axis, stable=True)

    def sort(self, x, axis, descending):
        return np.flip(np.sort(x, axis), axis) if descending else np.sort(x, axis)


REFERENCE = Reference()


class Source:
    """Draws shapes, axes and arrays. Floats are generic, so no kink or tie lies next to them."""

    def __init__(self, draw, kinds, dtypes):
        self.draw = draw
        self.dtypes = [name for kind in kinds for name in DTYPES[kind] if dtypes(name)]
        self.dtype = self.pick(*self.dtypes) if self.dtypes else None
        self.rng = np.random.default_rng(self.pick(*range(100)))

    def pick(self, *options):
        return self.draw(st.sampled_from(options)) if self.draw else options[0]

    def flag(self):
        return self.pick(False, True)

    def size(self, least=0):
        return self.pick(*[size for size in (2, 3, 1, 0) if size >= least])

    def shape(self, min_rank=0, max_rank=3, least=0):
        rank = self.pick(*[rank for rank in (2, 1, 0, 3) if min_rank <= rank <= max_rank])
        return tuple(self.size(least) for _ in range(rank))

    def broadcastable(self, shape):
        return tuple(self.pick(size, 1) for size in shape[self.pick(*range(len(shape) + 1)) :])

    def axis(self, rank):
        return self.pick(*range(-1, -rank - 1, -1), *range(rank))

    def axes(self, rank):
        some = tuple(self.pick(axis, axis - rank) for axis in self.order(rank) if self.flag())
        return self.pick(self.axis(rank), None, some) if rank else self.pick(None, ())

    def order(self, rank):
        return self.pick(*itertools.permutations(range(rank)[::-1]))

    def array(self, shape, low=-2.0, high=2.0, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        if dtype.kind == "b":
            return np.asarray(self.rng.random(shape) < 0.5)
        if dtype.kind in "iu":
            low = max(math.ceil(low), 0) if dtype.kind == "u" else math.ceil(low)
            return np.asarray(self.rng.integers(low, math.floor(high) + 1, shape), dtype)
        values = self.rng.uniform(low, high, shape)
        if dtype.kind == "c":
            values = values + 1j * self.rng.uniform(0.2, 1, shape) * self.rng.choice([-1, 1], shape)
        return np.asarray(values, dtype)

    def any_array(self, **shape):
        return self.array(self.shape(**shape))

    def indices(self, shape, size):
        return self.array(shape, -size, size - 1, "int64")

    def matrices(self):
        size = self.size(1)
        scale = self.pick(4, -4) * np.eye(size)
        return (self.array((*self.shape(max_rank=1), size, size), -1, 1) + scale).astype(self.dtype)


def case(names, kinds="fciub"):
    def register(build):
        CASES.update(dict.fromkeys(names.split(), (kinds, build)))
        return build

    return register


def draw_case(draw, name, dtypes=lambda name: True):
    """A case whose dtypes pass the test `dtypes`, and a source of further arrays.

    With `draw=None`, every choice is the first.
    """
    kinds, build = CASES[name]
    source = Source(draw, kinds, dtypes)

    def call(*args, **options):
        """The plain call: the arrays, then `args` and `options`."""

        def f(xp, *arrays):
            function = getattr(xp.linalg, name[7:]) if name.startswith("linalg.") else getattr(xp, name)
            return function(*arrays, *args, **options)

        return f

    call.name = name
    f, *arrays = build(source, call)
    return f, arrays, source


def unary(names, kinds, low=-2.0, high=2.0):
    case(names, kinds)(lambda s, call: (call(), s.array(s.shape(), low, high)))


def binary(names, kinds, first=(-2, 2), second=(-2, 2)):
    @case(names, kinds)
    def build(s, call):
        shape = s.shape()
        x = s.array(s.broadcastable(shape), *first)
        form = s.pick("alike", "mixed", "number")
        if form == "number":
            return call(s.array((), *second).item()), x
        dtype = s.pick(*s.dtypes) if form == "mixed" else s.dtype
        return call(), x, s.array(s.broadcastable(shape), *second, dtype)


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
binary("atan2 hypot copysign logaddexp", "f")
binary("bitwise_and bitwise_or bitwise_xor", "iub")
binary("bitwise_left_shift bitwise_right_shift", "iu", (-9, 9), (0, 3))


@case("where")
def _(s, call):
    shape = s.shape()
    condition = s.array(s.broadcastable(shape), dtype="bool")
    return call(), condition, s.array(s.broadcastable(shape)), s.array(s.broadcastable(shape))


@case("clip", "fi")
def _(s, call):
    x = s.any_array()
    if s.flag():
        return call(min=s.pick(-1, None), max=s.pick(1, None)), x
    return call(), x, s.array(s.broadcastable(x.shape), -1, 0), s.array(s.broadcastable(x.shape), 0, 1)


def reduction(names, kinds, least=0, **choices):
    @case(names, kinds)
    def build(s, call):
        x = s.any_array(least=least)
        options = {name: s.pick(*values) for name, values in choices.items()}
        return call(axis=s.axes(x.ndim), keepdims=s.flag(), **options), x


reduction("sum prod any all count_nonzero", "fciub")
reduction("max min", "fiub", least=1)
reduction("mean", "fcib", least=1)
reduction("var std", "fci", least=1, correction=(0, 0.5))
reduction("linalg.vector_norm", "fc", least=1, ord=(2, 3, 1, 0, 1.5, 0.5, -1, math.inf, -math.inf))


@case("argmax argmin", "fiub")
def _(s, call):
    x = s.any_array(least=1)
    return call(axis=s.pick(s.axis(x.ndim), None) if x.ndim else None, keepdims=s.flag()), x


@case("cumulative_sum cumulative_prod")
def _(s, call):
    x = s.array(s.pick(s.shape(min_rank=1), (5,)))
    return call(axis=s.axis(x.ndim), include_initial=s.flag()), x


@case("sort argsort", "fiub")
def _(s, call):
    x = s.any_array(min_rank=1)
    return call(axis=s.axis(x.ndim), descending=s.flag()), x


@case("reshape")
def _(s, call):
    x = s.any_array()
    return call(s.pick(x.shape[::-1], (-1,), (1, x.size)), copy=s.pick(None, True)), x


@case("permute_dims")
def _(s, call):
    x = s.any_array()
    return call(s.order(x.ndim)), x


@case("moveaxis")
def _(s, call):
    x = s.any_array(min_rank=1)
    return call(*s.pick((0, s.axis(x.ndim)), (s.order(x.ndim)[:2], s.order(x.ndim)[:2]))), x


case("matrix_transpose linalg.matrix_transpose")(lambda s, call: (call(), s.any_array(min_rank=2)))
case("tril triu")(lambda s, call: (call(k=s.pick(0, 1, -1, 5)), s.any_array(min_rank=2)))
case("tile")(lambda s, call: (call(s.shape(max_rank=2)), s.any_array(max_rank=2)))


@case("expand_dims")
def _(s, call):
    x = s.any_array()
    return call(axis=s.pick(s.axis(x.ndim + 1), (0, -1))), x


@case("squeeze")
def _(s, call):
    return call(axis=s.pick(0, -1, (0, -1), None)), s.array((1, *s.shape(max_rank=2), 1))


@case("broadcast_to")
def _(s, call):
    shape = s.shape()
    return call((2, *shape)), s.array(s.broadcastable(shape))


@case("broadcast_arrays")
def _(s, call):
    shape = s.shape(min_rank=1)
    return call(), s.array(s.broadcastable(shape[1:])), s.array(s.broadcastable(shape))


@case("flip")
def _(s, call):
    x = s.any_array()
    return call(axis=s.axes(x.ndim)), x


@case("unstack")
def _(s, call):
    x = s.any_array(min_rank=1, least=1)
    return call(axis=s.axis(x.ndim)), x


@case("roll")
def _(s, call):
    x = s.any_array(min_rank=1)
    shift, axis = s.pick((1, s.axis(x.ndim)), (-4, None), ((1, 2), (0, -1)), (1, (0, -1)))
    return call(shift, axis=axis), x


@case("concat")
def _(s, call):
    shape = s.shape(min_rank=1)
    axis = s.axis(len(shape))
    other = list(shape)
    other[axis] = s.size()
    axis = s.pick(axis, None)
    return lambda xp, x, y: xp.concat([x, y, x], axis=axis), s.array(shape), s.array(tuple(other))


@case("stack")
def _(s, call):
    shape = s.shape(max_rank=2)
    axis, other = s.axis(len(shape) + 1), s.array(shape, dtype=s.pick(*s.dtypes))
    return lambda xp, x, y: xp.stack([x, y], axis=axis), s.array(shape), other


@case("take")
def _(s, call):
    x = s.any_array(min_rank=1, least=1)
    axis = s.axis(x.ndim)
    return call(axis=axis), x, s.indices(s.shape(max_rank=2), x.shape[axis])


@case("take_along_axis")
def _(s, call):
    x = s.any_array(min_rank=1, least=1)
    axis, shape = s.axis(x.ndim), [s.pick(size, 1) for size in x.shape]
    shape[axis] = s.size()
    return call(axis=axis), x, s.indices(tuple(shape), x.shape[axis])


@case("segment_sum", "fci")
def _(s, call):
    count, values = s.size(1), s.any_array(min_rank=1)

    def f(xp, values, ids):
        if xp is not REFERENCE:
            return xg.segment_sum(values, ids, count)
        total = np.zeros((count, *values.shape[ids.ndim :]), values.dtype)
        np.add.at(total, ids, values)
        return total

    return f, values, s.indices(values.shape[: s.pick(1, 2)], count)


@case("getitem")
def _(s, call):
    x = s.array((3, s.size(1)))
    return (
        lambda xp, x, ids: (x[::-2, None, -1], x[ids, :], x[xp.arange(3) != 1, ...]),
        x,
        s.indices(s.shape(min_rank=1, max_rank=1), 3),
    )


@case("setitem")
def _(s, call):
    def f(xp, x, new, ids):
        x = xp.asarray(x, copy=True)
        x[1:, 0] = x[:-1, -1]
        x[ids, :] = new
        return x

    x, ids = s.array((3, s.size(1))), s.indices((s.size(),), 3)
    return f, x, s.array(s.broadcastable((ids.size, x.shape[1]))), ids


# Outside a transform, `[]` is the array library's own.
ONLY_ON_HANDLES = {"getitem", "setitem"}


@case("matmul linalg.matmul")
def _(s, call):
    lead, inner = s.shape(max_rank=1), s.size()
    left = s.pick((*s.broadcastable(lead), s.size(), inner), (inner,))
    right = s.pick((*s.broadcastable(lead), inner, s.size()), (inner,))
    return call(), s.array(left), s.array(right)


@case("tensordot linalg.tensordot", "fci")
def _(s, call):
    shared, rows, columns = s.shape(max_rank=2), s.shape(max_rank=1), s.shape(max_rank=1)
    if s.flag():
        axes = list(range(len(shared))), list(range(-1, -len(shared) - 1, -1))
        return call(axes=axes), s.array(shared + rows), s.array(columns + shared[::-1])
    return call(axes=len(shared)), s.array(rows + shared), s.array(shared + columns)


@case("vecdot linalg.vecdot")
def _(s, call):
    lead, size = s.shape(max_rank=1), s.size()
    if s.flag():
        return call(axis=-1 - len(lead)), s.array((size, *lead)), s.array((2, size, *lead))
    return call(), s.array((*s.broadcastable(lead), size)), s.array((*lead, size))


case("linalg.outer", "fci")(lambda s, call: (call(), s.array((s.size(),)), s.array((s.size(),))))
case("linalg.inv linalg.slogdet", "fc")(lambda s, call: (call(), s.matrices()))


@case("linalg.solve", "fc")
def _(s, call):
    a = s.matrices()
    size = a.shape[-1]
    return call(), a, s.array(s.pick((size,), (size, s.size()), (2, *(1,) * (a.ndim - 2), size, 1)))


@case("astype asarray")
def _(s, call):
    x = s.any_array()
    # Unsigned targets are left out: a negative float has no defined one.
    targets = [name for name in s.dtypes if name[0] != "u" and (x.dtype.kind != "c" or name[0] in "cb")]
    dtype = np.dtype(s.pick(*targets[1:], targets[0]))
    return call(dtype) if call.name == "astype" else call(dtype=dtype, copy=True), x


case("zeros_like ones_like empty_like")(lambda s, call: (call(), s.any_array()))
case("full_like")(lambda s, call: (call(), s.any_array(), s.array(())))


@case("full")
def _(s, call):
    shape = s.shape()
    return lambda xp, value: xp.full(shape, value), s.array(())


@case("linspace", "fc")
def _(s, call):
    return call(s.pick(4, 1, 0), endpoint=not s.flag()), s.array(()), s.array(())


case("zeros ones empty")(lambda s, call: (call(s.shape(), dtype=np.dtype(s.dtype)),))
case("eye")(lambda s, call: (call(s.size(), s.size(), k=s.pick(0, 1, -1), dtype=np.dtype(s.dtype)),))


@case("arange", "fi")
def _(s, call):
    fractions = [(0.5, 2, 0.25)] if s.dtype[0] == "f" else []
    return (call(*s.pick((7, -2, -3), (4,), (3, 1), *fractions), dtype=np.dtype(s.dtype)),)


CREATION = {"zeros", "ones", "empty", "eye", "arange"}
DIFFERENTIABLE = [name for name, (kinds, _) in CASES.items() if "f" in kinds and name not in CREATION]
