"""`save`: a tree as named tensors and a description in JSON."""

from __future__ import annotations

import math
import os
from typing import Any

import numpy as np

from xpgrad.backends import transfers
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import trees
from xpgrad.core.cells import Stateful
from xpgrad.core.handle import ArrayLike
from xpgrad.core.operands import is_array, refuse_foreign_array, unbox
from xpgrad.core.random import default_generator
from xpgrad.core.values import HOST_SCALARS, Value, placement
from xpgrad.errors import ArgumentTypeError, ArgumentValueError, TooDeepError
from xpgrad.nn.checkpoints import file
from xpgrad.nn.checkpoints.kinds import (
    attached,
    bare,
    has_users_methods,
    is_object,
    is_sequence,
    joined,
    taken_apart,
)
from xpgrad.nn.optim import Optimizer
from xpgrad.nn.resumable import Resumable, refuse_in_transform
from xpgrad.nn.state import state_cells


def _float(number: float) -> Any:
    return number if math.isfinite(number) else {"float": repr(number)}


def _refuse_extra_state(optimiser: Optimizer) -> None:
    for name in vars(optimiser).keys() - {"param_groups", "_memory"}:
        leaves = trees.flatten(vars(optimiser)[name])[0]
        if any(isinstance(leaf, (ArrayLike, Stateful)) or is_array(leaf) for leaf in leaves):
            raise ArgumentTypeError(
                f"This {type(optimiser).__name__} keeps state in {name!r}, which would not be saved. Give it "
                "state_dict and load_state_dict methods that include it."
            )


class _Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, file.HostArray] = {}
        self.has_optimiser = False
        self._open: set[int] = set()

    def _tensor(self, value: Value, path: str) -> Any:
        array = np.asarray(value, order="C") if placement(value) in (None, NUMPY) else _to_host(value)
        stem = name = (path or "array").encode(errors="backslashreplace").decode()
        while name in self.tensors or name == "__metadata__":
            name = f"{stem}#{len(self.tensors)}{name.removeprefix(stem)}"
        node: dict[str, Any] = {"scalar" if type(value) in HOST_SCALARS else "array": name}
        if array.dtype == np.complex128:
            array, node["complex"] = array[..., None].view(np.float64), True
        self.tensors[name] = array
        return node

    def _state_of(self, node: Any) -> Any:
        self.has_optimiser |= isinstance(node, Optimizer)
        if has_users_methods(node):
            return node.state_dict()
        if isinstance(node, Optimizer):
            _refuse_extra_state(node)
        return node._saved() if isinstance(node, Resumable) else {**state_cells(node), **attached(node)}

    def encoded(self, node: Any, path: str) -> Any:
        if node is None or type(node) in (bool, int, str):
            return node
        if isinstance(node, ArrayLike) or is_array(node):
            try:
                value = unbox(node)
            except ArgumentTypeError as error:
                raise ArgumentTypeError(f"Cannot save {path or 'this'!r}. {error.message}") from None
            return self._tensor(value, path)
        if isinstance(node, float):
            return _float(float(node))
        if isinstance(node, complex):
            return {"complex": [_float(node.real), _float(node.imag)]}
        if isinstance(node, bytes):
            return {"bytes": node.hex()}
        if isinstance(node, (int, str)):
            return int(node) if isinstance(node, int) else str.__str__(node)
        if isinstance(node, os.PathLike):
            return os.fsdecode(node)
        if id(node) in self._open:
            raise ArgumentValueError(f"Cannot save {path!r}, which holds itself.")
        self._open.add(id(node))
        encoded = self._composite(bare(node), path)
        self._open.remove(id(node))
        return encoded

    def _composite(self, node: Any, path: str) -> Any:
        refuse_foreign_array(node)
        if is_object(node):
            return {"state": self.encoded(self._state_of(node), path)}
        if (apart := taken_apart(node)) is None:
            raise ArgumentTypeError(
                f"Cannot save {f'{path!r}, ' if path else ''}a {type(node).__name__}: a checkpoint never "
                "holds a pickle. Save its arrays and plain values, or give it state_dict and load_state_dict."
            )
        parts = {key: self.encoded(part, joined(path, key)) for key, part in apart[0].items()}
        if is_sequence(node):
            return {"tuple" if isinstance(node, tuple) else "list": list(parts.values())}
        return {"dict": [[self._key(key, path), part] for key, part in parts.items()]}

    def _key(self, key: Any, path: str) -> Any:
        key = key.item() if type(key) in HOST_SCALARS else key
        if isinstance(key, tuple):
            return {"tuple": [self._key(part, path) for part in key]}
        if key is not None and not isinstance(key, (int, float, complex, str, bytes)):
            raise ArgumentTypeError(
                f"Cannot save a dict{f' at {path!r}' if path else ''} with a {type(key).__name__} as a key. "
                "Use strings or numbers."
            )
        return self.encoded(key, path)


def _to_host(value: Value) -> file.HostArray:
    with transfers.explicit():
        return np.asarray((placement(value) or NUMPY).to_numpy(value), order="C")


def save(path: Any, tree: Any) -> None:
    """Write `tree` to a safetensors file, which is replaced all at once or not at all.

    `tree` may hold arrays of any backend, modules, optimisers, schedules, generators, loaders, objects
    with `state_dict` and `load_state_dict`, and plain values, in any containers. With an optimiser, the
    generator behind dropout is saved too.
    """
    path = file.as_path(path)
    refuse_in_transform("xg.save")
    encoder = _Encoder()
    try:
        content = {"tree": encoder.encoded(tree, "")}
    except RecursionError:
        raise TooDeepError from None
    if encoder.has_optimiser:
        content["generator"] = {
            name: int(cell._read()) for name, cell in state_cells(default_generator).items()
        }
    file.write(path, encoder.tensors, content)
