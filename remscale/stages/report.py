"""The report: one HTML page that needs no other file, and its figures as PDF and PNG."""

import platform
from dataclasses import fields, replace
from functools import partial
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomlkit
from jinja2 import Environment, StrictUndefined
from matplotlib.figure import Figure

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import EvaluationManifest, Published
from remscale.data_specs.model import SAMPLED_KINDS
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.study import Settings
from remscale.data_specs.settings.writing import toml_document
from remscale.data_specs.versions import __version__
from remscale.model.exact.fitted import CoxFit
from remscale.model.fit import Fit
from remscale.model.sampled_fit import SampledFit
from remscale.output.figures import as_data_uri, save_figure
from remscale.output.summary import Summary, evaluation_tables
from remscale.output.tables import as_html, table_of
from remscale.pipeline.storage.folder import Folder, Snapshot, digest
from remscale.stages.context import Context

_ALWAYS = ("format", "kind", "seed")
_LIBRARIES = ("duckdb", "pyarrow", "numba", "numpy", "scipy", "torch", "sentence-transformers")


def write_report(
    context: Context, fit: Fit, summary: Summary, evaluation: Snapshot | None, folder: Folder, key: str
) -> Snapshot:
    """Check the fit, draw all figures, and commit them with the page."""
    figures: dict[str, Figure] = {"effects": fit.figure()}
    page: dict[str, Any] = {"fit_tables": [], "is_prepared": context.is_prepared, "evaluation": []}
    if isinstance(fit, SampledFit) and fit.kind in SAMPLED_KINDS:
        _check_sampled(context, fit, figures, page)
    if isinstance(fit, CoxFit):
        _check_exact(context, fit, figures, page)
    if evaluation:
        from remscale.model.ranking.evaluation import Evaluation

        manifest = EvaluationManifest.from_json(evaluation.content)
        figures["recall"] = Evaluation.load(evaluation.path(manifest.evaluation)).figure()
        page["evaluation"] = evaluation_tables(manifest.summary)
    parts = {
        f"figures/{name}.{kind}": folder.write(
            f"figure-{digest(key, name)}.{kind}", partial(save_figure, figure, format=kind)
        )
        for name, figure in figures.items()
        for kind in ("png", "pdf")
    }
    sources = context.store.manifest.sources
    rows = {source.path: {"rows": max(source.rows.values()), "xxh3-128": source.hash} for source in sources}
    versions = {"remscale": __version__, "Python": platform.python_version()} | {
        name: version(name) for name in _LIBRARIES
    }
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(
        files("remscale.stages").joinpath("report.html").read_text("utf-8")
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
    content = Published(published={name: part.name for name, part in parts.items()})
    return folder.commit(key, content, parts.values())


def _check_sampled(context: Context, fit: SampledFit, figures: dict[str, Figure], page: dict[str, Any]) -> None:
    from remscale.model.checks.goodness import goodness_of_fit
    from remscale.model.checks.hazard import baseline_hazard

    shards, resources = context.shards, context.resources
    goodness = goodness_of_fit(fit, shards, resources)
    figures |= goodness.figures() | {"convergence": fit.convergence_figure()}
    found = goodness.summary()
    rows = {
        term: {"largest |z| of a bin": found["largest_z"].get(term), "largest drift": drift}
        for term, drift in found["largest_drift"].items()
    }
    if fit.report.period:  # cases then drift by design, against controls from all times
        del figures["score_residuals"]
        rows = {term: {"largest |z| of a bin": z} for term, z in found["largest_z"].items()}
    page["fit_tables"] = [table_of("Departures from the model", "term", rows)]
    if context.settings.has_one_baseline and not (context.is_prepared or fit.report.period):
        figures["baseline_hazard"] = baseline_hazard(fit, shards, resources).figure()


def _check_exact(context: Context, fit: CoxFit, figures: dict[str, Figure], page: dict[str, Any]) -> None:
    from remscale.features.history.history import History
    from remscale.features.risk_sets.kinds import make_risk_set
    from remscale.model.checks.score_tests import ExactChecks, usual_outside

    history, sample = partial(History.of, context.store, context.vectors, context.resources), context.settings.sample
    try:
        checks = ExactChecks(fit, history(), sample, context.model, usual_outside(make_risk_set(history(), sample)))
    except InputError:  # the further terms pass a limit that the fit itself did not
        checks = ExactChecks(fit, history(), sample, context.model, ())
    tests = checks.tests()
    for hypothesis in dict.fromkeys(test.hypothesis for test in tests):
        rows = {
            test.term: {"statistic": test.statistic, "p": test.p} for test in tests if test.hypothesis == hypothesis
        }
        page["fit_tables"].append(table_of(f"Tests of each term, that {hypothesis}", "term", rows))
    if context.settings.has_one_baseline:
        figures["baseline_hazard"] = checks.baseline_hazard().figure()


def _as_toml(settings: Settings) -> str:
    """Spell the keys that differ from their defaults, and those that a reader always wants to see."""
    tables = {}
    for table in fields(settings):
        values = getattr(settings, table.name)
        usual = Data(source=None) if isinstance(values, Data) else type(values)()
        shown = {key: value for key, value in vars(values).items() if value != getattr(usual, key) or key in _ALWAYS}
        if shown:
            tables[table.name] = shown
    return tomlkit.dumps(toml_document(tables))
