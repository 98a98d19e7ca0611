"""How many threads the process should compute with."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Iterator

from xpgrad.errors import ArgumentValueError

MOST_THREADS = 1024


def _read(*path: str) -> str:
    try:
        with open(posixpath.join(*path), errors="surrogateescape") as file:
            return file.read()
    except OSError:
        return ""


def _control_groups(process: str) -> Iterator[str]:
    """The directory of each Linux control group that may limit the process's time, outer ones included."""
    # Version 2 has one hierarchy, which names no controller.
    entries = [line.split(":", 2) for line in _read(process, "cgroup").splitlines() if line.count(":") >= 2]
    groups = {controller: group for _, controllers, group in entries for controller in controllers.split(",")}
    for line in _read(process, "mountinfo").splitlines():
        mount, _, system = (part.split(" ") for part in line.partition(" - "))
        is_version_1 = system[0] == "cgroup" and "cpu" in system[-1].split(",")
        group = groups.get("cpu") if is_version_1 else groups.get("") if system[0] == "cgroup2" else None
        if group is not None:
            root, directory = (field.replace(r"\040", " ") for field in mount[3:5])
            yield directory
            # A container may see only its own group, under a name that the host gave it.
            if ".." not in (names := posixpath.relpath(group, root).split("/")):
                yield from (posixpath.join(directory, *names[: n + 1]) for n in range(len(names)))


def quota(process: str = "/proc/self") -> int | None:
    """The processors' worth of time that a container allows, rounded up; None if there is no limit."""
    limits = []
    for group in _control_groups(process):
        text = _read(group, "cpu.max") or " ".join(
            _read(group, f"cpu.cfs_{n}_us") for n in ("quota", "period")
        )
        numbers = [int(word) for word in text.split() if word.isdecimal()]
        if len(numbers) == 2 and all(numbers):
            limits.append(-(-numbers[0] // numbers[1]))
    return min(limits, default=None)


def thread_count() -> int:
    setting = os.environ.get("XPGRAD_NUM_THREADS", "").strip()
    if not setting:
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return min(allowed, quota() or allowed, MOST_THREADS)
    if not setting.isdecimal() or len(setting) > 9 or not 1 <= int(setting) <= MOST_THREADS:
        raise ArgumentValueError(
            f"XPGRAD_NUM_THREADS must be a whole number from 1 to {MOST_THREADS}, not {setting!r}."
        )
    return int(setting)
