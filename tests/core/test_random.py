import numpy as np
import pytest
from scipy import stats

import xpgrad as xg
from tests.helpers import assert_close, compiled, host
from xpgrad import xp
from xpgrad.core.random import threefry


def block(low, high):
    return np.uint64(low | high << 32)


# The known answers published with Random123 for threefry2x32 with 20 rounds: key, counter, result.
@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry_known_answers(key, counter, expected):
    assert threefry(block(*key), block(*counter)) == block(*expected)


def test_every_draw_is_the_documented_function_of_the_blocks():
    blocks = [int(b) for b in threefry(np.uint64(7), np.arange(60, dtype=np.uint64))]
    generator = xg.random.Generator(7)
    assert generator.bits((2, 5)).ravel().tolist() == blocks[:10]
    assert generator.uniform(10).tolist() == [(b >> 11) / 2**53 for b in blocks[10:20]]
    assert generator.uniform(10, dtype=xp.float32).tolist() == [(b >> 40) / 2**24 for b in blocks[20:30]]
    low, high = -(2**62), 2**62 + 12345
    fractions = [a << 64 | b for a, b in zip(blocks[30:40], blocks[40:50])]
    expected = [low + (fraction * (high - low) >> 128) for fraction in fractions]
    assert generator.integers(10, low=low, high=high).tolist() == expected
    assert generator.permutation(10).tolist() == sorted(range(10), key=blocks[50:].__getitem__)


def draws(generator):
    exact = [
        generator.bits(5),
        generator.uniform((3, 7), low=-2, high=5),
        generator.uniform(19, dtype=xp.float32),
        generator.uniform(),
        generator.integers(33, low=-3, high=10, dtype=xp.int32),
        generator.bernoulli(20, p=0.3),
        generator.permutation(17),
        generator.bits(0),
    ]
    return exact, generator.normal(21, mean=1, std=2)


@pytest.mark.parametrize("transform", [lambda f: f, compiled], ids=["eager", "compiled"])
def test_draws_are_the_same_everywhere(backend, transform):
    reference, generator = xg.random.Generator(3), xg.random.Generator(3)
    draw = transform(lambda: draws(generator))
    for _ in range(2):
        with xg.use_backend(backend):
            exact, normal = draw()
        assert xg.backend_of(exact).name == backend
        expected_exact, expected_normal = draws(reference)
        for found, expected in zip(host(exact), expected_exact, strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)
        assert_close(normal, expected_normal, 1e-12, 1e-13)


def test_distributions():
    generator, count = xg.random.Generator(0), 50_000
    assert stats.kstest(generator.uniform(count), "uniform").pvalue > 0.01
    assert (
        stats.kstest(generator.normal(count, mean=2, std=3, dtype=xp.float32), stats.norm(2, 3).cdf).pvalue
        > 0.01
    )
    assert stats.chisquare(np.bincount(generator.integers(count, high=7))).pvalue > 0.01
    assert stats.binomtest(int(generator.bernoulli(count, p=0.2).sum()), count, 0.2).pvalue > 0.01


def test_a_scan_draws_what_a_python_loop_draws(backend):
    generator, reference = xg.random.Generator(1), xg.random.Generator(1)
    with xg.use_backend(backend):
        _, rows = compiled(lambda: xg.scan(lambda c, _: (c, generator.uniform(3)), None, length=4))()
    assert_close(rows, [reference.uniform(3) for _ in range(4)], 0)
    assert generator.bits() == reference.bits()


def test_every_engine_sees_one_draw_and_leaves_one_state(engine):
    generator, reference = xg.random.Generator(5), xg.random.Generator(5)
    gradient = xg.grad(lambda x: xp.sum(x * generator.uniform(3)), engine=engine)(np.ones(3))
    assert_close(gradient, reference.uniform(3), 1e-8)
    assert generator.bits() == reference.bits()


def test_a_generator_made_inside_a_compiled_function_starts_afresh_on_each_call():
    f = compiled(lambda x: x + xg.random.Generator(2).uniform(3))
    for _ in range(3):
        assert_close(f(np.zeros(3)), xg.random.Generator(2).uniform(3), 0)
    assert f.stats.traces == 1


def test_the_location_and_scale_are_differentiable():
    gradient = xg.grad(lambda s: xp.sum(xg.random.Generator(4).normal(5, mean=s, std=s)))(2.0)
    assert_close(gradient, 5 + np.sum(xg.random.Generator(4).normal(5)))


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, None])
def test_bad_seeds_are_refused(seed):
    with pytest.raises(ValueError, match="seed"):
        xg.random.Generator(seed)


def test_array_parameters_get_a_draw_for_each_element():
    assert_close(xg.random.Generator(0).normal(mean=np.zeros(3)), xg.random.Generator(0).normal(3), 0)
    assert_close(xg.random.Generator(0).uniform(high=np.ones(3)), xg.random.Generator(0).uniform(3), 0)


def test_a_large_draw_is_the_same_stream():
    whole, parts = xg.random.Generator(3).bits((7, 10_000)), xg.random.Generator(3)
    assert np.array_equal(whole, [parts.bits(10_000) for _ in range(7)])
