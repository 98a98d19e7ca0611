"""A sketch and its weights as a file, which is replaced all at once or not at all."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import onnx
from onnx import helper, numpy_helper

import xpgrad
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core.cells import Cell
from xpgrad.core.values import placement
from xpgrad.errors import MissingFileError, ModelError
from xpgrad.nn.cells import Parameter
from xpgrad.nn.checkpoints.atomic import replacing
from xpgrad.onnx.sketch import Sketch
from xpgrad.onnx.weights import CELLS

# A message holds at most 2 GiB.
_MOST_INSIDE = 1 << 30
_SMALLEST_OUTSIDE, _ALIGNMENT = 1024, 4096


def model_proto(sketch: Sketch, name: str, cells: Mapping[str, Cell]) -> Any:
    imports = [helper.make_opsetid("", sketch.opset)]
    proto = helper.make_model(
        sketch.to_proto(name),
        opset_imports=imports,
        ir_version=helper.find_min_ir_version_for(imports),
        producer_name="xpgrad",
        producer_version=xpgrad.__version__,
    )
    for key, cell in cells.items():
        array = (placement(cell._stored) or NUMPY).to_numpy(cell._stored)
        proto.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, key))
    buffers = [key for key, cell in cells.items() if not isinstance(cell, Parameter)]
    frozen = [key for key, cell in cells.items() if isinstance(cell, Parameter) and not cell.requires_grad]
    helper.set_model_props(proto, {CELLS: json.dumps({"buffers": buffers, "frozen": frozen})})
    return proto


def _move_weights(proto: Any, path: str, location: str) -> None:
    with open(path, "wb") as file:
        for tensor in proto.graph.initializer:
            if len(data := tensor.raw_data) >= _SMALLEST_OUTSIDE:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                onnx.external_data_helper.set_external_data(tensor, location, file.tell(), len(data))
                file.write(data)
                tensor.ClearField("raw_data")


def write(proto: Any, path: str) -> None:
    try:
        with ExitStack() as stack:
            draft = stack.enter_context(replacing(path))
            if sum(len(tensor.raw_data) for tensor in proto.graph.initializer) > _MOST_INSIDE:
                _move_weights(
                    proto, stack.enter_context(replacing(f"{path}.data")), f"{os.path.basename(path)}.data"
                )
            with open(draft, "wb") as file:
                file.write(proto.SerializeToString())
    except FileNotFoundError:
        raise MissingFileError(f"The folder for {path!r} does not exist.") from None
    except OSError as error:
        raise ModelError(f"{path!r} could not be written: {error.strerror or error}.") from None
