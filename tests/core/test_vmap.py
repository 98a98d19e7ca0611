"""`vmap`'s arguments and nesting. Each function's batching is in tests/ad/test_every_function.py."""

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import assert_matches
from tests.helpers import assert_close, compiled
from xpgrad import xp

A, B = np.arange(6.0).reshape(2, 3), np.arange(6.0).reshape(3, 2) ** 2


def test_axes_may_be_trees(backend):
    def f(tree, scale):
        return {"sum": tree["a"] + tree["b"][0] * scale, "fixed": tree["b"][1]}, tree["a"]

    tree = xg.to({"a": A, "b": (B, A)}, backend)
    first, second = xg.vmap(f, ({"b": (-1, None), "a": 0}, None), ({"sum": 1, "fixed": None}, 0))(tree, 2)
    assert_matches([first["sum"], first["fixed"], second], [A.T + 2 * B, A, A], 0, backend)


def test_keywords_are_mapped_and_other_objects_pass_through():
    found = xg.vmap(lambda x, name, *, y, k: (getattr(xp, name)(x, y) * k, name))(A, "add", y=B.T, k=2)
    assert_close(found[0], 2 * (A + B.T))
    assert found[1] == "add"


def test_results_that_do_not_vary_are_repeated(backend):
    found = xg.vmap(lambda x: (xp.ones(3), 2.0))(xg.to(A, backend))
    assert_matches(found, [np.ones((2, 3)), np.full(2, 2.0)], 0, backend)


def test_nesting_and_closures(backend):
    a, b = xg.to((A, B), backend)
    by_axes = xg.vmap(xg.vmap(xp.vecdot, (None, 1)), (0, None))
    by_closure = xg.vmap(lambda row: xg.vmap(lambda column: row @ column, 1)(b))
    assert_matches([by_axes(a, b), by_closure(a), compiled(by_closure)(a)], [A @ B] * 3, 0, backend)
    assert_matches(xg.vmap(lambda row: xg.vmap(lambda _: row)(b))(a), np.stack([A] * 3, 1), 0, backend)


def test_an_empty_batch(backend):
    def f(x):
        return xp.max(x) + xp.sum(x[[0, 0]]) + xg.scan(lambda c, x: (c + x, None), 0.0, x)[0]

    assert_matches(xg.vmap(xg.value_and_grad(f))(xg.to(A[:0], backend)), [np.zeros(0), A[:0]], 0, backend)


def test_gradients_per_example_and_of_the_batch(engine):
    def loss(w, x):
        return xp.sin(w @ x)

    w = np.array([0.1, 0.2, -0.3])
    each = np.cos(A @ w)[:, None] * A
    assert_close(xg.vmap(xg.grad(loss, engine=engine), (None, 0))(w, A), each, rtol=1e-7, atol=1e-10)
    total = xg.grad(lambda w: xp.sum(xg.vmap(loss, (None, 0))(w, A)), engine=engine)
    assert_close(total(w), each.sum(0), rtol=1e-7)


def test_a_shared_buffer_takes_batched_writes_and_the_arguments_stay_as_they_were():
    def f(x, shared):
        shared[1:] += x[:2]
        x *= 2
        return shared + x

    a, shared = A.copy(), np.ones(3)
    assert_close(xg.vmap(f, (0, None))(a, shared), [[1, 3, 6], [7, 12, 15]])
    assert_matches([a, shared], [A, np.ones(3)], 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: xg.vmap(xp.add)(A, B), r"one size.*\[2, 3\]"),
        (lambda: xg.vmap(xp.add)(A, 1.0), "Give None for it"),
        (lambda: xg.vmap(xp.sin, None)(A), "at least one array"),
        (lambda: xg.vmap(xp.sin, 2)(A), "Axis 2 is out of range"),
        (lambda: xg.vmap(xp.sin, 0, 2)(A), "Axis 2 is out of range"),
        (lambda: xg.vmap(xp.sin, (0, 0))(A), "in_axes must have the structure"),
        (lambda: xg.vmap(xp.sin, 0, (0, 0))(A), "out_axes must be an integer"),
        (lambda: xg.vmap(xp.sin, 0, None)(A), "differs between examples"),
        (lambda: xg.vmap(lambda x: x if x[0] > 0 else -x)(A), r"xp\.where"),
        (lambda: xg.vmap(lambda x: x[: xp.argmax(x)])(A), "index with arrays"),
        (lambda: xg.vmap(np.asarray)(A), "stands for many values"),
        (lambda: xg.vmap(xp.add)(A, xg.to(A, "strict")), r"xg\.to"),
    ],
)
def test_errors(call, message):
    with pytest.raises(xg.XpgradError, match=message):
        call()
