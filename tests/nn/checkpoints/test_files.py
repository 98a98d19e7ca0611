"""The format, damaged and foreign files, and atomic writes."""

import json
import os
import pickle
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

import xpgrad as xg
from xpgrad import nn
from xpgrad.nn import optim
from xpgrad.nn.data import DataLoader


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.safetensors"


def write_by_the_manual(path, tensors, tree, version=1):
    content = {
        "tree": tree,
        "tensors": {name: zlib.crc32(array.tobytes()) for name, array in tensors.items()},
    }
    checksum = zlib.crc32(json.dumps(content, separators=(",", ":")).encode())
    safetensors.numpy.save_file(
        tensors, path, {"xpgrad": json.dumps({"version": version, **content, "crc32": checksum})}
    )


def pairs(**entries):
    return {"dict": [list(entry) for entry in entries.items()]}


def test_version_1_is_read_for_good(path):
    """No later release may need a change to this test."""
    tensors = {
        "w": np.array([[2]], np.float32),
        "n": np.array(1),
        "m": np.ones((1, 1)),
        "v": np.full((1, 1), 16.0),
    }
    rates = {"lr": 0.5, "initial_lr": 1.0}
    options = {
        "betas": {"tuple": [0.5, 0.5]},
        "eps": 0.0,
        "weight_decay": 0.0,
        "amsgrad": False,
        "maximize": False,
    }
    moments = pairs(step={"scalar": "n"}, exp_avg={"array": "m"}, exp_avg_sq={"array": "v"})
    groups = {"list": [pairs(**rates, **options, params={"list": []})]}
    position = {"epoch": 1, "order": 1, "batch": 1, "next_order": 2, "seed": 7}
    settings = {"examples": 6, "batch_size": 2, "drop_last": False, "shuffle": True, "buckets": None}
    states = [
        pairs(weight={"array": "w"}),
        pairs(kind="Adam", state=pairs(weight=moments), param_groups=groups),
        pairs(kind="StepLR", last_epoch=3, param_groups={"list": [pairs(**rates)]}),
        pairs(kind="DataLoader", **position, **settings),
    ]
    write_by_the_manual(path, tensors, {"list": [*({"state": state} for state in states), {"float": "-inf"}]})
    model, optimiser, loader = nn.Linear(1, 1, bias=False), optim.Adam(), DataLoader(range(6), 2, True)
    schedule = optim.lr_scheduler.StepLR(optimiser, 2, 0.5)
    assert xg.load(path, like=[model, optimiser, schedule, loader, 0])[-1] == -np.inf
    optimiser.update(model, {"weight": np.full((1, 1), 2.0)})
    schedule.step()
    assert model.weight.value == pytest.approx(2 - 0.5 * (1.5 / 0.75) / (10 / 0.75) ** 0.5)
    assert optimiser.lr == 0.25
    assert [batch.tolist() for batch in loader] == [[3, 1], [2, 4]]


class Trap:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def npz(path):
    with path.open("wb") as stream:
        np.savez(stream, weight=np.ones(2))


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(b""), "is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-1]), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes()[:5]), "truncated"),
        (lambda path: path.write_bytes(path.read_bytes() + b"\0"), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-4] + b"\1\2\3\4"), "fails its checksum"),
        (lambda path: path.write_bytes(pickle.dumps(Trap(path.parent / "ran"))), "a pickle"),
        (lambda path: pytest.importorskip("torch").save({}, path), "torch.save"),
        (npz, "zip archive"),
        (lambda path: path.write_text("<!DOCTYPE html><title>404</title>"), "not a safetensors file"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS"),
        (lambda path: write_by_the_manual(path, {}, None, version=2), "version 2.*Upgrade"),
        (lambda path: write_by_the_manual(path, {}, {"array": "absent"}), "damaged"),
        (lambda path: write_by_the_manual(path, {}, {"dict": 3}), "damaged"),
        (lambda path: path.unlink(), "no checkpoint"),
        (lambda path: (path.unlink(), path.mkdir()), "not a regular file"),
    ],
)
def test_a_bad_file_is_named_and_changes_nothing(path, spoil, message):
    xg.save(path, nn.Linear(2, 2))
    spoil(path)
    model = nn.Linear(2, 2)
    before = [parameter.value.tolist() for parameter in model.parameters()]
    for like in (model, None):
        with pytest.raises(xg.XpgradError, match=message) as caught:
            xg.load(path, like=like)
        assert str(path) in str(caught.value)
    assert [parameter.value.tolist() for parameter in model.parameters()] == before
    assert not (path.parent / "ran").exists()


def test_no_flipped_bit_gives_another_result(path):
    xg.save(path, {"w": np.arange(3, dtype=np.int16).reshape(1, 3), "step": 12})
    data = path.read_bytes()
    for position in range(len(data)):
        path.write_bytes(flipped(data, position))
        try:
            found = xg.load(path, like={"w": None, "step": None})
        except xg.XpgradError:
            continue
        assert found["step"] == 12 and found["w"].tolist() == [[0, 1, 2]] and found["w"].dtype == np.int16


@pytest.mark.parametrize(
    ("tree", "message"),
    [
        ({"a": [len]}, "'a.0', a builtin_function"),
        ({"a": np.array([None])}, "'a'.*dtype object"),
        ({frozenset(): 1}, "as a key"),
        ((loop := [], loop.append(loop))[0], "holds itself"),
    ],
)
def test_what_cannot_be_saved_leaves_the_old_file(path, tree, message):
    xg.save(path, 1)
    with pytest.raises(xg.XpgradError, match=message):
        xg.save(path, tree)
    assert xg.load(path) == 1 and os.listdir(path.parent) == [path.name]


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def fail(_):
        raise OSError(28, "No space left on device")

    xg.save(path, 1)
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(OSError, match=r"as it was.*No space"):
        xg.save(path, 2)
    assert xg.load(path) == 1 and os.listdir(path.parent) == [path.name]


def test_bad_places_are_named(path):
    with pytest.raises(FileNotFoundError, match="no directory"):
        xg.save(path / "a", 1)
    with pytest.raises(OSError, match="not a regular file"):
        xg.save(path.parent, 1)
    with pytest.raises(TypeError, match="file's path"):
        xg.save(nn.Linear(1, 1), path)
    with pytest.raises(xg.XpgradError, match="inside jit"):
        xg.jit(lambda x: xg.save(path, x))(np.ones(1))


@pytest.mark.skipif(sys.platform == "win32", reason="POSIX permissions and links")
def test_permissions_and_links_are_kept(path):
    (plain := path.with_name("plain")).touch()
    xg.save(path, 1)
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    xg.save(link, 2)
    assert link.is_symlink() and xg.load(path) == 2 and path.stat().st_mode & 0o777 == 0o640


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot replace an open file")
def test_readers_and_writers_at_once_see_whole_files(path):
    def write_and_read(number):
        xg.save(path, {"n": number, "x": np.full(1000, number)})
        return xg.load(path)

    with ThreadPoolExecutor(4) as pool:
        assert all(np.all(tree["x"] == tree["n"]) for tree in pool.map(write_and_read, range(24)))
    assert os.listdir(path.parent) == [path.name]
