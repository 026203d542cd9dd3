"""The stages that give results: the fit, the evaluation and the report."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from remscale.data_specs.errors import InputError
from remscale.data_specs.manifests import EvaluationManifest, ModelManifest
from remscale.data_specs.model import EXACT_KINDS
from remscale.data_specs.summaries import Accounts
from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.output.summary import Summary
from remscale.pipeline.storage.folder import Folder, Snapshot, digest
from remscale.stages.building import EMBED, FEATURES, INGEST
from remscale.stages.context import Context
from remscale.stages.freshness import Digests, digest_settings
from remscale.stages.stage import Stage

if TYPE_CHECKING:
    from remscale.model.fit import Fit

_ROWS, _NOTES = "the rows set aside", "the notes on the data"  # inputs of a fit's summary, and not of its estimates
_COLUMN_KEYS = "name", "statistic", "unit", "levels", "role"


class _Modelling(Stage):
    """A stage that fits the model. Exact fits, ranking and the report compute statistics themselves."""

    def setting_inputs(self, context: Context) -> Digests:
        rows = FEATURES.setting_inputs(context) if self.runs_terms(context) else {}
        return rows | digest_settings("model", context.model, "device")

    def versions(self) -> list[int]:
        return [STAGE_VERSIONS[name] for name in dict.fromkeys([FEATURES.name, FIT.name, self.name])]

    def runs_terms(self, context: Context) -> bool:
        return True


class Fitting(_Modelling):
    """Shards, or for an exact kind the store, to a model."""

    name, format = "fit", "model"

    def needs(self, context: Context) -> Iterable[Stage]:
        return [INGEST, EMBED] if self.runs_terms(context) else [FEATURES]

    def runs_terms(self, context: Context) -> bool:
        return context.settings.model.kind in EXACT_KINDS

    def stage_inputs(self, context: Context) -> Digests:
        if self.runs_terms(context):
            return FEATURES.stage_inputs(context) | _account_inputs(context)
        shards = context.shards.manifest
        # A column is spelt as in the fits of remscale 0.1, which must still match. Its name gives its other fields.
        columns = [{key: getattr(own, key) for key in _COLUMN_KEYS} for own in shards.columns]
        content = digest(shards.shards, columns, shards.history_only)
        return {"the shards": content} | _account_inputs(context)

    def run(self, context: Context, folder: Folder, key: str) -> Snapshot:
        from remscale.model.loading import load_fit

        recipe = digest({name: value for name, value in json.loads(key).items() if name not in (_ROWS, _NOTES)})
        parts = [folder.write(f"fit-{recipe}.npz", lambda path: self._fit(context, folder).save(path))]
        fit, store, published = load_fit(folder.path(parts[0].name))[0], context.store, {}
        accounts = Accounts(
            nodes=store.n_nodes or None,
            history_only=store.n_events - fit.report.events_modelled
            if self.runs_terms(context)
            else context.shards.manifest.history_only,
            set_aside=store.manifest.set_aside,
            nodes_set_aside=store.manifest.nodes_set_aside,
            data_notes=context.data_notes,
        )
        if context.title is not None:
            from remscale.output.figures import save_figure

            name = f"figure-{digest(recipe, context.title)}.png"
            parts.append(folder.write(name, lambda path: save_figure(fit.figure(), path, "png", context.title)))
            published["effects.png"] = name
        return folder.commit(
            key,
            ModelManifest(fit=parts[0].name, summary=dict(Summary.of(fit.summary(), accounts)), published=published),
            parts,
        )

    def _fit(self, context: Context, folder: Folder) -> "Fit":
        if self.runs_terms(context):
            from remscale.model.exact.fitting import fit_exact

            return fit_exact(context.store, context.vectors, context.settings.sample, context.model, context.resources)
        from remscale.model.sampled import fit_sampled
        from remscale.model.sampled_fit import SampledFit

        earlier = open_fit(previous)[0] if context.warm_start and (previous := folder.open()) else None
        return fit_sampled(
            context.shards,
            context.model,
            context.resources,
            warm_start=earlier if isinstance(earlier, SampledFit) else None,
            checkpoint=folder.root / "checkpoint.npz",
        )


class Evaluating(_Modelling):
    """The store to the ranks of held-out events."""

    name, format = "evaluate", "evaluation"

    def needs(self, context: Context) -> Iterable[Stage]:
        if context.is_prepared:
            raise InputError("Evaluation ranks whole risk sets, which case-control rows lack. Use `remscale select`.")
        return [INGEST, EMBED]

    def setting_inputs(self, context: Context) -> Digests:
        return super().setting_inputs(context) | digest_settings("evaluate", context.settings.evaluate)

    def stage_inputs(self, context: Context) -> Digests:
        return FEATURES.stage_inputs(context)

    def run(self, context: Context, folder: Folder, key: str) -> Snapshot:
        from remscale.model.ranking.evaluation import Evaluation
        from remscale.model.ranking.holdout import evaluate
        from remscale.output.figures import save_figure

        def write(path: Path) -> None:
            arguments = (
                context.settings.sample,
                context.model,
                context.settings.evaluate,
                folder.scratch,
                context.resources,
            )
            evaluate(context.store, context.vectors, *arguments).save(path)

        part = folder.write(f"evaluation-{digest(key)}.npz", write)
        evaluation = Evaluation.load(folder.path(part.name))
        figure = folder.write(f"figure-{digest(key)}.png", lambda path: save_figure(evaluation.figure(), path))
        manifest = EvaluationManifest(
            evaluation=part.name, summary=evaluation.summary(), published={"recall.png": figure.name}
        )
        return folder.commit(key, manifest, [part, figure])


class Reporting(_Modelling):
    """The fit, its checks and any evaluation to one page."""

    name, format = "report", "report"

    def needs(self, context: Context) -> Iterable[Stage]:
        return [FIT, EVALUATE] if EVALUATE.has_run(context) else [FIT]

    def stage_inputs(self, context: Context) -> Digests:
        shown = [stage for stage in (FIT, EVALUATE) if stage.name in context.states]
        made = {f"the {stage.format}": digest(list(context.states[stage.name].parts)) for stage in shown}
        return FEATURES.stage_inputs(context) | _account_inputs(context) | made

    def run(self, context: Context, folder: Folder, key: str) -> Snapshot:
        from remscale.stages.report import write_report

        fit, summary = open_fit(context.states[FIT.name])
        return write_report(context, fit, summary, context.states.get(EVALUATE.name), folder, key)


FIT, EVALUATE, REPORT = Fitting(), Evaluating(), Reporting()
STAGES: dict[str, Stage] = {stage.name: stage for stage in (INGEST, EMBED, FEATURES, FIT, EVALUATE, REPORT)}


def open_fit(state: Snapshot) -> tuple["Fit", Summary]:
    """Give the model that the fit stage committed, and its summary."""
    from remscale.model.loading import load_fit

    manifest = ModelManifest.from_json(state.content)
    return load_fit(state.path(manifest.fit))[0], Summary(manifest.summary)


def _account_inputs(context: Context) -> Digests:
    manifest, notes = context.store.manifest, context.data_notes
    inputs = {_ROWS: digest(manifest.set_aside, manifest.nodes_set_aside, context.store.n_nodes)}
    return inputs | {_NOTES: digest(notes)} if notes else inputs
