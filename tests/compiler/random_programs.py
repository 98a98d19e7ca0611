"""Seeded random array programs, which run on plain NumPy and on `xp` alike.

Every value is a whole number small enough for float32, so no order of operations changes a result
and both sides take the same branches. Choices depend on the seed and on shapes, never on values.
"""

import math
from typing import Any, NamedTuple

import numpy as np

import xpgrad as xg

SIZES = [1, 1, 2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 12, 16, 17, 31, 33, 64, 70, 130]
DTYPES = ["float32", "float32", "float64", "float64", "int64", "int32", "int8"]
MOST_ELEMENTS = 20_000
EXACT = 2**24
SMALL = 4


class Value(NamedTuple):
    array: Any
    bound: int

    @property
    def shape(self):
        return tuple(self.array.shape)


class PlainNumPy:
    xp = np

    @staticmethod
    def scan(step, carry, xs, reverse, stacked_like):
        rows = [None] * len(xs)
        for number in range(len(xs))[:: -1 if reverse else 1]:
            carry, rows[number] = step(carry, xs[number])
        return carry, np.stack(rows) if rows else np.zeros((0, *stacked_like.shape), stacked_like.dtype)

    @staticmethod
    def segment_sum(values, ids, count):
        totals = np.zeros((count, *values.shape[1:]), values.dtype)
        np.add.at(totals, ids, values)
        return totals


class Xpgrad:
    xp = xg.xp
    segment_sum = staticmethod(xg.segment_sum)

    @staticmethod
    def scan(step, carry, xs, reverse, stacked_like):
        return xg.scan(step, carry, xs, reverse=reverse)


class Program:
    def __init__(self, library, seed, values, depth=0):
        self.library, self.xp = library, library.xp
        self.rng = np.random.default_rng(seed)
        self.values = list(values)
        self.depth = depth

    def run(self, length):
        rules = [self.arithmetic] * 4 + [self.sliced, self.reshaped, self.reduced, self.written] * 2
        rules += [self.unary, self.chosen, self.cast, self.permuted, self.broadcast, self.gathered]
        rules += [self.scattered, self.joined, self.rolled, self.product, self.through_library]
        rules += [self.scanned] * (self.depth < 2)
        for _ in range(length):
            made = self.one_of(rules)(self.pick())
            if made is not None and math.prod(made.shape) <= MOST_ELEMENTS:
                self.values.append(made)
        return self

    # Choices

    def below(self, count):
        return int(self.rng.integers(count))

    def one_of(self, options):
        return options[self.below(len(options))]

    def pick(self):
        return self.one_of(self.values[-2:] if self.below(3) else self.values)

    def span(self, size):
        step = self.one_of([1, 1, 1, -1, 2, -2, 3])
        if size == 0 or self.below(3) == 0:
            return slice(None, None, step)
        low, high = sorted([self.below(size), self.below(size)])
        if step > 0:
            return slice(low, high + (self.below(20) > 0), step)
        return slice(high, low - 1 if low else None, step)

    def region(self, shape):
        return (*(self.below(n) if n and self.below(5) == 0 else self.span(n) for n in shape), ...)

    def ids(self, size, shape, *, negative=True):
        ids = self.rng.integers(-size * negative, size, shape)
        return self.xp.asarray(ids.astype(self.one_of(["int64", "int32"])))

    def within(self, x, bound):
        if x.bound <= bound:
            return x
        return Value(self.xp.clip(x.array, -SMALL, SMALL), SMALL)

    def fitted(self, shape, dtype, *, exactly=False):
        """An earlier value, or else a constant, that broadcasts to `shape`."""
        xp, shape = self.xp, tuple(shape)

        def broadcasts(own):
            return len(own) <= len(shape) and all(a in (1, b) for a, b in zip(own[::-1], shape[::-1]))

        size = math.prod(shape)
        options = [v for v in self.values if broadcasts(v.shape) or math.prod(v.shape) >= size]
        if options and self.below(5):
            array, bound = self.within(self.one_of(options[-4:]), 100)
            if not broadcasts(array.shape):
                array = xp.reshape(xp.reshape(array, (math.prod(array.shape),))[:size], shape)
        else:
            own = [n if self.below(3) else 1 for n in shape]
            array, bound = xp.asarray(self.rng.integers(-SMALL, SMALL + 1, own)), SMALL
        array = xp.astype(array, dtype)
        return Value(xp.broadcast_to(array, shape) if exactly else array, bound)

    # Rules. Each gives a new value, or None where it does not apply.

    def arithmetic(self, x):
        x, y = self.within(x, 1000), self.fitted(x.shape, x.array.dtype)
        name = self.one_of(["add", "subtract", "multiply", "maximum", "minimum"])
        bound = x.bound * y.bound if name == "multiply" else x.bound + y.bound
        return Value(getattr(self.xp, name)(*[x.array, y.array][:: self.one_of([1, -1])]), bound)

    def unary(self, x):
        xp, (a, bound) = self.xp, self.within(x, 1000)
        options = [lambda: -a, lambda: xp.abs(a), lambda: a**2, lambda: a * 1, lambda: 2 - a, lambda: a * 0]
        options.append(lambda: a + xp.ones_like(a))
        if a.ndim and a.shape[-1] < 100:
            options.append(lambda: a + xp.astype(xp.arange(a.shape[-1]), a.dtype))
        if a.dtype.kind == "f":
            options += [lambda: a * xp.round(3 * xp.tanh(a))] * 3
        return Value(self.one_of(options)(), bound**2 + 3 * bound + 100)

    def chosen(self, x):
        other, limit = (self.fitted(x.shape, x.array.dtype) for _ in range(2))
        mask = x.array < limit.array
        if mask.ndim and self.below(2):
            mask = self.one_of([self.xp.any, self.xp.all])(mask, axis=self.below(mask.ndim), keepdims=True)
        return Value(self.xp.where(mask, x.array, other.array), max(x.bound, other.bound))

    def cast(self, x):
        array, bound = self.within(x, 100)
        return Value(self.xp.astype(array, np.dtype(self.one_of(DTYPES))), bound)

    def sliced(self, x):
        return x._replace(array=x.array[self.region(x.shape)])

    def permuted(self, x):
        return x._replace(array=self.xp.permute_dims(x.array, self.rng.permutation(len(x.shape)).tolist()))

    def reshaped(self, x):
        shape = list(x.shape)
        axis = self.below(len(shape) + 1)
        size = math.prod(shape[axis : (end := axis + self.one_of([1, 1, 2, 3]))])
        factor = self.one_of([n for n in range(1, 40) if size % n == 0])
        shape[axis:end] = [factor, size // factor] if len(shape) < 4 and self.below(3) else [size]
        return x._replace(array=self.xp.reshape(x.array, tuple(shape)))

    def broadcast(self, x):
        shape = [self.one_of(SIZES[:14]) if n == 1 else n for n in [1] * (len(x.shape) < 3) + [*x.shape]]
        return x._replace(array=self.xp.broadcast_to(x.array, tuple(shape)))

    def reduced(self, x):
        xp, axes = self.xp, tuple(axis for axis in range(len(x.shape)) if self.below(2))
        terms = math.prod(x.shape[axis] for axis in axes)
        name = self.one_of(["sum", "sum", "sum", "prod", *["max", "min"] * (terms > 0)])
        array, bound = self.within(x, EXACT // max(terms, 1))
        if name == "prod":
            array, bound = xp.clip(array, -1, 1), 1
        total = getattr(xp, name)(array, axis=axes, keepdims=bool(self.below(2)))
        return Value(total, bound * max(terms, 1) if name == "sum" else bound)

    def gathered(self, x):
        if not x.shape or x.shape[axis := self.below(len(x.shape))] == 0:
            return None
        shape = self.one_of([(), (1,), (3,), (19,), (2, 5), (0,)] if len(x.shape) < 4 else [(3,)])
        return x._replace(array=x.array[(*[slice(None)] * axis, self.ids(x.shape[axis], shape), ...)])

    def scattered(self, x):
        if not x.shape:
            return None
        array, bound = self.within(x, EXACT // max(x.shape[0], 1))
        count = self.one_of(SIZES[:14])
        ids = self.ids(count, x.shape[:1], negative=False)
        return Value(self.library.segment_sum(array, ids, count), bound * max(x.shape[0], 1))

    def written(self, x):
        array, bound = self.within(x, 1000)
        if not x.shape:
            return None
        array, at = self.xp.asarray(array, copy=True), self.region(x.shape)
        if x.shape[0] and self.below(4) == 0:
            at = (self.ids(x.shape[0], (self.one_of([1, 4]),)), ...)
        new = self.fitted(array[at].shape, array.dtype)
        if self.below(2):
            array[at] = new.array
        else:
            array[at] += new.array
        return Value(array, bound + new.bound)

    def joined(self, x):
        if not x.shape:
            return None
        axis, parts = self.below(len(x.shape)), [x]
        for _ in range(self.one_of([1, 1, 2])):
            shape = (*x.shape[:axis], self.one_of([0, 1, 3, x.shape[axis]]), *x.shape[axis + 1 :])
            parts.insert(self.below(2), self.fitted(shape, x.array.dtype, exactly=True))
        return Value(self.xp.concat([p.array for p in parts], axis=axis), max(p.bound for p in parts))

    def rolled(self, x):
        if not x.shape:
            return None
        return x._replace(array=self.xp.roll(x.array, self.below(9) - 4, axis=self.below(len(x.shape))))

    def product(self, x):
        if not x.shape or x.shape[-1] > 1000:
            return None
        stack = x.shape[:-2] if self.below(2) else ()
        y = self.fitted((*stack, x.shape[-1], self.one_of(SIZES)), x.array.dtype, exactly=True)
        x = self.within(x, 100)
        return Value(x.array @ y.array, x.bound * y.bound * max(x.shape[-1], 1))

    def through_library(self, x):
        xp, (array, bound) = self.xp, self.within(x, 100)
        if x.shape and self.below(2):
            axis = self.below(len(x.shape))
            return Value(xp.cumulative_sum(array, axis=axis), bound * max(x.shape[axis], 1))
        odd = Value(xp.astype(array, np.dtype(self.one_of(["float16", "complex64", "complex128"]))), bound)
        moved = self.one_of([self.sliced, self.gathered, self.rolled, self.permuted])(odd) or odd
        return Value(xp.astype(xp.real(moved.array + 1), array.dtype), bound + 1)

    def scanned(self, x):
        xp, seed, length = self.xp, self.below(2**32), self.one_of([0, 1, 2, 3, 4, 5])
        first = self.within(x, 100)
        second = self.fitted(x.shape, x.array.dtype, exactly=True) if self.below(4) else first
        xs = self.fitted((length, *x.shape[self.below(2) :]), x.array.dtype, exactly=True)
        captured = [self.pick(), self.pick()]

        def step(carry, row):
            given = [Value(array, 100) for array in (row, *carry)]
            body = Program(self.library, seed, [*captured, *given], self.depth + 1)
            body.run(body.one_of([1, 3, 6]))
            a, b, c = (body.fitted(x.shape, x.array.dtype, exactly=True).array for _ in range(3))
            old, other = carry
            if x.shape and body.below(3) == 0:
                a = xp.asarray(old, copy=True)
                for at in [body.region(x.shape) for _ in range(body.one_of([1, 2]))]:
                    a[at] = body.fitted(a[at].shape, a.dtype).array
            new = body.one_of([(a, b), (a, b), (other, old), (old, a), (a, old), (a, a), (other, a)])
            return new, body.one_of([c, c, a, old])

        init, reverse = (first.array, second.array), self.below(2) == 0
        carry, stacked = self.library.scan(step, init, xs.array, reverse, first.array)
        self.values += [Value(array, 100) for array in carry if self.below(2)]
        return Value(self.one_of([*carry, stacked, stacked, xp.flip(stacked, axis=0)]), 100)


def random_inputs(seed, batch=()):
    """Three arrays, of which the first is floating-point and some are not contiguous."""
    rng = np.random.default_rng([seed, 1])
    arrays = []
    for dtypes in (DTYPES[:4], DTYPES, DTYPES):
        shape = rng.choice(SIZES, rng.choice([0, 1, 1, 2, 2, 2, 3, 3]))
        while shape.prod() > MOST_ELEMENTS:
            shape = shape[1:]
        array = np.asarray(rng.integers(-SMALL, SMALL + 1, (*batch, *shape)), rng.choice(dtypes))
        arrays.append(np.asarray(array, order="F") if rng.integers(4) == 0 else array)
    return arrays


def random_function(seed, library):
    """A function of `random_inputs(seed)`. Its outputs may repeat, and may be inputs."""

    def f(*arrays):
        program = Program(library, seed, [Value(array, SMALL) for array in arrays[::-1]])
        program.run(program.one_of([3, 6, 12, 24]))
        chosen = [program.one_of(program.values) for _ in range(program.below(5))]
        return [value.array for value in (program.values[-1], *chosen)]

    return f
