"""Which of a model's stored arrays are parameters, which are buffers, and which stay constants."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np

from xpgrad.core.cells import Cell
from xpgrad.errors import ArgumentValueError
from xpgrad.nn.cells import Buffer, Parameter
from xpgrad.onnx.ops import OPS
from xpgrad.onnx.program import Program
from xpgrad.onnx.tensors import Damaged

# The metadata in which `export` lists the initialisers that are not trained, as a JSON object.
CELLS = "xpgrad.cells"
# Small integer arrays are mostly shapes and axes.
_LARGEST_CONSTANT = 32


def _uses(program: Program) -> dict[str, set[str]]:
    """For each name, whether it is used as a "weight", a "setting" or a "static" value."""
    uses = defaultdict(set)
    aliases = []
    for step in program.all_steps():
        if step.op == "Identity":
            aliases.append((step.inputs[0], step.outputs[0]))
            continue
        for place, name in enumerate(step.inputs):
            op = OPS.get(step.op)
            kind = (
                "static"
                if op and op.is_static(place)
                else "setting"
                if op and op.is_setting(place)
                else "weight"
            )
            uses[name].add(kind)
    for source, alias in reversed(aliases):
        uses[source] |= uses[alias] or {"weight"}
    return uses


def _listed(metadata: Any) -> dict[str, Collection[str]] | None:
    if (text := next((entry.value for entry in metadata if entry.key == CELLS), None)) is None:
        return None
    try:
        return {kind: set(json.loads(text)[kind]) for kind in ("buffers", "frozen")}
    except (ValueError, TypeError, KeyError):
        raise Damaged(f"its metadata {CELLS!r} is malformed") from None


def _untie(program: Program) -> None:
    """PyTorch stores parameters that happen to be equal once, and names the others by an Identity."""
    readers = Counter([*program.outputs, *(name for step in program.steps for name in step.reads)])
    kept = []
    for step in program.steps:
        source = step.inputs[0] if step.op == "Identity" else ""
        if source in program.constants and readers[source] > 1 and step.outputs[0] not in program.outputs:
            readers[source] -= 1
            program.constants[step.outputs[0]] = program.constants[source].copy()
        else:
            kept.append(step)
    program.steps = kept


def take_cells(program: Program, metadata: Any, parameters: Collection[str]) -> dict[str, Cell]:
    """They leave the program, which then captures them. Those named in `parameters` are trained."""
    if (listed := _listed(metadata)) is None:
        _untie(program)
    uses, programs, cells = _uses(program), program.all_programs(), dict[str, Cell]()
    names = [name for own in programs for name in own.constants]
    floats = {name for own in programs for name, x in own.constants.items() if x.dtype.kind in "fc"}
    if unfit := [name for name in parameters if name not in floats or "static" in uses[name]]:
        raise ArgumentValueError(f"parameters names {unfit}, which the model does not have as float weights.")
    for own in programs:
        for name, array in list(own.constants.items()):
            if name in parameters:
                cell: Cell = Parameter(array)
            elif listed is not None:
                is_float = array.dtype.kind in "fc" and name not in listed["buffers"]
                cell = Parameter(array, name not in listed["frozen"]) if is_float else Buffer(array)
            # Two branches may each have their own array of one name.
            elif "static" in uses[name] or not array.ndim or (own is not program and names.count(name) > 1):
                continue
            elif array.dtype.kind not in "fc":
                if array.size <= _LARGEST_CONSTANT:
                    continue
                cell = Buffer(array)
            else:
                is_weight = "setting" not in uses[name] and np.isfinite(array).all()
                cell = Parameter(array) if is_weight else Buffer(array)
            cells[name] = cell
            del own.constants[name]
    for part in (*programs, *program.all_steps()):
        for cached in ("captured", "dying", "reads"):
            vars(part).pop(cached, None)
    return cells
