"""Every primitive, and the small compositions that rules share. These take values, never handles."""

from xpgrad.core.primitives.elementwise import *  # noqa: F403
from xpgrad.core.primitives.indexing import *  # noqa: F403
from xpgrad.core.primitives.linalg import *  # noqa: F403
from xpgrad.core.primitives.reductions import *  # noqa: F403
from xpgrad.core.primitives.shapes import *  # noqa: F403
