"""`xg.special`."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

import xpgrad as xg
from xpgrad.testing.op_cases.reference import REFERENCE
from xpgrad.testing.op_cases.source import Source
from xpgrad.testing.op_cases.table import Built, Call, Domain, case

LINE, POSITIVE, PROBABILITY, SHAPE = (-2, 2), (0.3, 3), (0.15, 0.85), (1, 4)


def _special(call: Call, before: tuple[Any, ...] = (), **options: Any) -> Callable[..., Any]:
    name = call.name.removeprefix("special.")

    def f(xp: Any, *arrays: Any) -> Any:
        if xp is not REFERENCE:
            return getattr(xg.special, name)(*before, *arrays, **options)
        # In double precision, since SciPy keeps single precision in only some functions.
        widened = [x.astype(np.result_type(x, np.float64)) for x in arrays]
        result = getattr(importlib.import_module("scipy.special"), name)(*before, *widened, **options)
        dtype = np.result_type(*arrays)
        return np.asarray(result, dtype if dtype.kind in "fc" else np.float64)

    return f


def _names(names: str) -> str:
    return " ".join(f"special.{name}" for name in names.split())


def _elementwise(
    names: str, *domains: Domain, kinds: str = "f", orders: tuple[float, ...] = (), needs: str | None = None
) -> None:
    """One of `orders`, which have no derivative, goes before the arrays."""

    @case(_names(names), kinds, needs=needs)
    def _(s: Source, call: Call) -> Built:
        shape = s.shape()
        f = _special(call, (s.pick(*orders),) if orders else ())
        return f, *[s.array(s.broadcastable(shape), *domain) for domain in domains]


_elementwise("erf", LINE, kinds="fi")
_elementwise("erfc erfcx ndtr log_ndtr expit log_expit softplus i0 i1 i0e i1e", LINE)
_elementwise("cosm1 exp2 exp10 exprel sinc rgamma gammasgn", LINE)
_elementwise("expm1", LINE, kinds="fc")
_elementwise("log1p", (-0.7, 2), kinds="fc")
_elementwise("erfinv", (-0.85, 0.85))
_elementwise("erfcinv ndtri logit", PROBABILITY)
_elementwise("gamma gammaln loggamma digamma psi entr cbrt", POSITIVE)
_elementwise("polygamma", (0.7, 3), orders=(1, 0, 3))
_elementwise("zeta", (1.6, 4), (0.7, 3))
_elementwise("poch beta betaln rel_entr kl_div", POSITIVE, POSITIVE)
_elementwise("binom", (2, 5), (0.3, 2))
_elementwise("gammainc gammaincc chdtr chdtrc pdtr pdtrc", SHAPE, POSITIVE)
_elementwise("gammaincinv gammainccinv chdtri stdtrit", (2, 5), PROBABILITY)
_elementwise("betainc betaincc betaincinv betainccinv", SHAPE, SHAPE, PROBABILITY)
_elementwise("fdtr fdtrc gdtr gdtrc", SHAPE, SHAPE, POSITIVE)
_elementwise("fdtri", (2, 5), (4, 8), PROBABILITY)
_elementwise("stdtr", SHAPE, LINE)
_elementwise("xlogy xlog1py", LINE, POSITIVE, kinds="fc")
_elementwise("boxcox boxcox1p", POSITIVE, LINE)
_elementwise("inv_boxcox inv_boxcox1p", (-0.7, 0.7), (-0.7, 0.7))
_elementwise("huber pseudo_huber", (0.5, 1.5), LINE)
_elementwise("j0 j1 y0 y1 k0 k1 k0e k1e", (0.7, 3), needs="special")
_elementwise("jv jn yv iv ive kv kve", (0.7, 3), orders=(1.5, 0, 2), needs="special")
_elementwise("yn", (0.7, 3), orders=(2, 0, 1), needs="special")


@case("special.multigammaln", "f")
def _(s: Source, call: Call) -> Built:
    return _special(call, d=s.pick(3, 1, 2)), s.array(s.shape(), 1.6, 4)


@case("special.logsumexp", "fc")
def _(s: Source, call: Call) -> Built:
    x = s.any_array(min_rank=1, least=1)
    return _special(call, axis=s.axes(x.ndim), keepdims=s.flag()), x


@case("special.softmax special.log_softmax", "f")
def _(s: Source, call: Call) -> Built:
    x = s.any_array(min_rank=1, least=1)
    return _special(call, axis=s.axes(x.ndim)), x
