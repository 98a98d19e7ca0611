"""Models in and out of ONNX. It needs the extra `onnx`."""

from xpgrad.errors import require_extra

require_extra("onnx", "onnx")

from xpgrad.onnx.exporting import export  # noqa: E402
from xpgrad.onnx.model import Model, load  # noqa: E402

__all__ = ["Model", "export", "load"]
