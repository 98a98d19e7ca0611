"""A process that checks cases on one backend, and that may crash or hang without ending the run."""

from __future__ import annotations

import base64
import json
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from typing import IO, Any

# Starts each answer, since a library may print as it is imported.
MARK = b"xpgrad-answer "
# The process ends itself at its time limit, to say where it hung. It is killed this much later.
_GRACE_SECONDS = 5
_SCRIPT = os.path.join(os.path.dirname(__file__), "launch.py")
_FRAME = re.compile(r'^ +File "(.*)", line (\d+) in (.*)', re.MULTILINE)


class ProcessLostError(Exception):
    def __init__(self, reason: str, *, hung: bool) -> None:
        super().__init__(reason)
        self.hung = hung


def encode(message: object) -> bytes:
    return base64.b64encode(pickle.dumps(message)) + b"\n"


def decode(line: bytes) -> Any:
    return pickle.loads(base64.b64decode(line))


def _listen(pipe: IO[bytes], answers: queue.SimpleQueue[bytes]) -> None:
    with pipe:
        for line in pipe:
            if MARK in line and line.endswith(b"\n"):
                answers.put(line.partition(MARK)[2])
    answers.put(b"")


def _ending(status: int) -> str:
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


class Process:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115  # `close` does.
        self._process = subprocess.Popen(
            [sys.executable, "-P", _SCRIPT, json.dumps(list(map(str, sys.path)))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            start_new_session=True,
        )
        self._answers: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=_listen, args=(self._process.stdout, self._answers), daemon=True).start()

    def ask(self, request: object, seconds: float) -> Any:
        """The answer, or `ProcessLostError`."""
        assert self._process.stdin is not None
        start = os.fstat(self._log.fileno()).st_size
        with suppress(OSError):  # If it has ended, the missing answer says so.
            self._process.stdin.write(encode((request, seconds)))
            self._process.stdin.flush()
        with suppress(queue.Empty):
            if answer := self._answers.get(timeout=seconds + _GRACE_SECONDS):
                return decode(answer)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        status = self._process.poll()
        self._kill()
        self._log.seek(max(start, os.fstat(self._log.fileno()).st_size - 100_000))
        raise self._loss(status, self._log.read().decode(errors="replace"), seconds)

    def _loss(self, status: int | None, output: str, seconds: float) -> ProcessLostError:
        hung = status is None or bool(re.search(r"Timeout \([\d:.]+\)!$", output, re.MULTILINE))
        what = f"hung: no answer in {seconds:g} s" if hung else f"crashed: the process {_ending(status or 0)}"
        # Of the threads in a dump, the main one comes last.
        stack = output.rpartition("Thread 0x" if hung else "Current thread 0x")[2]
        if frame := _FRAME.search(stack):
            what += f", in {frame[3].strip()} at {frame[1]}:{frame[2]}"
        elif last := output.strip().rpartition("\n")[2][-300:]:
            what += f"; its last output was: {last}"
        return ProcessLostError(what, hung=hung)

    def _kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            if sys.platform == "win32":
                self._process.kill()
            else:  # With whatever it started.
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()

    def close(self) -> None:
        if self._process.returncode is None:
            self._kill()
        with suppress(OSError):
            assert self._process.stdin is not None
            self._process.stdin.close()
        self._log.close()
