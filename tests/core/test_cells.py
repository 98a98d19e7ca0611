"""State in cells, under every transform."""

import contextlib
import copy
import pickle

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close, compiled
from xpgrad import nn, xp
from xpgrad.errors import MutationError


def counting(backend="numpy"):
    calls = nn.Buffer(xg.to(np.zeros(()), backend))

    def f(x):
        calls.value = calls.value + 1
        return xp.sum(x * x) * calls

    return calls, f


@pytest.mark.parametrize("transform", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_a_write_happens_once_per_call(backend, engine, transform):
    calls, f = counting(backend)
    gradient = transform(xg.grad(f, engine=engine))
    for call in (1, 2):
        assert_close(gradient(xg.to(np.ones(3), backend)), [2.0 * call] * 3, 1e-8)
        assert_close(calls.value, call)


def test_a_write_carries_no_derivative(engine):
    last = nn.Buffer(0.0)

    def f(x):
        last.value = x * x
        return last * x

    assert_close(xg.grad(f, engine=engine)(3.0), 9.0, 1e-8)
    assert_close(last.value, 9.0)


@pytest.mark.parametrize(
    "transform", [xg.grad, xg.jit, xg.vmap, lambda f: lambda x: xg.scan(lambda c, y: (c, f(y)), 0, x)]
)
def test_a_write_commits_only_on_success(transform):
    calls, f = counting()

    def failing(x):
        f(x)
        raise KeyError

    with pytest.raises(KeyError):
        transform(failing)(np.ones(2))
    assert calls.value == 0


def test_a_scan_carries_the_cells_that_its_body_writes(backend, engine):
    calls, f = counting(backend)

    def total(xs):
        return xg.scan(lambda c, x: (c + f(x), None), 0.0, xs)[0]

    assert_close(xg.grad(total, engine=engine)(xg.to(np.ones(3), backend)), [2.0, 4, 6], 1e-8)
    assert_close(calls.value, 3)


def test_vmap_allows_a_shared_write_and_refuses_a_batched_one():
    calls, f = counting()
    assert_close(xg.vmap(f)(np.arange(3.0)), [0, 1, 4])
    assert calls.value == 1
    with pytest.raises(MutationError, match="each example"):
        xg.vmap(lambda x: setattr(calls, "value", x) or x)(np.arange(3.0))
    with pytest.raises(MutationError, match="each example"):
        xg.vmap(xg.grad(lambda x: setattr(calls, "value", x) or x))(np.arange(3.0))
    assert calls.value == 1


@pytest.mark.parametrize("transform", [lambda f: f, compiled, lambda f: lambda x: xg.vjp(f, x)[0]])
def test_an_array_read_from_a_cell_never_changes(backend, transform):
    cell = nn.Buffer(xg.to(np.zeros(2), backend))

    def bump(x):
        cell.value += x
        cell[0] = cell.value[0] * 2
        cell[1] += 10
        return x

    x, bump = xg.to(np.ones(2), backend), transform(bump)
    before = cell.value
    bump(x)
    between = cell.value
    bump(x)
    assert_close(before, [0, 0])
    assert_close(between, [2, 11])
    assert_close(cell.value, [6, 22])


@pytest.mark.parametrize("transform", [lambda f: f, compiled, lambda f: lambda x: xg.vjp(f, x)[0]])
def test_a_cell_does_not_alias_the_callers_arrays(transform):
    x, cell = np.ones(2), nn.Buffer(np.zeros(2))

    def f(x):
        cell.value = x
        return x

    result = transform(f)(x)
    x[0] = result[1] = 5
    assert_close(cell.value, [1, 1])


def test_a_cell_does_not_alias_a_borrowed_array():
    large, cell = np.ones(200_000), nn.Buffer(0.0)
    xg.grad(lambda x: setattr(cell, "value", large) or x)(1.0)
    large[0] = 5
    assert cell[0] == 1


@pytest.mark.parametrize("transform", [lambda f: f, xg.jit, xg.grad])
@pytest.mark.parametrize(
    "write",
    [
        "cell.value[cell.value > 0] = 0",
        "w = cell.value; w -= cell.value",
        "cell[:1][...] = cell[1:]",
        "cell.T[...] = cell.value",
    ],
)
def test_a_write_to_an_array_read_from_a_cell_raises(backend, transform, write):
    cell, x = nn.Buffer(xg.to(np.ones(2), backend)), xg.to(np.ones(()), backend)
    # CuPy has no read-only arrays, so there the array is a copy.
    with contextlib.nullcontext() if backend == "cupy" else pytest.raises(ValueError, match="read-only"):
        exec(write, {"cell": cell})
    with pytest.raises(ValueError, match="read-only"):
        xg.vmap(lambda x: transform(lambda y: exec(write, {"cell": cell}) or y)(x))(x[None])
    assert_close(cell.value, [1, 1])


@pytest.mark.parametrize("transform", [lambda f: f, compiled])
def test_a_part_of_a_cell_is_updated_in_place_and_a_gathered_one_is_a_copy(transform):
    cell = nn.Buffer(np.zeros((2, 2)))

    def bump():
        for _ in range(80):  # Often enough for the interpreter to specialise the read.
            cell[0] += 1
            cell[1:] -= 1
        cell[[0]][0] = 0

    transform(bump)()
    assert_close(cell.value, [[80, 80], [-80, -80]])


def test_an_element_of_a_cell_is_a_copy(backend):
    cell = nn.Buffer(xg.to(np.ones(2), backend))
    total = cell[0]
    total += 1
    assert float(total) == 2 and float(cell[0]) == 1


def test_a_cell_acts_as_its_value(backend):
    x = np.array([[1.0, 2.0], [3.0, 4.0]])
    cell, array = nn.Parameter(xg.to(x, backend)), xg.to(x, backend)
    result = array @ cell.T + 2 * cell - cell[0, :] ** 2 + xp.sum(cell)
    assert type(result) is type(array)
    assert_close(result, x @ x.T + 2 * x - x[0] ** 2 + 10)
    assert_close(xg.grad(lambda p: xp.sum(p * p))(cell), 2 * x)


def test_copies_are_independent(backend):
    cell = nn.Parameter(xg.to(np.ones(2), backend), requires_grad=False)
    for other in (copy.deepcopy(cell), pickle.loads(pickle.dumps(cell))):
        other.value *= 3
        assert not other.requires_grad
        assert_close(compiled(lambda other=other: other + cell)(), [4, 4])


def test_a_parameter_refuses_another_shape_kind_or_backend():
    cell = nn.Parameter(np.ones(2))
    with pytest.raises(ValueError, match="shape"):
        cell.value = np.ones(3)
    with pytest.raises(TypeError, match="floats"):
        cell.value = np.arange(2)
    with pytest.raises(TypeError, match="strict"):
        cell.value = xg.to(np.ones(2), "strict")
    assert_close(cell.value, [1, 1])
