"""Holding xpgrad to a program's meaning. Each check raises `AssertionError` where they differ.

`f` is a program's function, and `example(k)` makes its arguments. `jit` compiles on the given backend.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import xpgrad as xg
from xpgrad.testing.programs.conditions import largest
from xpgrad.testing.programs.oracle import Function, on_numpy

_STEP = 1e-6


def _is_float(x: Any) -> bool:
    return bool(xg.xp.isdtype(x.dtype, "real floating"))


def _assert_close(what: str, found: Sequence[Any], expected: Sequence[Any], tolerance: float = 0) -> None:
    """`tolerance` is relative to the largest expected element, or to 1."""
    bound = tolerance * max([1, *map(largest, expected)]) if tolerance else 0
    for place, (own, wanted) in enumerate(zip(xg.to(list(found), "numpy"), expected, strict=True)):
        own, wanted = np.asarray(own), np.asarray(wanted)
        if (own.shape, own.dtype) != (wanted.shape, wanted.dtype):
            raise AssertionError(
                f"{what} {place} is {own.dtype}{own.shape}, not {wanted.dtype}{wanted.shape}"
            )
        with np.errstate(all="ignore"):
            close = np.abs(own - wanted) <= bound if bound else own == wanted
        if not close.all():
            np.testing.assert_allclose(own, wanted, 0, bound, err_msg=f"{what} {place}")


def _inner(first: Sequence[Any], second: Sequence[Any]) -> tuple[float, float]:
    """An inner product, and the size against which to judge its error."""
    terms = [np.multiply(a, b, dtype=np.float64) for a, b in zip(xg.to(list(first), "numpy"), second)]
    return sum(float(x.sum()) for x in terms), 1 + sum(float(np.abs(x).sum()) for x in terms)


def _random_like(arrays: Sequence[Any], seed: int) -> list[Any]:
    rng = np.random.default_rng(seed)
    return [np.asarray(rng.choice([-2, -1, 1, 2, 3], x.shape), x.dtype) for x in arrays]


def _eager(f: Function) -> Function:
    """`f` on handles, whose views and writes are xpgrad's on any backend."""
    return lambda *arrays: xg.vjp(
        lambda _: f(*map(xg.xp.asarray, arrays)), xg.xp.zeros((), device=arrays[0].device)
    )[0]


def _compiled(f: Function) -> Function:
    jitted = xg.jit(f)

    def call(*arrays: Any) -> Any:
        with warnings.catch_warnings(action="error", category=xg.EagerFallbackWarning):
            return jitted(*arrays)

    return call


@dataclass
class Checks:
    """`between_calls` runs before each call of compiled code."""

    f: Function
    example: Callable[[int], list[Any]]
    smooth: bool
    backend: str = "numpy"
    between_calls: Callable[[], None] = lambda: None

    def _moved(self, arrays: list[Any]) -> Any:
        # On NumPy they keep their strides.
        return arrays if self.backend == "numpy" else xg.to(arrays, self.backend)

    def _expected(self, number: int) -> list[Any]:
        return list(on_numpy(self.f)(*self.example(number)))

    @functools.cached_property
    def _rounding(self) -> float:
        """The error allowed to a result that is not exact."""
        is_single = not self.smooth or self.example(0)[0].dtype == np.float32
        return 2e-4 if is_single else 1e-11

    @property
    def _tolerance(self) -> float:
        return self._rounding if self.smooth else 0

    def _batch(self) -> tuple[list[Any], tuple[int | None, ...]]:
        """Three examples stacked, and the axes. An argument that is the same in all is not mapped."""
        columns = list(zip(*map(self.example, range(3))))
        axes = tuple(
            None if place and all(np.array_equal(x, xs[0]) for x in xs) else -(place % 2)
            for place, xs in enumerate(columns)
        )
        return [xs[0] if axis is None else np.stack(xs, axis) for xs, axis in zip(columns, axes)], axes

    @np.errstate(all="ignore")
    def values(self) -> None:
        """Results, eager and compiled, and what is written to the arguments."""
        found = _eager(self.f)(*self._moved(self.example(0)))
        _assert_close("eager output", found, self._expected(0), self._tolerance)
        compiled, calls = _compiled(self.f), []
        for number in range(2):
            self.between_calls()
            arguments = self._moved(self.example(number))
            calls.append((arguments, compiled(*arguments)))
        # Only now, in case the second call has reused what the first returned.
        for number, (arguments, found) in enumerate(calls):
            expected = on_numpy(self.f)(*(changed := self.example(number)))
            _assert_close("compiled output", found, expected, self._tolerance)
            _assert_close("argument", arguments, changed)

    @np.errstate(all="ignore")
    def batches(self) -> None:
        """`vmap`, eager and compiled, against a loop."""
        stacked, axes = self._batch()
        expected = [np.stack(rows) for rows in zip(*map(self._expected, range(3)))]
        mapped, arguments = xg.vmap(self.f, axes), self._moved(stacked)
        _assert_close("batched output", mapped(*arguments), expected, self._tolerance)
        self.between_calls()
        _assert_close("compiled batched output", _compiled(mapped)(*arguments), expected, self._tolerance)
        _assert_close("batched argument", arguments, self._batch()[0])

    @functools.cached_property
    def _weights(self) -> list[Any]:
        return _random_like([y for y in self._expected(0) if y.dtype.kind == "f"], 0)

    def _of_floats(self, arrays: Sequence[Any]) -> Function:
        """`f` as a function of its floats, giving its floats."""
        f = self.f

        def function(*point: Any) -> list[Any]:
            given = iter(point)
            arguments = [next(given) if _is_float(x) else xg.xp.asarray(x, copy=True) for x in arrays]
            return list(filter(_is_float, f(*arguments)))

        return function

    def _reverse(self) -> Function:
        """Gives the float results, and then the gradient of their weighted sum."""
        of_floats, weights = self._of_floats, self._moved(self._weights)

        def reverse(*arrays: Any) -> tuple[list[Any], list[Any]]:
            outputs, pullback = xg.vjp(of_floats(arrays), *filter(_is_float, arrays))
            return outputs, list(pullback(weights))

        return reverse

    def _assert_slope(self, what: str, slope: tuple[float, float], number: int, direction: list[Any]) -> None:
        """Against central differences of the oracle in double precision."""

        def loss(step: float) -> tuple[float, float]:
            point = [np.asarray(x + step * d.astype(float)) for x, d in zip(self.example(number), direction)]
            return _inner(on_numpy(self.f)(*point), self._weights)

        (up, size), (down, _) = loss(_STEP), loss(-_STEP)
        expected = (up - down) / (2 * _STEP)
        if not abs(slope[0] - expected) <= max(self._rounding, 1e-6) * slope[1] + 1e-14 * size / _STEP:
            raise AssertionError(f"{what} gives the slope {slope[0]}, and differences give {expected}")

    @np.errstate(all="ignore")
    def _derivatives(self, mode: str) -> None:
        """Each mode against the other and, if `f` is smooth, against differences. Then `mode`, compiled."""
        arrays, reverse = self._moved(self.example(0)), self._reverse()
        direction = _random_like(list(filter(_is_float, self.example(0))), 1)
        of_floats, tangents = self._of_floats, self._moved(direction)

        def forward(*arrays: Any) -> Any:
            return xg.jvp(of_floats(arrays), list(filter(_is_float, arrays)), tangents)

        expected = [y for y in self._expected(0) if y.dtype.kind == "f"]
        functions, eager = {"reverse": reverse, "forward": forward}, {}
        for name, function in functions.items():
            outputs, eager[name] = xg.to(function(*arrays), "numpy")
            _assert_close(f"output of {name} mode", outputs, expected, self._tolerance)
        pulled, pushed = _inner(eager["reverse"], direction), _inner(eager["forward"], self._weights)
        if not abs(pulled[0] - pushed[0]) <= self._rounding * (pulled[1] + pushed[1]):
            raise AssertionError(f"reverse mode gives the slope {pulled[0]}, and forward mode {pushed[0]}")
        if self.smooth:
            self._assert_slope("reverse mode", pulled, 0, direction)
        self.between_calls()
        outputs, slopes = _compiled(functions[mode])(*arrays)
        _assert_close(f"output of compiled {mode} mode", outputs, expected, self._tolerance)
        _assert_close(f"derivative of compiled {mode} mode", slopes, eager[mode], self._rounding)
        _assert_close("differentiated argument", arrays, self.example(0))

    def reverse_mode(self) -> None:
        self._derivatives("reverse")

    def forward_mode(self) -> None:
        self._derivatives("forward")

    @np.errstate(all="ignore")
    def batched_gradients(self) -> None:
        """Compiled `vmap` of reverse mode against a loop."""
        (stacked, axes), reverse = self._batch(), self._reverse()
        rows = [xg.to(reverse(*self._moved(self.example(number)))[1], "numpy") for number in range(3)]
        if self.smooth:
            direction = _random_like(rows[2], 1)
            self._assert_slope("reverse mode", _inner(rows[2], direction), 2, direction)
        self.between_calls()
        outputs, gradients = _compiled(xg.vmap(reverse, axes))(*self._moved(stacked))
        expected = [np.stack(ys) for ys in zip(*map(self._expected, range(3))) if ys[0].dtype.kind == "f"]
        _assert_close("batched output of reverse mode", outputs, expected, self._tolerance)
        _assert_close("batched gradient", gradients, [np.stack(xs) for xs in zip(*rows)], self._rounding)

    @np.errstate(all="ignore")
    def second_order(self) -> None:
        """Each mode over reverse mode, against differences of the gradient. `f` must be smooth."""
        reverse, point = self._reverse(), self.example(0)
        direction = _random_like(point, 1)

        def gradient(*arrays: Any) -> Any:
            return reverse(*arrays)[1]

        def widened(step: float) -> Any:
            arrays = [np.asarray(x + step * d.astype(float)) for x, d in zip(point, direction)]
            return xg.vjp(self.f, *arrays)[1](tuple(w.astype(float) for w in self._weights))

        # The largest gradient sets the noise of the differences.
        ups, downs = widened(_STEP), widened(-_STEP)
        expected = [np.asarray((a - b) / (2 * _STEP), x.dtype) for a, b, x in zip(ups, downs, point)]
        tolerance = max(self._rounding, 1e-6, 1e-14 / _STEP * max(map(largest, ups)))
        arrays, tangents = self._moved(point), self._moved(direction)
        _assert_close("forward over reverse", xg.jvp(gradient, arrays, tangents)[1], expected, tolerance)
        self.between_calls()
        twice = _compiled(lambda *arrays: xg.vjp(gradient, *arrays)[1](tangents))
        _assert_close("compiled reverse over reverse", twice(*arrays), expected, tolerance)
