"""Small shard folders with known effects, and the obvious likelihood."""

import csv
import gzip
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from remscale.data_specs.manifests import Column
from remscale.data_specs.model import Model
from remscale.model.sampled import fit_sampled
from remscale.pipeline.resources import Resources
from remscale.pipeline.storage.folder import Folder, digest
from remscale.pipeline.storage.shards import SampledSets, commit_shards, write_shard

ONE = Resources(workers=1)
PATENTS = Path(__file__).parents[3] / "shared/data/patent-case-control/patent_sample_10k.csv.gz"


def fit(shards, kind="spline", *terms, **settings):
    return fit_sampled(shards, Model(kind=kind, terms=terms, device="cpu", **settings), ONE)


def choose_cases(rng, values, score):
    """Move to the front, in each risk set, a member drawn in proportion to exp(score)."""
    chosen, events = (score + rng.gumbel(size=score.shape)).argmax(0), np.arange(score.shape[1])
    for array in values.values():
        array[0], array[chosen, events] = array[chosen, events], array[0].copy()
    return values


def write(root, values, *, parts=1, columns=None, n_members=None, **fields):
    """Write arrays of shape (members, events) as ``parts`` shards. ``fields`` replace those of the block."""
    members, n_events = next(iter(values.values())).shape
    event = np.arange(n_events)
    n_members = np.full(n_events, members) if n_members is None else n_members
    real = np.arange(members)[:, None] < n_members
    nodes = np.zeros((members, n_events), np.int32)
    block = SampledSets(
        event,
        event * 1.0,
        event // 5,
        np.full(n_events, 1000),
        n_members.astype(np.int16),
        nodes[:1],
        nodes,
        None,
        {},
    )
    block = replace(block, **fields)
    folder, written = Folder(Path(root), "shards"), []
    for rows in np.array_split(event, parts):
        part = SampledSets(
            **{name: None if array is None else array[..., rows] for name, array in fields_of(block).items()},
            values={name: np.where(real, array, array[0])[:, rows] for name, array in values.items()},
        )
        written.append(
            folder.write(f"shard-{digest(int(rows[0]))}.parquet", lambda path, part=part: write_shard(path, part))
        )
    known = {column.name: column for column in columns or ()}
    columns = [known.get(name, Column(name, name)) for name in values]
    return commit_shards(folder, digest(str(root)), written, columns, members=members, history_only=0)


def fields_of(block):
    return {name: getattr(block, name) for name in SampledSets.__slots__ if name not in ("values", "lists")}


def wave(x):
    return np.sin(6 * x)


def two_curves(root, n_events=20_000, seed=0, members=2, **options):
    """A wave in ``a``, and the logarithm of a heavy-tailed count ``b``."""
    rng = np.random.default_rng(seed)
    values = {"a": rng.random((members, n_events)), "b": np.floor(rng.lognormal(1, 1.4, (members, n_events)))}
    values = choose_cases(rng, values, wave(values["a"]) + 0.4 * np.log1p(values["b"]))
    return write(root, values, **options), values


def everything(root, n_events=6000, seed=0, **options):
    """Ragged risk sets with offsets, a missing value, levels and an interaction."""
    rng = np.random.default_rng(seed)
    shape = (4, n_events)
    values = {"a": rng.random(shape), "b": rng.normal(size=shape), "c": rng.normal(size=shape)}
    values |= {"g": rng.integers(3, size=shape), "weight": rng.choice([0.0, 0.5, 2.0], shape)}
    values["b"][rng.random(shape) < 0.2] = np.nan
    n_members = rng.integers(1, 5, n_events)
    padding = np.where(np.arange(4)[:, None] < n_members, 0, -np.inf)
    score = wave(values["a"]) + np.where(np.isnan(values["b"]), 0.7, np.tanh(values["b"])) + 0.5 * values["c"]
    score += np.array([0, 0.5, -0.5])[values["g"]] + 1.5 * (values["a"] - 0.5) * np.tanh(values["c"])
    values = choose_cases(rng, values, score + values["weight"] + padding)
    offset = values.pop("weight")
    levels = [Column("g", "g", levels=("red", "green", "$blue$"))]
    return (
        write(root, values, columns=levels, n_members=n_members, offset=offset, **options),
        values,
        offset + padding,
    )


MIXED = ("a", "b", "linear(c)", "g", "a:c")


def log_likelihoods(score):
    return score[0] - np.log(np.exp(score).sum(0))


def patent_shards(root):
    if not PATENTS.exists():
        pytest.skip("../shared/data is absent")
    with gzip.open(PATENTS, "rt") as file:
        rows = list(csv.DictReader(file))
    names = ("rec_pub_year", "lag", "rec_outd", "sim", "jac_sim", "cumu_cit_rec", "tfe")
    values = {name: np.array([[float(row[name + end]) for row in rows] for end in ("", "_2")]) for name in names}
    return write(root, values, cluster=np.unique([row["sender"] for row in rows], return_inverse=True)[1])


def curve(result, term):
    effects = result.effects()
    return {name: column[effects["term"] == term] for name, column in effects.items()}
