"""The threads that share a kernel's chunks.

Each thread has a lane, which is a cache line of its own, and is dealt the same fraction of every kernel's
chunks, so that it meets the data that it wrote. It takes those from the front, and then what is left of
the others' from the back. So a thread that is asleep or has no processor holds nothing up, unless it is
inside a chunk.

Whoever waits spins briefly, then sleeps on one of CPython's portable locks, which need no GIL. A caller
that finds the pool busy runs every chunk itself.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys

from xpgrad.compiler.llvm import c_api, machine
from xpgrad.compiler.llvm.processors import thread_count
from xpgrad.compiler.llvm.runner import SCRATCH_BYTES

# Words of the shared state. Those that different threads write are two cache lines apart, since
# processors fetch lines in pairs. `pending` counts the chunks that are not known to be done.
_TABLE, _THREADS, _LANES, _BUSY, _PENDING, _STATE_WORDS = 0, 1, 2, 16, 32, 48
# Words of a lane. `range` has the first unclaimed chunk in its high half and the end in its low half.
_RANGE, _KERNEL, _SLOTS, _OPERANDS, _SHARERS, _ASLEEP = range(6)
_LOCK, _STATE, _SCRATCH, _NUMBER, _LANE_WORDS = 8, 9, 10, 11, 16
# Added to `pending` by a caller that sleeps.
_CALLER_SLEEPS = 1 << 32
# A spin takes 10 to 50 ns. An idle worker offers its processor to others after each round of them.
_SPINS_IN_ROUND, _IDLE_SPINS, _CALLER_SPINS = 512, 8192, 8192
_FAILED_TO_START = ctypes.c_ulong(-1).value


def _source(triple: str) -> str:
    declaration, pause = "", ""
    if triple.startswith("x86_64"):
        declaration, pause = "declare void @llvm.x86.sse2.pause()", "call void @llvm.x86.sse2.pause()"
    elif triple.startswith(("aarch64", "arm64")):
        declaration, pause = "declare void @llvm.aarch64.isb(i32)", "call void @llvm.aarch64.isb(i32 15)"
    return f"""{declaration}
; Runs the chunks of a lane until none is left, and counts them.
define internal i64 @drain(ptr %lane, i1 %from_front, ptr %scratch) nounwind {{
entry:
  br label %look
look:
  %count = phi i64 [0, %entry], [%count, %claim], [%count1, %work]
  %range = load atomic i64, ptr [%lane + {_RANGE}] monotonic, align 8
  %first = lshr i64 %range, 32
  %end = and i64 %range, 4294967295
  %some = icmp ult i64 %first, %end
  br i1 %some, label %claim, label %none
claim:
  %change = select i1 %from_front, i64 4294967296, i64 -1
  %rest = add i64 %range, %change
  %swap = cmpxchg ptr [%lane + {_RANGE}], i64 %range, i64 %rest acquire monotonic
  %won = extractvalue {{i64, i1}} %swap, 1
  br i1 %won, label %work, label %look
work:
  %last = add i64 %end, -1
  %chunk = select i1 %from_front, i64 %first, i64 %last
  %kernel = load ptr, ptr [%lane + {_KERNEL}]
  %slots = load ptr, ptr [%lane + {_SLOTS}]
  %operands = load ptr, ptr [%lane + {_OPERANDS}]
  call void %kernel(ptr %slots, ptr %operands, i64 %chunk, ptr %scratch)
  %count1 = add i64 %count, 1
  br label %look
none:
  ret i64 %count
}}

; Drains a thread's own lane and then the others', and reports what it ran.
define internal void @take_part(ptr %state, ptr %own, ptr %scratch) nounwind {{
entry:
  %lanes = load ptr, ptr [%state + {_LANES}]
  %number = load i64, ptr [%own + {_NUMBER}]
  %sharers = load atomic i64, ptr [%own + {_SHARERS}] monotonic, align 8
  br label %next
next:
  %n = phi i64 [%number, %entry], [%following, %next]
  %total = phi i64 [0, %entry], [%total1, %next]
  %word = mul i64 %n, {_LANE_WORDS}
  %is_own = icmp eq i64 %n, %number
  %ran = call i64 @drain(ptr [%lanes + %word], i1 %is_own, ptr %scratch)
  %total1 = add i64 %total, %ran
  %n1 = add i64 %n, 1
  %inside = icmp ult i64 %n1, %sharers
  %following = select i1 %inside, i64 %n1, i64 0
  %more = icmp ne i64 %following, %number
  br i1 %more, label %next, label %finished
finished:
  %idle = icmp eq i64 %total1, 0
  br i1 %idle, label %leave, label %report
report:
  %before = atomicrmw sub ptr [%state + {_PENDING}], i64 %total1 acq_rel
  %left = sub i64 %before, %total1
  %awaited = icmp eq i64 %left, {_CALLER_SLEEPS}
  br i1 %awaited, label %wake, label %leave
wake:
  %table = load ptr, ptr [%state + {_TABLE}]
  %lock = load ptr, ptr [%lanes + {_LOCK}]
  call void $PyThread_release_lock(ptr %lock)
  br label %leave
leave:
  ret void
}}

define void @worker(ptr %own) nounwind {{
entry:
  %state = load ptr, ptr [%own + {_STATE}]
  %scratch = load ptr, ptr [%own + {_SCRATCH}]
  %lock = load ptr, ptr [%own + {_LOCK}]
  %table = load ptr, ptr [%state + {_TABLE}]
  br label %look
look:
  %spins = phi i64 [0, %entry], [0, %work], [%spins1, %idle], [%spins1, %offer], [0, %recall], [0, %sleep]
  %range = load atomic i64, ptr [%own + {_RANGE}] acquire, align 8
  %first = lshr i64 %range, 32
  %end = and i64 %range, 4294967295
  %some = icmp ult i64 %first, %end
  br i1 %some, label %work, label %idle
work:
  call void @take_part(ptr %state, ptr %own, ptr %scratch)
  br label %look
idle:
  {pause}
  %spins1 = add i64 %spins, 1
  %within = and i64 %spins1, {_SPINS_IN_ROUND - 1}
  %round_goes_on = icmp ne i64 %within, 0
  br i1 %round_goes_on, label %look, label %offer
offer:
  %offered = call i32 $yield_processor()
  %patient = icmp ult i64 %spins1, {_IDLE_SPINS}
  br i1 %patient, label %look, label %drowse
drowse:
  store atomic i64 1, ptr [%own + {_ASLEEP}] seq_cst, align 8
  %latest = load atomic i64, ptr [%own + {_RANGE}] seq_cst, align 8
  %unchanged = icmp eq i64 %latest, %range
  br i1 %unchanged, label %sleep, label %recall
recall:
  ; If a caller has cleared the flag, it releases the lock too.
  %flag = atomicrmw xchg ptr [%own + {_ASLEEP}], i64 0 seq_cst
  %unseen = icmp ne i64 %flag, 0
  br i1 %unseen, label %look, label %sleep
sleep:
  %acquired = call i32 $PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
}}

define void @share(ptr %slots, ptr %words, i64 %unused, ptr %scratch) nounwind {{
entry:
  %state = load ptr, ptr [%words + 0]
  %kernel = load ptr, ptr [%words + 1]
  %chunks = load i64, ptr [%words + 2]
  %operands = getelementptr i64, ptr %words, i64 3
  %threads = load atomic i64, ptr [%state + {_THREADS}] acquire, align 8
  %has_workers = icmp ugt i64 %threads, 1
  br i1 %has_workers, label %reserve, label %alone
reserve:
  %was_busy = atomicrmw xchg ptr [%state + {_BUSY}], i64 1 acquire
  %free = icmp eq i64 %was_busy, 0
  br i1 %free, label %begin, label %alone
alone:
  %chunk = phi i64 [0, %entry], [0, %reserve], [%chunk1, %alone]
  call void %kernel(ptr %slots, ptr %operands, i64 %chunk, ptr %scratch)
  %chunk1 = add i64 %chunk, 1
  %more = icmp ult i64 %chunk1, %chunks
  br i1 %more, label %alone, label %leave
begin:
  %table = load ptr, ptr [%state + {_TABLE}]
  %lanes = load ptr, ptr [%state + {_LANES}]
  %few = icmp ult i64 %chunks, %threads
  %sharers = select i1 %few, i64 %chunks, i64 %threads
  store atomic i64 %chunks, ptr [%state + {_PENDING}] monotonic, align 8
  br label %deal
deal:
  ; From the last lane to the caller's, which starts first and so gets any odd chunk.
  %dealt = phi i64 [0, %begin], [%dealt1, %deal]
  %end = phi i64 [%chunks, %begin], [%first, %deal]
  %dealt1 = add i64 %dealt, 1
  %scaled = mul i64 %dealt1, %chunks
  %given = udiv i64 %scaled, %sharers
  %first = sub i64 %chunks, %given
  %number = sub i64 %sharers, %dealt1
  %word = mul i64 %number, {_LANE_WORDS}
  %lane = getelementptr i64, ptr %lanes, i64 %word
  %high = shl i64 %first, 32
  %range = or i64 %high, %end
  store ptr %kernel, ptr [%lane + {_KERNEL}]
  store ptr %slots, ptr [%lane + {_SLOTS}]
  store ptr %operands, ptr [%lane + {_OPERANDS}]
  store atomic i64 %sharers, ptr [%lane + {_SHARERS}] monotonic, align 8
  store atomic i64 %range, ptr [%lane + {_RANGE}] release, align 8
  %undealt = icmp ne i64 %number, 0
  br i1 %undealt, label %deal, label %dealt_all
dealt_all:
  fence seq_cst
  br label %next_worker
next_worker:
  %n = phi i64 [1, %dealt_all], [%n1, %check], [%n1, %rouse], [%n1, %wake]
  %exists = icmp ult i64 %n, %sharers
  br i1 %exists, label %check, label %work
check:
  %n1 = add i64 %n, 1
  %own_word = mul i64 %n, {_LANE_WORDS}
  %own = getelementptr i64, ptr %lanes, i64 %own_word
  %flag = load atomic i64, ptr [%own + {_ASLEEP}] monotonic, align 8
  %drowsy = icmp ne i64 %flag, 0
  br i1 %drowsy, label %rouse, label %next_worker
rouse:
  %slept = atomicrmw xchg ptr [%own + {_ASLEEP}], i64 0 seq_cst
  %asleep = icmp ne i64 %slept, 0
  br i1 %asleep, label %wake, label %next_worker
wake:
  %lock = load ptr, ptr [%own + {_LOCK}]
  call void $PyThread_release_lock(ptr %lock)
  br label %next_worker
work:
  call void @take_part(ptr %state, ptr %lanes, ptr %scratch)
  br label %wait
wait:
  %spins = phi i64 [0, %work], [%spins1, %spin]
  %pending = load atomic i64, ptr [%state + {_PENDING}] acquire, align 8
  %finished = icmp eq i64 %pending, 0
  br i1 %finished, label %unlock, label %spin
spin:
  {pause}
  %spins1 = add i64 %spins, 1
  %patient = icmp ult i64 %spins1, {_CALLER_SPINS}
  br i1 %patient, label %wait, label %give_way
give_way:
  ; The worker may have lost its processor, and can have this one.
  %left = atomicrmw add ptr [%state + {_PENDING}], i64 {_CALLER_SLEEPS} acq_rel
  %just_finished = icmp eq i64 %left, 0
  br i1 %just_finished, label %unlock, label %sleep
sleep:
  %callers_lock = load ptr, ptr [%lanes + {_LOCK}]
  %acquired = call i32 $PyThread_acquire_lock(ptr %callers_lock, i32 1)
  br label %unlock
unlock:
  store atomic i64 0, ptr [%state + {_BUSY}] release, align 8
  br label %leave
leave:
  ret void
}}
"""


def text(triple: str) -> str:
    return c_api.expanded(_source(triple))


def _yield_processor() -> int:
    if sys.platform == "win32":
        return c_api.address_of(ctypes.windll.kernel32.SwitchToThread)
    return c_api.address_of(ctypes.CDLL(None).sched_yield)


def _held_lock() -> int:
    lock: int = c_api.function("PyThread_allocate_lock", ctypes.c_void_p)()
    c_api.function("PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(lock, 1)
    return lock


class Pool:
    """`share` is a kernel whose operands are `state`, another kernel, its chunk count, and its operands."""

    def __init__(self) -> None:
        source = _source(machine.host().triple)
        code = machine.Code(c_api.expanded(source), ["share", "worker"], optimise=False)
        code.keep_for_good()
        self.share, self._worker = code.addresses["share"], code.addresses["worker"]
        self._words = c_api.lasting_words(_STATE_WORDS)
        self._words[_TABLE] = c_api.table(source, {"yield_processor": _yield_processor()}).ctypes.data
        self.state: int = self._words.ctypes.data
        self.started = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forget_threads)

    @property
    def threads(self) -> int:
        """The caller and the workers."""
        return max(int(self._words[_THREADS]), 1)

    def _forget_threads(self) -> None:
        self._words[_THREADS:] = 0
        self.started = False

    def start(self) -> None:
        with machine.lock:
            if self.started:
                return
            wanted, running = thread_count(), 1
            lanes = c_api.lasting_words(wanted * _LANE_WORDS).reshape(wanted, _LANE_WORDS)
            self._words[_LANES], lanes[0, _LOCK] = lanes.ctypes.data, _held_lock()
            start = c_api.function("PyThread_start_new_thread", ctypes.c_ulong, *[ctypes.c_void_p] * 2)
            for lane in lanes[1:]:
                scratch = c_api.lasting_words(SCRATCH_BYTES // 8).ctypes.data
                lane[[_LOCK, _STATE, _SCRATCH, _NUMBER]] = _held_lock(), self.state, scratch, running
                if start(self._worker, lane.ctypes.data) == _FAILED_TO_START:
                    break  # A container may limit the number of threads too.
                running += 1
            self._words[_THREADS], self.started = running, True


@functools.cache
def pool() -> Pool:
    return Pool()
