"""A guess about a file is shown, or the file is refused with the key that settles it."""

import csv
import tomllib

import pandas as pd
import pytest
from studies import call, contents, messages, stored

from remscale import InputError, Study

LOG = messages(150).assign(time=lambda log: 1_600_000_000 + 60 * log.time)
CLEAN = [(str(s), str(r), t) for s, r, t in LOG.values]
NAMED = LOG.assign(sender="Actor " + LOG.sender.astype(str), receiver="Actor " + LOG.receiver.astype(str))


def events(path, text, **keys):
    path.write_text(text)
    return [event[:3] for event in stored(path, **{"network": "repeated"} | keys)["events"]]


def bare(log, separator=" "):
    return log.to_csv(sep=separator, index=False, header=False)


@pytest.mark.parametrize("options", [{"index": False}, {"index_label": False}], ids=["plain", "row names"])
@pytest.mark.parametrize("separator", [" ", "\t"])
def test_rs_write_table_is_read(tmp_path, options, separator):
    log = NAMED[["time", "sender", "receiver"]].set_index(pd.Index([str(2 * k + 1) for k in range(150)]))
    text = log.to_csv(sep=separator, quoting=csv.QUOTE_NONNUMERIC, **options)
    assert events(tmp_path / "e.txt", text) == [tuple(row) for row in NAMED.values]


def test_a_space_before_a_quote_makes_no_other_id(tmp_path):
    text = LOG.to_csv(index=False, quoting=csv.QUOTE_ALL).replace(",", ", ")
    assert events(tmp_path / "e.csv", text) == CLEAN


def test_tabs_and_spaces_may_be_mixed_and_any_sign_may_be_named(tmp_path):
    konect = "% asym positive\n" + "".join(f"{s}\t{r} 1 {t}\n" for s, r, t in CLEAN)
    assert events(tmp_path / "out.talk", konect) == CLEAN
    assert events(tmp_path / "out.talk", konect, header=["sender", "receiver", "n", "time"]) == CLEAN
    assert events(tmp_path / "e.txt", LOG.to_csv(sep="^", index=False), separator="^") == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (bare(LOG[["time", "sender", "receiver"]]), "not clearly a sender, a receiver and a time.*header = "),
        (bare(LOG[["sender", "time", "receiver"]]), "not clearly"),
        (bare(LOG.assign(time=LOG.time % 7 + 1)), "not clearly"),
        ("% asym posweighted\n" + bare(LOG.assign(time=range(150))), "KONECT.*no times"),
        ("% bip unweighted\n" + bare(LOG.assign(w=1).iloc[:, [0, 1, 3, 2]]), "two_mode = true"),
        (LOG.rename(columns={"sender": "who"}).to_csv(), "Choose from: who, receiver, time"),
    ],
)
def test_columns_that_could_be_others_are_not_guessed(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        events(tmp_path / "e.txt", text)


def test_a_header_that_names_too_few_cells_is_confirmed_by_the_study(tmp_path):
    text = "sender,receiver,time,features\n" + bare(LOG.assign(a=0.1, b=0.2, c=0.3), ",")
    with pytest.raises(InputError, match=r'header = \["sender", "receiver", "time", "features"\]'):
        events(tmp_path / "e.csv", text)
    for header in (["sender", "receiver", "time"], ["sender", "receiver", "time", "a", "b", "c"]):
        assert events(tmp_path / "e.csv", text, header=header) == CLEAN


def test_each_table_has_its_own_spelling(tmp_path):
    (tmp_path / "cites.txt").write_text("# FromNodeId\tToNodeId\n2\t1\n3\t1\n")
    (dates := tmp_path / "dates.txt").write_text("# paper dates\n1 01/02/1993\n2 02/02/1993\n3 03/02/1993\n")
    with pytest.raises(InputError, match=r"dates.txt.*\[data.spelling.nodes\].*header = "):
        stored(tmp_path / "cites.txt", nodes=dates)
    own = {"nodes": {"header": ["id", "time"], "date_format": "%d/%m/%Y"}}
    assert stored(tmp_path / "cites.txt", nodes=dates, spelling=own)["events"] == [("2", "1", 8433), ("3", "1", 8434)]
    with pytest.raises(InputError, match=r"\[data.spelling.nodes\] heder.*Did you mean 'header'"):
        stored(tmp_path / "cites.txt", nodes=dates, spelling={"nodes": {"heder": ["id"]}})


def drafted(tmp_path, text, *options):
    (tmp_path / "e.txt").write_text(text)
    call("init", tmp_path / "e.txt", "--out", tmp_path / "s.toml", *options)
    found = contents(Study.open(tmp_path / "s.toml").run("ingest").store)
    return tomllib.loads((tmp_path / "s.toml").read_text())["data"], [event[:3] for event in found["events"]]


@pytest.mark.parametrize(
    "names", ["actor1 actor2 time", "SOURCE TARGET TIME", "src dst ts", "head tail timestamp", "i j t"]
)
def test_init_knows_the_usual_names(tmp_path, names):
    data, found = drafted(tmp_path, LOG.set_axis(names.split(), axis=1).to_csv(sep=";"))
    assert (data["separator"], data["network"], found) == (";", "repeated", CLEAN)


def test_init_writes_what_it_guessed(tmp_path):
    days = (pd.Timestamp("2020-01-01") + pd.to_timedelta(range(150), "D")).strftime("%d/%m/%Y")
    data, found = drafted(
        tmp_path, bare(messages(400, 60).drop_duplicates(["sender", "receiver"])[:150].assign(time=days), "\t")
    )
    assert data["header"] == ["sender", "receiver", "time"] and len(found) == 150
    assert (data["separator"], data["date_format"], data["network"]) == ("\t", "%d/%m/%Y", "first-contact")


def test_init_drafts_the_graph_benchmarks_files(tmp_path):
    data, found = drafted(tmp_path, "user_id,item_id,timestamp,features\n" + bare(LOG.assign(a=0.1, b=0.2, c=0.3), ","))
    assert data["two_mode"] and found == CLEAN


def test_init_can_be_told_the_columns(tmp_path):
    text = bare(LOG[["time", "receiver", "sender"]])
    data, found = drafted(
        tmp_path, text, "--header", "at,whom,who", "--sender", "who", "--receiver", "whom", "--time", "at"
    )
    assert (data["columns"], found) == ({"sender": "who", "receiver": "whom", "time": "at"}, CLEAN)
