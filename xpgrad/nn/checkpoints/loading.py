"""`load`: read and check everything, and only then change what the caller gave."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from xpgrad.backends import transfers
from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import get_backend
from xpgrad.core import trees
from xpgrad.core.boundary import backend_among
from xpgrad.core.cells import Cell, Stateful, write_all
from xpgrad.core.frames import following
from xpgrad.core.operands import is_array, is_plain_array, refuse_foreign_array, unshared
from xpgrad.core.random import default_generator
from xpgrad.core.values import HOST_SCALARS, Value, dtype_of, placement
from xpgrad.errors import ArgumentTypeError, StateDictError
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
from xpgrad.nn.checkpoints.nodes import Node, Reader, kind_of, without_state
from xpgrad.nn.optim import Optimizer
from xpgrad.nn.resumable import Commit, Resumable, refuse_in_transform
from xpgrad.nn.state import prepare_load

_PLAIN = (bool, int, float, complex, str, bytes, type(None), os.PathLike)


def _placed(array: file.HostArray, backend: Backend) -> Value:
    if backend is NUMPY:
        return array
    if array.dtype == np.float16 and array.dtype not in backend.dtypes:
        array = array.astype(np.float32)
    return backend.from_numpy(array)


def _copied(tree: Any) -> Any:
    leaves, structure = trees.flatten(tree)
    return structure.unflatten([unshared(leaf) if is_plain_array(leaf) else leaf for leaf in leaves])


def _has_form(like: Any) -> bool:
    """Whether it holds anything that the file must fit. Plain values only keep a place."""
    if is_object(like) or (apart := taken_apart(like)) is None:
        return not isinstance(like, _PLAIN)
    return any(map(_has_form, apart[0].values()))


def _has_fields(like: Any) -> bool:
    return not isinstance(like, dict) and not is_sequence(like) and taken_apart(like) is not None


def _outline(like: Any, path: str, names: dict[str, Node]) -> Node:
    """A description for a plain file, from the dotted names that `like` would be saved under."""
    if path and path in names:
        return names.pop(path)
    parts = []
    if not is_object(like := bare(like)) and (apart := taken_apart(like)) is not None:
        for key, part in apart[0].items():
            found = _outline(part, joined(path, key), names)
            if found != {"dict": []} or is_object(part):
                parts.append([key, found])
    prefix = f"{path}." if path else ""
    parts += [[name.removeprefix(prefix), names.pop(name)] for name in list(names) if name.startswith(prefix)]
    return {"dict": parts}


class _Loading:
    """One pass over `like` gathers the result, the changes to make, and every fault."""

    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.faults: list[str] = []
        self.writes: dict[Cell, Value] = {}
        self.commits: list[Commit] = []
        self.others: list[tuple[Any, Any]] = []
        self.has_optimiser = False

    def fault(self, path: str, problem: str) -> None:
        self.faults.append(f"{repr(path) if path else 'The whole'} {problem}".replace("\n", "\n  "))

    def free(self, node: Node) -> Any:
        return self.reader.plain(node, lambda array: _placed(array, get_backend()))

    def fitted(self, like: Any, node: Node, path: str) -> Any:
        refuse_foreign_array(like)
        if isinstance(like, Cell):
            if (value := self._array(like._read(), node, path)) is not None:
                self.writes[like] = value
        elif is_array(like):
            return self._array(like, node, path)
        elif is_object(bare(like)):
            self._object(bare(like), node, path)
        elif isinstance(like, _PLAIN):
            return self.free(node)
        elif taken_apart(like) is not None:
            return self._container(like, node, path)
        else:
            raise ArgumentTypeError(
                f"Cannot load into a {type(like).__name__}{f' (at {path!r})' if path else ''}. Use None "
                "there to get what was saved, or give it state_dict and load_state_dict."
            )
        return like

    def _array(self, like: Value, node: Node, path: str) -> Value:
        saved, dtype = self.reader.plain(node), dtype_of(like)
        if not isinstance(saved, (np.ndarray, np.generic, int, float, complex)):
            return self.fault(path, f"is a {type(saved).__name__} in the file, not an array")
        saved = np.asarray(saved)
        if saved.shape != tuple(like.shape):
            return self.fault(path, f"has shape {saved.shape} in the file, not {tuple(like.shape)}")
        if not np.can_cast(saved.dtype, dtype, "same_kind"):
            return self.fault(path, f"is {saved.dtype} in the file, not {dtype}")
        with np.errstate(over="ignore"):
            array = saved.astype(dtype, copy=False)
        if array is not saved and np.any(
            np.isinf(array) > np.isinf(saved) if dtype.kind in "fc" else array != saved
        ):
            return self.fault(path, f"has {saved.dtype} values that do not fit in {dtype}")
        if type(like) in HOST_SCALARS:
            return array[()]
        return array if isinstance(like, np.ndarray) else _placed(array, placement(like) or NUMPY)

    def _object(self, like: Any, node: Node, path: str) -> None:
        self.has_optimiser |= isinstance(like, Optimizer)
        try:
            if has_users_methods(like):
                self.others.append((like, self.free(node)))
            elif isinstance(like, Resumable):
                self.commits.append(like._prepared(self.reader.plain(node)))
            else:
                self._module(like, node, path)
        except StateDictError as error:
            lenient = "Use load_state_dict(xg.load(path), strict=False)"
            self.fault(path, f"differs. {error.message.replace('Pass strict=False', lenient)}")

    def _module(self, like: Stateful, node: Node, path: str) -> None:
        saved = self.reader.parts(node) if kind_of(without_state(node)) == "dict" else None
        if saved is not None and kind_of(node) == "state":
            held = attached(like)
            for key in [key for key, part in saved.items() if kind_of(part) == "state"]:
                part = saved.pop(key)
                if key in held:
                    self._object(held[key], part, joined(path, key))
        if saved is None or any(self.reader.parts(part) is not None for part in saved.values()):
            found = "no dict" if saved is None else f"a dict of {list(saved)}"
            self.fault(path, f"is {found} in the file, not a {type(like).__name__}. Give like= that form.")
        else:
            state = {key: self.reader.plain(part) for key, part in saved.items()}
            self.writes |= prepare_load(like, state, True)[0]

    def _container(self, like: Any, node: Node, path: str) -> Any:
        apart, saved = taken_apart(like), self.reader.parts(node)
        assert apart is not None
        parts, rebuild = apart
        if not _has_form(like) and not _has_fields(like):
            # A history or a dict of settings may have grown.
            if saved is None or is_sequence(like) != (kind_of(without_state(node)) != "dict"):
                return self.free(node)
            if not is_sequence(like) and (missing := [key for key in parts if key not in saved]):
                return self.fault(path, f"has no {missing} in the file, only {list(saved)}")
            return rebuild(
                {key: self.fitted(parts.get(key), part, joined(path, key)) for key, part in saved.items()}
            )
        if saved is None:
            return self.fault(path, f"is one value in the file, not a {type(like).__name__}")
        missing, extra = (
            [key for key in parts if key not in saved],
            [key for key in saved if key not in parts],
        )
        # A dict of objects may pick some of those in the file. A tree of arrays must have them all.
        if (
            isinstance(like, dict)
            and any(is_object(bare(part)) for part in parts.values())
            and self.reader.file.content
        ):
            extra = []
        if missing:
            self.fault(path, f"has no {missing} in the file, only {list(saved)}")
        if extra:
            self.fault(path, f"also has {extra} in the file")
        fitted = {
            key: self.fitted(part, saved[key], joined(path, key))
            for key, part in parts.items()
            if key in saved
        }
        return None if missing else rebuild(fitted)

    def commit(self) -> None:
        # Users' objects may refuse their state, so they go first, and go back if one does.
        earlier: list[tuple[Any, Any]] = []
        try:
            for other, state in self.others:
                earlier.append((other, _copied(other.state_dict())))
                other.load_state_dict(state)
        except BaseException:
            for other, state in reversed(earlier):
                other.load_state_dict(state)
            raise
        write_all(self.writes)
        for commit in self.commits:
            commit()


def load(path: Any, *, like: Any = None) -> Any:
    """The tree in a checkpoint, or the tensors of any safetensors file by name.

    Without `like`, arrays go to the selected backend, and a module or optimiser comes as its state dict.
    With it, the modules, optimisers and other objects in `like` are filled in place, and its arrays and
    plain values come back new, each on its own backend. With an optimiser, the generator behind dropout
    is restored too. If anything does not fit, nothing changes.
    """
    path = file.as_path(path)
    refuse_in_transform("xg.load")
    with file.reading(path) as opened, transfers.explicit():
        loading, content = _Loading(Reader(opened)), opened.content or {}
        if opened.content is None:
            tree = _outline(like, "", {name: {"array": name} for name in opened.names})
        else:
            tree = loading.reader.tree()
        # New optimiser state goes where the model is.
        with following(backend_among(map(bare, trees.flatten(like)[0]))):
            result = loading.fitted(like, tree, "")
    if loading.faults:
        raise StateDictError(
            f"{path!r} does not fit `like`, so nothing was loaded:\n  " + "\n  ".join(loading.faults)
        )
    if loading.has_optimiser and "generator" in content:
        state = {name: np.uint64(number) for name, number in content["generator"].items()}
        # First, so that a generator that `like` names has the last word.
        loading.writes = prepare_load(default_generator, state, True)[0] | loading.writes
    loading.commit()
    return result
