"""Look at data, and draft a commented study for it."""

import os
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomlkit

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.model import Model
from remscale.data_specs.patents import RELEASES
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.writing import toml_document, toml_value
from remscale.drafting.guessing import guess_keys
from remscale.pipeline.sources.listing import TABLE_SUFFIXES, expand, holds_works, inner_suffix
from remscale.pipeline.sources.outputs import guard_output
from remscale.study import Study

_SIDE_TABLES = {
    "nodes": ("nodes", "actors"),
    "vectors": ("vectors", "embeddings"),
    "pairs": ("pairs",),
    "changes": ("changes",),
    "globals": ("globals",),
}
_TEMPLATES = ("patents", "localisation", "examiners", "policy", "teams")
_TRIAL_BYTES = 5 * 10**7  # larger data is not ingested just to draft its study
_COMMENTS = {
    "network": "citation | repeated | first-contact | hyper",
    "columns": 'your names; receiver may be a list, such as ["To", "Cc"]',
    "header": "the columns, in order",
    "separator": '" " is any run of spaces and tabs',
    "ordered": "no column holds times, so the rows are taken to be in order",
    "two_mode": "senders and receivers are separate sets",
    "recipient_separator": "a cell may list several receivers",
    "kind": "dream | spline | linear use sampled controls; cox | aalen use the whole risk set",
}
_SAMPLE_OFFERS = [
    "start = 2001-01-01  # events in [start, end] are modelled; earlier ones only build history",
    "end = 2010-12-31",
    "controls = 10  # for each event; by default, as many as the size of the data allows",
    "seed = 0",
]
_TERMS_OFFER = "terms = [...]  # without this key, the usual ones are fitted"


def write_patent_study(path: Path, source: Path | None = None, template: str = "patents") -> None:
    """Write a study that ships with remscale, for files that are in ``source`` or yet to be downloaded."""
    if template not in _TEMPLATES:
        raise InputError(f"There is no template {template!r}. {suggest(template, _TEMPLATES)}")
    text = files("remscale.data_specs").joinpath(f"{template}.toml").read_text()
    if source is not None:
        places = {"source": source} | ({"vectors": source / "vectors"} if (source / "vectors").is_dir() else {})
        keys = "\n".join(f"{key} = {toml_value(os.path.relpath(own, path.parent))}" for key, own in places.items())
        text = text.replace('source = "patentsview"', keys).replace("\nupdates", "\n# updates")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")


def draft_study(source: Path, out: Path, told: dict[str, Any], template: str | None = None) -> None:
    """Write a study for the data at ``source``, with the keys of ``[data]`` that were ``told``, and every guess.

    An existing file is never replaced.
    """
    if out.exists():
        raise InputError(f"{out} exists. Choose another name with --out.")
    guard_output(out, Data(source=source.absolute()))
    if template and not told:  # its files may be yet to be downloaded
        write_patent_study(out, source, template)
        return
    is_openalex = holds_works(source)
    paths = [] if is_openalex else expand(source.absolute(), "source", TABLE_SUFFIXES | {".xml"})
    stems = {path.name.lower().split(".")[0]: path for path in paths}
    known = (
        name for name, tables in RELEASES.items() if all(stems.keys() & set(t.stems) for t in tables if t.required)
    )
    weekly = all(inner_suffix(path) == ".xml" or path.name.lower().startswith("ipg") for path in paths)
    patents = "openalex" if is_openalex else next(known, "uspto-xml" if weekly else None)

    def relative(value: Any) -> Any:
        return os.path.relpath(value, out.parent) if isinstance(value, Path) else value

    if (patents or template) and told:
        raise InputError(f"{source} holds bulk files, whose columns are known. Leave out the options.")
    if patents == "patentsview" and "g_patent_abstract" in stems:
        write_patent_study(out, source)
        return
    data: dict[str, Any] = {"format": patents or "table", "source": source}
    model: dict[str, Any] = {"kind": Model().kind}
    offers: list[str] = []
    if not patents:
        if len(paths) > 1:
            data |= {key: stems[stem] for key, names in _SIDE_TABLES.items() for stem in names if stem in stems}
            paths = [stems["events"]] if "events" in stems else [path for path in paths if path not in data.values()]
            data["source"] = paths[0] if len(paths) == 1 else source
        guessed, offers = guess_keys(paths[0] if paths else source, told, has_nodes="nodes" in data)
        # How one file is spelt says nothing about the others, to which these keys would apply too.
        if len(paths) > 1 or data.keys() & _SIDE_TABLES.keys():
            shared = ("separator", "encoding", "sheet") if len(paths) > 1 else ()
            guessed = {key: value for key, value in guessed.items() if key in told or key not in shared}
            own = {key: guessed.pop(key) for key in ("encoding", "sheet", "decimal", "date_format") if key in guessed}
            guessed |= {"spelling": {"source": own}} if own else {}
        data |= guessed
        if data["format"] == "table" and sum(path.stat().st_size for path in paths) < _TRIAL_BYTES:
            model = _default_model(data)

    if "nodes" not in data and data["format"] != "case-control":
        offers.append('nodes = "nodes.csv"  # id and any attributes, for terms such as same(department)')

    out.parent.mkdir(parents=True, exist_ok=True)
    data = {key: relative(value) for key, value in data.items()}
    out.write_text(_commented(out, data, model, offers), "utf-8")


def _commented(out: Path, data: dict[str, Any], model: dict[str, Any], offers: list[str]) -> str:
    """Spell a study, with a comment on each guess and the keys that the user may want as comments."""
    document: Any = toml_document({"data": data, "sample": {}, "model": model})
    later = {"data": offers, "sample": _SAMPLE_OFFERS, "model": [] if "terms" in model else [_TERMS_OFFER]}
    for name, table in document.items():
        for key in table.keys() & _COMMENTS.keys():
            table.item(key).comment(_COMMENTS[key])
        for line in later[name]:
            table.add(tomlkit.comment(line))
    heading = f"# Paths are relative to this file. Results go to {toml_value(out.with_suffix('.out').name)}."
    return f"{heading}\n\n{tomlkit.dumps(document)}"


def _default_model(data: dict[str, Any]) -> dict[str, Any]:
    """Ingest small data, and spell out the model that a study without ``[model]`` would get."""
    study = Study.from_tables(data["source"], **{key: value for key, value in data.items() if key != "source"})
    try:
        model = study.run("ingest").model
    except InputError:
        # The study is still worth having: `run` will name the key that it lacks.
        return {"kind": Model().kind}
    return {"kind": model.kind, "terms": list(model.terms)}
