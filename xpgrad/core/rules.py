"""Families of primitives. Each builds both derivative modes from one short statement."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np

from xpgrad.backends import numpy_loops
from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_loops import LARGE
from xpgrad.core import masks
from xpgrad.core import primitives as ops
from xpgrad.core.primitive import VALUE_AND_MASK, Primitive, Pullback
from xpgrad.core.values import (
    HOST_SCALARS,
    ON_HOST,
    PYTHON_SCALARS,
    Params,
    Shape,
    Spec,
    Trace,
    Tracer,
    Value,
    dtype_of,
    is_inexact,
    placement,
    spec_of,
)
from xpgrad.errors import ShapeError

Rule: TypeAlias = Callable[..., Any]

_ARITHMETIC = {"add", "subtract", "multiply", "divide"}


def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape == result or not shape:
            continue
        sizes = list(itertools.zip_longest(reversed(result), reversed(shape), fillvalue=1))
        if any(a != b and a != 1 and b != 1 for a, b in sizes):
            listed = " and ".join(map(str, shapes))
            raise ShapeError(f"{name}: shapes {listed} cannot be broadcast together.")
        result = tuple(b if a == 1 else a for a, b in reversed(sizes))
    return result


def kept_by(rule: Rule, operands: str) -> Callable[[tuple[Value, ...]], tuple[Value, ...]]:
    """Selects from (*args, out) the values that a rule's parameters name. Nothing else is kept alive."""
    names, code = [*operands, "out"], rule.__code__
    positions = [names.index(name) for name in code.co_varnames[1 : code.co_argcount]]
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def align_batched(args: Sequence[Value], batched: Sequence[bool]) -> list[Value]:
    """Pad batched operands so that broadcasting leaves their first axis first."""
    ranks = [len(getattr(arg, "shape", ())) - flag for arg, flag in zip(args, batched)]
    return [
        ops.reshaped(arg, (arg.shape[0], *(1,) * (max(ranks) - rank), *arg.shape[1:])) if flag else arg
        for arg, flag, rank in zip(args, batched, ranks)
    ]


def same(t: Value) -> Value:
    return t


class Partial:
    """One elementwise partial. `keeps` picks what `rule` takes after `t`."""

    __slots__ = ("is_identity", "keeps", "on_numpy", "rule")

    def __init__(self, rule: Rule, operands: str) -> None:
        self.rule = rule
        self.is_identity = rule is same
        self.keeps = kept_by(rule, operands)
        self.on_numpy: Rule = self._specialise

    def _specialise(self, *args: Value) -> Any:
        # The same code with each op's name bound straight to its ufunc, which skips dispatch.
        names = self.rule.__globals__
        direct = {name: op.on_numpy for name, op in names.items() if isinstance(op, Elementwise)}
        self.on_numpy = FunctionType(self.rule.__code__, names | direct, closure=self.rule.__closure__)
        return self.on_numpy(*args)


class Elementwise(Primitive):
    """An op whose operands share one dtype and broadcast. A rule may pass a Python scalar beside an array.

    Each partial is `lambda t, <x, y, out as needed>: t * slope`, and serves both modes; None is no
    derivative. A partial that discards returns a `Masked`.
    """

    passes_masks = True
    operands = "cxy"

    def __init__(
        self,
        name: str,
        *partials: Rule | None,
        result: Callable[[DType], DType] | None = None,
        impl: Callable[..., Any] | None = None,
        on_numpy: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(name, impl=impl or self._standard, shape=self._shape, batch=self._batch)
        self.partials = [None if rule is None else Partial(rule, self.operands) for rule in partials]
        self.differentiable = any(partials)
        self.result = result
        self.on_numpy: Callable[..., Any] = on_numpy or (self._evaluate if impl else getattr(np, name))

    def _evaluate(self, *args: Value) -> Value:
        return self.evaluate(args, {})

    def _standard(self, backend: Backend, *args: Value) -> Value:
        return backend.function(self.name)(*args)

    def operand_dtype(self, args: Sequence[Value]) -> DType:
        return dtype_of(args[-1] if type(args[-1]) not in PYTHON_SCALARS else args[-2])

    def _shape(self, *args: Value) -> Spec:
        dtype = self.operand_dtype(args)
        shape = broadcast_shapes(self.name, *[getattr(arg, "shape", ()) for arg in args])
        return Spec(shape, self.result(dtype) if self.result else dtype)

    def _batch(self, args: Sequence[Value], batched: Sequence[bool], size: int) -> Value:
        return self(*align_batched(args, batched))

    def evaluate(self, args: Sequence[Value], params: Params) -> Value:
        self._shape(*args)
        return super().evaluate(args, params)

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        out = self(*args)
        if not is_inexact(out):
            return out, None
        values, total = (*args, out), None
        with np.errstate(all="ignore"):
            for t, stated in zip(tangents, self.partials):
                if t is not None and stated is not None:
                    partial, kept = stated.rule, stated.keeps(values)
                    term = masks.through(partial, t, kept) if type(t) is masks.Masked else partial(t, *kept)
                    total = masks.plus(total, masks.project(term, dtype_of(out)))
        return out, None if total is None else masks.expand(total, out)


class Unary(Elementwise):
    operands = "x"

    def __call__(self, x: Value) -> Value:
        if type(x) in ON_HOST:
            return self.on_numpy(x)
        if not isinstance(x, Tracer):
            return self.evaluate((x,), {})
        trace = x.trace
        if not trace.alive:
            raise trace.leak()
        return trace.unary(self, x)


class Binary(Elementwise):
    operands = "xy"

    def __call__(self, x: Value, y: Value) -> Value:
        if type(x) in ON_HOST and type(y) in ON_HOST:
            try:
                if type(x) is type(y) is np.ndarray and x.size + y.size > LARGE and self.name in _ARITHMETIC:
                    return numpy_loops.arithmetic(self.on_numpy, x, y)
                return self.on_numpy(x, y)
            except ValueError:
                self._shape(x, y)
                raise
        if isinstance(x, Tracer):
            trace = x.trace
            if isinstance(y, Tracer) and y.trace.id > trace.id:
                trace = y.trace
        elif isinstance(y, Tracer):
            trace = y.trace
        else:
            return self.evaluate((x, y), {})
        if not trace.alive:
            raise trace.leak()
        return trace.binary(self, x, y)

    def place_scalars(self, backend: Backend, args: Sequence[Value]) -> Sequence[Value]:
        # A Python scalar travels with the launch; a 0-d array would be a transfer.
        return [arg.item() if type(arg) in HOST_SCALARS else arg for arg in args]


class Rearranging(Primitive):
    """An op that moves or adds the elements of its first `arity` operands (None: all); the rest are indices.

    On booleans these ops add by `or`, so the same rules carry masks.
    """

    differentiable = True
    passes_masks = True

    def __init__(self, name: str, *, arity: int | None = 1, **record: Any) -> None:
        super().__init__(name, **record)
        self.arity = arity

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        linear = args[: self.arity]
        indices, pairs = args[len(linear) :], list(zip(tangents, linear))
        values = masks.filled(tangents, linear)
        with np.errstate(all="ignore"):
            tangent = self(*values, *indices, **params)
        if any(t is None or type(t) is masks.Masked for t, _ in pairs):
            live = self(*[masks.live_mask(t, arg) for t, arg in pairs], *indices, **params)
            tangent = masks.Masked(tangent, live, True)
        return self(*args, **params), tangent


class Linear(Rearranging):
    """`transpose(operands, **params)` gives one function per linear operand, so that only the wanted ones
    run. Of those operands it sees just the `Spec`.
    """

    def __init__(self, name: str, *, transpose: Rule, **record: Any) -> None:
        super().__init__(name, **record)
        self.transpose = transpose

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        specs = [spec_of(arg) for arg in args[: self.arity]]
        operands = [*specs, *args[len(specs) :]]

        def pullback(t: Any) -> list[Any]:
            value, was_masked = masks.dense(t), type(t) is masks.Masked
            results: list[Any] = []
            for_masks = None
            for need, rule in zip(needs, self.transpose(operands, **params)):
                result = rule(value) if need else None
                if need == VALUE_AND_MASK and was_masked:
                    for_masks = masks.live_mask(t, value) if for_masks is None else for_masks
                    result = masks.Masked(result, rule(for_masks), True)
                results.append(result)
            return results

        return self(*args, **params), pullback


class Reduction(Primitive):
    """A nonlinear reduction over `axes`, which stay with size 1.

    `slope(t, x, out, axes)` is `t` times each element's share in the result, and serves both modes.
    """

    differentiable = True
    passes_masks = True

    def __init__(self, name: str, *, slope: Rule, **record: Any) -> None:
        super().__init__(name, **record)
        self.slope = slope

    def _sloped(self, t: Any, *kept: Any) -> Any:
        return masks.through(self.slope, t, kept) if type(t) is masks.Masked else self.slope(t, *kept)

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        out = self(*args, **params)
        with np.errstate(all="ignore"):
            term = self._sloped(tangents[0], args[0], out, params["axes"])
            return out, masks.unbroadcast(term, out.shape, keep_mask=True)

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        out = self(*args, **params)
        return out, lambda t: [self._sloped(t, args[0], out, params["axes"])]


class Smooth(Primitive):
    """An op that states `push` and `pull` for each operand, held together by the adjoint identity.

    Rules name what they keep (`x`, `y`, `z`, `out`), as elementwise partials do, and take the op's
    parameters as keyword-only arguments. Masks stop here.
    """

    differentiable = True

    def __init__(
        self,
        name: str,
        *,
        push: Sequence[Rule],
        pull: Sequence[Rule],
        linear_in: tuple[int, ...] = (),
        **record: Any,
    ) -> None:
        super().__init__(name, **record)
        self.linear_in = linear_in
        operands = "xyz"[: len(push)]
        self.push = [(rule, kept_by(rule, operands)) for rule in push]
        self.pull = [(rule, kept_by(rule, operands)) for rule in pull]

    def jvp(
        self, trace: Trace, args: Sequence[Value], tangents: Sequence[Any], params: Params
    ) -> tuple[Any, Any]:
        out = self(*args, **params)
        values = (*args, out)
        with np.errstate(all="ignore"):
            terms = [
                rule(masks.dense(t), *select(values), **params)
                for t, (rule, select) in zip(tangents, self.push)
                if t is not None
            ]
            if self.multiple:
                return out, [_total(column) for column in zip(*terms)]
            return out, _total(terms)

    def vjp(
        self, trace: Trace, args: Sequence[Value], needs: Sequence[int], params: Params
    ) -> tuple[Any, Pullback]:
        out = self(*args, **params)
        values = (*args, out)
        wanted = [
            (rule, select(values), arg.shape) if need else None
            for need, arg, (rule, select) in zip(needs, args, self.pull)
        ]

        def pullback(t: Any) -> list[Any]:
            t = [masks.dense(part) for part in t] if self.multiple else masks.dense(t)
            return [entry and ops.sum_to(entry[0](t, *entry[1], **params), entry[2]) for entry in wanted]

        return out, pullback


def _total(terms: Sequence[Any]) -> Any:
    total = None
    for term in terms:
        total = masks.plus(total, term)
    return total


def with_batch_axis(args: Sequence[Value], batched: Sequence[bool], size: int) -> list[Value]:
    """Every operand batched, by repeating those that are not."""
    backend = placement(args[batched.index(True)])
    return [arg if flag else ops.spread(arg, (size, *arg.shape), backend) for arg, flag in zip(args, batched)]
