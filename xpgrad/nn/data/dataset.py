"""A user's tree of arrays, sequences and indexable objects, as something to take batches from."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import trees
from xpgrad.core.cells import transfer
from xpgrad.core.operands import is_plain_array, plain, refuse_foreign_array
from xpgrad.core.values import placement
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, ShapeError
from xpgrad.nn.data.mapped import HostArray, release, take_rows
from xpgrad.nn.data.ragged import Padded, Ragged

_HOW = "A dataset is an array, a data.Ragged, an object with __len__ and __getitem__, or a tree of them."


def _is_scalar(x: Any) -> bool:
    return isinstance(x, (numbers.Number, str, np.generic))


class _Indexable:
    """Keeps examples in a dataclass or a list from being taken apart as a tree."""

    def __init__(self, examples: Any) -> None:
        self.examples = examples

    def __len__(self) -> int:
        return len(self.examples)

    def __getitem__(self, number: int) -> Any:
        return self.examples[number]


def _holds_examples(node: Any) -> bool:
    if isinstance(node, list):
        return bool(node) and all(isinstance(part, (tuple, Mapping)) for part in node)
    return dataclasses.is_dataclass(node) and hasattr(node, "__len__") and hasattr(node, "__getitem__")


def _lists_as_arrays(node: Any, *, is_example: bool = False) -> Any:
    """A list of labels, or of rows of numbers, is one array rather than a tree of scalars."""
    if not is_example and _holds_examples(node):
        return _Indexable(node)
    if isinstance(node, Mapping):
        return {key: _lists_as_arrays(part, is_example=is_example) for key, part in node.items()}
    if isinstance(node, range):
        return np.asarray(node)
    if isinstance(node, list) and node:
        first = node
        while isinstance(first, list) and first:
            first = first[0]
        if _is_scalar(first) and (first is not node[0] or all(map(_is_scalar, node))):
            try:
                return np.asarray(node)
            except ValueError:
                raise ShapeError("These lists have unequal lengths. Wrap them in data.Ragged.") from None
    if not isinstance(node, (list, tuple)):
        return node
    parts = [_lists_as_arrays(part, is_example=is_example) for part in node]
    return type(node)(*parts) if hasattr(node, "_fields") else type(node)(parts)


def _column(leaf: Any, path: str) -> Any:
    place = f"The dataset's {path!r}" if path else "The dataset"
    if hasattr(leaf, "iloc") and hasattr(leaf, "to_numpy"):
        leaf = leaf.to_numpy()  # pandas would index by label.
    refuse_foreign_array(leaf)
    if isinstance(leaf, np.ndarray) and type(leaf) not in (np.ndarray, np.memmap):
        plain(leaf)  # It says why a subclass is refused.
    if is_plain_array(leaf):
        if leaf.ndim:
            return leaf
    elif isinstance(leaf, Ragged) or (
        hasattr(leaf, "__len__")
        and hasattr(leaf, "__getitem__")
        and not isinstance(leaf, (str, bytes, np.generic))
    ):
        return leaf
    raise ArgumentTypeError(f"{place} is {leaf!r:.60}, which has no examples to take. {_HOW}")


def _length(column: Any) -> int:
    return int(column.shape[0]) if is_plain_array(column) else len(column)


def _delivered(array: Any, backend: Backend | None) -> Any:
    if isinstance(array, np.ndarray):
        # Names and other objects stay on the host.
        if array.dtype.kind not in "biufc":
            return array
        array = plain(array)
    return array if backend in (None, placement(array)) else transfer(array, backend)


def _own_copy(leaf: Any) -> HostArray:
    """A dataset may fill one buffer again for each example."""
    if is_plain_array(leaf) and not isinstance(leaf, np.ndarray):
        return (placement(leaf) or NUMPY).to_numpy(leaf)
    copy = np.array(np.asarray(leaf))
    release(leaf)
    return copy


def _stacked(examples: Any, ids: list[int], backend: Backend | None) -> Any:
    structure, rows = None, []
    for number in ids:
        leaves, own = trees.flatten(_lists_as_arrays(examples[number], is_example=True))
        if structure is None:
            structure, backend = own, backend or next(filter(None, map(_device_of, leaves)), None)
        elif own != structure:
            what = f"Example {number}, like example {ids[0]},"
            leaves = trees.flatten_like(structure, own.unflatten(leaves), what)
        rows.append(list(map(_own_copy, leaves)))
        if (shapes := [x.shape for x in rows[-1]]) != [x.shape for x in rows[0]]:
            raise ShapeError(
                f"Example {number} has the shapes {shapes}, but example {ids[0]} has "
                f"{[x.shape for x in rows[0]]}. For sequences of unequal length, use data.Ragged."
            )
    assert structure is not None
    return structure.unflatten([_delivered(np.stack(parts), backend) for parts in zip(*rows)])


def _device_of(leaf: Any) -> Backend | None:
    return placement(leaf) if is_plain_array(leaf) and not isinstance(leaf, np.ndarray) else None


class Dataset:
    def __init__(self, tree: Any) -> None:
        leaves, self.structure = trees.flatten(_lists_as_arrays(tree))
        paths = trees.paths(self.structure)
        self.columns = list(map(_column, leaves, paths))
        if not self.columns:
            raise ArgumentValueError(f"This dataset holds nothing. {_HOW}")
        lengths = list(map(_length, self.columns))
        if (odd := next((n for n, length in enumerate(lengths) if length != lengths[0]), None)) is not None:
            raise ShapeError(
                f"The parts of a dataset must have one length, but {paths[0]!r} has {lengths[0]} and "
                f"{paths[odd]!r} has {lengths[odd]}. For sequences of unequal length, use data.Ragged."
            )
        self.size = lengths[0]

    def sequence_lengths(self) -> HostArray:
        """The longest sequence of each example."""
        ragged = [column.lengths for column in self.columns if isinstance(column, Ragged)]
        if not ragged:
            raise ArgumentValueError("Buckets sort sequences by length, and this dataset has no data.Ragged.")
        return np.max(ragged, axis=0)  # type: ignore[no-any-return]

    def batch(self, ids: HostArray, width: int | None, backend: Backend | None) -> Any:
        return self.structure.unflatten([self._part(column, ids, width, backend) for column in self.columns])

    def _part(self, column: Any, ids: HostArray, width: int | None, backend: Backend | None) -> Any:
        if isinstance(column, Ragged):
            return Padded(*(_delivered(part, backend) for part in column._padded(ids, width)))
        if isinstance(column, np.ndarray):
            return _delivered(take_rows(column, ids), backend)
        if (home := _device_of(column)) is not None:
            positions = home.from_numpy(ids.astype(home.default_dtype("i")))
            return _delivered(home.run(home.xp.take, column, positions, axis=0), backend)
        return _stacked(column, ids.tolist(), backend)


class Collated:
    """Examples that a user's function makes into a batch."""

    def __init__(self, examples: Any, collate: Callable[[list[Any]], Any]) -> None:
        is_indexable = hasattr(examples, "__len__") and hasattr(examples, "__getitem__")
        if not callable(collate) or not is_indexable or isinstance(examples, (tuple, Mapping, str)):
            raise ArgumentTypeError(
                "collate_fn is a function of a list of examples, and its dataset is one list, or one object "
                "with __len__ and __getitem__. For several arrays, pass list(zip(x, y))."
            )
        self.examples, self.collate, self.size = _column(examples, ""), collate, len(examples)

    def sequence_lengths(self) -> HostArray:
        raise ArgumentValueError("Buckets pad a data.Ragged themselves, so they cannot go with collate_fn.")

    def batch(self, ids: HostArray, width: int | None, backend: Backend | None) -> Any:
        batch = self.collate([self.examples[number] for number in ids.tolist()])
        if backend is None:
            return batch
        leaves, structure = trees.flatten(batch)
        return structure.unflatten([_delivered(x, backend) if is_plain_array(x) else x for x in leaves])
