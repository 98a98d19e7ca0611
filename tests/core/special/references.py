"""Each elementwise function in mpmath, with points in every piece of its domain."""

import functools
import itertools

import mpmath
import numpy as np
import scipy.special

mp = mpmath.mp.clone()
mp.dps = 40


def ndtr(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2


def gammainc(a, x):
    return x**a * mp.exp(-x) * mp.rgamma(a + 1) * mp.hyp1f1(1, a + 1, x)


def gammaincc(a, x):
    with mp.extraprec(200):
        return 1 - gammainc(a, x)


def betainc(a, b, x):
    return x**a * (1 - x) ** b / (a * mp.beta(a, b)) * mp.hyp2f1(a + b, 1, a + 1, x)


def betaincc(a, b, x):
    with mp.extraprec(200):
        return 1 - betainc(a, b, x)


def stdtr(df, t):
    with mp.extraprec(200):
        return (1 + mp.sign(t) * betainc(mp.mpf(0.5), df / 2, t * t / (df + t * t))) / 2


def fdtr(m, n, x):
    return betainc(m / 2, n / 2, m * x / (m * x + n))


def boxcox(x, power):
    return mp.log(x) * mp.hyp1f1(1, 2, power * mp.log(x))


def inverse(forward, name):
    """SciPy gives the root finder its start, and nothing more."""

    def quantile(*args):
        start = mp.mpf(float(getattr(scipy.special, name)(*map(float, args))))
        return mp.findroot(lambda x: mp.log(forward(*args[:-1], x) / args[-1]), (start, start * (1 + 1e-9)))

    return quantile


def each(*numbers):
    return [(x,) for x in numbers]


LINE = each(-5.25, -1.25, -0.625, 1e-3, 0.25, 0.75, 1.9375, 3.75, 12.5)
BESSEL = each(-30, -2, 1e-3, 0.5, 7, 21, 23, 80)
POSITIVE = each(0.25, 2.5, 11)
ORDERS = [(0, 0.5), (2, 3), (2.5, 11)]
GAMMA = [(1e-4, 0.25), (1e-4, 3), (0.5, 1e-3), (0.5, 30), (3, 3.5), (3, 4.5), (12, 2), (150, 140), (150, 190)]
BETA = [
    (1e-3, 3, 0.125),
    (0.5, 0.5, 0.875),
    (2, 7, 0.125),
    (40, 0.25, 0.9375),
    (15, 40, 0.25),
    (3, 5e3, 2**-10),
]
SHAPES = [(0.25, 3), (2.5, 1e-4), (1e5, 0.5), (12, 40), (-2.25, 0.75), (-0.5, -3.125)]
POWERS = [(0.125, 0), (0.75, 2**-20), (30, 1.5), (2, -4)]
INVERSE_POWERS = [(0.25, 2**-20), (3, 1.5), (-1, -2)]
PAIRS = [(1e-3, 2), (5, 0.25), (1, 1 + 2**-10)]

# name: (reference, points)
PORTABLE = {
    "erf": (mp.erf, LINE[1:-1]),
    "erfc": (mp.erfc, LINE[:-1]),
    "erfcx": (lambda x: mp.exp(x * x) * mp.erfc(x), LINE + each(1e3, 1e6)),
    "erfinv": (mp.erfinv, each(-0.999, 1e-6, 0.25, 0.625)),
    "erfcinv": (inverse(mp.erfc, "erfcinv"), each(1e-8, 0.25, 0.75, 1.75)),
    "ndtr": (ndtr, LINE[:-1]),
    "log_ndtr": (lambda x: mp.log(ndtr(x)) if x < 0 else mp.log1p(-ndtr(-x)), LINE[:-1] + each(-1e3, -1e6)),
    "ndtri": (inverse(ndtr, "ndtri"), each(1e-8, 0.375, 0.99)),
    "gamma": (mp.gamma, LINE + each(24.5)),
    "gammaln": (lambda x: mp.log(abs(mp.gamma(x))), LINE + each(1.0625, 1e6)),
    "gammasgn": (lambda x: mp.sign(mp.gamma(x)), LINE),
    "loggamma": (mp.loggamma, POSITIVE),
    "rgamma": (mp.rgamma, LINE + each(0, -1, -4)),
    "digamma": (mp.digamma, LINE + each(1.5, -100.25, 1e6)),
    "polygamma": (lambda n, x: mp.psi(int(n), x), [(0, 0.5), (1, -2.25), (2, 30), (5, 0.75)]),
    "zeta": (mp.zeta, [(1.125, 0.25), (2, 30), (9.5, 1)]),
    "multigammaln": (
        lambda a, d: d * (d - 1) / 4 * mp.log(mp.pi) + sum(mp.loggamma(a - k / 2) for k in range(int(d))),
        [(1.25, 3), (40, 3)],
    ),
    "poch": (mp.rf, [(0.25, 3), (2.5, 2**-12), (1e5, 0.5), (-2.25, 0.75), (-2.25, 4), (1.5, -3.25)]),
    "binom": (mp.binomial, [(5, 2), (5, 7), (1e5, 0.5), (-2.25, 0.5), (3.5, -1.75), (0.5, 0)]),
    "beta": (mp.beta, [*SHAPES, (-1.5, 0.5)]),
    "betaln": (lambda a, b: mp.log(abs(mp.beta(a, b))), [*SHAPES, (1e12, 2.5), (3, 1e9)]),
    "gammainc": (gammainc, GAMMA),
    "gammaincc": (gammaincc, GAMMA),
    "gammaincinv": (inverse(gammainc, "gammaincinv"), [(0.5, 1e-4), (30, 0.875)]),
    "gammainccinv": (inverse(gammaincc, "gammainccinv"), [(0.5, 1e-8), (30, 0.875)]),
    "betainc": (betainc, BETA),
    "betaincc": (betaincc, BETA[:3]),
    "betaincinv": (inverse(betainc, "betaincinv"), [(2, 5, 0.125)]),
    "betainccinv": (inverse(betaincc, "betainccinv"), [(2, 5, 0.75)]),
    "chdtr": (lambda v, x: gammainc(v / 2, x / 2), [(3, 1.5)]),
    "chdtrc": (lambda v, x: gammaincc(v / 2, x / 2), [(3, 40)]),
    "chdtri": (inverse(lambda v, x: gammaincc(v / 2, x / 2), "chdtri"), [(3, 0.05)]),
    "fdtr": (fdtr, [(3, 8, 0.25), (12, 5, 4)]),
    "fdtrc": (lambda m, n, x: fdtr(n, m, 1 / x), [(3, 8, 100)]),
    "fdtri": (inverse(fdtr, "fdtri"), [(3, 8, 0.25)]),
    "gdtr": (lambda a, b, x: gammainc(b, a * x), [(2, 3, 0.75)]),
    "gdtrc": (lambda a, b, x: gammaincc(b, a * x), [(2, 3, 7)]),
    "pdtr": (lambda k, m: gammaincc(mp.floor(k) + 1, m), [(2.5, 7)]),
    "pdtrc": (lambda k, m: gammainc(mp.floor(k) + 1, m), [(2.5, 0.25)]),
    "stdtr": (stdtr, [(3, -30), (0.5, 2**-10), (9, 1.5), (0.5, -1e10)]),
    "stdtrit": (inverse(stdtr, "stdtrit"), [(3, 0.025)]),
    "expit": (lambda x: 1 / (1 + mp.exp(-x)), LINE + each(-60, 40)),
    "logit": (lambda p: mp.log(p / (1 - p)), each(1e-6, 0.5 + 2**-6, 0.99)),
    "log_expit": (lambda x: -mp.log1p(mp.exp(-x)), LINE + each(-40, 60)),
    "softplus": (lambda x: mp.log1p(mp.exp(x)), LINE + each(-60, 40)),
    "entr": (lambda x: -x * mp.log(x), POSITIVE),
    "rel_entr": (lambda x, y: x * mp.log(x / y), PAIRS),
    "kl_div": (lambda x, y: x * mp.log(x / y) - x + y, PAIRS),
    "xlogy": (lambda x, y: x * mp.log(y), [*PAIRS, (0, 2)]),
    "xlog1py": (lambda x, y: x * mp.log1p(y), [*PAIRS, (0, 2), (3, 1e-12)]),
    "i0": (lambda x: mp.besseli(0, x), BESSEL + each(0)),
    "i1": (lambda x: mp.besseli(1, x), BESSEL + each(0)),
    "i0e": (lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), BESSEL + each(1e6)),
    "i1e": (lambda x: mp.besseli(1, x) * mp.exp(-abs(x)), BESSEL + each(1e6)),
    "boxcox": (boxcox, POWERS),
    "boxcox1p": (lambda x, power: boxcox(1 + x, power), POWERS),
    "inv_boxcox": (lambda y, power: (1 + y * power) ** (1 / power), INVERSE_POWERS),
    "inv_boxcox1p": (lambda y, power: (1 + y * power) ** (1 / power) - 1, INVERSE_POWERS),
    "cbrt": (lambda x: mp.sign(x) * mp.cbrt(abs(x)), LINE),
    "cosm1": (lambda x: mp.cos(x) - 1, LINE[:-1]),
    "exp2": (lambda x: 2**x, LINE),
    "exp10": (lambda x: 10**x, LINE),
    "expm1": (mp.expm1, LINE),
    "exprel": (lambda x: mp.hyp1f1(1, 2, x), LINE + each(0, 60)),
    "log1p": (mp.log1p, LINE[2:]),
    "sinc": (mp.sincpi, LINE + each(0)),
    "huber": (lambda d, r: r * r / 2 if abs(r) <= d else d * (abs(r) - d / 2), [(1, 0.5), (2, -7)]),
    "pseudo_huber": (lambda d, r: d * (mp.hypot(d, r) - d), [(1, 1e-6), (2, -1.5), (0.5, 1e4)]),
}
# These need the backend's own function.
FROM_LIBRARY = {
    "j0": (lambda x: mp.besselj(0, x), POSITIVE + each(0)),
    "j1": (lambda x: mp.besselj(1, x), POSITIVE + each(0)),
    "jv": (mp.besselj, [*ORDERS, (1, 0)]),
    "y0": (lambda x: mp.bessely(0, x), each(2.5)),
    "y1": (lambda x: mp.bessely(1, x), each(2.5)),
    "yn": (mp.bessely, ORDERS[1:2]),
    "yv": (mp.bessely, ORDERS[2:]),
    "iv": (mp.besseli, ORDERS),
    "ive": (lambda v, x: mp.besseli(v, x) * mp.exp(-abs(x)), [*ORDERS, (1, -2)]),
    "k0": (lambda x: mp.besselk(0, x), each(2.5)),
    "k1": (lambda x: mp.besselk(1, x), each(2.5)),
    "kv": (mp.besselk, ORDERS[2:]),
    "k0e": (lambda x: mp.besselk(0, x) * mp.exp(x), each(2.5)),
    "k1e": (lambda x: mp.besselk(1, x) * mp.exp(x), each(2.5)),
    "kve": (lambda v, x: mp.besselk(v, x) * mp.exp(x), ORDERS[2:]),
}
REFERENCES = PORTABLE | FROM_LIBRARY
# The position of an order or a dimension, which has no derivative.
FIXED = {"multigammaln": 1} | dict.fromkeys(["polygamma", "jv", "yn", "yv", "iv", "ive", "kv", "kve"], 0)


def points(name, dtype="float64"):
    """One array for each argument, of numbers that single precision holds."""
    return [np.array(column, "float32").astype(dtype) for column in zip(*REFERENCES[name][1])]


def orders_of(name, total):
    """Each way to share `total` derivatives among the arguments."""
    shares = itertools.product(range(total + 1), repeat=len(points(name)))
    return [
        orders for orders in shares if sum(orders) == total and not (name in FIXED and orders[FIXED[name]])
    ]


@functools.cache
def expected(name, orders):
    def at(*point):
        return float(mp.re(mp.diff(REFERENCES[name][0], [mp.mpf(x) for x in point], orders, h=mp.mpf(1e-20))))

    return np.array([at(*map(float, point)) for point in zip(*points(name))])
