"""Every error derives from `XpgradError` and from the built-in type that users would catch."""

from __future__ import annotations

import importlib
import os
import sys
import warnings
from types import FrameType

from numpy.linalg import LinAlgError

_PACKAGE = os.path.dirname(__file__) + os.sep
_GO_BETWEENS = ("cupy.", "cupyx.", "dpnp.", "contextlib.")


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE) or f"{frame.f_globals.get('__name__')}.".startswith(
        _GO_BETWEENS
    )


def user_frame() -> FrameType | None:
    """The innermost running frame that is not xpgrad's own."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and _is_ours(frame):
        frame = frame.f_back
    return frame


def user_line() -> str:
    frame = user_frame()
    return "" if frame is None else f"{frame.f_code.co_filename}:{frame.f_lineno}"


def raised_at(error: BaseException) -> str:
    """The innermost line of a traceback that is neither xpgrad's nor an array library's."""
    line, entry = "", error.__traceback__
    while entry is not None:
        line = line if _is_ours(entry.tb_frame) else f"{entry.tb_frame.f_code.co_filename}:{entry.tb_lineno}"
        entry = entry.tb_next
    return line


class XpgradError(Exception):
    """The base of every error that xpgrad raises. `where` is the user's file and line."""

    def __init__(self, message: str, where: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.where = user_line() if where is None else where

    def __str__(self) -> str:
        return f"{self.message} (at {self.where})" if self.where else self.message


class ArgumentTypeError(XpgradError, TypeError):
    """An argument has the wrong type or dtype."""


class ArgumentValueError(XpgradError, ValueError):
    """An argument has the right type and a wrong value."""


class ShapeError(XpgradError, ValueError, TypeError):
    """Shapes do not fit. NumPy raises `ValueError` for this and JAX `TypeError`, so it is both."""


class StructureError(XpgradError, ValueError, TypeError):
    """Two trees that must match do not."""


class TooDeepError(StructureError, RecursionError):
    """A tree holds itself, or is nested more deeply than Python can follow."""

    def __init__(self, message: str = "", where: str | None = None) -> None:
        usual = "This tree holds itself, or is nested hundreds of levels deep. Use a flat list or dict."
        super().__init__(message or usual, where)


class StateDictError(StructureError, RuntimeError):
    """A state dict does not fit a module. PyTorch raises `RuntimeError` for this."""


class AxisError(XpgradError, ValueError, IndexError):
    """An axis is out of range or repeated."""


class IndexingError(XpgradError, IndexError):
    """An index is out of range or of a form that is not understood."""


class SingularMatrixError(XpgradError, LinAlgError):
    """A linear system has no single solution."""


class FactorisationError(XpgradError, LinAlgError):
    """A matrix is not finite or not positive definite, or its factorisation did not converge."""


class BackendUnavailableError(XpgradError, RuntimeError, ImportError):
    """A known backend is not installed, or has no such device."""


class EngineUnavailableError(XpgradError, RuntimeError, ImportError):
    """The library behind a known engine is not installed, or does not load."""


class MixedBackendsError(XpgradError, TypeError, ValueError):
    """One operation was given arrays of two backends or devices."""


class UnsupportedError(XpgradError, NotImplementedError, TypeError):
    """xpgrad or the backend cannot run this operation."""


class ConversionError(XpgradError, TypeError):
    """Converting a handle to a plain value would lose its derivative, batch or loop."""


class ExchangeError(XpgradError, BufferError, ValueError, TypeError, AttributeError):
    """An array cannot be taken over through DLPack."""


class LeakedHandleError(XpgradError, RuntimeError):
    """A handle was used after its transform ended."""


class MutationError(XpgradError, ValueError, RuntimeError):
    """A write is not allowed here, or its effect cannot be known."""


class TooLargeError(XpgradError, MemoryError, ValueError):
    """A result cannot fit in the memory of its device."""


class OutOfMemoryError(XpgradError, MemoryError):
    """A device's memory is full, even after every cache has been released."""


class TransferError(XpgradError, RuntimeError):
    """Inside `transfer_guard`, data would cross between host and device, or the host would wait."""


class UnknownOptionError(XpgradError, KeyError):
    """An optimiser has no option of that name."""


class NotFiniteError(XpgradError, FloatingPointError, RuntimeError):
    """A loss or gradient is infinite or NaN where it must not be."""


class CheckpointError(XpgradError, OSError, ValueError):
    """A checkpoint cannot be written, or a file is damaged or is no checkpoint."""


class MissingFileError(CheckpointError, FileNotFoundError):
    """A checkpoint, or the directory for one, does not exist."""


class ModelError(XpgradError, OSError, ValueError):
    """An ONNX file cannot be read or written, or is damaged."""


class ExportError(XpgradError, ValueError, TypeError):
    """A function does something that an ONNX graph would not do as it does."""


class MissingExtraError(XpgradError, ImportError):
    """A part of xpgrad needs a package that is not installed."""


class RankError(XpgradError, RuntimeError, ValueError):
    """The processes of a distributed job do not agree."""


class NanError(XpgradError, FloatingPointError):
    """`detect_nans` found a NaN. `op` names the op that made it."""

    def __init__(self, message: str, where: str | None = None, op: str = "") -> None:
        super().__init__(message, where)
        self.op = op

    def __str__(self) -> str:
        return self.message


class EagerFallbackWarning(RuntimeWarning):
    """A call to a compiled function ran op by op."""


class DegenerateSpectrumWarning(RuntimeWarning):
    """A derivative passed through factors that the matrix does not determine, and may be wrong."""


def require_extra(package: str, extra: str) -> None:
    try:
        importlib.import_module(package)
    except (ImportError, RuntimeError) as error:
        raise MissingExtraError(
            f"This needs {package} ({error}). Install xpgrad's extra '{extra}'."
        ) from error


def warn_user(message: str, category: type[Warning]) -> None:
    """Warn at the user's line."""
    frame: FrameType | None = sys._getframe()
    level, target = 1, user_frame()
    while frame is not None and frame is not target:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
