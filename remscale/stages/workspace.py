"""A study's folder: bringing its stages up to date, and guarding what is written."""

import logging
import re
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from remscale.data_specs.errors import Busy, InputError, SourceAbsent
from remscale.data_specs.manifests import Fingerprint, Published
from remscale.data_specs.settings.study import Settings
from remscale.pipeline.resources import Resources
from remscale.pipeline.sources.fingerprints import has_changed
from remscale.pipeline.sources.outputs import guard_output
from remscale.pipeline.storage.folder import DamagedManifest, Snapshot, write_atomically
from remscale.pipeline.storage.locks import sole_writer
from remscale.stages.building import INGEST
from remscale.stages.context import Context
from remscale.stages.freshness import describe_reasons, key_of, list_changes, why_stale
from remscale.stages.results import EVALUATE, FIT, REPORT, STAGES
from remscale.stages.stage import Stage, in_order

log = logging.getLogger(__name__)

FRAMES = "frames"  # the folder in which a study's data frames are put


@dataclass
class Workspace:
    """Only one process at a time writes to it. Any number may read."""

    settings: Settings
    out: Path
    title: str | None = ""  # of the figure; None: no figure is drawn
    store_home: Path | None = None  # the folder of another study, whose store this one shares
    file: Path | None = None  # the study file
    frames: dict[Path, Fingerprint] = field(default_factory=dict)  # the files that hold data frames

    def __post_init__(self) -> None:
        run = self.settings.run
        self.resources = Resources.of(run.memory, run.workers, run.scheduler)

    def run(self, until: str | None = None, *, accept_losses: bool = False, warm_start: bool = False) -> Context:
        """Bring a stage and all that it needs up to date. See ``Study.run``."""
        context = replace(self._context(), accept_losses=accept_losses, warm_start=warm_start)
        # A glob such as **/*.parquet would take the study's own parts for data.
        guard_output(INGEST.folder(context).root / "parts" / "events.parquet", self.settings.data)
        with sole_writer(context.store_home, "writing"):
            for stage in self._stages(until, context):
                self._advance(stage, context)
                stage.announce(context)
            for state in context.states.values():
                state.folder.clean()
        return context

    def current(self, until: str) -> Context:
        """Give a stage's results, up to date.

        Only while another process writes, or while sources are absent, do the last ones that were committed for
        the same sources and settings stand in, with a warning.
        """

        def is_current(stage: Stage, context: Context, committed: Snapshot) -> bool:
            return not why_stale(stage.all_inputs(context), committed)

        try:
            return self._committed(until, is_current) or self.run(until)
        except (Busy, SourceAbsent) as error:
            busy = isinstance(error, Busy)

            def may_stand_in(stage: Stage, context: Context, committed: Snapshot) -> bool:
                return stage.may_stand_in(context, committed, busy=busy, is_wanted=stage.name == until)

            if not (context := self._committed(until, may_stand_in)):
                raise
            log.warning("These are the last committed results, and may be out of date. %s", error)
            return context

    def status(self) -> dict[str, list[str]]:
        """Give, for each stage, why it is out of date."""
        context, reasons = self._context(), dict[str, list[str]]()
        for stage in self._stages(None, context):
            committed = stage.folder(context).open()
            if stale := next((name for name, why in reasons.items() if why), None):
                own = stage.setting_inputs(context) if INGEST.name in context.states else {}
                changed = list_changes(own, committed) if committed else ["it has not been run"]
                reasons[stage.name] = [*changed, f"it waits for {stale}"]
            else:
                reasons[stage.name] = why_stale(stage.all_inputs(context), committed)
            if committed:
                context.states[stage.name] = committed
        return reasons

    def verify(self) -> list[Path]:
        """List the manifests and parts that are missing or damaged. See ``Study.verify``."""
        context = self._context()
        with suppress(DamagedManifest):
            INGEST.folder(context).require()
        with ExitStack() as stack:
            try:
                stack.enter_context(sole_writer(context.store_home, "writing"))
                mend = True
            except OSError:
                mend = False
            return [path for stage in STAGES.values() for path in stage.folder(context).verify(mend=mend)]

    def output(self, path: Path | str) -> Path:
        """Give ``path``, unless writing there would touch anything that the study reads or keeps."""
        settings, context = self.settings, self._context()
        kept = [stage.folder(context).root for stage in STAGES.values()]
        code = [*settings.sample.plugins, *filter(Path.is_dir, [Path(settings.embedding.model)])]
        return guard_output(path, settings.data, [*kept, *code, *filter(None, [self.file])])

    def _context(self) -> Context:
        from_frames = self.settings.data.source in self.frames
        return Context(
            self.settings, self.resources, self.out, self.store_home or self.out, self.title, from_frames=from_frames
        )

    def _stages(self, until: str | None, context: Context) -> Iterator[Stage]:
        if until is not None and until not in STAGES:
            raise InputError(f"There is no stage {until!r}. Choose from: {', '.join(STAGES)}.")
        if any(path.exists() and has_changed(path, known) for path, known in self.frames.items()):
            raise InputError(f"A later call has put other data in {self.out}. Fit again, or give each its own `out`.")
        made_before = [stage for stage in (EVALUATE, REPORT) if stage.has_run(context)]
        return in_order([FIT, *made_before] if until is None else [STAGES[until]], context)

    def _committed(self, until: str, accepts: Callable[[Stage, Context, Snapshot], bool]) -> Context | None:
        """Open the stages up to ``until``, if each is accepted given those before it."""
        context = self._context()
        for stage in self._stages(until, context):
            committed = stage.folder(context).open()
            if not committed or not accepts(stage, context, committed):
                return None
            context.states[stage.name] = committed
        return context

    def _advance(self, stage: Stage, context: Context) -> None:
        started, folder, inputs = time.perf_counter(), stage.folder(context), stage.all_inputs(context)
        before = state = folder.open()
        if (reasons := why_stale(inputs, state)) or state is None:
            log.info("%s: running, as %s", stage.name, describe_reasons(reasons))
            try:
                state = stage.run(context, folder, key_of(inputs))
            except InputError as error:
                # A data frame is known by its argument's name, not by the file that it was put in.
                frames = re.escape(str(self.out / FRAMES))
                error.args = (re.sub(frames + r"/(\w+)\.parquet", r"The table of \1", str(error)),)
                raise
            log.info("%s: done in %.1f s", stage.name, time.perf_counter() - started)
        else:
            log.info("%s: up to date", stage.name)
        context.states[stage.name] = state
        self._publish(state, before)

    def _publish(self, state: Snapshot, before: Snapshot | None) -> None:
        """Copy figures and pages to names that people can find, and remove those that are no longer made."""
        published = Published.from_json(state.content).published
        for name in Published.from_json(before.content).published.keys() - published.keys() if before else ():
            self.output(self.out / name).unlink(missing_ok=True)
        for name, part in published.items():
            source, target = state.path(part), self.output(self.out / name)
            if not target.exists() or target.read_bytes() != source.read_bytes():
                write_atomically(target, partial(shutil.copyfile, source))
