"""`xp.fft` against NumPy's transforms and against their matrices."""

import numpy as np
import pytest

import xpgrad as xg
from tests.ad.checks import assert_matches
from tests.helpers import assert_close, compiled
from xpgrad import xp


def noise(shape, dtype="complex128"):
    rng = np.random.default_rng(3)
    values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


def input_for(name, shape):
    return noise(shape, "float64" if name in ("rfft", "ihfft", "rfftn") else "complex128")


def linear_gradient(f, x, weights):
    """The gradient of Re <weights, f(x)> for an `f` that is linear over the reals."""
    gradient = np.zeros_like(x)
    for place in np.ndindex(x.shape):
        for unit in (1, 1j) if x.dtype.kind == "c" else (1,):
            probe = np.zeros_like(x)
            probe[place] = unit
            gradient[place] += unit * np.vdot(weights, f(probe)).real
    return gradient


def check(name, x, backend, **options):
    expected = getattr(np.fft, name)(x, **options)
    weights, moved = noise(expected.shape, expected.dtype), xg.to(x, backend)
    found, pullback = xg.vjp(lambda x: getattr(xp.fft, name)(x, **options), moved)
    assert_matches(found, expected, 1e-12, backend)
    gradient = linear_gradient(lambda x: getattr(np.fft, name)(x, **options), x, weights)
    assert_matches(pullback(xg.to(weights, backend))[0], gradient, 1e-12, backend)
    assert_matches(moved, x, 0)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_every_length_on_input_that_is_not_hermitian(name, backend):
    for n, norm in zip((1, 2, 3, 4, 5, 6, 7, None), ("backward", "ortho", "forward") * 3):
        check(name, input_for(name, (4, 2)), backend, n=n, axis=0, norm=norm)


@pytest.mark.parametrize("name", ["fftn", "ifftn", "rfftn", "irfftn"])
def test_axes_in_any_order_and_repeated(name, backend):
    x = input_for(name, (3, 2, 4))
    check(name, x, backend)
    check(name, x, backend, s=(3, -1, 5), axes=(2, -2, 0), norm="ortho")
    check(name, x, backend, s=(1, 1), axes=(0, 2), norm="forward")
    check(name, x, backend, s=(2, 5, -1), axes=(0, 0, 1))


def test_s_alone_names_the_last_axes():
    x = noise((2, 3, 4))
    assert_close(xp.fft.fftn(x, s=np.array([2, 5])), np.fft.fftn(x, s=(2, 5), axes=(1, 2)))


@pytest.mark.parametrize("n", [4, 5])
def test_impossible_imaginary_parts_are_ignored_even_if_nan(n, backend):
    clean = noise((2, 3))
    x = clean.copy()
    x.imag[:, [0, 2] if n == 4 else [0]] = np.nan
    assert_close(xp.fft.irfft(xg.to(x, backend), n=n), np.fft.irfft(clean, n=n))


@pytest.mark.parametrize("name", ["fft", "rfft", "irfft", "fftn", "rfftn", "irfftn"])
def test_broadcast_transposed_and_strided_operands(name, backend):
    x = input_for(name, (4, 6))
    for view in (lambda x: xp.broadcast_to(x[:, :1], (4, 6)), lambda x: x.mT, lambda x: x[::2, ::-2]):
        assert_close(
            getattr(xp.fft, name)(view(xg.to(x, backend))), getattr(np.fft, name)(view(x)), atol=1e-13
        )


@pytest.mark.parametrize("name", ["fft", "rfft", "irfft", "ihfft"])
def test_empty_batches_and_padded_empty_axes(name, backend):
    for shape in ((0, 3), (2, 0)):
        x = input_for(name, shape)
        expected = getattr(np.fft, name)(np.zeros((shape[0], 1), x.dtype), n=4)
        assert_matches(getattr(xp.fft, name)(xg.to(x, backend), n=4), expected, 0, backend)


@pytest.mark.parametrize(
    ("given", "real"),
    [("float16", "float32"), ("float32", "float32"), ("int8", "float64"), (bool, "float64")],
)
def test_precision_follows_the_input(given, real):
    x = np.array([1, 0, 1, 1, 0], given)
    spectrum = np.fft.fft(x.astype(float)).astype(np.result_type(real, np.complex64))
    assert_matches(xp.fft.fft(x), spectrum, 1e-6)
    assert_matches(xp.fft.rfft(x), spectrum[:3], 1e-6)
    assert_matches(xp.fft.hfft(x), np.fft.hfft(x.astype(float)).astype(real), 1e-6)


def test_a_float16_gradient_is_float16():
    gradient = xg.grad(lambda x: xp.sum(xp.abs(xp.fft.fft(x)) ** 2))(np.array([1, 2, 3], "float16"))
    assert_matches(gradient, np.array([6, 12, 18], "float16"), 1e-3)


def test_cropped_samples_are_discarded(exact_engine):
    def energy(x):
        return xp.sum(xp.abs(xp.fft.fft(xp.sqrt(x), n=2)) ** 2)

    assert_close(xg.grad(energy, engine=exact_engine)(np.array([1.0, 4.0, 0.0])), [2, 2, 0])


def test_masks_stop_at_a_transform(exact_engine):
    def first(x):
        return xp.real(xp.fft.rfft(xp.where(x > 0, x * x, 0.0))[0])

    assert_close(compiled(xg.grad(first, engine=exact_engine))(np.array([1.0, -4.0, 3.0])), [2, 0, 6])


def test_the_spacing_of_frequencies_has_a_derivative(backend):
    tangent = xg.jvp(lambda d: xp.fft.fftfreq(5, d=d), *xg.to(([np.array(0.5)], [np.array(1.0)]), backend))[1]
    assert_close(tangent, -np.fft.fftfreq(5) / 0.25)


def test_results_are_new_arrays():
    x = noise((1, 1))
    for result in (xp.fft.fftshift(x), xp.fft.fftn(x, axes=()), xp.fft.fft(x)):
        assert not np.shares_memory(result, x)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: xp.fft.fft(x, n=0), ValueError, "at least 1 point"),
        (lambda x: xp.fft.fft(x, n=-1), ValueError, "at least 1 point"),
        (lambda x: xp.fft.fft(x, n=2.0), TypeError, "integer"),
        (lambda x: xp.fft.irfft(x[:1]), ValueError, "at least 1 point"),
        (lambda x: xp.fft.fft(x, norm="unit"), ValueError, "'ortho'"),
        (lambda x: xp.fft.fft(x, axis=1), IndexError, "out of range"),
        (lambda x: xp.fft.fft(x[0]), IndexError, "out of range"),
        (lambda x: xp.fft.rfft(x + 0j), TypeError, "real numbers"),
        (lambda x: xp.fft.rfftn(x, axes=()), IndexError, "at least one axis"),
        (lambda x: xp.fft.fftn(x, s=(2, 2), axes=(0,)), ValueError, "one for each axis"),
        (lambda x: xp.fft.fftfreq(4, d=0), ValueError, "spacing"),
        (lambda x: xp.fft.fftfreq(4, dtype=xp.int32), TypeError, "floating-point"),
    ],
)
def test_bad_arguments_are_named(call, error, words):
    with pytest.raises(error, match=words) as caught:
        call(np.ones(3))
    assert isinstance(caught.value, xg.XpgradError)
