"""Products, `xp.linalg` and `xg.linalg`."""

import math

from tests.ad.cases.source import case, reduction

reduction("linalg.vector_norm", "fc", least=1, ord=(2, 3, 1, 0, 1.5, 0.5, -1, math.inf, -math.inf))


@case("matmul linalg.matmul")
def _(s, call):
    lead, inner = s.shape(max_rank=1), s.size()
    left = s.pick((*s.broadcastable(lead), s.size(), inner), (inner,))
    right = s.pick((*s.broadcastable(lead), inner, s.size()), (inner,))
    return call(), s.array(left), s.array(right)


@case("tensordot linalg.tensordot", "fci")
def _(s, call):
    shared, rows, columns = s.shape(max_rank=2), s.shape(max_rank=1), s.shape(max_rank=1)
    if s.flag():
        axes = list(range(len(shared))), list(range(-1, -len(shared) - 1, -1))
        return call(axes=axes), s.array(shared + rows), s.array(columns + shared[::-1])
    return call(axes=len(shared)), s.array(rows + shared), s.array(shared + columns)


@case("vecdot linalg.vecdot")
def _(s, call):
    lead, size = s.shape(max_rank=1), s.size()
    if s.flag():
        return call(axis=-1 - len(lead)), s.array((size, *lead)), s.array((2, size, *lead))
    return call(), s.array((*s.broadcastable(lead), size)), s.array((*lead, size))


case("linalg.outer", "fci")(lambda s, call: (call(), s.array((s.size(),)), s.array((s.size(),))))
case("linalg.inv linalg.slogdet", "fc")(lambda s, call: (call(), s.matrices()))


@case("linalg.solve", "fc")
def _(s, call):
    a = s.matrices()
    size = a.shape[-1]
    return call(), a, s.array(s.pick((size,), (size, s.size()), (2, *(1,) * (a.ndim - 2), size, 1)))
