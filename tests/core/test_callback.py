import numpy as np
import pytest
from scipy.spatial import KDTree

import xpgrad as xg
from tests.helpers import EAGER_AND_COMPILED, assert_close, compiled
from xpgrad import xp

TARGETS = np.array([[0.0, 0.0], [4.0, 0.0], [0.0, 4.0]])
TREE = KDTree(TARGETS)


def distance(points, out_like=None):
    _, nearest = xg.callback(TREE.query, xg.stop_gradient(points), out_like=out_like)
    return xp.sum((points - xp.take(xp.asarray(TARGETS), nearest, axis=0)) ** 2) / 2


@EAGER_AND_COMPILED
def test_a_query_is_made_again_on_every_call(wrap, engine, backend):
    gradient = wrap(xg.grad(distance, engine=engine))
    for points, nearest in [([[1.0, 0.5]], 0), ([[3.0, 0.5]], 1)]:
        assert_close(gradient(xg.to(np.array(points), backend)), points - TARGETS[nearest], 1e-7)


@EAGER_AND_COMPILED
def test_under_vmap_and_scan(wrap, backend):
    points = np.array([[[1.0, 0.5]], [[0.5, 3.0]]])
    expected, moved = points - TARGETS[[0, 2], None], xg.to(points, backend)
    assert_close(wrap(xg.vmap(xg.grad(distance)))(moved), expected)

    def total(points):
        like = np.zeros(1), np.zeros(1, np.int32)
        return xg.scan(lambda sum, p: (sum + distance(p, like), None), 0.0, points)[0]

    assert_close(wrap(xg.grad(total))(moved), expected)


def test_it_gets_numpy_copies_in_trees_and_runs_once_a_call(backend):
    seen = []

    def host(tree, word, number):
        seen.append((type(tree["x"]), word, number))
        tree["x"] *= 2
        return {"doubled": tree["x"], "count": 3}

    def f(x, out_like=None):
        return xg.callback(host, {"x": x}, "text", 2.5, out_like=out_like)

    x = xg.to(np.ones(2), backend)
    found = f(x)
    assert xg.backend_of(found["count"]) is xg.backend_of(x) and seen == [(np.ndarray, "text", 2.5)]
    run = compiled(lambda x: f(x, {"doubled": x, "count": 0})["doubled"] + x)
    for _ in range(3):
        assert_close(run(x), [3, 3])
    assert len(seen) == 4


def test_it_runs_on_every_call_with_no_traced_argument():
    values = iter([1.0, 2.0])
    f = compiled(lambda x: x + xg.callback(lambda: next(values), out_like=0.0))
    assert [f(np.zeros(())), f(np.zeros(()))] == [1, 2]


@EAGER_AND_COMPILED
def test_a_derivative_is_refused(wrap, exact_engine):
    def in_a_loop(x):
        return xg.scan(lambda c, _: (xg.callback(np.sin, c, out_like=c), None), x, length=2)[0]

    for f in (lambda x: xg.callback(np.sin, x), in_a_loop):
        with pytest.raises(xg.XpgradError, match=r"stop_gradient.*custom_vjp"):
            wrap(xg.grad(f, engine=exact_engine))(np.array(1.0))


def test_its_own_exception_comes_through_unless_a_guard_failed():
    def invert(x):
        return 1 / float(x)

    f = compiled(lambda x, y: xg.callback(invert, x) if y > 0 else x)
    assert [f(np.array(2.0), np.array(1)), f(np.array(0.0), np.array(-1))] == [0.5, 0]
    with pytest.raises(ZeroDivisionError):
        f(np.array(0.0), np.array(1))


def test_a_compiled_callback_keeps_its_shape():
    f = compiled(lambda x: xg.callback(np.unique, x))
    assert_close(f(np.array([2.0, 1.0])), [1, 2])
    with pytest.raises(ValueError, match=r"float64\[1\] where float64\[2\]"):
        f(np.ones(2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: xg.callback(np.sum, x, out_like=x), "was expected"),
        (lambda x: xg.callback(np.sin, x, out_like=np.zeros(2, int)), "was expected"),
        (lambda x: xg.callback(lambda: 300, out_like=np.int8(0)), "was expected"),
        (lambda x: xg.callback(np.sin, x, out_like=(x, x)), "must have the structure"),
        (lambda x: xg.callback(np.sin, x, out_like=np.float32), "out_like holds arrays"),
        (lambda x: xg.callback(str, x), "must return numbers"),
        (lambda x: xg.scan(lambda c, v: (c, xg.callback(np.sin, v)), 0, x), "Give out_like="),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises(xg.XpgradError, match=message):
        call(np.ones(2))
