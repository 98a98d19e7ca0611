"""Drawing and registering cases."""

import functools
import importlib
import itertools
import math

import numpy as np
from hypothesis import strategies as st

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
        return importlib.import_module("scipy.special") if name == "special" else getattr(np, name)

    empty, empty_like = staticmethod(np.zeros), staticmethod(np.zeros_like)

    def argsort(self, x, axis, descending):
        return np.argsort(-x.astype(float) if descending else x, axis=axis, stable=True)

    def sort(self, x, axis, descending):
        return np.flip(np.sort(x, axis), axis) if descending else np.sort(x, axis)

    def from_dlpack(self, x, copy):
        return np.array(x)

    # NumPy sorts the distinct values only when it is also asked for their indices.
    def unique_values(self, x):
        return np.unique_all(x).values

    def unique_counts(self, x):
        return np.unique_all(x)[::3]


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
            return functools.reduce(getattr, name.split("."), xp)(*arrays, *args, **options)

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


def reduction(names, kinds, least=0, **choices):
    @case(names, kinds)
    def build(s, call):
        x = s.any_array(least=least)
        options = {name: s.pick(*values) for name, values in choices.items()}
        return call(axis=s.axes(x.ndim), keepdims=s.flag(), **options), x
