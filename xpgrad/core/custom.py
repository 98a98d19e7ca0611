"""Users' own derivatives: `custom_jvp`, `custom_vjp` and `stop_gradient`."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.core import masks, trees
from xpgrad.core import primitives as ops
from xpgrad.core.aliasing import Origin
from xpgrad.core.boundary import Results, backend_among
from xpgrad.core.cells import Cell, Stateful, without_derivative
from xpgrad.core.custom_call import Backward, Rules, custom_call
from xpgrad.core.frames import Frame, RuleFrame, current_frame
from xpgrad.core.handle import Handle, is_weak, weak
from xpgrad.core.operands import array_value, as_ints, box, is_array, unbox, unshared
from xpgrad.core.transfer import detached
from xpgrad.core.values import Spec, Value, dtype_of, is_inexact, placement, spec_of
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, MutationError, ShapeError, StructureError


def _has_value(leaf: Any) -> bool:
    return is_array(leaf) or isinstance(leaf, Cell)


def _stopped(leaf: Any) -> Any:
    if isinstance(leaf, Stateful):
        return detached(leaf)
    return box(without_derivative(unshared(unbox(leaf)))) if _has_value(leaf) else leaf


def stop_gradient(tree: Any) -> Any:
    """`tree` with the same values and no derivative. A module becomes a copy that shares its buffers."""
    leaves, structure = trees.flatten(tree)
    return structure.unflatten(map(_stopped, leaves))


def _refuse_write(_: Value) -> None:
    raise MutationError("A custom function and its rules cannot write to their arguments. Copy first.")


class _Template:
    """A tree with its arrays taken out."""

    def __init__(self, leaves: list[Any], structure: trees.Structure) -> None:
        self.structure = structure
        self.positions = [number for number, leaf in enumerate(leaves) if _has_value(leaf)]
        self.numbers = {number for number in self.positions if is_weak(leaves[number])}
        self.others = [None if _has_value(leaf) else leaf for leaf in leaves]

    @classmethod
    def split(cls, tree: Any) -> tuple[_Template, list[Value]]:
        leaves, structure = trees.flatten(tree)
        template = cls(leaves, structure)
        return template, [unbox(leaves[number]) for number in template.positions]

    def fill(self, values: Sequence[Value]) -> Any:
        leaves = list(self.others)
        for number, value in zip(self.positions, values, strict=True):
            link = Origin(on_write=_refuse_write) if value.shape else None
            leaves[number] = weak(value) if number in self.numbers else Handle(value, link)
        return self.structure.unflatten(leaves)

    def tangents(self, values: Sequence[Value]) -> Any:
        """The tree of their tangents. That of a Python number is 0, and that of any other leaf None."""
        leaves: list[Any] = [0.0 if isinstance(x, (int, float, complex)) else None for x in self.others]
        for number, value in zip(self.positions, values, strict=True):
            leaves[number] = weak(value) if number in self.numbers else Handle(value)
        return self.structure.unflatten(leaves)


def _fitted_tangent(given: Any, output: Value, name: str) -> Value:
    if given is None or not is_inexact(output):
        return None
    shape = tuple(output.shape)
    value = ops.convert(unbox(given), dtype_of(output))
    if len(value.shape) > len(shape) or any(a not in (1, b) for a, b in zip(value.shape[::-1], shape[::-1])):
        raise ShapeError(
            f"The rule of {name} gave a tangent of shape {tuple(value.shape)} for a result of shape {shape}."
        )
    return ops.spread(value, shape, placement(output))


class _Call:
    """One call to a custom function, as `Rules` on flat values."""

    def __init__(
        self, owner: CustomFunction, fixed: dict[int, Any], arguments: _Template, backend: Backend | None
    ) -> None:
        self.owner = owner
        self.fixed = fixed
        self.arguments = arguments
        self.backend = backend

    def _invoke(
        self,
        function: Callable[..., Any],
        values: Sequence[Value],
        read: Callable[[Any], Any],
        kind: type[Frame],
    ) -> Any:
        with kind(self.backend) as frame:
            args = list(self.arguments.fill(values))
            for number in sorted(self.fixed):
                args.insert(number, self.fixed[number])
            result = read(function(*args))
        Results().commit(frame.writes)
        return result

    def _outputs(self, tree: Any) -> list[Value]:
        leaves, self.out_structure = trees.flatten(tree)
        return list(map(array_value, leaves))

    def primal(self, values: Sequence[Value]) -> list[Value]:
        return self._invoke(self.owner.function, values, self._outputs, Frame)  # type: ignore[no-any-return]

    def forward(self, values: Sequence[Value]) -> tuple[list[Value], list[Value], Backward]:
        if self.owner.rules is None:
            name = self.owner.name
            raise ArgumentTypeError(f"{name} has no derivative yet. Call {name}.{self.owner._definition}.")

        def read(result: Any) -> Any:
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise StructureError(
                    f"The forward rule of {self.owner.name} must return (output, residuals)."
                )
            return self._outputs(result[0]), *_Template.split(result[1])

        outputs, template, residuals = self._invoke(self.owner.rules[0], values, read, RuleFrame)
        specs = list(map(spec_of, values))
        return outputs, residuals, functools.partial(self._backward, template, specs)

    def push(self, values: Sequence[Value], tangents: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        assert self.owner.jvp_rule is not None
        name = self.owner.name
        with RuleFrame(self.backend) as frame:
            result = self.owner.jvp_rule(
                *(self.fixed[number] for number in sorted(self.fixed)),
                self.arguments.fill(values),
                self.arguments.tangents(masks.filled(tangents, values)),
            )
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise StructureError(f"The rule of {name} must return (output, tangent).")
            outputs = self._outputs(result[0])
            parts = trees.flatten_like(self.out_structure, result[1], f"The tangent from {name}")
            pushed = [_fitted_tangent(part, output, name) for part, output in zip(parts, outputs)]
        Results().commit(frame.writes)
        return outputs, pushed

    def _backward(
        self, template: _Template, specs: list[Spec], residuals: Sequence[Value], cotangents: Sequence[Value]
    ) -> list[Value]:
        assert self.owner.rules is not None
        name, parts = self.owner.name, self.arguments.structure.children()
        with RuleFrame(self.backend):
            fixed = [self.fixed[number] for number in sorted(self.fixed)]
            found = self.owner.rules[1](
                *fixed, template.fill(residuals), self.out_structure.unflatten(map(Handle, cotangents))
            )
            if not isinstance(found, (tuple, list)) or len(found) != len(parts):
                raise StructureError(
                    f"The backward rule of {name} must return a tuple with one entry for each of "
                    f"{len(parts)} arguments."
                )
            leaves: list[Any] = []
            for part, entry in zip(parts, found):
                leaves += (
                    [None] * part.num_leaves
                    if entry is None
                    else trees.flatten_like(part, entry, f"A gradient from {name}")
                )
            values = [None if leaves[n] is None else array_value(leaves[n]) for n in self.arguments.positions]
        for value, spec in zip(values, specs):
            if value is not None and spec.dtype.kind in "fc" and tuple(value.shape) != spec.shape:
                raise ShapeError(
                    f"The backward rule of {name} gave shape {tuple(value.shape)} for an argument of "
                    f"shape {spec.shape}."
                )
        return [
            None if value is None or spec.dtype.kind not in "fc" else ops.convert(value, spec.dtype)
            for value, spec in zip(values, specs)
        ]


class CustomFunction:
    """A function whose derivative is given by rules rather than by its body."""

    _definition = ""

    def __init__(self, f: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, f, updated=())
        self.function = f
        self.name = getattr(f, "__name__", repr(f))
        self.nondiff_argnums = as_ints(nondiff_argnums, "nondiff_argnums")
        self.rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None
        self.jvp_rule: Callable[..., Any] | None = None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current_frame() is None and not any(type(leaf) is Handle for leaf in trees.flatten(args)[0]):
            return self.function(*args, **kwargs)
        bound = inspect.signature(self.function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise ArgumentTypeError(
                f"{self.name} has a custom rule, so it cannot take the keyword-only {list(bound.kwargs)}."
            )
        if not all(-len(bound.args) <= number < len(bound.args) for number in self.nondiff_argnums):
            raise ArgumentValueError(
                f"nondiff_argnums={self.nondiff_argnums} needs more than the {len(bound.args)} arguments "
                f"given to {self.name}."
            )
        fixed = {number % len(bound.args): bound.args[number] for number in self.nondiff_argnums}
        arguments, values = _Template.split(tuple(arg for n, arg in enumerate(bound.args) if n not in fixed))
        call = _Call(self, fixed, arguments, backend_among(map(Handle, values)))
        forward = None if self.rules is None and self.jvp_rule is not None else call.forward
        rules = Rules(self.name, len(values), call.primal, forward, self.jvp_rule and call.push)
        outputs = custom_call(*values, rules=rules, body=None)
        return call.out_structure.unflatten(map(Handle, outputs))


class custom_vjp(CustomFunction):
    """A function whose derivative is given by `defvjp` rather than by its body.

    Arguments at `nondiff_argnums` are passed through as they are, and come first in a call to `bwd`.
    """

    _definition = "defvjp(fwd, bwd)"

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` returns (output, residuals); `bwd(residuals, g)` one gradient per argument."""
        self.rules = fwd, bwd


class custom_jvp(CustomFunction):
    """A function whose derivative is given by `defjvp` rather than by its body.

    Arguments at `nondiff_argnums` are passed through as they are, and come first in a call to the rule.
    """

    _definition = "defjvp(rule)"

    def defjvp(self, rule: Callable[..., Any]) -> Callable[..., Any]:
        """`rule(primals, tangents)` returns the output and its tangent. It may be used as a decorator."""
        self.jvp_rule = rule
        return rule

    def defjvps(self, *rules: Callable[..., Any] | None) -> None:
        """One `rule(tangent, output, *primals)` for each argument, giving its term; None for no term."""
        if self.nondiff_argnums:
            raise ArgumentValueError(
                "defjvps takes no nondiff_argnums. Give None for those arguments instead."
            )

        def summed(primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
            if len(rules) != len(primals):
                raise ArgumentValueError(f"{self.name} has {len(primals)} arguments and {len(rules)} rules.")
            output = self(*primals)
            structure = trees.flatten(output)[1]
            terms = [rule(t, output, *primals) for rule, t in zip(rules, tangents) if rule is not None]
            columns = zip(
                *[trees.flatten_like(structure, term, f"A term from {self.name}") for term in terms]
            )
            totals = [functools.reduce(operator.add, column) for column in columns]
            return output, structure.unflatten(totals or [None] * structure.num_leaves)

        self.jvp_rule = summed
