"""Compiled code updates a cell where it lies only when nobody could tell."""

import ctypes
import signal

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close, compiled
from xpgrad import nn, xp
from xpgrad.compiler.llvm.executable import NativeExecutable
from xpgrad.nn import functional as F
from xpgrad.nn import optim

START = np.arange(37.0 * 37).reshape(37, 37) % 11


@pytest.fixture(autouse=True)
def alone(monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: 1)


def address(cell):
    return cell.value.ctypes.data


@pytest.mark.parametrize(
    "update",
    [
        lambda a, b: (a * 2 + b, b - a),
        lambda a, b: (b, a),
        lambda a, b: (b + 1, a + 1),
        lambda a, b: (a.T + a, b + a),
        lambda a, b: (a + 1, b + a.T),
        lambda a, b: (a - a[0], b - xp.sum(a)),
        lambda a, b: (a + xp.flip(a), xp.roll(b, 1, axis=1) + b),
        lambda a, b: (a + 1, b + a @ a),
        lambda a, b: (a + 1, a + 1),
        lambda a, b: (a - xp.max(a, axis=1, keepdims=True), b + xp.sum(a + 1, axis=0)),
        lambda a, b: (xp.concat([a[1:], a[:1] + 1]), b + a[xp.astype(b[0], xp.int64) % 37]),
    ],
)
def test_updates_see_the_old_values(update):
    a, b, expected = nn.Buffer(START), nn.Buffer(START.T % 5), (START, START.T % 5)

    @compiled
    def step():
        old = a.value
        a.value, b.value = update(a.value, b.value)
        return old[0] * 2

    for _ in range(4):
        assert_close(step(), expected[0][0] * 2)
        expected = update(*expected)
        assert_close(a.value, expected[0])
        assert_close(b.value, expected[1])


def counting(cell, then=lambda *args: None):
    @compiled
    def step(*args):
        cell.value += 1
        return then(*args)

    return step


def test_an_array_that_anything_holds_is_left_alone(monkeypatch):
    step = counting(cell := nn.Buffer(START))
    step()
    before = address(cell)
    step()
    assert address(cell) == before
    row = cell.value[3]
    step()
    assert_close(row, START[3] + 2, 0)
    _, pullback = xg.vjp(lambda x: x * cell, START)
    step()
    assert_close(pullback(np.ones_like(START))[0], START + 3, 0)
    before = address(cell)
    monkeypatch.setattr("threading.active_count", lambda: 2)
    step()
    assert address(cell) != before


@pytest.mark.parametrize(
    ("then", "good", "bad"),
    [
        (lambda ids: xp.take(START[0], ids), np.array([1]), np.array([99])),
        (xp.linalg.inv, np.eye(2), np.zeros((2, 2))),
        (lambda x: 1 / int(x), np.array(1), np.array(0)),
        (lambda x: x.__iadd__(1), np.ones(1), np.broadcast_to(np.ones(1), 1)),
    ],
    ids=["index", "library", "guard", "read-only argument"],
)
def test_a_call_that_fails_after_the_update_changes_nothing(then, good, bad):
    step = counting(cell := nn.Buffer(START), then)
    step(good)
    step(good)
    with pytest.raises((xg.XpgradError, ZeroDivisionError)):
        step(bad)
    assert_close(cell.value, START + 2, 0)


def test_an_interrupt_during_the_code_leaves_all_the_cells_updated(monkeypatch):
    cell, held = nn.Buffer(START), nn.Buffer(np.zeros(3))
    step = counting(cell, lambda: held.__iadd__(1))
    step()
    view, fill = held.value, NativeExecutable.__call__
    interrupt = ctypes.pythonapi.PyErr_SetInterruptEx

    def interrupted(self, *args):
        fill(self, *args)
        interrupt(signal.SIGINT)

    monkeypatch.setattr(NativeExecutable, "__call__", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            step()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert (cell.value[0, 0], held.value[0], view[0]) == (2, 2, 1)


def test_a_training_step_updates_weights_in_place_and_as_eager_code_does():
    def trainer(wrap):
        xg.seed(0)
        model = nn.Sequential(
            nn.Embedding(9, 300), nn.Linear(300, 200), nn.Tanh(), nn.Linear(200, 9)
        ).double()
        optimiser = optim.AdamW()
        step = wrap(lambda x: optimiser.update(model, xg.grad(lambda m: F.cross_entropy(m(x), x))(model)))
        for _ in range(4):
            before = address(model[1].weight)
            step(np.arange(9))
        return model, address(model[1].weight) == before

    (found, is_in_place), (expected, _) = trainer(compiled), trainer(lambda f: f)
    assert is_in_place
    for key, value in expected.state_dict().items():
        assert_close(found.state_dict()[key], value, 1e-7, 1e-9)
