"""A library that follows the array API standard needs no more of an adapter than this."""

import xpgrad as xg
from xpgrad_toy.arrays import namespace


def load():
    return xg.Backend("toy", namespace)
