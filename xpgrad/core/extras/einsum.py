"""Einstein summation, as diagonals, sums and batched matrix products."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xpgrad.core import aliasing
from xpgrad.core import primitives as ops
from xpgrad.core.extras.subscripts import LETTERS, Equation, Labels, equation_for, separated
from xpgrad.core.handle import Handle
from xpgrad.core.operands import array_value, as_ints, box, promote, together, unshared
from xpgrad.core.parts import Layout
from xpgrad.core.values import BOOL, Shape, Value, dtype_of, placement
from xpgrad.errors import ArgumentValueError

# Each step takes the operands at these positions, and appends their product.
Path: TypeAlias = tuple[tuple[int, ...], ...]

# Trying every order takes about as long as the factorial of the number of operands, squared.
_MOST_SEARCHED = 6
# NumPy's default, that no product outgrow the largest operand, can rule out every good order.
_NO_SIZE_LIMIT = 1 << 256


class _Term(NamedTuple):
    """An operand or a partial product. No axis has size 1, so none broadcasts."""

    value: Value
    labels: Labels

    def sizes(self, labels: Sequence[int]) -> list[int]:
        return [self.value.shape[self.labels.index(label)] for label in labels]

    def ordered(self, labels: Sequence[int]) -> Value:
        return ops.permuted(self.value, [self.labels.index(label) for label in labels])

    def grouped(self, *groups: Sequence[int]) -> Value:
        """With one axis for each group of labels."""
        moved = self.ordered([label for group in groups for label in group])
        return ops.reshaped(moved, [math.prod(self.sizes(group)) for group in groups])

    def aligned(self, labels: Sequence[int]) -> Value:
        return self.grouped(*[[label] if label in self.labels else [] for label in labels])

    def summed_to(self, kept: Collection[int]) -> _Term:
        axes = tuple(axis for axis, label in enumerate(self.labels) if label not in kept)
        if not axes:
            return self
        labels = tuple(label for label in self.labels if label in kept)
        return _Term(ops.reshaped(ops.reduce_sum(self.value, axes=axes), self.sizes(labels)), labels)


def _term(value: Value, labels: Labels) -> _Term:
    """An operand without its axes of size 1, and with only the diagonal of those that share a label."""
    axes = [axis for axis, size in enumerate(value.shape) if size != 1]
    value, labels = ops.reshaped(value, [value.shape[a] for a in axes]), tuple(labels[a] for a in axes)
    while repeated := [label for label in labels if labels.count(label) > 1]:
        same = [axis for axis, label in enumerate(labels) if label == repeated[0]]
        rest = [axis for axis in range(len(labels)) if axis not in same]
        size = value.shape[same[0]]
        flat = ops.reshaped(
            ops.permuted(value, rest + same), [*(value.shape[axis] for axis in rest), size ** len(same)]
        )
        step = sum(size**power for power in range(len(same)))
        value = ops.slice_axis(flat, len(rest), range(0, size ** len(same), step))
        labels = (*(labels[axis] for axis in rest), repeated[0])
    return _Term(value, labels)


def _matrix_product(left: Value, right: Value) -> Value:
    if dtype_of(left) != BOOL:
        return ops.matmul(left, right)
    return ops.convert(ops.matmul(*[ops.convert(side, np.dtype("float32")) for side in (left, right)]), BOOL)


def _product(left: _Term, right: _Term, kept: Collection[int]) -> _Term:
    left, right = left.summed_to({*kept, *right.labels}), right.summed_to({*kept, *left.labels})
    # The order of the larger one is kept, so that it is the less likely to be copied.
    larger = max(left, right, key=lambda term: math.prod(term.value.shape))
    shared = [label for label in larger.labels if label in left.labels and label in right.labels]
    batch, inner = ([label for label in shared if (label in kept) is side] for side in (True, False))
    rows, columns = ([label for label in term.labels if label not in shared] for term in (left, right))
    if not inner:
        labels = tuple(dict.fromkeys([*larger.labels, *left.labels, *right.labels]))
        times = ops.logical_and if dtype_of(left.value) == BOOL else ops.multiply
        return _Term(times(left.aligned(labels), right.aligned(labels)), labels)
    stack = [batch] if batch else []
    product = _matrix_product(left.grouped(*stack, rows, inner), right.grouped(*stack, inner, columns))
    return _Term(
        ops.reshaped(product, left.sizes(batch + rows) + right.sizes(columns)), (*batch, *rows, *columns)
    )


@functools.lru_cache(maxsize=512)
def _best_path(inputs: tuple[Labels, ...], shapes: tuple[Shape, ...], output: Labels, search: str) -> Path:
    # Labels that always appear together act as one, which leaves NumPy enough letters.
    sizes = {label: size for labels, shape in zip(inputs, shapes) for label, size in zip(labels, shape)}
    merged: dict[tuple[bool, ...], int] = {}
    for label, size in sizes.items():
        places = tuple(label in labels for labels in (*inputs, output))
        merged[places] = merged.get(places, 1) * size
    if len(merged) > len(LETTERS) or 0 in sizes.values():
        return _left_to_right(len(inputs))
    *terms, result = (
        {letter: size for letter, (places, size) in zip(LETTERS, merged.items()) if places[number]}
        for number in range(len(inputs) + 1)
    )
    text = ",".join(map("".join, terms)) + "->" + "".join(result)
    stand_ins = [np.broadcast_to(False, tuple(term.values())) for term in terms]
    return tuple(np.einsum_path(text, *stand_ins, optimize=[search, _NO_SIZE_LIMIT])[0][1:])


def _left_to_right(count: int) -> Path:
    return ((0, 1), *((left, 0) for left in range(count - 2, 0, -1))) if count > 1 else ()


def _given_path(steps: Sequence[Any], count: int) -> Path:
    path = tuple(as_ints(step, "A step of an einsum path") for step in steps)
    for step in path:
        if not step or len(set(step) & set(range(count))) != len(step):
            raise ArgumentValueError(f"einsum: the step {step} does not fit the {count} operands left.")
        count -= len(step) - 1
    if count != 1:
        raise ArgumentValueError(f"einsum: the path leaves {count} operands, and must leave one.")
    return path


def _path(terms: Sequence[_Term], output: Labels, optimize: Any) -> Path:
    if isinstance(optimize, (list, tuple)) and optimize:
        if optimize[0] == "einsum_path":
            return _given_path(optimize[1:], len(terms))
        optimize = optimize[0]  # NumPy's (search, size limit).
    if np.ndim(optimize) or optimize not in (True, False, None, "greedy", "optimal"):
        raise ArgumentValueError(
            f"einsum: optimize is True, False, 'greedy', 'optimal' or a path from np.einsum_path, "
            f"not {optimize!r}."
        )
    if not optimize or len(terms) < 3:
        return _left_to_right(len(terms))
    if not isinstance(optimize, str):
        optimize = "optimal" if len(terms) <= _MOST_SEARCHED else "greedy"
    shapes = tuple(tuple(term.value.shape) for term in terms)
    return _best_path(tuple(term.labels for term in terms), shapes, output, optimize)


def _needed(output: Labels, others: Sequence[_Term]) -> set[int]:
    return {*output, *(label for term in others for label in term.labels)}


def _contracted(values: Sequence[Value], equation: Equation, optimize: Any) -> Value:
    output, terms = equation.output, list(map(_term, values, equation.inputs))
    terms = [term.summed_to(_needed(output, terms[:n] + terms[n + 1 :])) for n, term in enumerate(terms)]
    for step in _path(terms, output, optimize):
        group = [terms[number] for number in step]
        terms = [term for number, term in enumerate(terms) if number not in step]
        while len(group) > 1:
            if len(group) > 2:
                group.sort(key=lambda term: math.prod(term.value.shape))
            group[:2] = [_product(group[0], group[1], _needed(output, terms + group[2:]))]
        terms += group
    return terms[0].aligned(output)


class _Rearranged:
    """The view that NumPy gives of one operand when nothing is summed."""

    def __init__(self, equation: Equation) -> None:
        self.equation = equation

    def read(self, parent: Value) -> Value:
        return _contracted([parent], self.equation, False)

    def write(self, parent: Value, new: Value) -> Value:
        size = math.prod(parent.shape)
        positions = self.read(ops.reshaped(ops.arange(size, placement(parent)), parent.shape))
        return ops.reshaped(ops.scatter_set(ops.reshaped(parent, (size,)), new, positions), parent.shape)

    def layout(self, parent: Layout) -> Layout | None:
        return None


def einsum(subscripts: Any, /, *operands: Any, optimize: Any = True) -> Any:
    """Sums of products of `operands`, in either of NumPy's notations: `einsum("ij,jk->ik", a, b)` or
    `einsum(a, [0, 1], b, [1, 2], [0, 2])`.

    Operands are multiplied in pairs, in the cheapest order found. `optimize` may also be False (from
    left to right), "greedy", "optimal" or a path from `np.einsum_path`.
    """
    written, arrays = separated((subscripts, *operands))
    values = promote(*arrays)[0] if len(arrays) > 1 else [array_value(arrays[0])]
    equation = equation_for(written, tuple(tuple(value.shape) for value in values))
    if len(arrays) == 1 and type(arrays[0]) is Handle and len(equation.output) == len(equation.sizes) > 0:
        return aliasing.view(arrays[0], _Rearranged(equation))
    dtype = dtype_of(values[0])
    # A partial sum may overflow float16 where the result does not.
    working = np.dtype("float32") if dtype == np.float16 else dtype
    values = [ops.convert(value, working) for value in together(values, "einsum")]
    result = ops.convert(_contracted(values, equation, optimize), dtype)
    if len(equation.output) > 1:
        aliasing.note_mixed_layouts()  # NumPy's result need not be in C order.
    return box(unshared(result) if len(values) == 1 else result)
