"""The generated code is tied to no processor, needs no C compiler, and is freed."""

import gc
import os
import platform
import re
import weakref

import numpy as np
import pytest
from llvmlite import binding

import xpgrad as xg
from tests.compiler import plans
from tests.helpers import assert_close, compiled, run_python
from xpgrad import nn, xp
from xpgrad.compiler.executables import executable_for
from xpgrad.compiler.llvm import checker, image, machine, pool, portable, recycling, runner
from xpgrad.compiler.llvm.render import module_text, render
from xpgrad.compiler.llvm.tiled import Tiled
from xpgrad.testing.programs import exact_program

# Each with an instruction that shows its vectors in use.
PROCESSORS = {
    "neon": (machine.Processor("aarch64-unknown-linux-gnu", "generic", "+neon"), r"fmla\s+v\d+\.4s"),
    "apple": (machine.Processor("arm64-apple-darwin", "apple-m1", ""), r"fmla\.4s"),
    "avx512": (machine.Processor("x86_64-unknown-linux-gnu", "skylake-avx512", "+avx512f"), r"vfmadd.*zmm"),
    "windows": (machine.Processor("x86_64-pc-windows-msvc", "x86-64", ""), r"mulps"),
}


def sample(x, ids):
    def loss(x):
        rows = xp.log(xp.exp(x[ids]) + xp.tanh(x[0]) ** 2) * xp.sin(xp.roll(x, 1, axis=1)[ids])
        return xp.sum(rows) * xp.max(xp.floor(x))

    return xg.grad(loss)(x)


def convolved(image, kernel, matrix):
    return xp.sum(xp.tanh(nn.functional.conv2d(image, kernel, stride=2, padding=1) @ matrix))


def target_machine(processor):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    return processor.target_machine()


def functions_of(kernels):
    return module_text({f"kernel{number}": render(kernel) for number, kernel in enumerate(kernels)})


@pytest.mark.parametrize("name", PROCESSORS)
def test_code_builds_for_other_processors(name):
    processor, vector_instruction = PROCESSORS[name]
    with plans.vectors_of(processor.vector_bytes), plans.tiny_chunks(), plans.recorded_plans() as recorded:
        compiled(sample)(np.ones((9, 37), np.float32), np.arange(50) % 9)
        for seed in range(6):
            program = exact_program(seed)
            compiled(program.function)(*program.arrays)
    text = functions_of(kernel for plan in recorded for kernel in plans.steps_of(plan))
    target = target_machine(processor)
    for source in (text, runner.text(), checker.text(), recycling.text(), pool.text(processor.triple)):
        module = binding.parse_assembly(source)
        module.verify()
        assert target.emit_object(module)
    assert re.search(vector_instruction, target.emit_assembly(binding.parse_assembly(text)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", PROCESSORS)
def test_products_and_convolutions_build_for_other_processors(name, dtype, monkeypatch):
    processor, vector_instruction = PROCESSORS[name]
    monkeypatch.setattr(machine.Processor, "registers", processor.registers)
    shapes = (4, 16, 32, 32), (32, 16, 3, 3), (16, 64)
    with plans.vectors_of(processor.vector_bytes):
        _, plan = plans.planned(xg.grad(convolved, argnums=(0, 1, 2)), *[np.ones(s, dtype) for s in shapes])
    module = binding.parse_assembly(functions_of(plans.steps_of(plan, Tiled)[:1]))
    module.verify()
    if dtype == "float64":
        vector_instruction = vector_instruction.replace("4s", "2d").replace("ps", "pd")
    assert re.search(vector_instruction, target_machine(processor).emit_assembly(module))


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="the baseline has FMA elsewhere")
def test_the_baseline_processor_really_has_no_avx():
    with plans.baseline_processor():
        _, plan = plans.planned(xp.exp, np.ones(64, np.float32))
        module = binding.parse_assembly(module_text({"kernel": render(plan.steps[0])}))
        assembly = machine.host().target_machine().emit_assembly(module)
    assert "\tmulps" in assembly and "ymm" not in assembly and "fmadd" not in assembly


def test_no_other_program_is_needed():
    code = """
        import numpy as np, xpgrad as xg
        f = xg.jit(lambda x: xg.xp.sum(xg.xp.exp(x)))
        print(f(np.zeros(1_000_000)), f.stats.eager_calls)
    """
    assert run_python(code, {**os.environ, "PATH": ""}) == "1000000.0 0\n"


def test_code_is_freed_when_nothing_can_call_it(monkeypatch):
    x, freed = np.ones(5), []
    with plans.compiling_afresh():
        kept, dropped = compiled(lambda x: x * 2), compiled(lambda x: x * 3)
        kept(x)
        loader = image if machine.LINKS_IMAGES else portable
        load = loader.load

        def watched(*args):
            addresses, free = load(*args)
            return addresses, lambda: freed.append(free())

        with monkeypatch.context() as patch:
            patch.setattr(loader, "load", watched)
            dropped(x)
        del dropped
        executable_for.cache_clear()
        gc.collect()
        compiled(lambda x: x * 4)(x)
        assert freed in ([0], [None])
        assert_close(kept(x), x * 2)


def test_the_cache_lets_go_of_old_executables():
    x = np.ones(1)
    with plans.compiling_afresh():
        compiled(lambda x: x + 0.5)(x)
        (oldest,) = map(weakref.ref, machine.kernels.values())
        for size in range(executable_for.cache_info().maxsize):
            compiled(lambda x: x[:0])(np.ones(size))
        gc.collect()
        assert oldest() is None
