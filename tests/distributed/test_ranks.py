"""Real jobs under `mpiexec`, against one process that takes the same batches whole."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import xpgrad as xg
from tests.conftest import require
from tests.distributed import job
from tests.helpers import assert_close, run_python
from xpgrad import distributed as dist
from xpgrad import nn, xp
from xpgrad.nn import optim

MPIEXEC = shutil.which("mpiexec", path=os.pathsep.join([os.path.dirname(sys.executable), os.defpath]))


def launch(ranks, scenario, backend, folder, timeout=200):
    if ranks and MPIEXEC is None and sys.platform == "win32":
        pytest.skip("No MPI library is installed")
    start = [MPIEXEC, "-n", str(ranks)] if ranks else []
    command = [*start, sys.executable, job.__file__, scenario, backend, folder]
    return subprocess.run(command, capture_output=True, text=True, timeout=timeout)


def results(ranks, scenario, backend, folder):
    done = launch(ranks, scenario, backend, folder)
    assert done.returncode == 0, done.stderr
    return [xg.load(folder / f"{scenario} {rank}.safetensors") for rank in range(ranks or 1)]


def alone(steps):
    """With nothing from `distributed`."""
    xg.seed(0)
    model, optimiser, losses = job.new_model("numpy"), optim.Adam(lr=0.05), []
    loader = nn.data.DataLoader(job.data(), job.BATCH, shuffle=True)
    for _, batch in zip(range(steps), (batch for _ in range(steps) for batch in loader)):
        loss, gradients = job.loss_and_gradients(model, *batch)
        optimiser.update(model, gradients)
        losses.append(loss)
    return losses, model.state_dict()


def assert_trained_as_one(found, mode, steps):
    losses, weights = alone(steps)
    for own in found:
        assert_close(own[mode]["losses"], losses[-len(own[mode]["losses"]) :])
        for key, weight in weights.items():
            assert_close(own[mode]["weights"][key], weight, atol=1e-12)
            assert own[mode]["weights"][key].tobytes() == found[0][mode]["weights"][key].tobytes()


@pytest.mark.parametrize("name", ["numpy", "dpnp", "cupy"])
def test_two_ranks_train_as_one_process_and_three_resume(name, tmp_path):
    found = results(2, "train", require(name), tmp_path)
    assert_trained_as_one(found, "eager", 6)
    assert_trained_as_one(found, "compiled", 6)
    assert_trained_as_one(results(3, "resume", name, tmp_path), "resumed", 10)

    assert found[0]["draw"] != found[1]["draw"]
    for rank, own in enumerate(found):
        mixed = own["mixed"]
        assert (mixed["half"].dtype, mixed["count"], mixed["none"].shape) == (np.float16, 0.5, (0,))
        assert_close([*mixed["half"], *mixed["z"].imag, *mixed["big"], *np.ravel(own["twice"])], [1.5] * 39)
        assert_close(
            [own["branching"], own["in a loop"], own["nan"]], np.outer([2.5, 2.25 * (rank + 1), 1], [1] * 3)
        )
        assert "runs eagerly because it averages over ranks" in own["warning"]
        assert "rank 0 has 0.weight float64[5, 4], and rank 1 has 0.weight float64[6, 4]" in own["shapes"]
        assert "rank 0 has w float64[3], and rank 1 has w float64[2]" in own["gradients"]
        assert "Rank 0 has reached average, and rank 1 has reached barrier" in own["calls"]
        assert "rank 0 has examples 9, and rank 1 has examples 10" in own["datasets"]
        assert "not all 0" in own["weights"] and own["save"].startswith("MissingFileError")
        assert "Pass buffers='host'" in own["route"]


def test_the_script_runs_without_mpiexec_and_three_ranks_do_the_same(tmp_path):
    for ranks in (3, 0):
        assert_trained_as_one(results(ranks, "train", "numpy", tmp_path), "compiled", 6)


@pytest.mark.parametrize(
    ("scenario", "texts"),
    [
        ("raise", ["Rank 2 of 3 failed", "job.py", "ZeroDivisionError: only on the last rank"]),
        ("exit", ["rank 2 has reached the end of the script"]),
        ("kill", []),
    ],
)
def test_one_rank_ends_the_job(scenario, texts, tmp_path):
    done = launch(3, scenario, "numpy", tmp_path, timeout=30)
    assert done.returncode != 0 and not list(tmp_path.iterdir())
    assert [text for text in texts if text not in done.stderr] == []


def test_without_mpi4py_there_is_one_rank_unless_a_launcher_says_otherwise():
    code = """
        import sys
        sys.modules["mpi4py"] = None
        try:
            from xpgrad import distributed as dist
            print(dist.size(), dist.average(3, 7))
        except ImportError as error:
            print(error)
    """
    assert run_python(code) == "1 3.0\n"
    assert "extra 'mpi'" in run_python(code, env=os.environ | {"PMI_SIZE": "2"})


def test_bad_arguments():
    with pytest.raises(xg.XpgradError, match="no derivative"):
        xg.grad(lambda x: xp.sum(dist.average(x, 1)))(np.ones(2))
    for args, options in ((nn.Linear(1, 1), 1), {}), ((1.0, np.ones(2)), {}), ((1.0, 1), {"buffers": "gpu"}):
        with pytest.raises(xg.XpgradError, match=r"takes arrays|one real number|must be one of"):
            dist.average(*args, **options)
