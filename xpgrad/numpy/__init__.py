"""NumPy, except that inside a transform the arrays that it makes are handles.

`import xpgrad.numpy as np` lets `np.zeros(n)[i] = h`, `np.array([h0, h1])` and `np.asarray(h)` keep their
derivatives. Outside transforms every call is NumPy's own.
"""

import typing as _typing

from xpgrad.numpy import _mirrors

if _typing.TYPE_CHECKING:
    from numpy import *  # noqa: F403
else:
    _mirrors.mirror(globals())
