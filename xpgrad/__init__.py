"""Differentiate, compile and cross-check array code on NumPy, CuPy and dpnp."""

import importlib
import sys
import time
from typing import TYPE_CHECKING, Any

from xpgrad.advice import FOR_XPGRAD
from xpgrad.backends import opencl_loader
from xpgrad.backends.base import Backend
from xpgrad.backends.monitoring import memory_stats, transfer_guard
from xpgrad.backends.registry import available_backends, register_backend
from xpgrad.backends.selection import get_backend, set_backend, synchronize, use_backend
from xpgrad.core import eager_kernels, random, xp
from xpgrad.core.custom import custom_jvp, custom_vjp, stop_gradient
from xpgrad.core.random import seed
from xpgrad.core.transfer import backend_of, to
from xpgrad.core.vmap import vmap
from xpgrad.errors import DegenerateSpectrumWarning, EagerFallbackWarning, XpgradError

if TYPE_CHECKING:
    from xpgrad import distributed as distributed
    from xpgrad import linalg, nn, solvers, sparse, special
    from xpgrad import onnx as onnx
    from xpgrad import testing as testing
    from xpgrad.ad.engine import Engine
    from xpgrad.ad.implicit import custom_fixed_point, custom_root
    from xpgrad.ad.operators import grad, jvp, value_and_grad, vjp
    from xpgrad.ad.registry import register_engine
    from xpgrad.compiler.jit import jit
    from xpgrad.compiler.profiling import profile
    from xpgrad.core.branches import checkpoint, cond
    from xpgrad.core.callback import callback
    from xpgrad.core.extras.einsum import einsum
    from xpgrad.core.extras.segments import segment_max, segment_mean, segment_sum
    from xpgrad.core.scan import scan, while_loop
    from xpgrad.jacobians import hessian, hvp, jacobian
    from xpgrad.nn.checkpoints import load, save
    from xpgrad.testing import check_grads
    from xpgrad.testing.nans import detect_nans

__version__ = "0.1.0"
# The disk cache is not used by a process whose source has been edited since.
_IMPORTED_AT = time.time()

__all__ = [
    "Backend",
    "DegenerateSpectrumWarning",
    "EagerFallbackWarning",
    "Engine",
    "XpgradError",
    "available_backends",
    "backend_of",
    "callback",
    "check_grads",
    "checkpoint",
    "cond",
    "custom_fixed_point",
    "custom_jvp",
    "custom_root",
    "custom_vjp",
    "detect_nans",
    "einsum",
    "get_backend",
    "grad",
    "hessian",
    "hvp",
    "jacobian",
    "jit",
    "jvp",
    "linalg",
    "load",
    "memory_stats",
    "nn",
    "profile",
    "random",
    "register_backend",
    "register_engine",
    "save",
    "scan",
    "seed",
    "segment_max",
    "segment_mean",
    "segment_sum",
    "set_backend",
    "solvers",
    "sparse",
    "special",
    "stop_gradient",
    "synchronize",
    "to",
    "transfer_guard",
    "use_backend",
    "value_and_grad",
    "vjp",
    "vmap",
    "while_loop",
    "xp",
]

sys.modules.update(
    {"xpgrad.xp": xp, "xpgrad.xp.fft": xp.fft, "xpgrad.xp.linalg": xp.linalg, "xpgrad.random": random}
)
opencl_loader.register_from_prefix()


def _build_kernel(*args: Any) -> Any:
    return importlib.import_module("xpgrad.compiler.eager").build_kernel(*args)


eager_kernels.build_kernel = _build_kernel


# These load when first named, so a program pays only for those that it uses.
_LAZY = {
    "Engine": "ad.engine",
    "register_engine": "ad.registry",
    **dict.fromkeys(["grad", "jvp", "value_and_grad", "vjp"], "ad.operators"),
    **dict.fromkeys(["segment_max", "segment_mean", "segment_sum"], "core.extras.segments"),
    **dict.fromkeys(["hessian", "hvp", "jacobian"], "jacobians"),
    "einsum": "core.extras.einsum",
    **dict.fromkeys(["checkpoint", "cond"], "core.branches"),
    **dict.fromkeys(["scan", "while_loop"], "core.scan"),
    **dict.fromkeys(["custom_fixed_point", "custom_root"], "ad.implicit"),
    "callback": "core.callback",
    "jit": "compiler.jit",
    "profile": "compiler.profiling",
    **dict.fromkeys(["load", "save"], "nn.checkpoints"),
    "check_grads": "testing",
    "detect_nans": "testing.nans",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name in (
            "distributed",
            "linalg",
            "nn",
            "numpy",
            "onnx",
            "solvers",
            "sparse",
            "special",
            "testing",
        ):
            return importlib.import_module(f"xpgrad.{name}")
        if name not in _LAZY:
            advice = f"Use xp.{name}." if name in xp.__all__ else FOR_XPGRAD.get(name, "")
            raise AttributeError(f"module 'xpgrad' has no attribute {name!r}. {advice}".strip())
        found = globals()[name] = getattr(importlib.import_module(f"xpgrad.{_LAZY[name]}"), name)
        return found


def __dir__() -> list[str]:
    return sorted(__all__)
