"""What `docs/scipy.md` says cannot work raises, and its remedies work."""

import re
from pathlib import Path

import numpy as np
import pytest
from scipy import fft, integrate, signal, special, stats
from scipy.optimize import elementwise
from scipy.spatial.transform import Rotation
from sklearn import linear_model, metrics, model_selection, preprocessing

import xpgrad as xg
from tests.helpers import assert_close
from tests.passthrough.array_api.calls import INPUTS, Call, each
from xpgrad import xp
from xpgrad.errors import ConversionError

PAGE = (Path(__file__).parents[3] / "docs" / "scipy.md").read_text()

REFUSED = [
    *each(special, "ellipk ellipkm1 exp1 expi spence zetac sindg cosdg tandg cotdg", "u"),
    *each(special, "hyp1f1 radian", "p q u"),
    *each(fft, "dct idct dst idst dctn idctn dstn idstn", "x"),
    *each(integrate, "simpson", "x"),
    *each(signal, "detrend medfilt wiener cspline1d qspline1d welch periodogram", "x"),
    *each(signal, "convolve correlate upfirdn bilinear lfilter_zi tf2sos", "v w"),
    *each(signal, "convolve2d correlate2d", "X Y"),
    *each(signal, "lfilter filtfilt", "v w x"),
    *each(signal, "resample_poly", "x", up=2, down=3),
    *each(signal, "savgol_filter", "x", window_length=5, polyorder=2),
    Call("butter", lambda u: signal.butter(2, u[0])),
    *each(stats, "ks_1samp cramervonmises", "x", cdf=special.ndtr),
    Call("boxcox_llf", lambda v, p: stats.boxcox_llf(v[0], p)),
    *each(metrics, "mean_squared_error max_error mean_poisson_deviance median_absolute_error", "p q"),
    *each(preprocessing, "scale", "X"),
    Call("PoissonRegressor", lambda X, p: linear_model.PoissonRegressor().fit(X, p[:6]).coef_),
]


def test_the_examples_of_the_page_run():
    """They are fenced as `py`, since `tests/test_docs.py` runs the `python` ones without the setting."""
    blocks = re.findall(r"```py\n(.*?)```", PAGE, re.DOTALL)
    assert blocks
    exec(compile("\n".join(blocks), "scipy.md", "exec"), {"__name__": "example"})


@pytest.mark.parametrize("call", REFUSED, ids=lambda call: call.name)
def test_a_function_that_needs_plain_numbers_raises_and_is_listed(call, exact_engine):
    with pytest.raises(ConversionError, match="custom_vjp"):
        xg.jvp(call, call.inputs, call.inputs, engine=exact_engine)
    assert f"`{call.name}`" in PAGE


def test_such_a_function_runs_eagerly_under_jit():
    with pytest.warns(xg.EagerFallbackWarning, match="SciPy.*callback"):
        assert_close(xg.jit(fft.dct)(INPUTS["x"]), fft.dct(INPUTS["x"]))


def test_a_search_can_be_made_to_raise_when_its_score_is_refused():
    def best_prediction(X, y):
        model, grid = linear_model.Ridge(solver="svd"), {"alpha": [0.1, 100.0]}
        return model_selection.GridSearchCV(model, grid, cv=2, error_score="raise").fit(X, y).predict(X)

    with pytest.raises(ConversionError):
        xg.vjp(best_prediction, INPUTS["X"], INPUTS["x"][:6])


def cube_root(a):
    return elementwise.find_root(lambda x, a: x**3 - a, (xp.zeros_like(a), 2.0), args=(a,)).x


@pytest.mark.parametrize(
    ("f", "x", "order"),
    [
        (lambda power: stats.yeojohnson_llf(power, xp.asarray(INPUTS["x"])), 0.0, 1),
        (lambda n: (Rotation.from_rotvec(xp.asarray(INPUTS["v"])) ** n).as_quat(), 1.0, 1),
        (lambda b: integrate.tanhsinh(xp.exp, 0.0, b).integral, 0.0, 1),
        (cube_root, 1.0, 1),
        (lambda v: Rotation.from_rotvec(v).as_matrix(), [0.0, 0.0, 0.0], 2),
    ],
    ids=["yeojohnson_llf", "power", "tanhsinh", "find_root", "from_rotvec"],
)
def test_the_checker_finds_the_points_where_a_library_takes_a_shortcut(f, x, order):
    with pytest.raises(AssertionError, match="finite differences"):
        xg.check_grads(f, np.asarray(x), order=order, backends=["numpy"], engines=["tape"])
