"""The public strategies. tests/ad/test_every_function.py draws from `op_calls` for every op."""

import numpy as np
import pytest
from hypothesis import find, given
from hypothesis import strategies as st

import xpgrad as xg
from tests.helpers import run_python
from xpgrad import xp
from xpgrad.testing.op_cases import CASES
from xpgrad.testing.strategies import arrays, broadcastable_arrays, matrices, op_calls

INEXACT = st.sampled_from(["float64", np.float32, xp.complex128])


def least_gap(x):
    return np.diff(np.sort(x, axis=None)).min(initial=np.inf)


@given(arrays(dtype=INEXACT, low=1, high=5))
def test_elements_lie_apart_within_the_range(x):
    assert type(x) is np.ndarray and x.flags.writeable
    for part in [x.real, x.imag] if x.dtype.kind == "c" else [x]:
        assert 1 < part.min() <= part.max() < 5
        assert least_gap(part) > 0.999 * 4 / (2 * x.size)


@given(arrays(3, "float64"), arrays((3,), "float64"))
def test_two_arrays_of_one_example_never_tie(x, y):
    assert not np.any(x == y)


@given(arrays(st.sampled_from([(), (0, 2), (5, 1)]), np.float32))
def test_shapes_may_be_drawn_and_may_be_empty(x):
    assert x.shape in [(), (0, 2), (5, 1)] and x.dtype == np.float32


def test_a_failure_shrinks_to_a_small_array():
    assert find(arrays(), lambda x: x.size > 2).shape == (3,)


@given(st.integers(1, 3).flatmap(broadcastable_arrays))
def test_broadcastable_arrays_share_a_dtype_and_no_element(xs):
    assert len({x.dtype for x in np.broadcast_arrays(*xs)}) == 1
    assert least_gap(np.concat([x.ravel() for x in xs])) > 0.999 * 2 / sum(x.size for x in xs)


def test_broadcastable_arrays_may_differ_in_shape():
    x, y = find(broadcastable_arrays(), lambda xs: xs[0].size != xs[1].size)
    assert x.shape != y.shape


@given(matrices(st.integers(0, 5), st.integers(0, 5), INEXACT))
def test_singular_values_lie_apart(a):
    values = np.linalg.svdvals(a)
    assert np.all((values > 1) & (values < 3)) and least_gap(values) > 0.999 / max(len(values), 1)


@given(matrices(dtype=INEXACT, positive_definite=True))
def test_positive_definite_matrices_are_exactly_hermitian(a):
    assert np.array_equal(a, a.conj().T) and np.linalg.eigvalsh(a).min() > 1


@pytest.mark.parametrize("sign", [1, -1])
def test_determinants_have_either_sign(sign):
    assert find(matrices(3), lambda a: sign * np.linalg.det(a) > 0).shape == (3, 3)


@given(op_calls(["bitwise_and", "sum", "linalg.det"], xp.float32))
def test_calls_keep_to_their_ops_and_dtypes(call):
    assert call.name in ("sum", "linalg.det") and call.arrays[0].dtype == np.float32
    assert repr(call).startswith(f"{call.name}(array(") and ("axis=" in repr(call)) == (call.name == "sum")


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: arrays((2, -1)), "negative"),
        (lambda: arrays(2.5), "integer"),
        (lambda: arrays(dtype="int32"), "hypothesis.extra.numpy"),
        (lambda: arrays(low=1, high=1), "low < high"),
        (lambda: arrays(high=np.inf), "finite"),
        (lambda: broadcastable_arrays(0), "at least 1"),
        (lambda: matrices(2, 3, positive_definite=True), "square"),
        (lambda: op_calls("summ"), "no op 'summ'"),
        (lambda: op_calls("sin", "int64"), "no call"),
        (lambda: op_calls([]), "no call"),
        (lambda: CASES["sin"].example("int64"), "has examples in"),
    ],
)
def test_bad_arguments_are_refused_at_once(make, message):
    with pytest.raises(xg.XpgradError, match=message):
        make()


def test_cases_and_programs_need_no_test_dependency():
    code = """
        import sys
        sys.modules.update(hypothesis=None, pytest=None, scipy=None)
        from xpgrad.testing.op_cases import CASES
        from xpgrad.testing.programs import smooth_program
        calls = [case.example() for case in CASES.values() if not case.needs and "scipy" not in case.name]
        for call in calls:
            call.value(*call.arrays)
        smooth_program(0)
        try:
            import xpgrad.testing.strategies
        except ImportError as error:
            print(len(calls) > 250, error)
    """
    assert run_python(code).startswith("True xpgrad.testing.strategies needs Hypothesis")
