"""Rules for shapes, integers, reductions and indexing."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xpgrad.core import primitives as ops
from xpgrad.core.graph import Node
from xpgrad.onnx.lowering.writer import Writer, rule
from xpgrad.onnx.tensors import Unsupported

rule("reshape")(lambda w, node, x, shape: w.reshaped(x, node.inputs[0].shape, shape))
rule("permute")(lambda w, node, x, axes: w.s.add("Transpose", x, perm=list(axes)))
rule("broadcast_to fill")(lambda w, node, x, shape, **_: w.s.add("Expand", x, w.s.sizes(*shape)))
rule("iota")(lambda w, node, size, dtype, **_: w.s.cast(w.s.positions(size), dtype))
rule("concat")(lambda w, node, *parts, axis: w.s.add("Concat", *parts, axis=axis))
rule("take")(lambda w, node, x, ids: w.s.add("Gather", x, ids, axis=0))
rule("running_sum")(lambda w, node, x, axis: w.s.add("CumSum", x, w.s.constant(axis, np.int64)))
rule("running_product")(lambda w, node, x, axis: w.s.add("CumProd", x, w.s.constant(axis, np.int64)))
rule("differentiated_as")(lambda w, node, x, y: x)
rule("layer")(lambda w, node, *args, op, attributes, spec: w.s.add(op, *args, **dict(attributes)))


@rule("wrap_index")
def _wrap_index(w: Writer, node: Node, ids: str, size: str) -> str:
    """Gather counts from the end, and refuses what is out of range."""
    zero, step = (w.s.constant(number, node.outputs[0].dtype) for number in (0, 1))
    return w.s.add("Gather", w.s.add("Range", zero, size, step), ids, axis=0)


@rule("remainder")
def _remainder(w: Writer, node: Node, x: str, y: str) -> str:
    if (dtype := node.outputs[0].dtype).kind != "f":
        return w.s.add("Mod", x, y)
    rest, zero = w.s.add("Mod", x, y, fmod=1), w.s.constant(0, dtype)
    opposed = w.s.add("Less", w.s.add("Mul", rest, w.s.add("Sign", y)), zero)
    return w.s.add("Where", opposed, w.s.add("Add", rest, y), rest)


rule("floor_divide")(lambda w, node, x, y: w.s.add("Div", w.s.add("Sub", x, w.s.add("Mod", x, y)), y))


@rule("bitwise_left_shift bitwise_right_shift")
def _shift(w: Writer, node: Node, x: str, y: str) -> str:
    if node.outputs[0].dtype.kind != "u":
        raise Unsupported("a shift of signed integers")
    return w.s.add("BitShift", x, y, direction="LEFT" if "left" in node.primitive.name else "RIGHT")


@rule("sum prod max min")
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


@rule("argmax argmin")
def _position(w: Writer, node: Node, x: str, axis: int, dtype: Any) -> str:
    op = "ArgMax" if node.primitive.name == "argmax" else "ArgMin"
    return w.s.cast(w.s.add(op, _ordered(w, node, x), axis=axis), dtype)


@rule("argsort")
def _argsort(w: Writer, node: Node, x: str, axis: int, dtype: Any) -> str:
    operands = _ordered(w, node, x), w.s.sizes(node.inputs[0].shape[axis])
    return w.s.cast(w.s.add_many("TopK", operands, 2, axis=axis, largest=0)[1], dtype)


@rule("index")
def _index(w: Writer, node: Node, x: str, at: ops.Region) -> str:
    part = w.sliced(x, node.inputs[0].shape, at)
    return w.reshaped(part, _kept(at), node.outputs[0].shape)


def _kept(at: ops.Region) -> list[int]:
    return [1 if isinstance(entry, int) else len(entry) for entry in at]


@rule("roll")
def _roll(w: Writer, node: Node, x: str, shift: int, axis: int) -> str:
    """The graph wraps the shift itself, since a dynamic batch may be shorter than it."""
    size, along = w.s.sizes(max(node.inputs[0].shape[axis], 1)), w.s.sizes(axis)
    cut = w.s.add("Mod", w.s.sizes(-shift), size)
    parts = [w.s.add("Slice", x, *bounds, along) for bounds in ((cut, size), (w.s.sizes(0), cut))]
    return w.s.add("Concat", *parts, axis=axis)


@rule("index_add index_update")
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


@rule("scatter_add scatter_replace")
def _scatter_rows(w: Writer, node: Node, x: str, rows: str, ids: str) -> str:
    shape = math.prod(node.inputs[2].shape), *node.outputs[0].shape[1:]
    reduction = {"reduction": "add"} if node.primitive.name == "scatter_add" else {}
    return _scatter(w, x, w.reshaped(rows, node.inputs[1].shape, shape), ids, shape, **reduction)


@rule("last_writer")
def _last_writer(w: Writer, node: Node, ids: str, rows: int) -> str:
    (count,), dtype = node.inputs[0].shape, node.outputs[0].dtype
    none = w.s.add("Expand", w.s.constant(-1, dtype), w.s.sizes(rows))
    return _scatter(w, none, w.s.cast(w.s.positions(count), dtype), ids, [count], reduction="max")


@rule("segment_max")
def _segment_max(w: Writer, node: Node, rows: str, ids: str, count: int) -> str:
    out = node.outputs[0]
    lowest = w.s.constant(-math.inf if out.dtype.kind == "f" else np.iinfo(out.dtype).min, out.dtype)
    return _scatter(
        w, w.s.add("Expand", lowest, w.s.sizes(*out.shape)), rows, ids, node.inputs[0].shape, reduction="max"
    )
