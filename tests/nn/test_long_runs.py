"""A run survives being killed, and does not grow."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

import pytest

import xpgrad as xg
from tests.nn import training_run
from xpgrad import nn, xp
from xpgrad.nn import functional as F
from xpgrad.nn import optim
from xpgrad.nn.data import DataLoader, Ragged


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs SIGKILL")
@pytest.mark.parametrize(
    ("mode", "faults"),
    # The second kill leaves the checkpoint of step 10, which is the last of an epoch.
    [("eager", ["step:5", "write:12", "rename:16"]), ("compiled", ["write:8"])],
)
def test_a_killed_run_ends_as_an_unbroken_one(tmp_path, mode, faults):
    (tmp_path / "broken").mkdir()
    path, unbroken = tmp_path / "broken" / "run", tmp_path / "unbroken"
    training_run.train(unbroken, mode)
    for fault in faults:
        done = subprocess.run([sys.executable, training_run.__file__, path, mode, fault], timeout=300)
        assert done.returncode == -signal.SIGKILL
        assert len(xg.load(path)["losses"]) == (int(fault.partition(":")[2]) - 1) // 2 * 2
    assert len(os.listdir(path.parent)) == 2
    xg.seed(2)
    training_run.train(path, mode)
    assert len(xg.load(path)["losses"]) == 20
    assert path.read_bytes() == unbroken.read_bytes()
    assert os.listdir(path.parent) == ["run"]


class Tagger(nn.Module):
    def __init__(self):
        self.embedding, self.lstm = nn.Embedding(5, 2), nn.LSTM(2, 3, batch_first=True)
        self.head = nn.Sequential(nn.Dropout(0.1), nn.Linear(3, 5))

    def forward(self, batch):
        states, _ = self.lstm(self.embedding(batch.values), lengths=batch.lengths)
        return F.cross_entropy(xp.reshape(self.head(states), (-1, 5)), xp.reshape(batch.values, (-1,)))


def training_step():
    model, optimiser = Tagger(), optim.AdamW()
    schedule = optim.lr_scheduler.ExponentialLR(optimiser, 0.999)

    def step(batch):
        optimiser.update(model, optim.clip_grad_norm(xg.grad(lambda m: m(batch))(model), 1.0)[0])
        schedule.step()

    return step


def live_blocks():
    # Collecting also empties Python's free lists. Its cache of attributes holds up to 4,096 names.
    garbage = gc.collect()
    getattr(sys, "_clear_internal_caches", sys._clear_type_cache)()
    return sys.getallocatedblocks(), garbage


def growth(step, warm_up, lengths):
    """How many objects one step for each length leaves behind. None may wait for the collector."""

    def train(lengths):
        for batch in DataLoader(Ragged([[1] * length for length in lengths]), shuffle=True, prefetch=1):
            step(batch)

    # Twice: the imports of the first run empty the caches of `isinstance`.
    train(warm_up)
    train(warm_up)
    gc.disable()
    try:
        before, _ = live_blocks()
        train(lengths)
        after, garbage = live_blocks()
    finally:
        gc.enable()
    assert garbage == 0
    return after - before


def eager_over_new_lengths():
    return growth(training_step(), [1, 2], range(3, 33))


def compiled_over_2000_steps_and_past_the_last_variant():
    step = xg.jit(training_step())
    warnings.simplefilter("ignore", xg.EagerFallbackWarning)
    with mock.patch("xpgrad.compiler.jit.MOST_VARIANTS", 2):
        for batch in DataLoader(Ragged([[1], [1, 1]])):
            step(batch)
        found = growth(step, [1, 2, 3], [1, 2] * 985 + list(range(4, 34)))
    assert step.stats.eager_calls == 32
    return found


def traced_again_and_again():
    step = training_step()
    return growth(lambda batch: xg.jit(lambda b: step(b))(batch), [2] * 2, [2] * 4)


@pytest.mark.parametrize(
    "run",
    [eager_over_new_lengths, compiled_over_2000_steps_and_past_the_last_variant, traced_again_and_again],
)
def test_memory_is_flat(run):
    # The counts are of the whole process, so other tests' threads and garbage must not be in it.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        assert fresh.submit(run).result() < 15
