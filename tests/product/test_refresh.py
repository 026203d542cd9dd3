"""A refresh equals a rebuild, and does only the work that the change requires."""

import gc
import json
import logging
import random
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock
from studies import contents, exported, shard_files, write_study

from benchmarks.weekly import write_week
from remscale import InputError, Study
from remscale.data_specs.patents import PATENT_TERMS
from remscale.features.synth.release import Release
from remscale.features.synth.world import N_WEEKS, draw_world
from remscale.features.synth.writing import synth
from remscale.pipeline.storage.shards import Shards


def assert_equals_rebuild(study, out):
    fresh = Study(replace(study.settings, run=replace(study.settings.run, partition_events=10**6, workers=1)), out)
    stores = [each.run("features", accept_losses=True).store for each in (study, fresh)]
    assert contents(stores[0]) == contents(stores[1])
    assert stores[0].manifest.nodes_set_aside == stores[1].manifest.nodes_set_aside
    pd.testing.assert_frame_equal(exported(study), exported(fresh), check_exact=True)


class Office:
    """Publishes snapshots and weeks of a synthetic world, and corrects old rows."""

    def __init__(self, folder, seed):
        self.folder, self.rng = folder, random.Random(seed)
        self.release = Release(draw_world(3000, seed))
        world, everything = self.release.world, slice(0, 240)
        self.weeks = np.unique(world.week).tolist()
        self.in_snapshot = self.in_xml = len(self.weeks) - 40
        makers = {
            "g_patent": "patents",
            "g_us_patent_citation": "citations",
            "g_ipc_at_issue": "ipc",
            "g_patent_abstract": "abstracts",
        }
        self.tables = {name: getattr(self.release, maker)(everything).to_pandas() for name, maker in makers.items()}
        self.week_of = dict(zip(self.tables["g_patent"].patent_id, world.week, strict=True))
        self.hidden = set(self.rng.sample(sorted(self.week_of), 10))
        (folder / "weekly").mkdir(parents=True)
        self.publish()

    def publish(self):
        for name, table in self.tables.items():
            shown = (table.patent_id.map(self.week_of) < self.weeks[self.in_snapshot]) & ~table.patent_id.isin(
                self.hidden if name == "g_patent" else ()
            )
            table[shown].sample(frac=1, random_state=self.rng.randrange(99)).to_csv(
                self.folder / f"{name}.tsv", sep="\t", index=False, quoting=1
            )

    def correct(self, name, column, value):
        table = self.tables[name]
        table.loc[self.rng.choice(table.index), column] = value

    def change(self, kind):
        rng, cites = self.rng, self.tables["g_us_patent_citation"]
        if kind == "week":
            write_week(self.release, self.weeks[self.in_xml], self.folder / "weekly")
            self.in_xml += 1
        elif kind == "reissue":
            week = self.weeks[self.in_xml - 1]
            rows = self.release.world.offsets[np.searchsorted(self.release.world.week, [week, week + 1])]
            self.release.world.cited[slice(*rows)] //= 2
            write_week(self.release, week, self.folder / "weekly", revision=f"_r{rng.randrange(1, 9)}")
        elif kind == "lose a week":
            for path in sorted(self.folder.glob("weekly/*"))[-1:]:
                path.unlink()
        else:
            if kind == "snapshot":
                self.in_snapshot += 3
                self.in_xml = max(self.in_xml, self.in_snapshot)
            elif kind == "remove":
                self.tables["g_us_patent_citation"] = cites.drop(rng.choice(cites.index))
            elif kind == "late":
                later = rng.choice([*self.week_of][-45:] * 4 + [*self.week_of])
                cites.loc[cites.index.max() + 1] = {
                    **cites.loc[rng.choice(cites.index)],
                    "citation_patent_id": later,
                }
            elif kind == "appear":
                self.hidden.discard(max(self.hidden, default=None))
            else:
                self.correct(*{
                    "withdraw": ("g_patent", "withdrawn", 1),
                    "redate": ("g_patent", "patent_date", "2020-01-07"),
                    "abstract": ("g_patent_abstract", "patent_abstract", "piston valve"),
                    "class": ("g_ipc_at_issue", "section", "H"),
                }[kind])  # fmt: skip
            self.publish()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.slow
def test_any_sequence_of_patent_changes_equals_a_rebuild(tmp_path, tiny_model, seed):
    office = Office(tmp_path / "data", seed)
    keys = {
        "format": "patentsview",
        "source": "data",
        "updates": "data/weekly",
        "partition_events": 300,
        "controls": 2,
        **[{"kind": "linear"}, {"proposal": "uniform"}][seed],
    }
    study = Study.open(write_study(tmp_path / "s.toml", **keys, embedding={"model": tiny_model}))
    study.run("features")
    kinds = ["week"] * 3 + [
        "reissue",
        "lose a week",
        "snapshot",
        "remove",
        "late",
        "appear",
        "withdraw",
        "redate",
        "abstract",
        "class",
    ]
    for step, kind in enumerate(office.rng.sample(kinds, len(kinds))):
        office.change(kind)
        assert_equals_rebuild(study, tmp_path / f"fresh{step}")
    assert set(PATENT_TERMS) < set(exported(study))


@pytest.mark.parametrize("kind", ["citation", "repeated", "first-contact"])
@pytest.mark.slow
def test_any_sequence_of_changes_to_a_folder_of_events_equals_a_rebuild(tmp_path, kind):
    rng = random.Random(kind)
    (tmp_path / "events").mkdir()

    def rows(count, first):
        return [
            f"n{rng.randrange(t + 2)},n{rng.randrange(t + 2)},{t}\n"
            for t in (first + rng.randrange(10) for _ in range(count))
        ]

    files = {"0.csv": rows(60, 0) + rows(60, 10)}
    terms = (
        ["receiver_references", "time_since_received"]
        if kind == "citation"
        else ["reciprocity(window=5)", "transitivity", "sender_outdegree(half_life=3)"]
    )
    study = Study.open(
        write_study(
            tmp_path / "s.toml",
            source="events",
            network=kind,
            infer_entry=kind == "first-contact",
            terms=terms,
            partition_events=25,
            kind="linear",
        )
    )
    for step, kind in enumerate(["none", *rng.sample(["file", "file", "append", "late", "delete", "drop"], 6)]):
        name = rng.choice(sorted(files))
        if kind == "file":
            files[f"{step}.csv"] = rows(30, 15 + 5 * step)
        elif kind in ("append", "late"):
            files[name] += rows(3, 15 + 5 * step if kind == "append" else 5)
        elif kind == "delete":
            files[name].pop(rng.randrange(len(files[name])))
        elif kind == "drop" and name != "0.csv":
            del files[name]
            (tmp_path / "events" / name).unlink()
        for name, lines in files.items():
            (tmp_path / "events" / name).write_text("sender,receiver,time\n" + "".join(lines))
        assert_equals_rebuild(study, tmp_path / f"fresh{step}")


@pytest.fixture
def weekly(tmp_path):
    release = Release(draw_world(6000, 0))
    release.write_tables(tmp_path, N_WEEKS - 60, abstracts=False)
    release.write_vectors(tmp_path / "vectors")
    keys = {
        "format": "patentsview",
        "source": ".",
        "vectors": "vectors",
        "partition_events": 520,
        "kind": "linear",
        "terms": PATENT_TERMS[1:],
    }
    study = Study.open(write_study(tmp_path / "s.toml", **keys))
    study.run()
    return study, release, keys


def stages_run(study, caplog):
    caplog.clear()
    with caplog.at_level(logging.INFO, "remscale"):
        study.run()
    return re.findall(r"(\w+): running", caplog.text)


def test_a_new_week_leaves_earlier_shards_and_open_readers_alone(weekly, tmp_path, caplog):
    study, release, _ = weekly
    before, reader = shard_files(study), Shards.open(study.out / "shards")
    (study.out / "shards" / "parts" / "notes.txt").write_text("mine")
    path = write_week(release, release.world.week[-1], tmp_path)
    assert study.status()["ingest"] == [f"{path} is new"]
    assert stages_run(study, caplog) == ["ingest", "embed", "features", "fit"]
    assert f"read {path.name}; reused 3 files" in caplog.text
    assert sum(reader.read(group, ["event"])["event"].size for group in reader.groups) == reader.n_events

    del reader
    gc.collect()  # a reader that is garbage in a cycle still holds its lease
    assert stages_run(study, caplog) == []
    assert len(before) > 8 and len(before.items() - shard_files(study).items()) == 1
    assert (study.out / "shards" / "parts" / "notes.txt").read_text() == "mine"


@pytest.mark.slow
def test_a_changed_setting_redoes_only_what_depends_on_it(weekly, tmp_path, caplog):
    study, release, keys = weekly
    release.write_tables(tmp_path, N_WEEKS - 60, abstracts=False)
    assert stages_run(study, caplog) == ["ingest"]
    for change, stages in [
        ({"kind": "spline"}, ["features", "fit"]),
        ({"bands": "none"}, ["fit"]),
        ({"controls": 2}, ["features", "fit"]),
        ({"memory": "3GB"}, []),
    ]:
        keys |= change
        assert stages_run(Study.open(write_study(tmp_path / "s.toml", **keys)), caplog) == stages


def test_a_cut_off_source_stops_the_run_and_changes_nothing(weekly, tmp_path):
    study = weekly[0]
    path = tmp_path / "g_us_patent_citation.tsv"
    path.write_text("".join(path.read_text().splitlines(True)[:2000]))
    manifests = {path: path.read_bytes() for path in study.out.glob("*/manifest.json")}
    with pytest.raises(InputError, match=r"g_us_patent_citation.tsv has 1,999 rows.*--accept-losses"):
        study.run()
    assert manifests == {path: path.read_bytes() for path in manifests}
    with pytest.raises(InputError, match="1,999 rows"):
        study.summary()
    study.run(accept_losses=True)
    assert study.summary()["events_modelled"] < 2000


@pytest.mark.slow
def test_verify_finds_each_damaged_part_and_run_rebuilds_it(weekly):
    study = weekly[0]
    rows = exported(study)
    for patterns in (
        ["store/parts/events-*t", "vectors/parts/codes-*n", "shards/parts/shard-*t", "model/parts/fit-*z"],
        ["store/parts/roster-*t", "store/parts/classes-*t"],
    ):
        damaged = [
            max((p for p in study.out.glob(pattern) if p.suffix != ".receipt"), key=lambda p: p.stat().st_size)
            for pattern in patterns
        ]
        damaged[0].unlink()
        for path in damaged[1:]:
            path.write_bytes(path.read_bytes()[::-1])
        assert sorted(study.verify()) == sorted(damaged)
        study.run()
        assert study.verify() == []
        pd.testing.assert_frame_equal(exported(study), rows, check_exact=True)


def test_a_second_writer_and_a_newer_format_are_refused(tmp_path):
    study = Study.open(synth(tmp_path, 600, vectors=True))
    study.run("ingest")
    with (
        FileLock(study.out / ".lock"),
        pytest.raises(InputError, match="Another remscale process is writing"),
    ):
        study.run()
    path = study.out / "store" / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"version": 99}))
    with pytest.raises(InputError, match=r"version 99.*Upgrade remscale"):
        study.run()
