"""Recording users' functions as the bodies of loops and branches."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xpgrad.backends.base import DType
from xpgrad.core import primitives as ops
from xpgrad.core import trees
from xpgrad.core.aliasing import Origin
from xpgrad.core.boundary import OVERLAP, Arguments
from xpgrad.core.cells import Cell
from xpgrad.core.frames import Rerun, ambient_backend, current_frame, lifting, within
from xpgrad.core.graph import Graph, Var
from xpgrad.core.handle import ArrayLike, Handle, is_weak
from xpgrad.core.operands import host_scalar, is_array, unbox
from xpgrad.core.staging import Staged, Staging, StagingFrame
from xpgrad.core.values import BOOL, HOST_SCALARS, PYTHON_SCALARS, Tracer, Value, dtype_of, placement, spec_of
from xpgrad.errors import ArgumentTypeError, ShapeError, UnsupportedError

KIND_RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def is_number(leaf: Any) -> bool:
    return type(leaf) in PYTHON_SCALARS or is_weak(leaf)


def number_as(value: Value, dtype: DType) -> Value:
    """`value` in `dtype`, as a Python scalar would be beside such an array: never in a lesser kind."""
    if KIND_RANK[dtype_of(value).kind] > KIND_RANK[dtype.kind]:
        return value
    return host_scalar(value.item(), dtype) if type(value) in HOST_SCALARS else ops.convert(value, dtype)


def as_flag(condition: Any, what: str) -> Value:
    if not (isinstance(condition, (ArrayLike, int, float)) or is_array(condition)):
        raise ArgumentTypeError(f"{what} must be a boolean, not a {type(condition).__name__}.")
    value = unbox(condition)
    if any(size != 1 for size in value.shape):
        raise ShapeError(
            f"{what} must be one boolean, but has shape {tuple(value.shape)}. Reduce it with xp.any or "
            "xp.all, or choose element by element with xp.where."
        )
    return ops.convert(ops.reshaped(value, ()), BOOL)


def on_course(flag: Value) -> Value:
    """`flag`, and False behind a guard that fails: compiled code runs on, and a loop there may never end."""
    frame = current_frame()
    while frame is not None and frame.parent is not None:
        frame = frame.parent
    for held in () if frame is None or frame.stage is None else frame.stage.guards_hold():
        flag = ops.logical_and(flag, held)
    return flag


class _NotHeld:
    """For differences around a body that is recorded, and so has no values to hold fixed."""

    def __init__(self, outer: Rerun) -> None:
        self.narrowed = outer.narrowed

    def hold(self, value: Value) -> Value:
        raise UnsupportedError(
            "Under jit or vmap, finite_diff cannot hold a stop_gradient value or a cell fixed inside cond or "
            "while_loop. Take the derivative outside them, or use another engine."
        )


class BodyFrame(StagingFrame):
    """Each cell that the body touches is an input. `widened` says that differences have widened floats."""

    __slots__ = ("entering", "widened")

    def __init__(self, trace: Staging | None = None, *, runs: bool = True) -> None:
        super().__init__(trace=trace)
        self.widened = self.rerun is not None
        self.rerun = _NotHeld(self.rerun) if self.rerun is not None and runs else None
        self.entering: dict[Cell, Staged] = {}

    def inherit(self, cell: Cell) -> Value:
        if cell._born > self.id:
            return cell._stored
        if cell not in self.entering:
            self.entering[cell] = self.trace.input(super().inherit(cell))
        return self.entering[cell]

    def written(self) -> list[Cell]:
        return [cell for cell in self.writes if cell._born < self.id]


class _SeenThrough(Staging):
    """A body whose inputs are known. If it runs at most once, Python may branch on its values."""

    __slots__ = ("actual", "label", "outside", "runs_once")

    def __init__(self, label: str, runs_once: bool) -> None:
        super().__init__()
        self.label, self.runs_once = label, runs_once
        self.outside = current_frame()
        self.actual: dict[Var, Value] = {}

    def input(self, like: Value | Var) -> Staged:
        staged = super().input(like)
        self.actual[staged.var] = like
        return staged

    def sample(self, tracer: Tracer) -> Value:
        with within(self.outside), np.errstate(all="ignore"):
            return self.run_for(self.atom(tracer), self.actual, plain=False)

    def concretise(self, tracer: Tracer, kind: type) -> Value:
        return self.sample(tracer) if self.runs_once else super().concretise(tracer, kind)


class Call(NamedTuple):
    """`graph.run(operands)` gives the arrays of a result, then the new values of `cells` and `arguments`.

    `leaves` has the result's other leaves, and None at `positions`. Among the operands, the arrays that were
    passed begin at `first_argument`.
    """

    graph: Graph
    operands: list[Value]
    structure: trees.Structure
    leaves: list[Any]
    positions: list[int]
    numbers: list[bool]
    cells: list[Cell]
    arguments: list[Any]
    first_argument: int


def record_call(
    f: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any], name: str, *, runs_once: bool = True
) -> Call:
    """Record all that `f` computes, even from captured values alone."""
    given, structure = trees.flatten((tuple(args), kwargs))
    values = {id(leaf): unbox(leaf) for leaf in given if is_array(leaf) and not is_weak(leaf)}
    trace, outer = _SeenThrough(name, runs_once), current_frame()
    with BodyFrame(trace) as frame, lifting(frame):
        frame.static_shapes = not runs_once or (outer is not None and outer.static_shapes)
        arguments, sources = Arguments(frame, borrow=False), {id(leaf): leaf for leaf in given}
        inputs = {key: trace.input(value) for key, value in values.items()}
        boxes = {key: arguments.box(sources[key], staged) for key, staged in inputs.items()}
        args, kwargs = structure.unflatten([boxes.get(id(leaf), leaf) for leaf in given])
        leaves, out_structure = trees.flatten(f(*args, **kwargs))
        positions = [
            n for n, x in enumerate(leaves) if isinstance(x, ArrayLike) or is_number(x) or is_array(x)
        ]
        changed = [key for key, box in boxes.items() if _was_written(box)]
        cells = frame.written()
        for cell in cells:
            if spec_of(old := frame.inherit(cell)) != spec_of(new := frame.writes[cell]):
                raise ShapeError(f"{name} cannot change a cell from {spec_of(old)} to {spec_of(new)}.")
        results = [*(leaves[n] for n in positions), *cells, *map(boxes.__getitem__, changed)]
        outputs = list(map(unbox, results))
        staged = [*inputs.values(), *frame.entering.values()]
        graph, captured = trace.graph(staged, outputs)
    return Call(
        graph,
        [*captured, *(trace.actual[entry.var] for entry in staged)],
        out_structure,
        [None if n in positions else leaf for n, leaf in enumerate(leaves)],
        positions,
        [is_number(leaves[n]) for n in positions],
        cells,
        [sources[key] for key in changed],
        len(captured),
    )


def _was_written(box: Handle) -> bool:
    return type(box._link) is Origin and box._link.version > 0 and box._link.spoiled != OVERLAP


def placed(value: Value) -> Value:
    """A host scalar on the backend in use."""
    return ops.spread(value, value.shape, placement(value) or ambient_backend())
