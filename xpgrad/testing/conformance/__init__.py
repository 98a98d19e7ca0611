"""What every engine and every backend must do, as checks that a package can run in its own tests."""

from xpgrad.testing.conformance.backends import backend_checks
from xpgrad.testing.conformance.engines import engine_checks

__all__ = ["backend_checks", "engine_checks"]
