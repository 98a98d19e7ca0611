"""A derivative that may be wrong warns, and one that is right seldom does."""

import numpy as np
import pytest

import xpgrad as xg
from tests.core.linalg.references import (
    FIRST,
    SECOND,
    assert_derivatives,
    eigenspace,
    random,
    weighed,
    with_eigenvalues,
    with_singular_values,
)
from tests.helpers import assert_close, compiled
from xpgrad import xp
from xpgrad.errors import DegenerateSpectrumWarning

pytestmark = pytest.mark.filterwarnings("error::xpgrad.errors.DegenerateSpectrumWarning")


def logarithm(a):
    values, vectors = xp.linalg.eigh(a)
    return ((vectors * xp.log(values)) @ vectors.mT)[1, 0]


def logarithm_from_two_calls(a):
    vectors = xp.linalg.eigh(a)[1]
    return ((vectors * xp.log(xp.linalg.eigvalsh(a))) @ vectors.mT)[1, 0]


def rebuilt_from_two_calls(a):
    s, (u, _, vh) = xp.linalg.svdvals(a), xp.linalg.svd(a)
    return ((u * s) @ vh)[1, 0]


def rebuilt(a):
    u, s, vh = xp.linalg.svd(a)
    return ((u * s) @ vh)[1, 0]


def rebuilt_by_eig(a):
    values, vectors = xp.linalg.eig(a)
    return xp.real((vectors * values) @ xp.linalg.inv(vectors))[1, 0]


@pytest.mark.parametrize(
    "f",
    [
        logarithm,
        logarithm_from_two_calls,
        rebuilt,
        rebuilt_from_two_calls,
        rebuilt_by_eig,
        lambda a: xp.linalg.eigh(a)[1][1, 0],
    ],
)
def test_what_a_rule_cannot_get_right_warns(f, exact_engine):
    gradient = xg.grad(f, engine=exact_engine)
    for a in (np.eye(3), with_eigenvalues([1, 1, 3]).astype("f4")):
        with pytest.warns(DegenerateSpectrumWarning, match="funmh") as record:
            gradient(a)
        assert record[0].filename == __file__


def test_the_warning_depends_on_the_values_of_each_compiled_call(exact_engine, backend):
    gradient = compiled(xg.vmap(xg.grad(logarithm, engine=exact_engine)))
    apart, together = with_eigenvalues([1, 2, 3]), with_eigenvalues([2, 2, 3])
    gradient(xg.to(np.stack([apart, apart]), backend))
    with pytest.warns(DegenerateSpectrumWarning):
        gradient(xg.to(np.stack([apart, together]), backend))
    assert gradient.stats.traces == 1


SPECTRA = {
    "eigvalsh": lambda xp, a: xp.linalg.eigvalsh(a),
    "eigh": lambda xp, a: xp.linalg.eigh(a)[0],
    "eigvals": lambda xp, a: xp.linalg.eigvals(a),
    "eig": lambda xp, a: xp.linalg.eig(a)[0],
    "svdvals": lambda xp, a: xp.linalg.svdvals(a),
    "svd": lambda xp, a: xp.linalg.svd(a)[1],
}


@pytest.mark.parametrize("spectrum", SPECTRA.values(), ids=SPECTRA)
def test_spectral_functions_are_quiet_at_first_order_and_approximate_at_second(spectrum):
    def f(xp, a):
        values = spectrum(xp, a)
        return xp.real(xp.log(xp.sum(xp.exp(values * values))))

    for a in (with_eigenvalues([1, 1, 1, 1.5]), with_eigenvalues([-1, -1, 0.5, 0.5], "c")):
        assert_derivatives(f, a, FIRST)
        for modes in SECOND:
            with pytest.warns(DegenerateSpectrumWarning):
                assert_derivatives(f, a, [modes])


def test_the_tape_is_quiet_where_its_result_is_right():
    def top_pair(xp, a):
        values, vectors = xp.linalg.eigh(a)
        return values[-1] * vectors[0, -1] ** 2

    def best_rank_one(xp, a):
        u, s, vh = xp.linalg.svd(a)
        return weighed(xp, s[0] * u[:, :1] @ vh[:1])

    for f, a in [
        (eigenspace, with_eigenvalues([1, 1, 1, 3])),
        (top_pair, with_eigenvalues([0, 0, 3])),
        (best_rank_one, with_singular_values([2, 0, 0], (4, 3))),
    ]:
        assert_derivatives(f, a, [("tape",), ("tape", "tape")])


def test_forward_mode_is_quiet_along_a_direction_that_keeps_the_degeneracy():
    a = with_eigenvalues([1, 1, 3])
    assert_close(xg.jvp(logarithm, (a,), (np.eye(3),))[1], np.linalg.inv(a)[1, 0])


@pytest.mark.parametrize(
    ("f", "a", "text"),
    [
        (lambda a: xp.imag(xp.linalg.eigh(a)[1][1, 0]), with_eigenvalues([1, 2, 3], "c"), "phase"),
        (lambda a: xp.imag(xp.linalg.svd(a)[0][1, 0]), random((3, 3), "c"), "phase"),
        (lambda a: xp.linalg.svd(a)[0][1, 3], random((4, 2)), "extra columns"),
        (lambda a: xp.linalg.qr(a)[0][1, 1], np.ones((3, 2)), "depends on those before"),
        (lambda a: xp.real(xp.sum(xp.linalg.eigvals(a) ** 2)), np.array([[1.0, 1], [0, 1]]), "defective"),
    ],
)
def test_depending_on_what_is_not_determined_warns(f, a, text):
    with pytest.warns(DegenerateSpectrumWarning, match=text):
        xg.grad(f)(a)


def test_watched_vectors_can_be_written_to(exact_engine):
    def f(xp, a):
        vectors = xp.linalg.eigh(a)[1]
        column = vectors[:, 0]
        vectors[0, 0] = a[0, 0]
        vectors *= vectors
        return weighed(xp, column)

    assert_derivatives(f, with_eigenvalues([1, 2, 3]), [(exact_engine,)])


def test_a_matrix_without_a_basis_of_eigenvectors_is_refused(exact_engine):
    with pytest.raises(np.linalg.LinAlgError, match="defective"):
        xg.grad(lambda a: xp.real(xp.sum(xp.linalg.eigvals(a) ** 2)), engine=exact_engine)(np.eye(3, k=1))
