"""`xg.special` is the same module as `xp.special`."""

import sys

from xpgrad.core.xp import special
from xpgrad.core.xp.special import *  # noqa: F403

sys.modules[__name__] = special
