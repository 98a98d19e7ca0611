"""The generator of random programs."""

import dataclasses
import functools
import traceback

import numpy as np
import pytest

import xpgrad as xg
from xpgrad.testing.programs import exact_program, shrunk, smooth_program


@functools.cache
def sample():
    return [exact_program(seed) for seed in range(200)]


@pytest.mark.parametrize(
    "feature",
    [
        *["broadcast_to", "permute_dims", "reshape", "take_along_axis", "segment_sum", "concat", " @ "],
        *["xp.sum", "xp.max", "xp.sort", "] = ", "] += ", "for i in", "xp.nan", "xp.int8", "complex"],
        *["xg.scan", "xg.while_loop", "xg.cond", "xg.checkpoint", "xg.vmap", "else:", "::-1"],
    ],
)
def test_programs_have(feature):
    assert any(feature in program.source for program in sample())


def test_shapes_are_of_every_kind_and_most_results_say_something():
    arrays = [x for program in sample() for x in program.arrays]
    assert {x.ndim for x in arrays} == set(range(5))
    assert {0, 1, 15, 16, 17} <= {n for x in arrays for n in x.shape} and max(x.size for x in arrays) > 60_000
    assert not all(x.flags.c_contiguous for x in arrays)
    varied = [any(np.unique(y).size > 1 for y in p.reference(*p.arrays)) for p in sample()]
    assert np.mean(varied) > 0.7


def test_some_programs_write_to_their_arguments():
    def writes(program):
        program.reference(*(arrays := program.arrays))
        return not all(map(np.array_equal, arrays, program.arrays))

    assert any(map(writes, sample()))


def test_a_seed_always_gives_the_same_valid_program():
    assert [exact_program(seed) for seed in range(20)] == sample()[:20]
    assert all(program.is_valid() for program in sample())


def test_the_oracle_is_numpy_alone():
    program = next(p for p in sample() if "xg.scan" in p.source and "xp.sum" in p.source)
    module = {}
    exec(program.script(), module)
    assert module["xp"] is xg.xp
    assert program.reference.__wrapped__.__globals__["xp"] is np
    assert program.reference.__wrapped__.__globals__["xg"] is not xg


@pytest.mark.parametrize("seed", range(30))
def test_a_smooth_program_follows_the_precision_of_its_arguments_and_leaves_them_alone(seed):
    program = smooth_program(seed, "float32")
    single = program.reference(*(arrays := program.arrays))
    double = program.reference(*[x.astype(float) for x in arrays])
    assert all(map(np.array_equal, arrays, program.arrays))
    for narrow, wide in zip(single, double, strict=True):
        assert (narrow.dtype, wide.dtype) == (np.float32, np.float64)
        np.testing.assert_allclose(narrow, wide, 1e-4, 1e-4, equal_nan=False)


def test_a_smooth_program_is_in_a_float_dtype():
    with pytest.raises(ValueError, match="float32"):
        smooth_program(0, "int64")


def written(*lines):
    return dataclasses.replace(smooth_program(0), inputs=("np.ones(3)",), lines=lines, outputs=("v2",))


def test_a_program_at_a_kink_is_not_valid():
    assert written("v2 = xp.abs(x0)  # needs apart(x0, 0)").is_valid()
    assert not written("v2 = xp.abs(x0 - 1)  # needs apart(x0, 1)").is_valid()


def test_a_traceback_quotes_the_program():
    program = written("v2 = x0[7]")
    with pytest.raises(IndexError) as raised:
        program.function(*program.arrays)
    assert "v2 = x0[7]" in "".join(traceback.format_exception(raised.value))


def test_shrinking_keeps_what_the_failure_needs():
    program = written("v0 = x0 * 2", "v3 = xp.cos(x0)", "v1 = xp.sin(v0)", "v2 = v1 + v3")
    short = shrunk(program, lambda part: np.allclose(part.reference(*part.arrays), np.sin(2)))
    assert (short.lines, short.outputs) == (("v0 = x0 * 2", "v1 = xp.sin(v0)"), ("v1",))
