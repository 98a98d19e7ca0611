"""Special functions, under SciPy's names and with its values, on every backend and to any order."""

import sys as _sys

from xpgrad.core import primitives as _ops
from xpgrad.core.xp.special import (
    bessel,
    distributions,
    elementary,
    entropy,
    error_function,
    gamma_function,
    gamma_ratios,
    incomplete_beta,
    incomplete_gamma,
    logistic,
    quantiles,
)
from xpgrad.core.xp.special.logistic import log_softmax, logsumexp, softmax
from xpgrad.core.xp.special.publishing import UFUNC_RULES as UFUNC_RULES
from xpgrad.core.xp.special.publishing import multigammaln, polygamma, zeta
from xpgrad.core.xp.special.publishing import ufunc as _ufunc

erf = _ufunc("erf x", error_function.erf, "The error function.", takes_complex=True)
erfc = _ufunc("erfc x", error_function.erfc, "`1 - erf(x)`.", takes_complex=True)
erfcx = _ufunc("erfcx x", error_function.erfcx, "`exp(x**2) * erfc(x)`.", takes_complex=True)
erfinv = _ufunc("erfinv y", error_function.erfinv, "The inverse of `erf`.")
erfcinv = _ufunc("erfcinv y", error_function.erfcinv, "The inverse of `erfc`.")
ndtr = _ufunc("ndtr x", error_function.ndtr, "The standard normal distribution function.", takes_complex=True)
log_ndtr = _ufunc("log_ndtr x", error_function.log_ndtr, "`log(ndtr(x))`.", takes_complex=True)
ndtri = _ufunc("ndtri p", error_function.ndtri, "The inverse of `ndtr`.")

gamma = _ufunc("gamma x", gamma_function.gamma, "The gamma function.", takes_complex=True)
gammaln = _ufunc("gammaln x", gamma_function.gammaln, "`log(abs(gamma(x)))`.")
gammasgn = _ufunc("gammasgn x", gamma_function.gammasgn, "The sign of `gamma(x)`.")
loggamma = _ufunc(
    "loggamma x",
    gamma_function.loggamma,
    "The principal branch of log gamma; NaN for negative reals.",
    takes_complex=True,
)
rgamma = _ufunc("rgamma x", gamma_function.rgamma, "`1 / gamma(x)`, which has no poles.", takes_complex=True)
digamma = _ufunc("digamma x", gamma_function.digamma, "The derivative of `gammaln`.", takes_complex=True)
poch = _ufunc("poch z m", gamma_ratios.poch, "The rising factorial `gamma(z + m) / gamma(z)`.")
binom = _ufunc("binom x y", gamma_ratios.binom, "The binomial coefficient of real arguments.")
beta = _ufunc("beta a b", gamma_ratios.beta, "`gamma(a) * gamma(b) / gamma(a + b)`.")
betaln = _ufunc("betaln a b", gamma_ratios.betaln, "`log(abs(beta(a, b)))`.")

gammainc = _ufunc(
    "gammainc a x", incomplete_gamma.gammainc, "The regularised lower incomplete gamma function."
)
gammaincc = _ufunc("gammaincc a x", incomplete_gamma.gammaincc, "`1 - gammainc(a, x)`.")
gammaincinv = _ufunc("gammaincinv a y", quantiles.gammaincinv, "The inverse of `gammainc` in x.")
gammainccinv = _ufunc("gammainccinv a y", quantiles.gammainccinv, "The inverse of `gammaincc` in x.")
betainc = _ufunc("betainc a b x", incomplete_beta.betainc, "The regularised incomplete beta function.")
betaincc = _ufunc("betaincc a b x", incomplete_beta.betaincc, "`1 - betainc(a, b, x)`.")
betaincinv = _ufunc("betaincinv a b y", quantiles.betaincinv, "The inverse of `betainc` in x.")
betainccinv = _ufunc("betainccinv a b y", quantiles.betainccinv, "The inverse of `betaincc` in x.")

chdtr = _ufunc("chdtr v x", distributions.chdtr, "The chi-square distribution function.")
chdtrc = _ufunc("chdtrc v x", distributions.chdtrc, "`1 - chdtr(v, x)`.")
chdtri = _ufunc("chdtri v p", quantiles.chdtri, "The inverse of `chdtrc` in x.")
fdtr = _ufunc("fdtr dfn dfd x", distributions.fdtr, "The F distribution function.")
fdtrc = _ufunc("fdtrc dfn dfd x", distributions.fdtrc, "`1 - fdtr(dfn, dfd, x)`.")
fdtri = _ufunc("fdtri dfn dfd p", quantiles.fdtri, "The inverse of `fdtr` in x.")
gdtr = _ufunc("gdtr a b x", distributions.gdtr, "The gamma distribution function, with rate a and shape b.")
gdtrc = _ufunc("gdtrc a b x", distributions.gdtrc, "`1 - gdtr(a, b, x)`.")
pdtr = _ufunc("pdtr k m", distributions.pdtr, "The Poisson probability of at most k events, with mean m.")
pdtrc = _ufunc("pdtrc k m", distributions.pdtrc, "`1 - pdtr(k, m)`.")
stdtr = _ufunc("stdtr df t", distributions.stdtr, "Student's t distribution function.")
stdtrit = _ufunc("stdtrit df p", quantiles.stdtrit, "The inverse of `stdtr` in t.")

expit = _ufunc("expit x", _ops.logistic, "`1 / (1 + exp(-x))`.")
logit = _ufunc("logit p", logistic.logit, "`log(p / (1 - p))`.")
log_expit = _ufunc("log_expit x", logistic.log_expit, "`log(expit(x))`.")
softplus = _ufunc("softplus x", logistic.softplus, "`log(1 + exp(x))`.")

entr = _ufunc("entr x", entropy.entr, "`-x * log(x)`; 0 at 0, and -inf below.")
rel_entr = _ufunc(
    "rel_entr x y", entropy.rel_entr, "`x * log(x / y)`; 0 where x is 0, and inf for negatives."
)
kl_div = _ufunc("kl_div x y", entropy.kl_div, "`rel_entr(x, y) - x + y`.")
xlogy = _ufunc("xlogy x y", entropy.xlogy, "`x * log(y)`, and 0 where x is 0.", takes_complex=True)
xlog1py = _ufunc("xlog1py x y", entropy.xlog1py, "`x * log1p(y)`, and 0 where x is 0.", takes_complex=True)

i0 = _ufunc("i0 x", bessel.i0, "The modified Bessel function of order 0.")
i1 = _ufunc("i1 x", bessel.i1, "The modified Bessel function of order 1.")
i0e = _ufunc("i0e x", bessel.i0e, "`exp(-abs(x)) * i0(x)`.")
i1e = _ufunc("i1e x", bessel.i1e, "`exp(-abs(x)) * i1(x)`.")
j0 = _ufunc("j0 x", bessel.j0, "The Bessel function of the first kind and order 0.")
j1 = _ufunc("j1 x", bessel.j1, "The Bessel function of the first kind and order 1.")
jv = _ufunc("jv v x", bessel.jv, "The Bessel function of the first kind and order v.")
y0 = _ufunc("y0 x", bessel.y0, "The Bessel function of the second kind and order 0.")
y1 = _ufunc("y1 x", bessel.y1, "The Bessel function of the second kind and order 1.")
yn = _ufunc("yn n x", bessel.yn, "The Bessel function of the second kind and integer order n.")
yv = _ufunc("yv v x", bessel.yv, "The Bessel function of the second kind and order v.")
iv = _ufunc("iv v x", bessel.iv, "The modified Bessel function of the first kind and order v.")
ive = _ufunc("ive v x", bessel.ive, "`exp(-abs(x)) * iv(v, x)`.")
k0 = _ufunc("k0 x", bessel.k0, "The modified Bessel function of the second kind and order 0.")
k1 = _ufunc("k1 x", bessel.k1, "The modified Bessel function of the second kind and order 1.")
kv = _ufunc("kv v x", bessel.kv, "The modified Bessel function of the second kind and order v.")
k0e = _ufunc("k0e x", bessel.k0e, "`exp(x) * k0(x)`.")
k1e = _ufunc("k1e x", bessel.k1e, "`exp(x) * k1(x)`.")
kve = _ufunc("kve v x", bessel.kve, "`exp(x) * kv(v, x)`.")

boxcox = _ufunc("boxcox x lmbda", elementary.boxcox, "`(x**lmbda - 1) / lmbda`, and `log(x)` at 0.")
boxcox1p = _ufunc("boxcox1p x lmbda", elementary.boxcox1p, "`boxcox(1 + x, lmbda)`.")
inv_boxcox = _ufunc("inv_boxcox y lmbda", elementary.inv_boxcox, "The inverse of `boxcox` in x.")
inv_boxcox1p = _ufunc("inv_boxcox1p y lmbda", elementary.inv_boxcox1p, "The inverse of `boxcox1p` in x.")
cbrt = _ufunc("cbrt x", elementary.cbrt, "The real cube root.")
cosm1 = _ufunc("cosm1 x", elementary.cosm1, "`cos(x) - 1`.")
exp2 = _ufunc("exp2 x", elementary.exp2, "`2**x`.")
exp10 = _ufunc("exp10 x", elementary.exp10, "`10**x`.")
expm1 = _ufunc("expm1 x", _ops.expm1, "`exp(x) - 1`.", takes_complex=True)
exprel = _ufunc("exprel x", elementary.exprel, "`(exp(x) - 1) / x`, and 1 at 0.")
log1p = _ufunc("log1p x", elementary.log1p, "`log(1 + x)`.", takes_complex=True)
sinc = _ufunc("sinc x", elementary.sinc, "`sin(pi * x) / (pi * x)`, and 1 at 0.")
huber = _ufunc("huber delta r", elementary.huber, "`r**2 / 2` up to `abs(r) = delta`, and linear beyond.")
pseudo_huber = _ufunc(
    "pseudo_huber delta r", elementary.pseudo_huber, "`delta**2 * (sqrt(1 + (r / delta)**2) - 1)`."
)

psi = UFUNC_RULES["psi"] = digamma
jn = jv

# `import xpgrad.xp.special` runs this file under that name, and must give the one module.
_sys.modules[__name__] = _sys.modules["xpgrad.core.xp.special"]

__all__ = [
    "beta",
    "betainc",
    "betaincc",
    "betainccinv",
    "betaincinv",
    "betaln",
    "binom",
    "boxcox",
    "boxcox1p",
    "cbrt",
    "chdtr",
    "chdtrc",
    "chdtri",
    "cosm1",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "exp2",
    "exp10",
    "expit",
    "expm1",
    "exprel",
    "fdtr",
    "fdtrc",
    "fdtri",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammainccinv",
    "gammaincinv",
    "gammaln",
    "gammasgn",
    "gdtr",
    "gdtrc",
    "huber",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "inv_boxcox",
    "inv_boxcox1p",
    "iv",
    "ive",
    "j0",
    "j1",
    "jn",
    "jv",
    "k0",
    "k0e",
    "k1",
    "k1e",
    "kl_div",
    "kv",
    "kve",
    "log1p",
    "log_expit",
    "log_ndtr",
    "log_softmax",
    "loggamma",
    "logit",
    "logsumexp",
    "multigammaln",
    "ndtr",
    "ndtri",
    "pdtr",
    "pdtrc",
    "poch",
    "polygamma",
    "pseudo_huber",
    "psi",
    "rel_entr",
    "rgamma",
    "sinc",
    "softmax",
    "softplus",
    "stdtr",
    "stdtrit",
    "xlog1py",
    "xlogy",
    "y0",
    "y1",
    "yn",
    "yv",
    "zeta",
]
