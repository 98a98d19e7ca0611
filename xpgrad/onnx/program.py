"""An ONNX graph as plain data, checked and in order."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xpgrad.onnx.tensors import HostArray

# In a node's doc string: an Identity through which no derivative passes.
STOPS_GRADIENT = "xpgrad: stop_gradient"


@dataclass
class Step:
    """One node. An absent input or output is "". `template` is the node itself, if its op is a function."""

    op: str
    name: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    opset: int
    template: bytes = b""
    # The function's body for each form of the inputs.
    expansions: dict[Any, Program] = field(default_factory=dict)

    @property
    def bodies(self) -> list[Program]:
        return [value for value in self.attributes.values() if type(value) is Program]

    @cached_property
    def reads(self) -> list[str]:
        return [*filter(None, self.inputs), *(name for body in self.bodies for name in body.captured)]

    def __str__(self) -> str:
        return f"the {self.op} node {self.name or next(filter(None, self.outputs), '')!r}"


@dataclass
class Program:
    """`constants` are named arrays of its own. It takes `captured` from the graphs around it."""

    inputs: list[str]
    steps: list[Step]
    outputs: list[str]
    constants: dict[str, HostArray]

    @cached_property
    def captured(self) -> list[str]:
        own = {*self.inputs, *self.constants, *(name for step in self.steps for name in step.outputs)}
        read = [*(name for step in self.steps for name in step.reads), *self.outputs]
        return [name for name in dict.fromkeys(read) if name not in own and name]

    @cached_property
    def dying(self) -> list[list[str]]:
        """For each step, the values that nothing after it reads."""
        needed, dying = set(self.outputs), []
        for step in reversed(self.steps):
            dying.append(list(last := {*step.reads, *filter(None, step.outputs)} - needed))
            needed |= last
        return dying[::-1]

    def all_steps(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for body in step.bodies:
                yield from body.all_steps()

    def all_programs(self) -> list[Program]:
        return [self, *(body for step in self.all_steps() for body in step.bodies)]
