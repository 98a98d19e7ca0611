"""Programs written for NumPy, run with `xpgrad.numpy` in its place and checked against differences."""

import numpy
import pytest
import scipy.special

import xpgrad as xg
import xpgrad.numpy
from tests.ad.checks import numeric_grad, numeric_jvp
from tests.helpers import assert_close, compiled

OBSERVED = numpy.sin(numpy.arange(12.0)).reshape(6, 2)


def predator_and_prey(np, rates):
    def slope(state):
        prey, hunters = state
        return np.array([rates[0] * prey - rates[1] * prey * hunters, rates[2] * prey * hunters - hunters])

    times = np.linspace(0, 1, 5)
    path = np.empty((len(times), 2))
    path[0] = 1.0, 0.5
    for n, step in enumerate(np.diff(times)):
        k1 = slope(path[n])
        k2 = slope(path[n] + step / 2 * k1)
        path[n + 1] = path[n] + step * k2
    return np.trapezoid(path[:, 0] * path[:, 1], times)


def heated_plate(np, parameters):
    conductivity, edge, source = parameters
    x, y = np.meshgrid(np.linspace(0, 1, 6), np.linspace(0, 1, 5))
    u = np.sin(np.pi * x) * y
    for _ in range(int(np.ceil(5 / 2))):
        new = u.copy()
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        new[1:-1, 1:-1] += 0.1 * conductivity * (around - 4 * u[1:-1, 1:-1])
        new[0], new[:, -1] = edge, new[:, -2]
        new[np.hypot(x - 0.4, y - 0.5) < 0.1] += source**2
        u = new
    return np.mean(np.hypot(*np.gradient(u, 0.25, 0.2)) ** 3)


def kalman_filter(np, parameters):
    transition = np.eye(2)
    transition[0, 1] = parameters[0]
    noise, sensor = np.diag([parameters[1] ** 2, 0.1]), np.exp(parameters[2]) * np.identity(2)
    mean, covariance, total = np.zeros(2), np.eye(2), 0.0
    for reading in np.asarray(OBSERVED)[:3]:
        mean, covariance = transition.dot(mean), transition @ covariance @ transition.T + noise
        surprise, spread = reading - mean, covariance + sensor
        gain = np.dot(covariance, np.linalg.inv(spread))
        total -= 0.5 * (surprise @ np.linalg.solve(spread, surprise) + np.log(np.linalg.det(spread)))
        mean += gain @ surprise
        covariance = (np.eye(2) - gain) @ covariance
    return total


def gaussian_process(np, parameters):
    scale, length, noise = np.exp(parameters)
    inputs, targets = np.array(OBSERVED).T
    kernel = scale * np.exp(-0.5 * np.subtract.outer(inputs, inputs) ** 2 / length**2)
    kernel[np.diag_indices_from(kernel)] += noise
    factor = np.linalg.cholesky(kernel)
    whitened = np.linalg.solve(factor, targets)
    return -0.5 * np.inner(whitened, whitened) - np.log(np.diag(factor)).sum() - 3 * np.log(2 * np.pi)


def robot_arm(np, angles):
    pose = np.eye(3)
    for angle in angles:
        c, s = np.cos(angle), np.sin(angle)
        pose = pose @ np.block([[np.array([[c, -s], [s, c]]), np.array([[c], [s]])], [np.zeros(2), 1]])
    return np.linalg.norm(pose[:2, 2] - [1, 2]) + np.arctan2(pose[1, 0], pose[0, 0])


def spring_network(np, stiffness):
    ends = np.array([[0, 1], [1, 2], [0, 2]])
    matrix = np.zeros((3, 3))
    for k, pair in zip(stiffness, ends):
        matrix[np.ix_(pair, pair)] += k * np.array([[1, -1], [-1, 1]])
    loads = np.zeros(3)
    np.add.at(loads, ends.ravel(), np.repeat(stiffness**2, 2))
    return np.r_[0, np.linalg.solve(matrix[1:, 1:], loads[1:])].max() + np.linalg.eigvalsh(matrix)[-1]


def spectral_wave(np, parameters):
    x = np.arange(8) * 2 * np.pi / 8
    waves = np.fft.fftfreq(8, 1 / 8)
    spectrum = np.fft.fft(np.exp(parameters[0] * np.cos(x)))
    spectrum[np.abs(waves) > 2] = 0
    u = np.fft.ifft(spectrum * np.exp(-1j * parameters[1] * waves)).real
    smooth = np.convolve(np.pad(u, 1, mode="wrap"), np.ones(3) / 3, "valid")
    return np.interp(parameters[2], x, smooth) + np.percentile(u, 80) + scipy.special.erf(u).std()


PROGRAMS = [
    predator_and_prey,
    heated_plate,
    kalman_filter,
    gaussian_process,
    robot_arm,
    spring_network,
    spectral_wave,
]
POINT = numpy.array([0.9, 0.4, 0.6])


def versions(program):
    return lambda x: program(xpgrad.numpy, x), lambda x: program(numpy, x)


@pytest.mark.parametrize("program", PROGRAMS)
def test_gradients_match_differences_of_numpy(program, backend):
    ours, theirs = versions(program)
    point, direction = xg.to((POINT, POINT[::-1]), backend)
    (expected,) = numeric_grad(theirs, POINT)
    found = xg.grad(ours)(point)
    assert xg.backend_of(found) is xg.backend_of(point)
    assert_close(found, expected, rtol=1e-7, atol=1e-9)
    # dpnp is slow, and forward mode asks it for the same ops.
    if backend != "dpnp" or program is spring_network:
        slope = xg.jvp(ours, [point], [direction])[1]
        assert xg.backend_of(slope) is xg.backend_of(point)
        assert_close(slope, expected @ POINT[::-1], rtol=1e-7, atol=1e-9)


@pytest.mark.parametrize("program", PROGRAMS)
def test_compiled_batched_and_second_derivatives(program):
    ours, theirs = versions(program)
    gradient, points = xg.grad(ours), numpy.stack([POINT, 1.1 * POINT])
    expected = [numeric_grad(theirs, x)[0] for x in points]
    jitted = compiled(gradient)
    assert_close(numpy.stack([jitted(x) for x in points]), expected, rtol=1e-7, atol=1e-9)
    assert jitted.stats.traces == 1
    assert_close(xg.vmap(gradient)(points), expected, rtol=1e-7, atol=1e-9)
    (curvature,) = numeric_jvp(gradient, [POINT], [POINT])
    assert_close(xg.jvp(gradient, [POINT], [POINT])[1], curvature, rtol=1e-6, atol=1e-8)


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program_may_be_the_body_of_a_loop(program):
    ours, theirs = versions(program)
    values = xg.scan(lambda carry, x: (carry, ours(x)), numpy.zeros(()), POINT[None])[1]
    assert_close(values, [theirs(POINT)])


@pytest.mark.parametrize("program", PROGRAMS)
def test_outside_transforms_nothing_changes(program):
    ours, theirs = (f(POINT) for f in versions(program))
    assert type(ours) is type(theirs) and ours == theirs
