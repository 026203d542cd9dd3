"""The report: one HTML page that needs no other file, and its figures as PDF and PNG."""

import platform
import shutil
from dataclasses import fields, replace
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from remscale import __version__
from remscale.data_specs.errors import InputError
from remscale.data_specs.study import Data, Settings
from remscale.data_specs.study_file import toml_value
from remscale.figures import as_data_uri, save_figure
from remscale.model.fitted import SampledFit
from remscale.pipeline.folder import Folder, Snapshot, digest
from remscale.result import load_fit
from remscale.stages import Context
from remscale.summary import Summary, as_html, evaluation_tables, table_of

_ALWAYS = ("format", "kind", "controls", "seed")
_LIBRARIES = ("duckdb", "pyarrow", "numba", "numpy", "scipy", "torch", "sentence-transformers")


def write_report(context: Context, folder: Folder, key: str) -> Snapshot:
    state = context.states["fit"]
    fit, summary = load_fit(state.path(state.content["fit"])), Summary(state.content["summary"])
    figures: dict[str, Figure] = {"effects": fit.figure()}
    page: dict[str, Any] = {"fit_tables": [], "controls": None, "evaluation": []}
    if isinstance(fit, SampledFit):
        _check_sampled(context, fit, folder.scratch, figures, page)
    if evaluation := context.states.get("evaluate"):
        from remscale.model.evaluation.result import Evaluation

        figures["recall"] = Evaluation.load(evaluation.path(evaluation.content["evaluation"])).figure()
        page["evaluation"] = evaluation_tables(evaluation.content["summary"])
    parts = {
        f"figures/{name}.{kind}": folder.write(
            f"figure-{digest(key, name)}.{kind}", partial(save_figure, figure, format=kind)
        )
        for name, figure in figures.items()
        for kind in ("png", "pdf")
    }
    sources = context.states["ingest"].content["sources"]
    rows = {source["path"]: {"rows": max(source["rows"].values()), "xxh3-128": source["hash"]} for source in sources}
    versions = {"remscale": __version__, "Python": platform.python_version()} | {
        name: version(name) for name in _LIBRARIES
    }
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(
        files("remscale").joinpath("report.html").read_text("utf-8")
    )
    html = template.render(
        **page,
        name=folder.root.parent.name.removesuffix(".out"),
        summary=summary,
        as_html=as_html,
        images={name: as_data_uri(folder.path(parts[f"figures/{name}.png"].name)) for name in figures},
        convergence=table_of(
            "Convergence",
            "",
            {k: v for k, v in summary.get("convergence", {}).items() if not isinstance(v, dict | list)},
        ),
        sources=table_of("Source files", "file", rows),
        versions=table_of("Versions", "", versions),
        settings=_as_toml(replace(context.settings, model=context.model)),
    )

    def write(path: Path) -> None:
        path.write_text(html, "utf-8")

    parts["report.html"] = folder.write(f"page-{digest(key)}.html", write)
    content = {"published": {name: part.name for name, part in parts.items()}, "controls": page["controls"]}
    return folder.commit(key, content, parts.values())


def _check_sampled(
    context: Context, fit: SampledFit, scratch: Path, figures: dict[str, Figure], page: dict[str, Any]
) -> None:
    from remscale.model.controls_check import check_controls
    from remscale.model.diagnostics import goodness_of_fit
    from remscale.model.hazard import baseline_hazard

    shards, resources = context.shards, context.resources
    goodness = goodness_of_fit(fit, shards, resources)
    figures |= goodness.figures() | {"convergence": fit.convergence_figure()}
    found = goodness.summary()
    rows = {
        term: {"largest |z| of a bin": found["largest_z"].get(term), "largest drift": drift}
        for term, drift in found["largest_drift"].items()
    }
    page["fit_tables"] = [table_of("Departures from the model", "term", rows)]
    if context.settings.data.format == "case-control":
        return
    figures["baseline_hazard"] = baseline_hazard(fit, shards, resources).figure()
    try:
        check = check_controls(
            context.network,
            context.vectors,
            context.settings.sample,
            context.model,
            shards.n_events,
            scratch,
            resources,
        )
        page["fit_tables"].append(
            table_of(f"Ten times the controls, on {check['events']:,} events", "term", check["terms"])
        )
    except InputError as error:
        check = {"moved": [], "verdict": f"The check with ten times the controls could not be made. {error}"}
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    page["controls"] = check


def _as_toml(settings: Settings) -> str:
    """Spell the keys that differ from their defaults, and those that a reader always wants to see."""
    tables = []
    for table in fields(settings):
        values = getattr(settings, table.name)
        usual = Data(source=None) if table.name == "data" else type(values)()
        shown = {key: value for key, value in vars(values).items() if value != getattr(usual, key) or key in _ALWAYS}
        if shown:
            tables.append(f"[{table.name}]\n" + "".join(f"{k} = {toml_value(v)}\n" for k, v in shown.items()))
    return "\n".join(tables)
