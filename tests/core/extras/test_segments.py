"""Empty segments, ties, NaN and bad ids."""

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import assert_matches, hessian
from tests.helpers import assert_close, compiled
from xpgrad import xp

REDUCTIONS = [xg.segment_sum, xg.segment_mean, xg.segment_max]
inf, nan = np.inf, np.nan


def test_empty_segments_and_nan(backend):
    values, ids = xg.to((np.array([1, nan, 5, -inf, 2, 4, 3]), np.array([0, 0, 0, 2, 3, -1, 3])), backend)
    for wrap in (lambda f: f, compiled):
        assert_close(wrap(lambda *args: xg.segment_max(*args, 4))(values, ids), [nan, -inf, -inf, 4])
        assert_close(wrap(lambda *args: xg.segment_mean(*args, 4))(values, ids), [nan, 0, -inf, 3])


@pytest.mark.parametrize(("dtype", "lowest"), [("int8", -128), ("uint8", 0), ("int64", -(2**63)), (bool, 0)])
def test_an_empty_maximum_is_the_lowest_value(dtype, lowest, backend):
    values, ids = xg.to((np.array([0, 1, 0], dtype), np.array([0, 0, 2])), backend)
    assert_matches(xg.segment_max(values, ids, 3), np.array([1, lowest, 0], dtype), 0, backend)


@pytest.mark.parametrize(("reduce", "empty"), list(zip(REDUCTIONS, [0, 0, -inf])))
def test_no_rows_and_no_segments(reduce, empty, backend):
    values = xg.to(np.ones((0, 2)), backend)
    assert_close(reduce(values, [], 3), np.full((3, 2), empty))
    assert_close(reduce(values, [], 0), np.ones((0, 2)))
    assert_close(xg.grad(lambda x: xp.sum(reduce(x, [], 3)))(values), np.ones((0, 2)))


def test_ties_share_and_losers_are_discarded(backend, exact_engine):
    def f(x):
        return xp.sum(xg.segment_max(xp.sqrt(x), [0, 0, 0, 2, 2], 4)[::2] * xp.asarray([1.0, 10.0]))

    gradient, x = xg.grad(f, engine=exact_engine), xg.to(np.array([4.0, 0, 4, 0, 1]), backend)
    assert_close(gradient(x), [0.125, 0, 0.125, 0, 5])
    assert_close(compiled(gradient)(x), [0.125, 0, 0.125, 0, 5])


@pytest.mark.parametrize("outer", ["tape", "forward"])
def test_losers_are_discarded_at_second_order(outer, exact_engine):
    def f(x):
        return xg.segment_max(xp.sqrt(x), [0, 0, 1], 2)[0] ** 3

    assert_close(hessian(f, np.array([4.0, 0, 0]), outer, exact_engine), np.diag([0.375, 0, 0]))


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_an_empty_segment_has_no_derivative(reduce, exact_engine):
    def f(x):
        return xp.sum(xp.sqrt(reduce(x, [1], 2)))

    with np.errstate(invalid="ignore"):
        assert_close(xg.grad(f, engine=exact_engine)(np.array([4.0])), [0.25])


def test_a_nan_spoils_only_its_own_segment(exact_engine):
    gradient = xg.grad(lambda x: xp.sum(xg.segment_max(x, [0, 0, 1], 2)), engine=exact_engine)
    assert_close(gradient(np.array([nan, 1, 2])), [nan, nan, 1])


def test_half_precision_is_added_in_single():
    values, ids = np.ones(70_000, "float16"), np.zeros(70_000, int)
    assert_matches(xg.segment_mean(values, ids, 1), np.ones(1, "float16"), 0)
    assert_matches(xg.segment_sum(values[:4096], ids[:4096], 1), np.full(1, 4096, "float16"), 0)


@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_an_id_out_of_range_raises(reduce, backend):
    def f(values, ids):
        return reduce(values, ids, 2)

    for bad in (2, -3):
        values, ids = xg.to((np.ones((2, 2)), np.array([[0, bad], [0, 1]])), backend)
        for call in (f, xg.jit(f), xg.vmap(f), xg.jit(xg.vmap(f))):
            with pytest.raises(IndexError, match="out of range"):
                call(values, ids)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="real numbers"):
        xg.segment_max(np.ones(1, complex), [0], 1)
    with pytest.raises(ValueError, match="do not fit"):
        xg.segment_mean(np.ones(3), [0, 1], 2)
    with pytest.raises(ValueError, match="negative"):
        xg.segment_sum(np.ones(1), [0], -1)
    with pytest.raises(IndexError, match="integers"):
        xg.segment_max(np.ones(1), [0.0], 1)
