"""Data-parallel training over MPI. Without `mpiexec` there is one rank, and the same script runs."""

from xpgrad.distributed.averaging import average
from xpgrad.distributed.loader import ShardedLoader
from xpgrad.distributed.state import broadcast, load, save
from xpgrad.distributed.world import barrier, join_if_launched, rank, size

__all__ = ["ShardedLoader", "average", "barrier", "broadcast", "load", "rank", "save", "size"]

# Now, so that whatever fails from here on ends the whole job.
join_if_launched()
