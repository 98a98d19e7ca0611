"""The threads that share a kernel's chunks.

The caller takes chunks from the front and workers from the back, so each tends to meet the same data
in the next kernel. Workers spin briefly, then sleep on one of CPython's portable locks, which need no
GIL. A caller that finds the pool busy, or no worker awake, simply runs every chunk itself.
"""

from __future__ import annotations

import ctypes
import functools
import os

import numpy as np

from xpgrad.compiler.buffers import ALIGNMENT
from xpgrad.compiler.llvm import machine
from xpgrad.compiler.llvm.runner import SCRATCH_BYTES
from xpgrad.errors import ArgumentValueError

# Word offsets in the shared state. Those that different threads write are a cache line apart.
_BUSY, _FUNCTION, _SLOTS, _OPERANDS, _WORKERS, _ACQUIRE, _RELEASE = range(7)
_UNCLAIMED, _DONE, _FIRST_WORKER = 16, 32, 48
# A worker's words: whether it sleeps, its lock, the address of the state, and its scratch memory.
_WORKER_WORDS = 16
_SPINS = 4000


def text(triple: str) -> str:
    declaration, pause = "", ""
    if triple.startswith("x86_64"):
        declaration, pause = "declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"
    elif triple.startswith(("aarch64", "arm64")):
        declaration, pause = "declare void @llvm.aarch64.isb(i32)", "call void @llvm.aarch64.isb(i32 15)"
    fields = {
        "busy": _BUSY,
        "function": _FUNCTION,
        "slots": _SLOTS,
        "operands": _OPERANDS,
        "workers": _WORKERS,
        "acquire": _ACQUIRE,
        "release": _RELEASE,
        "unclaimed": _UNCLAIMED,
        "done": _DONE,
    }
    locate = "\n".join(
        f"%{name}_at = getelementptr i64, ptr %state, i64 {word}" for name, word in fields.items()
    )
    # `unclaimed` holds the chunks still to run: the first in its high half and the end in its low half.
    return f"""{declaration}
define internal i1 @run_one(ptr %state, i1 %from_front, ptr %scratch) nounwind {{
entry:
  {locate}
  br label %look
look:
  %range = load atomic i64, ptr %unclaimed_at monotonic, align 8
  %first = lshr i64 %range, 32
  %end = and i64 %range, 4294967295
  %some = icmp ult i64 %first, %end
  br i1 %some, label %claim, label %none
claim:
  %change = select i1 %from_front, i64 4294967296, i64 -1
  %rest = add i64 %range, %change
  %swap = cmpxchg ptr %unclaimed_at, i64 %range, i64 %rest acquire monotonic
  %won = extractvalue {{i64, i1}} %swap, 1
  br i1 %won, label %work, label %look
work:
  %last = add i64 %end, -1
  %chunk = select i1 %from_front, i64 %first, i64 %last
  %function = load ptr, ptr %function_at
  %slots = load ptr, ptr %slots_at
  %operands = load ptr, ptr %operands_at
  call void %function(ptr %slots, ptr %operands, i64 %chunk, ptr %scratch)
  %earlier = atomicrmw add ptr %done_at, i64 1 release
  ret i1 true
none:
  ret i1 false
}}

define void @worker(ptr %own) nounwind {{
entry:
  %lock_at = getelementptr i64, ptr %own, i64 1
  %lock = load ptr, ptr %lock_at
  %state_at = getelementptr i64, ptr %own, i64 2
  %state = load ptr, ptr %state_at
  %scratch_at = getelementptr i64, ptr %own, i64 3
  %scratch = load ptr, ptr %scratch_at
  {locate}
  br label %look
look:
  %spins = phi i64 [0, %entry], [0, %look], [%spins1, %idle], [0, %sleep]
  %worked = call i1 @run_one(ptr %state, i1 false, ptr %scratch)
  br i1 %worked, label %look, label %idle
idle:
  {pause}
  %spins1 = add i64 %spins, 1
  %patient = icmp ult i64 %spins1, {_SPINS}
  br i1 %patient, label %look, label %sleep
sleep:
  store atomic i64 1, ptr %own seq_cst, align 8
  %acquire = load ptr, ptr %acquire_at
  %acquired = call i32 %acquire(ptr %lock, i32 1)
  br label %look
}}

define void @share(ptr %slots, ptr %words, i64 %unused, ptr %scratch) nounwind {{
entry:
  %state = load ptr, ptr %words
  %kernel_at = getelementptr i64, ptr %words, i64 1
  %kernel = load ptr, ptr %kernel_at
  %chunks_at = getelementptr i64, ptr %words, i64 2
  %chunks = load i64, ptr %chunks_at
  %operands = getelementptr i64, ptr %words, i64 3
  {locate}
  %was_busy = atomicrmw xchg ptr %busy_at, i64 1 acquire
  %free = icmp eq i64 %was_busy, 0
  br i1 %free, label %publish, label %alone
alone:
  %chunk = phi i64 [0, %entry], [%chunk1, %alone]
  call void %kernel(ptr %slots, ptr %operands, i64 %chunk, ptr %scratch)
  %chunk1 = add i64 %chunk, 1
  %more = icmp ult i64 %chunk1, %chunks
  br i1 %more, label %alone, label %leave
publish:
  store ptr %kernel, ptr %function_at
  store ptr %slots, ptr %slots_at
  store ptr %operands, ptr %operands_at
  store atomic i64 0, ptr %done_at monotonic, align 8
  store atomic i64 %chunks, ptr %unclaimed_at seq_cst, align 8
  %workers = load i64, ptr %workers_at
  %helpers = add i64 %chunks, -1
  br label %next_worker
next_worker:
  %n = phi i64 [0, %publish], [%n1, %check], [%n1, %wake]
  %exists = icmp ult i64 %n, %workers
  %needed = icmp ult i64 %n, %helpers
  %wanted = and i1 %exists, %needed
  br i1 %wanted, label %check, label %work
check:
  %n1 = add i64 %n, 1
  %scaled = mul i64 %n, {_WORKER_WORDS}
  %word = add i64 %scaled, {_FIRST_WORKER}
  %own = getelementptr i64, ptr %state, i64 %word
  %slept = atomicrmw xchg ptr %own, i64 0 seq_cst
  %asleep = icmp ne i64 %slept, 0
  br i1 %asleep, label %wake, label %next_worker
wake:
  %lock_at = getelementptr i64, ptr %own, i64 1
  %lock = load ptr, ptr %lock_at
  %release = load ptr, ptr %release_at
  call void %release(ptr %lock)
  br label %next_worker
work:
  %worked = call i1 @run_one(ptr %state, i1 true, ptr %scratch)
  br i1 %worked, label %work, label %wait
wait:
  {pause}
  %done = load atomic i64, ptr %done_at acquire, align 8
  %finished = icmp eq i64 %done, %chunks
  br i1 %finished, label %unlock, label %wait
unlock:
  store atomic i64 0, ptr %busy_at release, align 8
  br label %leave
leave:
  ret void
}}
"""


def thread_count() -> int:
    setting = os.environ.get("XPGRAD_NUM_THREADS", "").strip()
    if not setting:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if not setting.isdecimal() or int(setting) < 1:
        raise ArgumentValueError(f"XPGRAD_NUM_THREADS must be a whole number of at least 1, not {setting!r}.")
    return int(setting)


def _c_api(name: str, result: type | None, *arguments: type) -> ctypes._FuncPointer:
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


def _address(name: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value or 0


class Pool:
    """`share` is a kernel whose operands are `state`, another kernel, its chunk count, and its operands."""

    def __init__(self) -> None:
        self._workers = thread_count() - 1
        code = machine.Code(text(machine.host().triple), ["share", "worker"], optimise=False)
        code.keep_for_good()
        self.share, self._worker = code.addresses["share"], code.addresses["worker"]
        # Never freed, since a worker may be reading it while the interpreter shuts down.
        count = _FIRST_WORKER + _WORKER_WORDS * self._workers
        self.state: int = _c_api("PyMem_RawCalloc", ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)(
            count, 8
        )
        self._words = np.asarray((ctypes.c_int64 * count).from_address(self.state))
        self.started = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    def _forget_threads(self) -> None:
        self._words[:] = 0
        self.started = False

    def start(self) -> None:
        with machine.lock:
            if self.started:
                return
            self.started = True
            pointer = ctypes.c_void_p
            self._words[[_ACQUIRE, _RELEASE]] = (
                _address("PyThread_acquire_lock"),
                _address("PyThread_release_lock"),
            )
            for number in range(self._workers):
                word = _FIRST_WORKER + _WORKER_WORDS * number
                lock = _c_api("PyThread_allocate_lock", pointer)()
                _c_api("PyThread_acquire_lock", ctypes.c_int, pointer, ctypes.c_int)(lock, 1)
                scratch = _c_api("PyMem_RawMalloc", pointer, ctypes.c_size_t)(SCRATCH_BYTES + ALIGNMENT)
                self._words[word + 1 : word + 4] = lock, self.state, scratch + -scratch % ALIGNMENT
                _c_api("PyThread_start_new_thread", ctypes.c_ulong, pointer, pointer)(
                    self._worker, self.state + 8 * word
                )
            self._words[_WORKERS] = self._workers


@functools.cache
def pool() -> Pool:
    return Pool()
