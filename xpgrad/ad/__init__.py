"""The engine protocol, the engines, and the derivative operators built on them."""

# Importing the rule modules gives `core`'s control flow and composites their derivatives.
from xpgrad.ad import composite_rules, custom_rules, scan_rules
from xpgrad.ad.engines import ForwardEngine, TapeEngine
from xpgrad.ad.finite_diff import FiniteDiffEngine
from xpgrad.ad.registry import register_engine
from xpgrad.core import batched_loop

register_engine(TapeEngine())
register_engine(ForwardEngine())
register_engine(FiniteDiffEngine())

__all__ = ["batched_loop", "composite_rules", "custom_rules", "scan_rules"]
