"""Differentiating with respect to what the function gathers from its arguments.

In `residuals(cameras[i], points[j])` many results share each camera, so their rows cannot share a reverse
pass. They share none of the gathered copies, so two passes do. The entries are then moved to the columns
that the copies came from.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Atom, Graph, Var
from xpgrad.core.primitives.segments import totals
from xpgrad.core.values import Value, placement
from xpgrad.jacobians.sparsity.constants import VIEWS, on_host
from xpgrad.jacobians.sparsity.matrices import BlockPattern, SparseBlocks
from xpgrad.jacobians.sparsity.sets import Ints
from xpgrad.jacobians.sparsity.staged import StagedCall
from xpgrad.sparse.pattern import picked, placed


class Origin(NamedTuple):
    """An array holds the `elements` of the primal that has this `number`."""

    number: int
    elements: Ints


class Cut(NamedTuple):
    """`staged` takes `inputs`: the primals, and then what was gathered from them."""

    staged: StagedCall
    inputs: list[Value]
    origins: list[Origin]


def cut_at_gathers(staged: StagedCall, primals: Sequence[Value]) -> Cut | None:
    graph, args = staged.graph, [*staged.constants, *staged.others, *primals]
    own = graph.inputs[len(args) - len(primals) :]
    varying, gathered = set(graph.inputs[len(staged.constants) :]), list[Var]()
    origins = {
        var: Origin(number, np.arange(math.prod(var.shape)).reshape(var.shape))
        for number, var in enumerate(own)
    }

    def values(atoms: Sequence[Atom]) -> list[Value]:
        return graph.with_outputs(atoms).pruned(keep_checks=False).run(args)

    for node in graph.nodes:
        if varying.isdisjoint(node.inputs):
            continue
        varying.update(node.outputs)
        if (origin := origins.get(node.inputs[0])) is None:
            continue
        if node.primitive.name in VIEWS:
            elements = node.primitive.evaluate([origin.elements], node.params)
        elif node.primitive is ops.take and node.inputs[1] not in varying:
            if (ids := on_host(*values(node.inputs[1:]), guard=True)) is None:
                continue
            elements = origin.elements[ids]
            gathered += node.outputs
        else:
            continue
        origins[node.outputs[0]] = origin._replace(elements=np.asarray(elements))
    if not gathered:
        return None
    nodes = [node for node in graph.nodes if node.outputs[0] not in gathered]
    return Cut(
        staged._replace(graph=Graph([*graph.inputs, *gathered], nodes, graph.outputs).pruned()),
        [*primals, *values(gathered)],
        [origins[var] for var in (*own, *gathered)],
    )


def _merged(pattern: BlockPattern, parts: Sequence[tuple[tuple[BlockPattern, Value], Origin]]) -> Value:
    """The values of `pattern`, or None if it lacks an entry of `parts`."""
    keys = np.concatenate(
        [own.rows * pattern.shape[1] + origin.elements.ravel()[own.cols] for (own, _), origin in parts]
    )
    places = np.searchsorted(pattern.keys, keys)
    if np.any(places == pattern.count) or not np.array_equal(pattern.keys[places], keys):
        return None
    arrays = [values for (_, values), _ in parts]
    arrays = [values for values in arrays if values.shape[0]] or arrays[:1]
    values = ops.concat(*arrays, axis=0) if len(arrays) > 1 else arrays[0]
    if np.array_equal(places, np.arange(pattern.count)):
        return values
    if np.all(np.bincount(places, minlength=pattern.count) == 1):
        return picked(values, np.argsort(places))
    return totals(values, placed(places, placement(values) or NUMPY), pattern.count)


def in_own_columns(cut: Cut, blocks: SparseBlocks, patterns: list[list[BlockPattern]]) -> SparseBlocks | None:
    """From the `blocks` of the cut function, those of the whole one, which have these `patterns`."""
    found = [
        [
            (pattern, _merged(pattern, [part for part in zip(row, cut.origins) if part[1].number == number]))
            for number, pattern in enumerate(wanted)
        ]
        for row, wanted in zip(blocks, patterns)
    ]
    return None if any(values is None for row in found for _, values in row) else found
