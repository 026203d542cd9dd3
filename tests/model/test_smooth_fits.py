"""DREAM and splines against known truths."""

import json
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sampled_cases import (
    MIXED,
    ONE,
    choose_cases,
    curve,
    everything,
    fit,
    log_likelihoods,
    patent_shards,
    two_curves,
    wave,
    write,
)

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import Column
from remscale.data_specs.model import Model
from remscale.data_specs.versions import FORMAT_VERSIONS
from remscale.features.paper_simulation import PaperSimulation
from remscale.model.archive import load_archive, save_archive
from remscale.model.checks.selection import cross_validate
from remscale.model.dream import training
from remscale.model.likelihood import cpu as likelihood
from remscale.model.sampled import fit_sampled
from remscale.model.sampled_fit import SampledFit
from remscale.pipeline.resources import Resources

KINDS = ("spline", "dream")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return two_curves(tmp_path_factory.mktemp("plain"), parts=4)


@pytest.fixture(scope="module", params=KINDS)
def mixed(request, tmp_path_factory):
    shards, values, offset = everything(tmp_path_factory.mktemp("mixed"), 30_000)
    return fit(shards, request.param, *MIXED, base={"g": "red"}), values, offset


def error(result, name, truth, x):
    found = curve(result, name)
    return (np.interp(x, found["x"], found["estimate"]) - truth(x)).std()


def distance(one, other):
    """Give the largest difference between two fits, in half-widths of the band."""
    one, other = one.effects(), other.effects()
    return np.max(2 * abs(one["estimate"] - other["estimate"]) / (one["upper"] - one["lower"]))


@pytest.mark.parametrize("kind", KINDS)
def test_curves_are_recovered_and_centred_over_the_controls(plain, kind):
    shards, values = plain
    result = fit(shards, kind)
    # About 7 degrees of freedom on 20,000 events of information 0.35 each give an error of 0.03.
    assert error(result, "a", wave, values["a"][1]) < 0.05
    assert error(result, "b", lambda x: 0.4 * np.log1p(x), values["b"][1]) < 0.04
    for name in values:
        found = curve(result, name)
        assert np.interp(values[name][1], found["x"], found["estimate"]).mean() == pytest.approx(0, abs=1e-5)
    summary = result.summary()
    assert summary["log_likelihood"] == pytest.approx(log_likelihoods(result.score(values)).sum(), abs=0.05)
    assert summary["importance"]["a"] == pytest.approx(wave(values["a"][1]).std(), abs=0.04)


@pytest.mark.parametrize("kind", KINDS)
def test_small_data_with_no_effects_is_not_overfitted(tmp_path, kind):
    rng = np.random.default_rng(5)
    result = fit(write(tmp_path, {f"x{k}": rng.lognormal(size=(2, 5000)) for k in range(5)}), kind)
    assert max(result.summary()["importance"].values()) < 0.06
    assert result.summary()["log_likelihood"] < 5000 * np.log(0.5) + 12


def test_a_step_stays_sharp_and_its_sides_flat(tmp_path):
    rng = np.random.default_rng(6)
    x = rng.random((2, 60_000))
    found = curve(fit(write(tmp_path, choose_cases(rng, {"x": x}, 1.0 * (x > 0.5))), "dream"), "x")
    truth = (found["x"] > 0.5) - (x[1] > 0.5).mean()
    assert abs(found["estimate"] - truth)[abs(found["x"] - 0.5) > 0.05].max() < 0.1


@pytest.mark.parametrize(("kind", "members"), [("spline", 21), ("dream", 21), ("spline", 101)])
def test_a_rare_strong_effect_is_found_among_many_controls(tmp_path, kind, members):
    """Newton's first step overshoots it, into a region that has a gradient and next to no curvature."""
    rng, shape = np.random.default_rng(0), (members, 20_000)
    values = {"b": np.floor(rng.lognormal(1, 1.4, shape)), "rare": (rng.random(shape) < 0.2 / members) * 1.0}
    values["rare"] *= rng.integers(1, 4, shape)

    def score():
        return np.log1p(values["b"]) + 7 * (values["rare"] > 0)

    choose_cases(rng, values, score())
    result = fit(write(tmp_path, values), kind)
    # A maximum is at least as likely as the truth, but for the penalty.
    assert result.summary()["log_likelihood"] > log_likelihoods(score()).sum() - 2
    assert np.diff(curve(result, "rare")["estimate"])[0] == pytest.approx(7, abs=0.7)


def test_a_mixed_model_recovers_every_part(mixed):
    result, values, offset = mixed
    summary = result.summary()
    for name, truth in {"c": 0.5, "g[green]": 0.5, "g[$blue$]": -0.5, "missing(b)": 0.7}.items():
        row = summary["coefficients"][name]
        assert abs(row["estimate"] - truth) < 3.5 * row["se"] < 0.12
    assert error(result, "a", wave, values["a"][1]) < 0.06
    surface = curve(result, "a:c")
    real = np.isfinite(offset[1:])
    a, c = values["a"][1:][real].mean(), np.tanh(values["c"][1:][real]).mean()
    dense = abs(surface["x2"]) < 2
    assert (surface["estimate"] - 1.5 * (surface["x"] - a) * (np.tanh(surface["x2"]) - c))[dense].std() < 0.08
    assert curve(result, "g")["level"].tolist() == ["red", "green", "$blue$"]
    assert summary["log_likelihood"] == pytest.approx(log_likelihoods(result.score(values) + offset).sum(), abs=0.1)


def test_a_saved_model_is_the_same_and_draws(mixed, tmp_path):
    result, values, _ = mixed
    result.save(tmp_path / "model.npz")
    loaded = SampledFit.load(tmp_path / "model.npz")
    assert loaded.summary() == json.loads(json.dumps(result.summary(), allow_nan=False))
    assert_array_equal(loaded.score(values), result.score(values))
    for name, column in result.effects().items():
        assert_array_equal(loaded.effects()[name], column)
    figure = loaded.figure()
    figure.savefig(tmp_path / "effects.pdf")
    assert [axes.get_title("left") for axes in figure.axes[:5]] == ["a", "b", "c", "g", "a:c"]
    assert len(loaded.convergence_figure().axes) == 1 + (result.kind == "dream")


def test_curves_are_flat_beyond_the_data_and_need_their_inputs(plain):
    result = fit(plain[0], "spline", "a")
    assert_allclose(result.score({"a": np.array([-9, 9])}), curve(result, "a")["estimate"][[0, -1]])
    with pytest.raises(InputError, match="needs values of 'a'"):
        result.score({"b": np.zeros(1)})


def test_an_effect_that_changes_with_time_is_found_beside_its_main_effect(tmp_path):
    rng = np.random.default_rng(7)
    x, time = rng.uniform(-1, 1, (2, 30_000)), np.arange(30_000)
    result = fit(write(tmp_path, choose_cases(rng, {"x": x}, x * 2 * time / 30_000)), "spline", "x:time")
    assert error(result, "x", lambda x: x, x[1]) < 0.04
    surface = curve(result, "x:time")
    assert (surface["estimate"] - (surface["x"] - x[1].mean()) * (surface["x2"] / 15_000 - 1)).std() < 0.06


@pytest.mark.parametrize(("kind", "declared"), [("spline", True), ("dream", False)])
def test_year_is_held_to_no_trend_and_age_carries_it(tmp_path, kind, declared):
    rng = np.random.default_rng(8)
    now = rng.uniform(20, 40, 30_000)
    age = rng.uniform(0, 20, (2, 30_000))
    values = {"first": age, "second": np.floor(now - age)}
    values = choose_cases(rng, values, 0.5 * np.cos(values["second"] / 5) + 0.05 * values["second"] - 0.1 * age)
    roles = [Column("first", "first", role="age"), Column("second", "second", role="year")]
    result = fit(write(tmp_path, values, columns=roles if declared else None), kind)
    year = values["second"][1]
    tilt = np.polyfit(year, 0.5 * np.cos(year / 5), 1)[0]
    assert error(result, "second", lambda x: 0.5 * np.cos(x / 5) - tilt * x, year) < 0.05
    assert error(result, "first", lambda x: -(0.15 + tilt) * x, age[1]) < 0.05
    assert "'second' is held to no linear trend" in " ".join(result.summary()["notes"])


def test_partitions_threads_and_streaming_do_not_change_the_fit(plain, tmp_path):
    settings = Model(device="cpu")
    result = fit_sampled(plain[0], settings, ONE)
    assert_array_equal(fit_sampled(plain[0], settings, Resources(workers=3, memory_bytes=10**8)).table, result.table)
    assert distance(result, fit_sampled(two_curves(tmp_path, parts=1)[0], settings, ONE)) < 0.1


def test_a_pilot_start_reaches_the_same_fit(tmp_path, monkeypatch):
    shards = everything(tmp_path, 12_000, parts=12)[0]
    direct = fit(shards, "spline", *MIXED)
    monkeypatch.setattr(likelihood, "_LONG_PASS_EVENTS", 2000)
    piloted = fit(shards, "spline", *MIXED)
    assert (
        piloted.summary()["convergence"]["log_likelihoods"][0] > direct.summary()["convergence"]["log_likelihoods"][0]
    )
    assert distance(direct, piloted) < 0.3


@pytest.mark.parametrize("kind", [*KINDS, "linear"])
def test_a_warm_start_reaches_the_same_fit_in_fewer_passes(plain, tmp_path, kind):
    earlier = fit(write(tmp_path, {name: array[:, :19_000] for name, array in plain[1].items()}), kind)
    cold, warm = (
        fit(plain[0], kind),
        fit_sampled(plain[0], Model(kind=kind, device="cpu"), ONE, warm_start=earlier),
    )
    assert distance(cold, warm) < 0.2
    assert warm.summary()["convergence"]["passes"] < cold.summary()["convergence"]["passes"]


def test_an_interrupted_fit_resumes_from_its_checkpoint(plain, tmp_path, monkeypatch):
    settings, checkpoint, steps = Model(architecture=(16, 48), device="cpu"), tmp_path / "state.npz", []
    whole, step = fit_sampled(plain[0], settings, ONE), training.Adam.step

    def interrupted(adam, number, gradients):
        steps.append(number)
        if len(steps) == 31:
            raise KeyboardInterrupt
        step(adam, number, gradients)

    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(training.Adam, "step", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit_sampled(plain[0], settings, ONE, checkpoint=checkpoint)
    monkeypatch.setattr(training, "CHECKPOINT_SECONDS", 60)
    resumed = fit_sampled(plain[0], settings, ONE, checkpoint=checkpoint)
    assert steps == [*range(31), *range(30, len(whole.losses))]
    assert_allclose(resumed.losses, whole.losses, atol=1e-3)
    assert distance(whole, resumed) < 0.1
    assert not checkpoint.exists()


def test_dropout_fits_and_weight_penalties_shrink(plain):
    shards, values = plain
    dropped = fit(shards, "dream", "a", architecture=(32, 32), dropout=0.05)
    assert error(dropped, "a", wave, values["a"][1]) < 0.1
    for penalty in ({"ridge": 0.5}, {"lasso": 0.1}):
        shrunk = fit(shards, "dream", "a", architecture=(32, 32), **penalty)
        assert shrunk.summary()["importance"]["a"] < 0.8 * dropped.summary()["importance"]["a"]


def test_cross_validation_prefers_curves_to_lines_and_matches_the_true_loss(plain):
    shards, values = plain
    result = cross_validate(shards, Model(device="cpu"), ONE, ["linear", (16, 32), "spline"], 3)
    table = result.table()
    assert table["architecture"].tolist() == ["linear", "16-32", "spline"]
    assert table["excess"][0] > 5 * table["excess_se"][0] > 0
    assert_allclose(
        table["log_loss"][1:],
        -log_likelihoods(wave(values["a"]) + 0.4 * np.log1p(values["b"])).mean(),
        atol=1e-3,
    )
    assert result.best.kind != "linear"
    assert len(result.figure().axes) == 1


def test_patent_sample_has_a_low_held_out_loss(tmp_path):
    assert cross_validate(patent_shards(tmp_path), Model(device="cpu"), ONE, ["small"], 5).mean[0] <= 0.041


def test_the_papers_simulation_is_fitted_nearly_as_well_as_by_the_truth(tmp_path):
    simulation = PaperSimulation(seed=3)
    result = fit(simulation.write(tmp_path, 100_000), "dream")
    held_out = simulation.draw(200_000, first=10**9)
    assert (held_out.sender != held_out.receiver).all()
    shortfall = (
        log_likelihoods(simulation.score(held_out.values)) - log_likelihoods(result.score(held_out.values))
    ).mean()
    # Half a unit for each degree of freedom, of which there are some 40.
    assert 0 < shortfall * 100_000 < 50
    assert result.summary()["clustered_by"] == "sender, receiver, pair"


@pytest.mark.parametrize(
    "wrong",
    [{"dropout": 1.0}, {"ridge": -1.0}, {"architecture": "smal"}, {"architecture": ()}, {"replicates": 3}],
)
def test_settings_out_of_range_are_named(wrong):
    with pytest.raises(InputError, match=f"model.{next(iter(wrong))}"):
        Model(**wrong)


def test_archives_refuse_pickles_damage_and_newer_versions(tmp_path, monkeypatch):
    np.savez(tmp_path / "objects.npz", anything=np.array([{}]))
    (tmp_path / "text.npz").write_text("not a model")
    for name in ("objects.npz", "text.npz"):
        with pytest.raises(InputError, match="not a remscale model"):
            load_archive(tmp_path / name)
    with monkeypatch.context() as patch:
        patch.setitem(FORMAT_VERSIONS, "model", 99)
        save_archive(tmp_path / "new.npz", {"kind": "dream"}, {})
    with pytest.raises(InputError, match="version 99"):
        load_archive(tmp_path / "new.npz")


def test_training_imports_only_the_training_libraries(plain, tmp_path):
    script = f"""
import sys
from importlib.abc import MetaPathFinder

class Absent(MetaPathFinder):
    names = {{"pandas", "duckdb", "dask", "distributed", "pydantic", "sentence_transformers", "xxhash"}}
    def find_spec(self, name, path, target=None):
        if name.split(".")[0] in self.names:
            raise ModuleNotFoundError(name, name=name)

sys.meta_path.insert(0, Absent())
import remscale.model.loading
assert not {{"torch", "numba"}} & set(sys.modules)
from remscale.model.sampled import Model, Resources, Shards, fit_sampled
shards = Shards.open({str(plain[0].snapshot.folder.root)!r})
fit_sampled(shards, Model(kind="spline"), Resources())
assert "torch" not in sys.modules
fit_sampled(shards, Model(), Resources()).figure().savefig({str(tmp_path / "effects.png")!r})
assert not {{"torch._dynamo", "sympy"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert (tmp_path / "effects.png").stat().st_size > 10_000
