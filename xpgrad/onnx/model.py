"""`load`: an ONNX file as a module."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from xpgrad.backends.base import Backend, DType
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import get_backend, resolve
from xpgrad.core import xp
from xpgrad.core.boundary import backend_among
from xpgrad.core.cells import Cell
from xpgrad.core.frames import current_frame, following
from xpgrad.core.operands import array_value, box
from xpgrad.core.transfer import to
from xpgrad.core.values import dtype_of
from xpgrad.errors import ArgumentTypeError, MissingFileError, ModelError, ShapeError, UnsupportedError
from xpgrad.nn.checkpoints.file import as_path
from xpgrad.nn.module import Module
from xpgrad.onnx import running, weights
from xpgrad.onnx.ops.table import available, lifted
from xpgrad.onnx.program import Program
from xpgrad.onnx.reading import Reader, opset_of
from xpgrad.onnx.tensors import Damaged, Unsupported, dtype_for


class _Input(NamedTuple):
    """A size is a number, or the name of one that may vary. `shape` is None if the file states none."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...] | None

    def fitted(self, given: Any) -> Any:
        is_list = isinstance(given, (list, tuple, int, float))
        x = box(array_value(given))
        own, shape = dtype_of(array_value(x)), tuple(x.shape)
        if self.shape is not None and (
            len(shape) != len(self.shape) or any(type(a) is int and a != b for a, b in zip(self.shape, shape))
        ):
            raise ShapeError(f"The model's input {self.name!r} has shape {self.shape}; this is {shape}.")
        if own.kind in "fc" and self.dtype.kind not in (own.kind, "c"):
            raise ArgumentTypeError(f"The model's input {self.name!r} is {self.dtype}; this is {own}.")
        # Floats keep their precision, as in any other layer.
        return (
            x
            if own == self.dtype or (own.kind in "fc" and not is_list)
            else xp.astype(x, available(self.dtype))
        )


class _Graph:
    """What a model runs. It holds no cells, so copies of the model share it."""

    def __init__(self, program: Program, inputs: list[_Input], attributes: dict[str, str]) -> None:
        self.program, self.inputs, self.attributes = program, inputs, attributes


class Model(Module):
    """What `load` returns. Call it with the graph's inputs, in order or by name.

    It gives one array, or a tuple in the order of `output_names`. State-dict keys are the file's names.
    """

    def __init__(self, program: Program, inputs: list[_Input], cells: Mapping[str, Cell]) -> None:
        attributes = {}
        for name, cell in cells.items():
            attribute = name
            while (
                hasattr(self, attribute)
                or attribute == "_graph"
                or (attribute != name and attribute in cells)
            ):
                attribute += "_"
            attributes[name], vars(self)[attribute] = attribute, cell
        self._graph = _Graph(program, inputs, attributes)

    @property
    def input_names(self) -> tuple[str, ...]:
        return tuple(self._graph.program.inputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(self._graph.program.outputs)

    def extra_repr(self) -> str:
        return f"{', '.join(self.input_names)} -> {', '.join(self.output_names)}"

    def forward(self, /, *args: Any, **named: Any) -> Any:
        graph, names = self._graph, self.input_names
        if sorted(names[len(args) :]) != sorted(named) or len(args) > len(names):
            raise ArgumentTypeError(
                f"The model takes the inputs {list(names)}; it was given {len(args)} in order, and "
                f"{list(named)}."
            )
        given = [*args, *(named[name] for name in names[len(args) :])]
        scope = {name: box(vars(self)[attribute]._read()) for name, attribute in graph.attributes.items()}
        with following(None if scope else backend_among(given)), np.errstate(all="ignore"):
            inputs = [own.fitted(x) for own, x in zip(graph.inputs, given)]
            results = list(map(lifted, running.run(graph.program, scope, inputs)))
            if current_frame() is None:  # A result may be a view of a weight.
                results = [xp.asarray(y, copy=True) for y in results]
        return results[0] if len(results) == 1 else tuple(results)


def _input(value: Any) -> _Input:
    kind = value.type.WhichOneof("value")
    if kind is None:
        raise Damaged(f"{value.name!r} has no type")
    if kind != "tensor_type":
        raise Unsupported(f"inputs or outputs of {kind.removesuffix('_type')} type")
    tensor = value.type.tensor_type
    sizes = [d.dim_value if d.dim_value > 0 else d.dim_param or "?" for d in tensor.shape.dim]
    return _Input(value.name, dtype_for(tensor.elem_type), tuple(sizes) if tensor.HasField("shape") else None)


def from_proto(proto: Any, path: str, parameters: Sequence[str] = ()) -> Model:
    if not proto.graph.output:
        raise Damaged("it has no graph, or one with no outputs")
    reader, opset, inputs = Reader(path, proto.functions), opset_of(proto.opset_import, 1), []
    if opset > (newest := onnx.defs.onnx_opset_version()):
        raise UnsupportedError(f"{path!r} has opset {opset}, and this onnx knows {newest}. Upgrade onnx.")
    if not proto.opset_import and proto.ir_version >= 3:
        raise Damaged("it states no opset")
    program = reader.graph(proto.graph, opset, {})
    typed_outputs = [value for value in proto.graph.output if value.type.WhichOneof("value")]
    for value in (*[own for own in proto.graph.input if own.name in program.inputs], *typed_outputs):
        try:
            inputs.append(_input(value))
        except Unsupported as lack:
            reader.missing[str(lack)] += 1
    if reader.missing:
        listed = ", ".join(name + f" (x{n})" * (n > 1) for name, n in sorted(reader.missing.items()))
        raise UnsupportedError(f"{path!r} needs what xpgrad does not support: {listed}.")
    calls = [step.attributes["body"] for step in program.all_steps() if step.op == "Call"]
    if undefined := [name for own in (program, *calls) for name in own.captured]:
        raise Damaged(f"nothing gives {undefined[0]!r}")
    cells = weights.take_cells(program, proto.metadata_props, parameters)
    return Model(program, inputs[: len(program.inputs)], cells)


def load(
    path: str | os.PathLike[str], *, backend: str | Backend | None = None, parameters: Sequence[str] = ()
) -> Model:
    """The model in an ONNX file, with its weights as parameters on `backend`, by default the selected one.

    `parameters` names further initialisers to train, such as a learnt scalar.
    External weight files must lie inside the model's folder. One error lists all that is unsupported.
    """
    path, target = as_path(path), get_backend() if backend is None else resolve(backend)
    try:
        with open(path, "rb") as file:
            proto = onnx.ModelProto.FromString(file.read())
        with following(NUMPY):
            model = from_proto(proto, path, [parameters] if isinstance(parameters, str) else list(parameters))
    except FileNotFoundError:
        raise MissingFileError(f"There is no file {path!r}.") from None
    except OSError as error:
        raise ModelError(f"{path!r} cannot be read: {error.strerror or error}.") from None
    except (DecodeError, UnicodeError):
        raise ModelError(f"{path!r} is not an ONNX model, or is damaged or cut short.") from None
    except Damaged as fault:
        raise ModelError(f"{path!r} is not a usable ONNX model: {fault}.") from None
    moved: Model = model if target is NUMPY else to(model, target)
    return moved
