import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from sampled_cases import everything, fit
from torch.utils.data import DataLoader

from remscale.data_specs.errors import InputError
from remscale.features.paper_simulation import PaperSimulation
from remscale.model.dataset import ShardDataset
from remscale.pipeline.storage.shards import Shards


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return everything(tmp_path_factory.mktemp("dataset"), 2001, parts=20)


def events_of(batches):
    return [event for batch in batches for event in batch["event"].tolist()]


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*fork")
@pytest.mark.parametrize(
    ("ranks", "workers", "batch_size"), [(1, 0, 64), (3, 0, 7), (2, 3, 100), (7, 0, 5000), (4, 0, 1)]
)
@pytest.mark.slow
def test_each_event_comes_once_an_epoch_and_every_rank_gets_as_many_batches(data, ranks, workers, batch_size):
    seen, counts = [], set()
    for rank in range(ranks):
        dataset = ShardDataset(data[0], batch_size=batch_size, buffer_groups=4, rank=rank, world_size=ranks)
        batches = list(DataLoader(dataset, batch_size=None, num_workers=workers))
        seen += events_of(batches)
        counts |= {len(batches), len(dataset)}
        assert all(len(batch["event"]) for batch in batches)
    assert len(counts) == 1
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
        assert events_of(batches) == events_of(dataset)


def test_an_epoch_resumes_in_the_middle(data):
    dataset = ShardDataset(data[0], batch_size=100, buffer_groups=4)
    dataset.set_epoch(3)
    whole = list(dataset)
    dataset.set_epoch(3, skip=7)
    assert events_of(dataset) == events_of(whole[7:])


@pytest.fixture
def reads(monkeypatch):
    groups, original = [], Shards.read

    def read(self, group, names, members=None):
        if set(names) - {"sender", "receiver", "event", "cluster"}:  # ids alone cost little
            groups.append(group)
        return original(self, group, names, members)

    monkeypatch.setattr(Shards, "read", read)
    return groups


def test_only_the_buffer_and_the_next_are_read_ahead(data, reads):
    next(iter(ShardDataset(data[0], batch_size=50, buffer_groups=4)))
    assert 4 <= len(reads) <= 8


@pytest.mark.parametrize(("memory", "n_reads"), [(None, 40), ("1GB", 20)])
def test_a_second_epoch_reads_no_file_if_there_is_memory(data, reads, memory, n_reads):
    dataset = ShardDataset(data[0], batch_size=100, memory=memory)
    for batch in dataset:
        batch["values"].zero_()  # a batch is the user's own
    assert all(batch["values"].any() for batch in dataset)
    assert len(reads) == n_reads


@pytest.mark.parametrize("solver", ["hybrid", "adam"])
def test_dream_trains_by_iterating_the_dataset_and_reads_each_group_once_for_all_passes(
    data, reads, monkeypatch, solver
):
    batches, original = [], ShardDataset.__iter__
    monkeypatch.setattr(ShardDataset, "__iter__", lambda self: (batches.append(1) or batch for batch in original(self)))
    result = fit(data[0], "dream", "a", "c", solver=solver, epochs=7 if solver == "adam" else None)
    assert len(batches) == len(result.losses) > 6
    assert len(reads) == 2 * 20  # the survey and the encoding


def test_the_split_holds_out_whole_clusters_whatever_the_seed(data):
    def clusters(split, seed):
        dataset = ShardDataset(data[0], split=split, validation_share=0.2, seed=seed, batch_size=100, buffer_groups=2)
        batches = list(dataset)
        assert len(batches) == len(dataset)
        return torch.cat([batch["cluster"] for batch in batches]).tolist()

    train, validation = clusters("train", 1), clusters("validation", 2)
    assert len(train) + len(validation) == 2001 and not set(train) & set(validation)
    assert len(validation) / 2001 == pytest.approx(0.2, abs=0.06)  # three standard errors, for 400 clusters
    with pytest.raises(InputError, match="validation"):
        ShardDataset(data[0], split="test")


def test_batches_can_carry_node_numbers(tmp_path):
    simulation = PaperSimulation(n_nodes=50, controls=2)
    (batch,) = ShardDataset(simulation.write(tmp_path, 300), nodes=True)
    drawn = simulation.draw(300)
    for end in ("sender", "receiver"):
        assert_array_equal(batch[end], getattr(drawn, end).T[batch["event"]])
        assert torch.nn.Embedding(50, 4)(batch[end]).shape == (300, 3, 4)


LOOP = """
import sys, torch, remscale
torch.distributed.init_process_group("gloo")
network = remscale.load(sys.argv[2]).network()
model, optimiser = torch.nn.parallel.DistributedDataParallel(network), torch.optim.SGD(network.parameters(), 1e-2)
for batch in remscale.ShardDataset(sys.argv[1], design=network.design, batch_size=700):
    optimiser.zero_grad()
    model(batch).backward()
    optimiser.step()
torch.save(network.table().detach(), f"{sys.argv[2]}.{torch.distributed.get_rank()}")
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_a_plain_torchrun_loop_ends_with_one_model(data, tmp_path):
    """Three batches would leave one of two ranks waiting for ever."""
    result = fit(data[0], "dream", "a", "b")
    result.save(path := tmp_path / "model.npz")
    (tmp_path / "loop.py").write_text(LOOP)
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*launch, tmp_path / "loop.py", data[0].snapshot.folder.root, path], check=True, timeout=200)
    first, second = (torch.load(f"{path}.{rank}", weights_only=True) for rank in range(2))
    assert_array_equal(first, second)
    assert np.abs(first.numpy() - result.table).max() > 1e-4


def test_dataset_can_be_sent_to_a_spawned_worker(data):
    assert len(pickle.dumps(ShardDataset(data[0]))) < 1500
    dataset = ShardDataset(data[0], batch_size=300)
    assert events_of(copy.deepcopy(dataset)) == events_of(dataset)  # a copy goes through the same state
