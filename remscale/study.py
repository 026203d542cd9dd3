"""A study and its results on disk: the order of the stages, and what can be asked of them."""

import logging
import re
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from remscale import freshness
from remscale.data_specs.applicability import check_applicable, refuse_embedding
from remscale.data_specs.effects import statistics_of
from remscale.data_specs.errors import Busy, InputError, SourceAbsent
from remscale.data_specs.model import EXACT_KINDS
from remscale.data_specs.study import Embedding, Settings, Source
from remscale.data_specs.study_file import check_settings, read_study, sort_keys
from remscale.freshness import FOLDERS, States
from remscale.pipeline.folder import DamagedManifest, Folder, Snapshot, write_atomically
from remscale.pipeline.frames import frame_paths, save_frames
from remscale.pipeline.outputs import guard_output
from remscale.pipeline.resources import Resources
from remscale.pipeline.sources import are_same_sources, content_hash, have_changed, list_skipped, stamp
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
        self._file: Path | None = None
        self._frames: dict[Path, dict[str, Any]] = {}  # the files that hold data frames, with their stamps and hashes
        check_applicable(settings)

    @classmethod
    def open(cls, path: Path | str, **run: Any) -> "Study":
        """Read a study file, whose results go to ``<name>.out`` beside it. ``run`` overrides keys of ``[run]``."""
        settings = read_study(Path(path))
        overrides = {key: value for key, value in run.items() if value is not None}
        study = cls(replace(settings, run=replace(settings.run, **overrides)), Path(path).with_suffix(".out"))
        study._file = Path(path).absolute()
        return study

    @classmethod
    def from_tables(cls, events: Source, *, out: Path | str | None = None, **keys: Any) -> "Study":
        """Make a study of data frames or files. Without ``out``, its results last as long as the object."""
        settings = check_settings(sort_keys({"source": events, **keys}), Path())
        home = Path(out or tempfile.mkdtemp(prefix="remscale-")).absolute()
        study = cls(settings, home, title=None if out is None else "")
        if out is None:
            weakref.finalize(study, shutil.rmtree, home, ignore_errors=True)
        frames = frame_paths(settings.data, home / _FRAMES)
        files: dict[str, Any] = dict.fromkeys(frames)
        for path in frames.values():
            guard_output(path, replace(settings.data, **files))
        study.settings = replace(settings, data=save_frames(settings.data, home / _FRAMES))
        study._frames = {path: {"stamp": stamp(path), "hash": content_hash(path, {})} for path in frames.values()}
        return study

    def run(self, until: str | None = None, *, accept_losses: bool = False, warm_start: bool = False) -> Context:
        """Bring a stage and all that it needs up to date.

        By default that is the fit, and also the evaluation and the report if they have been made before.
        """
        from_frames = self.settings.data.source in self._frames
        context = Context(self.settings, self.resources, {}, self._title, accept_losses, warm_start, from_frames)
        # A glob such as **/*.parquet would take the study's own parts for data.
        guard_output(self._folder("ingest").root / "parts" / "events.parquet", self.settings.data)
        with self._writing():
            for stage in self._stages(until, context.states):
                self._advance(stage, context)
                if stage == "ingest":
                    self._name_skipped()
            for stage in context.states:
                self._folder(stage).clean()
        return context

    def run_without_text(self, *, accept_losses: bool = False) -> "Study | None":
        """Fit the terms that need no text into ``without-text``, if embedding is still to do on a CPU."""
        context = self.run("ingest", accept_losses=accept_losses)
        if self.settings.data.vectors is not None or self._folder("embed").open() or self.resources.scheduler:
            return None
        import torch

        terms = tuple(
            term
            for term in context.model.terms
            if not _needs_vectors(_with_terms(self.settings, (term,)), context.states)
        )
        if torch.cuda.is_available() or len(terms) in (0, len(context.model.terms)):
            return None
        title = f"Preliminary: the {len(terms)} effects that need no text, not adjusted for text similarity"
        study = Study(
            replace(_with_terms(self.settings, terms), embedding=Embedding()),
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
                reasons[stage] = freshness.why_stale(freshness.all_inputs(stage, self.settings, states), committed)
            if committed:
                states[stage] = committed
        return reasons

    def verify(self) -> list[Path]:
        """Read every manifest and part, and list those that are missing or damaged.

        Unless the folder is read-only, they are also put right or removed, so that ``run`` can rebuild them.
        """
        damaged = []
        with suppress(DamagedManifest):
            self._folder("ingest").require()
        with ExitStack() as stack:
            try:
                stack.enter_context(self._writing())
                mend = True
            except OSError:
                mend = False
            for folder in map(self._folder, FOLDERS):
                damaged += folder.verify(mend=mend)
        return damaged

    def fit(self, *, accept_losses: bool = False) -> "Result":
        from remscale.result import Result, load_fit

        state = (self.run("fit", accept_losses=True) if accept_losses else self.current("fit")).states["fit"]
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

        path, context = self.output(path), self.current("features")
        export_rows(context.shards, context.network, path)

    def export_coefficients(self, path: Path | str) -> None:
        """Write the coefficients with their tests and intervals, as CSV or Parquet."""
        from remscale.export import write_columns

        path = self.output(path)
        write_columns(self.summary().coefficient_columns(), path)

    def export_effects(self, path: Path | str) -> None:
        """Write the effect curves and their bands, as CSV or Parquet."""
        from remscale.export import write_columns

        path = self.output(path)
        write_columns(self.fit().model.effects(), path)

    def export_set_aside(self, path: Path | str, *, nodes: bool = False) -> None:
        """Write the events, or the nodes, that were set aside, each with its reason."""
        from remscale.export import export_set_aside

        path = self.output(path)
        export_set_aside(self.current("ingest").network, path, nodes=nodes)

    def output(self, path: Path | str) -> Path:
        """Give ``path``, unless writing there would touch anything that the study reads or keeps."""
        settings = self.settings
        kept = [self._folder(stage).root for stage in FOLDERS]
        code = [*settings.sample.plugins, *filter(Path.is_dir, [Path(settings.embedding.model)])]
        return guard_output(path, settings.data, [*kept, *code, *filter(None, [self._file])])

    def current(self, until: str) -> Context:
        """Give a stage's results, up to date.

        Only while another process writes, or while sources are absent, do the last ones that were committed for
        the same sources and settings stand in, with a warning.
        """
        try:
            return self._committed(until, partial(_is_current, self.settings)) or self.run(until)
        except (Busy, SourceAbsent) as error:
            if not (context := self._committed(until, partial(self._may_stand_in, until, isinstance(error, Busy)))):
                raise
            log.warning("These are the last committed results, and may be out of date. %s", error)
            return context

    def _committed(self, until: str, accepts: Callable[[str, States, Snapshot], bool]) -> Context | None:
        """Open the stages up to ``until``, if each is accepted given those before it."""
        states: States = {}
        for stage in self._stages(until, states):
            if not (committed := self._folder(stage).open()) or not accepts(stage, states, committed):
                return None
            states[stage] = committed
        return Context(self.settings, self.resources, states)

    def _may_stand_in(self, until: str, busy: bool, stage: str, states: States, committed: Snapshot) -> bool:
        data, inputs = self.settings.data, freshness.setting_inputs(stage, self.settings, states)
        if stage == "ingest" and not are_same_sources(data, committed.folder.root, committed.content):
            return False
        if stage == "ingest" and not busy and have_changed(data, committed.content):
            return False
        # A writer commits the store before the later stages. Exported rows take their ids from it, so must match.
        if not busy or stage == until == "features":
            inputs |= freshness.stage_inputs(stage, self.settings, states)
        return not freshness.changes(inputs, committed)

    def _stages(self, until: str | None, states: States) -> Iterator[str]:
        """Give the stages in order. The caller puts each in ``states`` before it asks for the next."""
        settings = self.settings
        prepared = settings.data.format == "case-control"
        if until is not None and until not in FOLDERS:
            raise InputError(f"There is no stage {until!r}. Choose from: {', '.join(FOLDERS)}.")
        if prepared and until == "evaluate":
            raise InputError("Evaluation ranks whole risk sets, which case-control rows lack. Use `remscale select`.")
        for path, known in self._frames.items():
            if path.exists() and content_hash(path, known) != known["hash"]:
                raise InputError(
                    f"A later call has put other data in {self.out}. Fit again, or give each its own `out`."
                )
        # A misspelt term is refused here, before any long work.
        _needs_vectors(settings, {})
        yield "ingest"
        if until == "ingest":
            return
        if _needs_vectors(settings, states):
            yield "embed"
        elif "ingest" in states:
            refuse_embedding(settings.embedding, "no term reads the texts")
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
            freshness.all_inputs(stage, self.settings, context.states),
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
                self.output(self.out / name).unlink(missing_ok=True)
            log.info("%s: done in %.1f s", stage, time.perf_counter() - started)
        else:
            log.info("%s: up to date", stage)
        assert state
        context.states[stage] = state
        self._publish(state)

    def _publish(self, state: Snapshot) -> None:
        """Copy figures and pages to names that people can find."""
        for name, part in state.content.get("published", {}).items():
            source, target = state.path(part), self.output(self.out / name)
            if not target.exists() or target.read_bytes() != source.read_bytes():
                write_atomically(target, partial(shutil.copyfile, source))

    def _name_skipped(self) -> None:
        if names := [path.name for path in list_skipped(self.settings.data)]:
            # A release has many tables that no study reads.
            level = logging.INFO if self.settings.data.is_patents else logging.WARNING
            log.log(level, "Skipped among the sources, as no table that this study reads: %s", ", ".join(names))

    def _folder(self, stage: str) -> Folder:
        return Folder((self._store_home if stage == "ingest" else self.out) / FOLDERS[stage], FOLDERS[stage])

    @contextmanager
    def _writing(self) -> Iterator[None]:
        self._store_home.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._store_home / ".lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise Busy(
                f"Another remscale process is writing to {self._store_home}. Run again when it has finished."
            ) from None
        try:
            yield
        finally:
            lock.release()


def describe_reasons(reasons: Sequence[str]) -> str:
    return "; ".join(reasons[:4]) + (f"; and {len(reasons) - 4} more" if len(reasons) > 4 else "")


def _is_current(settings: Settings, stage: str, states: States, committed: Snapshot) -> bool:
    return not freshness.why_stale(freshness.all_inputs(stage, settings, states), committed)


def _with_terms(settings: Settings, terms: tuple[str, ...]) -> Settings:
    return replace(settings, model=replace(settings.model, terms=terms))


def _needs_vectors(settings: Settings, states: States) -> bool:
    """Check the terms, and tell whether any reads the vectors. Users' own can be tried only on a store."""
    if settings.data.format == "case-control":
        return False
    from remscale.features.terms import check_terms, needs_vectors

    statistics = statistics_of(settings.model.terms)
    if statistics:
        check_terms(statistics, settings.sample.plugins)
    if "ingest" in states:
        # A term that cannot be built says so in the stage that needs it.
        with suppress(InputError):
            return freshness.reads_of(settings, {"ingest": states["ingest"]}).vectors
    return needs_vectors(statistics)
