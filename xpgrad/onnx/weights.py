"""Which of a model's stored arrays are parameters, which are buffers, and which stay constants."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np

from xpgrad.core.cells import Cell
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
        if step.op == "Identity":  # Exporters store equal arrays once.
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


def take_cells(program: Program, metadata: Any) -> dict[str, Cell]:
    """They leave the program, which then captures them."""
    uses, listed, cells = _uses(program), _listed(metadata), dict[str, Cell]()
    programs = program.all_programs()
    names = [name for own in programs for name in own.constants]
    for own in programs:
        for name, array in list(own.constants.items()):
            if listed is not None:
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
