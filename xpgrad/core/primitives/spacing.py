"""Stepping between neighbouring floats."""

from xpgrad.core.rules import Binary, same

# The result is the first operand to within rounding; the second gives only a direction.
nextafter = Binary("nextafter", same, None)
