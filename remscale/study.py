"""A study and its results on disk: the order of the stages, and what can be asked of them."""

import logging
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from remscale import freshness
from remscale.data_specs.effects import statistics_of
from remscale.data_specs.errors import InputError
from remscale.data_specs.model import EXACT_KINDS
from remscale.data_specs.study import Settings, Source
from remscale.data_specs.study_file import check_settings, read_study, sort_keys
from remscale.freshness import FOLDERS, States
from remscale.pipeline.folder import Folder, Snapshot, write_atomically
from remscale.pipeline.resources import Resources
from remscale.pipeline.sources import save_frames
from remscale.stages import WORK, Context
from remscale.summary import Summary

if TYPE_CHECKING:
    from remscale.result import Result

log = logging.getLogger(__name__)

_FRAMES = "frames"


class Study:
    """A study's settings, and the folder that holds its results.

    Each method first runs whichever stages it needs that are out of date.
    """

    def __init__(self, settings: Settings, out: Path, *, title: str | None = "") -> None:
        self.settings, self.out = settings, out.absolute()
        self.resources = Resources.of(settings.run.memory, settings.run.workers, settings.run.scheduler)
        self._title = title
        self._store_home = self.out
        if settings.data.format == "case-control" and settings.model.kind in EXACT_KINDS:
            raise InputError(
                f'kind = "{settings.model.kind}" needs whole risk sets. For case-control rows, use "linear".'
            )

    @classmethod
    def open(cls, path: Path | str, **run: Any) -> "Study":
        """Read a study file, whose results go to ``<name>.out`` beside it. ``run`` overrides keys of ``[run]``."""
        settings = read_study(Path(path))
        overrides = {key: value for key, value in run.items() if value is not None}
        return cls(replace(settings, run=replace(settings.run, **overrides)), Path(path).with_suffix(".out"))

    @classmethod
    def from_tables(cls, events: Source, *, out: Path | str | None = None, **keys: Any) -> "Study":
        """Make a study of data frames or files. Without ``out``, its results last as long as the object."""
        settings = check_settings(sort_keys({"source": events, **keys}), Path())
        home = Path(out or tempfile.mkdtemp(prefix="remscale-")).absolute()
        study = cls(settings, home, title=None if out is None else "")
        if out is None:
            weakref.finalize(study, shutil.rmtree, home, ignore_errors=True)
        study.settings = replace(settings, data=save_frames(settings.data, home / _FRAMES))
        return study

    def run(self, until: str | None = None, *, accept_losses: bool = False, warm_start: bool = False) -> Context:
        """Bring a stage and all that it needs up to date.

        By default that is the fit, and also the evaluation and the report if they have been made before.
        """
        context = Context(self.settings, self.resources, {}, self._title, accept_losses, warm_start)
        with self._writing():
            for stage in self._stages(until, context.states):
                self._advance(stage, context)
            for stage in context.states:
                self._folder(stage).clean()
        return context

    def run_without_text(self, *, accept_losses: bool = False) -> "Study | None":
        """Fit the terms that need no text into ``without-text``, if embedding is still to do on a CPU."""
        context = self.run("ingest", accept_losses=accept_losses)
        if self.settings.data.vectors is not None or self._folder("embed").open() or self.resources.scheduler:
            return None
        import torch

        terms = tuple(term for term in context.model.terms if not _needs_vectors(self.settings, [term]))
        if torch.cuda.is_available() or len(terms) in (0, len(context.model.terms)):
            return None
        title = f"Preliminary: the {len(terms)} effects that need no text, not adjusted for text similarity"
        study = Study(
            replace(self.settings, model=replace(context.model, terms=terms)),
            self.out / "without-text",
            title=title,
        )
        study._store_home = self.out
        study.run()
        return study

    def status(self) -> dict[str, list[str]]:
        """Give, for each stage, why it is out of date. Changes nothing."""
        states: States = {}
        reasons: dict[str, list[str]] = {}
        for stage in self._stages(None, states):
            committed = self._folder(stage).open()
            if stale := next((name for name, why in reasons.items() if why), None):
                own = freshness.setting_inputs(stage, self.settings, states) if "ingest" in states else {}
                changed = freshness.changes(own, committed) if committed else ["it has not been run"]
                reasons[stage] = [*changed, f"it waits for {stale}"]
            else:
                reasons[stage] = freshness.why_stale(self._inputs(stage, states), committed)
            if committed:
                states[stage] = committed
        return reasons

    def verify(self) -> list[Path]:
        """Read every stored part. Those that are missing or damaged are listed, and left for ``run`` to rebuild."""
        damaged = []
        self._folder("ingest").require()
        with self._writing():
            for folder in map(self._folder, FOLDERS):
                snapshot = folder.open()
                for part in snapshot.find_damage() if snapshot else ():
                    folder.discard(part)
                    damaged.append(folder.path(part.name))
        return damaged

    def fit(self) -> "Result":
        from remscale.result import Result, load_fit

        state = self.current("fit").states["fit"]
        return Result(load_fit(state.path(state.content["fit"])), state.content["summary"], self)

    def summary(self) -> Summary:
        return Summary(self.current("fit").states["fit"].content["summary"])

    def evaluate(self) -> dict[str, Any]:
        """Refit on the earlier events, and rank the later ones in their whole risk sets beside the baselines."""
        return dict(self.run("evaluate").states["evaluate"].content["summary"])

    def report(self) -> Path:
        """Write the HTML report, and its figures as PDF and PNG."""
        self.run("report")
        return self.out / "report.html"

    def select(self, architectures: Sequence[str | tuple[int, ...]] = (), folds: int = 5) -> Any:
        """Cross-validate DREAM's architectures, by default the paper's four."""
        from remscale.data_specs.model import ARCHITECTURES
        from remscale.model.selection import cross_validate

        context = self.run("features")
        return cross_validate(
            context.shards, context.model, self.resources, tuple(architectures or ARCHITECTURES), folds
        )

    def export(self, path: Path | str) -> None:
        """Write a row for each case and each control, as CSV or Parquet."""
        from remscale.export import export_rows

        context = self.current("features")
        export_rows(context.shards, context.network, self._not_a_source(path))

    def export_coefficients(self, path: Path | str) -> None:
        """Write the coefficients with their tests and intervals, as CSV or Parquet."""
        from remscale.export import write_columns

        write_columns(self.summary().coefficient_columns(), self._not_a_source(path))

    def export_effects(self, path: Path | str) -> None:
        """Write the effect curves and their bands, as CSV or Parquet."""
        from remscale.export import write_columns

        write_columns(self.fit().model.effects(), self._not_a_source(path))

    def export_set_aside(self, path: Path | str, *, nodes: bool = False) -> None:
        """Write the events, or the nodes, that were set aside, each with its reason."""
        from remscale.export import export_set_aside

        export_set_aside(self.current("ingest").network, self._not_a_source(path), nodes=nodes)

    def current(self, until: str) -> Context:
        """Give a stage's results, up to date.

        While another process writes, or the sources cannot be read, the last ones committed under the same
        settings stand in, with a warning.
        """
        try:
            if not (context := self._committed(until, check_files=True)):
                self.run("ingest")
        except (InputError, OSError) as error:
            if not (context := self._committed(until, check_files=False)):
                raise
            log.warning("These are the last committed results, and may be out of date. %s", error)
        return context or self.run(until)

    def _committed(self, until: str, *, check_files: bool) -> Context | None:
        """Open the stages up to ``until``, if they agree with the settings and with each other."""
        states: States = {}
        for stage in self._stages(until, states):
            if not (committed := self._folder(stage).open()):
                return None
            if check_files:
                stale = freshness.why_stale(self._inputs(stage, states), committed)
            else:
                # Exported rows take their ids from the store, so there the two must match.
                own = (
                    self._inputs
                    if stage == until == "features"
                    else partial(freshness.setting_inputs, settings=self.settings)
                )
                stale = freshness.changes(own(stage, states=states), committed)
            if stale:
                return None
            states[stage] = committed
        return Context(self.settings, self.resources, states)

    def _stages(self, until: str | None, states: States) -> Iterator[str]:
        """Give the stages in order. The caller puts each in ``states`` before it asks for the next."""
        settings = self.settings
        prepared = settings.data.format == "case-control"
        if until is not None and until not in FOLDERS:
            raise InputError(f"There is no stage {until!r}. Choose from: {', '.join(FOLDERS)}.")
        if prepared and until == "evaluate":
            raise InputError("Evaluation ranks whole risk sets, which case-control rows lack. Use `remscale select`.")
        # A misspelt term is refused here, before any long work.
        _needs_vectors(settings, settings.model.terms)
        yield "ingest"
        if until == "ingest":
            return
        terms = freshness.model_of(settings, states["ingest"]).terms if "ingest" in states else settings.model.terms
        if _needs_vectors(settings, terms):
            yield "embed"
        if until == "features" or (until not in ("embed", "evaluate") and settings.model.kind not in EXACT_KINDS):
            yield "features"
        if until in (None, "fit", "report"):
            yield "fit"
        for stage in ("evaluate", "report"):
            wanted_again = until in (None, "report") and (self._folder(stage).root / "manifest.json").exists()
            if until == stage or wanted_again:
                yield stage

    def _advance(self, stage: str, context: Context) -> None:
        folder, inputs, started = (
            self._folder(stage),
            self._inputs(stage, context.states),
            time.perf_counter(),
        )
        state = folder.open()
        if reasons := freshness.why_stale(inputs, state):
            log.info("%s: running, as %s", stage, describe_reasons(reasons))
            before = set(state.content.get("published", ())) if state else set()
            try:
                state = WORK[stage](context, folder, freshness.key_of(inputs))
            except InputError as error:
                # A data frame is known by its argument's name, not by the file that it was put in.
                frames = re.escape(str(self.out / _FRAMES))
                error.args = (re.sub(frames + r"/(\w+)\.parquet", r"The table of \1", str(error)),)
                raise
            for name in before - set(state.content.get("published", ())):
                (self.out / name).unlink(missing_ok=True)
            log.info("%s: done in %.1f s", stage, time.perf_counter() - started)
        else:
            log.info("%s: up to date", stage)
        assert state
        context.states[stage] = state
        self._publish(state)

    def _publish(self, state: Snapshot) -> None:
        """Copy figures and pages to names that people can find."""
        for name, part in state.content.get("published", {}).items():
            source, target = state.path(part), self.out / name
            if not target.exists() or target.read_bytes() != source.read_bytes():
                write_atomically(target, partial(shutil.copyfile, source))

    def _inputs(self, stage: str, states: States) -> freshness.Inputs:
        return freshness.setting_inputs(stage, self.settings, states) | freshness.data_inputs(
            stage, self.settings, states
        )

    def _folder(self, stage: str) -> Folder:
        return Folder((self._store_home if stage == "ingest" else self.out) / FOLDERS[stage], FOLDERS[stage])

    def _not_a_source(self, path: Path | str) -> Path:
        store = self._folder("ingest").require()
        if any(Path(path).resolve() == Path(source["path"]).resolve() for source in store.content["sources"]):
            raise InputError(f"{path} is one of the study's sources. Choose another name.")
        return Path(path)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._store_home.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._store_home / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another remscale process is writing to {self._store_home}. Run again when it has finished."
            ) from None
        try:
            yield
        finally:
            lock.release()


def describe_reasons(reasons: Sequence[str]) -> str:
    return "; ".join(reasons[:4]) + (f"; and {len(reasons) - 4} more" if len(reasons) > 4 else "")


def _needs_vectors(settings: Settings, terms: Sequence[str]) -> bool:
    if settings.data.format == "case-control" or not terms:
        return False
    from remscale.features.terms import check_terms, needs_vectors

    statistics = statistics_of(terms)
    check_terms(statistics, settings.sample.plugins)
    return needs_vectors(statistics)
