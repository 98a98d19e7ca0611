"""ONNX's tensors as NumPy's, from the model's file or from one beside it."""

from __future__ import annotations

import math
import os
from typing import Any, TypeAlias

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from xpgrad.backends.base import DType
from xpgrad.backends.numpy_adapter import NUMPY

HostArray: TypeAlias = "np.ndarray[Any, Any]"

CODES: dict[DType, int] = {dtype: helper.np_dtype_to_tensor_dtype(dtype) for dtype in NUMPY.dtypes}
DTYPES = {code: dtype for dtype, code in CODES.items()}


class Damaged(Exception):
    """The message says what is wrong with the file."""


class Unsupported(Exception):
    """The message names what xpgrad lacks."""


def dtype_for(code: int | str) -> DType:
    """The first opset names a dtype, and later ones number it."""
    names = {number: name for name, number in TensorProto.DataType.items()}
    number = next((n for n, name in names.items() if name == code), code)
    if number not in DTYPES:
        raise Unsupported(f"the dtype {str(names.get(number, number)).lower()}")
    return DTYPES[number]


def _external_path(location: str, model_path: str) -> str:
    folder = os.path.dirname(os.path.abspath(model_path))
    # A model hub's cache links the model and its weights into one other folder.
    homes = os.path.realpath(folder), os.path.dirname(os.path.realpath(model_path))
    if location and "\0" not in location and not os.path.isabs(location):
        path = os.path.realpath(os.path.join(folder, location))
        stays = os.path.normpath(location).split(os.sep)[0] != os.pardir
        if stays and any(path.startswith(os.path.join(home, "")) for home in homes):
            return path
    raise Damaged(f"its weights are said to be in {location!r}, which is not inside the model's folder")


def _external(tensor: Any, dtype: DType, model_path: str) -> HostArray:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, size = entries.get("location", ""), math.prod(tensor.dims) * dtype.itemsize
    if not os.path.isfile(path := _external_path(location, model_path)):
        raise Damaged(f"its weight file {location!r} is missing. Keep that beside the model")
    offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
    if length != size or not 0 <= offset <= os.path.getsize(path) - size:
        raise Damaged(f"{location!r} does not have the {size:,} bytes of {tensor.name!r} where it should")
    return np.fromfile(path, dtype.newbyteorder("<"), math.prod(tensor.dims), offset=offset)


def as_array(tensor: Any, model_path: str) -> HostArray:
    dtype = dtype_for(tensor.data_type)
    try:
        if min(tensor.dims, default=0) < 0:
            raise ValueError("a size is negative")
        if tensor.data_location == TensorProto.EXTERNAL:
            return _external(tensor, dtype, model_path).astype(dtype, copy=False).reshape(tuple(tensor.dims))
        return np.asarray(numpy_helper.to_array(tensor))
    except (ValueError, TypeError, OverflowError) as error:
        raise Damaged(f"the tensor {tensor.name!r} does not fit its shape ({error})") from None


def from_sparse(sparse: Any, model_path: str) -> HostArray:
    values, places = as_array(sparse.values, model_path), as_array(sparse.indices, model_path)
    try:
        dense = np.zeros(tuple(sparse.dims), values.dtype)
        (dense.reshape(-1) if places.ndim == 1 else dense)[
            places if places.ndim == 1 else tuple(places.T)
        ] = values
    except (ValueError, IndexError, MemoryError) as error:
        raise Damaged(f"the sparse tensor {sparse.values.name!r} does not fit its shape ({error})") from None
    return dense
