"""A study as users hold it. ``stages/`` does its work."""

import logging
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remscale.data_specs.errors import Unidentified
from remscale.data_specs.manifests import EvaluationManifest, ModelManifest
from remscale.data_specs.model import ARCHITECTURES
from remscale.data_specs.settings.applicability import check_applicable
from remscale.data_specs.settings.data import Source
from remscale.data_specs.settings.study import Settings
from remscale.data_specs.settings.study_file import check_settings, read_study, sort_keys
from remscale.data_specs.summaries import Accounts
from remscale.output.summary import Summary
from remscale.pipeline.sources.fingerprints import fingerprint
from remscale.pipeline.sources.frames import frame_paths, save_frames
from remscale.pipeline.sources.outputs import guard_output
from remscale.stages.building import FEATURES, INGEST
from remscale.stages.context import Context
from remscale.stages.previews import plan_previews
from remscale.stages.results import EVALUATE, FIT, REPORT, open_fit
from remscale.stages.workspace import FRAMES, Workspace

if TYPE_CHECKING:
    from remscale.model.checks.selection import CrossValidation
    from remscale.result import Result

log = logging.getLogger(__name__)


class Study:
    """A study's settings, and the folder that holds its results.

    Each method first runs whichever stages it needs that are out of date.
    """

    def __init__(self, settings: Settings, out: Path, **options: Any) -> None:
        """``options`` are further fields of ``Workspace``."""
        self.workspace = Workspace(settings, out.absolute(), **options)
        self.settings, self.out, self.resources = settings, self.workspace.out, self.workspace.resources
        check_applicable(settings)

    @classmethod
    def open(cls, path: Path | str, **run: Any) -> "Study":
        """Read a study file, whose results go to ``<name>.out`` beside it. ``run`` overrides keys of ``[run]``."""
        settings = read_study(Path(path))
        overrides = {key: value for key, value in run.items() if value is not None}
        settings = replace(settings, run=replace(settings.run, **overrides))
        return cls(settings, Path(path).with_suffix(".out"), file=Path(path).absolute())

    @classmethod
    def from_tables(cls, events: Source, *, out: Path | str | None = None, **keys: Any) -> "Study":
        """Make a study of data frames or files. Without ``out``, its results last as long as the object."""
        settings = check_settings(sort_keys({"source": events, **keys}), Path())
        home = Path(out or tempfile.mkdtemp(prefix="remscale-")).absolute()
        with ExitStack() as cleanup:
            if not out:
                cleanup.callback(shutil.rmtree, home, ignore_errors=True)
            frames = frame_paths(settings.data, home / FRAMES)
            no_frames: dict[str, Any] = dict.fromkeys(frames)
            for path in frames.values():
                guard_output(path, settings.data.with_sources(no_frames))
            settings = replace(settings, data=save_frames(settings.data, home / FRAMES))
            study = cls(
                settings, home, title="" if out else None, frames={path: fingerprint(path) for path in frames.values()}
            )
            weakref.finalize(study, cleanup.pop_all().close)
        return study

    def run(self, until: str | None = None, *, accept_losses: bool = False, warm_start: bool = False) -> Context:
        """Bring a stage and all that it needs up to date.

        By default that is the fit, and also the evaluation and the report if they have been made before.
        """
        return self.workspace.run(until, accept_losses=accept_losses, warm_start=warm_start)

    def previews(self, *, accept_losses: bool = False) -> Iterator["Study"]:
        """Fit ever fuller studies, one at a time, if embedding is still to do on a CPU.

        The terms that need no text come first, in ``without-text``. All terms follow in ``early``, on doubling shares
        of the receivers. What they embed is not embedded again.
        """
        for folder, settings, title in plan_previews(self.run(INGEST.name, accept_losses=accept_losses)):
            study = Study(settings, self.out / folder, title=title, store_home=self.out)
            try:
                study.run()
            except Unidentified as error:
                log.warning("%s. That fit was skipped. %s", title, error)
            else:
                yield study

    def status(self) -> dict[str, list[str]]:
        """Give, for each stage, why it is out of date. Changes nothing."""
        return self.workspace.status()

    def verify(self) -> list[Path]:
        """Read every manifest and part, and list those that are missing or damaged.

        Unless the folder is read-only, they are also put right or removed, so that ``run`` can rebuild them.
        """
        return self.workspace.verify()

    def fit(self, *, accept_losses: bool = False) -> "Result":
        """Give the fitted model."""
        from remscale.result import Result

        context = self.run(FIT.name, accept_losses=True) if accept_losses else self.workspace.current(FIT.name)
        fit, summary = open_fit(context.states[FIT.name])
        return Result(fit, Accounts.from_json(summary), self)

    def summary(self) -> Summary:
        """Give what ``Result.summary`` does, without loading the model."""
        return Summary(ModelManifest.from_json(self.workspace.current(FIT.name).states[FIT.name].content).summary)

    def evaluate(self) -> dict[str, Any]:
        """Refit on the earlier events, and rank the later ones in their whole risk sets beside the baselines."""
        return EvaluationManifest.from_json(self.run(EVALUATE.name).states[EVALUATE.name].content).summary

    def report(self) -> Path:
        """Write the HTML report, and its figures as PDF and PNG."""
        self.run(REPORT.name)
        return self.out / "report.html"

    def select(self, architectures: Sequence[str | tuple[int, ...]] = (), folds: int = 5) -> "CrossValidation":
        """Cross-validate DREAM's architectures, by default the paper's four."""
        from remscale.model.checks.selection import cross_validate

        context = self.run(FEATURES.name)
        return cross_validate(
            context.shards, context.model, self.resources, tuple(architectures or ARCHITECTURES), folds
        )

    def export(self, path: Path | str) -> None:
        """Write a row for each case and each control, as CSV or Parquet."""
        from remscale.output.export import export_rows

        path, context = self.workspace.output(path), self.workspace.current(FEATURES.name)
        export_rows(context.shards, context.store, path)

    def export_coefficients(self, path: Path | str) -> None:
        """Write the coefficients with their tests and intervals, as CSV or Parquet."""
        from remscale.output.export import write_columns

        path = self.workspace.output(path)
        write_columns(self.summary().coefficient_columns(), path)

    def export_effects(self, path: Path | str, anchor: Mapping[str, Any] | None = None) -> None:
        """Write the effect curves and their bands, as CSV or Parquet."""
        from remscale.output.export import write_columns

        path = self.workspace.output(path)
        write_columns(self.fit().anchored(anchor).effects(), path)

    def export_node_effects(self, path: Path | str) -> None:
        """Write what ``Result.node_effects`` gives, as CSV or Parquet."""
        from remscale.output.export import write_tables

        path = self.workspace.output(path)
        write_tables(self.fit().node_tables(), path)

    def export_expected(self, path: Path | str, terms: Sequence[str] = (), *, by_year: bool = False) -> None:
        """Write what ``Result.expected`` gives, as CSV or Parquet."""
        from remscale.output.export import write_tables
        from remscale.predicting import expected_events

        path = self.workspace.output(path)
        write_tables(expected_events(self.fit().model, self.workspace, terms, by_year=by_year), path)

    def export_residuals(self, path: Path | str) -> None:
        """Write what ``Result.residuals`` gives, as CSV or Parquet."""
        from remscale.output.export import write_frame

        path = self.workspace.output(path)
        write_frame(self.fit().residuals(), path)

    def export_set_aside(self, path: Path | str, *, nodes: bool = False) -> None:
        """Write the events, or the nodes, that were set aside, each with its reason."""
        from remscale.output.export import export_set_aside

        path = self.workspace.output(path)
        export_set_aside(self.workspace.current(INGEST.name).store, path, nodes=nodes)
