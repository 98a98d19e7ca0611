"""A generated program: its text, and the functions that the text defines."""

from __future__ import annotations

import functools
import linecache
import re
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from xpgrad.testing.programs import conditions, oracle

_IMPORTS = "import numpy as np\n\nimport xpgrad as xg\nfrom xpgrad import xp"
# Constants follow the first argument to its backend and, in a smooth program, to its precision.
PREAMBLE = "device, dtype = x0.device, x0.dtype"


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


@dataclass(frozen=True)
class Program:
    """`inputs` are expressions in the number `k` of an example, and `constants` are assignments.

    The conditions of `lines` hold for the first `examples` examples.
    """

    name: str
    inputs: tuple[str, ...]
    constants: tuple[str, ...]
    lines: tuple[str, ...]
    outputs: tuple[str, ...]
    examples: int

    def _definition(self, lines: Iterable[str]) -> list[str]:
        parameters = ", ".join(f"x{number}" for number in range(len(self.inputs)))
        return [
            f"def f({parameters}):",
            *indented([PREAMBLE, *lines, f"return ({', '.join(self.outputs)},)"]),
        ]

    @property
    def source(self) -> str:
        return "\n".join(self._definition(map(conditions.without_conditions, self.lines)))

    def script(self) -> str:
        """A module that defines `f`, and `example(k)`, which makes its arguments."""
        source = self.source
        used = set(re.findall(r"\bc\d+\b", source))
        constants = [line for line in self.constants if line.partition(" ")[0] in used]
        example = ["def example(k):", "    return [", *[f"        {x}," for x in self.inputs], "    ]"]
        return (
            "\n\n\n".join(["\n".join([_IMPORTS, "", *constants]).rstrip(), source, "\n".join(example)]) + "\n"
        )

    @functools.cached_property
    def _module(self) -> dict[str, Any]:
        text, path, module = self.script(), f"<{self.name}>", dict[str, Any]()
        exec(compile(text, path, "exec"), module)
        # So that tracebacks and reports can quote a line.
        linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
        weakref.finalize(module["f"], linecache.cache.pop, path, None)
        return module

    @property
    def function(self) -> Any:
        return self._module["f"]

    @property
    def reference(self) -> Any:
        return oracle.on_numpy(self.function)

    def example(self, number: int) -> list[Any]:
        """New NumPy arrays."""
        return list(self._module["example"](number))

    @property
    def arrays(self) -> list[Any]:
        return self.example(0)

    @property
    def argnums(self) -> tuple[int, ...]:
        return tuple(place for place, x in enumerate(self.arrays) if x.dtype.kind == "f")

    def is_valid(self) -> bool:
        """Whether NumPy runs every example, with every condition holding."""
        names = oracle.NAMES | conditions.NAMES
        try:
            with np.errstate(all="ignore"):
                exec(conditions.tested([*self.constants, *self._definition(self.lines)]), names)
                for number in range(self.examples):
                    names["f"](*self.example(number))  # type: ignore[operator]
        except (conditions.Unfit, SyntaxError, NameError):
            return False
        return True
