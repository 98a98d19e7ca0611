"""The device functions of every op and workload, scheduled as for a GPU and not run."""

import functools
import itertools

import numpy as np

import xpgrad as xg
from benchmarks import workloads
from benchmarks.runners.xpgrad_eager import differentiate
from tests.compiler.llvm.test_element_ops import DTYPES, cases
from xpgrad import xp
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler.device.grid import Launch
from xpgrad.compiler.device.schedule import Traits, plan_for
from xpgrad.compiler.kernel import all_steps
from xpgrad.compiler.variant import Variant
from xpgrad.testing.op_cases import CASES

GPU = Traits(has_wide_atomics=True, library_products=0)


def plan_of(f, *args, traits=GPU):
    call, _ = xg.jit(f)._describe(args, {})
    return plan_for(Variant(f, call).graph, NUMPY, traits)


def launches_of(f, *args, traits=GPU):
    return [step for step in all_steps(plan_of(f, *args, traits=traits).steps) if type(step) is Launch]


def functions_of(f, *args):
    return distinct(launch.function for launch in launches_of(f, *args))


def distinct(functions):
    return list({function.name: function for function in functions}.values())


def of_op(name):
    """Its value and its gradient, in single precision where it has that."""
    case = CASES[name]
    example = case.example("float32" if "float32" in case.dtypes else None)

    def f(*arrays):
        def of_floats(*floats):
            given = dict(zip(example.argnums, floats))
            return example.inexact(*[given.get(place, x) for place, x in enumerate(arrays)])

        if not case.differentiable or not example.argnums:
            return example.function(*arrays)
        results, pullback = xg.vjp(of_floats, *[arrays[place] for place in example.argnums])
        return example.function(*arrays), results and pullback(results)

    return functions_of(f, *example.arrays)


def of_workload(name):
    workload = workloads.build(name)
    return functions_of(differentiate(workload), workload.params, *workload.data)


def of_dtype(dtype):
    """Every elementwise function, cast, reduction and scatter. They are fused, to make few kernels."""
    _, functions, operands = zip(*cases(dtype))

    def f(x, ids):
        results = [function(*[x] * len(args)) for function, args in zip(functions, operands)]
        results += [xp.astype(x, own) for own in DTYPES if x.dtype.kind != "c"]
        if x.dtype.kind in "iuf":
            results += [reduce(x) for reduce in (xp.max, xp.min)] + [xg.segment_sum(x, ids, 3)]
        return results, xp.sum(x, dtype=None if x.dtype == bool else x.dtype), xp.where(x == x[0], x[1], x)

    return functions_of(f, np.ones(100, dtype), np.zeros(100, int))


def entries():
    """For each name, a function that gives its device functions."""
    groups = ("", of_op, CASES), ("workload ", of_workload, workloads.BUILDERS), ("dtype ", of_dtype, DTYPES)
    return {prefix + name: functools.partial(make, name) for prefix, make, names in groups for name in names}


def everything():
    return distinct(itertools.chain.from_iterable(make() for make in entries().values()))
