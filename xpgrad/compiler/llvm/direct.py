"""LLVM through the C functions of llvmlite's library, on Linux.

llvmlite's Python binding takes four times as long to import as its library takes to load, and lets one thread
at a time into LLVM. These functions are not public, so `machine` uses them only in releases that are known.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import struct
from collections import defaultdict
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import llvmlite

from xpgrad.compiler.llvm.image import libc

_PATH = os.path.join(os.path.dirname(llvmlite.__file__), "binding", "libllvmlite.so")
_OBJECT_FILE = 1
_PT_LOAD, _PF_W = 1, 2

# ctypes holds the GIL while it loads a library, but not while it calls the loader.
if hasattr(libc(), "dlopen"):
    libc().dlopen(os.fsencode(_PATH), os.RTLD_NOW)
_library = ctypes.CDLL(_PATH)


def _function(name: str, result: Any, *arguments: Any, slow: bool = False) -> Any:
    """A quick one keeps the GIL, since getting that back from a busy thread takes 5 ms."""
    prototype = ctypes.CFUNCTYPE if slow else ctypes.PYFUNCTYPE
    return prototype(result, *arguments)((f"LLVMPY_{name}", _library))


_find_target = _function("GetTargetFromTriple", c_void_p, c_char_p, c_void_p)
_new_machine = _function(
    "CreateTargetMachine",
    c_void_p,
    c_void_p,
    *[c_char_p] * 3,
    c_int,
    c_char_p,
    c_char_p,
    c_int,
    c_int,
    c_char_p,
)
_new_context = _function("ContextCreate", c_void_p)
_parse = _function("ParseAssembly", c_void_p, c_void_p, c_char_p, c_void_p)
_set_triple = _function("SetTarget", None, c_void_p, c_char_p)
_emit = _function("TargetMachineEmitToMemory", c_void_p, c_void_p, c_void_p, c_int, c_void_p, slow=True)
_buffer_start = _function("GetBufferStart", c_void_p, c_void_p)
_buffer_size = _function("GetBufferSize", c_size_t, c_void_p)
_free_buffer = _function("DisposeMemoryBuffer", None, c_void_p)
_free_context = _function("ContextDispose", None, c_void_p)
_free_string = _function("DisposeString", None, c_void_p)

# Target machines that no thread is using. Each takes milliseconds to set up.
_idle: defaultdict[tuple[tuple[str, str, str], bool], list[int]] = defaultdict(list)


def _taken(string: c_char_p) -> str:
    text = (string.value or b"").decode(errors="replace")
    _free_string(string)
    return text


def _ask(name: str) -> str:
    _function(name, None, c_void_p)(byref(answer := c_char_p()))
    return _taken(answer)


def host() -> tuple[str, str, str]:
    features = sorted(filter(None, _ask("GetHostCPUFeatures").split(",")), key=lambda feature: feature[1:])
    return _ask("GetProcessTriple"), _ask("GetHostCPUName"), ",".join(features)


def _machine(processor: tuple[str, str, str], optimise: bool) -> int:
    try:
        return _idle[processor, optimise].pop()
    except IndexError:
        triple, name, features = map(str.encode, processor)
    if not (target := _find_target(triple, byref(error := c_char_p()))):
        raise RuntimeError(_taken(error))
    if not (
        machine := _new_machine(target, triple, name, features, 2 * optimise, b"pic", b"small", 0, 0, b"")
    ):
        raise RuntimeError(f"LLVM has no target machine for {processor}")
    return int(machine)


def emit(text: str, processor: tuple[str, str, str], *, optimise: bool) -> bytes:
    """An object file for `elf.link`. Threads may call this together, since each has a context of its own."""
    machine, context, error = _machine(processor, optimise), _new_context(), c_char_p()
    try:
        if not (module := _parse(context, text.encode(), byref(error))):
            raise RuntimeError(f"LLVM IR parsing error\n{_taken(error)}")
        _set_triple(module, processor[0].encode())
        if not (buffer := _emit(machine, module, _OBJECT_FILE, byref(error))):
            raise RuntimeError(_taken(error))
        data = ctypes.string_at(_buffer_start(buffer), _buffer_size(buffer))
        _free_buffer(buffer)
        return data
    finally:
        _free_context(context)  # And with it the module.
        _idle[processor, optimise].append(machine)


def release_pages() -> None:
    """Unmap the pages of LLVM's code and constants. They are the file's, and come back when next read."""
    found = (c_void_p * 4)()
    if not hasattr(libc(), "dladdr") or not libc().dladdr(_emit, found):
        return
    base = found[1] or 0
    table, size, count = struct.unpack("<32xQ14xHH", ctypes.string_at(base, 58))
    for number in range(count):
        kind, flags, start, length = struct.unpack(
            "<II8xQ8xQ", ctypes.string_at(base + table + number * size, 40)
        )
        # Only whole pages of segments that nothing can have written to.
        first, end = start + -start % mmap.PAGESIZE, start + length - (start + length) % mmap.PAGESIZE
        if kind == _PT_LOAD and not flags & _PF_W and first < end:
            libc().madvise(base + first, end - first, mmap.MADV_DONTNEED)


_function("InitializeNativeTarget", None)()
_function("InitializeNativeAsmPrinter", None)()
# Loading runs a little of every target's code, and little of that is needed again.
release_pages()
