"""Each primitive as ONNX's ops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.graph import Atom, Graph, Node, Var
from xpgrad.core.loop import Loop
from xpgrad.core.primitives.sliding import Axes
from xpgrad.onnx.sketch import Sketch, Tensor
from xpgrad.onnx.tensors import Unsupported

_SAME_NAME = "abs acos acosh add asin asinh atan atanh ceil cos cosh equal exp floor less log pow round sign"
_SAME_NAME += " sin sinh sqrt tan tanh det"
_DIRECT = {
    **{name: name.capitalize() for name in _SAME_NAME.split()},
    **{"subtract": "Sub", "multiply": "Mul", "divide": "Div", "negative": "Neg", "maximum": "Max"},
    **{"minimum": "Min", "less_equal": "LessOrEqual", "isnan": "IsNaN", "logistic": "Sigmoid"},
    **{"logical_and": "And", "logical_or": "Or", "logical_xor": "Xor", "logical_not": "Not"},
    **{"bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor"},
    **{"bitwise_invert": "BitwiseNot", "special.erf": "Erf", "where": "Where", "matmul": "MatMul"},
}
_ON_BOOLEANS = {"add": "Or", "multiply": "And", "maximum": "Or", "minimum": "And"}
# These only move data, which ONNX does for every dtype.
_MOVES = {"reshape", "permute", "broadcast_to", "fill", "index", "concat", "roll", "take", "scan"}
_NO_END = int(np.iinfo(np.int64).min)

Rule = Callable[..., Any]
_RULES: dict[str, Rule] = {}


def _rule(names: str) -> Callable[[Rule], Rule]:
    """A rule takes the writer, the node, its operands' names and its parameters."""

    def register(rule: Rule) -> Rule:
        _RULES.update(dict.fromkeys(names.split(), rule))
        return rule

    return register


class Writer:
    """`missing` has what ONNX has no op for, with a line of the user's that needs it."""

    def __init__(self, sketch: Sketch, missing: dict[str, str]) -> None:
        self.s, self.missing = sketch, missing
        # For each reshaped value, the one that it was at first, and that one's shape.
        self._sources: dict[str, tuple[str, tuple[int, ...]]] = {}

    def write(self, graph: Graph, inputs: Sequence[str]) -> list[str]:
        names = dict(zip(graph.inputs, inputs, strict=True))

        def name(atom: Atom) -> str:
            return names[atom] if type(atom) is Var else self.s.constant(atom)

        for node in graph.nodes:
            self.s.where = node.where or self.s.where
            try:
                results = self._node(node, list(map(name, node.inputs)))
            except Unsupported as lack:
                self.missing.setdefault(str(lack), self.s.where)
                results = [""] * len(node.outputs)
            names.update(zip(node.outputs, [results] if type(results) is str else results))
        return list(map(name, graph.outputs))

    def _node(self, node: Node, args: list[str]) -> Any:
        name, dtype = node.primitive.name, node.outputs[0].dtype
        if name not in _MOVES and any(atom.dtype.kind == "c" for atom in (*node.inputs, *node.outputs)):
            raise Unsupported("complex arithmetic")
        if name.startswith("to_"):
            return self.s.cast(args[0], dtype)
        if dtype.kind == "b" and name in _ON_BOOLEANS:
            return self.s.add(_ON_BOOLEANS[name], *args)
        if dtype.kind == "b" and name in _THROUGH_INTEGERS:
            given = [
                self.s.cast(x, "int32") if own.dtype.kind == "b" else x for x, own in zip(args, node.inputs)
            ]
            wide = node._replace(outputs=(Var(node.outputs[0].shape, np.dtype("int32"), None),))
            return self.s.cast(self._node(wide, args[:1] + given[1:] if name == "where" else given), bool)
        if name in _DIRECT:
            return self.s.add(_DIRECT[name], *args)
        if name not in _RULES:
            raise Unsupported(name)
        return _RULES[name](self, node, *args, **node.params)

    def reshaped(self, x: str, old: Sequence[int], new: Sequence[int]) -> str:
        source = self._sources.get(x, (x, tuple(old)))
        if source[1] == tuple(new):
            return source[0]
        self._sources[result := self.s.reshape(source[0], new)] = source
        return result

    def sliced(self, x: str, shape: Sequence[int], at: ops.Region) -> str:
        """An integer keeps its axis."""
        spans = [range(entry, entry + 1) if isinstance(entry, int) else entry for entry in at]
        cuts = [
            (
                span[0],
                span[-1] + 1 if span.step > 0 else span[-1] - 1 if span[-1] else _NO_END,
                axis,
                span.step,
            )
            if span
            else (0, 0, axis, 1)
            for axis, (span, size) in enumerate(zip(spans, shape))
            if span != range(size)
        ]
        return self.s.add("Slice", x, *[self.s.sizes(*column) for column in zip(*cuts)]) if cuts else x

    def padded(self, x: str, before: Sequence[int], after: Sequence[int]) -> str:
        return self.s.add("Pad", x, self.s.sizes(*before, *after)) if any(before) or any(after) else x


_THROUGH_INTEGERS = {
    "where",
    "sum",
    "prod",
    "max",
    "min",
    "running_sum",
    "index_add",
    "scatter_add",
    "matmul",
}

_rule("reshape")(lambda w, node, x, shape: w.reshaped(x, node.inputs[0].shape, shape))
_rule("permute")(lambda w, node, x, axes: w.s.add("Transpose", x, perm=list(axes)))
_rule("broadcast_to fill")(lambda w, node, x, shape, **_: w.s.add("Expand", x, w.s.sizes(*shape)))
_rule("iota")(lambda w, node, size, dtype, **_: w.s.cast(w.s.positions(size), dtype))
_rule("concat")(lambda w, node, *parts, axis: w.s.add("Concat", *parts, axis=axis))
_rule("take")(lambda w, node, x, ids: w.s.add("Gather", x, ids, axis=0))
_rule("running_sum")(lambda w, node, x, axis: w.s.add("CumSum", x, w.s.constant(axis, np.int64)))
_rule("running_product")(lambda w, node, x, axis: w.s.add("CumProd", x, w.s.constant(axis, np.int64)))
_rule("differentiated_as")(lambda w, node, x, y: x)
_rule("layer")(lambda w, node, *args, op, attributes, spec: w.s.add(op, *args, **dict(attributes)))


@_rule("wrap_index")
def _wrap_index(w: Writer, node: Node, ids: str, size: str) -> str:
    """Gather counts from the end, and refuses what is out of range."""
    zero, step = (w.s.constant(number, node.outputs[0].dtype) for number in (0, 1))
    return w.s.add("Gather", w.s.add("Range", zero, size, step), ids, axis=0)


@_rule("remainder")
def _remainder(w: Writer, node: Node, x: str, y: str) -> str:
    if (dtype := node.outputs[0].dtype).kind != "f":
        return w.s.add("Mod", x, y)
    rest, zero = w.s.add("Mod", x, y, fmod=1), w.s.constant(0, dtype)
    opposed = w.s.add("Less", w.s.add("Mul", rest, w.s.add("Sign", y)), zero)
    return w.s.add("Where", opposed, w.s.add("Add", rest, y), rest)


_rule("floor_divide")(lambda w, node, x, y: w.s.add("Div", w.s.add("Sub", x, w.s.add("Mod", x, y)), y))


@_rule("bitwise_left_shift bitwise_right_shift")
def _shift(w: Writer, node: Node, x: str, y: str) -> str:
    if node.outputs[0].dtype.kind != "u":
        raise Unsupported("a shift of signed integers")
    return w.s.add("BitShift", x, y, direction="LEFT" if "left" in node.primitive.name else "RIGHT")


@_rule("sum prod max min")
def _reduce(w: Writer, node: Node, x: str, axes: Sequence[int]) -> str:
    op = f"Reduce{node.primitive.name.capitalize()}"
    if not axes:
        return x
    return (
        w.s.add(op, x, w.s.sizes(*axes))
        if op == "ReduceSum" or w.s.opset >= 18
        else w.s.add(op, x, axes=list(axes))
    )


def _ordered(w: Writer, node: Node, x: str) -> str:
    return w.s.cast(x, "int32") if node.inputs[0].dtype.kind == "b" else x


@_rule("argmax argmin")
def _position(w: Writer, node: Node, x: str, axis: int, dtype: Any) -> str:
    op = "ArgMax" if node.primitive.name == "argmax" else "ArgMin"
    return w.s.cast(w.s.add(op, _ordered(w, node, x), axis=axis), dtype)


@_rule("argsort")
def _argsort(w: Writer, node: Node, x: str, axis: int, dtype: Any) -> str:
    operands = _ordered(w, node, x), w.s.sizes(node.inputs[0].shape[axis])
    return w.s.cast(w.s.add_many("TopK", operands, 2, axis=axis, largest=0)[1], dtype)


@_rule("index")
def _index(w: Writer, node: Node, x: str, at: ops.Region) -> str:
    part = w.sliced(x, node.inputs[0].shape, at)
    return w.reshaped(part, _kept(at), node.outputs[0].shape)


def _kept(at: ops.Region) -> list[int]:
    return [1 if isinstance(entry, int) else len(entry) for entry in at]


@_rule("roll")
def _roll(w: Writer, node: Node, x: str, shift: int, axis: int) -> str:
    """The graph wraps the shift itself, since a dynamic batch may be shorter than it."""
    size, along = w.s.sizes(max(node.inputs[0].shape[axis], 1)), w.s.sizes(axis)
    cut = w.s.add("Mod", w.s.sizes(-shift), size)
    parts = [w.s.add("Slice", x, *bounds, along) for bounds in ((cut, size), (w.s.sizes(0), cut))]
    return w.s.add("Concat", *parts, axis=axis)


@_rule("index_add index_update")
def _update(w: Writer, node: Node, x: str, part: str, at: ops.Region) -> str:
    shape, own, adds = node.outputs[0].shape, ops.region_shape(at), not node.primitive.replaces  # type: ignore[attr-defined]
    if 0 in own:
        return x
    part = part if node.inputs[1].shape == own else w.s.add("Expand", part, w.s.sizes(*own))
    spans = [range(entry, entry + 1) if isinstance(entry, int) else entry for entry in at]
    if adds and all(span.step == 1 for span in spans):
        after = [size - span.stop for size, span in zip(shape, spans)]
        return w.s.add(
            "Add", x, w.padded(w.reshaped(part, own, _kept(at)), [span.start for span in spans], after)
        )
    size, count = math.prod(shape), math.prod(own)
    places = w.s.reshape(w.sliced(w.s.reshape(w.s.positions(size), shape), shape, at), [count])
    flat, part = w.reshaped(x, shape, [size]), w.reshaped(part, own, [count])
    if adds:  # No place repeats, so this needs no opset that scatters with a sum.
        part = w.s.add("Add", w.s.add("Gather", flat, places), part)
    return w.reshaped(w.s.add("ScatterElements", flat, places, part), [size], shape)


def _scatter(w: Writer, x: str, rows: str, ids: str, shape: Sequence[int], **reduction: str) -> str:
    """ScatterElements, since onnxruntime's threads race on ScatterND's repeated rows."""
    if reduction.get("reduction") == "max" and w.s.opset < 18:
        raise Unsupported(f"a scatter that takes maxima, which opset {w.s.opset} lacks")
    column = w.s.reshape(ids, [shape[0], *[1] * (len(shape) - 1)])
    return w.s.add("ScatterElements", x, w.s.add("Expand", column, w.s.sizes(*shape)), rows, **reduction)


@_rule("scatter_add scatter_replace")
def _scatter_rows(w: Writer, node: Node, x: str, rows: str, ids: str) -> str:
    shape = math.prod(node.inputs[2].shape), *node.outputs[0].shape[1:]
    reduction = {"reduction": "add"} if node.primitive.name == "scatter_add" else {}
    return _scatter(w, x, w.reshaped(rows, node.inputs[1].shape, shape), ids, shape, **reduction)


@_rule("last_writer")
def _last_writer(w: Writer, node: Node, ids: str, rows: int) -> str:
    (count,), dtype = node.inputs[0].shape, node.outputs[0].dtype
    none = w.s.add("Expand", w.s.constant(-1, dtype), w.s.sizes(rows))
    return _scatter(w, none, w.s.cast(w.s.positions(count), dtype), ids, [count], reduction="max")


@_rule("segment_max")
def _segment_max(w: Writer, node: Node, rows: str, ids: str, count: int) -> str:
    out = node.outputs[0]
    lowest = w.s.constant(-math.inf if out.dtype.kind == "f" else np.iinfo(out.dtype).min, out.dtype)
    return _scatter(
        w, w.s.add("Expand", lowest, w.s.sizes(*out.shape)), rows, ids, node.inputs[0].shape, reduction="max"
    )


def _merged(w: Writer, x: str, shape: Sequence[int], axis: int) -> str:
    return w.reshaped(x, shape, [*shape[:axis], shape[axis] * shape[axis + 1], *shape[axis + 2 :]])


def _convolve(w: Writer, x: str, kernel: str, leading: Sequence[int], groups: int, axes: Axes) -> str:
    """Gives `leading` and then the windows."""
    reaches = [(a.windows - 1) * a.stride + (a.taps - 1) * a.dilation + 1 for a in axes]
    # The same padding on both sides, where that gives as many windows.
    after = [
        a.padding if 0 <= 2 * a.padding + a.size - reach < a.stride else max(reach - a.padding - a.size, 0)
        for a, reach in zip(axes, reaches)
    ]
    y = w.s.add(
        "Conv",
        x,
        kernel,
        group=groups,
        kernel_shape=[a.taps for a in axes],
        strides=[a.stride for a in axes],
        dilations=[a.dilation for a in axes],
        pads=[*(a.padding for a in axes), *after],
    )
    made = [
        a.windows + (a.padding + a.size + end - reach) // a.stride
        for a, end, reach in zip(axes, after, reaches)
    ]
    return w.sliced(y, [*leading, *made], (*map(range, leading), *(range(a.windows) for a in axes)))


@_rule("conv")
def _conv(w: Writer, node: Node, image: str, kernel: str, axes: Axes) -> str:
    n, groups, features, *windows = shape = node.outputs[0].shape
    image, kernel = _merged(w, image, node.inputs[0].shape, 1), _merged(w, kernel, node.inputs[1].shape, 0)
    y = _convolve(w, image, kernel, [n, groups * features], groups, axes)
    return w.reshaped(y, [n, groups * features, *windows], shape)


@_rule("conv_kernel")
def _conv_kernel(w: Writer, node: Node, image: str, features: str, axes: Axes) -> str:
    """The examples are summed as channels are, and the features are the taps."""
    (groups, count, channels, *taps), rest = node.outputs[0].shape, range(3, 3 + len(axes))
    n, sizes, windows = node.inputs[0].shape[0], node.inputs[0].shape[3:], node.inputs[1].shape[3:]
    image = w.s.reshape(w.s.add("Transpose", image, perm=[2, 1, 0, *rest]), [channels, groups * n, *sizes])
    kernel = w.s.reshape(w.s.add("Transpose", features, perm=[1, 2, 0, *rest]), [groups * count, n, *windows])
    swapped = tuple(
        a._replace(taps=a.windows, windows=a.taps, stride=a.dilation, dilation=a.stride) for a in axes
    )
    y = w.s.reshape(
        _convolve(w, image, kernel, [channels, groups * count], groups, swapped),
        [channels, groups, count, *taps],
    )
    return w.s.add("Transpose", y, perm=[1, 2, 0, *rest])


@_rule("conv_transpose")
def _conv_transpose(w: Writer, node: Node, features: str, kernel: str, axes: Axes) -> str:
    n, groups, channels, *sizes = shape = node.outputs[0].shape
    reaches = [(a.windows - 1) * a.stride + (a.taps - 1) * a.dilation + 1 for a in axes]
    spare = [reach - a.padding - a.size for a, reach in zip(axes, reaches)]
    y = w.s.add(
        "ConvTranspose",
        _merged(w, features, node.inputs[0].shape, 1),
        _merged(w, kernel, node.inputs[1].shape, 0),
        group=groups,
        strides=[a.stride for a in axes],
        dilations=[a.dilation for a in axes],
        pads=[*(a.padding for a in axes), *(max(own, 0) for own in spare)],
    )
    y = w.padded(y, [0] * (2 + len(axes)), [0, 0, *(max(-own, 0) for own in spare)])
    return w.reshaped(y, [n, groups * channels, *sizes], shape)


def _subgraph(
    w: Writer, inputs: Sequence[Atom], outputs: Sequence[Atom], body: Callable[..., list[str]]
) -> Sketch:
    sketch = w.s.inner()
    sketch.inputs = [Tensor(sketch.name("input"), atom.dtype, atom.shape) for atom in inputs]
    results = body(Writer(sketch, w.missing), [tensor.name for tensor in sketch.inputs])
    sketch.outputs = [
        Tensor(sketch.add("Identity", x), atom.dtype, atom.shape) for x, atom in zip(results, outputs)
    ]
    return sketch


@_rule("scan")
def _scan(w: Writer, node: Node, *operands: str, **params: Any) -> list[str]:
    loop = Loop(**params)
    (fixed, carry, xs), (_, carried, slices) = loop.split(operands), loop.split(loop.body.inputs)
    counter, results = np.int64(0), loop.body.outputs
    if not loop.stops:
        # Scan counts its steps by an input.
        body = _subgraph(
            w,
            [*carried, *(slices or [counter])],
            results,
            lambda own, given: own.write(loop.body, [*fixed, *given[: len(carried) + len(slices)]]),
        )
        xs, stacks = xs or [w.s.positions(loop.length)], len(results) - len(carry)
        backwards = {"scan_input_directions": [1] * len(xs), "scan_output_directions": [1] * stacks}
        directions = {name: own for name, own in backwards.items() if own and loop.reverse}
        return w.s.add_many(
            "Scan", [*carry, *xs], len(results), body=body, num_scan_inputs=len(xs), **directions
        )
    if loop.length is None:

        def step(own: Writer, given: list[str]) -> list[str]:
            new = own.write(loop.body, [*fixed, *given[2:]])
            return [new[0], *new]

        body = _subgraph(w, [counter, carried[0], *carried], [results[0], *results], step)
        return w.s.add_many("Loop", ["", carry[0], *carry], len(carry), body=body)
    if type(flag := node.inputs[loop.invariants]) is not Var:
        return w.write(loop.body, [*fixed, *carry]) if flag else carry
    taken = _subgraph(w, [], results, lambda own, _: own.write(loop.body, [*fixed, *carry]))
    skipped = _subgraph(w, [], carried, lambda own, _: carry)
    return w.s.add_many("If", carry[:1], len(carry), then_branch=taken, else_branch=skipped)
