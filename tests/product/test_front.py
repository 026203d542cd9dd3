"""The Python API, the command line and the report."""

import json
import os
import subprocess
import sys
import tomllib

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats
from studies import ROOT, call, exported, write_study
from studies import remscale as command

import remscale
from remscale import InputError, Study
from remscale.features.synth.writing import synth

HOSTILE = "<script>alert('$x$')</script>"


@pytest.fixture(scope="module")
def mail():
    """Messages among 30 people, a third of which answer an earlier one."""
    rng, rows = np.random.default_rng(0), []
    names = ["=1+1", HOSTILE, *(f"p{i:02}" for i in range(28))]
    for time in range(700):
        fresh = rng.choice(names, 2, replace=False).tolist()
        rows.append([*(rows[rng.integers(time)][1::-1] if time and rng.random() < 1 / 3 else fresh), time])
    return pd.DataFrame(rows, columns=["sender", "receiver", "time"])


@pytest.mark.parametrize("kind", ["dream", "spline", "linear", "cox", "aalen"])
def test_every_kind_is_fitted_shown_saved_and_used(mail, tmp_path, kind):
    result = remscale.fit(mail, ["log1p(reciprocity)", "receiver_indegree"], kind=kind, network="repeated", controls=5)
    assert result.summary()["events_modelled"] == 700 and "700" in repr(result) and "<img" in result._repr_html_()
    assert list(result.effects())[:5] == ["term", "x", "estimate", "lower", "upper"]
    low, high = result.score({"log1p(reciprocity)": [0, 1], "receiver_indegree": [5, 5], "time": [350, 350]})
    assert high > low
    top = result.predict("p03", k=4)
    assert len(top) == 4 and top.score.is_monotonic_decreasing and "p03" not in set(top.receiver)

    result.save(tmp_path / "m.npz")
    loaded = remscale.load(tmp_path / "m.npz", result.study)
    assert loaded.summary() == result.summary()
    pd.testing.assert_frame_equal(loaded.effects(), result.effects())
    pd.testing.assert_frame_equal(loaded.predict("p03", k=4), top)


def test_pandas_polars_arrow_and_shuffled_tables_agree(mail):
    tables = [
        mail,
        pl.DataFrame(mail.to_dict("list")),
        pa.table(mail),
        mail.sample(frac=1, random_state=0).astype({"sender": "category"}),
    ]
    first, *others = (exported(Study.from_tables(table, network="repeated")) for table in tables)
    for other in others:
        pd.testing.assert_frame_equal(other, first, check_exact=True)
    assert list(first)[:6] == ["event", "case", "sender", "receiver", "time", "offset"]
    with pytest.raises(InputError, match="Did you mean 'network'"):
        remscale.fit(mail, netwerk="repeated")


@pytest.mark.parametrize("kind", ["spline", "cox"])
def test_scores_take_names_of_levels_and_arrays_of_any_shape(mail, kind):
    nodes = pd.DataFrame({"id": sorted(set(mail.sender)), "team": ["HR", "IT", "Law"] * 10})
    result = remscale.fit(
        mail,
        ["receiver.team", "any(reciprocity)"],
        kind=kind,
        nodes=nodes,
        network="repeated",
        base={"receiver.team": "HR"},
    )
    table = result.coefficients().set_index("term")
    scores = result.score({"receiver.team": [["HR"], ["Law"]], "any(reciprocity)": [0, 1]})
    assert scores[1, 0] - scores[0, 0] == pytest.approx(table.estimate["receiver.team[Law]"])
    assert scores[0, 1] - scores[0, 0] == pytest.approx(table.estimate["any(reciprocity)"])
    assert result.score(pd.DataFrame({"receiver.team": ["Law"], "any(reciprocity)": [1], "note": "x"})) == scores[1, 1]
    many = result.score({"receiver.team": [["HR"], ["Law"]], "any(reciprocity)": np.arange(50_001) % 2})
    np.testing.assert_allclose(many, scores[:, np.arange(50_001) % 2], atol=1e-12)
    for wrong, message in [
        ({"receiver.team": ["Lwa"], "any(reciprocity)": [0]}, "Did you mean 'Law'"),
        ({"receiver.team": ["HR"] * 2, "any(reciprocity)": [0] * 3}, "differ in shape"),
        ({"receiver.team": ["HR"]}, "needs values of 'any"),
        (np.zeros((2, 2)), "dict of arrays"),
    ]:
        with pytest.raises(InputError, match=message):
            result.score(wrong)


def test_a_term_with_two_values_has_the_same_coefficient_in_smooth_and_linear_models(mail, tmp_path):
    results = [remscale.fit(mail, ["any(reciprocity)"], kind=kind, network="repeated") for kind in ("dream", "linear")]
    smooth, linear = (result.coefficients().iloc[0] for result in results)
    # A smooth fit stops within 0.23 standard errors, and estimates its information.
    assert abs(smooth.estimate - linear.estimate) < 0.23 * linear.se
    assert smooth.se == pytest.approx(linear.se, rel=0.05)
    student = stats.t(results[1].summary()["cluster_freedom"], scale=max(linear.se, linear.cluster_se))
    assert linear.p == pytest.approx(2 * student.sf(linear.estimate), rel=1e-9, abs=0)
    assert linear.upper == pytest.approx(linear.estimate + student.ppf(0.975))
    results[1].study.export_coefficients(tmp_path / "table.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "table.csv"), results[1].coefficients())
    assert results[1].summary()["nodes"] == 30


def test_an_error_names_a_data_frame_by_its_role(mail):
    with pytest.raises(InputError, match=r"^The table of events: no column is named 'sender'"):
        remscale.fit(mail.rename(columns={"sender": "who"}), network="repeated")


def test_case_control_rows_take_levels_gaps_and_several_controls():
    rows = pd.DataFrame(
        {
            "x": [1, 2],
            "x_a": [3, None],
            "x_b": [5, 6],
            "g": ["u", "v"],
            "g_a": ["v", "w"],
            "g_b": ["u", "u"],
            "time": [2, 1],
        }
    )
    study = Study.from_tables(rows, format="case-control", control_suffix=["_a", "_b"], terms=["log1p(x)", "g"])
    found = exported(study)
    np.testing.assert_array_equal(found["log1p(x)"], np.log1p([2, np.nan, 6, 1, 3, 5]))
    assert ("".join(found.g), found.case.tolist(), found.event.nunique()) == ("vwuuvu", [1, 0, 0] * 2, 2)


def test_init_recognises_a_log_saved_from_excel(mail, tmp_path):
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(mail.time, "h")
    pd.DataFrame({"From": mail.sender.str.strip("="), "To": mail.receiver.str.strip("="), "Sent": dates}).to_excel(
        tmp_path / "log.xlsx", index=False
    )
    call("init", tmp_path / "log.xlsx", "--out", tmp_path / "s.toml")
    study = tomllib.loads((tmp_path / "s.toml").read_text())
    assert (study["data"]["source"], study["data"]["network"], study["model"]["kind"]) == (
        "log.xlsx",
        "repeated",
        "dream",
    )
    assert json.loads(call("summary", tmp_path / "s.toml", "--json"))["events_modelled"] == 700
    with pytest.raises(InputError, match="exists"):
        call("init", tmp_path / "log.xlsx", "--out", tmp_path / "s.toml")


def test_users_text_stays_text_in_the_report_and_in_csv(mail, tmp_path):
    mail.to_csv(tmp_path / "e.csv", index=False)
    ids = sorted(set(mail.sender))
    pd.DataFrame({"id": ids, "<b>x": [HOSTILE, "@y"] * 15}).to_csv(tmp_path / "n.csv", index=False)
    path = write_study(
        tmp_path / "<i>.toml",
        source="e.csv",
        nodes="n.csv",
        network="repeated",
        kind="linear",
        terms=["receiver.<b>x", "log1p(reciprocity)"],
    )
    call("evaluate", path)
    call("report", path)
    page = (tmp_path / "<i>.out" / "report.html").read_text()
    assert not any(tag in page for tag in ("<script", "<b>x", "<i>", 'src="http'))
    assert "&lt;b&gt;x" in page and "Gap to the fit" in page and "Recall at K" in page
    assert (tmp_path / "<i>.out" / "figures" / "effects.pdf").read_bytes().startswith(b"%PDF")
    call("export", path, tmp_path / "rows.csv")
    rows = pd.read_csv(tmp_path / "rows.csv")
    assert "'=1+1" in set(rows.sender) and set(rows["receiver.<b>x"]) == {HOSTILE, "'@y"}
    assert "=1+1" in set(exported(Study.open(path)).sender)
    with pytest.raises(InputError, match="one of the study's sources"):
        call("export", path, tmp_path / "e.csv")


@pytest.mark.slow
def test_the_commands_of_a_patent_study(tmp_path, tiny_model):
    call("synth", tmp_path / "data", "--citations", 5000, "--seed", 1, "--zip")
    path = write_study(
        tmp_path / "s.toml",
        format="patentsview",
        source="data",
        kind="spline",
        embedding={"model": tiny_model},
    )
    assert "out of date" in call("status", path)
    shown = call("run", path, "--preview")
    assert shown.index("PRELIMINARY") < shown.index("without-text") < shown.index("text_similarity")
    assert call("status", path).count("up to date") == 4 and "whole" in call("verify", path)
    call("effects", path, tmp_path / "effects.csv")
    effects = pd.read_csv(tmp_path / "effects.csv")
    assert effects.term.nunique() == 7 and (effects.lower <= effects.upper).all()
    section = (
        pd.read_csv(tmp_path / "data" / "g_ipc_at_issue.tsv.zip", sep="\t", dtype=str)
        .groupby("patent_id")
        .section.first()
    )

    def engines_ranked(text, classes):
        call("predict", path, "--text", text, "--classes", classes, "-k", 40, "--out", tmp_path / "top.csv")
        return (section[pd.read_csv(tmp_path / "top.csv", dtype=str).receiver] == "F").sum()

    assert engines_ranked("piston valve engine", "f02m") > engines_ranked("gene enzyme", "C12")
    assert "8-8" in call("select", path, "--architecture", "8,8", "--architecture", "linear", "--folds", 2)


def test_make_train_needs_only_the_training_libraries(tmp_path):
    study = Study.open(synth(tmp_path, 4000, vectors=True))
    study.run("features")
    absent = "duckdb dask distributed pandas sentence_transformers filelock httpx lxml xxhash bs4"
    (tmp_path / "host").mkdir()
    for name in absent.split():
        (tmp_path / "host" / f"{name}.py").write_text(f"raise ModuleNotFoundError({name!r})")
    variables = [
        f"PYTHON={sys.executable}",
        f"SHARDS={study.out / 'shards'}",
        f"OUT_DIR={tmp_path / 'fit'}",
        "ARGS=--terms receiver_age,class_jaccard",
    ]
    done = subprocess.run(
        ["make", "train", *variables],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "host")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert list(remscale.load(tmp_path / "fit" / "model.npz").summary()["importance"]) == [
        "receiver_age",
        "class_jaccard",
    ]


def test_an_error_is_one_message_with_no_traceback(tmp_path):
    done = command("run", tmp_path / "absent.toml")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1) and "absent.toml" in done.stderr
