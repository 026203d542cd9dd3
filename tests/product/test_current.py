"""A result is current or it is an error, and no output lands on a source."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from studies import call, exported, messages, write_study

import remscale
from remscale import InputError, Study

LOG = messages()
KEYS = {"network": "repeated", "kind": "linear", "terms": ["log1p(reciprocity)"]}


@pytest.fixture
def study(tmp_path):
    (home := tmp_path / "home").mkdir()
    LOG.to_csv(home / "e.csv", index=False)
    pd.DataFrame({"id": range(1, 13)}).to_csv(home / "n.csv", index=False)
    opened = Study.open(write_study(home / "s.toml", source="e.csv", nodes="n.csv", **KEYS))
    opened._title = None
    opened.run()
    return opened


def test_other_data_in_the_same_folder_never_gets_the_earlier_model(tmp_path):
    first = remscale.fit(LOG, **KEYS, out=tmp_path)
    with pytest.raises(InputError, match="no column is named"):
        remscale.fit(LOG.rename(columns={"sender": "who"}), **KEYS, out=tmp_path)
    assert remscale.fit(LOG[:60], **KEYS, out=tmp_path).summary()["events_modelled"] == 60
    with pytest.raises(InputError, match="other data"):
        first.predict(1)


def test_a_shrunken_file_is_fitted_only_if_the_loss_is_accepted(tmp_path):
    def fitted(rows, **keys):
        rows.to_csv(tmp_path / "e.csv", index=False)
        return remscale.fit(tmp_path / "e.csv", **KEYS, out=tmp_path / "o", **keys).summary()["events_modelled"]

    assert fitted(LOG) == 240
    with pytest.raises(InputError, match="accept_losses=True"):
        fitted(LOG[:60])
    assert fitted(LOG[:60], accept_losses=True) == 60


def test_the_last_results_stand_in_only_for_absent_sources_or_during_a_write(study, tmp_path, caplog):
    home, summary = study.out.parent, study.summary()
    LOG[:200].to_csv(home / "e.csv", index=False)
    with FileLock(study.out / ".lock"):
        assert study.summary() == summary and "may be out of date" in caplog.text
    (home / "n.csv").unlink()
    with pytest.raises(InputError, match="no data file"):
        study.summary()
    (home / "e.csv").unlink()
    moved = shutil.move(home, tmp_path / "moved")
    assert Study.open(moved / "s.toml").summary() == summary
    (moved / "bad.csv").write_text("who,whom\n1,2\n")
    for keys, message in [
        ({"source": "typo.csv", "nodes": "n.csv"}, "no data file"),
        ({"source": "bad.csv"}, "no column is named"),
        ({"source": "e.csv", "nodes": "n.csv", "controls": 2}, "no data file"),
    ]:
        with pytest.raises(InputError, match=message):
            Study.open(write_study(moved / "s.toml", **KEYS, **keys)).summary()


PLUGIN = """
import numpy as np
from remscale.features.terms import Term, build_term, term
{head}

@term("{name}")
class Own(Term):
    def values(self, sender, receiver, time):
        return np.zeros(time.size) + {value}
"""


def plugin(path, value, name="own", head=""):
    path.write_text(PLUGIN.format(name=name, value=value, head=head))
    return path


def own_values(tmp_path, *plugins, **keys):
    study = Study.from_tables(LOG, network="repeated", terms=["own"], plugins=plugins, out=tmp_path / "o", **keys)
    return set(exported(study).own.round(2))


def test_the_plugin_that_a_study_lists_is_the_one_that_runs(tmp_path):
    a, b = plugin(tmp_path / "a.py", 1), plugin(tmp_path / "b.py", 2)
    assert [own_values(tmp_path, path) for path in (a, b, a)] == [{1}, {2}, {1}]
    with pytest.raises(InputError, match="no term 'own'"):
        own_values(tmp_path)


def test_whatever_a_plugin_reads_makes_its_shards_again(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    inner = 'build_term("{}", self.history).values(sender, receiver, time)'
    wrapper = plugin(tmp_path / "wrapper.py", inner.format("inner"))
    for value in (1, 2):
        assert own_values(tmp_path, wrapper, plugin(tmp_path / "inner.py", value, "inner")) == {value}

    similar = plugin(tmp_path / "similar.py", inner.format("text_similarity"))
    for second, cosines in ((np.ones(12), {1}), ([1, -1] * 6, {0, 1})):
        assert (
            own_values(tmp_path, similar, vectors=pd.DataFrame({"id": range(1, 13), "a": 1.0, "b": second})) == cosines
        )

    reader = plugin(
        tmp_path / "reader.py",
        f"int(open({str(tmp_path / 'k.txt')!r}).read()) + own_helper.K",
        head="import own_helper",
    )
    for in_file, in_module in ((1, 10), (2, 10), (2, 200)):
        (tmp_path / "k.txt").write_text(str(in_file))
        (tmp_path / "own_helper.py").write_text(f"K = {in_module}")
        assert own_values(tmp_path, reader) == {in_file + in_module}


@pytest.mark.parametrize("damage", [lambda text: text.replace("240", "241"), lambda text: text[:99], lambda _: "{}"])
@pytest.mark.parametrize("stage", ["store", "model"])
def test_verify_finds_a_damaged_manifest_and_mends_it(study, stage, damage):
    summary, path = study.summary(), study.out / stage / "manifest.json"
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=r"manifest\.json is damaged"):
        study.summary()
    assert study.verify() == [path]
    assert study.verify() == [] and study.summary() == summary


def test_verify_finds_a_damaged_receipt_and_reads_a_folder_that_it_cannot_write(study, monkeypatch):
    receipt = next(study.out.glob("shards/parts/shard-*.receipt"))
    receipt.write_text(json.dumps(json.loads(receipt.read_text()) | {"info": {"events": 7}}))

    def read_only(*_, **__):
        raise PermissionError(13, "Read-only file system")

    monkeypatch.setattr(FileLock, "acquire", read_only)
    assert study.verify() == [receipt.with_suffix("")] and receipt.with_suffix("").exists()


COMMANDS = [["export"], ["effects"], ["coefficients"], ["set-aside"], ["predict", "--sender", 1, "--out"]]


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command[0])
def test_no_command_writes_on_a_source_or_where_one_would_be_looked_for(tmp_path, command):
    (tmp_path / "events").mkdir()
    LOG.to_csv(tmp_path / "events" / "a.csv", index=False)
    pd.DataFrame({"id": range(1, 13), "a": 1}).to_csv(tmp_path / "v.csv", index=False)
    shutil.copy(tmp_path / "v.csv", tmp_path / "n1.csv")
    (tmp_path / "link.csv").symlink_to(tmp_path / "v.csv")
    (tmp_path / "door").symlink_to(tmp_path / "events")
    path = write_study(tmp_path / "s.toml", source="events", vectors="v.csv", nodes="n*.csv", **KEYS)
    before = {file: file.read_bytes() for file in tmp_path.rglob("*.csv")}
    for name in (
        "events/a.csv",
        "events/new.parquet",
        "door/b.csv",
        "v.csv",
        "link.csv",
        "n2.csv",
        "s.out/store/x.csv",
    ):
        with pytest.raises(InputError, match="Choose a"):
            call(command[0], path, *command[1:], tmp_path / name)
    assert {file: file.read_bytes() for file in tmp_path.rglob("*.csv")} == before
    call(command[0], path, *command[1:], tmp_path / "events" / "results" / "r.csv")
    assert (tmp_path / "events" / "results" / "r.csv").exists()


def test_models_figures_and_results_of_shards_keep_off_the_sources(study):
    home, result = study.out.parent, study.fit()
    for write in (result.save, result.draw):
        for name in ("e.csv", "s.toml"):
            with pytest.raises(InputError, match="Choose another name"):
                write(home / name)
    (home / "effects.csv").write_text("mine")
    with pytest.raises(InputError, match="no fit wrote it"):
        remscale.fit_shards(study.out / "shards", kind="linear", out=home)
    with pytest.raises(InputError, match="would be read as a source"):
        Study.from_tables(home / "**" / "*.parquet", out=home / "o").run()
