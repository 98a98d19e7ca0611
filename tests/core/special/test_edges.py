"""Special functions at poles, bounds and infinities, and with unusual arguments."""

import importlib
import inspect
import itertools
import math
from math import inf, nan

import numpy as np
import pytest
import scipy.special

import xpgrad as xg
from tests.core.special.references import PORTABLE, betainc, gammainc, mp
from tests.helpers import assert_close, compiled, run_python
from xpgrad import special, xp

EDGES = [-inf, -3.0, -1.5, -1.0, -0.0, 0.0, 0.5, 1.0, 2.0, inf, nan]
# Where SciPy's value follows no rule, in the order of the arguments.
UNSETTLED = {
    "beta": lambda a, b: (a <= 0) & (b <= 0),
    "betaincinv": lambda a, b, y: np.isinf(a + b),
    "betainccinv": lambda a, b, y: np.isinf(a + b),
    "binom": lambda x, y: np.isinf(x),
    "gammaincinv": lambda a, y: (a == 0) & (y > 1),
    "gammainccinv": lambda a, y: (a == 0) & (y < 0),
    "pdtr": lambda k, m: np.isnan(k),
    "pdtrc": lambda k, m: np.isnan(k),
    "poch": lambda z, m: ~np.isfinite(z + m),
    "polygamma": lambda n, x: np.isinf(n),
    "pseudo_huber": lambda delta, r: ~np.isfinite(delta),
    "stdtrit": lambda df, p: p == 0,
    "zeta": lambda x, q: np.isinf(x),
}


def gradient(f, *point):
    return [float(slope) for slope in xg.grad(f, tuple(range(len(point))))(*map(float, point))]


def test_the_three_names_are_one_module():
    import xpgrad.special
    from xpgrad.special import erf

    assert xpgrad.special is xg.special is xp.special and erf is xp.special.erf


@pytest.mark.parametrize("name", sorted(set(PORTABLE) - {"multigammaln"}))
@pytest.mark.filterwarnings("error")
def test_the_formulas_have_scipys_values_at_the_edges(name):
    f = getattr(special, name)
    args = np.array(list(itertools.product(EDGES, repeat=len(inspect.signature(f).parameters)))).T
    if name in UNSETTLED:
        with np.errstate(all="ignore"):
            args = args[:, ~UNSETTLED[name](*args)]
    with np.errstate(all="ignore"):
        wanted = getattr(scipy.special, name)(*args)
    assert_close(f(*xg.to(list(args), "strict")), wanted, rtol=1e-13, atol=1e-15)


@pytest.mark.parametrize(
    "name", ["erf", "erfc", "erfcx", "erfinv", "erfcinv", "ndtr", "gammaln", "cbrt", "exp2"]
)
def test_library_and_compiled_functions_have_them_too(name, backend):
    found = compiled(getattr(special, name))(xg.to(np.array(EDGES), backend))
    assert_close(found, getattr(scipy.special, name)(EDGES), rtol=1e-14)


@pytest.mark.parametrize(
    ("name", "point", "slopes"),
    [
        ("xlogy", (0, 0), [0, 0]),
        ("xlog1py", (0, -1), [0, 0]),
        ("rel_entr", (0, 0), [0, 0]),
        ("rel_entr", (0, 2), [-inf, 0]),
        ("kl_div", (0, 2), [-inf, 1]),
        ("entr", (0,), [inf]),
        ("log_ndtr", (-1e300,), [1e300]),
        ("i0e", (0,), [0]),
        ("i1e", (0,), [0.5]),
        ("betaln", (1e300, 2), [-2e-300, 1 - np.euler_gamma - math.log(1e300)]),
        ("poch", (-2, 5), [4, 0]),
        ("gammainc", (1, 0), [0, 1]),
        ("gammainc", (0.5, 0), [0, inf]),
        ("gammainc", (2, inf), [0, 0]),
        ("gammainc", (-1, 2), [nan, nan]),
        ("gammaincc", (0, 2), [float(mp.e1(2)), 0]),
        ("gammaincinv", (2, 0), [0, inf]),
        ("betainc", (1, 3, 0), [0, 0, 3]),
        ("betainc", (20, 1, 1), [0, 0, 20]),
        ("gdtr", (2, 3, inf), [0, 0, 0]),
        ("pdtr", (0, 0), [0, -1]),
        ("fdtr", (2, 3, 0), [0, 0, 1]),
        ("stdtr", (1, 0), [0, 1 / math.pi]),
        ("stdtrit", (1, 0.5), [0, math.pi]),
        ("boxcox", (0, 1), [1, 1]),
        ("inv_boxcox", (2, 0), [math.exp(2), -2 * math.exp(2)]),
        ("huber", (inf, 2), [0, 2]),
    ],
)
def test_gradients_at_the_edges(name, point, slopes):
    np.testing.assert_allclose(gradient(getattr(special, name), *point), slopes, rtol=1e-13)


@pytest.mark.parametrize(
    ("f", "x", "curvature"),
    [
        (special.erf, inf, 0),
        (special.ndtr, -inf, 0),
        (special.log_ndtr, -inf, -1),
        (special.log_ndtr, inf, 0),
        (special.i0e, 0, 1.5),
        (lambda x: special.gammainc(2, x), 0, 1),
        (lambda x: special.gammainc(2, x), 1e-200, 1),
        (lambda x: special.betainc(2, 1, x), 0, 2),
    ],
)
def test_second_derivatives_at_the_edges(f, x, curvature):
    assert xg.grad(xg.grad(f))(float(x)) == pytest.approx(curvature, rel=1e-14, abs=0)


def test_a_discarded_pole_contributes_nothing(exact_engine):
    def f(x):
        return xp.sum(xp.where(x > 0, special.gammaln(x) + special.gammainc(x, 2.0), 0))

    found = xg.grad(f, engine=exact_engine)(np.array([-1.0, 0.0, 1.0]))
    assert_close(found, [0, 0, float(mp.diff(lambda a: gammainc(a, 2), 1)) - np.euler_gamma])


def test_riemanns_zeta_on_the_whole_line():
    x = np.array([-7.5, -2.0, -0.125, 0.0, 0.5, 3.0, 40.0])
    assert_close(special.zeta(xg.to(x, "strict")), [float(mp.zeta(s)) for s in x], rtol=1e-13)
    slopes = xg.grad(lambda x: xp.sum(special.zeta(x)))(x)
    assert_close(slopes, [float(mp.zeta(s, derivative=1)) for s in x], rtol=1e-13)


def test_where_scipy_is_weak_the_formulas_serve_numpy_too():
    with mp.workdps(30):
        series = mp.hyp1f1(1, 10**7 + 1, 9_980_000, maxterms=10**6)
        tail = mp.exp(10**7 * mp.log(9_980_000) - 9_980_000 - mp.loggamma(10**7 + 1)) * series
    assert_close(special.gammainc(1e7, 9.98e6), float(tail))
    assert_close(float(betainc(4.5, 8e4, mp.mpf(float(special.betaincinv(4.5, 8e4, 1e-187))))), 1e-187)
    assert_close(special.stdtr(1, -1e200), 1e-200 / math.pi)
    assert_close(special.stdtrit(1, [0, 1e-200]), [-inf, -1e200 / math.pi])
    # The sum at 1/2 is pi^2 / 2, and the terms below it add as much again, less 1e-15.
    assert_close(special.polygamma(1, -1e15 + 0.5), math.pi**2)


def test_the_formulas_keep_their_digits_next_to_a_root():
    x = np.array([1 + 2**-30, 2 - 2**-30, 1.4616321449])
    assert_close(special.gammaln(xg.to(x, "strict")), [float(mp.loggamma(v)) for v in x], rtol=1e-14)
    assert_close(special.digamma(xg.to(x, "strict")), [float(mp.digamma(v)) for v in x], rtol=1e-13)


@pytest.mark.parametrize("a", [2.0**60, 2.0**100])
def test_huge_shapes_tend_to_the_normal_distribution(a):
    z = np.array([-2.0, 0.0, 1.0])
    normal, moved = scipy.special.ndtr(z), xg.to(z, "strict")
    assert_close(special.gammainc(a, a + moved * a**0.5), normal, rtol=1e-8)
    assert_close(special.betainc(a / 2, a / 2, 0.5 + moved / a**0.5 / 2), normal, rtol=1e-8)
    assert_close(special.stdtr(a, moved), normal, rtol=1e-12)
    slope = xg.grad(special.gammainc)(a, a)
    assert_close(slope, -1 / math.sqrt(2 * math.pi * a), rtol=1e-8)


def test_whole_results_are_exact():
    n = xg.to(np.arange(1.0, 21), "strict")
    assert_close(special.gamma(n), [float(math.factorial(k)) for k in range(20)], rtol=0)
    assert_close(special.binom(30, n), [math.comb(30, k) for k in range(1, 21)], rtol=0)


def test_arguments_broadcast_and_may_be_empty_or_reversed(backend):
    a, x = np.array([[0.5], [3.0]]), np.array([0.25, 0.5, 0.75])
    moved = xg.to((a, x[::-1].copy()), backend)
    assert_close(special.boxcox(xp.flip(moved[1]), moved[0]), scipy.special.boxcox(x, a))
    assert_close(special.betainc(moved[0], 2, xg.to(x[:0], backend)), np.empty((2, 0)))
    slope = xg.grad(lambda power, x: xp.sum(special.boxcox(x, power)))(*moved)
    assert_close(slope, np.sum((x**a * np.log(x) - (x**a - 1) / a) / a, axis=1, keepdims=True))


def test_dtypes():
    assert type(special.gammainc(1, 2)) is np.float64
    assert special.erf([True, False]).dtype == special.gamma(np.arange(3)).dtype == np.float64
    assert special.polygamma(np.arange(2), np.float32(2)).dtype == np.float32
    assert_close(special.gammaln(np.array([5], ">f4")), [math.log(24)], rtol=1e-6)
    half = xg.grad(lambda x: xp.sum(special.log_ndtr(x)))(np.array([-300], "float16"))
    assert (half.dtype, half[0]) == (np.float16, 300)
    assert special.logsumexp(np.zeros(100_000, "float16")) == np.float16(math.log(100_000))


@pytest.mark.parametrize(
    ("name", "reference"),
    [("erf", mp.erf), ("gamma", mp.gamma), ("loggamma", mp.loggamma), ("log1p", mp.log1p)],
)
@pytest.mark.parametrize("z", [0.5 + 1j, 1e-9 - 2e-9j])
def test_complex_arguments(name, reference, z):
    value, slope = xg.jvp(getattr(special, name), (z,), (1 + 0j,))
    assert_close(value, complex(reference(z)), rtol=1e-13)
    assert_close(slope, complex(mp.diff(reference, z)), rtol=1e-13)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: special.gammaln(1j), "takes real numbers"),
        (lambda: special.erf(xg.to(np.array([1j]), "strict")), "for complex numbers"),
        (lambda: xg.jvp(special.erfcx, (1j,), (1j,)), "this derivative of special.erfcx"),
        (lambda: gradient(special.polygamma, 1, 2), "no derivative in its order"),
        (lambda: gradient(special.jv, 1, 2), "no derivative in its order"),
        (lambda: special.erf(1.0, np.empty(())), "no `out`"),
        (lambda: special.beta(np.ones(2), np.ones(3)), "cannot be broadcast"),
        (lambda: special.multigammaln(3.0, 2.5), "one positive integer"),
        (lambda: special.multigammaln(3.0, np.array([1, 2])), "one positive integer"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(xg.XpgradError, match=message):
        call()


def test_multigammaln_is_nan_outside_its_domain():
    assert_close(special.multigammaln([0.75, 1, 3], 3), [nan, nan, scipy.special.multigammaln(3, 3)])


def test_scipys_ufuncs_reach_the_rules():
    ufuncs = {
        f.__name__ for name in special.__all__ if isinstance(f := getattr(scipy.special, name), np.ufunc)
    }
    assert {"psi", "jv", "betainc"} <= ufuncs <= set(special.UFUNC_RULES)
    assert_close(xg.grad(scipy.special.digamma)(1.0), math.pi**2 / 6)
    assert_close(xg.grad(lambda q: scipy.special.zeta(3, q))(1.0), -(math.pi**4) / 30)
    assert_close(xg.grad(scipy.special.zeta)(0.0), -math.log(2 * math.pi) / 2)


def test_numpy_needs_no_scipy():
    output = run_python("""
        import sys
        sys.modules["scipy"] = None
        import xpgrad as xg
        print(xg.special.erf(0.5), xg.grad(xg.special.gammaln)(1.0), xg.special.betainc(2, 1, 0.5))
    """)
    assert_close(np.array(output.split(), float), [math.erf(0.5), -np.euler_gamma, 0.25], rtol=1e-14)


def test_every_path_gives_the_one_module():
    assert importlib.import_module("xpgrad.xp.special") is special is xg.xp.special
