import numpy as np
import pytest

import xpgrad as xg
from tests.ad.hard_derivatives import CASES
from tests.helpers import compiled, host
from xpgrad import xp


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.parametrize("wrap", [lambda f: f, compiled], ids=["eager", "compiled"])
@pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
@pytest.mark.filterwarnings("ignore::xpgrad.DegenerateSpectrumWarning")
@pytest.mark.sweep(one_in=3)
def test_closed_form(case, wrap, exact_engine, backend):
    gradient = xg.grad(lambda x: case.f(xp, x), engine=exact_engine)

    def hessian(x):
        rows = [xg.grad(lambda x, k=k: gradient(x)[k], engine=exact_engine)(x) for k in range(x.shape[0])]
        return xp.stack(rows)

    found = host(wrap(gradient if case.order == 1 else hessian)(xg.to(case.x, backend)))
    assert (found.shape, found.dtype) == (case.want.shape, case.want.dtype)
    np.testing.assert_allclose(found, case.want, rtol=1e-12, atol=0 if case.kind == "overflow" else 1e-13)
