"""`xp.special`: a case for each way in which a function is built.

A series costs a device hundreds of ops, so tests/core/special takes every function at chosen points instead.
"""

from tests.ad.cases.source import case, reduction, unary

unary("special.erf", "fi")
unary("special.log_ndtr", "f")
reduction("special.logsumexp", "fc", least=1)


@case("special.xlogy", "f")
def _(s, call):
    shape = s.shape()
    return call(), s.array(s.broadcastable(shape)), s.array(s.broadcastable(shape), 0.5, 3)


@case("special.softmax special.log_softmax", "f")
def _(s, call):
    x = s.any_array(min_rank=1, least=1)
    return call(axis=s.axes(x.ndim)), x
