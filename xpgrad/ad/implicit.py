"""Derivatives of a root or a fixed point, from the equation that it satisfies and not from its solver.

Each derivative is the root of a linear equation, and is differentiated in the same way.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpgrad.ad import forward, tape
from xpgrad.ad.finite_diff import widened
from xpgrad.ad.linear_solvers import solve_linear
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import masks, trees
from xpgrad.core import primitives as ops
from xpgrad.core.bodies import placed, record_call
from xpgrad.core.boundary import Results, backend_among
from xpgrad.core.callback import callback
from xpgrad.core.custom_call import Backward, Rules, custom_call
from xpgrad.core.frames import Frame, current_frame
from xpgrad.core.handle import Handle
from xpgrad.core.operands import array_value, cast, is_plain_array
from xpgrad.core.primitive import NOTHING, VALUE
from xpgrad.core.values import Value, dtype_of, is_inexact, placement, spec_of
from xpgrad.errors import ArgumentTypeError, MutationError, ShapeError

Values: TypeAlias = list[Value]
# Solves `apply(x) = b`.
LinearSolver: TypeAlias = Callable[[Callable[[Values], Values], Values], Values]


class _Equation(NamedTuple):
    """`residual([*unknowns, *operands])` is 0. There are `count` unknowns, and residuals like them."""

    residual: Callable[[Values], Values]
    count: int  # type: ignore[assignment]
    linear_solver: LinearSolver

    def pushed(self, point: Values, tangents: Sequence[Any]) -> Values:
        outputs, found = forward.push(
            self.residual, point, [*tangents, *[None] * (len(point) - len(tangents))]
        )
        return masks.filled(found, outputs)

    def pulled(self, point: Values, weights: Values, needs: Sequence[int]) -> Values:
        found = tape.record(self.residual, point, needs)[1](list(map(ops.conjugate, weights)), consume=True)
        return [None if t is None else ops.conjugate(masks.dense(t)) for t in found]

    def pulled_to_unknowns(self, point: Values, weights: Values) -> Values:
        needs = [VALUE] * self.count + [NOTHING] * (len(point) - self.count)
        return masks.filled(self.pulled(point, weights, needs)[: self.count], point)

    def cancelling(self, apply: Callable[[Values, Values], Values], point: Values, b: Values) -> Values:
        """The `d` for which `apply(point, d) + b` is 0."""
        count = self.count

        def residual(values: Values) -> Values:
            d, b, point = values[:count], values[count : 2 * count], values[2 * count :]
            return list(map(ops.add, apply(point, d), b))

        fixed = functools.partial(apply, _stopped(point))
        found = self.linear_solver(fixed, list(map(ops.negative, _stopped(b))))
        return self._replace(residual=residual).attached([*_stopped(found), *b, *point])

    def attached(self, values: Sequence[Value]) -> Values:
        """The unknowns in `values`, which solve the equation, with the derivatives that this implies."""
        rules = Rules("a root", len(values), lambda own: list(own[: self.count]), self._forward, self._push)
        return custom_call(*values, rules=rules, body=None)  # type: ignore[no-any-return]

    def _push(self, values: Sequence[Value], tangents: Sequence[Any]) -> tuple[Values, Values]:
        point = [*self.attached(values), *values[self.count :]]
        moved = self.pushed(point, [*[None] * self.count, *tangents[self.count :]])
        return point[: self.count], self.cancelling(self.pushed, point, moved)

    def _forward(self, values: Sequence[Value]) -> tuple[Values, Values, Backward]:
        def backward(point: Sequence[Value], cotangents: Sequence[Value]) -> Values:
            weights = self.cancelling(self.pulled_to_unknowns, list(point), list(cotangents))
            needs = [VALUE if n >= self.count and is_inexact(x) else NOTHING for n, x in enumerate(point)]
            return self.pulled(list(point), weights, needs)

        root = self.attached(values)
        return root, [*root, *values[self.count :]], backward


def _stopped(values: Sequence[Value]) -> Values:
    return [ops.stop_gradient(value) if is_inexact(value) else value for value in values]


def _as_one_real_vector(apply: Callable[[Values], Values], b: Values) -> Values:
    dtype = np.result_type(np.float32, *(ops.real_dtype(dtype_of(part)) for part in b))

    def joined(values: Values) -> Value:
        parts = [p for v in values for p in ([ops.real(v), ops.imag(v)] if dtype_of(v).kind == "c" else [v])]
        return ops.concat(
            *[ops.reshaped(ops.convert(placed(p), dtype), (math.prod(p.shape),)) for p in parts], axis=0
        )

    def split(vector: Value) -> Values:
        values, start = [], 0
        for like in b:
            size, parts = math.prod(like.shape), []
            for _ in range(2 if dtype_of(like).kind == "c" else 1):
                part = ops.reshaped(ops.slice_axis(vector, 0, range(start, start + size)), like.shape)
                parts.append(ops.convert(part, dtype_of(like)))
                start += size
            values.append(parts[0] if len(parts) == 1 else ops.add(parts[0], ops.multiply(parts[1], 1j)))
        return values

    return split(solve_linear(lambda vector: joined(apply(split(vector))), joined(b)))


class _Unknowns:
    """Moves between the users' tree of unknowns and values with its shapes, dtypes and backends."""

    def __init__(self, guess: Any) -> None:
        leaves, self.structure = trees.flatten(guess)
        values = [placed(array_value(leaf)) for leaf in leaves]
        values = [
            v if is_inexact(v) else ops.convert(v, (placement(v) or NUMPY).default_dtype("f")) for v in values
        ]
        frame = current_frame()
        self.guess = _stopped(values if frame is None or frame.rerun is None else list(map(widened, values)))

    def tree(self, values: Sequence[Value]) -> Any:
        return self.structure.unflatten(map(Handle, values))

    def values(self, tree: Any, what: str) -> Values:
        found = []
        for part, like in zip(trees.flatten_like(self.structure, tree, what), self.guess):
            value, backend = cast(part, dtype_of(like)), placement(like) or NUMPY
            if isinstance(part, np.ndarray) and backend is not NUMPY:
                value = backend.from_numpy(np.asarray(part, dtype_of(like)))
            # SciPy's solvers hand a scalar back as a vector of one.
            if tuple(value.shape) != tuple(like.shape) and (like.shape or tuple(value.shape) != (1,)):
                raise ShapeError(f"{what} is {spec_of(value)}, but the initial guess is {spec_of(like)}.")
            found.append(ops.spread(ops.reshaped(value, like.shape), tuple(like.shape), backend))
        return found

    def solved(
        self,
        solver: Any,
        function: Callable[[Values, Values], Values],
        operands: Values,
        start: Values,
        on_host: bool,
    ) -> Values:
        """`solver(f, start)`, where `f(x)` is `function(x, operands)` on trees."""

        def run(operands: Values, start: Any, give: Callable[[Values], Any]) -> Any:
            return solver(lambda x: give(function(self.values(x, "What the solver passed"), operands)), start)

        if not on_host:
            return self.values(run(operands, self.tree(start), self.tree), "The solver's result")
        backends = list(map(placement, operands))

        def to_host(values: Values) -> Any:
            return self.structure.unflatten((placement(value) or NUMPY).to_numpy(value) for value in values)

        def host(arrays: Values, start: Any) -> Any:
            moved = [
                array[()] if own is None else own.from_numpy(array) for array, own in zip(arrays, backends)
            ]
            return to_host(self.values(run(moved, start, to_host), "The solver's result"))

        guess = self.tree(start)
        return self.values(
            callback(host, list(map(Handle, operands)), guess, out_like=guess), "The solver's result"
        )


def _solution(f: Any, guess: Any, solve: Any, tangent_solve: Any, on_host: bool, *, fixed_point: bool) -> Any:
    if not callable(f) or not callable(solve):
        raise ArgumentTypeError("Give a function, an initial guess, then a solver: solve(function, guess).")
    leaves = trees.flatten(guess)[0]
    with Frame(backend_among(leaves)):
        unknowns = _Unknowns(guess)
        count, arguments = len(unknowns.guess), list(map(Handle, unknowns.guess))

        def flat(*parts: Handle) -> list[Handle]:
            return list(
                map(Handle, unknowns.values(f(unknowns.structure.unflatten(parts)), "The function's result"))
            )

        call = record_call(flat, arguments, {}, "the function of a root or fixed point", runs_once=False)
        if call.cells:
            raise MutationError(
                "The function of a root or fixed point cannot write cells or draw random numbers."
            )
        first = call.first_argument
        operands = [*call.operands[:first], *call.operands[first + count :]]

        def function(x: Values, operands: Values) -> Values:
            return call.graph.run([*operands[:first], *x, *operands[first:]])[:count]

        def residual(values: Values) -> Values:
            found = function(values[:count], values[count:])
            return list(map(ops.subtract, found, values)) if fixed_point else found

        def linear_solver(apply: Callable[[Values], Values], b: Values) -> Values:
            with Frame(placement(b[0])):
                return unknowns.solved(tangent_solve, lambda x, _: apply(x), [], b, False)

        found = unknowns.solved(solve, function, _stopped(operands), unknowns.guess, on_host)
        equation = _Equation(residual, count, _as_one_real_vector if tangent_solve is None else linear_solver)
        values = equation.attached([*_stopped(found), *operands])
    return unknowns.structure.unflatten(map(Results(filter(is_plain_array, leaves)).give, values))


def custom_root(
    f: Callable[[Any], Any],
    initial_guess: Any,
    solve: Callable[[Any, Any], Any],
    tangent_solve: Callable[[Any, Any], Any] | None = None,
    *,
    on_host: bool = False,
) -> Any:
    """`solve(f, initial_guess)`, an `x` with `f(x) = 0`, differentiable in all that `f` closes over.

    The solver is never differentiated, so it may be any code. With `on_host` it runs as a `callback` on NumPy
    arrays, which lets outside code work under `jit` and `vmap` and on devices. `tangent_solve(g, y)` returns
    the `x` with `g(x) = y`, where `g` is the Jacobian of `f` or its transpose.
    """
    return _solution(f, initial_guess, solve, tangent_solve, on_host, fixed_point=False)


def custom_fixed_point(
    f: Callable[[Any], Any],
    initial_guess: Any,
    solve: Callable[[Any, Any], Any],
    tangent_solve: Callable[[Any, Any], Any] | None = None,
    *,
    on_host: bool = False,
) -> Any:
    """As `custom_root`, for an `x` with `f(x) = x`. The `g` of `tangent_solve` belongs to `f(x) - x`."""
    return _solution(f, initial_guess, solve, tangent_solve, on_host, fixed_point=True)
