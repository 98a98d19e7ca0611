"""`explain` says what a call would run and why, and changes nothing."""

import inspect
from types import SimpleNamespace

import numpy as np
import pytest

import xpgrad as xg
from tests.helpers import assert_close
from xpgrad import nn, xp
from xpgrad.nn import optim

X = np.array([[1.0, -2.0, 3.0]], np.float32)


def line_of(function, offset):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}"


def last_reason(f, *args):
    (line,) = [line for line in f.explain(*args).splitlines() if line.startswith("It last traced")]
    return line.removeprefix("It last traced because ").removesuffix(".")


def test_it_shows_steps_buffers_and_guards():
    def f(a):
        b = xp.linalg.solve(a, a)
        c = xg.scan(lambda c, row: (xp.tanh(c) + row, None), b[0], b)[0]
        return c if xp.sum(a) > 0 else -c

    text = xg.jit(f).explain(np.eye(4))
    assert isinstance(text, str) and repr(text) == text
    assert f"library call solve\n      {line_of(f, 1)}  b = xp.linalg.solve(a, a)" in text
    assert "1 library call, 1 loop" in text and "loop: repeat 4 times\n    kernel" in text
    assert "tanh, add" in text and "1 input, 128 B: float64[4, 4]" in text
    assert text.endswith(f"Guards: 1\n  bool(...) at {line_of(f, 3)} is True")


def test_lines_are_the_functions_own_when_code_is_shared():
    def first(x):
        return xp.exp(x) * 1.25

    def second(x):
        return xp.exp(x) * 1.25

    xg.jit(first)(X)
    (f := xg.jit(second))(X)
    assert f.stats.compiles == 0
    assert line_of(second, 1) in f.explain(X) and line_of(first, 1) not in f.explain(X)


@pytest.mark.parametrize(
    ("args", "reason"),
    [
        (({"w": X[:, :2].copy()}, 1), "argument state['w'] changed shape from (1, 3) to (1, 2)"),
        (({"w": X.astype("f8")}, 1), "argument state['w'] changed dtype from float32 to float64"),
        (({"w": X[:, ::-1]}, 1), "argument state['w'] changed layout from contiguous to strided"),
        (({"w": X}, 2), "argument n changed value from 1 to 2"),
        (({"w": X}, 1.0), "argument n changed type from int to float"),
        (({"w": X, "b": X}, 1), "from (({'w': *}, *), {}) to (({'w': *, 'b': *}, *), {})"),
    ],
)
def test_it_names_the_argument_that_differed(args, reason):
    f = xg.jit(lambda state, n: state["w"] * n)
    f({"w": X}, 1)
    assert last_reason(f, {"w": X}, 1) == "it had not been called before"
    assert f.explain(*args).splitlines()[1].endswith(f"{reason}.")
    f(*args)
    assert last_reason(f, {"w": X}, 1).endswith(reason)


def test_it_names_the_guard_that_failed():
    def f(x):
        return x * int(xp.max(x))

    jitted = xg.jit(f)
    jitted(X), jitted(2 * X)
    assert last_reason(jitted, X) == f"the guard int(...) at {line_of(f, 1)} changed from 3.0 to 6.0"
    assert jitted.explain(X).endswith("is 3.0") and jitted.explain(2 * X).endswith("is 6.0")


def test_it_names_the_state_that_differed():
    model, options = (
        nn.Sequential(nn.Linear(3, 2), nn.Dropout(0.5)),
        SimpleNamespace(scale=2, shift=X[0, :2] * 1),
    )
    f = xg.jit(lambda x, options: xg.grad(lambda m: xp.sum(m(x) * options.scale + options.shift))(model))
    f(X, options)
    for change, reason in [
        (lambda: setattr(model[1], "p", 0.25), "model.1.p changed from 0.5 to 0.25"),
        (model.eval, "model.1.training changed from True to False"),
        (
            lambda: model[0].bias.requires_grad_(False),
            "model.0.bias.requires_grad changed from True to False",
        ),
        (lambda: setattr(options, "scale", 3), "options.scale changed from 2 to 3"),
        (lambda: options.shift.fill(0), "options.shift changed its contents"),
        (model.double, "weight.value changed from float32[2, 3] on numpy to float64[2, 3] on numpy"),
        (lambda: model.__setitem__(1, nn.Tanh()), "model.1 is another object"),
    ]:
        change()
        f(X, options)
        assert last_reason(f, X, options).endswith(reason)


def test_it_says_why_a_call_runs_eagerly_and_does_not_warn():
    f = xg.jit(lambda x: x * np.asarray(x))
    assert "would run eagerly because it turns a traced array into a plain one" in f.explain(X)
    with pytest.warns(xg.EagerFallbackWarning):
        f(X)
    assert "It last ran eagerly because it turns a traced array" in f.explain(X)
    x = X.copy()
    assert "shares memory" in xg.jit(lambda a, b: a.__iadd__(b)).explain(x, x)


class SetsItselfUp(nn.Module):
    def __init__(self):
        self.layer, self.dropout, self.shift = None, nn.Dropout(0.5), nn.Buffer(0 * X)

    def forward(self, x):
        if self.layer is None:
            self.layer, self.shift.value = nn.Linear(3, 3), x * 2
        return self.layer(self.dropout(x + self.shift))


def test_a_run_is_the_same_with_explain_before_each_call():
    def run(explains):
        xg.seed(1)
        model, optimiser, scale, found = SetsItselfUp(), optim.Adam(), None, []
        x, counter = X.copy(), SimpleNamespace(calls=np.zeros(1))

        @xg.jit
        def step(x, counter):
            nonlocal scale
            scale = nn.Buffer(xp.max(x)) if scale is None else scale
            counter.calls += 1
            x *= 2
            y = model(x) * scale
            optimiser.update(model, xg.grad(lambda m: xp.sum(m(x)))(model))
            model.eval()
            return y

        for _ in range(3):
            model.train()
            if explains:
                assert "kernel" in step.explain(x, counter) and model.training
            found.append(step(x, counter))
        last = xg.random.default_generator.bits((2,))
        return [*found, x, counter.calls, last, *model.state_dict().values()], step.stats.traces

    (expected, traces), (found, traces_with_explain) = run(False), run(True)
    assert traces == traces_with_explain and len(found) == len(expected)
    for a, b in zip(found, expected):
        assert_close(a, b, 0)


def test_it_leaves_the_cells_of_a_compiled_step_with_a_guard():
    count = nn.Buffer(np.zeros(2))

    @xg.jit
    def step(x):
        count.value += 1.625 if x[0, 0] > 0 else -1

    step.explain(X)
    assert (step.stats.traces, step.stats.compiles) == (0, 0)
    step(X)
    assert "This call runs a variant" in step.explain(X) and "True to False" in step.explain(-X)
    assert count.value.tolist() == [1.625] * 2 and (step.stats.traces, step.stats.compiles) == (1, 1)


def test_other_backends_show_their_ops_or_kernels(other_backend):
    text = xg.jit(lambda x: xp.exp(x) + x).explain(xg.to(X, other_backend))
    if other_backend == "strict":
        assert "2 ops (replayed one by one)" in text and "exp on strict" in text
    else:
        assert "1 kernel (1 distinct)" in text and ": exp, add" in text


def test_users_text_stays_text():
    text = xg.jit(lambda d, self: d["[bold]{0}\n"]).explain({"[bold]{0}\n": X}, self="<b>\x1b")
    assert r"d['[bold]{0}\n']: type" in text and r"value '<b>\x1b'" in text


def test_it_is_refused_inside_a_transform():
    with pytest.raises(xg.XpgradError, match="outside"):
        xg.grad(xg.jit(xp.sum).explain)(X)


def test_a_trace_that_set_something_up_is_named_as_the_reason():
    f = xg.jit(SetsItselfUp())
    f(X), f(X)
    assert last_reason(f, X).startswith("the trace before made new cells")


def test_an_argument_that_cannot_be_compared_does_not_stop_the_call():
    class Token(int):
        __slots__ = ()
        __hash__ = int.__hash__

        def __eq__(self, other):
            raise RuntimeError

    f = xg.jit(lambda x, token: x * int(token))
    assert [f(X, Token(n))[0, 0] for n in (2, 3)] == [2, 3]
