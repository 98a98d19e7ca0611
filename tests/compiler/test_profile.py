"""`profile` makes one call and accounts for its time."""

import inspect
import time

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close
from xpgrad import nn, xp

X = np.linspace(0.1, 1, 12).reshape(4, 3)


def line_of(function, offset):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}"


def slowly(x):
    time.sleep(0.02)
    return x


def test_time_goes_to_the_stage_and_line_that_took_it(backend):
    def f(x):
        time.sleep(0.03)
        y = xg.callback(slowly, xp.exp(x), out_like=x)
        return xp.sum(y)

    jitted, x = xg.jit(f), xg.to(X, backend)
    first, second = xg.profile(jitted, x), xg.profile(jitted, x)
    assert first.tracing >= 0.03 and first.compiling > 0 and second.tracing == second.compiling == 0
    for found in (first, second):
        (callback,) = [kernel for kernel in found.kernels if kernel.ops == ("callback",)]
        assert callback.seconds >= 0.02 and callback.lines == (line_of(f, 2),) and callback.calls == 1
        assert found.dispatch > 0 and found.total >= found.tracing + 0.02
        assert {"exp", "sum"} <= {op for kernel in found.kernels for op in kernel.ops}
    rows = str(second).splitlines()
    assert [row.split()[3] for row in rows[1:5]] == ["total", "tracing", "compiling", "dispatch"]
    assert line_of(f, 2).rpartition("/")[2].rpartition("\\")[2] in str(second) == repr(second)


def lines_by_op(found):
    return {op: kernel.lines for kernel in found.kernels for op in kernel.ops}


def test_derivatives_are_charged_to_the_line_that_they_differentiate(backend):
    def f(x):
        def step(c, row):
            return xp.sin(c) * row, None

        return xp.sum(xg.scan(step, xp.cosh(x)[0, ...], x)[0])

    found = xg.profile(xg.grad(f), xg.to(X, backend))
    assert line_of(f, 4) in lines_by_op(found)["sinh"]
    if backend == "numpy":
        assert line_of(f, 2) in lines_by_op(found)["cos"]
        assert {kernel.calls for kernel in found.kernels if "cos" in kernel.ops} == {4}


def test_a_custom_rule_keeps_its_own_line():
    def backward(x, g):
        return (g * xp.cos(x),)

    sine = xg.custom_vjp(xp.sin)
    sine.defvjp(lambda x: (xp.sin(x), x), backward)
    assert line_of(backward, 1) in lines_by_op(xg.profile(xg.grad(lambda x: xp.sum(sine(x))), X))["cos"]


@pytest.mark.parametrize("wrap", [lambda f: f, xg.jit], ids=["plain", "jitted"])
def test_it_has_the_effect_of_one_call(wrap):
    count, x = nn.Buffer(np.zeros(2)), np.zeros(2)

    @wrap
    def step(x, *, f):
        count.value += f
        x += 2

    for calls in (1, 2, 3):
        xg.profile(step, x, f=1)
        assert_close(count.value, [calls] * 2)
        assert_close(x, [2 * calls] * 2)


def test_a_compiled_method_uses_its_variants():
    class Scaler:
        @xg.jit
        def apply(self, x):
            return x * 2

    (scaler := Scaler()).apply(X)
    assert xg.profile(scaler.apply, X).tracing == 0 and Scaler.apply.stats.traces == 1


def test_an_eager_call_is_one_row():
    with pytest.warns(xg.EagerFallbackWarning):
        (row,) = xg.profile(lambda x: slowly(np.asarray(x)), X).kernels
    assert "eagerly" in row.description and row.seconds >= 0.02


def test_bad_uses_are_refused():
    with pytest.raises(TypeError, match="takes a function"):
        xg.profile(X)
    with pytest.raises(xg.XpgradError, match="outside"):
        xg.grad(lambda x: xg.profile(xp.sum, x))(X)
