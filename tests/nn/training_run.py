"""A program that trains from its checkpoint, if there is one, and can have itself killed.

Arguments: the checkpoint, "eager" or "compiled", and "step:N", "write:N", "rename:N" or "never:0".
"""

import os
import signal
import sys

import numpy as np
import safetensors.numpy

import xpgrad as xg
from xpgrad import nn
from xpgrad.nn import functional as F
from xpgrad.nn import optim
from xpgrad.nn.data import DataLoader

EPOCHS = 4


def train(path, mode, after_step=lambda step: None):
    rng = np.random.default_rng(0)
    data = rng.normal(size=(40, 4)).astype(np.float32), rng.integers(3, size=40)
    # A resumed run is not seeded: all that it needs must come from the file.
    if not os.path.exists(path):
        xg.seed(1)
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Dropout(0.3), nn.Linear(8, 3))
    optimiser = optim.Adam(lr=0.05)
    each_step = optim.lr_scheduler.CosineAnnealingLR(optimiser, 25)
    each_epoch = optim.lr_scheduler.ExponentialLR(optimiser, 0.8)
    loader = DataLoader(data, 8, shuffle=True, prefetch=2)
    run = {"model": model, "optimiser": optimiser, "schedules": [each_step, each_epoch], "loader": loader}
    run["losses"] = []
    if os.path.exists(path):
        run = xg.load(path, like=run)

    def step(x, y):
        loss, gradients = xg.value_and_grad(lambda m: F.cross_entropy(m(x), y))(model)
        optimiser.update(model, optim.clip_grad_norm(gradients, 1.0)[0])
        each_step.step()
        return loss

    step = xg.jit(step) if mode == "compiled" else step
    for _ in range(loader.epoch, EPOCHS):
        for x, y in loader:
            run["losses"].append(float(step(x, y)))
            after_step(len(run["losses"]))
            if len(run["losses"]) % 2 == 0:
                xg.save(path, run)
        each_epoch.step()
    xg.save(path, run)


def die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def die_half_way(tensors, draft, metadata):
    data = safetensors.numpy.save(tensors, metadata)
    with open(draft, "wb", buffering=0) as stream:
        stream.write(data[: len(data) // 2])
        die()


def fault(kind, when):
    def after_step(step):
        if step == int(when) and kind == "step":
            die()
        elif step == int(when) and kind == "write":
            safetensors.numpy.save_file = die_half_way
        elif step == int(when):
            os.replace = die

    return after_step


if __name__ == "__main__":
    train(*sys.argv[1:3], fault(*sys.argv[3].split(":")))
