"""The Numba kernels and their PyTorch twin, against obvious NumPy and against per-event networks."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sampled_cases import MIXED, ONE, everything, log_likelihoods, two_curves, write

from benchmarks.training import per_event_loss
from remscale.data_specs.model import Model
from remscale.model.data.cache import ShardCache
from remscale.model.data.devices import TorchDevice
from remscale.model.dataset import ShardDataset
from remscale.model.design.effects import Surface
from remscale.model.estimators.basis import spline_basis
from remscale.model.estimators.information import cell_information, information_matrix, sampling_rates
from remscale.model.estimators.middle import sampled_middle
from remscale.model.likelihood.gpu import TorchLikelihood
from remscale.model.sampled import fit_problem, load_problem, untrained_network
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.memory import Budget

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    shards, values, offset = everything(tmp_path_factory.mktemp("mixed"), parts=3)
    loaded = load_problem(shards, Model(terms=MIXED, device="cpu"), ONE)
    design = loaded.plan.design
    basis = spline_basis(design, loaded.totals, shards.n_events)
    table = basis.table(np.random.default_rng(0).normal(size=basis.size) * 0.1)
    return loaded, basis, table, values, offset


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.normal(size=shape),
        lambda rng, shape: rng.standard_cauchy(shape),
        lambda rng, shape: np.floor(rng.pareto(0.7, shape)),
        lambda rng, shape: -rng.lognormal(0, 4, shape),
        lambda rng, shape: 1.7e9 + rng.integers(10**4, size=shape),
        lambda rng, shape: rng.integers(2, size=shape) * 1e-20,
        lambda rng, shape: np.where(rng.random(shape) < 0.9, 0, rng.random(shape)),
    ],
)
def test_positions_are_interpolation_on_the_knots_rounded_to_256ths(tmp_path, draw):
    values = draw(np.random.default_rng(1), (2, 5000))
    loaded = load_problem(write(tmp_path, {"x": values}), Model(kind="spline"), ONE)
    knots = loaded.plan.design.effects[0].axes[0].knots
    assert (knots[0], knots[-1]) == (values.min(), values.max())
    expected = 256 * np.interp(values, knots, np.arange(len(knots)))
    assert np.abs(loaded.likelihood.cache.read(0)["positions"][0] - expected).max() <= 0.5 + 1e-6


def test_likelihood_equals_direct_evaluation(mixed):
    loaded, _, table, values, offset = mixed
    expected = log_likelihoods(loaded.plan.design.score(table, values) + offset).sum()
    # Positions are rounded to 1/512 of the gap between knots.
    assert loaded.likelihood.gradient(table)[0] == pytest.approx(expected, rel=1e-5)


def test_gradient_equals_finite_differences(mixed):
    loaded, _, table, _, _ = mixed
    rng = np.random.default_rng(2)
    likelihood = loaded.likelihood.weighted(rng.poisson(1, loaded.likelihood.clusters.count).astype(np.uint8))
    for cells in map(loaded.design.cells_of, loaded.design.effects):
        direction = np.zeros(len(table))
        direction[cells] = rng.normal(size=cells.stop - cells.start)
        rise = likelihood.gradient(table + 1e-5 * direction)[0] - likelihood.gradient(table - 1e-5 * direction)[0]
        assert likelihood.gradient(table)[1] @ direction == pytest.approx(rise / 2e-5, rel=1e-5)


@pytest.mark.parametrize("backend", ["numba", *DEVICES])
@pytest.mark.parametrize("share", [1e6, 0.02], ids=["every contrast", "a sample"])
def test_information_equals_differences_of_the_gradient(mixed, backend, share):
    loaded, basis, table, _, _ = mixed
    likelihood, design = loaded.likelihood, loaded.plan.design
    every = likelihood.pairs(table, np.full(design.size, 1e12))
    drawer = likelihood if backend == "numba" else torch_twin(loaded, backend)
    pairs = drawer.pairs(table, share * sampling_rates(design, cell_information(design, every)))
    assert (len(pairs.weight) < 0.6 * len(every.weight)) == (share < 1)
    information = information_matrix(basis, pairs, 1)
    slopes = np.zeros(basis.size)
    for part, span in zip(basis.parts, basis.spans, strict=True):
        slopes[[span.start + column for column in part.names]] = 1
    directions = [slopes]
    for part, span in zip(basis.parts, basis.spans, strict=True):
        directions.append(np.zeros(basis.size))
        # On a surface's 32 knots, rounding inflates the roughest patterns, so its smoothest is taken.
        rough = np.random.default_rng(3).normal(size=len(part.fixed))
        directions[-1][span] = part.shapes[:, -1] if isinstance(part.effect, Surface) else rough
    for direction in directions:
        move = basis.table(direction)
        fall = likelihood.gradient(table - 1e-5 * move)[1] - likelihood.gradient(table + 1e-5 * move)[1]
        # Rounding to knots costs about a percent, and some 5,000 draws several.
        assert direction @ information @ direction == pytest.approx(fall @ move / 2e-5, rel=0.1 if share < 1 else 0.02)


def torch_twin(loaded, device, room_bytes=10**9):
    ours = loaded.likelihood.cache
    cache = ShardCache(
        ours.shards, ours.encoding, Budget(Resources(memory_bytes=0)), device=TorchDevice(device, room_bytes)
    )
    return TorchLikelihood(cache, ours.encoding, 0)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("room_bytes", [10**9, 0], ids=["resident", "streamed"])
def test_torch_twin_equals_the_numba_kernels(mixed, monkeypatch, device, room_bytes):
    loaded, _, table, _, _ = mixed
    monkeypatch.setattr("remscale.model.data.devices.SLAB_VALUES", 100_000)
    weights = np.random.default_rng(4).poisson(1, loaded.likelihood.clusters.count).astype(np.uint8)
    ours, twin = loaded.likelihood, torch_twin(loaded, device, room_bytes)
    basis = spline_basis(loaded.design, loaded.totals, 1000)
    assert len(twin.parts) == 2
    assert_allclose(twin.control_totals(loaded.survey.n_controls), loaded.totals, atol=1e-8)
    for one, other in ((ours, twin), (ours.weighted(weights), twin.weighted(weights))):
        assert other.gradient(table)[0] == pytest.approx(one.gradient(table)[0], rel=1e-12)
        assert_allclose(other.gradient(table)[1], one.gradient(table)[1], atol=1e-9)
        middles = [
            sampled_middle(own, loaded.groupings, basis, table, np.zeros((basis.size,) * 2)) for own in (one, other)
        ]
        assert_allclose(*middles, atol=1e-7)


@pytest.mark.parametrize("device", DEVICES)
def test_torch_twin_trains_the_same_model(mixed, device):
    loaded, settings = mixed[0], Model(terms=MIXED, architecture=(16, 64))
    twin = fit_problem(replace(loaded, likelihood=torch_twin(loaded, device, 0)), settings)
    ours = fit_problem(loaded, settings)
    assert_allclose(twin.losses, ours.losses, atol=1e-3)  # the same batches, in the same order
    twin, ours = twin.effects(), ours.effects()
    assert np.abs((twin["estimate"] - ours["estimate"]) / (ours["upper"] - ours["lower"])).mean() < 0.02


def test_table_path_agrees_with_networks_run_on_every_event(tmp_path):
    shards, values = two_curves(tmp_path, 4000, members=3)
    network = untrained_network(shards, Model(architecture=(128, 256, 64)), ONE)
    with torch.no_grad():
        network.curves.perceptrons.weights[-1].normal_(generator=torch.Generator().manual_seed(0))
    assert network.curves().std(1).min() > 0.3
    slow = per_event_loss(network, torch.tensor(np.array(list(values.values())).T))
    fast = network.loss(next(iter(ShardDataset(shards, design=network.design))))
    expected, gradient = (
        torch.nn.utils.parameters_to_vector(torch.autograd.grad(loss, network.curves.parameters()))
        for loss in (slow, fast)
    )
    assert fast.item() == pytest.approx(slow.item(), rel=1e-4)
    assert (gradient - expected).norm() < 2e-3 * expected.norm()
