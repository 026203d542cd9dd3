import numpy as np
import pytest
from real_networks import ONE

from remscale.data_specs.errors import InputError
from remscale.data_specs.model import Model
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.sample import Sample
from remscale.features.shards.build import build_shards
from remscale.features.simulation import simulate
from remscale.model.exact.fitting import fit_exact
from remscale.model.sampled import fit_sampled
from remscale.pipeline.ingest.update import ingest


@pytest.mark.parametrize("scale", [1, 0])
def test_exact_uniform_and_counter_matched_fits_recover_the_truth(tmp_path, scale):
    truth = {"any(reciprocity)": 1.5 * scale, "log1p(receiver_indegree)": 0.4 * scale, "sender.x": -scale}
    attributes = {"x": np.linspace(0, 1, 50), "unused": np.ones(50)}
    events, nodes = simulate(truth, n_nodes=50, n_events=1500, attributes=attributes)
    store, terms = (
        ingest(Data(source=events, nodes=nodes, network="repeated"), tmp_path / "store", ONE),
        tuple(truth),
    )
    fits = [fit_exact(store, None, Sample(), Model(kind="cox", terms=terms), ONE)]
    for design in (None, "partners"):
        shards = build_shards(store, None, Sample(controls=3, counter_match=design), terms, tmp_path / "shards", ONE)
        fits.append(fit_sampled(shards, Model(kind="linear", terms=terms), ONE))
    for fit in fits:
        for term, row in fit.summary()["coefficients"].items():
            # Eighteen estimates in all: 3.5 standard errors leave a false alarm under 1%.
            assert abs(row["estimate"] - truth[term]) < 3.5 * row["se"] < 0.6


def test_aalen_recovers_varying_coefficients_within_its_bands(tmp_path):
    truth = {
        "reciprocity": lambda t: 0.012 + 0.01 * np.sin(2 * np.pi * t / 100),
        "transitivity": lambda t: 0.002 * (1 - t / 100),
    }
    events, nodes = simulate(truth, n_nodes=90, end=100, baseline=0.001, kind="aalen", network="first-contact")
    store = ingest(Data(source=events, nodes=nodes, network="first-contact"), tmp_path, ONE)
    assert store.n_events == events.num_rows
    curves = fit_exact(store, None, Sample(), Model(kind="aalen", terms=tuple(truth)), ONE).smoothed()
    inside = []
    for term, coefficient in truth.items():
        x, lower, upper = (curves[key][curves["term"] == term] for key in ("x", "lower", "upper"))
        inside.append((lower <= coefficient(x)) & (coefficient(x) <= upper))
        assert lower.max() > upper.min()  # no constant fits within the band
    # The bands are pointwise, and the two curves span about twenty independent windows.
    assert np.mean(inside) >= 0.8


def test_a_simulation_that_explodes_or_cannot_end_is_stopped():
    with pytest.raises(InputError, match="explode"):
        simulate({"inertia": 5.0}, n_nodes=4, end=10)
    with pytest.raises(InputError, match="`end`"):
        simulate({"inertia": lambda t: t}, n_nodes=4, n_events=10)
