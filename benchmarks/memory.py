"""Measures how far this process's peak resident memory rises."""

import sys
from contextlib import suppress
from pathlib import Path


def reset_peak() -> None:
    """Lower the peak to the present level. Only Linux can; elsewhere an earlier peak hides some growth."""
    with suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")


def peak_bytes() -> int | None:
    """The peak resident size, or None where the system does not report one."""
    # Preferred on Linux, where ``ru_maxrss`` starts from the parent's peak and cannot be reset.
    with suppress(OSError):
        for line in Path("/proc/self/status").read_text().splitlines():
            if line.startswith("VmHWM:"):
                return int(line.split()[1]) * 1024
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
