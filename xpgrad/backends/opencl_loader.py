"""Point the OpenCL loader at the CPU runtime that `pip install dpnp` brings.

That wheel registers its library under a placeholder path, so dpnp finds no device by itself. The
loader reads `OCL_ICD_FILENAMES` as well as the system's vendor files, so no GPU is hidden.
"""

from __future__ import annotations

import os
import sys

_VARIABLE = "OCL_ICD_FILENAMES"
_LIBRARIES = ("libintelocl.so", "intelocl64.dll")


def register_from_prefix() -> None:
    """The usual place, for one `stat`: cheap enough for import time, before users query a device."""
    library = os.path.join(sys.prefix, "lib", _LIBRARIES[0])
    if _VARIABLE not in os.environ and os.path.exists(library):
        os.environ[_VARIABLE] = library


def register_from_metadata() -> None:
    """Wherever the wheel was installed."""
    from importlib import metadata

    if _VARIABLE in os.environ:
        return
    try:
        files = metadata.files("intel-opencl-rt") or []
    except metadata.PackageNotFoundError:
        return
    for file in files:
        if file.name in _LIBRARIES:
            os.environ[_VARIABLE] = os.path.normpath(str(file.locate()))
            return
