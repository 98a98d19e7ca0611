"""The kernels that eager calls use: the compiler's side of `core/eager_kernels.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler.executables import Executable, executable_for
from xpgrad.compiler.kernel import has_arithmetic
from xpgrad.compiler.simplify import simplify
from xpgrad.core import primitives as ops
from xpgrad.core.eager_kernels import Form
from xpgrad.core.frames import outside_transforms
from xpgrad.core.graph import Graph, Node, Var
from xpgrad.core.loop import scan
from xpgrad.core.primitives import sliding
from xpgrad.core.primitives.dispersion import Dispersion
from xpgrad.core.rules import Elementwise, Rearranging, Reduction
from xpgrad.core.staging import StagingFrame
from xpgrad.core.values import Spec, Value, spec_of

_FAMILIES = (Elementwise, Rearranging, Reduction, Dispersion, ops.Creation)
_OTHERS = {ops.matmul, ops.argmax, ops.argmin, sliding.conv, sliding.conv_transpose, sliding.conv_kernel}


def _gains(node: Node) -> bool:
    """Any other op would only call back into NumPy, or into the user's code."""
    variables = [atom for atom in (*node.inputs, *node.outputs) if type(atom) is Var]
    if not all(has_arithmetic(var.dtype) and var.backend in (None, NUMPY) for var in variables):
        return False
    if node.primitive is scan:
        return all(map(_gains, node.params["body"].nodes))
    return isinstance(node.primitive, _FAMILIES) or node.primitive in _OTHERS


class _Kernel:
    def __init__(self, executable: Executable, constants: list[Value], results: list[Spec | None]) -> None:
        self.executable = executable
        self.constants = constants
        self.results = results

    def __call__(self, operands: Sequence[Value]) -> list[Value]:
        outputs = iter(self.executable(self.constants + [x for x in operands if x is not None]))
        return [spec and next(outputs) for spec in self.results]


def build_kernel(function: Callable[..., Any], forms: Sequence[Form | None]) -> _Kernel | None:
    with outside_transforms():
        with StagingFrame(NUMPY) as frame, np.errstate(all="ignore"):
            inputs = [form and frame.trace.input(Var(form.shape, form.dtype, NUMPY)) for form in forms]
            results = function(
                *[ops.permuted(x, f.axes) if f and f.axes else x for x, f in zip(inputs, forms)]
            )
            results = results if type(results) is list else [results]
            graph, constants = frame.trace.graph(
                [x for x in inputs if x is not None], [x for x in results if x is not None]
            )
        executable = _executable(simplify(graph))
    if executable is None:
        return None
    return _Kernel(executable, constants, [None if x is None else spec_of(x) for x in results])


def _executable(graph: Graph) -> Executable | None:
    if not all(map(_gains, graph.nodes)):
        return None
    try:
        return executable_for(graph)
    except (ImportError, OSError, RuntimeError):  # llvmlite is missing, or cannot run here.
        return None
