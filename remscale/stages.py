"""The work of each stage. Each imports its libraries only when it runs."""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from remscale.data_specs.effects import statistics_of
from remscale.data_specs.model import EXACT_KINDS, Model
from remscale.data_specs.study import Settings
from remscale.freshness import ACCOUNTS, FOLDERS, States, model_of, notes_on_data
from remscale.pipeline.folder import Folder, Snapshot, digest
from remscale.pipeline.resources import Resources

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors
    from remscale.pipeline.network import Network
    from remscale.pipeline.shards import Shards

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Context:
    """What a stage works with. ``states`` holds the earlier stages, up to date."""

    settings: Settings
    resources: Resources
    states: States
    title: str | None = None  # of the figure; None: no figure is drawn
    accept_losses: bool = False
    warm_start: bool = False
    from_frames: bool = False  # the sources were data frames, which cannot have been cut off

    @property
    def model(self) -> Model:
        return model_of(self.settings, self.states["ingest"])

    @property
    def statistics(self) -> tuple[str, ...]:
        return statistics_of(self.model.terms)

    @property
    def network(self) -> "Network":
        from remscale.pipeline.network import Network

        return Network(self.states["ingest"])

    @property
    def vectors(self) -> "Vectors | None":
        from remscale.features.vectors.mapped import Vectors

        return Vectors(self.states["embed"]) if "embed" in self.states else None

    @property
    def shards(self) -> "Shards":
        from remscale.pipeline.shards import Shards

        return Shards(self.states["features"])


def ingest(context: Context, folder: Folder, key: str) -> Snapshot:
    from remscale.pipeline.capacity import check_ingest
    from remscale.pipeline.ingest import ingest

    settings = context.settings
    check_ingest(settings, folder, context.resources)
    return ingest(
        settings.data,
        folder.root,
        context.resources,
        partition_events=settings.run.partition_events,
        categories=bool(settings.sample.categories),
        accept_losses=context.accept_losses,
        may_shrink=context.from_frames,
        key=key,
    ).snapshot


def embed(context: Context, folder: Folder, key: str) -> Snapshot:
    data = context.settings.data
    if data.vectors is not None:
        from remscale.features.vectors.own import own_vectors

        return own_vectors(
            data.vectors,
            context.network,
            folder.root,
            context.resources,
            data=data,
            accept_losses=context.accept_losses,
            may_shrink=context.from_frames,
            key=key,
        ).snapshot
    from remscale.features.vectors.embedding import embed_texts

    return embed_texts(context.settings.embedding, context.network, folder.root, context.resources, key=key).snapshot


def features(context: Context, folder: Folder, key: str) -> Snapshot:
    network, vectors, sample = context.network, context.vectors, context.settings.sample
    if context.settings.data.format == "case-control":
        from remscale.features.prepared import shards_of_prepared

        return shards_of_prepared(network, sample, context.statistics, folder.root, key=key).snapshot
    from remscale.features.build import build_shards
    from remscale.pipeline.capacity import check_features

    cells = network.n_events * sample.sender_share * (sample.controls + 1) * (len(context.statistics) + 1)
    whole = (
        sample.start is None
        and sample.end is None
        and not (sample.classes or sample.sender_classes or sample.categories)
    )
    check_features(network.n_nodes, vectors.width if vectors else 0, cells if whole else 0, folder, context.resources)
    return build_shards(network, vectors, sample, context.statistics, folder.root, context.resources, key=key).snapshot


def fit(context: Context, folder: Folder, key: str) -> Snapshot:
    from remscale.result import Result, load_fit

    model, store, previous = context.model, context.states["ingest"].content, folder.open()
    exact = model.kind in EXACT_KINDS

    def write_fit(path: Path) -> None:
        if exact:
            from remscale.model.exact.fitting import fit_exact

            fit_exact(context.network, context.vectors, context.settings.sample, model, context.resources).save(path)
            return
        from remscale.model.sampled import SampledFit, fit_sampled

        earlier = load_fit(previous.path(previous.content["fit"])) if previous and context.warm_start else None
        fit_sampled(
            context.shards,
            model,
            context.resources,
            warm_start=earlier if isinstance(earlier, SampledFit) else None,
            checkpoint=folder.root / "checkpoint.npz",
        ).save(path)

    recipe = digest({name: value for name, value in json.loads(key).items() if name not in ACCOUNTS})
    parts = [folder.write(f"fit-{recipe}.npz", write_fit)]
    result = Result(load_fit(folder.path(parts[0].name)), {})
    accounts: dict[str, Any] = {name: store[name] for name in ("set_aside", "nodes_set_aside")}
    accounts["nodes"] = context.network.n_nodes or None
    accounts["data_notes"] = notes_on_data(context.settings, context.states["ingest"])
    if not exact:
        accounts["history_only"] = context.shards.history_only
    content = {"fit": parts[0].name, "summary": Result(result.model, accounts).summary(), "published": {}}
    if context.title is not None:
        parts.append(
            folder.write(
                f"figure-{digest(recipe, context.title)}.png",
                lambda path: result.draw(path, "png", context.title),
            )
        )
        content["published"] = {"effects.png": parts[1].name}
    return folder.commit(key, content, parts)


def evaluate(context: Context, folder: Folder, key: str) -> Snapshot:
    from remscale.figures import save_figure
    from remscale.model.evaluation.holdout import evaluate
    from remscale.model.evaluation.result import Evaluation

    settings = context.settings

    def write(path: Path) -> None:
        arguments = (settings.sample, context.model, settings.evaluate, folder.scratch, context.resources)
        evaluate(context.network, context.vectors, *arguments).save(path)

    part = folder.write(f"{FOLDERS['evaluate']}-{digest(key)}.npz", write)
    evaluation = Evaluation.load(folder.path(part.name))
    figure = folder.write(f"figure-{digest(key)}.png", lambda path: save_figure(evaluation.figure(), path, "png"))
    content = {
        "evaluation": part.name,
        "summary": evaluation.summary(),
        "published": {"recall.png": figure.name},
    }
    return folder.commit(key, content, [part, figure])


def report(context: Context, folder: Folder, key: str) -> Snapshot:
    from remscale.report import write_report

    return write_report(context, folder, key)


WORK = {
    "ingest": ingest,
    "embed": embed,
    "features": features,
    "fit": fit,
    "evaluate": evaluate,
    "report": report,
}
