"""Our own engines and backends conform, and the suite finds each fault that is planted in others."""

import array_api_strict
import numpy as np
import pytest

import xpgrad as xg
from tests.jacobians.engines import Opaque, Pulling, Pushing
from xpgrad import xp
from xpgrad.backends import registry
from xpgrad.backends.strict_adapter import StrictBackend
from xpgrad.testing import backend_checks, engine_checks


def failures(checks):
    failed = set()
    for check in checks:
        try:
            check()
        except (AssertionError, xg.XpgradError):
            failed.add(check.__name__)
    return failed


@pytest.mark.parametrize("name", ["tape", "forward", "finite_diff", "torch", "jax"])
def test_our_engines_conform(name):
    for check in engine_checks(name, exact=name != "finite_diff"):
        check()


@pytest.mark.parametrize("kind", [Pushing, Pulling])
@pytest.mark.parametrize("claims", [False, True])
def test_an_engine_with_one_mode_gets_every_operator(kind, claims):
    for check in engine_checks(kind(nests=claims, batches=claims)):
        check()


@pytest.mark.parametrize("device", ["strict:device1", "strict:no_float64"])
@pytest.mark.parametrize("name", ["tape", "torch"])
def test_engines_conform_on_other_devices(name, device):
    for check in engine_checks(name, backend=device):
        check()


def test_our_backends_conform(backend):
    for check in backend_checks(backend):
        check()


class Spoiled(Pulling):
    """`spoil(pullback)` stands in for the pullback."""

    def __init__(self, spoil):
        super().__init__()
        self.spoil = spoil

    def vjp(self, f, primals):
        outputs, pullback = super().vjp(f, primals)
        return outputs, self.spoil(pullback)


def on_each(change):
    return lambda pullback: lambda weights: tuple(map(change, pullback(weights)))


def only_once(pullback):
    kept = []
    return lambda weights: kept[0] if kept else kept.append(pullback(weights)) or kept[0]


def through_float32(x):
    return xp.astype(x, xp.float32) if x.dtype == xp.float64 else x


class FalselyNesting(Pulling):
    def __init__(self):
        super().__init__(nests=True)

    def vjp(self, f, primals):
        return super().vjp(f, xg.stop_gradient(primals))


FAULTY_ENGINES = {
    "value_and_gradient": Spoiled(on_each(lambda g: g * (1 + 1e-9))),
    "jacobian": Spoiled(on_each(through_float32)),
    "complex_convention": Spoiled(on_each(xp.conj)),
    "several_results_and_reused_pullback": Spoiled(only_once),
    "one_array_as_two_arguments": Spoiled(lambda pullback: lambda weights: pullback(weights)[::-1]),
    "second_derivatives": FalselyNesting(),
    "nested_derivatives_stay_apart": FalselyNesting(),
    "under_vmap": Opaque(),
    "custom_rules": "finite_diff",
}


@pytest.mark.parametrize("name", FAULTY_ENGINES)
def test_a_faulty_engine_fails_the_check_for_its_fault(name):
    assert failures(check for check in engine_checks(FAULTY_ENGINES[name]) if check.__name__ == name) == {
        name
    }


def test_a_failure_shows_what_was_found_and_what_was_expected():
    with pytest.raises(AssertionError, match=r"(?s)value_and_grad of sum\(x sin x\) is.*rather than"):
        engine_checks(Spoiled(on_each(xp.negative)))[0]()


def scatter_that_drops_repeats(self, target, ids, values):
    self._memory(target)[self._memory(ids)] += self._memory(values)


def function_with(name, stand_in):
    return lambda self, wanted: stand_in if wanted == name else getattr(self.xp, wanted)


def narrowing_to_numpy(self, array):
    found = np.array(self._memory(array))
    return found.astype("f4").astype("f8") if found.dtype == "f8" else found


FAULTY_BACKENDS = {
    "scatters": {"scatter_add": scatter_that_drops_repeats},
    "transforms": {"scatter_add": scatter_that_drops_repeats},
    "copies_share_no_memory": {"copy": lambda self, array: array},
    "claims_about_memory_are_safe": {"may_overlap": lambda self, a, b: a is b},
    "every_dtype_makes_the_round_trip": {"to_numpy": narrowing_to_numpy},
    "elementwise": {"function": function_with("round", lambda x: array_api_strict.floor(x + 0.5))},
    "reductions_and_sorting": {"function": function_with("argmax", array_api_strict.argmin)},
    "products_and_extensions": {"matmul": lambda self, x, y: x @ y.mT},
    "random_bits_are_numpys": {"function": function_with("bitwise_xor", array_api_strict.bitwise_or)},
}


@pytest.mark.parametrize("name", FAULTY_BACKENDS)
def test_a_faulty_backend_fails_the_check_for_its_fault(name, monkeypatch):
    registry.load("strict")
    for method, faulty in FAULTY_BACKENDS[name].items():
        monkeypatch.setattr(StrictBackend, method, faulty)
    assert failures(check for check in backend_checks("strict") if check.__name__ == name) == {name}
