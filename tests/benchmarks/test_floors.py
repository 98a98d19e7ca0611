import pytest

from benchmarks import floors, workloads


@pytest.mark.parametrize("name", workloads.BUILDERS)
def test_the_bytes_are_those_of_the_inputs(name):
    workload = workloads.build(name)
    size = sum(array.nbytes for array in (*workload.params, *workload.data))
    assert 0.999 * size < floors.WORK[name].bytes <= size  # diffusion never reads its times
    assert floors.WORK[name].dtype == workload.params[0].dtype


# PyTorch also counts the products with conv's padding.
@pytest.mark.parametrize(
    ("name", "share"), [("mlp", 1), ("lstm", 1), ("laplacian", 1), ("conv", (766 / 768) ** 2)]
)
def test_products_are_counted_as_pytorch_counts_them(name, share):
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    from benchmarks.runners.torch_eager import OPS, XP

    workload = workloads.build(name)
    params = [torch.tensor(param, device="meta", requires_grad=True) for param in workload.params]
    with FlopCounterMode(display=False) as counter:
        workload.loss(XP, OPS, params, *(torch.tensor(x, device="meta") for x in workload.data)).backward()
    assert 2 * floors.WORK[name].multiply_adds == pytest.approx(share * counter.get_total_flops())


def test_the_floor_is_the_slower_of_arithmetic_and_reading_at_the_cache_s_rate():
    machine = {floors.bandwidth_figure(size): 100 if size <= 2**20 else 10 for size in floors.WORKING_SETS}
    machine[floors.peak_figure("float32")] = 2
    assert floors.Work("float32", 100, simple=4, transcendentals=1, multiply_adds=3).floor(machine) == 10
    assert floors.Work("float32", 2_000_000, simple=1).floor(machine) == 20_000
    assert floors.Work("float32", 3_000_000, simple=1).floor(machine) == 300_000
    assert floors.Work("float32", 10**10, simple=1).floor(machine) == 10**9
