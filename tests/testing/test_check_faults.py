"""Planted faults. Each must fail the check, with its op and line named."""

import contextlib
import inspect
import math

import array_api_strict
import numpy as np
import pytest

import xpgrad as xg
from xpgrad import nn, xp
from xpgrad.ad.engines import TapeEngine
from xpgrad.backends.strict_adapter import StrictBackend
from xpgrad.compiler import executables, variant
from xpgrad.core import primitives as ops
from xpgrad.core.graph import Graph
from xpgrad.core.primitive import PRIMITIVES
from xpgrad.core.rules import Partial, kept_by
from xpgrad.testing import GradientCheckError

X = np.array([0.3, 1.2, 0.7])
Z = X + 1j * X[::-1]
A = np.array([[2.0, 0.3, -0.5], [0.1, 1.5, 0.4], [0.7, -0.2, 3.0]])
IDS = np.array([0, 2, 0, 1])


def around(op):
    def f(x):
        before = xp.expm1(x) / 2
        during = op(before)
        return xp.atan(during / 4) * 3

    return f


OP_LINE = f"{__file__}:{inspect.getsourcelines(around)[1] + 3}"


def culprits(f, *args, **options):
    options = {"backends": ["numpy"], "engines": ["tape"], "modes": ["eager"], **options}
    report = xg.check_grads(f, *args, raises=False, **options)
    failed = [outcome for outcome in report.outcomes if outcome.status == "failed"]
    assert failed, report
    assert all(outcome.culprit for outcome in failed), report
    return [outcome.culprit for outcome in failed]


def reproduces(culprit, **names):
    with pytest.raises(GradientCheckError, match="check failed"):
        exec(culprit.reproducer, names)
    return len(culprit.reproducer) < 900


def with_vjp(f, backward):
    @xg.custom_vjp
    def mine(x):
        return f(x)

    mine.defvjp(lambda x: (mine(x), x), lambda x, g: (backward(x, g),))
    return mine


def with_jvp(f, tangent):
    @xg.custom_jvp
    def mine(x):
        return f(x)

    mine.defjvp(lambda xs, ts: (mine(*xs), tangent(*xs, *ts)))
    return mine


def last_write_wins(x, g):
    gradient = xp.zeros_like(x)
    gradient[IDS] = g
    return gradient


def stretched(x):
    return xp.broadcast_to(x, (2, 3)) * A[:2]


USERS_FAULTS = {
    "sign": (with_vjp(xp.cos, lambda x, g: g * xp.sin(x)), X),
    "sign in a jvp": (with_jvp(xp.cos, lambda x, t: t * xp.sin(x)), X),
    "0.1%": (with_vjp(xp.exp, lambda x, g: g * xp.exp(x) * 1.001), X),
    "0.1% in a jvp": (with_jvp(xp.log, lambda x, t: t / x * 0.999), X),
    "0.1% in one of 500": (
        with_vjp(xp.exp, lambda x, g: g * xp.exp(x) * xp.where(xp.arange(x.size) == x.size - 1, 1.001, 1.0)),
        np.linspace(0.1, 1, 500),
    ),
    "missing conjugate": (with_vjp(xp.square, lambda z, g: g * 2 * z), Z),
    "extra conjugate in a jvp": (with_jvp(xp.square, lambda z, t: t * 2 * xp.conj(z)), Z),
    "dropped repeated index": (with_vjp(lambda x: x[IDS], last_write_wins), X),
    "unbroadcast by mean": (with_vjp(stretched, lambda x, g: xp.mean(g * A[:2], axis=0)), X),
    "unbroadcast by a slice": (with_vjp(stretched, lambda x, g: (g * A[:2])[0]), X),
    "missing transpose": (with_vjp(lambda x: A @ x, lambda x, g: A @ g), X),
    "tiny gradient": (with_vjp(lambda x: 1e-12 * xp.sin(x), lambda x, g: g * 1.001e-12 * xp.cos(x)), X),
    "tiny gradient dropped": (with_jvp(lambda x: 1e-20 * x * x, lambda x, t: 0 * t), X),
    "one branch": (with_vjp(lambda x: xp.abs(x - 1), lambda x, g: -g), X),
    "NaN": (with_vjp(xp.sin, lambda x, g: g * xp.sqrt(x - 1)), X),
}


@pytest.mark.parametrize("single", [False, True], ids=["double", "single"])
@pytest.mark.parametrize("fault", USERS_FAULTS)
def test_a_fault_in_a_custom_rule(fault, single):
    mine, x = USERS_FAULTS[fault]
    x = x.astype({"f": "f4", "c": "c8"}[x.dtype.kind]) if single else x
    found = culprits(around(mine), x, engines=["tape", "forward"][: 1 + single])
    assert [(c.op, c.where, c.part) for c in found] == [("mine", OP_LINE, "derivative")] * (1 + single)
    assert reproduces(found[0], mine=mine)


SECOND_ORDER = {
    "a constant slope": with_vjp(
        xp.sin, lambda x, g: g * xg.stop_gradient(xp.ones_like(x)) * with_vjp(xp.cos, lambda x, g: 0 * g)(x)
    ),
    "a stopped slope in a backward rule": with_vjp(xp.sin, lambda x, g: g * xg.stop_gradient(xp.cos(x))),
    "a stopped slope in a tangent rule": with_jvp(xp.sin, lambda x, t: t * xg.stop_gradient(xp.cos(x))),
    "an inner sign": with_jvp(xp.sin, lambda x, t: t * with_jvp(xp.cos, lambda x, t: t * xp.sin(x))(x)),
    "an inner 0.1%": with_vjp(
        xp.exp, lambda x, g: g * with_vjp(xp.exp, lambda x, g: 1.001 * g * xp.exp(x))(x)
    ),
}


@pytest.mark.parametrize("fault", SECOND_ORDER)
def test_a_custom_rule_that_is_wrong_only_at_second_order(fault, exact_engine):
    f = around(SECOND_ORDER[fault])
    assert xg.check_grads(f, X, backends=["numpy"], engines=[exact_engine], modes=["eager"])
    (found,) = culprits(f, X, order=2, engines=[exact_engine])
    assert (found.op, found.where, found.part) == ("mine", OP_LINE, "second derivative")


def test_a_forward_rule_that_gives_another_value():
    mine = with_vjp(xp.sin, lambda x, g: g * xp.cos(x))
    mine.defvjp(lambda x: (xp.sin(x) + 1e-3, x), mine.rules[1])
    assert [(c.op, c.part) for c in culprits(around(mine), X)] == [("mine", "value")]


def test_a_rule_that_raises():
    (found,) = culprits(around(with_vjp(xp.sin, lambda x, g: xp.sum(g))), X)
    assert (found.op, found.where) == ("mine", OP_LINE)
    assert "shape" in found.element


@pytest.mark.parametrize(
    "wrap",
    [
        xg.vmap,
        xg.jit,
        xg.checkpoint,
        lambda f: lambda x: xg.scan(lambda c, v: (f(c * v), c), x[0], x),
        lambda f: lambda x: xg.cond(x[0] > 0, f, xp.sin, x),
    ],
    ids=["vmap", "jit", "checkpoint", "scan", "cond"],
)
def test_the_culprit_is_found_inside_other_transforms(wrap):
    (found,) = culprits(wrap(around(USERS_FAULTS["0.1%"][0])), X)
    assert (found.op, found.where) == ("mine", OP_LINE)


def test_the_worst_element_of_a_large_array_is_located():
    mine = with_vjp(xp.sin, lambda x, g: g * xp.cos(x) * xp.where(x == 0.777, 1.01, 1.0))
    x = np.arange(1000) / 1000
    (found,) = culprits(mine, x)
    start, stop = map(int, found.element.partition("[")[2].partition("]")[0].split(":"))
    assert stop - start <= 4
    assert f"d result[{777 - start}] / d argument 0[{777 - start}]" in found.element


def partial(name, number, rule):
    return lambda patch: patch.setattr(
        PRIMITIVES[name],
        "partials",
        [
            Partial(rule, PRIMITIVES[name].operands) if n == number else own
            for n, own in enumerate(PRIMITIVES[name].partials)
        ],
    )


def attribute(name, key, value):
    return lambda patch: patch.setattr(PRIMITIVES[name], key, value)


def smooth(name, key, number, rule):
    rules = list(getattr(PRIMITIVES[name], key))
    rules[number] = rule, kept_by(rule, "xyz"[: len(rules)])
    return attribute(name, key, rules)


def mean_for_sum(operands, *, shape):
    return [
        lambda t: ops.divide(
            ops.sum_to(t, operands[0].shape), math.prod(shape) / math.prod(operands[0].shape)
        )
    ]


OUR_FAULTS = {
    "cos": (partial("cos", 0, lambda t, x: ops.multiply(t, ops.sin(x))), xp.cos, X),
    "log": (partial("log", 0, lambda t, x: ops.divide(t, ops.multiply(x, 1.001))), xp.log, X),
    "pow": (partial("pow", 1, lambda t, out: ops.multiply(t, out)), lambda x: 3.0**x, X),
    "abs": (
        partial("abs", 0, lambda t, x: ops.multiply(ops.convert(t, x.dtype), ops.direction(x))),
        xp.abs,
        Z,
    ),
    "conj": (partial("conj", 0, lambda t: t), xp.conj, Z),
    "take": (lambda patch: patch.setattr(ops.take, "transposed", ops.scatter_replace), lambda x: x[IDS], X),
    "broadcast_to": (attribute("broadcast_to", "transpose", mean_for_sum), stretched, X),
    "running_sum": (
        attribute(
            "running_sum", "transpose", lambda _, **params: [lambda t: PRIMITIVES["running_sum"](t, **params)]
        ),
        xp.cumulative_sum,
        X,
    ),
    "max": (attribute("max", "slope", lambda t, x, out, axes: ops.multiply(t, ops.divide(x, x))), xp.max, X),
    "matmul": (smooth("matmul", "pull", 1, lambda t, x: ops.matmul(x, t)), lambda a: A @ a, A / 3),
}


@pytest.mark.parametrize("name", OUR_FAULTS)
def test_a_fault_in_a_rule_of_ours(name, monkeypatch):
    plant, op, x = OUR_FAULTS[name]
    plant(monkeypatch)
    (found,) = culprits(around(op), x)
    assert (found.op, found.part) == (name, "derivative")
    assert found.where.startswith(__file__)
    assert reproduces(found)


def test_a_rule_of_ours_that_is_wrong_in_forward_mode_only(monkeypatch):
    smooth("matmul", "push", 1, lambda t, x: ops.negative(ops.matmul(x, t)))(monkeypatch)
    assert [c.op for c in culprits(around(lambda x: A @ x), X, engines=["tape", "forward"])] == ["matmul"]


def test_a_rule_of_ours_that_is_wrong_only_at_second_order(monkeypatch):
    partial("sech_squared", 0, lambda t, x, out: ops.multiply(t, ops.multiply(out, ops.tanh(x))))(monkeypatch)
    (found,) = culprits(around(xp.tanh), X, order=2)
    assert (found.op, found.where, found.part) == ("tanh", OP_LINE, "second derivative")
    assert "uses sech_squared, whose derivative is wrong" in found.element


def wrong_function(name, change):
    def function(self, asked):
        right = getattr(array_api_strict, asked)
        return (lambda *args: change(right(*args))) if asked == name else right

    return "function", function


def overwriting(self, target, ids, values):
    self.replace_rows(target, ids, values)


def only_in_single(y):
    return y * 1.001 if y.dtype == array_api_strict.float32 else y


BACKEND_FAULTS = {
    "value": (wrong_function("sinh", lambda y: y * 1.001), xp.sinh, X, "sinh", "value"),
    "used by a rule": (wrong_function("cosh", lambda y: -y), xp.sinh, X, "sinh", "uses cosh"),
    "float32 only": (wrong_function("cosh", only_in_single), xp.sinh, X.astype("f4"), "sinh", "uses cosh"),
    "dtype": (
        wrong_function("tan", lambda y: array_api_strict.astype(y, array_api_strict.float32)),
        xp.tan,
        X,
        "tan",
        "",
    ),
    "repeated index": (
        ("scatter_add", overwriting),
        lambda x: xp.take(x, xp.asarray([0, 2, 0])),
        X,
        "take",
        "uses scatter_add",
    ),
    "product": (("matmul", lambda self, x, y: y @ x), lambda a: a @ xp.sin(a), A / 3, "matmul", "value"),
}


@pytest.mark.parametrize("fault", BACKEND_FAULTS)
def test_a_fault_on_one_backend(fault, monkeypatch):
    (method, replacement), op, x, name, text = BACKEND_FAULTS[fault]
    monkeypatch.setattr(StrictBackend, method, replacement, raising=False)
    (found,) = culprits(around(op), x, backends=["numpy", "strict"])
    assert found.op == name
    assert text in str(found)
    assert "'strict'" in found.reproducer
    assert reproduces(found)


class Unconjugated:
    name = "unconjugated"

    def vjp(self, f, primals):
        outputs, pullback = TapeEngine().vjp(f, primals)
        return outputs, lambda weights: tuple(map(xp.conj, pullback(tuple(map(xp.conj, weights)))))


class Narrowing:
    name = "narrowing"

    def jvp(self, f, primals, tangents):
        outputs, pushed = xg.jvp(f, primals, tangents)
        return outputs, tuple(xp.astype(t, xp.float32) for t in pushed)


@pytest.mark.parametrize(("engine", "x", "text"), [(Unconjugated(), Z, "got"), (Narrowing(), X, "dtype")])
def test_a_fault_in_an_engine(engine, x, text):
    (found,) = culprits(around(xp.sin), x, engines=["tape", engine])
    assert found.op == "expm1"
    assert text in found.element


@contextlib.contextmanager
def rewriting(monkeypatch, rewrite):
    right = variant.simplify

    def simplify(graph):
        graph = right(graph)
        return Graph(graph.inputs, [rewrite(node, graph) for node in graph.nodes], graph.outputs)

    monkeypatch.setattr(variant, "simplify", simplify)
    yield
    executables.executable_for.cache_clear()


def swapping(old, new):
    return lambda node, graph: node._replace(primitive=new) if node.primitive is old else node


def wrong_after_tan(node, graph):
    follows = any(other.primitive is ops.tan and other.outputs[0] is node.inputs[0] for other in graph.nodes)
    return node._replace(primitive=ops.cos) if node.primitive is ops.sinh and follows else node


COMPILER_FAULTS = {
    "value": (swapping(ops.sinh, ops.sin), xp.sinh, "compiled value"),
    "derivative": (swapping(ops.cosh, ops.cos), xp.sinh, "compiled derivative"),
    "only when fused": (wrong_after_tan, lambda x: xp.sinh(xp.tan(x / 2)), "compiled value"),
}


@pytest.mark.parametrize("fault", COMPILER_FAULTS)
def test_a_fault_in_the_compiler(fault, monkeypatch):
    rewrite, op, part = COMPILER_FAULTS[fault]
    with rewriting(monkeypatch, rewrite):
        (found,) = culprits(around(op), X, modes=["eager", "compiled"])
    assert (found.op, found.part) == ("sinh", part)


def test_a_fault_in_one_bias_of_a_large_model_is_found_in_few_evaluations():
    model = nn.Sequential(nn.Linear(1000, 1000), nn.ReLU(), nn.Linear(1000, 10))
    x, calls = np.random.default_rng(0).normal(size=(8, 1000)).astype("f4"), []

    def loss(model, bias):
        calls.append(1)
        hidden = model[1](model[0](x))
        return xp.mean(xp.tanh(hidden @ model[2].weight.T + bias(model[2].bias.value)) ** 2)

    options = {"backends": ["numpy"], "engines": ["tape"], "modes": ["eager"]}
    assert xg.check_grads(loss, model, lambda b: b, **options)
    assert len(calls) <= 25
    report = xg.check_grads(
        loss, model, with_vjp(lambda b: b * 1, lambda b, g: 1.001 * g), raises=False, **options
    )
    assert "argument 0.2.bias" in report.outcomes[0].reason
    assert report.outcomes[0].culprit.op == "mine"


def test_a_rule_that_is_wrong_only_late_in_a_loop_is_named():
    late = with_jvp(xp.square, lambda x, t: t * xp.where(x > 10, x, 2 * x))
    (found,) = culprits(
        lambda x: xg.scan(lambda total, v: (total + late(v), total), x[0], x)[0], np.arange(11.0) + 0.5
    )
    assert (found.op, found.part) == ("mine", "derivative")
