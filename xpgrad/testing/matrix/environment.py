"""The versions and hardware that a run is recorded with. Nothing here names the host or a path."""

from __future__ import annotations

import os
import platform
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import xpgrad
from xpgrad.backends.base import Backend

_PACKAGES = ("numpy", "array-api-compat", "llvmlite", "optree", "scipy")


def default_label() -> str:
    return f"py{sys.version_info.major}.{sys.version_info.minor}-{sys.platform}-{platform.machine().lower()}"


def _processor() -> str:
    with suppress(OSError, subprocess.SubprocessError):
        if sys.platform == "darwin":
            return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1].strip()
    return platform.processor() or platform.machine()


def versions(packages: Iterable[str]) -> dict[str, str]:
    """Of those that are installed."""
    found = {}
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found


def of_machine() -> dict[str, str]:
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "processor": _processor(),
        "python": platform.python_version(),
        "xpgrad": xpgrad.__version__,
        **versions(_PACKAGES),
    }


def of_backend(backend: Backend) -> dict[str, str]:
    return {backend.name: backend.version, "device": backend.describe_device(backend.device)}


def path_remover() -> Callable[[str], str]:
    """Results are shared, so their paths are made relative to the working folder or the import path."""
    folders = [os.getcwd(), *sys.path, Path(xpgrad.__file__).parents[1], Path.home(), tempfile.gettempdir()]
    whole = {os.path.abspath(str(folder)) for folder in folders}
    # Inside the working folder, a path that starts there can be opened as it stands.
    inside = {path for path in whole if path.startswith(os.getcwd() + os.sep) and "site-packages" not in path}
    prefixes = sorted((path + os.sep for path in whole - inside if Path(path).name), key=len, reverse=True)
    pattern = re.compile(rf"(?<![\w.-])(?:{'|'.join(map(re.escape, prefixes))})")
    return lambda text: pattern.sub("", text)
