"""The two flavours of program."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.errors import ArgumentValueError
from xpgrad.testing.programs import arithmetic, conditions, control, movement, oracle
from xpgrad.testing.programs.program import PREAMBLE, Program
from xpgrad.testing.programs.writer import Draft, Shape, Writer

# Each rule, with how often it is tried.
_RULES: dict[Any, int] = {
    arithmetic.binary: 16,
    arithmetic.unary: 8,
    arithmetic.reduced: 8,
    arithmetic.along_axis: 4,
    arithmetic.product: 4,
    arithmetic.mirrored: 4,
    arithmetic.chosen: 3,
    arithmetic.scattered: 3,
    arithmetic.counted: 2,
    movement.sliced: 8,
    movement.reshaped: 6,
    movement.permuted: 5,
    movement.gathered: 5,
    movement.broadcast: 4,
    movement.joined: 4,
    movement.rearranged: 3,
    movement.written: 10,
    movement.shifted: 2,
    movement.masked: 1,
    movement.filled: 1,
    control.scanned: 3,
    control.repeated: 1,
    control.branched: 1,
    control.checkpointed: 1,
    control.mapped: 2,
}
# Around powers of two, where long kernels are cut into chunks and long sums into blocks.
_LONG = [255, 1023, 1025, 4096, 4099, 16_385, 32_771, 65_537, 131_075]


def _listed(rules: dict[Any, int]) -> list[Any]:
    return [rule for rule, weight in rules.items() for _ in range(weight)]


def _shape(draft: Draft) -> Shape:
    choice, most = draft.random.choice, draft.most_elements
    shape = [choice(movement.SIZES) for _ in range(choice([0, 1, 1, 2, 2, 2, 2, 3, 3, 4]))]
    if shape and most >= _LONG[-1]:
        shape[choice(range(len(shape)))] = choice(_LONG)
    while math.prod(shape) > most:
        place = choice(range(len(shape)))
        if shape[place] not in _LONG:
            shape[place] = choice([size for size in movement.SIZES if size <= shape[place]])
    if shape and choice(range(40)) == 0:
        shape[choice(range(len(shape)))] = 0
    return tuple(shape)


def _input(draft: Draft, shape: Shape, dtype: str, *, varies: bool) -> str:
    """Some are in Fortran order, and some run backwards."""
    low, high = {"u": (0, 4), "b": (0, 1)}.get(dtype[0], (-4, 4))
    layout = draft.random.choice(["", "", "", "", ".T", "[::-1]"]) if shape else ""
    return draft.data(shape[::-1] if layout == ".T" else shape, dtype, low, high, varies=varies) + layout


def _written(name: str, draft: Draft, dtypes: Sequence[str], length: int, examples: int) -> Program:
    choice, shapes = draft.random.choice, [_shape(draft)]
    while draft.smooth and 0 in shapes[0]:
        shapes = [_shape(draft)]
    shapes += [choice([_shape(draft), shapes[0], shapes[0][1:]]) for _ in dtypes[1:]]
    inputs = [
        _input(draft, shape, dtype, varies=place == 0 or choice([True, True, False]))
        for place, (shape, dtype) in enumerate(zip(shapes, dtypes))
    ]
    w = Writer(draft, [oracle.NAMES | conditions.NAMES | {"k": k} for k in range(examples)])
    for world in w.worlds:
        exec("\n".join([*[f"x{place} = {x}" for place, x in enumerate(inputs)], PREAMBLE]), world)
    for place in reversed(range(len(inputs))):
        w.note(f"x{place}", writable=not draft.smooth)
    with np.errstate(all="ignore"):
        w.extend(length)
    # What nothing has read, so that few lines are dead. Outputs may also repeat, and may be inputs.
    outputs = [name for name in w.unread if name[0] == "v"][-3 if draft.smooth else -4 :]
    if not outputs or (len(outputs) < 3 and choice([True, False, False])):
        outputs.append(choice(w.variables).name)
    return Program(name, tuple(inputs), tuple(draft.constants), tuple(w.lines), tuple(outputs), examples)


def exact_program(seed: int, *, batches: bool = False, differentiable: bool = False) -> Program:
    """A program on whole numbers that float32 holds, so that no order of operations changes a result.

    It mixes dtypes, has ties, and may write to its arguments. With `batches` it has no Python branch. With
    `differentiable` it has no NaN, infinity or float16.
    """
    rng = random.Random(seed)
    rules = _RULES | {
        arithmetic.cast: 5,
        control.guarded: int(not batches),
        movement.filtered: int(not batches),
    }
    if not differentiable:
        rules |= {arithmetic.through_library: 2, arithmetic.poisoned: rng.choice([0, 0, 0, 8])}
    most = rng.choices([60, 1000, 20_000, 300_000], [8, 16, 7, 1])[0]
    dtypes = [rng.choice(arithmetic.FLOATS), *rng.choices(arithmetic.DTYPES, k=rng.choice([0, 1, 2, 2]))]
    draft = Draft(rng, _listed(rules), smooth=False, most_elements=most)
    length = rng.choices([2, 4, 6, 9, 14, 40], [6, 12, 12, 6, 3, 1])[0]
    return _written(f"exact program {seed}", draft, dtypes, length, 2 + batches)


def smooth_program(
    seed: int,
    dtype: str = "float64",
    *,
    length: int | None = None,
    most_elements: int = 60,
    examples: int = 1,
) -> Program:
    """A program on generic floats that stays clear of its kinks, and has the precision of its arguments."""
    if dtype not in arithmetic.FLOATS:
        raise ArgumentValueError(f"A smooth program is in 'float32' or 'float64', not {dtype!r}.")
    rng = random.Random(seed)
    draft = Draft(rng, _listed(_RULES | {arithmetic.unary: 20}), smooth=True, most_elements=most_elements)
    count, usual = rng.choice([1, 2, 2, 3]), rng.choice([3, 4, 6, 10])
    return _written(f"smooth {dtype} program {seed}", draft, [dtype] * count, length or usual, examples)
