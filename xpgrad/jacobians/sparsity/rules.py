"""For each op, which inputs each element of its result may depend on.

A rule is called only if some operand has labels, and its result is broadcast to the op's shape.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.graph import Node
from xpgrad.core.primitives.dispersion import Dispersion
from xpgrad.core.primitives.matrices.alerts import Passing
from xpgrad.core.rules import Elementwise, Reduction
from xpgrad.jacobians.sparsity import windows
from xpgrad.jacobians.sparsity.constants import Among, Known
from xpgrad.jacobians.sparsity.context import Context, has_labels, labels_of, union_of, union_of_all
from xpgrad.jacobians.sparsity.sets import Ints, Sets

# Indices computed from values may point anywhere that they can reach. Past these sizes that would be too
# dense to be of use, so they count as part of the path, as a Python branch does.
_MOST_CHOICES, _MOST_REACHABLE = 64, 1 << 20
# A constant matrix that is mostly full is taken as full, if it would cost more terms than this.
_MOST_TERMS = 1 << 22

Rule: TypeAlias = Callable[[Context, Node, Sequence[Any]], Any]


def _data(node: Node, operands: Sequence[Any], count: int | None) -> list[Ints]:
    return list(map(labels_of, operands[:count], node.inputs))


def _everything(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    return union_of_all(sets, operands)


def _elementwise(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    if node.primitive is ops.where and type(condition := sets.read(operands[0])) is np.ndarray:
        return np.where(condition, *_data(node, operands, 3)[1:])
    labels = union_of(sets, operands)
    if node.primitive is ops.multiply:
        for factor, like in zip(operands, node.inputs):
            # A single number is a coefficient, which may well be 0 only for now.
            if type(factor) is Known and not factor.per_step and math.prod(like.shape) > 1:
                nonzero = sets.read(factor)
                labels = np.where(nonzero, labels, 0) if type(nonzero) is np.ndarray else labels
    return labels


def _move(sets: Context, node: Node, operands: Sequence[Any]) -> Any:
    """The op itself, on labels."""
    primitive: Any = getattr(node.primitive, "original", node.primitive)
    data = _data(node, operands, primitive.arity)
    indices = [sets.read(operand, guard=True) for operand in operands[len(data) :]]
    if not all(type(index) is np.ndarray for index in indices):
        return _everything(sets, node, operands)
    return primitive.evaluate([*data, *indices], node.params)


def _added_at(sets: Sets, target: Ints, positions: Ints, extra: Ints) -> Ints:
    """`target`, with `extra` joined to its elements at flat `positions`, which may repeat."""
    result = np.array(target, order="C")
    touched, groups = np.unique(positions, return_inverse=True)
    joined = sets.grouped(groups.ravel(), np.broadcast_to(extra, positions.shape).ravel(), len(touched))
    flat = result.reshape(-1)
    flat[touched] = sets.union(flat[touched], joined)
    return result


def _add_to_region(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    target, extra = _data(node, operands, 2)
    result, key = np.array(target), ops.as_key(node.params["at"])
    result[key] = sets.union(np.asarray(target[key]), extra)
    return result


def _add_to_elements(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    target, extra = _data(node, operands, 2)
    coordinates = [sets.read(operand, guard=True) for operand in operands[2:]]
    if not all(type(index) is np.ndarray for index in coordinates):
        return _everything(sets, node, operands)
    return _added_at(sets, target, np.arange(target.size).reshape(target.shape)[..., *coordinates], extra)


def _rows_reached(sets: Context, ids: Sequence[Any], shape: Sequence[int], rows: int) -> Among:
    """`ids` has the index operand, and outside loops also its value at this point."""
    found = sets.read(ids[0], guard=True)
    if type(found) is np.ndarray:
        return Among(found.astype(np.int64), 0, 1)
    if type(found) is not Among or not found.fits(rows):
        found = Among(np.zeros(shape, np.int64), 1, rows)
    if found.choices > _MOST_CHOICES and math.prod(shape) * found.choices > _MOST_REACHABLE:
        now = sets.read(ids[1], guard=True) if len(ids) > 1 else None
        found = found if now is None else Among(now.astype(np.int64), 0, 1)
    return found._replace(first=np.broadcast_to(found.first, shape))


def _choices(among: Among) -> tuple[Ints, Ints]:
    """A row of reachable indices for each kind of element, and the kind of each."""
    firsts, kinds = np.unique(among.first, return_inverse=True)
    return firsts[:, None] + among.stride * np.arange(among.choices), kinds.reshape(among.first.shape)


def _take(sets: Context, node: Node, operands: Sequence[Any]) -> Any:
    labels = operands[0]
    among = _rows_reached(sets, operands[1:], node.inputs[1].shape, len(labels))
    if among.choices == 1:
        return labels[among.first]
    reachable, kinds = _choices(among)
    return sets.along(labels[reachable], [1])[:, 0][kinds]


def _rows_added(sets: Sets, target: Ints, rows: Ints, extra: Ints) -> Ints:
    width = math.prod(target.shape[1:])
    within = np.arange(width).reshape(target.shape[1:])
    return _added_at(sets, target, np.asarray(np.add.outer(rows * width, within)), extra)


def _scatter_add(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    target, extra = _data(node, operands, 2)
    if not has_labels(operands[1]):
        return target
    among = _rows_reached(sets, operands[2:], node.inputs[2].shape, len(target))
    if among.choices == 1:
        return _rows_added(sets, target, among.first, extra)
    reachable, kinds = _choices(among)
    by_kind = _rows_added(sets, np.zeros((len(reachable), *target.shape[1:]), np.int64), kinds, extra)
    return _rows_added(sets, target, reachable, by_kind[:, None])


def _scatter_replace(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    if type(ids := sets.read(operands[2], guard=True)) is not np.ndarray:
        # Any row may be the one that is replaced, or may keep what it had.
        return _scatter_add(sets, node, operands)
    target, new = _data(node, operands, 2)
    result = np.array(target)
    result[ids] = new
    return result


def _over_axes(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    return sets.along(operands[0], node.params["axes"] if "axes" in node.params else [node.params["axis"]])


def _rows_mixed(sets: Sets, nonzero: Any, labels: Ints) -> Ints:
    """A constant matrix times `labels`. `nonzero` is None where the matrix may be anything."""
    width = labels.shape[-1]
    if type(nonzero) is np.ndarray:
        stack = np.broadcast_shapes(nonzero.shape[:-2], labels.shape[:-2])
        count, height = math.prod(stack), nonzero.shape[-2]
        share = np.count_nonzero(nonzero) / nonzero.size
        if share < (0.5 if count * math.prod(nonzero.shape[-2:]) * width > _MOST_TERMS else 1):
            nonzero, labels = (
                np.broadcast_to(x, (*stack, *x.shape[-2:])).reshape(count, *x.shape[-2:])
                for x in (nonzero, labels)
            )
            matrix, row, term = np.nonzero(nonzero)
            groups = ((matrix * height + row) * width)[:, None] + np.arange(width)
            return sets.grouped(groups, labels[matrix, term], count * height * width).reshape(
                *stack, height, width
            )
    return sets.along(labels, [labels.ndim - 2])


def _matmul(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    (x, y), parts = operands, []
    if has_labels(y):
        parts.append(_rows_mixed(sets, sets.read(x), y))
    if has_labels(x):
        nonzero = sets.read(y)
        parts.append(_rows_mixed(sets, nonzero.mT if type(nonzero) is np.ndarray else None, x.mT).mT)
    return union_of(sets, parts)


def _whole_matrices(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    return union_of(sets, [sets.along(x, [x.ndim - 2, x.ndim - 1]) for x in filter(has_labels, operands)])


def _solve(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    matrix, sides = operands
    by_matrix = _whole_matrices(sets, node, [matrix]) if has_labels(matrix) else None
    return union_of(sets, [by_matrix, sets.along(sides, [sides.ndim - 2]) if has_labels(sides) else None])


def _sparse_product(sets: Context, node: Node, operands: Sequence[Any]) -> Ints:
    (dense, values), (rows, cols) = _data(node, operands, 2), (sets.read(x, guard=True) for x in operands[2:])
    if type(rows) is not np.ndarray or type(cols) is not np.ndarray:
        return _everything(sets, node, operands)
    empty = np.zeros(node.outputs[0].shape, np.int64)
    return _rows_added(sets, empty, rows, sets.union(dense[cols], values[:, None]))


_BY_NAME: dict[str, Rule] = {
    **dict.fromkeys(["reshape", "permute", "broadcast_to", "concat", "roll"], _move),
    **dict.fromkeys(["index", "index_update", "pick", "put"], _move),
    **dict.fromkeys(["sum", "fft", "rfft", "irfft"], _over_axes),
    **dict.fromkeys(["expm", "inverse"], _whole_matrices),
    **dict.fromkeys(["running_sum", "running_product"], windows.running_sum),
    "index_add": _add_to_region,
    "put_add": _add_to_elements,
    "take": _take,
    "scatter_add": _scatter_add,
    "scatter_replace": _scatter_replace,
    "convolution": windows.convolution,
    **dict.fromkeys(["conv", "conv_transpose"], windows.layer),
    "matmul": _matmul,
    "sparse_product": _sparse_product,
}


def rule_for(node: Node) -> Rule:
    """Without a rule of its own, every element of a result depends on every element of the operands."""
    primitive = node.primitive
    if isinstance(primitive, Elementwise):
        return _elementwise
    if isinstance(primitive, Passing):
        return lambda sets, node, operands: operands[0]
    if isinstance(primitive, (Reduction, Dispersion)):
        return _over_axes
    return _solve if isinstance(primitive, ops.Solver) else _BY_NAME.get(primitive.name, _everything)
