"""Drawing examples of the cases, and posing them as functions to differentiate."""

import copy
import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import xpgrad as xg
from tests.ad.cases import (
    ONLY_ON_HANDLES,
    REFERENCE,
    draw_case,
)
from tests.ad.checks import (
    is_inexact,
    is_single,
    parts,
)
from xpgrad import xp

# How many times fewer examples a backend gets, since each of its ops costs more.
SLOWDOWN = {"numpy": 1, "strict": 3}


def floats(name):
    return name[0] in "fc"


def double(name):
    return name in ("float64", "complex128")


def single(name):
    return name in ("float32", "complex64")


def examples(backend, check, share):
    """`check(draw)` on as many examples as the backend's speed allows. The first needs no Hypothesis."""
    count = round(settings().max_examples * share / SLOWDOWN.get(backend, 5))
    if count <= 1:
        check(None)
        return

    @settings(max_examples=count)
    @given(st.data())
    def drawn(data):
        check(data.draw)

    drawn()


def precision(*arrays):
    return 1e-5 if is_single(*arrays) else 1e-12


def run(name, f, *arrays):
    if name in ONLY_ON_HANDLES:
        return xg.vjp(lambda: f(xp, *map(xp.asarray, arrays)))[0]
    return f(xp, *arrays)


class Problem:
    """A case as a function of its floating-point arrays alone, giving its floating-point results."""

    def __init__(self, draw, name, backend, dtypes=floats):
        self.f, self.arrays, source = draw_case(draw, name, dtypes)
        self.moved = xg.to(self.arrays, backend)
        self.point = list(filter(is_inexact, self.arrays))
        results = parts(self.f(REFERENCE, *self.arrays))
        self.kept = list(map(is_inexact, results))
        self.outputs = list(filter(is_inexact, results))
        self.direction = [source.array(x.shape, dtype=x.dtype) for x in self.point]
        self.weights = [source.array(np.shape(y), dtype=y.dtype) for y in self.outputs]
        self.moved_weights = xg.to(self.weights, backend)
        self.single = is_single(*self.point, *self.outputs)

    def on(self, backend):
        other = copy.copy(self)
        other.moved, other.moved_weights = xg.to((self.arrays, self.weights), backend)
        return other

    def _on_floats(self, namespace, arrays):
        # A closure that does not hold `self`, through which `jit` would search every case.
        f, floating, kept = self.f, list(map(is_inexact, self.arrays)), self.kept

        def function(*point):
            point = iter(point)
            inputs = [next(point) if flag else namespace.asarray(x) for x, flag in zip(arrays, floating)]
            return list(itertools.compress(parts(f(namespace, *inputs)), kept))

        return function

    @property
    def function(self):
        return self._on_floats(xp, self.moved)

    @property
    def reference(self):
        return self._on_floats(REFERENCE, self.arrays)
