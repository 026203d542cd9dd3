import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sampled_cases import everything
from torch.utils.data import DataLoader

from remscale.model.dataset import ShardDataset


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return everything(tmp_path_factory.mktemp("dataset"), 2001, parts=20)


def events_of(batches):
    return [event for batch in batches for event in batch["event"].tolist()]


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
@pytest.mark.parametrize(("ranks", "workers", "batch_size"), [(1, 0, 64), (3, 0, 7), (2, 3, 100), (7, 0, 5000)])
def test_each_event_comes_once_an_epoch(data, ranks, workers, batch_size):
    seen = []
    for rank in range(ranks):
        dataset = ShardDataset(data[0], batch_size=batch_size, buffer_groups=4, rank=rank, world_size=ranks)
        seen += events_of(DataLoader(dataset, batch_size=None, num_workers=workers))
    assert sorted(seen) == list(range(2001))


def test_batches_hold_the_values_and_mark_padding(data):
    shards, values, offset = data
    for batch in ShardDataset(shards.snapshot.folder.root, columns=["b", "a"], batch_size=500):
        rows = batch["event"].numpy()
        assert_array_equal(batch["offset"], offset[:, rows].T)
        real = torch.isfinite(batch["offset"]).numpy()
        expected = np.stack([values["b"][:, rows].T, values["a"][:, rows].T], -1).astype(np.float32)
        assert_array_equal(batch["values"].numpy()[real], expected[real])


def test_every_batch_spans_the_period(data):
    for batch in ShardDataset(data[0], batch_size=100, buffer_groups=4):
        assert set((batch["time"] // 501).tolist()) == {0, 1, 2, 3}


def test_order_depends_on_seed_and_epoch_alone(data):
    def order(seed, epoch, **options):
        dataset = ShardDataset(data[0], batch_size=100, buffer_groups=4, seed=seed, **options)
        dataset.set_epoch(epoch)
        return events_of(dataset)

    assert order(1, 2) == order(1, 2, threads=3)
    assert len({tuple(order(*key)) for key in [(1, 2), (2, 1), (1, 1), (2, 2)]}) == 4


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
def test_persistent_workers_follow_the_epoch_and_the_length_is_known(data):
    dataset = ShardDataset(data[0], batch_size=100, buffer_groups=4, rank=1, world_size=2)
    loader = DataLoader(dataset, batch_size=None, num_workers=1, persistent_workers=True)
    for epoch in range(2):
        dataset.set_epoch(epoch)
        batches = list(loader)
        assert len(batches) == len(loader)
        assert events_of(batches) == events_of(dataset.batches(epoch, ranks=(1, 2)))


def test_an_epoch_resumes_in_the_middle(data):
    dataset = ShardDataset(data[0], batch_size=100, buffer_groups=4)
    assert events_of(dataset.batches(3, skip=7)) == events_of(list(dataset.batches(3))[7:])


def test_only_the_buffer_and_the_next_are_read_ahead(data):
    read = []

    def record(number):
        read.append(number)
        return {"offset": np.zeros((0, 100))}

    next(iter(ShardDataset(data[0], batch_size=50, buffer_groups=4, read=record)))
    assert 4 <= len(read) <= 8


def test_dataset_can_be_sent_to_a_spawned_worker(data):
    assert len(pickle.dumps(ShardDataset(data[0]))) < 1000
    dataset = ShardDataset(data[0], batch_size=300)
    assert events_of(copy.copy(dataset)) == events_of(dataset)  # a copy goes through the same state
