"""The standard's linear algebra extension."""

import importlib
from typing import TYPE_CHECKING, Any

from xpgrad.core.xp.linalg.products import cross, diagonal, matmul, outer, tensordot, trace, vecdot
from xpgrad.core.xp.manipulation import matrix_transpose

if TYPE_CHECKING:
    from xpgrad.core.xp.linalg.decompositions import cholesky, eig, eigh, eigvals, eigvalsh, qr, svd, svdvals
    from xpgrad.core.xp.linalg.norms import matrix_norm, vector_norm
    from xpgrad.core.xp.linalg.systems import det, inv, matrix_power, matrix_rank, pinv, slogdet, solve

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]

# These load when first named, which keeps `import xpgrad` short.
_LAZY = {
    **dict.fromkeys(
        ["cholesky", "eig", "eigh", "eigvals", "eigvalsh", "qr", "svd", "svdvals"], "decompositions"
    ),
    **dict.fromkeys(["matrix_norm", "vector_norm"], "norms"),
    **dict.fromkeys(["det", "inv", "matrix_power", "matrix_rank", "pinv", "slogdet", "solve"], "systems"),
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module 'xpgrad.xp.linalg' has no attribute {name!r}")
        found = globals()[name] = getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)
        return found


def __dir__() -> list[str]:
    return list(__all__)
