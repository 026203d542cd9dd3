"""``by`` and ``base``."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from studies import messages

import remscale
from remscale import InputError

LOG = messages(900).assign(category=np.random.default_rng(0).choice(["call", "mail"], 900, p=[0.6, 0.4]))
NODES = pd.DataFrame({"id": range(1, 13), "team": [*"ab", *"c" * 7, *"aab"]})
KEYS = {"network": "repeated", "nodes": NODES}
TERMS = ["log1p(reciprocity)", "receiver.team"]


def test_linear_groups_equal_separate_fits_and_their_test_is_walds():
    joint = remscale.fit(LOG, TERMS, kind="linear", by="category", cluster="none", **KEYS)
    table, summary = joint.coefficients().set_index(["group", "term"]), joint.summary()
    for name in ("call", "mail"):
        alone = remscale.fit(LOG, TERMS, kind="cox", categories=[name], **KEYS).coefficients().set_index("term")
        assert_allclose(table.loc[name][["estimate", "se"]].loc[alone.index], alone[["estimate", "se"]], atol=1e-5)
    assert summary["groups"] == LOG.category.value_counts().to_dict()
    slopes = table.xs(TERMS[0], level="term")
    z = np.ptp(slopes.estimate) / np.hypot(*slopes.se)
    assert summary["equality"][TERMS[0]]["statistic"] == pytest.approx(z**2, rel=1e-6)
    assert summary["equality"]["receiver.team"]["df"] == 2
    assert "Coefficients by group" in repr(summary)


def test_curves_differ_where_the_data_does_and_are_saved_scored_and_reported(tmp_path):
    rng = np.random.default_rng(1)
    early = pd.DataFrame(
        {"sender": rng.integers(1, 13, 900), "receiver": rng.integers(1, 13, 900), "time": range(-900, 0)}
    )
    log, terms = pd.concat([early, messages(900)]), ["reciprocity(window=60)", "time_since_received", "receiver.team"]
    log.loc[log.time >= 0, "receiver"] = np.where(
        rng.random(900) < 0.5, log.receiver.shift(1).iloc[900:], log.receiver.iloc[900:]
    )
    result = remscale.fit(log, terms, by="period", breaks=[0], out=tmp_path, **KEYS)
    effects = result.effects()
    assert set(effects.group) == {"before 0", "from 0"} and set(effects.term) == set(terms)
    assert (
        result.summary()["equality"]["time_since_received"]["p"]
        < 0.05
        < result.summary()["equality"]["receiver.team"]["p"]
    )
    result.save(tmp_path / "saved.npz")
    loaded, probe = remscale.load(tmp_path / "saved.npz"), {terms[0]: [0, 1], terms[1]: 3, terms[2]: "a"}
    contrasts = loaded.contrast(terms[0], 0, 1)
    for group, code, expected in zip(("before 0", "from 0"), (0, 1), contrasts.estimate, strict=True):
        scores = loaded.score(probe | {"group": group})
        assert np.diff(scores)[0] == pytest.approx(expected)
        tensors = {name: torch.tensor(x) for name, x in (probe | {terms[2]: 0, "group": code}).items()}
        assert_allclose(loaded.network()(tensors).detach(), scores, atol=1e-4)
    assert "Tests that the groups are equal" in result.study.report().read_text()
    with pytest.raises(InputError, match="one model for all events"):
        result.predict(1)


@pytest.mark.parametrize("kind", ["linear", "cox"])
def test_the_base_level_is_the_commonest_or_the_chosen_one(kind):
    def levels(**keys):
        return remscale.fit(LOG, TERMS[1:], kind=kind, **KEYS, **keys).coefficients().set_index("term").estimate

    usual, chosen = levels(), levels(base={"receiver.team": "b"})
    assert list(usual.index) == ["receiver.team[a]", "receiver.team[b]"]
    assert chosen["receiver.team[c]"] == pytest.approx(-usual["receiver.team[b]"], abs=1e-6)
    for base, message in [({"receiver.team": "z"}, "no level 'z'"), ({"inertia": "a"}, "no categorical term")]:
        with pytest.raises(InputError, match=message):
            levels(base=base)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"by": "sender.team"}, 'add match = ."sender.team".'),
        ({"by": "period"}, "no decades"),
        ({"by": "period", "breaks": [-5]}, "one group"),
        ({"by": "period", "breaks": list(range(20))}, "limit is 12"),
        ({"by": "team"}, "sender.x"),
        ({"by": "category", "breaks": [3]}, "breaks would do nothing"),
        ({"by": "category", "kind": "cox"}, 'kind = "linear"'),
    ],
)
def test_groups_that_cannot_be_compared_are_refused(keys, message):
    with pytest.raises(InputError, match=message):
        remscale.fit(LOG[:80], TERMS[:1], **{"kind": "linear"} | KEYS | keys)
