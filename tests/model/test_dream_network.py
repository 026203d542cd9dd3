"""DREAM is a network: its weights give its curves, training moves them, and its bands show when it falls short."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sampled_cases import MIXED, ONE, choose_cases, curve, everything, fit, log_likelihoods, two_curves, wave, write
from studies import messages

import remscale
from remscale.data_specs.errors import InputError
from remscale.data_specs.model import Model
from remscale.features.paper_simulation import PaperSimulation
from remscale.model.dataset import ShardDataset
from remscale.model.dream import training
from remscale.model.sampled import untrained_network
from remscale.pipeline.storage.shards import Shards

SOLVERS = ({"solver": "hybrid"}, {"solver": "adam", "epochs": 60})


def tensors(values):
    return {name: torch.tensor(array) for name, array in values.items()}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    return everything(tmp_path_factory.mktemp("mixed"), 12_000)


@pytest.fixture(scope="module")
def papers(tmp_path_factory):
    simulation = PaperSimulation(seed=5)
    return simulation, simulation.write(tmp_path_factory.mktemp("paper"), 100_000)


@pytest.mark.parametrize("settings", [*SOLVERS, {"dropout": 0.1, "architecture": (16, 16)}], ids=str)
def test_the_saved_network_gives_the_score(mixed, tmp_path, settings):
    terms = (*MIXED, "linear(g:b)", "linear(b:time)")
    fit(mixed[0], "dream", *terms, **settings).save(tmp_path / "model.npz")
    result, rng = remscale.load(tmp_path / "model.npz"), np.random.default_rng(0)
    # Between the knots and beyond them, with missing values and an unseen level.
    values = {name: rng.normal(0.5, 2, (3000, 2)) for name in "abc"}
    values |= {"g": rng.integers(4, size=(3000, 2)) * 1.0, "time": rng.uniform(0, 12_000, (3000, 1))}
    for array in values.values():
        array[rng.random(array.shape) < 0.1] = np.nan
    network = result.network()
    assert isinstance(network, torch.nn.Module)
    assert_allclose(network(tensors(values)).detach(), result.score(values), atol=1e-3)
    with torch.no_grad():
        network.curves.perceptrons.weights[1] += 0.05
    assert np.abs(network(tensors(values)).detach().numpy() - result.score(values)).max() > 0.05


def test_a_state_dict_can_be_saved_and_trained_further(tmp_path):
    result = fit(two_curves(tmp_path / "first", 10_000)[0], "dream")
    torch.save(result.network().state_dict(), tmp_path / "state.pt")
    assert max(weight.abs().max() for weight in result.network().parameters() if weight.numel()) < 25
    network = untrained_network(Shards.open(tmp_path / "first"), Model(), ONE)
    network.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))

    # Later events have a stronger wave, which an ordinary loop learns.
    rng = np.random.default_rng(2)
    values = {"a": rng.random((2, 40_000)), "b": np.floor(rng.lognormal(1, 1.4, (2, 40_000)))}
    choose_cases(rng, values, 2 * wave(values["a"]) + 0.4 * np.log1p(values["b"]))
    dataset = ShardDataset(write(tmp_path / "later", values), batch_size=2000)
    optimiser = torch.optim.Adam(network.parameters(), 3e-4)
    for epoch in range(5):
        dataset.set_epoch(epoch)
        for batch in dataset:
            loss = -(network(dataset.by_name(batch)) + batch["offset"]).log_softmax(1)[:, 0].mean()
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    x = np.linspace(0.02, 0.98, 50)
    assert (network(tensors({"a": x, "b": 0 * x})).detach().numpy() - 2 * wave(x)).std() < 0.1


def test_the_loss_on_positions_is_that_of_the_natural_values(mixed):
    network = fit(mixed[0], "dream", *MIXED).network()
    natural = ShardDataset(mixed[0], batch_size=3000)
    for plain, encoded in zip(natural, ShardDataset(mixed[0], design=network.design, batch_size=3000), strict=True):
        expected = -(network(natural.by_name(plain)) + plain["offset"]).log_softmax(1)[:, 0].mean()
        assert network.loss(encoded).item() == pytest.approx(expected.item(), rel=1e-4)
    with pytest.raises(InputError, match=r"design=network\.design"):
        network.loss(plain)


def test_the_adam_solver_recovers_every_part_with_no_spline(mixed, monkeypatch):
    shards, values, offset = mixed
    banded = fit(shards, "dream", *MIXED, base={"g": "red"}, solver="adam", epochs=60)
    monkeypatch.setattr("remscale.model.solvers.fit_spline", None)
    result = fit(shards, "dream", *MIXED, base={"g": "red"}, solver="adam", epochs=60, bands="none")
    assert_array_equal(result.table, banded.table)
    summary = result.summary()
    assert summary["convergence"]["adam_steps"] == 60 * 6
    assert summary["log_likelihood"] == pytest.approx(log_likelihoods(result.score(values) + offset).sum(), abs=0.1)
    for name, truth in {"c": 0.5, "g[green]": 0.5, "g[$blue$]": -0.5, "missing(b)": 0.7}.items():
        assert abs(summary["coefficients"][name]["estimate"] - truth) < 3.5 * banded.report.coefficients[name].se
    found = curve(result, "a")
    assert (found["estimate"] - wave(found["x"])).std() < 0.1


def shortfall_per_event(simulation, result):
    held_out = simulation.draw(200_000, first=10**9).values
    return (log_likelihoods(simulation.score(held_out)) - log_likelihoods(result.score(held_out))).mean()


def test_the_adam_solver_fits_the_papers_simulation_and_needs_its_optimiser(papers, monkeypatch):
    simulation, shards = papers
    trained = fit(shards, "dream", solver="adam")
    assert shortfall_per_event(simulation, trained) < 467 / 500_000  # the paper's own, with five times the events
    assert trained.report.convergence.converged
    monkeypatch.setattr(training.Adam, "step", lambda *arguments: None)
    idle = fit(shards, "dream", solver="adam", epochs=1)
    assert shortfall_per_event(simulation, idle) > 0.1 and not idle.report.convergence.converged


def test_the_hybrid_needs_its_optimiser_for_a_step(tmp_path, monkeypatch):
    rng = np.random.default_rng(6)
    x = rng.random((2, 300_000))
    shards = write(tmp_path, choose_cases(rng, {"x": x}, 2.0 * (x > 0.3) - 2.0 * (x > 0.7)))
    trained = fit(shards, "dream")
    assert trained.losses[-10:].mean() < trained.losses[0] - 0.05
    monkeypatch.setattr(training.Adam, "step", lambda *arguments: None)
    assert fit(shards, "dream").report.log_likelihood < trained.report.log_likelihood - 50


@pytest.mark.parametrize("bands", ["sandwich", "bootstrap", "gp"])
def test_a_network_that_is_too_small_says_so_and_its_bands_hold_the_truth(papers, bands):
    simulation, shards = papers
    result = fit(shards, "dream", architecture=(4, 4), bands=bands, replicates=40)
    convergence = result.summary()["convergence"]
    assert not convergence["converged"] and convergence["shortfall"] > 100
    assert "fall short" in " ".join(result.summary()["notes"]) and "fall short" in result.figure().get_supxlabel()
    covered, controls = [], simulation.draw(100_000).values
    for name, truth in simulation.truth.items():
        found = curve(result, name)
        centred = truth(found["x"]) - truth(controls[name][1].astype(float)).mean()
        covered.append((found["lower"] <= centred) & (centred <= found["upper"]))
    assert np.concatenate(covered).mean() > 0.9


def test_a_fit_leaves_the_callers_random_numbers_and_ignores_its_gradient_mode(tmp_path):
    shards, state = two_curves(tmp_path, 2000)[0], torch.get_rng_state()
    with torch.no_grad():
        result = fit(shards, "dream", solver="adam", epochs=5, dropout=0.1)
    assert_array_equal(torch.get_rng_state(), state)
    assert result.losses[-1] < result.losses[0]


@pytest.mark.parametrize("kind", ["spline", "cox"])
def test_other_kinds_say_that_they_have_no_network(kind):
    with pytest.raises(InputError, match="no neural network"):
        remscale.fit(messages(), ["inertia"], kind=kind, network="repeated").network()
