"""`xpgrad demo`: train a classifier with a compiled step, then check its gradient everywhere."""

from __future__ import annotations

import statistics
import time
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

from xpgrad.ad.operators import value_and_grad
from xpgrad.backends.selection import get_backend, synchronize, use_backend
from xpgrad.compiler.jit import jit
from xpgrad.core import random, xp
from xpgrad.core.transfer import to
from xpgrad.errors import BackendUnavailableError
from xpgrad.nn import Linear, Module, ReLU, Sequential, optim
from xpgrad.nn import functional as F
from xpgrad.testing import GradientCheckError, Report, check_grads

_BATCH = 64
_HELD_OUT = 0.2


def _digits() -> tuple[Any, Any]:
    try:
        from sklearn.datasets import load_digits
    except ImportError as error:
        raise BackendUnavailableError(
            "The demo takes its data from scikit-learn. Install the 'demo' extra, "
            "or `pip install scikit-learn`."
        ) from error
    images, labels = load_digits(return_X_y=True)
    return (images / 8 - 1).astype(np.float32), labels.astype(np.int32)


def _loss(model: Module, images: Any, labels: Any) -> Any:
    return F.cross_entropy(model(images), labels)


def _train(model: Module, images: Any, labels: Any, epochs: int, console: Console) -> str:
    """Train in place, and describe the step."""
    optimiser = optim.Adam(lr=1e-2)

    @jit
    def step(x: Any, y: Any) -> Any:
        loss, gradients = value_and_grad(_loss)(model, x, y)
        optimiser.update(model, gradients)
        return loss

    seconds, count = [], images.shape[0]
    columns = TextColumn("Training"), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=console) as progress:
        task = progress.add_task("epochs", total=epochs)
        for epoch in range(epochs):
            optimiser.lr = 1e-2 * (1 - epoch / epochs)
            order = random.default_generator.permutation(count)
            for first in range(0, count - _BATCH + 1, _BATCH):
                batch = [xp.take(data, order[first : first + _BATCH], axis=0) for data in (images, labels)]
                start = time.perf_counter()
                loss = step(*batch)
                synchronize()
                seconds.append(time.perf_counter() - start)
            progress.update(task, advance=1, description=f"epochs, loss {float(loss):.4f}")
    how = f"{step.stats.kernels} generated kernels" if step.stats.kernels else "the traced graph, replayed"
    return (
        f"{1e3 * statistics.median(seconds):.3f} ms ({how}; first call {seconds[0]:.2f} s, "
        f"{step.stats.eager_calls} eager calls)"
    )


def _show(report: Report, console: Console) -> None:
    header, *rows = report._rows()
    table = Table(*header)
    for row in rows:
        table.add_row(*row)
    console.print("Gradient of the loss, against float64 finite differences (relative error):")
    console.print(table)
    for note in report._notes():
        console.print(note)


def run_demo(backend: str | None, epochs: int, seed: int) -> int:
    console = Console(markup=False, highlight=False, soft_wrap=True)
    with use_backend(get_backend() if backend is None else backend) as chosen:
        random.seed(seed)
        images, labels = _digits()
        order = to(random.default_generator.permutation(len(labels)), "numpy")
        held_out, training = np.split(order, [round(_HELD_OUT * len(order))])
        console.print(
            f"Handwritten digits on {chosen}: {len(training)} to train on, {len(held_out)} held out"
        )
        model = Sequential(Linear(64, 256), ReLU(), Linear(256, 10))
        step = _train(model, to(images[training], chosen), to(labels[training], chosen), epochs, console)
        guesses = to(xp.argmax(model(to(images[held_out], chosen)), axis=1), "numpy")
    console.print(f"Held-out accuracy: {np.mean(guesses == labels[held_out]):.1%}")
    console.print(f"Step time: {step}")
    try:
        # Held-out images, on which the trained model still has a gradient to speak of.
        report = check_grads(_loss, model, images[held_out], labels[held_out])
    except GradientCheckError as error:
        report = error.report
    _show(report, console)
    return 0 if report.passed else 1
