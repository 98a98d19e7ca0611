"""PyTorch's autograd, on the CPU. It uses only what any package may: `Backend` and the engine protocol."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from array_api_compat import torch as namespace

from xpgrad.backends.base import Backend

# Those that have SciPy's meaning and a derivative in every argument.
_SPECIAL = "digamma entr erf erfc erfcx erfinv exp2 expit gammaln i0 i0e i1 i1e log_ndtr ndtri psi"
_SCIPY = {
    "special": SimpleNamespace(**{name: getattr(torch.special, name) for name in _SPECIAL.split()}),
    "linalg": SimpleNamespace(expm=lambda a: torch.linalg.matrix_exp(a.contiguous())),
}
_DTYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"


class TorchBackend(Backend):
    def __init__(self) -> None:
        super().__init__("torch", namespace, torch.device("cpu"))
        self.dtypes = {np.dtype(name): getattr(torch, name) for name in _DTYPES.split()}

    def scipy(self, module: str) -> Any:
        return _SCIPY.get(module)

    def run(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        # The caller may be inside no_grad or autocast for reasons of its own.
        with torch.inference_mode(False), torch.enable_grad(), torch.autocast("cpu", enabled=False):
            return function(*args, **options)

    def to_numpy(self, array: Any) -> Any:
        return np.array(array.numpy(force=True))


class TorchEngine:
    name = "torch"
    nests = True
    backend = TorchBackend()

    def vjp(self, f: Callable[..., Any], primals: Any) -> tuple[Any, Callable[[Any], Any]]:
        # Each input is a node of its own, which keeps this derivative apart from any around it.
        inputs = [x.clone() if x.requires_grad else x.detach().requires_grad_() for x in primals]
        outputs = f(*inputs)

        def pullback(cotangents: Any) -> tuple[Any, ...]:
            pairs = [(y, g) for y, g in zip(outputs, cotangents) if y.requires_grad]
            if not pairs:
                return tuple(map(torch.zeros_like, inputs))
            ys, weights = zip(*pairs)
            return tuple(torch.autograd.grad(ys, inputs, weights, create_graph=True, materialize_grads=True))

        return outputs, pullback

    def jvp(self, f: Callable[..., Any], primals: Any, tangents: Any) -> tuple[Any, Any]:
        # The pullback of the pullback. PyTorch's dual numbers cover fewer ops, and all threads share them.
        outputs, pullback = self.vjp(f, primals)
        _, push = self.vjp(lambda *weights: pullback(weights), list(map(torch.zeros_like, outputs)))
        return outputs, push(tangents)
