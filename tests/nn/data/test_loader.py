import collections
import dataclasses
import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import xpgrad as xg
from tests.helpers import compiled, host
from xpgrad import xp
from xpgrad.nn.data import DataLoader, Padded, Ragged


def listed(loader):
    return [host(batch).tolist() for batch in loader]


def blocks(seed, start, count):
    generator = xg.random.Generator(seed)
    generator.counter._write(np.uint64(start))
    return generator.bits(count).tolist()


@dataclasses.dataclass
class Pair:
    x: object
    names: object


def test_batches_keep_the_tree_and_its_rows_together(backend):
    x = np.arange(10, dtype=">f4").reshape(2, 5).T
    dataset = {
        "pair": Pair(x, np.array(list("abcde"))),
        "rest": ([0, 1, 2, 3, 4], xg.to(np.arange(5), backend)),
    }
    seen = []
    for batch in DataLoader(dataset, 2, shuffle=True, backend=backend):
        assert xg.backend_of((batch["pair"].x, batch["rest"])).name == backend
        rows = host(batch["rest"][0]).tolist()
        assert host(batch["rest"][1]).tolist() == rows and host(batch["pair"].x).tolist() == x[rows].tolist()
        assert batch["pair"].names.tolist() == ["abcde"[row] for row in rows]
        seen.append(rows)
    assert list(map(len, seen)) == [2, 2, 1] and sorted(itertools.chain(*seen)) == [0, 1, 2, 3, 4]


def test_batches_are_copies_and_stay_where_they_were():
    x = np.arange(5)
    with xg.use_backend("strict"):
        loader = DataLoader(x, 2, drop_last=True)
        for batch in loader:
            batch[...] = -1
    assert listed(loader) == [[0, 1], [2, 3]] and len(loader) == 2
    assert listed(DataLoader(x[:0], 3, shuffle=True)) == []


def test_the_order_is_that_of_the_generator():
    loader = DataLoader(np.arange(9), 9, shuffle=True, seed=7)
    assert listed(loader) == [xg.random.Generator(7).permutation(9).tolist()]
    assert listed(loader) == [np.argsort(np.array(blocks(7, 2**40, 9), np.uint64)).tolist()]


def test_a_large_order_is_the_documented_cipher():
    size = 70_001
    loader = DataLoader(np.arange(size), size, shuffle=True, seed=3)
    loader.epoch = 2
    (order,) = loader
    base = math.ceil(math.sqrt(size))
    tables = blocks(3, 2 * 2**40, 8 * base)

    def enciphered(number):
        high, low = divmod(number, base)
        for k in range(8):
            high, low = low, (high + tables[k * base + low]) % base
        return result if (result := high * base + low) < size else enciphered(result)

    assert order[::50].tolist() == list(map(enciphered, range(0, size, 50)))
    assert np.array_equal(np.sort(order), np.arange(size))
    # Five standard errors of a correlation.
    for other in (np.arange(size), np.roll(order, 1), np.roll(order, base), *loader):
        assert abs(np.corrcoef(order, other)[0, 1]) < 5 / math.sqrt(size)


def test_a_huge_dataset_needs_no_table_of_its_examples():
    loader = DataLoader(np.broadcast_to(np.int8(1), 10**10), 4, shuffle=True)
    loader.load_state_dict(loader.state_dict() | {"batch": len(loader) - 1})
    assert listed(loader) == [[1] * 4]


def test_without_a_seed_each_loader_draws_its_own():
    first, second = (listed(DataLoader(range(20), 20, True)) for _ in range(2))
    xg.seed(0)
    assert listed(DataLoader(range(20), 20, True)) == first != second


LENGTHS = st.lists(st.integers(0, 9), max_size=25)


@given(LENGTHS, st.integers(1, 4), st.sampled_from([None, 1, 3, [2, 9, 5]]), st.booleans(), st.booleans())
def test_ragged_batches(lengths, size, buckets, shuffle, drop_last):
    sequences = [[100 * number + step for step in range(length)] for number, length in enumerate(lengths)]
    dataset = Ragged(sequences, padding_value=-1), np.arange(len(lengths))
    loader = DataLoader(dataset, size, shuffle, buckets=buckets, drop_last=drop_last, seed=1)
    batches = list(loader)
    assert len(batches) == len(loader)
    for padded, ids in batches:
        width, longest = padded.values.shape[1], max(lengths[n] for n in ids)
        assert padded.values.tolist() == [sequences[n] + [-1] * (width - lengths[n]) for n in ids]
        assert padded.lengths.tolist() == [lengths[n] for n in ids]
        assert np.array_equal(padded.mask, padded.values >= 0)
        assert len(ids) == size or not drop_last
        if isinstance(buckets, list):
            assert {min(edge for edge in buckets if edge >= lengths[n]) for n in ids} == {width}
        assert buckets or width == longest
    seen = [number for _, ids in batches for number in ids]
    assert len(set(seen)) == len(seen) and (drop_last or len(seen) == len(lengths))
    if isinstance(buckets, int):
        assert len({padded.values.shape[1] for padded, _ in batches}) <= buckets


def test_a_bucket_leaves_when_its_last_example_arrives():
    ragged = Ragged.from_offsets(np.zeros((20, 2)), np.cumsum([0, 1, 5, 4, 2, 6, 1, 1]))
    loader = DataLoader((ragged, Ragged([[1]] * 6 + [[1] * 3]), range(7)), 2, buckets=[2, 6])
    assert [(a.values.shape, b.values.shape[1], ids.tolist()) for a, b, ids in loader] == [
        ((2, 6, 2), 6, [1, 2]),
        ((2, 2, 2), 2, [0, 3]),
        ((1, 2, 2), 2, [5]),
        ((2, 6, 2), 6, [4, 6]),
    ]


def test_buckets_need_few_traces(backend):
    sequences = [np.ones(length, np.float32) for length in range(1, 17)]
    total = compiled(lambda batch: xp.sum(xp.where(batch.mask, batch.values, 0)))
    loader = DataLoader(Ragged(sequences, padding_value=math.nan), 4, True, buckets=2, backend=backend)
    assert sum(float(total(batch)) for batch in loader) == 136 and total.stats.traces == 2
    assert type(next(iter(loader))) is Padded


Example = collections.namedtuple("Example", "x y")


@dataclasses.dataclass
class Squares:
    """It fills one buffer again and again."""

    buffer: object
    shape: tuple = (2,)

    def __len__(self):
        return 3

    def __getitem__(self, number):
        self.buffer[:] = number, number**2
        return Example(self.buffer, {"label": number, "tokens": [number, 7]})


def test_an_indexable_object_is_read_by_example():
    (batch,) = DataLoader(Squares(np.zeros(2)), 3)
    assert batch.x.tolist() == [[0, 0], [1, 1], [2, 4]]
    assert batch.y["label"].tolist() == [0, 1, 2] and batch.y["tokens"].tolist() == [[0, 7], [1, 7], [2, 7]]


def test_a_list_of_pairs_is_a_list_of_examples():
    (batch,) = DataLoader(list(zip(np.eye(2), [[1, 2], [3, 4]])), 2)
    assert batch[0].tolist() == [[1, 0], [0, 1]] and batch[1].tolist() == [[1, 2], [3, 4]]
    with pytest.raises(ValueError, match=r"Example 1 has the shapes \[\(2,\)\]"):
        list(DataLoader([{"x": np.ones(1)}, {"x": np.ones(2)}], 2))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: DataLoader((np.ones(3), np.ones(4))), "'0' has 3 and '1' has 4"),
        (lambda: DataLoader([[1, 2], [3]]), "Ragged"),
        (lambda: DataLoader({"x": np.ones(3), "scale": 2.0}), "'scale'"),
        (lambda: DataLoader("data.npy"), "no examples"),
        (lambda: DataLoader(iter([1])), "no examples"),
        (lambda: DataLoader({}), "holds nothing"),
        (lambda: DataLoader(np.ma.masked_all(3)), "MaskedArray"),
        (lambda: DataLoader(np.ones(3), 0), "batch_size"),
        (lambda: DataLoader(np.ones(3), 1.5), "batch_size"),
        (lambda: DataLoader(np.ones(3), 1, "no"), "True or False"),
        (lambda: DataLoader(np.ones(3), seed=-1), "seed"),
        (lambda: DataLoader(np.ones(3), buckets=2), "no data.Ragged"),
        (lambda: DataLoader(Ragged([[1, 2, 3]]), buckets=[2]), "3 steps"),
        (lambda: Ragged([np.ones((2, 3)), np.ones((2, 4))]), "first axis"),
        (lambda: Ragged(["text"]), "numbers"),
        (lambda: Ragged([np.ones(2, np.uint8)], padding_value=-1), "cannot be padded"),
        (lambda: Ragged([[1]], padding_value=0.5), "cannot be padded"),
        (lambda: Ragged.from_offsets(np.ones(3), [0, 4]), "offsets"),
        (lambda: Ragged.from_offsets(np.ones(3), [0, 2, 1]), "offsets"),
        (lambda: xg.jit(lambda: list(DataLoader(np.ones(3))))(), "inside jit"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(xg.XpgradError, match=message):
        make()


def events(loader, on_event=lambda: None):
    """Each batch and each end of an epoch, up to the third."""
    seen = []
    for epoch in range(loader.epoch, 3):
        for _, ids in loader:
            seen.append((epoch, ids.tolist()))
            on_event()
        seen.append((epoch, "end"))
        on_event()
    return seen


@pytest.mark.parametrize("options", [{}, {"buckets": 2, "prefetch": 2}])
def test_a_loader_resumes_from_anywhere(options):
    def make():
        return DataLoader((Ragged([[1] * n for n in range(7)]), range(7)), 3, shuffle=True, **options)

    loader, states = make(), []
    next(iter(loader))
    unbroken = events(loader, lambda: states.append(loader.state_dict()))
    for number, state in enumerate(states, 1):
        (fresh := make()).load_state_dict(state)
        assert events(fresh) == unbroken[number:]


def test_a_loop_that_was_left_does_not_shorten_the_next():
    loader = DataLoader(range(4), 1)
    next(iter(loader))
    assert loader.state_dict()["batch"] == 1
    assert len(listed(loader)) == 4 and loader.epoch == 1
    assert [len(listed(loader)) for _ in loader] == [4] * 4


def test_a_loop_that_was_left_takes_an_order_but_is_no_epoch():
    loader = DataLoader(range(30), 15, shuffle=True)
    assert len({tuple(next(iter(loader))) for _ in range(3)}) == 3 and loader.epoch == 0
    assert [loader.epoch for _ in range(3) for _ in zip(range(2), loader)] == [0, 0, 1, 1, 2, 2]


def test_a_load_takes_a_running_loop_back():
    loader = DataLoader(range(4), 1, prefetch=2)
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    assert listed(itertools.islice(batches, 3)) == [[1], [2], [3]]
    loader.load_state_dict(state)
    assert listed(batches) == [[1], [2], [3]] and loader.epoch == 1


def test_settings_may_change_only_between_epochs():
    loader, other = DataLoader(range(6), 2), DataLoader(range(7), 3)
    for _ in loader:
        with pytest.raises(ValueError, match="examples was 6 and is 7; batch_size was 2 and is 3"):
            other.load_state_dict(loader.state_dict())
    other.load_state_dict(loader.state_dict())
    assert other.epoch == 1 and len(listed(other)) == 3


def test_a_users_function_collates(backend):
    def joined(examples):
        return np.concatenate([values for values, _ in examples]), [name for _, name in examples]

    examples = [(np.arange(n), str(n)) for n in (1, 2, 3)]
    first, last = DataLoader(examples, 2, backend=backend, collate_fn=joined)
    assert host(first[0]).tolist() == [0, 0, 1] and xg.backend_of(last[0]).name == backend
    assert (first[1], last[1]) == (["1", "2"], ["3"])
    with pytest.raises(TypeError, match="zip"):
        DataLoader((np.ones(2), np.ones(2)), collate_fn=joined)
