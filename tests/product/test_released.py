"""What a release stored still opens. ``tests/released/write.py`` made the archive."""

import shutil

import numpy as np
import pandas as pd
import pytest
from studies import ROOT, exported

import remscale
from remscale import Study
from remscale.features.vectors import embedding


@pytest.fixture
def home(tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests" / "released" / "b91d3b1.zip", tmp_path)
    monkeypatch.setattr(embedding, "encode", None)  # no text may be embedded again
    return tmp_path


def assert_gives_the_released_answers(study, home):
    pd.testing.assert_frame_equal(exported(study), pd.read_parquet(home / "answers" / "rows.parquet"))
    assert study.verify() == []


def test_a_study_opens_as_it_is_without_its_sources(home, caplog):
    shutil.rmtree(home / "data")
    # The study names its encoder by a path, which is now another.
    text = (home / "study.toml").read_text().replace('"encoder"', '"/study/encoder"')
    (home / "study.toml").write_text(text)
    study = Study.open(home / "study.toml")
    assert_gives_the_released_answers(study, home)
    pd.testing.assert_frame_equal(study.fit().effects(), pd.read_parquet(home / "answers" / "effects.parquet"))
    assert len(study.fit().predict(80, k=3)) == 3 and "last committed results" in caplog.text


@pytest.mark.parametrize("lost", ["cache", "study.out"])
def test_a_study_is_brought_up_to_date_without_embedding(home, lost):
    shutil.rmtree(home / lost)
    with (home / "study.toml").open("a") as file:
        file.write('\n[sample]\nproposal = "uniform"\n')
    study = Study.open(home / "study.toml")
    assert all(study.status().values())
    study.run()
    assert_gives_the_released_answers(study, home)
    assert not any(study.status().values())


@pytest.mark.parametrize("kind", ["dream", "linear", "cox", "aalen"])
def test_a_model_gives_the_scores_that_it_gave(home, kind):
    result, rows = remscale.load(home / "answers" / f"{kind}.npz"), pd.read_parquet(home / "answers" / "rows.parquet")
    np.testing.assert_allclose(result.score(rows), np.load(home / "answers" / f"{kind}-scores.npy"), rtol=1e-12)
    assert result.summary()["events_modelled"] == 365 and result.plot().axes


def test_shards_can_be_fitted(home):
    terms = ("receiver_age", "receiver.team", "receiver_references", "text_similarity", "receiver_indegree")
    assert (
        remscale.fit_shards(home / "study.out" / "shards", kind="linear", terms=terms).summary()["events_modelled"]
        == 365
    )
