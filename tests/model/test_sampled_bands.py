"""Bands, the baseline hazard and goodness of fit."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sampled_cases import MIXED, ONE, choose_cases, curve, everything, fit, two_curves, wave, write

from remscale.data_specs.errors import InputError
from remscale.data_specs.model import Model
from remscale.model.bands.bootstrap import bootstrap, resample_weights
from remscale.model.checks.goodness import goodness_of_fit
from remscale.model.checks.hazard import baseline_hazard
from remscale.model.estimators.linear import fit_linear
from remscale.model.sampled import load_problem
from remscale.model.solvers import estimate


def width(result, term="a"):
    found = curve(result, term)
    return np.mean(found["upper"] - found["lower"])


def test_default_bands_cover_the_truth_when_a_senders_events_repeat(tmp_path):
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.random((2, 1500))
        x = np.repeat(choose_cases(rng, {"a": x}, wave(x))["a"], 5, axis=1)  # five events to a cluster
        found = curve(fit(write(tmp_path / str(seed), {"a": x})), "a")
        truth = wave(found["x"]) - wave(x[1]).mean()
        covered.append(np.mean((found["lower"] <= truth) & (truth <= found["upper"])))
    # Ignoring the clusters would give about 0.65. The standard error here is 0.01.
    assert 0.92 < np.mean(covered) < 0.98


def test_bootstrap_replicates_equal_separate_refits(tmp_path):
    settings = Model(kind="linear")
    loaded = load_problem(everything(tmp_path, 2000)[0], settings, ONE)
    point = estimate(loaded, settings)
    changes = bootstrap(loaded.likelihood, point.maximum, 20, seed=1)
    for replicate in (0, 19):
        weights = resample_weights(loaded.likelihood.clusters.count, 1, replicate)
        refit = fit_linear(loaded.likelihood.weighted(weights))
        assert np.all(abs(point.table + changes[replicate] - refit.estimate) < 0.1 * np.sqrt(np.diag(refit.covariance)))


def test_the_kinds_of_band_agree_in_width(tmp_path):
    shards = two_curves(tmp_path, 10_000)[0]
    sandwich = width(fit(shards))
    assert width(fit(shards, bands="bootstrap")) == pytest.approx(sandwich, rel=0.15)
    assert width(fit(shards, bands="gp")) == pytest.approx(sandwich, rel=0.5)  # five refits are a small sample
    assert np.isnan(width(fit(shards, bands="none")))


def test_one_cluster_is_no_grouping_and_gets_no_bootstrap(tmp_path):
    shards = two_curves(tmp_path, 2000, cluster=np.zeros(2000, np.int64))[0]
    result = fit(shards, "linear")
    assert result.summary()["clustered_by"] == "event"
    assert width(result) > 0
    with pytest.raises(InputError, match="at least 10 clusters"):
        fit(shards, bands="bootstrap")


def test_baseline_hazard_equals_the_sum_over_events(tmp_path):
    time = np.arange(5000) // 7 * 1.0  # ties, also across shards
    shards, values, offset = everything(tmp_path, 5000, parts=3, time=time)
    result = fit(shards, "spline", "a", "c")
    weights = 1000 * np.exp(offset) / np.exp(offset).sum(0)
    steps = 1 / (weights * np.exp(result.score(values))).sum(0)
    hazard = baseline_hazard(result, shards, ONE)
    assert hazard.time[-1] == time[-1]
    assert_allclose(hazard.cumulative, [steps[time <= t].sum() for t in hazard.time])
    assert len(hazard.figure().axes) == 1


def test_baseline_hazard_needs_the_sizes_of_risk_sets(tmp_path):
    shards = two_curves(tmp_path, 500, risk_set_size=np.zeros(500, np.int64))[0]
    with pytest.raises(InputError, match="sizes of the risk sets"):
        baseline_hazard(fit(shards, "linear"), shards, ONE)


def test_observed_and_expected_equal_a_direct_count(tmp_path):
    shards, values, offset = everything(tmp_path, parts=3)
    result = fit(shards, "spline", *MIXED)
    p = np.exp(result.score(values) + offset)
    p /= p.sum(0)
    check = goodness_of_fit(result, shards, ONE)
    chance = np.array([(p * (values["g"] == level)).sum(0) for level in range(3)])
    assert_allclose(check.bins["g"].observed, np.bincount(values["g"][0]))
    assert_allclose(check.bins["g"].expected, chance.sum(1))
    assert_allclose(check.bins["g"].variance, (chance * (1 - chance)).sum(1))
    assert check.bins["b"].labels[-1] == "missing"
    assert check.bins["b"].expected[-1] == pytest.approx(p[np.isnan(values["b"])].sum())
    assert max(check.summary()["largest_z"].values()) < 3.5
    for name, figure in check.figures().items():
        figure.savefig(tmp_path / f"{name}.png")


def test_goodness_of_fit_flags_a_wrong_shape_and_a_drift_and_nothing_else(tmp_path):
    rng = np.random.default_rng(0)
    values = {name: rng.random((3, 10_000)) for name in ("bent", "drifting", "fine")}
    score = wave(values["bent"]) + values["drifting"] * np.linspace(0, 2, 10_000) + values["fine"]
    shards = write(tmp_path, choose_cases(rng, values, score), parts=2)
    summary = goodness_of_fit(fit(shards, "linear"), shards, ONE).summary()
    assert [name for name, z in summary["largest_z"].items() if z > 4] == ["bent"]
    assert [name for name, drift in summary["largest_drift"].items() if drift > 2] == ["drifting"]
