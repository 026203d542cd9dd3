"""The stages that lead from source files to shards."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from remscale.data_specs.manifests import StoreManifest
from remscale.data_specs.settings.applicability import refuse_embedding
from remscale.data_specs.settings.data import SOURCE_KEYS
from remscale.data_specs.settings.needs import Needs
from remscale.data_specs.versions import READER_VERSIONS
from remscale.pipeline.sources.fingerprints import are_same_sources, sources_have_changed
from remscale.pipeline.sources.listing import expand, list_skipped, list_sources
from remscale.pipeline.storage.folder import Folder, Snapshot, digest
from remscale.stages.context import Context
from remscale.stages.freshness import PILOT_INPUT, REACH_INPUT, TOPICS_INPUT, Digests, digest_files, digest_settings
from remscale.stages.stage import Stage

log = logging.getLogger(__name__)


class Ingest(Stage):
    """Source files to an event store."""

    name, format = "ingest", "store"

    def folder(self, context: Context) -> Folder:
        return Folder(context.store_home / self.format, self.format)

    def needs(self, context: Context) -> Iterable[Stage]:
        context.needs_vectors(context.settings.model.terms)  # a misspelt term is refused before any long work
        return ()

    def setting_inputs(self, context: Context) -> Digests:
        settings, needs = context.settings, Needs.of(context.settings)
        return digest_settings("data", settings.data, *SOURCE_KEYS) | {
            "[data] vectors": digest(settings.data.vectors is None),
            "[sample] categories": digest(needs.categories),
            TOPICS_INPUT: digest(needs.topics),
            "[run] partition_events": digest(settings.run.partition_events),
        }

    def file_inputs(self, context: Context) -> Digests:
        return digest_files(file.path for file in list_sources(context.settings.data, Needs.of(context.settings)))

    def versions(self) -> list[int]:
        return [*super().versions(), *READER_VERSIONS.values()]

    def run(self, context: Context, folder: Folder, key: str) -> Snapshot:
        from remscale.pipeline.ingest.update import ingest

        settings = context.settings
        return ingest(
            settings.data,
            folder.root,
            context.resources,
            partition_events=settings.run.partition_events,
            needs=Needs.of(settings),
            accept_losses=context.accept_losses,
            may_shrink=context.from_frames,
            key=key,
        ).snapshot

    def announce(self, context: Context) -> None:
        data = context.settings.data
        if names := [path.name for path in list_skipped(data, Needs.of(context.settings))]:
            # A release has many tables that no study reads.
            level = logging.INFO if data.is_bulk else logging.WARNING
            log.log(level, "Skipped among the sources, as no table that this study reads: %s", ", ".join(names))

    def may_stand_in(self, context: Context, committed: Snapshot, *, busy: bool, is_wanted: bool) -> bool:
        data, manifest = context.settings.data, StoreManifest.from_json(committed.content)
        if not are_same_sources(data, committed.folder.root, manifest):
            return False
        if not busy and sources_have_changed(data, manifest):
            return False
        return super().may_stand_in(context, committed, busy=busy, is_wanted=is_wanted)


class Embed(Stage):
    """The nodes' texts, or the user's own vectors, to a vector for each node."""

    name, format = "embed", "vectors"

    def needs(self, context: Context) -> Iterable[Stage]:
        return [INGEST]

    def applies(self, context: Context) -> bool:
        if context.needs_vectors(context.settings.model.terms):
            return True
        if INGEST.name in context.states:
            refuse_embedding(context.settings.embedding, "no term reads the texts")
        return False

    def setting_inputs(self, context: Context) -> Digests:
        data = context.settings.data
        if data.vectors is None:
            return digest_settings("embedding", context.settings.embedding, "cache")
        return digest_settings("data", data.spelling_of("vectors")) | {"[data] ignore_case": digest(data.ignore_case)}

    def file_inputs(self, context: Context) -> Digests:
        if context.settings.data.vectors is not None:
            return digest_files(expand(context.settings.data.vectors, "vectors"))
        folder = Path(context.settings.embedding.model)
        return digest_files(sorted(path for path in folder.rglob("*.*") if path.is_file() and ".git" not in path.parts))

    def stage_inputs(self, context: Context) -> Digests:
        partitions, sample = context.store.partitions, context.settings.sample
        reach = [sample, [partition.digest for partition in partitions]] if self._embeds_some(context) else None
        return {"the nodes": digest([partition.parts["nodes"] for partition in partitions]), REACH_INPUT: digest(reach)}

    def _embeds_some(self, context: Context) -> bool:
        """Tell whether the study may leave some nodes out of all its risk sets, and needs no text of theirs."""
        sample = context.settings.sample
        is_narrow = sample.receiver_share < 1 or sample.classes or sample.end is not None
        data = context.settings.data
        return bool(is_narrow) and data.vectors is None and not data.is_hyper and context.has_built_in_terms

    def versions(self) -> list[int]:
        return [*super().versions(), *READER_VERSIONS.values()]

    def run(self, context: Context, folder: Folder, key: str) -> Snapshot:
        data = context.settings.data
        if data.vectors is None:
            from remscale.features.vectors.embedding import embed_texts

            nodes = None
            if self._embeds_some(context):
                nodes = context.reached_from() < context.settings.sample.receiver_share
            settings = context.settings.embedding
            return embed_texts(settings, context.store, folder.root, context.resources, nodes=nodes, key=key).snapshot
        from remscale.features.vectors.own import own_vectors

        return own_vectors(
            data.vectors,
            context.store,
            folder.root,
            context.resources,
            data=data,
            accept_losses=context.accept_losses,
            may_shrink=context.from_frames,
            key=key,
        ).snapshot


class Features(Stage):
    """The store and the vectors to shards."""

    name, format = "features", "shards"

    def needs(self, context: Context) -> Iterable[Stage]:
        return [INGEST, EMBED]

    def setting_inputs(self, context: Context) -> Digests:
        sample, model = context.settings.sample, context.model
        from_model = sample.draws_from_model(model.kind) and not context.is_prepared
        return digest_settings("sample", replace(sample, controls=sample.controls or 1)) | {
            "[model] terms": digest(context.statistics),
            "[model] cluster": digest(model.cluster_attributes),
            "[model] by": digest(model.by),
            "[model] breaks": digest(model.breaks),
            "[model] likelihood": digest("timing" if model.samples_times else "order"),
            PILOT_INPUT: digest(from_model and [model.terms, model.kind == "linear", sample.controls]),
        }

    def stage_inputs(self, context: Context) -> Digests:
        store, vectors = context.store, context.vectors
        return {
            "the store": digest([partition.digest for partition in store.partitions], store.manifest.prepared),
            "the vectors": digest(vectors.manifest.digests if vectors else None),
        }

    def runs_terms(self, context: Context) -> bool:
        return True

    def run(self, context: Context, folder: Folder, key: str) -> Snapshot:
        store, sample, statistics = context.store, context.settings.sample, context.statistics
        if context.is_prepared:
            from remscale.features.shards.prepared import shards_of_prepared

            return shards_of_prepared(store, sample, statistics, folder.root, key=key).snapshot
        from remscale.model.pilot.drawing import draw_shards

        return draw_shards(
            store, context.vectors, sample, context.model, folder.root, context.resources, key=key
        ).snapshot

    def may_stand_in(self, context: Context, committed: Snapshot, *, busy: bool, is_wanted: bool) -> bool:
        # Exported rows take their ids from the store, so they must match it even while another process writes.
        return super().may_stand_in(context, committed, busy=busy and not is_wanted, is_wanted=is_wanted)


INGEST, EMBED, FEATURES = Ingest(), Embed(), Features()
