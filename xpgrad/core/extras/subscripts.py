"""Reading `einsum`'s two notations. A label is a number; those that an ellipsis stands for are negative."""

from __future__ import annotations

import collections
import functools
import operator
import string
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from xpgrad.core.values import Shape
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError

Labels: TypeAlias = tuple[int, ...]
_Written: TypeAlias = tuple[int | EllipsisType, ...]

# In NumPy's order, which is that of an implicit output.
LETTERS = string.ascii_uppercase + string.ascii_lowercase


class Subscripts(NamedTuple):
    """What the user wrote. `output` is None if it is implicit."""

    inputs: tuple[_Written, ...]
    output: _Written | None
    lettered: bool

    def name(self, label: int) -> str:
        return "'...'" if label < 0 else repr(LETTERS[label]) if self.lettered else str(label)


class Equation(NamedTuple):
    """One label for each axis of the operands and of the result."""

    inputs: tuple[Labels, ...]
    output: Labels
    sizes: dict[int, int]


def _from_letters(term: str) -> _Written:
    written: list[int | EllipsisType] = []
    for number, letters in enumerate(term.split("...")):
        written += [...] * (number > 0)
        for letter in letters.replace(" ", ""):
            if letter not in LETTERS:
                raise ArgumentValueError(
                    f"einsum: {letter!r} in {term!r} is not a subscript. Use letters, '...', commas "
                    "between operands, and one '->' before the output."
                )
            written.append(LETTERS.index(letter))
    return tuple(written)


@functools.lru_cache(maxsize=512)
def _from_text(text: str) -> Subscripts:
    inputs, arrow, output = " ".join(text.split()).partition("->")
    terms = tuple(map(_from_letters, inputs.split(",")))
    return Subscripts(terms, _from_letters(output) if arrow else None, lettered=True)


def _from_numbers(sublist: Any) -> _Written:
    try:
        written = tuple(... if entry is ... else operator.index(entry) for entry in sublist)
    except TypeError:
        raise ArgumentTypeError(
            "einsum takes a string and then the operands, or each operand followed by a list of integers "
            f"and ...; a {type(sublist).__name__} here is not such a list."
        ) from None
    if any(entry is not ... and entry < 0 for entry in written):
        raise ArgumentValueError(f"einsum: subscripts cannot be negative; got {list(written)}.")
    return written


def separated(arguments: Sequence[Any]) -> tuple[Subscripts, Sequence[Any]]:
    """The subscripts and the operands among `einsum`'s positional arguments."""
    if len(arguments) < 2:
        raise ArgumentValueError("einsum needs subscripts and at least one operand.")
    first = arguments[0]
    if isinstance(first, (str, bytes)):
        return _from_text(first if isinstance(first, str) else first.decode("latin-1")), arguments[1:]
    inputs = tuple(map(_from_numbers, arguments[1::2]))
    output = _from_numbers(arguments[-1]) if len(arguments) % 2 else None
    return Subscripts(inputs, output, lettered=False), arguments[: 2 * len(inputs) : 2]


def _expanded(written: _Written, unnamed: int) -> Labels:
    if written.count(...) > 1:
        raise ArgumentValueError("einsum: an operand or the output has more than one '...'.")
    return tuple(
        label
        for entry in written
        for label in (range(-unnamed, 0) if isinstance(entry, EllipsisType) else [entry])
    )


def _operand_labels(written: _Written, shape: Shape, number: int) -> Labels:
    named = len(written) - written.count(...)
    labels = _expanded(written, len(shape) - named)
    if len(labels) != len(shape):
        raise ShapeError(f"einsum: operand {number} has shape {shape}, but {named} subscripts.")
    return labels


def _sizes(subscripts: Subscripts, inputs: Sequence[Labels], shapes: Sequence[Shape]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for number, (labels, shape) in enumerate(zip(inputs, shapes)):
        for label, size in zip(labels, shape):
            if size != shape[labels.index(label)]:
                raise ShapeError(
                    f"einsum: operand {number} repeats the subscript {subscripts.name(label)}, so those "
                    f"axes must have one size; its shape is {shape}."
                )
            if sizes.get(label, 1) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise ShapeError(
                    f"einsum: the subscript {subscripts.name(label)} has size {size} in operand {number} "
                    f"and {sizes[label]} before it; the shapes are {', '.join(map(str, shapes))}."
                )
    return sizes


def _output_labels(subscripts: Subscripts, inputs: Sequence[Labels]) -> Labels:
    counts = collections.Counter(label for labels in inputs for label in labels)
    if subscripts.output is None:
        return tuple(sorted(label for label, count in counts.items() if count == 1 or label < 0))
    unnamed = sum(label < 0 for label in counts)
    if unnamed and ... not in subscripts.output:
        raise ShapeError(f"einsum: '...' stands for {unnamed} axes, so the output needs a '...' too.")
    output = _expanded(subscripts.output, unnamed)
    for label in output:
        if label not in counts or output.count(label) > 1:
            fault = "is repeated" if label in counts else "is in no operand"
            raise ArgumentValueError(f"einsum: the output subscript {subscripts.name(label)} {fault}.")
    return output


@functools.lru_cache(maxsize=512)
def equation_for(subscripts: Subscripts, shapes: tuple[Shape, ...]) -> Equation:
    if len(subscripts.inputs) != len(shapes):
        raise ArgumentValueError(
            f"einsum: the subscripts name {len(subscripts.inputs)} operands, but {len(shapes)} were given."
        )
    inputs = tuple(map(_operand_labels, subscripts.inputs, shapes, range(len(shapes))))
    return Equation(inputs, _output_labels(subscripts, inputs), _sizes(subscripts, inputs, shapes))
