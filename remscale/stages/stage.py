"""What a stage is: something that states its inputs and its version, and commits one versioned folder."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar

from remscale.data_specs.versions import STAGE_VERSIONS
from remscale.pipeline.storage.folder import Folder, Snapshot, digest
from remscale.stages.context import Context
from remscale.stages.freshness import Digests, list_changes


class Stage(ABC):
    """A stage runs only if its inputs differ from those in the key of its last commit."""

    name: ClassVar[str]
    format: ClassVar[str]  # of its folder, which is also so named

    def folder(self, context: Context) -> Folder:
        return Folder(context.out / self.format, self.format)

    def has_run(self, context: Context) -> bool:
        return (self.folder(context).root / "manifest.json").exists()

    @abstractmethod
    def needs(self, context: Context) -> Iterable["Stage"]:
        """List the stages that come before it. This may refuse the study, before any work."""

    def applies(self, context: Context) -> bool:
        """Tell, once what it needs is done, whether this study has the stage at all."""
        return True

    @abstractmethod
    def setting_inputs(self, context: Context) -> Digests:
        """Digest the keys of the study that act on it."""

    def file_inputs(self, context: Context) -> Digests:
        """Digest the files that it reads from outside the study's folder."""
        return {}

    def stage_inputs(self, context: Context) -> Digests:
        """Digest what it reads of earlier stages, by content, so that work redone with the same result stops there."""
        return {}

    def versions(self) -> list[int]:
        """List the versions of all logic that it runs."""
        return [STAGE_VERSIONS[self.name]]

    def runs_terms(self, context: Context) -> bool:
        """Tell whether it computes statistics, and so runs any plugins."""
        return False

    @abstractmethod
    def run(self, context: Context, folder: Folder, key: str) -> Snapshot:
        """Do the work, and commit it to ``folder`` under ``key``. Heavy libraries are imported only here."""

    def announce(self, context: Context) -> None:  # noqa: B027 (most stages have nothing to add)
        """Log what every run should say of this stage, whether or not it was up to date."""

    def all_inputs(self, context: Context) -> Digests:
        inputs = self.setting_inputs(context) | self.file_inputs(context)
        inputs["the version of this stage"] = digest(self.versions())
        if self.runs_terms(context):
            inputs["the code of your terms"] = context.find_reads(context.statistics, context.vectors).digest
        return inputs | self.stage_inputs(context)

    def may_stand_in(self, context: Context, committed: Snapshot, *, busy: bool, is_wanted: bool) -> bool:
        """Tell whether the last commit may be shown while the stage cannot run.

        That is because sources are absent or, if ``busy``, because another process is writing. A writer commits the
        store before the later stages, so they need not match it then. ``is_wanted``: its own results are asked for.
        """
        inputs = self.setting_inputs(context) | ({} if busy else self.stage_inputs(context))
        return not list_changes(inputs, committed)


def in_order(stages: Iterable[Stage], context: Context) -> Iterator[Stage]:
    """Give ``stages`` and all that they need, each once. The caller puts each in ``context`` before asking for more."""
    seen: set[Stage] = set()

    def visit(stage: Stage) -> Iterator[Stage]:
        if stage not in seen:
            seen.add(stage)
            for earlier in stage.needs(context):
                yield from visit(earlier)
            if stage.applies(context):
                yield stage

    for stage in stages:
        yield from visit(stage)
