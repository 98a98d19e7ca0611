"""The file: safetensors, with the tree and the checksums in one entry of its metadata.

docs/checkpoints.md defines the format. Every release must read every earlier version.
"""

from __future__ import annotations

import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any, TypeAlias

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from xpgrad.errors import ArgumentTypeError, CheckpointError, MissingFileError
from xpgrad.nn.checkpoints.atomic import replacing

VERSION = 1
# One entry, because safetensors writes several in no fixed order.
_ENTRY = "xpgrad"
_READ_BY_NUMPY = {"BOOL", "F16", "F32", "F64", "C64", *(f"{k}{n}" for k in "IU" for n in (8, 16, 32, 64))}
_CONVERT = "Convert it with the program that wrote it"
_FOREIGN = {
    b"PK\x03\x04": "a zip archive, as torch.save and np.savez write",
    b"\x93NUMPY": "a .npy file, for np.load",
    b"\x89HDF": "an HDF5 file",
    b"GGUF": "a GGUF file",
    b"version https://git-lfs": "a Git LFS pointer, left in place of a file that was not fetched",
    **{bytes([0x80, protocol]): "a pickle, which could run any code" for protocol in range(2, 6)},
}

HostArray: TypeAlias = "np.ndarray[Any, Any]"


def as_path(path: Any) -> str:
    if not isinstance(path, (str, bytes, os.PathLike)):
        raise ArgumentTypeError(f"The first argument is the file's path, not a {type(path).__name__}.")
    return os.fsdecode(path)


def _checksum(array: HostArray) -> int:
    return zlib.crc32(array.astype(array.dtype.newbyteorder("<"), copy=False).reshape(-1).view(np.uint8).data)


def _text(content: Any) -> str:
    return json.dumps(content, separators=(",", ":"), allow_nan=False)


def write(path: str, tensors: dict[str, HostArray], content: Mapping[str, Any]) -> None:
    """`tensors` are in C order."""
    described = {**content, "tensors": {name: _checksum(array) for name, array in tensors.items()}}
    entry = {"version": VERSION, **described, "crc32": zlib.crc32(_text(described).encode())}
    if not os.path.isdir(parent := os.path.dirname(os.path.realpath(path))):
        raise MissingFileError(f"Cannot save {path!r}: there is no directory {parent!r}. Make it first.")
    if (os.path.exists(path) and not os.path.isfile(path)) or not os.path.basename(path):
        raise CheckpointError(f"Cannot save to {path!r}, which is not a regular file. Give a file's name.")
    try:
        with replacing(path) as draft:
            safetensors.numpy.save_file(tensors, draft, {_ENTRY: _text(entry)})
            # What cannot be opened again must never replace what could.
            with safe_open(draft, "numpy"):
                pass
    except (OSError, SafetensorError) as error:
        advice = " Keep long lists of numbers in arrays." * ("header too large" in str(error).lower())
        raise CheckpointError(f"Cannot save {path!r}, which is as it was: {error}.{advice}") from error


class File:
    """An open file. `content` is None for plain safetensors. A tensor is read when it is asked for."""

    def __init__(self, path: str, stream: IO[bytes], opened: Any) -> None:
        self.path, self._stream, self._opened = path, stream, opened
        self.names: list[str] = opened.offset_keys()
        self._header: tuple[int, Any] | None = None
        entry = (opened.metadata() or {}).get(_ENTRY)
        self.content = None if entry is None else self._parsed(entry)

    def damaged(self, reason: str) -> CheckpointError:
        return CheckpointError(
            f"{self.path!r} is damaged, or another program changed it: {reason}. Use an earlier checkpoint."
        )

    def _parsed(self, entry: str) -> dict[str, Any]:
        try:
            content = json.loads(entry)
            version, checksum = content.pop("version"), content.pop("crc32", None)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise self.damaged("its description cannot be read") from error
        if type(version) is not int or version < 1:
            raise self.damaged(f"its format version is {version!r}")
        if version > VERSION:
            raise CheckpointError(
                f"{self.path!r} has format version {version}, and this xpgrad reads up to {VERSION}. "
                "Upgrade xpgrad."
            )
        if checksum != zlib.crc32(json.dumps(content, separators=(",", ":")).encode()):
            raise self.damaged("its description fails its checksum")
        if not isinstance(content.get("tensors"), dict) or content["tensors"].keys() != set(self.names):
            raise self.damaged("it does not have the tensors that it lists")
        return content  # type: ignore[no-any-return]

    def tensor(self, name: str) -> HostArray:
        part = self._opened.get_slice(name)
        if (dtype := part.get_dtype()) == "BF16":
            array = self._bfloat16(name, part.get_shape())
        elif dtype in _READ_BY_NUMPY:
            array = self._opened.get_tensor(name)
        else:
            raise CheckpointError(
                f"{name!r} in {self.path!r} is {dtype}, which xpgrad cannot read. {_CONVERT}."
            )
        if self.content is not None and _checksum(array) != self.content["tensors"][name]:
            raise self.damaged(f"{name!r} fails its checksum")
        return array

    def _bfloat16(self, name: str, shape: list[int]) -> HostArray:
        """NumPy has no such dtype, so safetensors cannot give it. It is the top half of a float32."""
        if self._header is None:
            self._stream.seek(0)
            size = int.from_bytes(self._stream.read(8), "little")
            self._header = 8 + size, json.loads(self._stream.read(size))
        self._stream.seek(self._header[0] + self._header[1][name]["data_offsets"][0])
        bits = np.frombuffer(self._stream.read(2 * math.prod(shape)), "<u2").astype(np.uint32)
        bits <<= 16
        return bits.view(np.float32).reshape(shape)


def _diagnosis(start: bytes, error: Exception) -> str:
    if not start:
        return "is empty."
    if start[8:9] != b"{":
        for magic, kind in _FOREIGN.items():
            if start.startswith(magic):
                return f"is {kind}. xpgrad reads only safetensors."
        if len(start) > 8:
            return f"is not a safetensors file. {_CONVERT}."
    return f"is truncated or damaged ({error}). Fetch it again, or use an earlier checkpoint."


@contextmanager
def reading(path: str) -> Iterator[File]:
    if not os.path.exists(path):
        raise MissingFileError(f"There is no checkpoint at {path!r}.")
    if not os.path.isfile(path):
        raise CheckpointError(f"{path!r} is not a regular file. Give the name of a safetensors file.")
    with _stream_of(path) as stream:
        try:
            opened = safe_open(path, "numpy")
        except (SafetensorError, OSError) as error:
            raise CheckpointError(f"{path!r} {_diagnosis(stream.read(32), error)}") from error
        with opened:
            yield File(path, stream, opened)


def _stream_of(path: str) -> IO[bytes]:
    try:
        return open(path, "rb")
    except OSError as error:
        raise CheckpointError(f"Cannot read {path!r}: {error.strerror}.") from error
