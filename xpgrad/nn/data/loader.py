"""The loader: its options, and its position."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from xpgrad.backends import transfers
from xpgrad.backends.base import Backend
from xpgrad.backends.numpy_adapter import NUMPY
from xpgrad.backends.selection import resolve
from xpgrad.core.random import Generator, default_generator
from xpgrad.errors import ArgumentTypeError
from xpgrad.nn.data.dataset import Collated, Dataset
from xpgrad.nn.data.order import Batching, Bucketing, Selection
from xpgrad.nn.data.prefetch import prefetched
from xpgrad.nn.resumable import Commit, Resumable, refuse_in_transform
from xpgrad.nn.scalars import whole

_AHEAD_FOR_A_DEVICE = 2
_POSITION = ("epoch", "order", "batch", "next_order")


def _checked_seed(seed: Any) -> int:
    return int(Generator(seed).key._read())


class DataLoader(Resumable):
    """Batches of `dataset`: an array, a `Ragged`, an indexable object, or a tree of those of one length.

    Each `for` loop over it is one epoch, and after a load the rest of the epoch that was saved.
    `buckets` are the lengths to pad to, or how many to choose. Batches go to `backend`, if one is given,
    and `prefetch` of them are prepared ahead in a thread: by default 2 for a device, else none.
    `collate_fn` makes a batch from a list of examples, in place of stacking them.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        drop_last: bool = False,
        seed: int | None = None,
        buckets: int | Sequence[int] | None = None,
        backend: str | Backend | None = None,
        prefetch: int | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        if shuffle not in (True, False, None) or drop_last not in (True, False):
            raise ArgumentTypeError(
                f"shuffle and drop_last are True or False; got {shuffle!r} and {drop_last!r}."
            )
        self._given = dataset
        self._dataset = Dataset(dataset) if collate_fn is None else Collated(dataset, collate_fn)
        cut = whole("batch_size", batch_size, 1), bool(drop_last)
        self._batching = (
            Batching(self._dataset.size, *cut)
            if buckets is None
            else Bucketing(self._dataset.sequence_lengths(), buckets, *cut)
        )
        self._backend = None if backend is None else resolve(backend)
        usual = 0 if self._backend in (None, NUMPY) else _AHEAD_FOR_A_DEVICE
        self._ahead = usual if prefetch is None else whole("prefetch", prefetch, 0)
        if shuffle and seed is None:
            refuse_in_transform("A DataLoader that draws its own seed")
            seed = int(default_generator._blocks((1,), NUMPY)[0])
        seed = None if seed is None else _checked_seed(seed)
        self._seed = seed if shuffle else None
        self.epoch = 0

    @property
    def dataset(self) -> Any:
        return self._given

    @property
    def batch_size(self) -> int:
        return self._batching.batch_size

    @property
    def epoch(self) -> int:
        """How many epochs have been finished. Setting it moves to the start of that one."""
        return self._epoch

    @epoch.setter
    def epoch(self, epoch: int) -> None:
        epoch = whole("epoch", epoch, 0)
        self._move_to(epoch, epoch, 0, epoch)

    def _move_to(self, epoch: int, order: int, batch: int, next_order: int) -> None:
        """A loop that is left early uses up an order, but is no epoch. `batch` counts those handed over."""
        self._epoch, self._position, self._next_order = epoch, (order, batch), next_order
        self._was_moved = True

    def __len__(self) -> int:
        """The number of batches in a whole epoch."""
        return len(self._batching)

    def _batch(self, selection: Selection) -> Any:
        with transfers.explicit():
            return self._dataset.batch(*selection, self._backend)

    def __iter__(self) -> Iterator[Any]:
        refuse_in_transform("A DataLoader")
        # A load in the middle of a loop takes that loop to the loaded position.
        while True:
            if not self._was_moved:
                # `zip` takes every batch of its second loader, and never asks for the end.
                self._epoch += 0 < self._position[1] == len(self)
                self._position = self._next_order, 0
            order, first = self._position
            self._next_order, self._was_moved = max(self._next_order, order + 1), False
            selections = self._batching.epoch(self._seed, order, first)
            with closing(prefetched(self._batch, selections, self._ahead)) as batches:
                for count, batch in enumerate(batches, first + 1):
                    self._position = order, count
                    yield batch
                    if self._was_moved:
                        break
                else:
                    self._epoch, self._position = self._epoch + 1, (self._next_order, 0)
                    return

    def _settings(self) -> dict[str, Any]:
        return {
            "examples": self._dataset.size,
            "batch_size": self.batch_size,
            "drop_last": self._batching.drop_last,
            "shuffle": self._seed is not None,
            "buckets": self._batching.widths and list(self._batching.widths),
        }

    def _state(self) -> dict[str, Any]:
        position = dict(zip(_POSITION, (self._epoch, *self._position, self._next_order)))
        return {**position, "seed": self._seed, **self._settings()}

    def _prepare(self, state: Mapping[str, Any]) -> Commit:
        position = {name: whole(name, state[name], 0) for name in _POSITION}
        changed = [
            f"{name} was {state[name]} and is {now}"
            for name, now in self._settings().items()
            if state[name] != now
        ]
        # Between epochs, the settings and the data are free to change.
        if position["batch"] and changed:
            raise ValueError(f"it is part of the way through an epoch, but {'; '.join(changed)}.")
        if position["batch"] > len(self):
            raise ValueError(f"it is after batch {position['batch']}, and an epoch has {len(self)}.")
        seed = self._seed if None in (self._seed, state["seed"]) else _checked_seed(state["seed"])

        def commit() -> None:
            self._seed = seed
            self._move_to(**position)

        return commit
