"""Primitives, handles, trees, cells, the graph and its interpreter, `vmap` and `xp`."""

# Rules are written in the ops that they define, and handles' methods in `xp`. Each pair of modules
# therefore refers to the other, and loads cleanly from this side.
from xpgrad.core import primitives, xp

__all__ = ["primitives", "xp"]
