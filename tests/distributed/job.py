"""A training script for `mpiexec`: `job.py SCENARIO BACKEND FOLDER`."""

import os
import signal
import sys
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import xpgrad as xg
from xpgrad import distributed as dist
from xpgrad import nn, xp
from xpgrad.nn import functional as F
from xpgrad.nn import optim

# Batches of 8 leave one example over, so that some ranks have none.
EXAMPLES, BATCH = 25, 8


def data():
    rng = np.random.default_rng(0)
    return rng.normal(size=(EXAMPLES, 4)), rng.integers(0, 3, EXAMPLES)


def new_model(backend, width=5):
    return xg.to(nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 3)).double(), backend)


def loss_and_gradients(model, x, y):
    return xg.value_and_grad(lambda m: F.cross_entropy(m(x), y))(model)


def train(backend, folder, steps, wrap=xg.jit, resume=None, buffers="auto"):
    xg.seed(dist.rank())  # So that every rank starts with another model.
    model, optimiser = new_model(backend), optim.Adam(lr=0.05)
    loader = dist.ShardedLoader(data(), BATCH, shuffle=True, backend=backend)
    state = {"model": model, "optimiser": optimiser, "loader": loader}
    dist.load(resume, like=state) if resume else dist.broadcast(model)

    @wrap
    def step(x, y, weight):
        loss, gradients = dist.average(loss_and_gradients(model, x, y), weight, buffers=buffers)
        optimiser.update(model, gradients)
        return loss

    batches = (batch for _ in range(steps) for batch in loader)
    losses = [step(*batch, weight) for _, (batch, weight) in zip(range(steps), batches)]
    dist.save(folder / "state.safetensors", state)
    return {"losses": losses, "weights": model.state_dict()}


def caught(f, *args, **options):
    try:
        f(*args, **options)
    except xg.XpgradError as error:
        return f"{type(error).__name__}: {error.message}"


def oddities(backend, folder):
    rank, x = dist.rank(), xg.to(np.full(3, dist.rank() + 1.0), backend)

    @xg.jit
    def branching(x):
        return dist.average(x * 2 if x[0] > 1 else x, 1)

    mixed = {
        "half": xp.astype(x, xp.float16),
        "count": rank,
        "none": x[:0],
        "z": x * 1j,
        "big": xp.tile(x, (9,)),
    }
    with (
        warnings.catch_warnings(record=True) as warned,
        mock.patch("xpgrad.distributed.averaging._BUCKET_BYTES", 30),
    ):
        found = {"branching": branching(x), "mixed": xg.jit(dist.average)(mixed, 1)}
    twice = (lambda f: f) if rank else xg.jit
    return found | {
        "warning": str(warned[0].message),
        "twice": twice(lambda x: (dist.average(x, 1), dist.average(x, 1), dist.average(xp.ones(2), 1))[:2])(
            x
        ),
        "in a loop": xg.jit(
            lambda x: xg.scan(lambda c, _: (dist.average(c, 1) * x, None), x, None, length=2)[0]
        )(x),
        "nan": dist.average(x * (np.nan if rank else 1), float(not rank)),
        "draw": xg.random.default_generator.bits(),
        "shapes": caught(dist.broadcast, new_model(backend, 5 + rank)),
        "gradients": caught(dist.average, {"w": x[: 3 - rank]}, 1),
        "calls": caught(dist.barrier) if rank else caught(dist.average, x, 1),
        "datasets": caught(dist.ShardedLoader, np.ones(9 + rank), 2),
        "weights": caught(dist.average, x, 0),
        "save": caught(dist.save, folder / "nowhere" / "x.safetensors", x),
        "route": caught(dist.average, xg.to(x, "strict"), 1),
    }


def main(scenario, backend, folder):
    folder, last = Path(folder), dist.rank() == dist.size() - 1
    if scenario in ("raise", "kill", "exit"):
        dist.barrier()
        if last and scenario == "raise":
            raise ZeroDivisionError("only on the last rank")
        if last:
            os.kill(os.getpid(), signal.SIGKILL) if scenario == "kill" else sys.exit(0)
        dist.average(np.ones(3), 1)
    elif scenario == "resume":
        found = {"resumed": train(backend, folder, 4, resume=folder / "state.safetensors")}
    else:
        found = {
            "eager": train(backend, folder, 6, lambda f: f, buffers="host"),
            "compiled": train(backend, folder, 6),
        }
        found |= oddities(backend, folder) if dist.size() == 2 else {}
    xg.save(folder / f"{scenario} {dist.rank()}.safetensors", found)


if __name__ == "__main__":
    main(*sys.argv[1:])
