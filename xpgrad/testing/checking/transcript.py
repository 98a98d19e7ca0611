"""A record of the ops that one call runs, from which any one of them, or a stretch, can be run again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpgrad.ad.engine import FlatFunction
from xpgrad.ad.engines import handles, values_of
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.cells import without_derivative
from xpgrad.core.custom_call import custom_call
from xpgrad.core.frames import ambient_backend
from xpgrad.core.handle import Handle
from xpgrad.core.primitive import Primitive
from xpgrad.core.values import ON_HOST, Params, Value, dtype_of, placement
from xpgrad.testing.checking.subject import Subject
from xpgrad.testing.interception import Method, Observer, observing, results_of

_MOST_STEPS = 50_000


class Step(NamedTuple):
    """`moving` says which operands carry a derivative. Values are told apart by identity."""

    primitive: Primitive
    args: list[Value]
    params: Params
    outputs: list[Value]
    moving: list[bool]
    where: str
    # The function of xpgrad's that users called, if it has another name.
    called: str = ""

    @property
    def within(self) -> str:
        return f" in {self.called}" if self.called not in ("", self.name) else ""

    @property
    def name(self) -> str:
        return str(self.params["rules"].name) if self.primitive is custom_call else self.primitive.name

    def run(self, args: Sequence[Value]) -> list[Value]:
        if self.primitive is custom_call:
            return custom_call(*args, rules=self.params["rules"], body=None)  # type: ignore[no-any-return]
        params = {**self.params, "backend": ambient_backend()} if "backend" in self.params else self.params
        return results_of(self.primitive, self.primitive(*args, **params))


def is_array_value(value: Value) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def is_float(value: Value) -> bool:
    return is_array_value(value) and dtype_of(value).kind in "fc"


def _distinct(value: Value) -> Value:
    if type(value) is np.ndarray or type(value) not in ON_HOST:
        return (placement(value) or NUMPY).copy(value) if is_array_value(value) else value
    return np.array(value)[()]


def _definition(params: Params) -> str:
    """A custom function's own line, for when no line of users' calls it."""
    try:
        code = params["rules"].primal.__self__.owner.function.__code__
    except (KeyError, AttributeError):
        return ""
    return f"{code.co_filename}:{code.co_firstlineno}"


class _Recorder(Observer):
    def __init__(self, inputs: Sequence[Value]) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self.moving = set(map(id, inputs))

    def _note(
        self, primitive: Primitive, args: Sequence[Value], params: Params, outputs: list[Value]
    ) -> list[Value]:
        if len(self.steps) >= _MOST_STEPS:
            return outputs
        outputs = [_distinct(out) if any(out is arg for arg in args) else out for out in outputs]
        moving = [id(arg) in self.moving for arg in args]
        if primitive.differentiable and any(moving):
            self.moving.update(id(out) for out in outputs if is_float(out))
        self.steps.append(
            Step(
                primitive,
                list(args),
                params,
                outputs,
                moving,
                self.where() or _definition(params),
                self.called(),
            )
        )
        return outputs

    def op(self, primitive: Primitive, args: Sequence[Value], params: Params, run: Method) -> Any:
        if isinstance(primitive, ops.Update):  # Not in place, or the record would change.
            primitive = primitive.original
            out = primitive(*args, **params)
        else:
            out = run(*args)
        outputs = self._note(primitive, args, params, results_of(primitive, out))
        return outputs if primitive.multiple else outputs[0]

    def custom(self, args: Sequence[Value], params: Params, run: Callable[[], list[Value]]) -> list[Value]:
        with self.having(busy=True):
            return self._note(custom_call, args, params, run())


def record(f: FlatFunction, inputs: Sequence[Value]) -> list[Step]:
    """The steps of `f`, up to any error."""
    recorder = _Recorder(inputs)
    with observing(recorder):
        try:
            f(*handles(inputs))
        except Exception:
            return recorder.steps
    return recorder.steps


class Excerpt(Subject):
    """Some steps as a function of the values that they take from elsewhere. It returns `wanted`."""

    def __init__(self, steps: Sequence[Step], wanted: Sequence[Value], *, derivatives: bool) -> None:
        made = {id(out) for step in steps for out in step.outputs}
        self.steps, self.wanted = steps, wanted
        self.taken: dict[tuple[int, bool], Value] = {}
        for step in steps:
            for arg, moving in zip(step.args, step.moving):
                # A host scalar stays one, since rules and kernels treat those as constants.
                if id(arg) not in made and is_array_value(arg) and (moving or placement(arg) is not None):
                    self.taken.setdefault((id(arg), moving), arg)
        argnums = [number for number, (_, moving) in enumerate(self.taken) if moving and derivatives]
        super().__init__(self._replay, list(self.taken.values()), {}, argnums)

    def _replay(self, *arrays: Any) -> Any:
        values = {key: value for (key, _), value in zip(self.taken, values_of(arrays))}
        for step in self.steps:
            args = [values.get(id(arg), arg) for arg in step.args]
            # Differences must hold it fixed.
            is_stop = step.primitive is ops.stop_gradient
            outputs = [without_derivative(args[0])] if is_stop else step.run(args)
            values.update(zip(map(id, step.outputs), outputs))
        results = [Handle(values[id(value)]) for value in self.wanted]
        return results[0] if len(results) == 1 else results


def alone(step: Step, *, derivatives: bool) -> Excerpt:
    return Excerpt([step], list(filter(is_array_value, step.outputs)), derivatives=derivatives)


def first_steps(steps: Sequence[Step], count: int, *, derivatives: bool) -> Excerpt:
    """With the last one's results, and all that later steps need."""
    needed = {id(arg) for step in steps[count:] for arg in step.args} | set(map(id, steps[count - 1].outputs))
    wanted = [
        out for step in steps[:count] for out in step.outputs if id(out) in needed and is_array_value(out)
    ]
    return Excerpt(steps[:count], wanted, derivatives=derivatives)
