"""JAX's derivatives, on the CPU. It uses only what any package may: `Backend` and the engine protocol."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.linalg
import jax.scipy.special
import numpy as np

from xpgrad.backends.base import Backend

# Those that have SciPy's meaning and a derivative in every argument.
_SPECIAL = "digamma entr erf erfc erfinv expit gammainc gammaincc gammaln i0e i1e log_ndtr logit ndtr ndtri"
_SCIPY = {
    "special": SimpleNamespace(**{name: getattr(jax.scipy.special, name) for name in _SPECIAL.split()}),
    "linalg": SimpleNamespace(expm=jax.scipy.linalg.expm),
}
_DTYPES = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128"


class JaxBackend(Backend):
    def __init__(self) -> None:
        super().__init__("jax", jnp, jax.devices("cpu")[0])
        self.dtypes = {np.dtype(name): np.dtype(name) for name in _DTYPES.split()}

    def scipy(self, module: str) -> Any:
        return _SCIPY.get(module)

    def run(self, function: Callable[..., Any], /, *args: Any, **options: Any) -> Any:
        # These hold for this thread and this call alone.
        with jax.enable_x64(True), jax.default_device(self.device), jax.numpy_rank_promotion("allow"):
            return function(*args, **options)

    def from_numpy(self, array: Any) -> Any:
        return jax.device_put(np.array(array))

    def to_numpy(self, array: Any) -> Any:
        values = array.to_concrete_value() if isinstance(array, jax.core.Tracer) else array
        if values is None:
            raise TypeError("it is called inside jax.jit or jax.vmap, where the numbers are not known")
        return np.array(values)


def _conjugated(arrays: Any) -> tuple[Any, ...]:
    return tuple(jnp.conj(x) if jnp.iscomplexobj(x) else x for x in arrays)


class JaxEngine:
    name = "jax"
    nests = True
    backend = JaxBackend()

    def jvp(self, f: Callable[..., Any], primals: Any, tangents: Any) -> Any:
        return jax.jvp(f, primals, tangents)

    def vjp(self, f: Callable[..., Any], primals: Any) -> tuple[Any, Callable[[Any], Any]]:
        # JAX's pullback is the transpose, and the protocol's is the adjoint.
        outputs, transpose = jax.vjp(f, *primals)
        return outputs, lambda cotangents: _conjugated(transpose(_conjugated(cotangents)))
