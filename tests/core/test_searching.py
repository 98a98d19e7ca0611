"""Searching, membership, distinct elements, and the other functions whose shape depends on the data."""

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import assert_matches, hessian
from tests.helpers import assert_close, compiled
from xpgrad import xp

NAN, INF = np.nan, np.inf
AWKWARD = np.array([NAN, 2, -INF, 0.0, 2, NAN, -0.0, INF, 1, 2])


def test_each_nan_is_distinct_and_the_zeros_are_not(backend):
    numbers = np.array([1j, complex(NAN, 1), 2, complex(1, NAN), 1j, -1j, 2 + 0j, complex(NAN, 0), 1 + 1j])
    for x in (AWKWARD.reshape(2, 5), numbers, np.array(3.0), np.zeros((2, 0))):
        found = xp.unique_all(xg.to(x, backend))
        assert found._fields == ("values", "indices", "inverse_indices", "counts")
        assert_matches(found, np.unique_all(x), 0, backend)


def test_equal_elements_share_the_derivative_of_their_value(backend, exact_engine):
    def f(x):
        return xp.sum(xp.unique_values(x) ** 2 * xp.asarray([1.0, 10, 100]))

    x = xg.to(np.array([3.0, 1, 3, 2, 3, 1]), backend)
    gradient = xg.grad(f, engine=exact_engine)
    for run in (gradient, compiled(gradient)):
        assert_close(run(x), [200, 1, 200, 40, 200, 1])


def test_ties_among_distinct_values_to_second_order(exact_engine):
    found = hessian(lambda x: xp.sum(xp.unique_values(x) ** 2), np.array([3.0, 1, 3]), "tape", exact_engine)
    assert_close(found, [[0.5, 0, 0.5], [0, 2, 0], [0.5, 0, 0.5]])


def test_a_distinct_value_that_is_dropped_adds_no_nan(exact_engine):
    gradient = xg.grad(lambda x: xp.unique_values(xp.sqrt(x))[1], engine=exact_engine)
    with np.errstate(invalid="ignore"):
        assert_close(gradient(np.array([4.0, 0, -1, 4])), [1 / 8, 0, 0, 1 / 8])


SHAPED_BY_DATA = {
    "nonzero": lambda xp, x: xp.nonzero(xp.reshape(x, (2, 2))),
    "unique_all": lambda xp, x: xp.unique_all(x),
    "repeat": lambda xp, x: xp.repeat(x, xp.astype(x, xp.int32)),
}


@pytest.mark.parametrize("name", SHAPED_BY_DATA)
def test_a_compiled_function_follows_a_shape_that_changes(name, backend):
    f = compiled(lambda x: SHAPED_BY_DATA[name](xp, x))
    for row in ([1, 0, 1, 3], [0, 0, 0, 0], [4, 3, 2, 1], [0, 2, 2, 1]):
        x = np.array(row, float)
        assert_matches(f(xg.to(x, backend)), SHAPED_BY_DATA[name](np, x), 0, backend)
    # The first and last rows give one shape.
    assert f.stats.traces == 3


def test_a_compiled_gradient_follows_a_shape_that_changes():
    gradient = compiled(xg.grad(lambda x: xp.sum(xp.unique_values(x))))
    for x, expected in ([1, 1, 1], [1 / 3] * 3), ([3, 1, 2], [1] * 3), ([2, 5, 2], [0.5, 1, 0.5]):
        assert_close(gradient(np.array(x, float)), expected)


@pytest.mark.parametrize("name", SHAPED_BY_DATA)
def test_a_shape_cannot_differ_between_examples_or_steps(name):
    def f(x):
        return SHAPED_BY_DATA[name](xp, x)

    for run in (xg.vmap(f), lambda xs: xg.scan(lambda carry, x: (carry, f(x)), 0.0, xs)):
        with pytest.raises(xg.XpgradError, match=f"result of {name} depends on the data"):
            run(np.ones((2, 4)))


def test_fixed_counts_repeat_in_a_loop_body():
    def step(carry, x):
        return carry, (xp.repeat(x, 2), xp.repeat(x, [0, 3]), xp.repeat(x, np.array([2])))

    xs = np.array([[1.0, 2], [3, 4]])
    expected = [np.repeat(xs, counts, axis=1) for counts in (2, [0, 3], 2)]
    assert_matches(xg.scan(step, 0.0, xs)[1], expected, 0)


@pytest.mark.parametrize("side", ["left", "right"])
def test_a_search_agrees_with_sorting_about_nans_and_zeros(side, backend):
    expected = np.searchsorted(np.sort(AWKWARD), AWKWARD, side=side)
    table, values = xg.to((np.sort(AWKWARD), AWKWARD), backend)
    assert_matches(xp.searchsorted(table, values, side=side), expected, 0, backend)
    batched = xg.vmap(lambda table: xp.searchsorted(table, values, side=side))(table[None, :])
    assert_matches(batched, expected[None], 0, backend)


def test_numbers_and_lists_may_be_searched_and_searched_for(backend):
    x = xg.to(np.array([1, 3, 100], np.int8), backend)
    found = [xp.searchsorted(x, number) for number in (2.5, 3, 1000, -1000)]
    assert_matches(found, [np.array(place) for place in (1, 1, 3, 0)], 0, backend)
    found = xp.isin(x, [3, 356]), xp.isin(x, 356), xp.isin(100, x), xp.isin(x, range(2, 20), invert=True)
    assert_matches(
        found, [np.array(flags, bool) for flags in ([0, 1, 0], [0, 0, 0], 1, [1, 0, 1])], 0, backend
    )


def test_large_signed_and_unsigned_integers_are_searched_exactly(backend):
    signed, unsigned = np.array([-1, 2**62, 2**62 + 1]), np.array([2**62 + 1, 2**64 - 1], np.uint64)
    signed, unsigned = xg.to((signed, unsigned), backend)
    assert_matches(xp.isin(signed, unsigned), np.array([False, False, True]), 0, backend)
    assert_matches(xp.searchsorted(signed, unsigned), np.array([2, 3]), 0, backend)


@pytest.mark.parametrize("count", [3, 10])
@pytest.mark.parametrize("unit", [1, 1 + 1j])
def test_nan_is_in_nothing(count, unit, backend):
    x = np.where(np.isinf(AWKWARD), 7, AWKWARD) * unit
    assert_matches(xp.isin(*xg.to((x, x[:count]), backend)), np.isin(x, x[:count]), 0, backend)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: xp.nonzero(x[0]), "at least one dimension"),
        (lambda x: xp.searchsorted(x, x, side="up"), "'left' or 'right'"),
        (lambda x: xp.searchsorted(x[None, :], x), "searches a vector"),
        (lambda x: xp.searchsorted(x * 1j, x), "real numbers"),
        (lambda x: xp.searchsorted(x, x, sorter=[0]), "sorter has shape"),
        (lambda x: xp.searchsorted(x, x, sorter=[0, 1, 3]), "out of range"),
        (lambda x: xp.repeat(x, -1), "negative"),
        (lambda x: xp.repeat(x, [2, -1, 0]), "negative"),
        (lambda x: xp.repeat(x, [2**62] * 3), "above"),
        (lambda x: xp.repeat(x, [1, 2]), "one count or 3"),
        (lambda x: xp.repeat(x, x), "integer counts"),
        (lambda x: xp.diff(x, n=-1), "negative"),
        (lambda x: xp.diff(x[0]), "out of range"),
        (lambda x: xp.diff(x, prepend=x[None, :]), "differ off axis"),
        (lambda x: xp.meshgrid(x, indexing="yx"), "'xy' or 'ij'"),
    ],
)
def test_bad_input_is_explained(call, message):
    for run in (call, xg.jit(call)):
        with pytest.raises(xg.XpgradError, match=message):
            run(np.ones(3))
