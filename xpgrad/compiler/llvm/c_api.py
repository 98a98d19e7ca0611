"""Native code that uses the C APIs of Python and NumPy, and that Python calls as it does a builtin.

Such code holds no addresses, so it can be cached: it reads them from a table. The functions that it
uses, and the layout of an array's first fields, are the same in every supported version of both.
"""

from __future__ import annotations

import ctypes
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xpgrad.compiler.llvm.machine import Code

# Byte offsets in an array, and in any object.
DATA, RANK, SHAPE, _STRIDES, _BASE, DTYPE, FLAGS = range(object.__basicsize__, object.__basicsize__ + 56, 8)
TYPE = object.__basicsize__ - 8
C_CONTIGUOUS, OWNS_DATA, ALIGNED, WRITEABLE = 0x1, 0x4, 0x100, 0x400

_FASTCALL = 0x80
# Places in NumPy's table of functions.
_NUMPY = {"PyArray_FromAny": 69, "PyArray_NewFromDescr": 94, "PyDataMem_SetHandler": 304}
_OUTSIDE = re.compile(r"\$(\w+)")
_FIELD = re.compile(r"\[(%\w+) \+ (%?\w+)( bytes)?\]")


def function(name: str, result: type | None, *arguments: type) -> Any:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def address_of(pointer: Any) -> int:
    return ctypes.cast(pointer, ctypes.c_void_p).value or 0


def numpy_entry(place: int) -> int:
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = function("PyCapsule_GetPointer", ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        capsule, None
    )
    return ctypes.c_size_t.from_address(table + 8 * place).value


def address(name: str) -> int:
    return numpy_entry(_NUMPY[name]) if name in _NUMPY else address_of(getattr(ctypes.pythonapi, name))


def lasting_words(count: int) -> np.ndarray[Any, Any]:
    """Zeros that start a cache line and are never freed, as threads may use them while Python shuts down."""
    start = function("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(count + 16, 8)
    if not start:
        raise MemoryError
    return np.frombuffer(memoryview((ctypes.c_int64 * count).from_address(start + -start % 128)), np.int64)


def _outside_names(source: str) -> list[str]:
    return list(dict.fromkeys(_OUTSIDE.findall(source)))


def expanded(source: str) -> str:
    """LLVM IR, from IR with two shorthands.

    `[%p + n]` is the address `n` words after `%p`, or with `n bytes` that many bytes. `$name` is a pointer
    from the table at `%table`.
    """
    names, lines = _outside_names(source), list[str]()

    def emit(instruction: str) -> str:
        lines.append(f"%t{len(lines)} = {instruction}")
        return f"%t{len(lines) - 1}"

    def field(match: re.Match[str]) -> str:
        return emit(f"getelementptr {'i8' if match[3] else 'i64'}, ptr {match[1]}, i64 {match[2]}")

    def outside(match: re.Match[str]) -> str:
        return emit(f"load ptr, ptr {emit(f'getelementptr i64, ptr %table, i64 {names.index(match[1])}')}")

    for line in source.splitlines():
        lines.append(_OUTSIDE.sub(outside, _FIELD.sub(field, line)))
    return "\n".join(lines)


def table(source: str, given: Mapping[str, int]) -> np.ndarray[Any, Any]:
    """What `source` names. Those that are not `given` are functions of the C APIs."""
    addresses = [given[name] if name in given else address(name) for name in _outside_names(source)]
    words = lasting_words(len(addresses))
    words[:] = addresses
    return words


def builtin(source: str, name: str, objects: Mapping[str, object]) -> Callable[..., Any]:
    """The function `ptr name(ptr self, ptr arguments, i64 count)`, which may name the lasting `objects`.

    `self` is the table, as an array.
    """
    given = {key: id(value) for key, value in objects.items()}
    code = Code(expanded(source), [name], optimise=False)
    code.keep_for_good()
    # A `PyMethodDef`, whose name is the empty text in its last word.
    definition = lasting_words(5)
    definition[:3] = definition[4:].ctypes.data, code.addresses[name], 0
    definition[2:3].view(np.int32)[0] = _FASTCALL
    make = function("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    made: Callable[..., Any] = make(definition.ctypes.data, table(source, given), None)
    return made
