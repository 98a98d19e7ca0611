"""Turning LLVM IR into code that runs in this process, by way of the disk cache."""

from __future__ import annotations

import functools
import importlib
import os
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

import llvmlite
import numpy as np

from xpgrad.compiler import disk_cache
from xpgrad.compiler.llvm import image
from xpgrad.compiler.llvm.workshop import is_helping
from xpgrad.compiler.source_digest import is_as_imported, source_digest

# Held during every call into LLVM, so that a forked child never inherits one halfway through.
lock = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)

# Whether xpgrad links and loads code itself, so that code from the cache needs no LLVM.
LINKS_IMAGES = sys.platform == "linux" and os.uname().machine == "x86_64" and sys.maxsize > 2**32
# The releases of llvmlite that `direct` has been run with.
_KNOWN_RELEASES = ("0.45.", "0.46.", "0.47.", "0.48.", "0.49.", "0.50.")
_DIRECT, _PORTABLE = f"{__package__}.direct", f"{__package__}.portable"
_PROCESSOR_FIELDS = (b"vendor_id", b"cpu family", b"model", b"stepping", b"cache size", b"flags")


class Processor(NamedTuple):
    triple: str
    name: str
    features: str

    @property
    def vector_bytes(self) -> int:
        features = self.features.split(",")
        return 64 if "+avx512f" in features else 32 if "+avx" in features else 16

    @property
    def registers(self) -> int:
        """How many vector registers it has."""
        return 32 if self.vector_bytes == 64 or self.triple.startswith(("aarch64", "arm64")) else 16

    def target_machine(self, *, optimise: bool = True) -> Any:
        return _portable().target_machine(self, optimise=optimise)


def _locked() -> AbstractContextManager[Any]:
    return nullcontext() if is_helping() else lock


def _portable() -> Any:
    return importlib.import_module(_PORTABLE)


def is_direct() -> bool:
    """Whether several threads can generate code at once."""
    return LINKS_IMAGES and llvmlite.__version__.startswith(_KNOWN_RELEASES)


def llvm() -> Any:
    """Loads LLVM. Returns the module that gives its `host` and `emit`."""
    with _locked():
        return importlib.import_module(_DIRECT) if is_direct() else _portable()


def is_loaded() -> bool:
    return _DIRECT in sys.modules or _PORTABLE in sys.modules


def release_memory() -> None:
    """Give back what LLVM keeps resident. The next compile takes a few milliseconds longer for it."""
    if _DIRECT in sys.modules:
        llvm().release_pages()


def _processor_identity() -> object:
    """What decides LLVM's view of the processor. Where possible, it is found without loading LLVM."""
    with suppress(OSError, AttributeError), open("/proc/cpuinfo", "rb") as file:
        first = file.read(8192).partition(b"\n\n")[0].split(b"\n")
        lines = [line for line in first if line.partition(b":")[0].strip() in _PROCESSOR_FIELDS]
        if LINKS_IMAGES and len(lines) == len(_PROCESSOR_FIELDS):
            # NumPy asks the processor itself, which under an emulator is not the one that Linux lists.
            return lines, np._core._multiarray_umath.__cpu_features__  # type: ignore[attr-defined]
    return llvm().host()


@functools.cache
def _environment() -> str | None:
    """Everything but its input that a compiler's output depends on."""
    if (source := source_digest()) is None:
        return None
    versions = llvmlite.__version__, np.__version__, sys.implementation.cache_tag, sys.platform
    return disk_cache.digest(source, *versions, repr(_processor_identity()))


def has_disk() -> bool:
    return disk_cache.limit() > 0 and _environment() is not None


def _key(name: str) -> str:
    return disk_cache.digest(str(_environment()), name)


def recall(name: str) -> Any:
    """What some process remembered by this name, for this compiler and processor; or None."""
    return disk_cache.read(_key(name)) if has_disk() else None


# A helper would wait for the GIL after each of the many system calls that check the source.
_left_by_helpers: list[tuple[str, Any]] = []


def remember(name: str, value: Any) -> None:
    if is_helping():
        _left_by_helpers.append((name, value))
    elif has_disk() and is_as_imported():
        disk_cache.write(_key(name), value)


def remember_for_helpers() -> None:
    while _left_by_helpers:
        remember(*_left_by_helpers.pop())


@functools.cache
def host() -> Processor:
    with _locked():
        if (found := recall("host")) is None:
            remember("host", found := llvm().host())
    return Processor(*found)


# What frees each `Code` that has gone. The collector may run anywhere, so they wait until the lock is held.
_unused: list[Callable[[], object]] = []


def _free_unused() -> None:
    with suppress(IndexError):
        while True:
            _unused.pop()()


class Code:
    """Machine code for some functions, which lives as long as this object does. `name` is that of its entry.

    Kernels are written vectorised and hoisted, so only LLVM's code generator runs, not its optimiser.
    """

    def __init__(self, text: str, names: Sequence[str], *, optimise: bool = True) -> None:
        self.name = disk_cache.digest(text, str(optimise), *names)
        with _locked():
            if not self._recall():
                self._generate(text, names, optimise)
                remember(self.name, self._binary)

    @classmethod
    def recalled(cls, name: str) -> Code | None:
        code = cls.__new__(cls)
        code.name = name
        with _locked():
            return code if code._recall() else None

    def _recall(self) -> bool:
        with suppress(image.Unlinkable):
            if (binary := recall(self.name)) is not None:
                self._load(binary)
                return True
        return False

    def _generate(self, text: str, names: Sequence[str], optimise: bool) -> None:
        if LINKS_IMAGES:
            from xpgrad.compiler.llvm.elf import link

            with suppress(image.Unlinkable):
                return self._load(("image", link(llvm().emit(text, host(), optimise=optimise), names)))
        self._load(
            ("object", _portable().emit(text, host(), optimise=optimise, for_image=False), list(names))
        )

    def _load(self, binary: tuple[Any, ...]) -> None:
        _free_unused()
        form, *parts = self._binary = binary
        addresses, free = image.load(*parts) if form == "image" else _portable().load(*parts, host())
        self.addresses: dict[str, int] = addresses
        self._retire = weakref.finalize(self, _unused.append, free)
        self._retire.atexit = False

    def keep_on_disk(self) -> None:
        """For code that a new entry refers to. Its own may have been evicted since it was loaded."""
        if not disk_cache.touch(_key(self.name)):
            remember(self.name, self._binary)

    def keep_for_good(self) -> None:
        """For code that other threads may still be running while the interpreter shuts down."""
        self._retire.detach()


# The code that holds each kernel, by the kernel's name, for as long as some program uses it.
kernels: weakref.WeakValueDictionary[str, Code] = weakref.WeakValueDictionary()
