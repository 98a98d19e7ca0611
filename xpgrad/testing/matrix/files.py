"""Reading and writing matrix files. A file is replaced whole or not at all."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from xpgrad.errors import ArgumentValueError
from xpgrad.testing.matrix import json_format, junit, markdown, page
from xpgrad.testing.matrix.results import Matrix

_FORMATS: dict[str, Callable[[Matrix], str]] = {
    ".json": json_format.render,
    ".md": markdown.render,
    ".xml": junit.render,
    ".html": page.render,
}


def read(path: Path) -> Matrix:
    try:
        return json_format.parse(path.read_bytes())
    except OSError as error:
        raise ArgumentValueError(f"Cannot read {path}: {error.strerror}.") from None
    except json_format.FormatError as error:
        raise ArgumentValueError(f"{path} {error}.") from None


def check_outputs(paths: Sequence[Path], baseline: Path | None) -> None:
    """Refuse now what could not be written after a long run."""
    for path in paths:
        if path.suffix.lower() not in _FORMATS:
            raise ArgumentValueError(
                f"Cannot tell the format of {path}. End its name in {', '.join(_FORMATS)}."
            )
        if baseline is not None and path.exists() and path.samefile(baseline):
            raise ArgumentValueError(
                f"{path} is the baseline, and a regression would overwrite it. Write to another file, or "
                "leave out the baseline to renew it."
            )
        folder = next(parent for parent in path.resolve().parents if parent.exists())
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ArgumentValueError(
                f"Cannot write {path}: it must be a file in a folder that you may write to."
            )


def write(matrix: Matrix, path: Path) -> None:
    content = _FORMATS[path.suffix.lower()](matrix).encode()
    target = path.resolve()
    draft = target.with_name(f".xpgrad-{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with draft.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            os.replace(draft, target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise ArgumentValueError(f"Cannot write {path}: {error.strerror}.") from None
