"""The program for a graph: from the disk cache if it is there, and otherwise assembled and put there."""

from __future__ import annotations

import gc
import math
from contextlib import suppress
from typing import Any

import numpy as np

from xpgrad.compiler.graph_digest import NoStableName, as_data, from_data, graph_digest
from xpgrad.compiler.llvm import machine
from xpgrad.compiler.llvm.processors import thread_count
from xpgrad.compiler.llvm.program import LibraryOp, Program, Window
from xpgrad.compiler.llvm.runner import native_run
from xpgrad.compiler.llvm.workshop import Workshop
from xpgrad.compiler.summary import BufferSummary, StepSummary
from xpgrad.core.graph import Graph, Node
from xpgrad.core.primitive import PRIMITIVES

# A step that takes this much memory is worth making room for.
_LARGE_STEP_BYTES = 8 << 20


def _array_data(operand: Any) -> Any:
    return [*operand[:-1], operand.dtype.str] if type(operand) is Window else as_data(operand)


def _array(data: Any) -> Any:
    return Window._make([*data[:-1], np.dtype(data[-1])]) if type(data) is list else from_data(data)


def _library_data(op: LibraryOp, graph: Graph) -> Any:
    """An op that is one of the graph's own is taken from the graph, with any function that it holds."""
    primitive, params, made = op.node.primitive, op.node.params, None
    source = None if op.source is None else graph.all_nodes[op.source]
    if source is None or source.primitive is not primitive or source.params is not params:
        made = primitive.name, as_data(tuple(params.items()))
        if PRIMITIVES.get(primitive.name) is not primitive or dict(from_data(made[1])) != params:
            raise NoStableName
    return made, list(map(_array_data, op.operands)), list(map(_array_data, op.results)), op.source


def _library_op(data: Any, graph: Graph) -> LibraryOp:
    made, operands, results, source = data
    if made is None:
        node = graph.all_nodes[source]
    elif made[0] in PRIMITIVES:
        where = "" if source is None else graph.all_nodes[source].where
        node = Node(PRIMITIVES[made[0]], (), dict(from_data(made[1])), (), where)
    else:
        raise NoStableName  # Only the passes import its module.
    return LibraryOp(node, list(map(_array, operands)), list(map(_array, results)), source)


def _store(name: str, program: Program, graph: Graph) -> None:
    data = program._asdict() | {
        "kernels": [(code.name, kernel) for code, kernel in program.kernels],
        "library": [_library_data(op, graph) for op in program.library],
        "steps": list(map(tuple, program.steps)),
        "buffers": list(map(tuple, program.buffers)),
        "from_disk": True,
    }
    for code in {code for code, _ in program.kernels}:
        code.keep_on_disk()
    machine.remember(name, data)


def _recall(name: str, graph: Graph) -> Program | None:
    if (data := machine.recall(name)) is None:
        return None
    kernels = []
    for entry, kernel in data["kernels"]:
        if (code := machine.kernels.get(kernel)) is None:
            if (code := machine.Code.recalled(entry)) is None:
                return None
            machine.kernels.update(dict.fromkeys(code.addresses, code))
        kernels.append((code, kernel))
    return Program(**data)._replace(
        kernels=kernels,
        library=[_library_op(op, graph) for op in data["library"]],
        steps=list(map(StepSummary._make, data["steps"])),
        buffers=list(map(BufferSummary._make, data["buffers"])),
    )


def _assemble(graph: Graph) -> Program:
    # The passes make many objects and no garbage in cycles, so the collector would only look and look again.
    was_collecting = gc.isenabled()
    try:
        gc.disable()
        with Workshop(thread_count if machine.is_direct() else lambda: 1) as shop:
            if not machine.is_loaded():
                shop.start(lambda: (machine.llvm(), native_run()))
            from xpgrad.compiler.llvm.assembler import assemble

            program = assemble(graph, shop)
    finally:
        if was_collecting:
            gc.enable()
        machine.remember_for_helpers()
    output_bytes = sum(math.prod(atom.shape) * atom.dtype.itemsize for atom in graph.outputs)
    if program.arena_bytes + output_bytes >= _LARGE_STEP_BYTES:
        machine.release_memory()
    return program


def program_for(graph: Graph) -> Program:
    name = None
    with machine.lock:
        with suppress(NoStableName):
            if machine.has_disk():
                # A scatter has one chunk for each thread.
                name = f"{graph_digest(graph)} on {thread_count()} threads"
                if (found := _recall(name, graph)) is not None:
                    return found
        program = _assemble(graph)
        if name is not None:
            with suppress(NoStableName):
                _store(name, program, graph)
        return program
