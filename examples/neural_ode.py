"""Learn a system's equations of motion from short, noisy paths, by differentiating an ODE solver.

The paths are generated: spirals onto a limit cycle, r' = r (1 - r^2) / 2 and angle' = 1. The model is judged
on new paths that are ten times as long. Run with `python examples/neural_ode.py`; it needs Matplotlib.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import xpgrad as xg
from xpgrad import nn, xp
from xpgrad.nn import functional as F
from xpgrad.nn import optim

SHORT, LONG = np.linspace(0, 1, 6, dtype=np.float32), np.linspace(0, 10, 101, dtype=np.float32)


class NeuralODE(nn.Module):
    """From starts of shape (N, dimensions) to the states at `times[1:]`, one Runge-Kutta step apart."""

    def __init__(self, dimensions=2, width=32):
        self.field = nn.Sequential(
            nn.Linear(dimensions, width),
            nn.Tanh(),
            nn.Linear(width, width),
            nn.Tanh(),
            nn.Linear(width, dimensions),
        )

    def forward(self, starts, times):
        def step(y, h):
            k1 = self.field(y)
            k2 = self.field(y + h / 2 * k1)
            k3 = self.field(y + h / 2 * k2)
            k4 = self.field(y + h * k3)
            y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
            return y, y

        return xg.scan(step, starts, xp.diff(times))[1]


def true_paths(radii, angles, times):
    """The exact solution, of shape (times, paths, 2)."""
    radii = 1 / np.sqrt(1 + (radii**-2 - 1) * np.exp(-times[:, None]))
    angles = angles + times[:, None]
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=2, dtype=np.float32)


def observe(count, random):
    paths = true_paths(random.uniform(0.1, 2, count), random.uniform(0, 2 * np.pi, count), SHORT)
    return paths + random.normal(0, 0.01, paths.shape).astype(np.float32)


def misfit(model, paths, times):
    return F.mse_loss(model(paths[0, ...], times), paths[1:, ...])


def train(model, paths, steps):
    optimiser = optim.Adam(lr=0.03, betas=(0.9, 0.99))
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)

    @xg.jit
    def step(paths, times):
        loss, gradients = xg.value_and_grad(misfit)(model, paths, times)
        optimiser.update(model, gradients)
        schedule.step()
        return loss

    for number in range(1, steps + 1):
        loss = step(paths, xp.asarray(SHORT))
        if number % 250 == 0:
            print(f"step {number}: loss {float(loss):.1e}")


def plot(truth, predicted, path):
    figure = Figure(figsize=(6, 6), layout="constrained")
    axes = figure.subplots()
    true_lines = axes.plot(*truth.transpose(2, 0, 1), color="silver", linewidth=4)
    learnt_lines = axes.plot(*predicted.transpose(2, 0, 1), color="C0", linewidth=1)
    axes.legend([true_lines[0], learnt_lines[0]], ["true", "learnt"])
    axes.set(title="Paths from new starts", xlabel="x", ylabel="y", aspect="equal")
    figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--backend", default=xg.get_backend(), help="numpy, cupy, dpnp, ...")
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--paths", type=int, default=256, help="how many to train on")
    parser.add_argument("--width", type=int, default=32, help="units in each hidden layer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, help="a folder for the results; by default a temporary one")
    args = parser.parse_args(argv)
    output = args.output or Path(tempfile.mkdtemp(prefix="neural_ode-"))
    output.mkdir(parents=True, exist_ok=True)

    truth = true_paths(np.array([0.3, 1.8] * 3), np.arange(6) * np.pi / 3, LONG)
    with xg.use_backend(args.backend):
        xg.seed(args.seed)
        model = NeuralODE(width=args.width)
        train(model, xp.asarray(observe(args.paths, np.random.default_rng(args.seed))), args.steps)
        predicted = xg.to(model(xp.asarray(truth[0]), xp.asarray(LONG)), "numpy")
    print(f"mean distance from the true paths {np.linalg.norm(predicted - truth[1:], axis=2).mean():.4f}")
    plot(truth, np.concatenate([truth[:1], predicted]), output / "paths.png")
    xg.save(output / "ode.safetensors", model)
    print(f"Wrote paths.png and ode.safetensors to {output}")


if __name__ == "__main__":
    main()
