"""What each stage is made from, and so whether it is out of date and why. Nothing here reads a data file."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from remscale.data_specs.default_terms import default_terms
from remscale.data_specs.effects import statistics_of
from remscale.data_specs.model import EXACT_KINDS, Model
from remscale.data_specs.study import SOURCE_KEYS, Settings
from remscale.pipeline.folder import Snapshot, digest
from remscale.pipeline.sources import expand, list_sources, stamp

Inputs = dict[str, str]  # a digest for each thing that a stage reads; the names of settings start with "["
States = dict[str, Snapshot]  # by stage
FOLDERS = {
    "ingest": "store",
    "embed": "vectors",
    "features": "shards",
    "fit": "model",
    "evaluate": "evaluation",
    "report": "report",
}


def _settings(table: str, values: Any, *but: str) -> Inputs:
    return {f"[{table}] {key.name}": digest(getattr(values, key.name)) for key in fields(values) if key.name not in but}


def _files(paths: Any) -> Inputs:
    return {str(path): digest(stamp(path)) if path.exists() else "" for path in paths}


def _own_code(settings: Settings) -> str:
    if settings.data.format == "case-control" or not settings.model.terms:
        return ""
    from remscale.features.terms import code_digest

    return code_digest(statistics_of(settings.model.terms), settings.sample.plugins)


def model_of(settings: Settings, store: Snapshot) -> Model:
    """Give the model with its default terms filled in."""
    tables = {table for source in store.content["sources"] for table, rows in source["rows"].items() if rows}
    has_vectors = "texts" in tables or settings.data.vectors is not None
    terms = default_terms(settings.data, settings.model.kind, has_vectors=has_vectors, has_classes="classes" in tables)
    return replace(settings.model, terms=settings.model.terms or terms)


def setting_inputs(stage: str, settings: Settings, states: States) -> Inputs:
    """List the settings that a stage depends on."""
    data = settings.data
    if stage == "ingest":
        return _settings("data", data, *SOURCE_KEYS) | {
            "[data] vectors": digest(data.vectors is None),
            "[sample] categories": digest(bool(settings.sample.categories)),
            "[run] partition_events": digest(settings.run.partition_events),
        }
    if stage == "embed":
        if data.vectors is None:
            return {"[embedding] model": digest(settings.embedding.model)}
        return {"[data]": digest(data.spelling)}
    model = model_of(settings, states["ingest"])
    rows = _settings("sample", settings.sample) | {"[model] terms": digest(statistics_of(model.terms))}
    if stage == "features":
        return rows
    fitting = _settings("model", model, "device")
    if stage == "fit":
        return (rows if model.kind in EXACT_KINDS else {}) | fitting
    return rows | fitting | (_settings("evaluate", settings.evaluate) if stage == "evaluate" else {})


def data_inputs(stage: str, settings: Settings, states: States) -> Inputs:
    """List the files and the earlier stages that a stage depends on, the latter by their content."""
    if stage == "ingest":
        return _files(file.path for file in list_sources(settings.data))
    store = states["ingest"].content
    if stage == "embed":
        nodes = {"the nodes": digest([partition["parts"]["nodes"] for partition in store["partitions"]])}
        if settings.data.vectors is not None:
            return nodes | _files(expand(settings.data.vectors, "vectors"))
        return nodes | _files(sorted(Path(settings.embedding.model).glob("*.*")))
    network = {
        "the store": digest([partition["digest"] for partition in store["partitions"]], store.get("prepared")),
        "the vectors": digest(states["embed"].content["digests"] if "embed" in states else None),
        "the code of your terms": _own_code(settings),
    }
    if stage in ("features", "evaluate"):
        return network
    n_nodes = sum(partition["n_nodes"] for partition in store["partitions"])
    accounts = {"the rows set aside": digest(store["set_aside"], store["nodes_set_aside"], n_nodes)}
    if stage == "report":
        return (
            network
            | accounts
            | {f"the {FOLDERS[s]}": digest(list(states[s].parts)) for s in ("fit", "evaluate") if s in states}
        )
    if settings.model.kind in EXACT_KINDS:
        return network | accounts
    shards = states["features"].content
    return {"the shards": digest(shards["shards"], shards["columns"], shards["history_only"])} | accounts


def key_of(inputs: Inputs) -> str:
    """Spell inputs as a snapshot's key, in full, so that ``why_stale`` can say what differs."""
    return json.dumps(inputs, sort_keys=True)


def changes(inputs: Inputs, committed: Snapshot) -> list[str]:
    """Name the given inputs that differ from those of ``committed``."""
    before = _inputs_of(committed)
    return [
        f"{name} {'changed' if name in before else 'is new'}" for name in inputs if inputs[name] != before.get(name)
    ]


def why_stale(inputs: Inputs, committed: Snapshot | None) -> list[str]:
    """Give the reasons to run a stage; none if it is up to date."""
    if committed is None:
        return ["it has not been run"]
    gone = [f"{name} is gone" for name in _inputs_of(committed) if name not in inputs]
    return changes(inputs, committed) + gone + ([] if committed.is_whole() else ["a part is missing or damaged"])


def _inputs_of(committed: Snapshot) -> Inputs:
    return dict(json.loads(committed.key)) if committed.key.startswith("{") else {}
