"""Engines such as a user might write, each with one mode."""

import numpy as np

import xpgrad as xg
from xpgrad import xp


class Secant:
    """Sees only values, and counts its passes."""

    name = "secant"

    def __init__(self):
        self.passes = 0

    def jvp(self, f, primals, tangents):
        self.passes += 1
        up, down = (f(*[x + step * t for x, t in zip(primals, tangents)]) for step in (1e-5, -1e-5))
        return f(*primals), tuple((a - b) / 2e-5 for a, b in zip(up, down))


class Pushing:
    name = "pushing"

    def __init__(self, *, nests=False, batches=False):
        self.nests, self.batches, self.passes = nests, batches, 0

    def jvp(self, f, primals, tangents):
        self.passes += 1
        return xg.jvp(f, primals, tangents)


class Pulling:
    name = "pulling"

    def __init__(self, *, nests=False, batches=False):
        self.nests, self.batches, self.passes = nests, batches, 0

    def vjp(self, f, primals):
        outputs, pullback = xg.vjp(f, *primals)

        def counted(cotangents):
            self.passes += 1
            return pullback(cotangents)

        return outputs, counted


class Opaque:
    """Works on plain copies, so an enclosing derivative would find 0."""

    name = "opaque"

    def vjp(self, f, primals):
        return xg.vjp(f, *[xp.asarray(np.array(xg.stop_gradient(x))) for x in primals])


ENGINES = {
    "chosen": None,
    "tape": "tape",
    "forward": "forward",
    "finite_diff": "finite_diff",
    "secant": Secant(),
    "jvp": Pushing(),
    "jvp that nests and batches": Pushing(nests=True, batches=True),
    "vjp": Pulling(),
    "vjp that nests and batches": Pulling(nests=True, batches=True),
}


def tolerance(*engines):
    return 1e-6 if any(engine in ("finite_diff", "secant") for engine in engines) else 1e-12
