"""`import xpgrad.numpy as np`: NumPy outside transforms, and a maker of handles inside them."""

import copy
import importlib
import pickle

import numpy
import pytest
import scipy.linalg

import xpgrad as xg
import xpgrad.numpy as np
from tests.helpers import assert_close, compiled, run_python
from tests.numpy.checks import inside
from xpgrad.errors import ConversionError, MixedBackendsError, MutationError

X = numpy.array([0.5, 2.0, -1.0])
GRID = numpy.array([0.0, 1.0, 3.0])


@pytest.mark.parametrize("path", ["", ".linalg", ".fft", ".random", ".lib", ".polynomial", ".ma"])
def test_every_name_is_reachable(path):
    ours, theirs = (importlib.import_module(root + path) for root in ("xpgrad.numpy", "numpy"))
    starred = {}
    exec(f"from {ours.__name__} import *", starred)
    assert set(theirs.__all__) <= set(starred) and set(theirs.__all__) <= set(dir(ours))
    assert not hasattr(ours, "no_such_name")


def test_what_is_not_a_function_is_numpys_own():
    for name in ("pi", "newaxis", "ndarray", "float64", "intp", "dtype", "floating", "s_", "__version__"):
        assert getattr(np, name) is getattr(numpy, name)
    assert np.linalg.LinAlgError is numpy.linalg.LinAlgError
    assert type(np.random.default_rng()) is np.random.Generator is numpy.random.Generator
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("xpgrad.numpy.no_such_module")


def test_functions_keep_their_names_and_survive_pickling():
    assert (
        isinstance(np.add, np.ufunc) and (np.add.nin, np.add.__name__) == (2, "add") and np.abs is np.absolute
    )
    assert np.linalg.norm.__doc__ == numpy.linalg.norm.__doc__
    for function in (np.sin, np.zeros, np.linalg.norm):
        assert pickle.loads(pickle.dumps(function)) is function is copy.deepcopy(function)


def test_the_rules_load_on_first_use():
    loaded = "print('xpgrad.core.numpy_rules' in sys.modules)"
    use = "xpgrad.grad(numpy.sin)(1.0)"
    assert run_python(f"import sys, numpy, xpgrad; {loaded}; {use}; {loaded}").split() == ["False", "True"]


@pytest.mark.parametrize(
    "lose",
    [
        lambda x: numpy.zeros(3).__setitem__(0, x[0]),
        lambda x: numpy.zeros(3).__setitem__(slice(None), x),
        lambda x: numpy.zeros(3).__iadd__(x),
        lambda x: numpy.array([x[0], x[1]]),
        lambda x: numpy.sum([x[0], x[1]]),
        lambda x: numpy.float64(x[0]),
        lambda x: numpy.add.at(numpy.zeros(3), [0, 0, 1], x),
        lambda x: numpy.copyto(numpy.zeros(3), x),
        numpy.asarray,
    ],
)
def test_the_error_in_plain_numpy_names_the_import(lose, exact_engine):
    with pytest.raises(ConversionError, match=r"import xpgrad\.numpy as np"):
        xg.grad(lambda x: (lose(x), x.sum())[1], engine=exact_engine)(X)


MADE = """
    np.zeros(3); np.ones(3); np.zeros(5000); np.full(3, 2.0); np.eye(3)[1]; np.identity(3)[0]; np.arange(3.0)
    np.arange(3) * 0.5; np.linspace(0, 1, 3); np.array([1.0, 2, 3]); np.array(GRID); np.asarray(2 * GRID)
    np.copy(GRID); np.ones_like(GRID); np.diag(GRID)[1]; np.meshgrid(GRID, GRID)[1][2]; np.r_[1.0, 2:4]
    np.c_[GRID, GRID][:, 0]; np.mgrid[0:1:3j]; np.sin(GRID); np.add.outer(GRID, GRID)[1]; np.hanning(3)
    np.linalg.inv(np.eye(3))[0]; np.zeros((3, 2), order="F")[:, 1]; np.polynomial.legendre.leggauss(3)[1]
    np.vectorize(lambda g: g if g > 1 else 0.5)(GRID); np.fromfunction(lambda n: n + 1, (3,))
    np.random.default_rng(0).multivariate_normal(GRID, GRID[:, None] == GRID)
    np.random.seed(0) or np.random.rand(3)
"""


@pytest.mark.parametrize("made", [text.strip() for text in MADE.strip().replace("\n", ";").split(";")])
def test_what_it_makes_takes_a_derivative_on_the_transforms_backend(made, backend):
    def f(x):
        u = eval(made)
        u[1:3] += x[:2]
        return np.sum(u * u)

    start, before = eval(made, {"np": numpy, "GRID": GRID.copy()}), GRID.copy()
    expected = [*(2 * (start[1:3] + X[:2])), 0]
    assert_close(xg.grad(f)(xg.to(X, backend)), expected)
    if backend == "numpy":
        assert_close(compiled(xg.grad(f))(X), expected)
    assert_close(GRID, before)


def test_empty_is_zeros():
    assert_close(inside(lambda: np.empty(3) + np.empty_like(GRID)), [0, 0, 0])


def constants(x):
    """Python must be able to read each of these under every transform."""
    order = np.argsort(np.array([3, 1, 2]))
    assert int(np.ceil(len(x) / 2)) == 2 and np.prod(x.shape) == np.size(x) == 3
    assert [GRID[n] for n in np.arange(3)] == GRID.tolist() == list(GRID[np.arange(3)])
    assert float(np.linspace(0, 1, 5)[1]) == 0.25 and np.allclose(np.tril(np.ones((2, 2))), [[1, 0], [1, 1]])
    assert np.histogram2d(np.arange(3), np.arange(3), 2)[0].sum() == 3
    assert scipy.linalg.toeplitz(np.cos(np.zeros(2))).tolist() == [[1, 1], [1, 1]]
    return x[order] * np.arange(np.count_nonzero(order) + 1)


def test_work_on_constants_needs_no_guard_and_no_fallback():
    expected = X[[1, 2, 0]] * [0, 1, 2]
    assert_close(compiled(constants)(X), expected)
    assert_close(xg.vmap(constants)(X[None]), [expected])
    assert_close(xg.scan(lambda carry, x: (carry, constants(x)), X, X[None])[1], [expected])


def test_what_is_not_a_numeric_array_works_as_in_numpy():
    def f(np):
        rng, flags = np.random.default_rng(0), np.arange(3) > 0
        return [
            np.array(["a", "b", "c"])[np.arange(2)],
            np.where(flags, "yes", "no"),
            np.arange(3).astype(str),
            np.array([None, {}]),
            np.zeros(2, dtype=object),
            np.zeros(2, dtype=[("a", float)]),
            np.array(np.arange(2), dtype=object),
            np.datetime64("2020-01-01") + np.arange(2),
            rng.normal(np.zeros(2), np.ones(2)).tolist(),
            rng.permutation(np.arange(4)),
            np.broadcast_shapes((2, 1), (3,)),
            np.arange(2.0).tobytes(),
            np.array2string(np.arange(3)),
        ]

    seen = []
    inside(lambda: seen.extend(map(repr, f(np))))
    assert seen == list(map(repr, f(numpy)))


def test_shuffle_draws_as_numpy_does():
    def shuffled(np):
        rows = np.arange(12.0).reshape(6, 2)
        np.random.seed(3)
        np.random.shuffle(rows)
        np.random.default_rng(3).shuffle(rows.T, axis=1)
        return rows

    assert_close(inside(lambda: shuffled(np)), shuffled(numpy))


@pytest.mark.filterwarnings("ignore:you are shuffling")
@pytest.mark.parametrize("generator", [numpy.random.default_rng, numpy.random.RandomState])
def test_a_generator_shuffles_a_handle_rightly_or_raises(generator):
    def shuffled(x):
        generator(0).shuffle(x)
        x[0] = x[1]
        return x

    rows = numpy.arange(12.0).reshape(6, 2)
    assert_close(inside(shuffled, rows[:, 0]), shuffled(rows[:, 0].copy()))
    with pytest.raises(MutationError, match="permutation"):
        inside(shuffled, rows)


def test_classes_take_and_recognise_handles():
    def f(x):
        assert isinstance(x, np.ndarray) and isinstance(GRID, np.ndarray) and not isinstance(x[0], np.ndarray)
        assert np.isscalar(x[0]) and isinstance(x[0], np.float64) and not np.isscalar(x)
        assert x.dtype == np.float64 and x.dtype.type == np.float64 and np.issubdtype(x.dtype, np.float64)
        assert isinstance(x[0], np.floating) and not isinstance(x[0], np.integer) and np.bool_(x[0] > 0)
        assert np.issubdtype(x.dtype, np.number) and not np.issubdtype(x.dtype, np.integer)
        assert np.issubdtype(np.float32, np.floating) and np.finfo(np.float32).bits == 32
        assert type(np.float32(2)) is numpy.float32 and GRID.astype(np.float32).dtype.type is numpy.float32
        assert np.zeros(2, np.float32).dtype == np.float32(x).dtype == x.astype(np.float32).dtype == "float32"
        return np.float64(x[0]) * np.complex128(x[1]).real

    assert_close(xg.grad(f)(X), [2, 0.5, 0])
    assert_close(compiled(xg.grad(f))(X), [2, 0.5, 0])


@pytest.mark.parametrize("alias", [np.asarray, np.ravel, lambda c: np.reshape(c, (3, 1))[:, 0]])
def test_a_derivative_cannot_be_written_to_a_view_of_a_captured_array(alias):
    captured = GRID.copy()

    def f(x):
        alias(captured)[0] = x[0]
        return (captured * 2).sum()

    with pytest.raises(MutationError, match=r"np\.array\(c\)"):
        xg.grad(f)(X)
    assert_close(captured, GRID)


def test_a_captured_array_and_its_handles_see_each_others_writes(backend):
    def f(np, x):
        captured = numpy.ones((2, 3))
        whole, again = np.asarray(captured), np.transpose(captured)
        row = whole[1]
        before = row * x
        captured *= 2
        between = row * x
        row[0] = 7
        return np.sum(before + 10 * between + 100 * again[:, 1] * x) * captured.sum()

    expected = [f(numpy, unit) for unit in numpy.eye(3)]
    gradient = xg.grad(lambda x: f(np, x))
    assert_close(gradient(xg.to(X, backend)), expected)
    if backend == "numpy":
        assert_close(compiled(gradient)(X), expected)


def test_a_borrowed_array_is_never_written_to():
    large = numpy.ones(200_000)
    with pytest.raises(MutationError, match="1 MiB"):
        inside(lambda: np.asarray(large).fill(0))
    assert large.all()


def test_series_can_be_fitted():
    fitted = xg.grad(lambda y: np.polynomial.chebyshev.chebfit(GRID, y, 1)[1])(X)
    assert_close(fitted, (GRID - GRID.mean()) / (3 * GRID.var()))


def test_a_plain_out_is_written_to_and_returned():
    target = numpy.zeros(3)
    assert inside(lambda: np.add(GRID, 1, target) is target and np.cumsum(target, out=target) is target)
    assert inside(lambda: np.cumsum(GRID, 0, None, target) is target)
    assert target.tolist() == [0, 1, 4]


def test_a_captured_numpy_array_moves_only_when_asked(other_backend):
    x = xg.to(X, other_backend)
    for mixed in (lambda x: np.dot(GRID, x), lambda x: np.sum(GRID * x)):
        with pytest.raises(MixedBackendsError):
            xg.grad(mixed)(x)
    assert_close(xg.grad(lambda x: np.dot(np.asarray(GRID), x))(x), GRID)
    on_device = xg.to(GRID, other_backend)
    assert_close(xg.grad(lambda x: np.dot(np.square(on_device), x))(x), GRID**2)
    assert_close(xg.grad(lambda x: np.add(np.multiply(x, on_device), on_device).sum())(x), GRID)


def test_a_device_without_float64_gets_its_own_default():
    def f(x):
        u = np.zeros(3, dtype=float)
        u[:] = np.linspace(0, 1, 3) * np.array([x[0], 1, x[2]], float)
        return np.interp(0.75, np.arange(3) / 2, u)

    found = xg.grad(f)(xg.to(X.astype("float32"), "strict:no_float64"))
    assert_close(found, [0, 0, 0.5])
