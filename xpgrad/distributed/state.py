"""Giving every rank the state of rank 0, and keeping it in a checkpoint."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from xpgrad.core import trees
from xpgrad.core.cells import Cell, unwrapped
from xpgrad.core.operands import is_array, unbox
from xpgrad.core.random import default_generator, threefry
from xpgrad.core.values import spec_of
from xpgrad.distributed import world
from xpgrad.nn import checkpoints
from xpgrad.nn.module import Module
from xpgrad.nn.state import state_cells


def _outline(tree: Any) -> str:
    """A line for each part that must be alike on every rank."""
    leaves, structure = trees.flatten(tree)
    lines = []
    for path, leaf in zip(structure.paths(), map(unwrapped, leaves)):
        for key, part in (state_cells(leaf) if isinstance(leaf, Module) else {"": leaf}).items():
            kind = spec_of(unbox(part)) if isinstance(part, Cell) or is_array(part) else type(part).__name__
            is_frozen = not getattr(part, "requires_grad", True)
            lines.append(f"{'.'.join(map(str, (*path, key))).strip('.')} {kind}{', frozen' * is_frozen}")
    return "\n".join(lines)


def _own_random_numbers() -> None:
    """Rank 0 keeps its stream. Each other takes one that follows from it, so that their dropout differs."""
    generator = default_generator
    key, counter = world.from_first(
        "the generator", lambda: (generator.key._read(), generator.counter._read())
    )
    if rank := world.rank():
        with np.errstate(over="ignore"):
            generator.key._write(threefry(key, np.uint64(2**64 - rank)))
        generator.counter._write(counter)


def _loaded_from(content: bytes, like: Any) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "from rank 0.safetensors")).write_bytes(content)
        return checkpoints.load(path, like=like)


def broadcast(tree: Any) -> Any:
    """`tree` with rank 0's values. Modules and optimisers are filled in place, and arrays come back new.

    It raises on every rank if their parameters differ in name, shape, dtype or being frozen.
    """
    if world.size() == 1:
        return tree

    def content() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            checkpoints.save(path := Path(folder, "state.safetensors"), tree)
            return path.read_bytes()

    sent = world.from_first("broadcast", content, _outline(tree))
    result = _loaded_from(sent, tree) if world.rank() else tree
    _own_random_numbers()
    return result


def save(path: str | os.PathLike[str], tree: Any) -> None:
    """`xg.save` on rank 0. Every rank calls it, and returns once the file is whole, or raises."""
    world.from_first("save", lambda: checkpoints.save(path, tree))


def load(path: str | os.PathLike[str], *, like: Any = None) -> Any:
    """`xg.load` for every rank, of a file that only rank 0 needs. Any number of ranks may have saved it."""
    if world.size() == 1:
        return checkpoints.load(path, like=like)
    loaded = []

    def content() -> bytes:
        loaded.append(checkpoints.load(path, like=like))
        return Path(path).read_bytes()

    sent = world.from_first("load", content)
    result = loaded[0] if loaded else _loaded_from(sent, like)
    _own_random_numbers()
    return result
