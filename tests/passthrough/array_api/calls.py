"""A library call as a function from arrays to one real vector."""

import inspect

import numpy as np
from array_api_compat import array_namespace

_random = np.random.default_rng(0)
# A call's parameter names choose its inputs.
INPUTS = {
    **{name: _random.normal(size=9) for name in "xy"},
    **{name: _random.uniform(0.5, 2, 9) for name in "pq"},
    "u": _random.uniform(0.1, 0.9, 9),
    "t": np.cumsum(_random.uniform(0.2, 1, 9)),
    **{name: _random.normal(size=3) for name in "vw"},
    **{name: _random.normal(size=(6, 3)) for name in "XY"},
    **{name: _random.uniform(0.5, 2, (6, 3)) for name in "PQ"},
    "quats": _random.normal(size=(6, 4)),
    "twists": 0.6 * _random.normal(size=(2, 6)),
}


def _leaves(result):
    if hasattr(result, "pvalue"):
        return [result.statistic, result.pvalue]
    if isinstance(result, (tuple, list)):
        return [leaf for part in result for leaf in _leaves(part)]
    return [result]


class Call:
    """`name` is the function under test. A parameter of `f` named `xp` gets the arrays' namespace."""

    def __init__(self, name, f, inputs=None):
        parameters = inputs.split() if inputs else inspect.signature(f).parameters
        self.name, self.f, self.takes_namespace = name, f, "xp" in parameters
        self.inputs = tuple(INPUTS[parameter] for parameter in parameters if parameter != "xp")

    def __call__(self, *arrays):
        xp = array_namespace(*arrays)
        result = self.f(xp, *arrays) if self.takes_namespace else self.f(*arrays)
        parts = []
        for leaf in _leaves(result):
            flat = xp.reshape(xp.asarray(leaf), (-1,))
            parts += [xp.real(flat), xp.imag(flat)] if flat.dtype.kind == "c" else [flat]
        return xp.concat(parts)


def each(owner, names, inputs, **options):
    """Calls of several functions that take the same arguments."""

    def call(name):
        function = getattr(owner, name)
        return Call(name, lambda *arrays: function(*arrays, **options), inputs)

    return list(map(call, names.split()))
