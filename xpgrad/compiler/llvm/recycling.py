"""An allocator for large outputs, which keeps the memory of those that have been freed.

Fresh pages can cost several times more than the kernel that fills them. NumPy hands over a block only when
its array is gone, so no live array is ever touched. The GIL guards the blocks.
"""

from __future__ import annotations

import ctypes
import functools
import sys

import numpy as np

from xpgrad.backends import memory
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler.llvm import c_api, machine

_SMALLEST, _MOST_BLOCKS, MOST_BYTES = 1 << 13, 1024, 128 << 20
# When no block fits, the shapes may have changed for good. Then all go, unless they are this few.
_FEW_BLOCKS, _FEW_BYTES = 256, 16 << 20
# The words of the state. Each block is an address and a size, and the latest is the last.
_TABLE, _COUNT, _BYTES, _BLOCKS = range(4)
# The words of a `PyDataMem_Handler`: a name and a version, a context, and then its functions.
_CONTEXT, _FUNCTIONS = 16, ("allocate", "allocate_zeros", "reallocate", "release")
_USUAL_HANDLER = 306
_CAPSULE_NAME = b"mem_handler"

_SOURCE = f"""
define ptr @allocate(ptr %state, i64 %size) nounwind {{
entry:
  %table = load ptr, ptr [%state + {_TABLE}]
  %count = load i64, ptr [%state + {_COUNT}]
  %bytes = load i64, ptr [%state + {_BYTES}]
  %blocks = getelementptr i64, ptr %state, i64 {_BLOCKS}
  %is_small = icmp ult i64 %size, {_SMALLEST}
  br i1 %is_small, label %fresh, label %search
search:
  %left = phi i64 [%count, %entry], [%n, %compare]
  %more = icmp ne i64 %left, 0
  br i1 %more, label %compare, label %missed
compare:
  %n = sub i64 %left, 1
  %block = getelementptr [2 x i64], ptr %blocks, i64 %n
  %own_size = load i64, ptr [%block + 1]
  %fits = icmp eq i64 %own_size, %size
  br i1 %fits, label %take, label %search
take:
  %memory = load ptr, ptr %block
  %fewer = sub i64 %count, 1
  %last = getelementptr [2 x i64], ptr %blocks, i64 %fewer
  %moved = load <2 x i64>, ptr %last, align 8
  store <2 x i64> %moved, ptr %block, align 8
  %less = sub i64 %bytes, %size
  store i64 %fewer, ptr [%state + {_COUNT}]
  store i64 %less, ptr [%state + {_BYTES}]
  ret ptr %memory
missed:
  %many_blocks = icmp ugt i64 %count, {_FEW_BLOCKS}
  %many_bytes = icmp ugt i64 %bytes, {_FEW_BYTES}
  %many = or i1 %many_blocks, %many_bytes
  br i1 %many, label %empty, label %fresh
empty:
  %held = phi i64 [%count, %missed], [%k, %empty]
  %k = sub i64 %held, 1
  %old = getelementptr [2 x i64], ptr %blocks, i64 %k
  %old_memory = load ptr, ptr %old
  %old_size = load i64, ptr [%old + 1]
  store i64 %k, ptr [%state + {_COUNT}]
  store i64 0, ptr [%state + {_BYTES}]
  call void $release(ptr $context, ptr %old_memory, i64 %old_size)
  %is_empty = icmp eq i64 %k, 0
  br i1 %is_empty, label %fresh, label %empty
fresh:
  %new = call ptr $allocate(ptr $context, i64 %size)
  ret ptr %new
}}

define void @release(ptr %state, ptr %memory, i64 %size) nounwind {{
entry:
  %table = load ptr, ptr [%state + {_TABLE}]
  %count = load i64, ptr [%state + {_COUNT}]
  %bytes = load i64, ptr [%state + {_BYTES}]
  %total = add i64 %bytes, %size
  %is_large = icmp uge i64 %size, {_SMALLEST}
  %has_slot = icmp ult i64 %count, {_MOST_BLOCKS}
  %has_bytes = icmp ule i64 %total, {MOST_BYTES}
  %has_room = and i1 %has_slot, %has_bytes
  %is_kept = and i1 %is_large, %has_room
  br i1 %is_kept, label %keep, label %free
keep:
  %block = getelementptr [2 x i64], ptr [%state + {_BLOCKS}], i64 %count
  store ptr %memory, ptr %block
  store i64 %size, ptr [%block + 1]
  %count1 = add i64 %count, 1
  store i64 %count1, ptr [%state + {_COUNT}]
  store i64 %total, ptr [%state + {_BYTES}]
  ret void
free:
  call void $release(ptr $context, ptr %memory, i64 %size)
  ret void
}}

define ptr @allocate_zeros(ptr %state, i64 %count, i64 %size) nounwind {{
entry:
  %table = load ptr, ptr [%state + {_TABLE}]
  %new = call ptr $allocate_zeros(ptr $context, i64 %count, i64 %size)
  ret ptr %new
}}

define ptr @reallocate(ptr %state, ptr %memory, i64 %size) nounwind {{
entry:
  %table = load ptr, ptr [%state + {_TABLE}]
  %new = call ptr $reallocate(ptr $context, ptr %memory, i64 %size)
  ret ptr %new
}}
"""


def text() -> str:
    return c_api.expanded(_SOURCE)


def _usual_allocator() -> dict[str, int]:
    pointer = ctypes.c_void_p
    capsule = pointer.from_address(c_api.numpy_entry(_USUAL_HANDLER))
    handler = c_api.function("PyCapsule_GetPointer", pointer, pointer, ctypes.c_char_p)(
        capsule, _CAPSULE_NAME
    )
    return dict(zip(("context", *_FUNCTIONS), (ctypes.c_int64 * 5).from_address(handler + 8 * _CONTEXT)))


def _lasting_text(words: np.ndarray, text: bytes) -> int:
    words.view(np.uint8)[: len(text)] = list(text)
    return int(words.ctypes.data)


@functools.cache
def _state() -> np.ndarray:
    return c_api.lasting_words(_BLOCKS + 2 * _MOST_BLOCKS)


def bytes_kept() -> int:
    return int(_state()[_BYTES])


@functools.cache
def allocator() -> int:
    """The address of a capsule for NumPy's `PyDataMem_SetHandler`, which is never freed; 0 with no GIL."""
    if not getattr(sys, "_is_gil_enabled", lambda: True)():
        return 0
    code = machine.Code(text(), _FUNCTIONS, optimise=False)
    code.keep_for_good()
    # It lets its blocks go by itself when none fits.
    memory.caches.append(memory.Cache(NUMPY, bytes_kept, lambda: None))
    _state()[_TABLE] = c_api.table(_SOURCE, _usual_allocator()).ctypes.data
    handler = c_api.lasting_words(_CONTEXT + 1 + len(_FUNCTIONS))
    handler[_CONTEXT:] = _state().ctypes.data, *(code.addresses[name] for name in _FUNCTIONS)
    address = _lasting_text(handler, b"xpgrad_outputs".ljust(8 * _CONTEXT - 1, b"\0") + b"\1")
    make = c_api.function("PyCapsule_New", *[ctypes.c_void_p] * 4)
    return int(make(address, _lasting_text(c_api.lasting_words(2), _CAPSULE_NAME), None))
