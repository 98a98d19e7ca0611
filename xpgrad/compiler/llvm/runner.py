"""The native loop that walks a plan, so that a whole step is one call with the GIL released.

A program is a list of 64-bit words: the number of slots, then instructions. Slot 0 is the status, and
the next ones point at the arena, the inputs and the outputs. An instruction is its length, then one of

    END
    SET, target slot, source slot, addend
    JUMP, slot, word to go to unless the slot is 0
    SKIP, slot, word to go to if the byte that the slot points at is 0
    a function's address, then its operands

A function is `void(ptr slots, ptr operands, i64 chunk, ptr scratch)`. `scratch` is `SCRATCH_BYTES` of aligned
memory that belongs to the running thread. The caller's is the start of the arena.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable

import numpy as np

from xpgrad.compiler.llvm import c_api
from xpgrad.compiler.llvm.c_api import ALIGNED, C_CONTIGUOUS, DATA, FLAGS, OWNS_DATA, TYPE, WRITEABLE

END, SET, JUMP, SKIP = 0, 1, 2, 3
STATUS, FIRST_ARRAY = 0, 1
SCRATCH_BYTES = 1 << 21
# Statuses other than 0.
BAD_INDEX, IN_LIBRARY = 1, 2

# The words of a header: the addresses of the program, of any allocator for the outputs and of any timings,
# then the number of outputs, and for each the address of its dtype, its rank and the address of its shape.
PROGRAM, ALLOCATOR, TIMINGS, _OUTPUT_COUNT, _OUTPUTS = range(5)

_OVERWRITABLE = C_CONTIGUOUS | OWNS_DATA | ALIGNED | WRITEABLE
# The list of inputs, and a cell. A view, such as one from `.value`, would be a third.
_HOLDERS = 2
# Before 3.13 the clock returns the time. Since, it writes it to its argument.
_CLOCK, _NOW = (
    ("PyTime_PerfCounterRaw", "%written")
    if sys.version_info >= (3, 13)
    else ("_PyTime_GetPerfCounter", "%read")
)

_SOURCE = f"""
define internal i64 @nanoseconds(ptr %table) nounwind {{
entry:
  %time = alloca i64
  %read = call i64 ${_CLOCK}(ptr %time)
  %written = load i64, ptr %time
  ret i64 {_NOW}
}}

define internal void @walk(ptr %table, ptr %program, ptr %slots, ptr %timings) nounwind {{
entry:
  %scratch = load ptr, ptr [%slots + {FIRST_ARRAY}]
  %is_timed = icmp ne ptr %timings, null
  br label %fetch
fetch:
  %at = phi i64 [1, %entry], [%next, %set], [%chosen, %jump], [%onward, %skip], [%next, %called]
  %here = getelementptr i64, ptr %program, i64 %at
  %length = load i64, ptr %here
  %next = add i64 %at, %length
  %opcode = load i64, ptr [%here + 1]
  %is_function = icmp ugt i64 %opcode, {SKIP}
  br i1 %is_function, label %function, label %control
control:
  switch i64 %opcode, label %end [i64 {SET}, label %set i64 {JUMP}, label %jump i64 {SKIP}, label %skip]
set:
  %target = load i64, ptr [%here + 2]
  %source = load i64, ptr [%here + 3]
  %addend = load i64, ptr [%here + 4]
  %old = load i64, ptr [%slots + %source]
  %new = add i64 %old, %addend
  store i64 %new, ptr [%slots + %target]
  br label %fetch
jump:
  %tested = load i64, ptr [%here + 2]
  %destination = load i64, ptr [%here + 3]
  %remaining = load i64, ptr [%slots + %tested]
  %again = icmp ne i64 %remaining, 0
  %chosen = select i1 %again, i64 %destination, i64 %next
  br label %fetch
skip:
  %pointer = load i64, ptr [%here + 2]
  %beyond = load i64, ptr [%here + 3]
  %flag_at = load ptr, ptr [%slots + %pointer]
  %flag = load i8, ptr %flag_at
  %holds = icmp ne i8 %flag, 0
  %onward = select i1 %holds, i64 %next, i64 %beyond
  br label %fetch
function:
  %kernel = inttoptr i64 %opcode to ptr
  br i1 %is_timed, label %timed, label %call
call:
  call void %kernel(ptr %slots, ptr [%here + 2], i64 0, ptr %scratch)
  br label %called
timed:
  %start = call i64 @nanoseconds(ptr %table)
  call void %kernel(ptr %slots, ptr [%here + 2], i64 0, ptr %scratch)
  %stop = call i64 @nanoseconds(ptr %table)
  %taken = sub i64 %stop, %start
  %timing = getelementptr i64, ptr %timings, i64 %at
  %earlier = atomicrmw add ptr %timing, i64 %taken monotonic
  %count = atomicrmw add ptr [%timing + 1], i64 1 monotonic
  br label %called
called:
  %status = load i64, ptr %slots
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %fetch, label %end
end:
  ret void
}}

define internal i1 @is_array_with(ptr %table, ptr %object, i32 %wanted) nounwind {{
entry:
  %type = load ptr, ptr [%object + {TYPE} bytes]
  %is_array = icmp eq ptr %type, $ndarray
  br i1 %is_array, label %array, label %other
array:
  %flags = load i32, ptr [%object + {FLAGS} bytes]
  %found = and i32 %flags, %wanted
  %has_all = icmp eq i32 %found, %wanted
  ret i1 %has_all
other:
  ret i1 false
}}

; Points `slots` at the inputs. Scalars and arrays in other orders are copied, and `copies` holds those.
define internal i1 @bind(ptr %table, ptr %inputs, i64 %count, ptr %slots, ptr %copies) nounwind {{
entry:
  br label %next
next:
  %n = phi i64 [0, %entry], [%n1, %point]
  %more = icmp ult i64 %n, %count
  br i1 %more, label %look, label %leave
look:
  %given = call ptr $PyList_GetItem(ptr %inputs, i64 %n)
  %is_ready = call i1 @is_array_with(ptr %table, ptr %given, i32 {C_CONTIGUOUS})
  br i1 %is_ready, label %point, label %convert
convert:
  %copy = call ptr $PyArray_FromAny(ptr %given, ptr null, i32 0, i32 0, i32 {C_CONTIGUOUS}, ptr null)
  %failed = icmp eq ptr %copy, null
  br i1 %failed, label %leave, label %hold
hold:
  %error = call i32 $PyList_Append(ptr %copies, ptr %copy)
  call void $Py_DecRef(ptr %copy)
  %held = icmp eq i32 %error, 0
  br i1 %held, label %point, label %leave
point:
  %array = phi ptr [%given, %look], [%copy, %hold]
  %data = load ptr, ptr [%array + {DATA} bytes]
  store ptr %data, ptr [%slots + %n]
  %n1 = add i64 %n, 1
  br label %next
leave:
  %bound = phi i1 [true, %next], [false, %convert], [false, %hold]
  ret i1 %bound
}}

; Fills the list `outputs`, and points `slots` at them.
define internal i1 @allocate(ptr %table, ptr %header, ptr %inputs, ptr %sources, ptr %outputs, ptr %slots)
    nounwind {{
entry:
  %count = load i64, ptr [%header + {_OUTPUT_COUNT}]
  %specs = getelementptr i64, ptr %header, i64 {_OUTPUTS}
  %numbers = load ptr, ptr [%sources + {DATA} bytes]
  br label %next
next:
  %n = phi i64 [0, %entry], [%n1, %point]
  %more = icmp ult i64 %n, %count
  br i1 %more, label %look, label %leave
look:
  %source = load i64, ptr [%numbers + %n]
  %has_source = icmp sge i64 %source, 0
  br i1 %has_source, label %inspect, label %make
inspect:
  %input = call ptr $PyList_GetItem(ptr %inputs, i64 %source)
  %counted = call ptr $PyObject_CallOneArg(ptr $getrefcount, ptr %input)
  call void $Py_DecRef(ptr %counted)
  %is_unseen = icmp eq ptr %counted, $holders
  %is_plain = call i1 @is_array_with(ptr %table, ptr %input, i32 {_OVERWRITABLE})
  %is_free = and i1 %is_unseen, %is_plain
  br i1 %is_free, label %reuse, label %make
reuse:
  call void $Py_IncRef(ptr %input)
  br label %point
make:
  %word = mul i64 %n, 3
  %spec = getelementptr i64, ptr %specs, i64 %word
  %dtype = load ptr, ptr %spec
  %wide_rank = load i64, ptr [%spec + 1]
  %rank = trunc i64 %wide_rank to i32
  %shape = load ptr, ptr [%spec + 2]
  call void $Py_IncRef(ptr %dtype)
  %new = call ptr $PyArray_NewFromDescr(ptr $ndarray, ptr %dtype, i32 %rank, ptr %shape, ptr null, ptr null,
    i32 0, ptr null)
  %failed = icmp eq ptr %new, null
  br i1 %failed, label %leave, label %point
point:
  %array = phi ptr [%input, %reuse], [%new, %make]
  %unused = call i32 $PyList_SetItem(ptr %outputs, i64 %n, ptr %array)
  %data = load ptr, ptr [%array + {DATA} bytes]
  store ptr %data, ptr [%slots + %n]
  %n1 = add i64 %n, 1
  br label %next
leave:
  %allocated = phi i1 [true, %next], [false, %make]
  ret i1 %allocated
}}

define ptr @run(ptr %self, ptr %arguments, i64 %argument_count) nounwind {{
entry:
  %table = load ptr, ptr [%self + {DATA} bytes]
  %header_array = load ptr, ptr [%arguments + 0]
  %arena = load ptr, ptr [%arguments + 1]
  %inputs = load ptr, ptr [%arguments + 2]
  %sources = load ptr, ptr [%arguments + 3]
  %finished = load ptr, ptr [%arguments + 4]
  %header = load ptr, ptr [%header_array + {DATA} bytes]
  %program = load ptr, ptr [%header + {PROGRAM}]
  %size = load i64, ptr %program
  %slots = alloca i64, i64 %size
  store i64 0, ptr %slots
  %memory = load ptr, ptr [%arena + {DATA} bytes]
  store ptr %memory, ptr [%slots + {FIRST_ARRAY}]
  %input_slots = getelementptr i64, ptr %slots, i64 {FIRST_ARRAY + 1}
  %input_count = call i64 $PyList_Size(ptr %inputs)
  %output_count = load i64, ptr [%header + {_OUTPUT_COUNT}]
  %copies = call ptr $PyList_New(i64 0)
  %outputs = call ptr $PyList_New(i64 %output_count)
  %no_copies = icmp eq ptr %copies, null
  %no_outputs = icmp eq ptr %outputs, null
  %no_memory = or i1 %no_copies, %no_outputs
  %no_list = icmp slt i64 %input_count, 0
  %stops = or i1 %no_memory, %no_list
  br i1 %stops, label %raise, label %bind
bind:
  %bound = call i1 @bind(ptr %table, ptr %inputs, i64 %input_count, ptr %input_slots, ptr %copies)
  %allocator = load ptr, ptr [%header + {ALLOCATOR}]
  br i1 %bound, label %choose, label %raise
choose:
  %has_allocator = icmp ne ptr %allocator, null
  br i1 %has_allocator, label %install, label %allocate
install:
  %replaced = call ptr $PyDataMem_SetHandler(ptr %allocator)
  %refused = icmp eq ptr %replaced, null
  br i1 %refused, label %raise, label %allocate
allocate:
  %usual = phi ptr [null, %choose], [%replaced, %install]
  %output_slots = getelementptr i64, ptr %input_slots, i64 %input_count
  %made = call i1 @allocate(ptr %table, ptr %header, ptr %inputs, ptr %sources, ptr %outputs,
    ptr %output_slots)
  br i1 %has_allocator, label %restore, label %allocated
restore:
  %ours = call ptr $PyDataMem_SetHandler(ptr %usual)
  call void $Py_DecRef(ptr %ours)
  call void $Py_DecRef(ptr %usual)
  br label %allocated
allocated:
  br i1 %made, label %compute, label %raise
compute:
  %timings = load ptr, ptr [%header + {TIMINGS}]
  %thread = call ptr $PyEval_SaveThread()
  call void @walk(ptr %table, ptr %program, ptr %slots, ptr %timings)
  call void $PyEval_RestoreThread(ptr %thread)
  %status = load i64, ptr %slots
  %fine = icmp eq i64 %status, 0
  br i1 %fine, label %deliver, label %report
deliver:
  %unused = call i32 $PyList_SetItem(ptr %finished, i64 0, ptr %outputs)
  call void $Py_IncRef(ptr %outputs)
  br label %report
report:
  %number = call ptr $PyLong_FromSsize_t(i64 %status)
  br label %leave
raise:
  br label %leave
leave:
  %result = phi ptr [%number, %report], [null, %raise]
  call void $Py_DecRef(ptr %copies)
  call void $Py_DecRef(ptr %outputs)
  ret ptr %result
}}
"""


def text() -> str:
    return c_api.expanded(_SOURCE)


@functools.cache
def native_run() -> Callable[..., int]:
    """`run(header, arena, inputs, sources, finished)`, which returns the status: 0 for success.

    On success the list `finished` gets the outputs as its first item. Output `n` is input `sources[n]`, if
    that is not -1 and only `inputs` and a cell hold the array.
    """
    # Small integers are unique and never freed, so a count can be compared by its address.
    given = {"ndarray": np.ndarray, "getrefcount": sys.getrefcount, "holders": _HOLDERS}
    return c_api.builtin(_SOURCE, "run", given)
