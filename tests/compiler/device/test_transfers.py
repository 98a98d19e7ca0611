"""Compiled steps stay on the device, and `transfer_guard` and `profile` show what does not."""

import threading
from unittest import mock

import numpy as np
import pytest

import xpgrad as xg
from tests.compiler import plans
from tests.helpers import assert_close, compiled, host
from xpgrad import nn, xp
from xpgrad.compiler.device import runtime
from xpgrad.compiler.device.ir import walk
from xpgrad.errors import TransferError
from xpgrad.nn import functional as F
from xpgrad.nn import optim


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.conv, self.norm = nn.Embedding(9, 4), nn.Conv1d(4, 4, 3), nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 3)

    def forward(self, tokens):
        x = F.max_pool1d(F.relu(self.norm(self.conv(self.embedding(tokens).mT))), 2).mT
        x = xg.checkpoint(lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True))(x)
        x, _ = xg.scan(lambda h, row: (F.dropout(h + row, 0.25), None), x[:, 0], xp.moveaxis(x, 1, 0))
        return self.head(x)


def trained(backend, around_steps):
    xg.seed(0)
    model, optimiser = xg.to(Model(), backend), optim.AdamW(lr=0.01)
    rng = np.random.default_rng(0)
    data = xg.to((rng.integers(0, 9, (6, 8)), rng.integers(0, 3, 6)), backend)

    @compiled
    def step(tokens, labels):
        loss, grads = xg.value_and_grad(lambda m: F.cross_entropy(m(tokens), labels))(model)
        optimiser.update(model, optim.clip_grad_norm(grads, 0.5)[0])
        return loss

    losses = []
    with around_steps():
        for number in range(4):
            optimiser.lr = 0.01 / (1 + number)
            losses.append(step(*data))
    return host(losses)


def test_a_training_step_makes_no_transfer_and_needs_no_float64(device):
    functions, kernels = [], runtime.Runtime.kernels
    with (
        plans.forgetting(),
        mock.patch.object(runtime.Runtime, "kernels", lambda r, f: functions.extend(f) or kernels(r, f)),
    ):
        losses = trained(device, xg.transfer_guard)
    assert_close(losses, trained("numpy", xg.transfer_guard), rtol=1e-4)
    dtypes = {reg.dtype.name for f in functions for step in walk(f.body) for reg in step.args}
    assert "float32" in dtypes and "float64" not in dtypes


def test_a_guard_names_its_line(device):
    def f(x):
        return x + 1 if xp.sum(x) > 0 else x

    x = xg.to(np.ones(3), device)
    jitted = xg.jit(f)
    jitted(x)
    with xg.transfer_guard(), pytest.raises(TransferError, match=r"to the host.*xp.where") as caught:
        jitted(x)
    assert caught.value.where == f"{__file__}:{f.__code__.co_firstlineno + 1}"
    assert_close(jitted(x), [2, 2, 2])


IMPLICIT = {
    "callback": xg.jit(lambda x: xg.callback(np.sin, x, out_like=x)),
    "while_loop": xg.jit(lambda x: xg.while_loop(lambda x: x[0] < 9, lambda x: x * 2, x)),
    "the same loop elsewhere": xg.jit(lambda x: xg.while_loop(lambda x: x[0] < 9, lambda x: x * 2, x)),
    "cond": xg.jit(lambda x: xg.cond(x[0] > 0, xp.sin, xp.cos, x)),
    "float": lambda x: float(x[0]),
    "mask": lambda x: x[x > 0],
    "write through a mask": lambda x: xp.zeros_like(x).__setitem__(x > 0, x),
    "text": lambda x: str(x),
    "upload": lambda x: xp.asarray([1.0, 2.0], device=x.device),
    "eager index check": lambda x: xp.take(x, xp.astype(x, xp.int64)),
    "branch under grad": xg.grad(lambda x: xp.sum(x) if x[0] > 0 else x[0]),
}


@pytest.mark.parametrize("name", IMPLICIT)
def test_an_implicit_transfer_is_refused_at_its_line(device, name):
    x = xg.to(np.ones(3), device)
    with pytest.raises(TransferError) as caught, xg.transfer_guard():
        IMPLICIT[name](x)
    file, _, number = caught.value.where.rpartition(":")
    with open(file) as lines:
        assert f'"{name}"' in lines.readlines()[int(number) - 1]
    IMPLICIT[name](x)


def test_explicit_moves_other_threads_and_numpy_are_allowed(device, tmp_path):
    found = []
    with xg.transfer_guard():
        x = xg.to(np.arange(4.0), device)
        xg.save(tmp_path / "x.safetensors", x)
        found += xg.load(tmp_path / "x.safetensors", like=x), *nn.data.DataLoader(x, 4, backend=device)
        found.append(xp.where(x >= 0, x, 7.0))
        xg.synchronize()
        (other := threading.Thread(target=lambda: found.append(np.arange(float(x[3]) + 1)))).start()
        other.join()
        assert xg.jit(lambda x: x if x[0] == 0 else -x)(np.arange(4.0))[3] == 3
        assert_close(host(found), np.tile(np.arange(4.0), (4, 1)))


def test_dpnp_is_left_as_it_was(device):
    kind = type(xg.to(np.ones(1), device))
    before = dict(vars(kind))
    with xg.transfer_guard(), xg.transfer_guard():
        pass
    assert dict(vars(kind)) == before


def test_profile_counts_launches_and_transfers(device):
    def f(x):
        y, _ = xg.scan(lambda c, _: (xp.sin(c), None), x, None, length=5)
        return xg.callback(np.cos, y, out_like=y)

    x, jitted = xg.to(np.ones(100), device), xg.jit(f)
    jitted(x)
    found = xg.profile(jitted, x)
    where = f"{__file__}:{f.__code__.co_firstlineno + 2}"
    moves = [(own.kind, own.bytes, own.where) for own in found.transfers]
    assert moves == [("to the host", 800, where), ("to the device", 800, where)]
    assert [kernel.calls for kernel in found.kernels if "sin" in kernel.ops] == [5]
    assert found.launches == sum(kernel.calls for kernel in found.kernels) == 7
    assert "Device launches: 7. Host transfers: 2.\n  1 x 800 B to the host, at test_transfers.py" in str(
        found
    )
    assert "2 kernels (" in jitted.explain(x)
