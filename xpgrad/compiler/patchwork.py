"""Zeros with parts added to them, as the cotangent of a sliced array is, made by writing each part once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from xpgrad.backends.base import Backend
from xpgrad.compiler.kernel import has_arithmetic
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Atom, Graph, Node, Var
from xpgrad.core.primitive import PRIMITIVES, Primitive
from xpgrad.core.values import Shape, Spec, Value, dtype_of

# Each part is compared with all the others.
_MOST_PARTS = 32


def _assembled(backend: Backend, *parts: Value, shape: Shape, regions: Sequence[ops.Region]) -> Value:
    result = backend.xp.zeros(shape, dtype=parts[0].dtype, device=backend.device)
    for part, at in zip(parts, regions):
        result[ops.as_key(at)] = part
    return result


# Zeros, but for `regions`, which do not overlap. Only the compiler makes it, after every transform.
patchwork = Primitive(
    "patchwork",
    impl=_assembled,
    shape=lambda *parts, shape, regions: Spec(shape, dtype_of(parts[0])),
    batch=NotImplementedError,
)
del PRIMITIVES[patchwork.name]


def _as_range(entry: int | range) -> range:
    return entry if isinstance(entry, range) else range(entry, entry + 1)


def _are_apart(one: range, other: range) -> bool:
    """False if unsure."""
    (low, high), (other_low, other_high) = (sorted((span[0], span[-1])) for span in (one, other))
    interleaved = len(one) > 1 < len(other) and (low - other_low) % math.gcd(one.step, other.step) != 0
    return high < other_low or other_high < low or interleaved


def _is_new(at: ops.Region, regions: Sequence[ops.Region]) -> bool:
    own = list(map(_as_range, at))
    return all(any(map(_are_apart, own, map(_as_range, region))) for region in regions)


def _is_zeros(node: Node) -> bool:
    return node.primitive is ops.fill and type(x := node.inputs[0]) is not Var and not any(x.tobytes())


def with_patchworks(graph: Graph) -> Graph:
    """Each part is still added to zero and to what came before it, so the result is the same to the bit."""
    uses = Counter(
        a for atoms in (graph.outputs, *(n.inputs for n in graph.nodes)) for a in atoms if type(a) is Var
    )
    zeros: set[Var] = set()
    begun: dict[Var, dict[ops.Region, Atom]] = {}
    nodes: list[Node] = []
    for node in graph.nodes:
        out = node.outputs[0]
        if _is_zeros(node):
            zeros.add(out)
        elif isinstance(node.primitive, ops.Update) and "at" in node.params and has_arithmetic(out.dtype):
            (base, part), at = node.inputs, node.params["at"]
            parts = {} if base in zeros else begun.get(base) if uses[base] == 1 else None
            fits = parts is not None and 0 not in part.shape and part.shape == ops.region_shape(at)
            if (
                parts is not None
                and fits
                and (at in parts or (len(parts) < _MOST_PARTS and _is_new(at, list(parts))))
            ):
                if not node.primitive.replaces:
                    total = Var(part.shape, out.dtype, out.backend)
                    nodes.append(
                        Node(ops.add, (parts.get(at, out.dtype.type(0)), part), {}, (total,), node.where)
                    )
                    part = total
                begun[out] = parts = {**parts, at: part}
                params = {"shape": out.shape, "regions": tuple(parts)}
                node = Node(patchwork, tuple(parts.values()), params, node.outputs, node.where)
        nodes.append(node)
    return Graph(graph.inputs, nodes, graph.outputs).pruned() if begun else graph


def margins(shape: Shape, regions: Sequence[ops.Region]) -> list[ops.Region]:
    """Regions that hold everything outside `regions`, and perhaps some of what is inside."""
    whole = tuple(map(range, shape))
    left = math.prod(shape) - sum(math.prod(ops.region_shape(at)) for at in regions)
    if left == 0:
        return []
    box = list(map(_as_range, regions[0]))
    if len(regions) > 1 or any(span.step != 1 for span in box) or math.prod(shape) < max(6 * left, 1 << 16):
        return [whole]
    return [
        (*box[:axis], side, *whole[axis + 1 :])
        for axis, span in enumerate(box)
        for side in (range(span.start), range(span.stop, shape[axis]))
        if side
    ]
