"""Conventions, ranges, empty matrices and errors."""

import array_api_strict
import numpy as np
import pytest
import scipy.linalg

import xpgrad as xg
from tests.core.linalg.references import (
    FIRST,
    SECOND,
    assert_derivatives,
    random,
    weighed,
    with_eigenvalues,
)
from tests.helpers import assert_close, compiled, host
from xpgrad import linalg, xp


def test_every_name_of_the_standard_is_in_both_namespaces():
    assert (
        {*array_api_strict.linalg.__all__, "eig", "eigvals"} == set(xp.linalg.__all__) < set(linalg.__all__)
    )
    assert all(getattr(linalg, name) is getattr(xp.linalg, name) for name in xp.linalg.__all__)


def test_results_have_the_standards_field_names():
    a = np.eye(2)
    assert linalg.eigh(a)._fields == linalg.eig(a)._fields == ("eigenvalues", "eigenvectors")
    assert (linalg.qr(a)._fields, linalg.svd(a)._fields) == (("Q", "R"), ("U", "S", "Vh"))
    assert linalg.eigvals(a.astype("f4")).dtype == np.complex64


@pytest.mark.parametrize(
    ("f", "unread"),
    [
        (linalg.cholesky, (0, 1)),
        (lambda a: linalg.cholesky(a, upper=True), (1, 0)),
        (linalg.eigvalsh, (0, 1)),
        (lambda a: linalg.solve_triangular(a, a[0, :]), (1, 0)),
    ],
)
def test_the_other_triangle_is_not_read(f, unread, backend):
    a = with_eigenvalues([1, 2, 3])
    spoiled = a.copy()
    spoiled[unread] = np.nan
    assert_close(f(xg.to(spoiled, backend)), f(a))
    assert host(xg.grad(lambda a: xp.sum(f(a)))(xg.to(spoiled, backend)))[unread] == 0


@pytest.mark.parametrize("f", [linalg.cholesky, linalg.eigvalsh, linalg.logmh])
def test_the_checker_agrees_on_a_matrix_that_is_not_symmetric(f):
    a = np.diag([2.0, 3, 5]) + random((3, 3)) / 3
    assert xg.check_grads(lambda a: weighed(xp, f(a)), a, backends=["numpy"], order=2)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("f8", 1e-310), ("f8", 1e-200), ("f8", 1e200), ("f4", 1e-30), ("f4", 1e30), ("f2", 1e3), ("c16", 1e200)],
)
def test_euclidean_norms_keep_their_range(dtype, scale, backend):
    if np.dtype(dtype) not in xg.backend_of(xg.to(np.ones(1), backend)).dtypes:
        pytest.skip("the backend has no such dtype")
    unit = np.array([0.6, 0.8j if dtype == "c16" else 0.8])
    x = xg.to(np.stack([5 * scale * unit, 5 * unit, 0 * unit]).astype(dtype), backend)
    tolerance = 1e3 * np.finfo(dtype).eps if dtype != "f2" else 2e-3

    def run(x):
        def norms(x):
            return linalg.vector_norm(x, axis=1)

        gradients = [xg.grad(lambda x: xp.sum(norms(x)), engine=engine)(x) for engine in ("tape", "forward")]
        return norms(x), linalg.matrix_norm(x[:1, :]), gradients

    for norms, frobenius, gradients in (run(x), compiled(run)(x)):
        assert_close(norms, [5 * scale, 5, 0], rtol=tolerance)
        assert_close(frobenius, 5 * scale, rtol=tolerance)
        for gradient in gradients:
            assert_close(gradient, [unit, unit, 0 * unit], rtol=tolerance)


def test_a_zero_element_is_no_kink_of_a_complex_norm():
    assert_derivatives(lambda xp, z: xp.linalg.vector_norm(z), np.array([0, 1 + 2j]), FIRST + SECOND)


FACTORISATIONS = ["cholesky", "qr", "eigh", "eigvalsh", "eig", "eigvals", "svd", "svdvals", "pinv", "sqrtmh"]


@pytest.mark.parametrize("name", FACTORISATIONS)
def test_a_matrix_that_is_not_finite_is_refused(name, backend):
    for bad in (np.nan, np.inf):
        with pytest.raises(np.linalg.LinAlgError, match="NaN or infinity") as caught:
            getattr(linalg, name)(xg.to(np.array([np.eye(2), [[1, 0], [bad, 1]]]), backend))
        assert isinstance(caught.value, xg.XpgradError)


@pytest.mark.parametrize(
    ("f", "text"),
    [
        (linalg.cholesky, "not positive definite"),
        (linalg.inv, "singular"),
        (lambda a: linalg.solve_triangular(a, a), "zero on its diagonal"),
    ],
)
def test_failures_are_alike_everywhere(f, text, backend):
    a = xg.to(np.array([np.eye(2), np.diag([1.0, 0])]), backend)
    for call in (f, xg.jit(f)):
        with pytest.raises(np.linalg.LinAlgError, match=text) as caught:
            call(a)
        assert __file__ in caught.value.where or f.__module__.startswith("xpgrad")


@pytest.mark.parametrize(
    ("call", "text"),
    [
        (lambda a: linalg.det(a), "square"),
        (lambda a: linalg.svd(a[0]), "matrix or a stack"),
        (lambda a: linalg.qr(a, mode="r"), "'reduced' or 'complete'"),
        (lambda a: linalg.matrix_norm(a, ord=3), "order of a matrix norm"),
        (lambda a: linalg.matrix_norm(a[:0], ord=-2), "least of no numbers"),
        (lambda a: linalg.matrix_power(a[:, :2], 0.5), "integer"),
        (lambda a: linalg.cross(a.T, a.T), "3 elements"),
        (lambda a: linalg.pinv(a, rtol=np.ones(2)), "does not fit"),
        (lambda a: linalg.lstsq(a, a[0]), "do not fit"),
        (lambda a: linalg.cho_solve(a[:, :2], a), "pair"),
        (lambda a: linalg.solve_triangular(a[:, :2], a, trans="H"), "trans is"),
        (lambda a: linalg.powmh(a[:, :2], a[0]), "one exponent"),
    ],
)
def test_bad_arguments(call, text):
    with pytest.raises(xg.XpgradError, match=text):
        call(np.ones((2, 3)))


@pytest.mark.parametrize("shape", [(0, 0), (0, 2, 2), (2, 0), (2, 0, 3)], ids=str)
def test_empty_matrices(shape, backend):
    a = np.ones(shape)
    names = ["qr", "svd", "svdvals", "pinv", "matrix_norm"]
    names += ["det", "slogdet", "inv", "cholesky", "eigh", "eig"] if shape[-1] == shape[-2] else []
    for name in names:
        found, expected = getattr(linalg, name)(xg.to(a, backend)), getattr(np.linalg, name)(a)
        for own, wanted in zip(found, expected) if isinstance(expected, tuple) else [(found, expected)]:
            assert_close(own, wanted)
    assert_close(linalg.matrix_rank(xg.to(a, backend)), np.zeros(shape[:-2]))


@pytest.mark.parametrize("name", ["det", "inv", "cholesky", "eigvalsh", "svdvals", "pinv", "expm", "logmh"])
def test_half_precision_integers_and_lists(name):
    f, a = getattr(linalg, name), [[2, 1], [1, 3]]
    expected = f(np.array(a, float))
    assert_close(f(a), expected)
    assert (
        f(np.array(a, "f2")).dtype == xg.grad(lambda a: xp.sum(f(a)))(np.array(a, "f2")).dtype == np.float16
    )
    assert_close(f(np.array(a, "f2")), expected, rtol=1e-3)


def test_a_tolerance_for_each_matrix(backend):
    a, rtol = xg.to((np.stack([np.diag([4.0, 1])] * 2), np.array([0.1, 0.5])), backend)
    assert_close(linalg.matrix_rank(a, rtol=rtol), [2, 1])
    expected = [np.diag([0.25, 1]), np.diag([0.25, 0])]
    assert_close(linalg.pinv(a, rtol=rtol), expected)
    assert_close(xg.vmap(lambda rtol: linalg.pinv(a[0, ...], rtol=rtol))(rtol), expected)


@pytest.mark.parametrize("stack", [(), (2,)])
@pytest.mark.parametrize("lower", [False, True])
def test_large_triangular_systems(stack, lower, backend):
    a, b = random((*stack, 101, 101)) / 20 + np.eye(101), random((101, 2))
    expected = scipy.linalg.solve_triangular(a, b, lower=lower)
    assert_close(linalg.solve_triangular(*xg.to((a, b), backend), lower=lower), expected, atol=1e-13)


def test_lstsq_gives_the_shortest_solution_and_its_residual_at_low_rank():
    x, residuals, rank, _ = linalg.lstsq(np.ones((3, 2)), np.array([1.0, 2, 6]))
    assert_close(x, [1.5, 1.5])
    assert_close(residuals, [14])
    assert rank == 1


def test_results_do_not_alias_their_arguments():
    a = np.eye(2)
    for result in (
        linalg.diagonal(a),
        linalg.matrix_power(a, 1),
        linalg.matrix_power(a, 0),
        linalg.trace(a[:1, :1][None]),
    ):
        assert not np.shares_memory(result, a) and result.flags.writeable


SQUARES = {
    "abs": (lambda x: xp.sum(abs(x) ** 2), 2 * np.eye(2)),
    "complex": (lambda x: xp.square(xp.abs(x[0] + 2j * x[1])), np.diag([2.0, 8])),
    "hypot": (lambda x: xp.hypot(x[0], x[1]) ** 2, 2 * np.eye(2)),
    "norm": (lambda x: np.linalg.norm(x) ** 2, 2 * np.eye(2)),
    "fro": (lambda x: np.linalg.norm(1j * x[None], "fro") ** 2, 2 * np.eye(2)),
    "std": (lambda x: xp.std(x) ** 2, np.eye(2) - 0.5),
    "nanstd": (lambda x: np.nanstd(x) ** 2, np.eye(2) - 0.5),
}


@pytest.mark.parametrize(("f", "hessian"), SQUARES.values(), ids=SQUARES)
def test_the_square_of_a_magnitude_keeps_its_curvature_at_zero(f, hessian, exact_engine):
    points = np.array([[0.0, 0], [0, 3]])
    second = xg.vmap(xg.hessian(f, engine=(exact_engine, exact_engine)))
    assert_close(second(points), [hessian, hessian], atol=1e-15)
