"""What each stage is made from, and so whether it is out of date and why."""

import json
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remscale.data_specs.default_terms import default_terms
from remscale.data_specs.effects import statistics_of
from remscale.data_specs.model import EXACT_KINDS, Model
from remscale.data_specs.study import SOURCE_KEYS, Data, Settings
from remscale.data_specs.versions import READER_VERSIONS, STAGE_VERSIONS
from remscale.pipeline.folder import Snapshot, digest
from remscale.pipeline.sources import expand, list_sources, stamp

if TYPE_CHECKING:
    from remscale.features.terms.reads import Reads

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
ACCOUNTS = ("the rows set aside", "the notes on the data")  # inputs of a fit's summary, and not of its estimates

# The stages whose code each stage runs. Exact fits, ranking and the report compute statistics themselves.
_CODE = {
    "fit": ("features", "fit"),
    "evaluate": ("features", "fit", "evaluate"),
    "report": ("features", "fit", "report"),
}


def _settings(table: str, values: Any, *but: str) -> Inputs:
    def spelt(name: str) -> Any:
        value = getattr(values, name)
        # 5 and 5.0 are one time.
        return float(value) if name in ("start", "end", "split") and type(value) is int and value < 2**53 else value

    return {f"[{table}] {key.name}": digest(spelt(key.name)) for key in fields(values) if key.name not in but}


def _files(paths: Any) -> Inputs:
    return {str(path): digest(stamp(path)) if path.exists() else "" for path in paths}


def model_of(settings: Settings, store: Snapshot) -> Model:
    """Give the model with its default terms filled in."""
    tables = {table for source in store.content["sources"] for table, rows in source["rows"].items() if rows}
    has_vectors = "texts" in tables or settings.data.vectors is not None
    terms = default_terms(settings.data, settings.model.kind, has_vectors=has_vectors, has_classes="classes" in tables)
    return replace(settings.model, terms=settings.model.terms or terms)


def notes_on_data(settings: Settings, store: Snapshot) -> list[str]:
    """Give what ingest noted, and any of the usual terms for patents that the files cannot supply."""
    notes = list(store.content.get("notes", ()))
    if settings.data.is_patents and not settings.model.terms and "notes" in store.content:
        usual = default_terms(settings.data, settings.model.kind, has_vectors=True, has_classes=True)
        lacking = [term for term in usual if term not in model_of(settings, store).terms]
        notes += [f"{term} is left out of the usual terms, since the files have no data for it." for term in lacking]
    return notes


def reads_of(settings: Settings, states: States) -> "Reads":
    """Find what the terms read, besides the store."""
    from remscale.features.terms import find_reads
    from remscale.features.vectors.mapped import Vectors
    from remscale.pipeline.network import Network

    prepared = settings.data.format == "case-control"
    statistics = () if prepared else statistics_of(model_of(settings, states["ingest"]).terms)
    vectors = Vectors(states["embed"]) if "embed" in states else None
    return find_reads(statistics, settings.sample.plugins, Network(states["ingest"]), vectors)


def all_inputs(stage: str, settings: Settings, states: States) -> Inputs:
    """List all that a stage depends on. ``states`` holds the earlier stages."""
    outside = _file_inputs(stage, settings) | _code_inputs(stage, settings, states)
    return setting_inputs(stage, settings, states) | outside | stage_inputs(stage, settings, states)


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
            return _settings("embedding", settings.embedding, "cache")
        return _settings("data", data.spelling_of("vectors")) | {"[data] ignore_case": digest(data.ignore_case)}
    model = model_of(settings, states["ingest"])
    rows = _settings("sample", settings.sample) | {"[model] terms": digest(statistics_of(model.terms))}
    if stage == "features":
        return rows
    fitting = _settings("model", model, "device")
    if stage == "fit":
        return (rows if model.kind in EXACT_KINDS else {}) | fitting
    return rows | fitting | (_settings("evaluate", settings.evaluate) if stage == "evaluate" else {})


def _file_inputs(stage: str, settings: Settings) -> Inputs:
    if stage == "ingest":
        return _files(file.path for file in list_sources(settings.data))
    if stage != "embed":
        return {}
    if settings.data.vectors is not None:
        return _files(expand(settings.data.vectors, "vectors"))
    folder = Path(settings.embedding.model)
    return _files(sorted(path for path in folder.rglob("*.*") if path.is_file() and ".git" not in path.parts))


def _code_inputs(stage: str, settings: Settings, states: States) -> Inputs:
    versions = [STAGE_VERSIONS[own] for own in _CODE.get(stage, (stage,))]
    if stage in ("ingest", "embed"):
        versions += READER_VERSIONS.values()
    inputs = {"the version of this stage": digest(versions)}
    if stage in ("ingest", "embed") or (stage == "fit" and settings.model.kind not in EXACT_KINDS):
        return inputs
    return inputs | {"the code of your terms": reads_of(settings, states).digest}


def stage_inputs(stage: str, settings: Settings, states: States) -> Inputs:
    """List the earlier stages that a stage depends on, by their content."""
    if stage == "ingest":
        return {}
    store = states["ingest"].content
    if stage == "embed":
        return {"the nodes": digest([partition["parts"]["nodes"] for partition in store["partitions"]])}
    network = {
        "the store": digest([partition["digest"] for partition in store["partitions"]], store.get("prepared")),
        "the vectors": digest(states["embed"].content["digests"] if "embed" in states else None),
    }
    if stage in ("features", "evaluate"):
        return network
    n_nodes = sum(partition["n_nodes"] for partition in store["partitions"])
    accounts = {ACCOUNTS[0]: digest(store["set_aside"], store["nodes_set_aside"], n_nodes)}
    if notes := notes_on_data(settings, states["ingest"]):
        accounts[ACCOUNTS[1]] = digest(notes)
    if stage == "report":
        made = {f"the {FOLDERS[s]}": digest(list(states[s].parts)) for s in ("fit", "evaluate") if s in states}
        return network | accounts | made
    if settings.model.kind in EXACT_KINDS:
        return network | accounts
    shards = states["features"].content
    return {"the shards": digest(shards["shards"], shards["columns"], shards["history_only"])} | accounts


def key_of(inputs: Inputs) -> str:
    """Spell inputs as a snapshot's key, in full, so that ``why_stale`` can say what differs."""
    return json.dumps(inputs, sort_keys=True)


def changes(inputs: Inputs, committed: Snapshot) -> list[str]:
    """Name the given inputs that differ from those of ``committed``. A key that it lacks was at its default."""
    usual = Settings(data=Data(source=None))
    before = _inputs_of(committed)
    defaults = {name: value for t in fields(usual) for name, value in _settings(t.name, getattr(usual, t.name)).items()}
    return [
        f"{name} {'changed' if name in before else 'is new'}"
        for name in inputs
        if inputs[name] != before.get(name, defaults.get(name))
    ]


def why_stale(inputs: Inputs, committed: Snapshot | None) -> list[str]:
    """Give the reasons to run a stage; none if it is up to date."""
    if committed is None:
        return ["it has not been run"]
    gone = [f"{name} is gone" for name in _inputs_of(committed) if name not in inputs]
    return changes(inputs, committed) + gone + ([] if committed.is_whole() else ["a part is missing or damaged"])


def _inputs_of(committed: Snapshot) -> Inputs:
    return dict(json.loads(committed.key)) if committed.key.startswith("{") else {}
