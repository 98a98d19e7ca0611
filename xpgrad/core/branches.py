"""`cond` and `checkpoint`: bodies that run at most once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.core import (
    aliasing,
    batched_loop,  # noqa: F401
    trees,
)
from xpgrad.core import primitives as ops
from xpgrad.core.bodies import Call, as_flag, is_number, number_as, record_call
from xpgrad.core.boundary import Arguments, Results, backend_among, may_overlap
from xpgrad.core.frames import Frame, current_frame
from xpgrad.core.graph import Atom, Var
from xpgrad.core.handle import ArrayLike, Handle, weak
from xpgrad.core.loop import blank, run_if
from xpgrad.core.operands import is_array, is_plain_array, unbox
from xpgrad.core.staging import lifted, var_like
from xpgrad.core.values import Tracer, Value, join, placement, spec_of
from xpgrad.errors import ArgumentTypeError, MutationError, ShapeError, StructureError

# The errors that depend on values, which a branch that is not chosen must not raise.
_OF_VALUES = IndexError, ArithmeticError, np.linalg.LinAlgError


def _rebuilt(call: Call, values: Sequence[Value], numbers: Sequence[bool], results: Results) -> Any:
    leaves, inside = list(call.leaves), current_frame() is not None
    for position, value, number in zip(call.positions, values, numbers):
        leaves[position] = (weak(value) if inside else value.item()) if number else results.give(value)
    return call.structure.unflatten(leaves)


def _unaliased(result: Any, arguments: Any = ()) -> Any:
    """What a body that ran directly returned, as the new arrays that a recorded one gives."""
    given = list(filter(is_plain_array, trees.flatten(arguments)[0]))

    def new(leaf: Any) -> Any:
        if is_number(leaf) or not (isinstance(leaf, ArrayLike) or is_array(leaf)):
            return leaf
        if current_frame() is not None:
            return Handle(unbox(leaf))
        is_shared = is_plain_array(leaf) and any(may_overlap(leaf, other) for other in given)
        return (placement(leaf) or NUMPY).copy(leaf) if is_shared else leaf

    leaves, structure = trees.flatten(result)
    return structure.unflatten(map(new, leaves))


def _common(atoms: Sequence[Atom], numbers: Sequence[bool], widened: bool) -> Var:
    """What holds the result of either branch. A Python scalar takes the type of the other."""
    first, second = variables = list(map(var_like, atoms))
    arrays = [var for var, number in zip(variables, numbers) if not number] or variables
    samples = [var.dtype.type(0).item() if number else var.dtype for var, number in zip(variables, numbers)]
    dtype = np.result_type(*samples)
    if len({var.shape for var in arrays}) > 1 or not (
        all(numbers) or widened or all(var.dtype == dtype for var in arrays)
    ):
        raise ShapeError(
            f"cond: one branch returns {spec_of(first)} where the other returns {spec_of(second)}. "
            "Give them one shape and dtype."
        )
    return Var(arrays[0].shape, dtype, join([first.backend, second.backend], "cond"))


def _require_alike(first: Call, second: Call) -> None:
    if first.structure != second.structure or first.positions != second.positions:
        raise StructureError(
            f"cond: the branches must return one structure, not {trees.show(first.structure)} and "
            f"{trees.show(second.structure)}."
        )
    for a, b in zip(first.leaves, second.leaves):
        if a is not b and a != b:
            raise StructureError(f"cond can choose only between arrays and numbers, not {a!r} and {b!r}.")


def _in_order_of(first: Call, second: Call) -> Call:
    """`second` with its results listed as `first` lists them, where only the order of dict keys differs."""
    if first.structure == second.structure or first.structure.num_leaves != second.structure.num_leaves:
        return second
    try:
        order = first.structure.flatten_up_to(second.structure.unflatten(range(len(second.leaves))))
    except ValueError:
        return second
    if not all(type(n) is int for n in order):
        return second
    picked = [second.positions.index(n) for n in order if n in second.positions]
    outputs = second.graph.outputs
    return second._replace(
        graph=second.graph.with_outputs([*(outputs[n] for n in picked), *outputs[len(picked) :]]),
        structure=first.structure,
        leaves=[second.leaves[n] for n in order],
        positions=[place for place, n in enumerate(order) if n in second.positions],
        numbers=[second.numbers[n] for n in picked],
    )


def _either(flag: Value, calls: Sequence[Call], frame: Frame) -> tuple[list[Value], list[bool]]:
    count = len(calls[0].positions)
    pairs = list(zip(*[call.numbers for call in calls]))
    atoms = zip(*[call.graph.outputs for call in calls])
    variables = [_common(both, numbers, frame.rerun is not None) for numbers, both in zip(pairs, atoms)]
    cells = list(dict.fromkeys(cell for call in calls for cell in call.cells))
    values = [*map(blank, variables), *map(frame.read, cells)]
    for call, taken in zip(calls, (flag, ops.logical_not(flag))):

        def step(carry: list[Value], call: Call = call) -> list[Value]:
            outputs = call.graph.run(lifted(call.operands))
            state = dict(zip(cells, carry[count:])) | dict(zip(call.cells, outputs[count:]))
            return [*(number_as(out, var.dtype) for out, var in zip(outputs, variables)), *state.values()]

        values = run_if(taken, step, values)
    for cell, value in zip(cells, values[count:]):
        frame.write(cell, value)
    return values[:count], list(map(all, pairs))


def _recorded(flag: Value, functions: Sequence[Callable[..., Any]], operands: Sequence[Any]) -> list[Call]:
    calls = []
    for f, case in zip(functions, (True, False)):
        # What a branch does with plain arrays and numbers alone happens as it is traced.
        is_idle = not isinstance(flag, Tracer) and bool(flag) is not case
        with suppress(*_OF_VALUES if is_idle else ()), np.errstate(all="ignore" if is_idle else None):
            calls.append(record_call(f, operands, {}, "a branch of cond"))
    first, second = calls[0], _in_order_of(calls[0], calls[-1])
    _require_alike(first, second)
    return [first, second]


def cond(pred: Any, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`, for a `pred` that Python cannot see.

    Both are traced, and must return one structure, with the same shapes and dtypes. Only the one that is
    chosen runs, or has a derivative.
    """
    if not callable(true_fun) or not callable(false_fun):
        raise ArgumentTypeError("cond takes a condition, then two functions, then their operands.")
    leaves = trees.flatten((operands, pred))[0]
    with Frame(backend_among(leaves)) as frame:
        flag = as_flag(pred, "cond: the condition")
        functions = [true_fun, false_fun]
        if frame.rerun is not None and not isinstance(flag, Tracer):
            # Differences must see the values.
            taken = _unaliased(functions[not flag](*Arguments(frame, borrow=False).box_tree(operands)))
            calls = None
        else:
            calls = _recorded(flag, functions, operands)
            values, numbers = _either(flag, calls, frame)
    results = Results(leaves)
    answer = taken if calls is None else _rebuilt(calls[0], values, numbers, results)
    results.commit(frame.writes)
    return answer


def checkpoint(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, except that reverse mode keeps its inputs alone, and works the rest out again when it is needed.

    The second evaluation sees the same cells and random numbers, and writes nothing.
    """
    if not callable(f):
        raise ArgumentTypeError(f"checkpoint takes a function, not a {type(f).__name__}.")

    @functools.wraps(f, updated=())
    def checkpointed(*args: Any, **kwargs: Any) -> Any:
        frame = current_frame()
        if frame is None or frame.rerun is not None:
            return _unaliased(f(*args, **kwargs), (args, kwargs))
        call = record_call(f, args, kwargs, "checkpoint")
        if not all(type(argument) is Handle for argument in call.arguments):
            raise MutationError("A checkpointed function cannot write to a plain array. Pass xp.asarray(x).")
        blanks = [blank(var_like(atom)) for atom in call.graph.outputs]
        values = run_if(np.True_, lambda _: call.graph.run(lifted(call.operands)), blanks)
        rest = iter(values[len(call.positions) :])
        for cell, value in zip(call.cells, rest):
            frame.write(cell, value)
        for argument, value in zip(call.arguments, rest):
            aliasing.store(argument, value)
        return _rebuilt(call, values, call.numbers, Results())

    return checkpointed
