"""Each primitive as ONNX's ops. Importing a module registers its rules."""

from xpgrad.onnx.lowering import arrays, convolutions, loops  # noqa: F401
from xpgrad.onnx.lowering.writer import Writer

__all__ = ["Writer"]
