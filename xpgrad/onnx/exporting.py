"""`export`: a function or module as an ONNX file."""

from __future__ import annotations

import contextlib
import inspect
import itertools
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import onnx

from xpgrad.backends import transfers
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler.reach import Reach
from xpgrad.core import trees
from xpgrad.core.boundary import Arguments, backend_among
from xpgrad.core.cells import Cell, Stateful, unwrapped, walk
from xpgrad.core.frames import Frame, current_frame, following
from xpgrad.core.graph import Var
from xpgrad.core.operands import is_array, plain, unbox
from xpgrad.core.random import default_generator
from xpgrad.core.transfer import to
from xpgrad.core.values import dtype_of, placement
from xpgrad.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    ExportError,
    UnsupportedError,
    XpgradError,
    warn_user,
)
from xpgrad.nn.checkpoints.file import as_path
from xpgrad.onnx import batches, model, writing
from xpgrad.onnx.lowering import Writer
from xpgrad.onnx.sketch import Line, Sketch, Tensor
from xpgrad.onnx.tracing import Traced, trace

OLDEST_OPSET = 13


def _distinct(names: Iterable[str], taken: set[str]) -> list[str]:
    found = []
    for name in names:
        while name in taken:
            name += "_"
        taken.add(name)
        found.append(name)
    return found


def _chosen(given: Sequence[str] | None, usual: list[str], what: str, taken: set[str]) -> list[str]:
    if given is None:
        return _distinct(usual, taken)
    names = [given] if isinstance(given, str) else list(given)
    is_text = all(isinstance(name, str) and name and not name.startswith("/") for name in names)
    if len(names) != len(usual) or not is_text or _distinct(names, taken) != names:
        raise ArgumentValueError(
            f"{what} must be {len(usual)} distinct names, none starting with '/'; got {given!r}."
        )
    return names


class _Export:
    def __init__(self, f: Any, args: tuple[Any, ...], opset: int) -> None:
        self.f, self.args, self.opset = f, args, opset
        self.leaves, self.structure = trees.flatten(args)
        self.arrays = {n: plain(unbox(x)) for n, x in enumerate(self.leaves) if is_array(x)}
        self.paths = self.structure.paths()
        self.cells: dict[Cell, str] = {}
        self.inputs: list[str] = []
        self.outputs: list[str] = []
        self.taken: set[str] = set()

    def usual_input_names(self) -> list[str]:
        try:
            parameters = inspect.signature(getattr(unwrapped(self.f), "forward", self.f)).parameters.values()
            names = [own.name for own in parameters if own.kind <= own.POSITIONAL_OR_KEYWORD]
        except (TypeError, ValueError):
            names = []
        names = list(getattr(self.f, "input_names", names))
        paths = [self.paths[number] for number in self.arrays]
        return [
            ".".join(map(str, (names[n] if n < len(names) else f"input{n}", *rest))) for n, *rest in paths
        ]

    def batch_axes(self, dynamic_batch: Any) -> dict[int, int]:
        """For each array that has a batch axis, which that is."""
        if dynamic_batch is True:
            axes = {number: 0 for number, x in self.arrays.items() if x.shape}
        elif isinstance(dynamic_batch, (tuple, list)) and len(dynamic_batch) == len(self.args):
            given = {number: dynamic_batch[self.paths[number][0]] for number in self.arrays}
            axes = {number: axis for number, axis in given.items() if axis is not None}
        else:
            raise ArgumentValueError(
                f"dynamic_batch is True, False, or an axis or None for each argument; got {dynamic_batch!r}."
            )
        shapes = {number: self.arrays[number].shape for number in axes}
        exist = all(
            type(axis) is int and -len(shapes[n]) <= axis < len(shapes[n]) for n, axis in axes.items()
        )
        if not exist or len(sizes := {shapes[n][axis] for n, axis in axes.items()}) != 1 or sizes == {0}:
            raise ArgumentValueError(
                f"Arrays of shapes {list(shapes.values())} have no batch axis of one size. Give "
                "dynamic_batch an axis or None for each argument."
            )
        return {number: axis % len(shapes[number]) for number, axis in axes.items()}

    def traced(self, axes: dict[int, int], size: int) -> Traced:
        specs = {
            n: Var(
                tuple(size if axes.get(n) == a else own for a, own in enumerate(x.shape)),
                dtype_of(x),
                placement(x) or NUMPY,
            )
            for n, x in self.arrays.items()
        }
        return trace(self.f, self.leaves, self.structure, specs, self.opset)

    def name_cells(self, cells: Sequence[Cell]) -> None:
        """By their state-dict keys in the module that holds most of them."""
        holders = [own for own in Reach([self.f, *self.leaves]).found.values() if isinstance(own, Stateful)]
        listings = [{found: path for path, found in walk(own) if isinstance(found, Cell)} for own in holders]
        paths: dict[Cell, str] = {}
        for listing in sorted(listings, key=len, reverse=True):
            paths |= {cell: path for cell, path in listing.items() if cell not in paths}
        wanted = set(cells) - self.cells.keys()
        new = [cell for cell in dict.fromkeys([*paths, *cells]) if cell in wanted]
        self.cells |= zip(new, _distinct([paths.get(cell, "weight") for cell in new], self.taken))

    def sketch(self, traced: Traced) -> Sketch:
        graph, s, missing = traced.graph, Sketch(self.opset), dict[str, str]()
        self.name_cells(traced.cells)
        variables = graph.inputs[len(traced.constants) :]
        s.inputs = [Tensor(name, var.dtype, var.shape) for name, var in zip(self.inputs, variables)]
        given = [
            *map(s.constant, traced.constants),
            *self.inputs,
            *(self.cells[cell] for cell in traced.cells),
        ]
        self._check_state(traced)
        results = Writer(s, missing).write(graph, given)
        if missing:
            listed = "".join(f"\n  {what}, at {where}" for what, where in missing.items())
            raise UnsupportedError(f"xpgrad has no ONNX form for these:{listed}", "")
        if len(results) != len(self.outputs):
            raise batches.refusal("the results change")
        for name, result, atom in zip(self.outputs, results, graph.outputs):
            s.lines.append(Line("Identity", [result], [name], {}, ""))
            s.outputs.append(Tensor(name, atom.dtype, atom.shape))
        s.prune()
        return s

    def _check_state(self, traced: Traced) -> None:
        graph = traced.graph.pruned(keep_checks=False)
        read = {
            a for atoms in (graph.outputs, *(n.inputs for n in graph.nodes)) for a in atoms if type(a) is Var
        }
        entering = dict(zip(traced.cells[::-1], graph.inputs[::-1]))
        for cell in traced.written:
            if entering.get(cell) in read:
                what = (
                    "draws random numbers"
                    if cell is default_generator.counter
                    else f"updates {self.cells[cell]!r}"
                )
                raise ExportError(
                    f"The function {what}, so its next call would differ, and a graph keeps no state. "
                    "Call model.eval() first, or take the state or the noise as an argument."
                )

    def check_small_batches(self, proto: Any, axes: dict[int, int], sizes: Iterable[int]) -> None:
        """The ops may differ at a size of 1, or of another axis, with no harm. So values are compared."""
        with following(NUMPY):
            loaded = model.from_proto(proto, "")
        own_size = next(self.arrays[number].shape[axis] for number, axis in axes.items())
        for size in sorted({*sizes, own_size}):
            leaves, hosted = list(self.leaves), to(self.arrays, NUMPY)
            for number, axis in axes.items():
                hosted[number] = np.take(hosted[number], np.arange(size) % own_size, axis)
                leaves[number] = to(hosted[number], placement(self.arrays[number]) or NUMPY)
            try:
                expected = self._results(leaves)
            except XpgradError:
                continue  # The function itself refuses this size.
            try:
                found = trees.flatten(loaded(*hosted.values()))[0]
            except XpgradError:
                found = []
            if len(found) != len(expected) or not all(map(_agree, found, expected)):
                raise batches.refusal(f"at a size of {size}, what the function does changes")

    def _results(self, leaves: list[Any]) -> list[Any]:
        # The frame holds back every write to a cell, and is then dropped.
        with Frame(backend_among([*leaves, self.f])) as frame, np.errstate(all="ignore"):
            arguments = Arguments(frame, borrow=True)
            boxed = [arguments.box_leaf(leaf) for leaf in leaves]
            values = list(map(unbox, trees.flatten(self.f(*self.structure.unflatten(boxed)))[0]))
        return [(placement(x) or NUMPY).to_numpy(x) for x in values]


def _agree(found: Any, expected: Any) -> bool:
    """Loosely: another path gives other numbers altogether, and a gradient may be all rounding error."""
    if found.shape != expected.shape or expected.dtype.kind not in "fc":
        return np.array_equal(found, expected)
    share = np.finfo(expected.dtype).eps ** 0.4
    scale = np.max(np.abs(expected), initial=0, where=np.isfinite(expected))
    return np.allclose(found, expected, 0, share * (scale + 10 * share), equal_nan=True)


def export(
    f: Callable[..., Any],
    args: Any,
    path: str | os.PathLike[str],
    *,
    opset: int = 20,
    dynamic_batch: bool | Sequence[int | None] = False,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Write what `f(*args)` does as an ONNX model. `args` is a tuple or list, or one argument.

    Its arrays become the inputs. The parameters and buffers that `f` reads become initialisers, under their
    state-dict keys. `dynamic_batch=True` lets the first axis of every array vary; a tuple gives an axis or
    None for each argument. A branch on an array's value is refused.
    """
    path, newest = as_path(path), onnx.defs.onnx_opset_version()
    if not callable(f):
        raise ArgumentTypeError(f"export takes a function or a module, not a {type(f).__name__}.")
    if type(opset) is not int or not OLDEST_OPSET <= opset <= newest:
        raise ArgumentValueError(f"opset must be from {OLDEST_OPSET} to {newest}; got {opset!r}.")
    if current_frame() is not None:
        raise UnsupportedError("Inside a transform there are no weights to write. Call export outside it.")
    job = _Export(f, tuple(args) if type(args) in (tuple, list) else (args,), opset)
    axes = {} if dynamic_batch is False or dynamic_batch is None else job.batch_axes(dynamic_batch)
    with transfers.explicit():
        traced = job.traced({}, 0)
        job.name_cells(traced.cells)
        job.inputs = _chosen(input_names, job.usual_input_names(), "input_names", job.taken)
        usual = [f"output.{own}" if own else "output" for own in traced.output_paths]
        job.outputs = _chosen(output_names, usual, "output_names", job.taken)
        sketch = _for_any_batch(job, axes) if axes else job.sketch(traced)
        used = sketch.prune()
        cells = {name: cell for cell, name in job.cells.items() if name in used}
        proto = writing.model_proto(sketch, getattr(f, "__name__", type(f).__name__), cells)
        if axes:
            limit = batches.SIZES[0] if batches.cuts_the_batch(sketch) else 3
            job.check_small_batches(proto, axes, range(1, limit))
    if traced.written:
        warn_user(
            "The function updates state, as BatchNorm does in training, and the file will not. For "
            "inference, call model.eval() first.",
            UserWarning,
        )
    writing.write(proto, path)


def _for_any_batch(job: _Export, axes: dict[int, int]) -> Sketch:
    sketches = []
    for size in batches.SIZES:
        try:
            traced = job.traced(axes, size)
        except Exception as error:
            raise ExportError(
                f"The batch axis cannot be dynamic: at a size of {size} the function fails. {error}", ""
            ) from error
        sketches.append(job.sketch(traced))
        if len(sketches[-1].lines) != len(sketches[0].lines):
            break  # It will be refused, and a Python loop over a larger batch would take long.
    if len(sketches) < len(batches.SIZES):
        pairs = zip(sketches[0].lines, sketches[-1].lines)
        raise batches.refusal(
            "the ops change", next((a.where for a, b in pairs if a.op != b.op), sketches[-1].where)
        )
    if batches.can_be_large(sketches):
        # A function may have a limit of its own, such as the length of a table of positions.
        with contextlib.suppress(Exception):
            sketches.append(job.sketch(job.traced(axes, batches.LARGE)))
    s = Sketch(job.opset, numbers=itertools.count(max(next(own.numbers) for own in sketches)))
    number, axis = next(iter(axes.items()))
    shape = s.add("Shape", job.inputs[list(job.arrays).index(number)])
    s.lines.append(Line("Gather", [shape, s.constant(axis, np.int64)], [batches.SIZE], {}, ""))
    return batches.merged(sketches, s)
