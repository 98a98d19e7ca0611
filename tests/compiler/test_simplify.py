"""What `simplify` removes, and what it must leave."""

import numpy as np
import pytest

from xpgrad.compiler.simplify import simplify
from xpgrad.core import primitives as ops
from xpgrad.core.loop import slice_var, stage_loop
from xpgrad.core.staging import StagingFrame

X = np.array([[-0.0, 0.0, np.inf], [np.nan, 2.0, -3.0]])


def simplified(f, *args):
    """The simplified graph of `f`, checked to give the same bits as the one that was recorded."""
    with StagingFrame() as frame:
        inputs = [frame.trace.input(arg) for arg in args]
        graph, captured = frame.trace.graph(inputs, f(*inputs))
    result = simplify(graph)
    with np.errstate(all="ignore"):
        for found, expected in zip(
            *[g.run([*captured, *args], plain=True) for g in (result, graph)], strict=True
        ):
            assert (found.shape, found.tobytes()) == (expected.shape, expected.tobytes())
    return result


def names(graph):
    return [node.primitive.name for node in graph.nodes]


def test_equal_nodes_are_shared():
    assert names(simplified(lambda x: [ops.add(ops.exp(x), ops.exp(x))], X)) == ["exp", "add"]


def test_zeros_of_either_sign_are_different_literals():
    assert names(simplified(lambda x: [ops.add(x, 0.0), ops.add(x, -0.0)], X)) == ["add", "add"]


@pytest.mark.parametrize(
    "identity",
    [
        lambda x: ops.multiply(1, x),
        lambda x: ops.divide(x, 1),
        lambda x: ops.multiply(x, ops.spread(np.float64(1), (2, 3), None)),
        lambda x: ops.stop_gradient(x),
        lambda x: ops.reshaped(ops.reshaped(x, (6,)), (2, 3)),
        lambda x: ops.permuted(ops.permuted(x, (1, 0)), (1, 0)),
    ],
)
def test_what_does_nothing_is_dropped(identity):
    assert names(simplified(lambda x: [identity(x)], X)) == []


@pytest.mark.parametrize(
    ("f", "last"),
    [
        (lambda x: ops.multiply(x, 0), "multiply"),
        (lambda x: ops.subtract(x, x), "subtract"),
        (lambda x: ops.divide(1, x), "divide"),
        (lambda x: ops.multiply(x, ops.spread(np.float64(1), (4, 2, 3), None)), "multiply"),
    ],
)
def test_what_only_seems_to_do_nothing_is_kept(f, last):
    assert names(simplified(lambda x: [f(x)], X))[-1] == last


def test_permutations_compose_in_order():
    x = np.arange(24.0).reshape(2, 3, 4)
    graph = simplified(lambda x: [ops.permuted(ops.permuted(x, (1, 2, 0)), (0, 2, 1))], x)
    assert [node.params["axes"] for node in graph.nodes] == [(1, 0, 2)]


def test_a_scan_loses_what_no_result_depends_on():
    def f(a, b, c, rows):
        def step(carry, slices):
            wanted, feeding, idle = carry
            new = [ops.add(wanted, feeding), ops.square(feeding), ops.add(idle, slices[0])]
            return new, [ops.exp(wanted)]

        loop, captured = stage_loop(step, [a, b, c], [slice_var(rows)], length=2, reverse=False)
        return loop.run([*captured, a, b, c, rows])[:1]

    (node,) = simplified(f, *np.arange(9.0).reshape(3, 3), X).nodes
    assert (len(node.inputs), len(node.outputs)) == (2, 2)
    assert names(node.params["body"]) == ["add", "square"]
