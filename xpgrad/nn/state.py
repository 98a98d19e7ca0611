"""A module's cells under PyTorch's keys, and filling them from a state dict."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import primitives as ops
from xpgrad.core.cells import Cell, Stateful, children, transfer, unwrapped
from xpgrad.core.handle import ArrayLike
from xpgrad.core.operands import is_array, plain, unbox
from xpgrad.core.values import PYTHON_SCALARS, Tracer, Value, concrete, dtype_of, placement
from xpgrad.errors import ArgumentTypeError, StateDictError, StructureError, TooDeepError
from xpgrad.nn.resumable import Resumable


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def _paths(node: object, path: str, above: frozenset[int], seen: set[int]) -> Iterator[tuple[str, Cell]]:
    seen.add(id(node))
    if isinstance(node, Cell):
        yield path, node
    above |= {id(node)}
    for key, child in children(node):
        part = unwrapped(child)
        # PyTorch gives a shared part a key for each attribute that holds it, but none for a list or method.
        is_attribute = part is child and isinstance(node, Stateful) and isinstance(part, (Cell, Stateful))
        # An optimiser or loader among the attributes is saved by a state of its own.
        if id(part) not in (above if is_attribute else seen) and not isinstance(part, Resumable):
            yield from _paths(part, f"{path}.{key}" if path else str(key), above, seen)


def state_cells(module: Stateful) -> dict[str, Cell]:
    """The cell behind each key of a state dict. A tied one has a key for each of its paths."""
    cells: dict[str, Cell] = {}
    try:
        paths = list(_paths(module, "", frozenset(), set()))
    except RecursionError:
        raise TooDeepError from None
    for path, cell in paths:
        if getattr(cell, "persistent", True) and cells.setdefault(path, cell) is not cell:
            raise StructureError(f"Two cells have the path {path!r}. Rename the key that has a dot in it.")
    return cells


def _as_value(given: Any) -> Value:
    if isinstance(given, ArrayLike) or is_array(given):
        return unbox(given)
    if hasattr(given, "detach"):  # One of PyTorch's tensors. NumPy has no bfloat16, but float32 holds it.
        given = given.detach().float() if str(given.dtype) == "torch.bfloat16" else given.detach()
    if type(given) in PYTHON_SCALARS or isinstance(given, (list, tuple)) or hasattr(given, "__array__"):
        return plain(np.asarray(given))
    raise TypeError(f"it is a {type(given).__name__}")


def _fitted(given: Any, cell: Cell) -> Value:
    """`given` with the cell's dtype and backend. Raises `ValueError` with the end of a sentence."""
    try:
        value, old = _as_value(given), cell._read()
    except (TypeError, RuntimeError, ValueError) as error:
        raise ValueError(f"is not a numeric array: {error}") from error
    source, dtype, backend = dtype_of(value), dtype_of(old), placement(old) or NUMPY
    if tuple(value.shape) != tuple(old.shape):
        raise ValueError(f"has shape {tuple(value.shape)}, but the module's has {tuple(old.shape)}")
    if not np.can_cast(source, dtype, "same_kind"):
        raise ValueError(f"is {source}, but the module's is {dtype}")
    if isinstance(value, Tracer) or placement(value) is backend:
        return ops.convert(value, dtype) if source != dtype else transfer(value, None)
    host = value if placement(value) in (None, NUMPY) else transfer(value, NUMPY)
    return backend.from_numpy(host.astype(dtype, copy=False))


def _are_equal(first: Value, second: Value) -> bool:
    arrays = [(placement(x) or NUMPY).to_numpy(concrete(x, np.ndarray)) for x in (first, second)]
    return np.array_equal(arrays[0], arrays[1], equal_nan=True)


def prepare_load(
    module: Stateful, state: Mapping[str, Any], strict: bool
) -> tuple[dict[Cell, Value], IncompatibleKeys]:
    """The writes that load `state`, or one error that lists everything that does not fit."""
    if not isinstance(state, Mapping):
        raise ArgumentTypeError(f"A state dict maps keys to arrays; this is a {type(state).__name__}.")
    cells, faults = state_cells(module), []
    writes: dict[Cell, Value] = {}
    given: dict[Cell, str] = {}
    for key, cell in cells.items():
        if key in state:
            first = given.setdefault(cell, key)
            try:
                value = _fitted(state[key], cell)
                if writes.setdefault(cell, value) is not value and not _are_equal(writes[cell], value):
                    raise ValueError(f"is tied to {first!r}, but their values differ")
            except ValueError as error:
                faults.append(f"{key!r} {error}")
    # Older files have no count of BatchNorm's batches, and PyTorch loads them too.
    missing = [k for k, cell in cells.items() if cell not in given and not k.endswith("num_batches_tracked")]
    unexpected = [key for key in state if key not in cells]
    if strict:
        faults += [f"{key!r} {cells[key].shape} is missing" for key in missing]
        faults += [f"{key!r} {tuple(getattr(state[key], 'shape', ()))} is unexpected" for key in unexpected]
    if faults:
        advice = "\nPass strict=False to load only the keys that both have." * (
            strict and bool(missing or unexpected)
        )
        raise StateDictError(
            f"The state dict does not fit this {type(module).__name__}, which is unchanged:\n  "
            + "\n  ".join(faults)
            + advice
        )
    return writes, IncompatibleKeys(missing, unexpected)
