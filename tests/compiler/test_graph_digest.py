"""Graphs share a digest only if one program serves them."""

import numpy as np
import pytest

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler.graph_digest import NoStableName, as_data, from_data, graph_digest
from xpgrad.core import primitives as ops
from xpgrad.core.callback import host_call
from xpgrad.core.graph import Graph, Node, Var
from xpgrad.core.primitive import PRIMITIVES
from xpgrad.core.values import Spec
from xpgrad.errors import ShapeError

VALUES = [
    *(None, True, 1, 1.0, 0.0, -0.0, 1j, 2**70, "1", b"1", (), (1,), ((1,),), (1, 2), ("range", 0, 1, 1)),
    *(range(1), range(0, 4, 2), range(3, -1, -1), (range(1), 1), NUMPY, ("numpy",)),
    *(np.dtype("f4"), np.dtype("i4"), np.float32(1), np.float64(1), np.int64(1), np.True_, np.float32(-0.0)),
]


def graph(primitive=ops.subtract, order=(0, 1), shape=(3,), dtype="f4", where="", result=2, **params):
    atoms = [Var(shape, np.dtype(dtype), NUMPY) for _ in range(3)]
    operands = tuple(atoms[n] if type(n) is int else n for n in order)
    return Graph(atoms[:2], [Node(primitive, operands, params, (atoms[2],), where)], [atoms[result]])


def test_every_difference_counts_but_the_line():
    graphs = [
        graph(),
        graph(ops.add),
        graph(order=(1, 0)),
        graph(shape=(1, 3)),
        graph(dtype="i4"),
        graph(result=0),
        graph(q=1),
        *(graph(order=(0, np.float32(literal))) for literal in (0.0, -0.0, 1, np.nan)),
        *(graph(p=value) for value in (*VALUES, ValueError, ShapeError, Spec((), 1), ((), 1))),
        *(graph(body=body) for body in (graph(), graph(ops.add), graph(shape=(4,)))),
    ]
    assert len(set(map(graph_digest, graphs))) == len(graphs)
    assert graph_digest(graph(where="a.py:1")) == graph_digest(graph(where="b.py:2"))


@pytest.mark.parametrize("value", VALUES, ids=repr)
def test_parameters_come_back_as_they_were(value):
    assert repr(from_data(as_data(value))) == repr(value)


@pytest.mark.parametrize(
    "value", [object(), type("int", (), {}), len, lambda: 0, (1, object()), np.ones(2), np.dtype("O")]
)
def test_what_is_known_only_by_identity_has_no_digest(value):
    with pytest.raises(NoStableName):
        graph_digest(graph(p=value))


def test_a_primitive_whose_name_another_has_taken_has_no_digest(monkeypatch):
    monkeypatch.setitem(PRIMITIVES, "subtract", ops.add)
    with pytest.raises(NoStableName):
        graph_digest(graph())


def test_callbacks_count_only_by_which_are_the_same():
    def calling(*functions):
        x = Var((), np.dtype("f4"), NUMPY)
        results = [Var(x.shape, x.dtype, NUMPY) for _ in functions]
        nodes = [Node(host_call, (x,), {"function": f}, (y,), "") for f, y in zip(functions, results)]
        return graph_digest(Graph([x], nodes, results))

    assert calling(min, max) == calling(max, abs) != calling(min, min)
