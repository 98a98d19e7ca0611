"""Users' own derivatives: `custom_vjp` and `stop_gradient`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from types import MethodType
from typing import Any

from xpgrad.backends.base import Backend
from xpgrad.core import primitives as ops
from xpgrad.core import trees
from xpgrad.core.aliasing import Origin
from xpgrad.core.boundary import Results, backend_among
from xpgrad.core.cells import Cell, Stateful, without_derivative
from xpgrad.core.custom_call import Backward, Rules, custom_call
from xpgrad.core.frames import Frame, current_frame
from xpgrad.core.handle import Handle, is_weak, weak
from xpgrad.core.operands import array_value, as_ints, box, is_array, unbox, unshared
from xpgrad.core.transfer import detached
from xpgrad.core.values import Spec, Value, spec_of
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
    raise MutationError("A custom_vjp function and its rules cannot write to their arguments. Copy first.")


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


class _Call:
    """One call to a custom function, as `Rules` on flat values."""

    def __init__(
        self, owner: custom_vjp, fixed: dict[int, Any], arguments: _Template, backend: Backend | None
    ) -> None:
        self.owner = owner
        self.fixed = fixed
        self.arguments = arguments
        self.backend = backend

    def _invoke(
        self, function: Callable[..., Any], values: Sequence[Value], read: Callable[[Any], Any]
    ) -> Any:
        with Frame(self.backend) as frame:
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
        return self._invoke(self.owner.function, values, self._outputs)  # type: ignore[no-any-return]

    def forward(self, values: Sequence[Value]) -> tuple[list[Value], list[Value], Backward]:
        if self.owner.rules is None:
            raise ArgumentTypeError(
                f"{self.owner.name} has no derivative yet. Call {self.owner.name}.defvjp(fwd, bwd)."
            )

        def read(result: Any) -> Any:
            if not isinstance(result, (tuple, list)) or len(result) != 2:
                raise StructureError(
                    f"The forward rule of {self.owner.name} must return (output, residuals)."
                )
            return self._outputs(result[0]), *_Template.split(result[1])

        outputs, template, residuals = self._invoke(self.owner.rules[0], values, read)
        specs = list(map(spec_of, values))
        return outputs, residuals, functools.partial(self._backward, template, specs)

    def _backward(
        self, template: _Template, specs: list[Spec], residuals: Sequence[Value], cotangents: Sequence[Value]
    ) -> list[Value]:
        assert self.owner.rules is not None
        name, parts = self.owner.name, self.arguments.structure.children()
        with Frame(self.backend):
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


class custom_vjp:
    """A function whose derivative is given by `defvjp` rather than by its body.

    Arguments at `nondiff_argnums` are passed through as they are, and come first in a call to `bwd`.
    """

    def __init__(self, function: Callable[..., Any], nondiff_argnums: Sequence[int] = ()) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.name = getattr(function, "__name__", repr(function))
        self.nondiff_argnums = as_ints(nondiff_argnums, "nondiff_argnums")
        self.rules: tuple[Callable[..., Any], Callable[..., Any]] | None = None

    def defvjp(self, fwd: Callable[..., Any], bwd: Callable[..., Any]) -> None:
        """`fwd(*args)` returns (output, residuals); `bwd(residuals, g)` one gradient per argument."""
        self.rules = fwd, bwd

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if current_frame() is None and not any(type(leaf) is Handle for leaf in trees.flatten(args)[0]):
            return self.function(*args, **kwargs)
        bound = inspect.signature(self.function).bind(*args, **kwargs)
        bound.apply_defaults()
        if bound.kwargs:
            raise ArgumentTypeError(
                f"custom_vjp takes no keyword-only arguments, and {self.name} has {list(bound.kwargs)}."
            )
        if not all(-len(bound.args) <= number < len(bound.args) for number in self.nondiff_argnums):
            raise ArgumentValueError(
                f"nondiff_argnums={self.nondiff_argnums} needs more than the {len(bound.args)} arguments "
                f"given to {self.name}."
            )
        fixed = {number % len(bound.args): bound.args[number] for number in self.nondiff_argnums}
        arguments, values = _Template.split(tuple(arg for n, arg in enumerate(bound.args) if n not in fixed))
        call = _Call(self, fixed, arguments, backend_among(map(Handle, values)))
        outputs = custom_call(
            *values, rules=Rules(self.name, len(values), call.primal, call.forward), body=None
        )
        return call.out_structure.unflatten(map(Handle, outputs))
