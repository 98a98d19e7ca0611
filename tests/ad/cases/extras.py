"""`xp.fft`, `einsum` and the segment reductions."""

import numpy as np

import xpgrad as xg
from tests.ad.cases.source import REFERENCE, case


@case("segment_sum", "fci")
def _(s, call):
    count, values = s.size(1), s.any_array(min_rank=1)

    def f(xp, values, ids):
        if xp is not REFERENCE:
            return xg.segment_sum(values, ids, count)
        total = np.zeros((count, *values.shape[ids.ndim :]), values.dtype)
        np.add.at(total, ids, values)
        return total

    return f, values, s.indices(values.shape[: s.pick(1, 2)], count)
