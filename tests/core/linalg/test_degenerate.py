"""Derivatives at singular matrices and repeated eigenvalues."""

import functools

import numpy as np
import pytest

import xpgrad as xg
from tests.core.linalg.references import (
    FIRST,
    SECOND,
    THIRD,
    assert_derivatives,
    by_engines,
    dagger,
    eigenspace,
    random,
    weighed,
    with_eigenvalues,
    with_singular_values,
)
from tests.helpers import assert_close, compiled
from xpgrad import xp

quiet = pytest.mark.filterwarnings("error::xpgrad.errors.DegenerateSpectrumWarning")
may_warn = pytest.mark.filterwarnings("ignore::xpgrad.errors.DegenerateSpectrumWarning")
kinds = pytest.mark.parametrize("kind", "fc")
ALL = FIRST + SECOND + THIRD


def in_scan(f):
    """The same function, as one step of a loop when it runs on `xp`."""
    return lambda ns, a: f(np, a) if ns is np else xg.scan(lambda _, m: (None, f(xp, m)), None, a[None])[1][0]


def det(xp, a):
    return weighed(xp, xp.linalg.det(a))


@quiet
@kinds
@pytest.mark.parametrize(
    "values",
    [[2, 0], [1, 0, 0], [2, 1, 1, 0], [1, 1, 0, 0], [2, 1, 0, 0, 0], [0] * 4, [3, 2, 1, 1e-9]],
    ids=str,
)
def test_det_at_any_rank(values, kind):
    assert_derivatives(det, with_singular_values(values, (len(values),) * 2, kind), ALL, radius=0.1)


@quiet
def test_det_of_a_stack_gives_each_matrix_its_cofactors(backend):
    a = np.stack(
        [np.diag(d)[::-1] for d in ([2.0, 3, 0, 5], [1, 2, 3, 4], [0, 0, 1, 1], [1e-200, 1e-200, 1, 1])]
    )
    expected = [np.diag(d)[::-1] for d in ([0, 0, 30, 0], [24, 12, 8, 6], [0] * 4, [1e-200, 1e-200, 0, 0])]
    assert_close(xg.grad(lambda a: xp.sum(xp.linalg.det(a)))(xg.to(a, backend)), expected, rtol=1e-12)


@pytest.mark.parametrize("axis", [0, 1])
def test_det_loses_nothing_to_rows_or_columns_of_unlike_sizes(axis):
    scales = np.expand_dims([1e-12, 1e-4, 1e4, 1e12], axis)
    a = with_singular_values([3, 2, 1, 0], (4, 4))
    assert_derivatives(lambda xp, a: xp.linalg.det(a if xp is np else a * scales), a, FIRST + SECOND)


@quiet
def test_the_fourth_derivative_of_det_at_zero_is_the_sign_of_a_permutation():
    def f(t):
        return xp.linalg.det(xp.eye(4)[[1, 0, 2, 3]] * t)

    assert_close(xg.grad(xg.grad(xg.grad(xg.grad(f))))(0.0), -24)


@may_warn
@kinds
def test_a_repeated_eigenspace_is_right_to_third_order(kind):
    assert_derivatives(eigenspace, with_eigenvalues([1, 1, 1, 3, 3], kind), ALL)


@may_warn
@kinds
def test_an_invariant_subspace_of_a_general_matrix(kind):
    def f(xp, a):
        values, vectors = xp.linalg.eig(a)
        return weighed(xp, (vectors * (xp.real(values) < 2)) @ xp.linalg.inv(vectors) + 0j)

    basis = np.eye(4) + random((4, 4), kind) / 5
    assert_derivatives(f, basis @ np.diag([1.0, 1, 4, 6]) @ np.linalg.inv(basis), ALL)


@quiet
@kinds
def test_eigenvectors_follow_numpys_normalisation(kind):
    def f(xp, a):
        values, vectors = xp.linalg.eig(a)
        return weighed(xp, (vectors * vectors + 0j) @ xp.sin(values + 0j))

    assert_derivatives(
        f, np.array([[1, -3, 0.2], [1, 1.5, 0.3], [0.1, 0.4, 4]]) + random((3, 3), kind) / 9, ALL, radius=0.01
    )


@may_warn
@kinds
@pytest.mark.parametrize("shape", [(4, 4), (6, 4), (4, 5)], ids=str)
@pytest.mark.parametrize("values", [[2, 2, 0, 0], [3, 2, 1, 1], [3, 3, 1, 0]], ids=str)
def test_singular_subspaces_are_right_to_third_order(values, shape, kind):
    def f(xp, a):
        u, _, vh = xp.linalg.svd(a)
        return weighed(xp, u[:, :2] @ vh[:2]) + weighed(xp, u[:, 2:] @ dagger(xp, u[:, 2:]))

    assert_derivatives(f, with_singular_values(values, shape, kind), ALL, radius=0.02)


@quiet
@kinds
@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (2, 4)], ids=str)
def test_svd_rebuilds_its_matrix(shape, kind):
    def f(xp, a):
        u, s, vh = xp.linalg.svd(a, full_matrices=False)
        return weighed(xp, (u * s) @ vh)

    assert_derivatives(f, with_singular_values([3, 2, 1][: min(shape)], shape, kind), ALL)


@quiet
@kinds
@pytest.mark.parametrize("shape", [(3, 3), (5, 2), (2, 4)], ids=str)
def test_complete_qr_agrees_with_differences_in_every_column(shape, kind):
    def f(xp, a):
        q, r = xp.linalg.qr(a, mode="complete")
        return weighed(xp, q) + weighed(xp, r)

    assert_derivatives(f, 2 * np.eye(*shape) + random(shape, kind) / 3, ALL)


@quiet
def test_the_span_of_extra_columns_where_qr_skips_a_reflection():
    def f(xp, a):
        extra = xp.linalg.qr(a, mode="complete")[0][:, 2:]
        return weighed(xp, extra @ extra.mT)

    assert_derivatives(f, np.triu(2 * np.eye(4, 2) + 1), FIRST + SECOND)


@quiet
def test_the_last_column_of_a_square_qr_may_depend_on_the_others():
    a = np.array([[2.0, 4], [1, 2]])
    assert_derivatives(lambda xp, a: sum(weighed(xp, x) for x in xp.linalg.qr(a)), a, FIRST + SECOND)


@quiet
@kinds
@pytest.mark.parametrize("shape", [(4, 4), (5, 3), (3, 4)], ids=str)
def test_pinv_and_lstsq_at_constant_rank(shape, kind):
    right, b = random((2, shape[1]), kind, 4), random(shape[0], kind, 5)

    def f(xp, a):
        matrix = a @ (right + a[:2] @ right / 9)
        solution = (np if xp is np else xg).linalg.lstsq(matrix, b, rcond=1e-12)[0]
        return weighed(xp, xp.linalg.pinv(matrix, rtol=1e-12)) + weighed(xp, solution)

    assert_derivatives(f, with_singular_values([2, 2], (shape[0], 2), kind), ALL)


@quiet
@kinds
def test_pinv_that_drops_real_singular_values(kind):
    a = with_singular_values([3, 3, 0.5, 0.4], (5, 4), kind)
    assert_derivatives(lambda xp, a: weighed(xp, xp.linalg.pinv(a, rtol=0.5)), a, ALL)


@quiet
@kinds
def test_the_nuclear_norm_is_smooth_at_repeated_singular_values(kind):
    a = with_singular_values([2, 2, 2], (4, 3), kind)
    assert_derivatives(lambda xp, a: xp.linalg.matrix_norm(a, ord="nuc"), a, ALL)


@quiet
@pytest.mark.parametrize(
    ("order", "values", "slopes"),
    [
        ("nuc", [2, 2, 0], [1, 1, 0]),
        (2, [2, 2, 1], [0.5, 0.5, 0]),
        (-2, [2, 1, 1], [0, 0.5, 0.5]),
        (-2, [2, 1, 0], [0, 0, 0]),
        *[(order, [0, 0, 0], [0, 0, 0]) for order in ("nuc", "fro", 2, -2, 1, np.inf)],
    ],
)
def test_kinks_of_matrix_norms(order, values, slopes, exact_engine):
    gradient = xg.grad(lambda a: xp.linalg.matrix_norm(a, ord=order), engine=exact_engine)
    assert_close(
        gradient(with_singular_values(values, (4, 3))), with_singular_values(slopes, (4, 3)), atol=1e-13
    )


@may_warn
@pytest.mark.parametrize(
    ("f", "a"),
    [
        (det, with_singular_values([2, 1, 0, 0], (4, 4))),
        (eigenspace, with_eigenvalues([1, 1, 1, 3])),
        (lambda xp, a: weighed(xp, xp.linalg.pinv(a, rtol=0.5)), with_singular_values([3, 3, 0], (4, 3))),
    ],
    ids=["det", "eigh", "pinv"],
)
def test_in_loops_compiled_and_on_devices(f, a, backend):
    assert_derivatives(f, a, [("tape", "forward")], backend=backend, wrap=compiled)
    if backend == "numpy":
        assert_derivatives(in_scan(f), a, SECOND)
        assert_derivatives(f, a.astype("f4"), FIRST, tolerance=1e-4)


@pytest.mark.filterwarnings("ignore:divide by zero")
def test_slogdet_of_a_singular_matrix_spoils_nothing_else(exact_engine, backend):
    def kept(a):
        sign, logarithm = xp.linalg.slogdet(a)
        return xp.sum(xp.where(sign != 0, logarithm, 0))

    a = xg.to(np.array([np.diag([2.0, 4]), np.ones((2, 2))]), backend)
    assert_close(xg.grad(kept, engine=exact_engine)(a), [np.diag([0.5, 0.25]), np.zeros((2, 2))])
    whole = xg.grad(lambda a: xp.linalg.slogdet(a)[1], engine=exact_engine)
    assert_close(whole(a[1, ...]), np.full((2, 2), np.nan))


@may_warn
@pytest.mark.parametrize(
    "f",
    [
        det,
        eigenspace,
        lambda xp, a: weighed(xp, xp.linalg.pinv(a, rtol=1e-9)),
        lambda xp, a: weighed(xp, xg.linalg.expmh(a)),
        lambda xp, a: weighed(xp, xg.linalg.expm(a)),
    ],
    ids=["det", "eigh", "pinv", "expmh", "expm"],
)
def test_second_derivatives_of_a_batch(f):
    stack = np.stack([with_eigenvalues(w) for w in ([0, 0, 1, 3], [1, 1, 1, 2], [1, 2, 3, 4], [0, 2, 2, 5])])
    directions = list(random((2, 4, 4)))
    for engines in SECOND[1:3]:
        second = functools.partial(by_engines, f, engines, directions=directions)
        assert_close(xg.vmap(second)(stack), [second(a) for a in stack], atol=1e-10)
    looped = functools.partial(by_engines, in_scan(f), SECOND[0])
    found = compiled(xg.vmap(looped, (0, None)))(stack, directions)
    assert_close(found, [by_engines(f, SECOND[0], a, directions) for a in stack], atol=1e-10)


@may_warn
def test_first_derivatives_of_qr_before_a_dependent_column():
    def f(xp, a):
        q, r = xp.linalg.qr(a)
        return weighed(xp, q[:, :1]) + weighed(xp, r[:1])

    assert_derivatives(f, np.outer([2.0, 1, 2, 1], [1, 2, -1]), FIRST)
