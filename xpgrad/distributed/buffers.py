"""Summing a backend's array over the ranks: where it lies if MPI can reach that, or by way of the host."""

from __future__ import annotations

import ctypes
import functools
import os
from typing import Any

import numpy as np

from xpgrad.backends import transfers
from xpgrad.backends.base import Array, Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.distributed.world import communicator
from xpgrad.errors import UnsupportedError

AUTO, DIRECT, HOST = ROUTES = "auto", "direct", "host"


@functools.cache
def _reaches(runtime: str) -> bool:
    """Whether the MPI library says that it takes memory of "cuda", "hip" or "ze", which is Level Zero."""
    from mpi4py import MPI

    if runtime == "ze" and os.environ.get("I_MPI_OFFLOAD", "0") != "0":
        return "Intel" in MPI.Get_library_version()
    library = ctypes.CDLL(MPI.__file__)
    names = [f"MPIX_Query_{own}_support" for own in (runtime, *["rocm"] * (runtime == "hip"))]
    return any(hasattr(library, name) and getattr(library, name)() == 1 for name in names)


def _is_cpu(backend: Backend) -> bool:
    return backend.name == "dpnp" and bool(backend.device.sycl_device.is_cpu)


def check_route(backend: Backend, route: str) -> None:
    if backend is NUMPY or route == HOST or (route == AUTO and _is_cpu(backend)):
        return
    runtime = {"dpnp": "ze", "cupy": "hip" if "ROCm" in backend.version else "cuda"}.get(backend.name)
    if runtime is None or not (route == DIRECT or _reaches(runtime)):
        raise UnsupportedError(
            f"This MPI library does not say that it can reach the memory of '{backend}', and data never "
            "moves by itself. Pass buffers='host' to copy it through the host, or buffers='direct' if you "
            "know that it can."
        )


def _sum_at(address: int, array: Array) -> None:
    from mpi4py import MPI

    # A complex sum is two real ones.
    kind = MPI.FLOAT if np.finfo(array.dtype).bits == 32 else MPI.DOUBLE
    communicator().Allreduce(MPI.IN_PLACE, [MPI.buffer.fromaddress(address, array.nbytes), kind])


def summed(backend: Backend, array: Any, route: str) -> Array:
    """`array` is contiguous, and may be changed."""
    if backend is NUMPY:
        _sum_at(array.ctypes.data, array)
        return array
    if route == HOST:
        with transfers.explicit():
            return backend.from_numpy(summed(NUMPY, backend.to_numpy(array), route))
    # SYCL promises the host only its shared memory, even where the device is the processor.
    shared = backend.xp.asarray(array, usm_type="shared") if _is_cpu(backend) else array
    backend.synchronize()
    _sum_at(shared.data.ptr, shared)
    return backend.xp.asarray(shared, usm_type="device") if _is_cpu(backend) else array
