"""Running a table of `checks` natively, at about 10 ns a row.

Native code knows quick ways to see that the commonest tests pass. Where those fail it calls the test itself,
so the answer is always the one that Python would give.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.compiler import assumptions
from xpgrad.compiler.llvm import c_api
from xpgrad.compiler.llvm.c_api import C_CONTIGUOUS, DATA, DTYPE, FLAGS, RANK, SHAPE, TYPE
from xpgrad.compiler.reach import class_of

# The words are the counts of rows and of places taken, then those places, then rows of the words below.
# An array's spec, at the word `_QUICK` of its row, is its dtype, flags and rank and then its shape.
_HOLDER, _GETTER, _KEY, _KEY_FIRST, _TEST, _EXPECTED, _WAY, _QUICK, _ROW_WORDS = range(9)
_NONE, _IDENTITY, _TYPE, _LENGTH, _REFERENT, _TWIN, _ARRAY = range(7)

# The C function for a getter, and whether that takes the key first. Some have no use for a second argument.
_GETTERS: dict[Any, tuple[str, bool]] = {
    getattr: ("PyObject_GetAttr", False),
    operator.getitem: ("PyObject_GetItem", False),
    class_of: ("PyObject_Type", False),
    assumptions.apply: ("PyObject_CallOneArg", True),
    assumptions.referent: ("PyObject_CallNoArgs", True),
}

_SOURCE = f"""
define internal i1 @has_spec(ptr %table, ptr %now, ptr %spec) nounwind {{
entry:
  %type = load ptr, ptr [%now + {TYPE} bytes]
  %is_array = icmp eq ptr %type, $ndarray
  br i1 %is_array, label %array, label %differs
array:
  %dtype = load ptr, ptr [%now + {DTYPE} bytes]
  %flags = load i32, ptr [%now + {FLAGS} bytes]
  %narrow_rank = load i32, ptr [%now + {RANK} bytes]
  %shape = load ptr, ptr [%now + {SHAPE} bytes]
  %wanted_dtype = load ptr, ptr [%spec + 0]
  %wanted_flags = load i64, ptr [%spec + 1]
  %wanted_rank = load i64, ptr [%spec + 2]
  %wanted_shape = getelementptr i64, ptr %spec, i64 3
  %rank = zext i32 %narrow_rank to i64
  %wide_flags = zext i32 %flags to i64
  %present = and i64 %wide_flags, %wanted_flags
  %same_dtype = icmp eq ptr %dtype, %wanted_dtype
  %same_flags = icmp eq i64 %present, %wanted_flags
  %same_rank = icmp eq i64 %rank, %wanted_rank
  %same_kind = and i1 %same_dtype, %same_flags
  %same = and i1 %same_kind, %same_rank
  br i1 %same, label %next, label %differs
next:
  %axis = phi i64 [0, %array], [%axis1, %compare]
  %more = icmp ult i64 %axis, %rank
  br i1 %more, label %compare, label %agrees
compare:
  %extent = load i64, ptr [%shape + %axis]
  %wanted_extent = load i64, ptr [%wanted_shape + %axis]
  %axis1 = add i64 %axis, 1
  %same_extent = icmp eq i64 %extent, %wanted_extent
  br i1 %same_extent, label %next, label %differs
agrees:
  ret i1 true
differs:
  ret i1 false
}}

; Fills the list `found` as far as the rows hold, and returns whether all do. An error may be set if not.
define internal i1 @walk(ptr %table, ptr %words, ptr %rows, i64 %count, ptr %found) nounwind {{
entry:
  %operands = alloca ptr, i64 2
  br label %next
next:
  %n = phi i64 [0, %entry], [%place, %passed]
  %more = icmp ult i64 %n, %count
  br i1 %more, label %locate, label %hold
locate:
  %place = add i64 %n, 1
  %word = mul i64 %n, {_ROW_WORDS}
  %row = getelementptr i64, ptr %rows, i64 %word
  %holder_place = load i64, ptr [%row + {_HOLDER}]
  %holder = call ptr $PyList_GetItem(ptr %found, i64 %holder_place)
  %getter = load ptr, ptr [%row + {_GETTER}]
  %stays = icmp eq ptr %getter, null
  br i1 %stays, label %stay, label %get
stay:
  call void $Py_IncRef(ptr %holder)
  br label %keep
get:
  %key = load ptr, ptr [%row + {_KEY}]
  %order = load i64, ptr [%row + {_KEY_FIRST}]
  %key_first = icmp ne i64 %order, 0
  %first = select i1 %key_first, ptr %key, ptr %holder
  %second = select i1 %key_first, ptr %holder, ptr %key
  %part = call ptr %getter(ptr %first, ptr %second)
  %missing = icmp eq ptr %part, null
  br i1 %missing, label %fail, label %keep
keep:
  %now = phi ptr [%holder, %stay], [%part, %get]
  %unused = call i32 $PyList_SetItem(ptr %found, i64 %place, ptr %now)
  %way = load i64, ptr [%row + {_WAY}]
  %quick = load i64, ptr [%row + {_QUICK}]
  %pointer = inttoptr i64 %quick to ptr
  switch i64 %way, label %passed [i64 {_IDENTITY}, label %identity i64 {_TYPE}, label %type
    i64 {_LENGTH}, label %length i64 {_REFERENT}, label %referent i64 {_TWIN}, label %twin
    i64 {_ARRAY}, label %array]
identity:
  %is_same = icmp eq ptr %now, %pointer
  br i1 %is_same, label %passed, label %ask
type:
  %own_type = load ptr, ptr [%now + {TYPE} bytes]
  %has_type = icmp eq ptr %own_type, %pointer
  br i1 %has_type, label %passed, label %fail
length:
  %size = call i64 $PyObject_Size(ptr %now)
  %has_length = icmp eq i64 %size, %quick
  br i1 %has_length, label %passed, label %fail
referent:
  %target = call ptr $PyObject_CallNoArgs(ptr %pointer)
  call void $Py_DecRef(ptr %target)
  %is_target = icmp eq ptr %now, %target
  %is_alive = icmp ne ptr %now, $None
  %is_referent = and i1 %is_target, %is_alive
  br i1 %is_referent, label %passed, label %fail
twin:
  %other = call ptr $PyList_GetItem(ptr %found, i64 %quick)
  %is_twin = icmp eq ptr %now, %other
  br i1 %is_twin, label %passed, label %fail
array:
  %has_spec = call i1 @has_spec(ptr %table, ptr %now, ptr [%words + %quick])
  br i1 %has_spec, label %passed, label %ask
ask:
  %test = load ptr, ptr [%row + {_TEST}]
  %expected = load ptr, ptr [%row + {_EXPECTED}]
  store ptr %now, ptr [%operands + 0]
  store ptr %expected, ptr [%operands + 1]
  %answer = call ptr $PyObject_Vectorcall(ptr %test, ptr %operands, i64 2, ptr null)
  %raised = icmp eq ptr %answer, null
  br i1 %raised, label %fail, label %judge
judge:
  %truth = call i32 $PyObject_IsTrue(ptr %answer)
  call void $Py_DecRef(ptr %answer)
  %is_true = icmp sgt i32 %truth, 0
  br i1 %is_true, label %passed, label %fail
passed:
  br label %next
hold:
  ret i1 true
fail:
  ret i1 false
}}

define ptr @check(ptr %self, ptr %arguments, i64 %argument_count) nounwind {{
entry:
  %table = load ptr, ptr [%self + {DATA} bytes]
  %words_array = load ptr, ptr [%arguments + 0]
  %subject = load ptr, ptr [%arguments + 2]
  %words = load ptr, ptr [%words_array + {DATA} bytes]
  %count = load i64, ptr [%words + 0]
  %taken_count = load i64, ptr [%words + 1]
  %taken = getelementptr i64, ptr %words, i64 2
  %places = add i64 %count, 1
  %found = call ptr $PyList_New(i64 %places)
  %no_memory = icmp eq ptr %found, null
  br i1 %no_memory, label %leave, label %begin
begin:
  call void $Py_IncRef(ptr %subject)
  %unused = call i32 $PyList_SetItem(ptr %found, i64 0, ptr %subject)
  %holds = call i1 @walk(ptr %table, ptr %words, ptr [%taken + %taken_count], i64 %count, ptr %found)
  br i1 %holds, label %gather, label %failed
gather:
  %list = call ptr $PyList_New(i64 %taken_count)
  %no_list = icmp eq ptr %list, null
  br i1 %no_list, label %leave, label %next
next:
  %n = phi i64 [0, %gather], [%n1, %take]
  %more = icmp ult i64 %n, %taken_count
  br i1 %more, label %take, label %leave
take:
  %place = load i64, ptr [%taken + %n]
  %item = call ptr $PyList_GetItem(ptr %found, i64 %place)
  call void $Py_IncRef(ptr %item)
  %also_unused = call i32 $PyList_SetItem(ptr %list, i64 %n, ptr %item)
  %n1 = add i64 %n, 1
  br label %next
failed:
  %error = call ptr $PyErr_Occurred()
  %raised = icmp ne ptr %error, null
  br i1 %raised, label %sort, label %refuse
sort:
  %matches = call i32 $PyErr_ExceptionMatches(ptr $CHANGED)
  %is_change = icmp ne i32 %matches, 0
  br i1 %is_change, label %refuse, label %leave
refuse:
  call void $PyErr_Clear()
  %none = getelementptr i8, ptr $None, i64 0
  call void $Py_IncRef(ptr %none)
  br label %leave
leave:
  %result = phi ptr [null, %entry], [null, %gather], [%list, %next], [null, %sort], [%none, %refuse]
  call void $Py_DecRef(ptr %found)
  ret ptr %result
}}
"""


def text() -> str:
    return c_api.expanded(_SOURCE)


@functools.cache
def _native() -> tuple[Callable[..., Any], dict[Any, tuple[int, bool]]]:
    """`check(words, the objects that they point at, subject)`, and the getters' addresses."""
    check = c_api.builtin(
        _SOURCE, "check", {"ndarray": np.ndarray, "None": None, "CHANGED": assumptions.CHANGED}
    )
    return check, {getter: (c_api.address(name), flag) for getter, (name, flag) in _GETTERS.items()}


def _with_key(getter: Callable[[Any, Any], Any], key: Any, holder: object) -> Any:
    return getter(holder, key)


def _quick_way(test: assumptions.Test | None, expected: Any) -> tuple[int, int]:
    if test is None:
        return _NONE, 0
    if test is assumptions.has_type or test is assumptions.is_referent:
        return _TYPE if test is assumptions.has_type else _REFERENT, id(expected)
    if test is assumptions.has_length or test is assumptions.is_twin:
        return _LENGTH if test is assumptions.has_length else _TWIN, expected
    # No object is at address 0, so that the test is always called.
    return _IDENTITY, id(expected) if test in (operator.is_, operator.eq, assumptions.is_same_atom) else 0


def native_checks(
    rows: Sequence[assumptions.Row], taken: Sequence[int]
) -> Callable[[object], list[Any] | None]:
    check, getters = _native()
    words, specs, held = [len(rows), len(taken), *taken], list[int](), list[object](rows)
    first_spec = len(words) + _ROW_WORDS * len(rows)
    for holder, getter, key, test, expected in rows:
        if getter is not None and getter not in getters:
            getter, key = assumptions.apply, functools.partial(_with_key, getter, key)
            held.append(key)
        function, key_first = (0, False) if getter is None else getters[getter]
        if test is assumptions.has_spec and expected.backend is NUMPY:
            way = _ARRAY, first_spec + len(specs)
            flags = C_CONTIGUOUS if expected.in_c_order else 0
            specs += id(expected.dtype), flags, len(expected.shape), *expected.shape
        else:
            way = _quick_way(test, expected)
        words += holder, function, id(key), key_first, id(test), id(expected), *way
    return functools.partial(check, np.array(words + specs, np.int64), held)
