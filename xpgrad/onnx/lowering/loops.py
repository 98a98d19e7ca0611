"""The loop primitive as Scan, Loop or If."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.core.graph import Atom, Node, Var
from xpgrad.core.loop import Loop
from xpgrad.onnx.lowering.writer import Writer, rule
from xpgrad.onnx.sketch import Sketch, Tensor


def _subgraph(
    w: Writer, inputs: Sequence[Atom], outputs: Sequence[Atom], body: Callable[..., list[str]]
) -> Sketch:
    sketch = w.s.inner()
    sketch.inputs = [Tensor(sketch.name("input"), atom.dtype, atom.shape) for atom in inputs]
    results = body(Writer(sketch, w.missing), [tensor.name for tensor in sketch.inputs])
    sketch.outputs = [
        Tensor(sketch.add("Identity", x), atom.dtype, atom.shape) for x, atom in zip(results, outputs)
    ]
    return sketch


@rule("scan")
def _scan(w: Writer, node: Node, *operands: str, **params: Any) -> list[str]:
    loop = Loop(**params)
    (fixed, carry, xs), (_, carried, slices) = loop.split(operands), loop.split(loop.body.inputs)
    counter, results = np.int64(0), loop.body.outputs
    if not loop.stops:
        # Scan counts its steps by an input.
        body = _subgraph(
            w,
            [*carried, *(slices or [counter])],
            results,
            lambda own, given: own.write(loop.body, [*fixed, *given[: len(carried) + len(slices)]]),
        )
        xs, stacks = xs or [w.s.positions(loop.length)], len(results) - len(carry)
        backwards = {"scan_input_directions": [1] * len(xs), "scan_output_directions": [1] * stacks}
        directions = {name: own for name, own in backwards.items() if own and loop.reverse}
        return w.s.add_many(
            "Scan", [*carry, *xs], len(results), body=body, num_scan_inputs=len(xs), **directions
        )
    if loop.length is None:

        def step(own: Writer, given: list[str]) -> list[str]:
            new = own.write(loop.body, [*fixed, *given[2:]])
            return [new[0], *new]

        body = _subgraph(w, [counter, carried[0], *carried], [results[0], *results], step)
        return w.s.add_many("Loop", ["", carry[0], *carry], len(carry), body=body)
    if type(flag := node.inputs[loop.invariants]) is not Var:
        return w.write(loop.body, [*fixed, *carry]) if flag else carry
    taken = _subgraph(w, [], results, lambda own, _: own.write(loop.body, [*fixed, *carry]))
    skipped = _subgraph(w, [], carried, lambda own, _: carry)
    return w.s.add_many("If", carry[:1], len(carry), then_branch=taken, else_branch=skipped)
