"""The device benchmark's verdicts, and the rows that it gives to a matrix."""

import pytest

from benchmarks import devices, gpu_check, workloads
from benchmarks.devices import Timing
from xpgrad.testing.matrix import json_format
from xpgrad.testing.matrix.results import Matrix, Run


@pytest.mark.parametrize(("device", "least"), [([9, 9, 1, 1], 16), ([1, 9, 9, 1], 64), ([1, 1, 1, 9], None)])
def test_the_crossover_is_where_the_device_starts_to_win_for_good(device, least):
    assert devices.crossover({4**n: (Timing(own), Timing(5)) for n, own in enumerate(device)}) == least


def test_a_target_needs_every_figure():
    row = {"xpgrad": Timing(8), "xpgrad.jit": Timing(2), "torch": Timing(1)}
    timings = dict.fromkeys(workloads.BUILDERS, row)
    ratios = [ratio for _, ratio, _ in devices.targets(timings, is_gpu=True)]
    assert ratios == pytest.approx([0.25] * 3 + [2] * len(timings))
    timings["chain"] = row | {"xpgrad.jit": Timing(reason="it crashed")}
    assert [ratio for _, ratio, _ in devices.targets(timings, is_gpu=False)] == [None, None, 0.25]


def test_only_xpgrads_own_failures_fail_a_cell():
    row = {"xpgrad": Timing(reason="wrong"), "xpgrad.jit": Timing(0.002), "jax.jit": Timing(reason="no GPU")}
    text = json_format.render(
        Matrix("xpgrad", [Run("cupy", "card", {}, gpu_check.workload_rows({"mlp": row}))])
    )
    cells = [(cell.status, cell.reason) for _, _, cell in json_format.parse(text.encode()).runs[0].cells()]
    assert cells == [("failed", "wrong"), ("passed", "2 ms; jax.jit did not run (no GPU)")]


@pytest.mark.parametrize("main", [devices.main, gpu_check.main])
@pytest.mark.parametrize("backend", ["numpy", "nowhere"])
def test_a_backend_with_no_device_is_refused(main, backend):
    with pytest.raises(SystemExit, match="2"):
        main(["--backend", backend])
