"""A data loader whose batches are shared out between the ranks."""

from __future__ import annotations

from typing import Any

import numpy as np

from xpgrad.distributed import world
from xpgrad.nn.data.loader import DataLoader
from xpgrad.nn.data.order import Selection


class ShardedLoader(DataLoader):
    """A `DataLoader`, with the same arguments, that gives this rank's part of each batch and its weight.

    `batch_size` counts the examples of all the ranks, so the batches and the saved position do not depend on
    how many there are. The weight is the number of this rank's examples. A rank for which a small batch has
    none gets some of another's, with a weight of 0.
    """

    def __init__(self, dataset: Any, batch_size: int = 1, shuffle: bool = False, **options: Any) -> None:
        super().__init__(dataset, batch_size, shuffle, **options)
        settings = "\n".join(f"{name} {value}" for name, value in self._settings().items())
        self._seed = world.from_first("ShardedLoader", lambda: self._seed, settings)

    def _batch(self, selection: Selection) -> tuple[Any, Any]:
        own = np.array_split(selection.ids, world.size())[world.rank()]
        batch = super()._batch(selection._replace(ids=own if len(own) else selection.ids[:1]))
        # A NumPy scalar, which `jit` takes as an input and any device can meet.
        return batch, np.float64(len(own))
