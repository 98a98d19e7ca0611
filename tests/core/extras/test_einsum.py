"""`einsum` against NumPy's unoptimised loop."""

import string

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import assert_matches
from tests.helpers import assert_close, with_peak_bytes
from xpgrad import xp
from xpgrad.core import primitives as ops


def random_call(rng):
    """Subscripts and operands with repeats, ellipses, and axes of size 0 and 1 that broadcast."""
    sizes = dict(zip("abcXY", rng.choice([2, 3, 2, 3, 2, 3, 1, 0], 5)))
    dtype = rng.choice(["float64", "complex128", "int8", "int64", "bool"])
    terms, operands = [], []
    for _ in range(rng.integers(1, 6)):
        own = {letter: 1 if rng.random() < 0.1 else size for letter, size in sizes.items()}
        letters = list(rng.choice(list(sizes), rng.integers(4)))
        shape = [own[letter] for letter in letters]
        if rng.random() < 0.3:
            place = rng.integers(len(letters) + 1)
            letters.insert(place, "...")
            shape[place:place] = [(), (3,), (2, 1), (2, 3), (1,)][rng.integers(5)]
        terms.append(" ".join(letters))
        values = rng.integers(-9, 9, shape) + (
            1j * rng.integers(3, size=shape) if dtype == "complex128" else 0
        )
        operands.append(np.asarray(values > 2 if dtype == "bool" else values, dtype))
    text = ",".join(terms)
    if rng.random() < 0.7:
        kept = [letter for letter in sizes if letter in text and rng.random() < 0.5]
        text += " -> " + "".join(rng.permutation([*kept, "..."]))
    return text, operands


def test_random_subscripts_give_numpys_result(backend):
    rng = np.random.default_rng(0)
    for number in range(600 if backend == "numpy" else 60):
        text, operands = random_call(rng)
        found = xg.einsum(text, *xg.to(operands, backend), optimize=[True, False, "greedy"][number % 3])
        assert_matches(found, np.einsum(text, *operands), 0, backend)


def test_the_sublist_form_and_explicit_paths():
    a, b, c = (np.arange(6.0).reshape(shape) for shape in ((2, 3), (3, 2), (2, 3)))
    assert_close(xg.einsum(a, [7, 1], b, [1, 0]), (a @ b).T)
    assert_close(xg.einsum(a, [..., 100], b, np.array([100, 0]), [0, ...]), (a @ b).T)
    for path in (np.einsum_path("ij,jk,kl", a, b, c)[0], ["einsum_path", (0, 1, 2)], ("greedy", 10)):
        assert_close(xg.einsum("ij,jk,kl", a, b, c, optimize=path), a @ b @ c)


def test_numbers_lists_and_mixed_dtypes():
    assert_matches(xg.einsum(",i->i", 2.0, np.ones(2, "float32")), np.full(2, 2, "float32"), 0)
    assert_matches(xg.einsum("i,i", [1, 2], np.array([0.5, 1j])), np.complex128(0.5 + 2j), 0)
    assert_matches(xg.einsum("", 3), np.int64(3), 0)
    large, small = np.full(4, 6e4, "float16"), np.full(1, 0.125, "float16")
    assert_matches(xg.einsum("i,j->", large, small), np.float16(3e4), 0)


def test_more_labels_than_letters():
    matrices = [part for k in range(60) for part in (np.array([[1.0, 1], [0, 1]]), [k, k + 1])]
    assert_close(xg.einsum(*matrices), [[1, 60], [0, 1]])
    every = string.ascii_letters
    assert xg.einsum(f"{every}...,{every}...->...", *[np.ones((1,) * 52 + (2,))] * 2).tolist() == [1, 1]


def products_made(monkeypatch, text, *shapes):
    """The number of multiplications in each matrix product."""
    made, impl = [], ops.matmul.impl
    monkeypatch.setattr(
        ops.matmul, "impl", lambda backend, x, y: (made.append(x.size * y.shape[-1]), impl(backend, x, y))[1]
    )
    xg.einsum(text, *map(np.ones, shapes))
    return made


def test_a_chain_starts_from_its_vector(monkeypatch):
    assert products_made(monkeypatch, "ij,jk,kl,l", *[(30, 30)] * 3, (30,)) == [900] * 3


def test_a_product_may_outgrow_every_operand(monkeypatch):
    # A ring of three: any pair has 6**4 elements, and an operand has 6**3.
    assert products_made(monkeypatch, "aij,bjk,cki->abc", *[(6, 6, 6)] * 3) == [6**5] * 2


def test_no_outer_product_is_formed():
    x = np.ones(20_000)
    gradient, peak = with_peak_bytes(xg.grad(lambda x: xg.einsum("i,j,i,j", x, x, x, x)), x)
    assert_close(gradient, np.full(20_000, 80_000.0))
    assert peak < 2e7


def test_elements_off_a_diagonal_are_discarded(exact_engine):
    gradient = xg.grad(lambda x: xg.einsum("ii", xp.sqrt(x)), engine=exact_engine)(np.diag([1.0, 4.0]))
    assert_close(gradient, np.diag([0.5, 0.25]))


def test_a_rearranged_handle_is_a_view_as_in_numpy():
    def f(einsum, x):
        y = x * 1
        turned = einsum("ij->ji", y)
        einsum("ii->i", y)[...] *= 10
        return turned

    x = np.arange(4.0).reshape(2, 2)
    assert_close(xg.jvp(lambda x: f(xg.einsum, x), [x], [x])[1], f(np.einsum, x))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["ij"], "at least one operand"),
        (["ij,jk", (2, 3)], "name 2 operands"),
        (["ijk", (2, 3)], "3 subscripts"),
        (["i", (2, 3)], "1 subscripts"),
        (["ij,jk", (2, 3), (2, 3)], "'j' has size 2 in operand 1 and 3"),
        (["...,...", (2,), (3,)], "'...' has size 3"),
        (["ii", (1, 3)], "repeats the subscript 'i'"),
        (["ij->k", (2, 3)], "'k' is in no operand"),
        (["ij->ii", (2, 3)], "'i' is repeated"),
        (["...j->j", (2, 3)], "output needs"),
        (["...i...", (2, 3)], "more than one"),
        (["i..j", (2, 3)], "not a subscript"),
        (["ij->i->j", (2, 3)], "not a subscript"),
        (["i{}", (2, 3)], "not a subscript"),
        ([(2, 3), [0, -1]], "negative"),
        ([(2, 3), "ij"], "list of integers"),
    ],
)
def test_bad_subscripts_are_named(arguments, words):
    with pytest.raises(xg.XpgradError, match=words):
        xg.einsum(*[np.ones(part) if type(part) is tuple else part for part in arguments])


@pytest.mark.parametrize("optimize", ["best", ["einsum_path", (0, 2)], ["einsum_path"]])
def test_a_bad_order_is_refused(optimize):
    with pytest.raises(ValueError, match="einsum"):
        xg.einsum("i,i", np.ones(2), np.ones(2), optimize=optimize)
