"""The native loop that walks a plan, so that a whole step is one call with the GIL released.

A program is a list of 64-bit words: the number of slots, then instructions. Slot 0 is the status, and
the next ones point at the data of the arrays given. An instruction is its length, then one of

    END
    SET, target slot, source slot, addend
    JUMP, slot, word to go to unless the slot is 0
    SKIP, slot, word to go to if the byte that the slot points at is 0
    a function's address, then its operands

A function is `void(ptr slots, ptr operands, i64 chunk, ptr scratch)`. `scratch` is `SCRATCH_BYTES` of aligned
memory that belongs to the running thread. The caller's is the start of the first array.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

from xpgrad.compiler.llvm.machine import Code

END, SET, JUMP, SKIP = 0, 1, 2, 3
STATUS, FIRST_ARRAY = 0, 1
SCRATCH_BYTES = 1 << 21
# Statuses other than 0.
BAD_INDEX, IN_LIBRARY = 1, 2

# Reading these fields natively saves a microsecond per array. Both layouts are fixed by the C APIs:
# a tuple's items follow its header, and an ndarray's first field is its data pointer.
_ITEMS, _DATA = tuple.__basicsize__, object.__basicsize__

TEXT = f"""
define i64 @run(ptr %program, ptr %arrays, i64 %count) nounwind {{
entry:
  %size = load i64, ptr %program
  %slots = alloca i64, i64 %size
  store i64 0, ptr %slots
  %items = getelementptr i8, ptr %arrays, i64 {_ITEMS}
  br label %bind
bind:
  %n = phi i64 [0, %entry], [%n1, %bind]
  %item = getelementptr ptr, ptr %items, i64 %n
  %array = load ptr, ptr %item
  %field = getelementptr i8, ptr %array, i64 {_DATA}
  %data = load i64, ptr %field
  %n1 = add i64 %n, 1
  %bound = getelementptr i64, ptr %slots, i64 %n1
  store i64 %data, ptr %bound
  %more = icmp ult i64 %n1, %count
  br i1 %more, label %bind, label %fetch
fetch:
  %at = phi i64 [1, %bind], [%next, %set], [%chosen, %jump], [%onward, %skip], [%next, %call]
  %here = getelementptr i64, ptr %program, i64 %at
  %length = load i64, ptr %here
  %next = add i64 %at, %length
  %opcode_at = getelementptr i64, ptr %here, i64 1
  %opcode = load i64, ptr %opcode_at
  %first_at = getelementptr i64, ptr %here, i64 2
  %second_at = getelementptr i64, ptr %here, i64 3
  switch i64 %opcode, label %call [i64 {END}, label %end i64 {SET}, label %set
                                   i64 {JUMP}, label %jump i64 {SKIP}, label %skip]
set:
  %target = load i64, ptr %first_at
  %source = load i64, ptr %second_at
  %addend_at = getelementptr i64, ptr %here, i64 4
  %addend = load i64, ptr %addend_at
  %source_at = getelementptr i64, ptr %slots, i64 %source
  %old = load i64, ptr %source_at
  %new = add i64 %old, %addend
  %target_at = getelementptr i64, ptr %slots, i64 %target
  store i64 %new, ptr %target_at
  br label %fetch
jump:
  %tested = load i64, ptr %first_at
  %destination = load i64, ptr %second_at
  %tested_at = getelementptr i64, ptr %slots, i64 %tested
  %remaining = load i64, ptr %tested_at
  %again = icmp ne i64 %remaining, 0
  %chosen = select i1 %again, i64 %destination, i64 %next
  br label %fetch
skip:
  %pointer = load i64, ptr %first_at
  %beyond = load i64, ptr %second_at
  %pointer_at = getelementptr i64, ptr %slots, i64 %pointer
  %flag_at = load ptr, ptr %pointer_at
  %flag = load i8, ptr %flag_at
  %holds = icmp ne i8 %flag, 0
  %onward = select i1 %holds, i64 %next, i64 %beyond
  br label %fetch
call:
  %function = inttoptr i64 %opcode to ptr
  %scratch_at = getelementptr i64, ptr %slots, i64 {FIRST_ARRAY}
  %scratch = load ptr, ptr %scratch_at
  call void %function(ptr %slots, ptr %first_at, i64 0, ptr %scratch)
  %status = load i64, ptr %slots
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %fetch, label %end
end:
  %result = load i64, ptr %slots
  ret i64 %result
}}
"""


@functools.cache
def native_run() -> Callable[[int, tuple[Any, ...], int], int]:
    """`run(program address, arrays, len(arrays))`, which returns the status: 0 for success."""
    code = Code(TEXT, ["run"], optimise=False)
    code.keep_for_good()
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.py_object, ctypes.c_int64)(
        code.addresses["run"]
    )
