"""The CNN example's step on one single-threaded rank and on two: ``python -m benchmarks.ranks``."""

import json
import os
import shutil
import subprocess
import sys
from statistics import median
from time import perf_counter

import numpy as np

from benchmarks.isolation import ROOT, THREAD_VARIABLES

GLOBAL_BATCH, STEPS, ROUNDS, TARGET = 256, 30, 5, 1.6


def work() -> None:
    import xpgrad as xg
    from examples.mnist_cnn import CNN
    from xpgrad import distributed as dist
    from xpgrad.nn import functional as F
    from xpgrad.nn import optim

    rng = np.random.default_rng(0)
    data = (
        rng.random((GLOBAL_BATCH * STEPS, 1, 28, 28), np.float32),
        rng.integers(0, 10, GLOBAL_BATCH * STEPS),
    )
    model, optimiser = dist.broadcast(CNN()), optim.AdamW()
    loader = dist.ShardedLoader(data, GLOBAL_BATCH, shuffle=True)

    @xg.jit
    def step(images: np.ndarray, labels: np.ndarray, weight: np.float64) -> None:
        gradients = xg.grad(lambda m: F.cross_entropy(m(images), labels))(model)
        optimiser.update(model, dist.average(gradients, weight))

    seconds = []
    for _ in range(3):  # The first epoch compiles.
        start = perf_counter()
        for batch, weight in loader:
            step(*batch, weight)
        seconds.append((perf_counter() - start) / STEPS)
    assert step.stats.eager_calls == 0
    if dist.rank() == 0:
        print(json.dumps(seconds[1:]))


def main() -> int:
    mpiexec = shutil.which(
        "mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    )
    if mpiexec is None:
        sys.exit("There is no mpiexec. `pip install mpi4py mpich` gives one.")
    times: dict[int, list[float]] = {1: [], 2: []}
    # They take turns, so that a slow spell falls on both.
    for ranks in list(times) * ROUNDS:
        command = [mpiexec, "-n", str(ranks), sys.executable, "-m", "benchmarks.ranks", "work"]
        environment = os.environ | dict.fromkeys(THREAD_VARIABLES, "1")
        times[ranks] += json.loads(subprocess.check_output(command, cwd=ROOT, env=environment))
    one, two = map(median, times.values())
    print(f"A step of {GLOBAL_BATCH} examples: {one * 1e3:.1f} ms on one rank, {two * 1e3:.1f} ms on two.")
    print(
        f"Two are {one / two:.2f} times as fast: {'met' if one / two >= TARGET else 'MISSED'} (at least "
        f"{TARGET})."
    )
    return int(one / two < TARGET)


if __name__ == "__main__":
    sys.exit(work() if sys.argv[1:] == ["work"] else main())
