"""Running a program in `xp`, so that it differentiates and compiles like any other code.

A value that depends on shapes and constants alone is `Known`, and is worked out on the host.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import defs, helper

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.frames import following, within
from xpgrad.errors import ModelError, UnsupportedError, XpgradError
from xpgrad.onnx.ops import OPS
from xpgrad.onnx.ops.table import Context, Known, dtype, lifted, on_host
from xpgrad.onnx.program import Program, Step
from xpgrad.onnx.reading import Reader, defaults_of
from xpgrad.onnx.tensors import CODES, Unsupported

# What an op raises when a damaged graph gives it operands that make no sense.
_NONSENSE = ValueError, TypeError, IndexError, KeyError, AttributeError, ArithmeticError, StopIteration


def run(program: Program, scope: Mapping[str, Any], args: Sequence[Any]) -> list[Any]:
    """`scope` has the values around it. An input that `args` does not reach is absent."""
    values: dict[str, Any] = {name: scope[name] for name in program.captured}
    values |= {name: Known(array) for name, array in program.constants.items()}
    values |= dict.fromkeys(program.inputs) | dict(zip(program.inputs, args))
    for step, dying in zip(program.steps, program.dying):
        try:
            results = _apply(step, [values[name] if name else None for name in step.inputs], values)
            if any(step.outputs[len(results) :]):
                raise ValueError(f"it has only {len(results)} results")
        except Unsupported as lack:
            raise UnsupportedError(f"xpgrad cannot run {step}, which needs {lack}.") from None
        except XpgradError as error:
            error.add_note(f"In {step}.")
            raise
        except _NONSENSE as error:
            raise ModelError(
                f"The model is damaged, or an input does not suit it: {step} failed. {error}"
            ) from error
        values.update(zip(step.outputs, results))
        for name in dying:
            values.pop(name, None)
    return [values.get(name) for name in program.outputs]


def _apply(step: Step, args: list[Any], scope: Mapping[str, Any]) -> list[Any]:
    if step.template:
        return run(_definition(step, args), {}, args)
    op, options = OPS[step.op], step.attributes
    if op.takes_context:
        options = {**options, "context": Context(step, lambda body, given: run(body, scope, given))}
    if op.takes_anything:
        return op.call(args, options)
    is_known = not op.is_random and all(
        x is None or type(x) is Known or op.is_static(place) for place, x in enumerate(args)
    )
    operands = [on_host(x) if op.is_static(place) or is_known else lifted(x) for place, x in enumerate(args)]
    if not is_known:
        return op.call(operands, options)
    with within(None), following(NUMPY):
        return [y if type(y) is list else Known(np.asarray(y)) for y in op.call(operands, options)]


def _definition(step: Step, args: Sequence[Any]) -> Program:
    """The standard's own definition of an op in simpler ones, which may depend on the operands."""
    form = tuple(None if x is None else (dtype(x), tuple(x.shape)) for x in args)
    if form not in step.expansions:
        schema, node = defs.get_schema(step.op, step.opset), onnx.NodeProto.FromString(step.template)
        fixed, varying = schema.function_opset_versions, schema.context_dependent_function_opset_versions
        version = max([own for own in (*fixed, *varying) if own <= step.opset] or [min((*fixed, *varying))])
        if version in varying:
            types = [
                helper.make_tensor_type_proto(CODES[own[0]], own[1]) if own else onnx.TypeProto()
                for own in form
            ]
            serialised = [own.SerializeToString() for own in types]
            body = schema.get_context_dependent_function_with_opset_version(
                version, step.template, serialised
            )
        else:
            body = schema.get_function_with_opset_version(version)
        reader = Reader()
        program = reader.function(onnx.FunctionProto.FromString(body), node, version, defaults_of(schema))
        if reader.missing or not body:
            raise Unsupported(", ".join(reader.missing) or "operands of another form")
        if len(step.expansions) > 64:
            step.expansions.clear()
        step.expansions[form] = program
    return step.expansions[form]
