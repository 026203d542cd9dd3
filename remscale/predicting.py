"""Predictions in the user's own ids: the likeliest receivers of some senders, and each receiver's expected events."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pyarrow as pa

from remscale.data_specs.durations import Time
from remscale.data_specs.errors import InputError
from remscale.features.arrays import Flags
from remscale.features.history.history import History
from remscale.features.opening import risk_set_of
from remscale.features.risk_sets.kinds import RiskSet, require_pairs
from remscale.features.terms import check_terms
from remscale.model.fit import Fit
from remscale.model.ranking.expected import expected_counts
from remscale.model.ranking.prediction import predict
from remscale.pipeline.readers.ids import define_ids
from remscale.pipeline.readers.patents.releases import classes_sql, split_symbols
from remscale.pipeline.readers.staged import Request
from remscale.pipeline.runtime.database import connect
from remscale.stages.building import EMBED
from remscale.stages.context import Context
from remscale.stages.workspace import Workspace

if TYPE_CHECKING:
    from remscale.features.vectors.mapped import Vectors


def top_receivers(
    fit: Fit,
    workspace: Workspace,
    sender: str | int | Iterable[str | int] | None,
    k: int,
    time: Time | None,
    text: str | None,
    vector: Sequence[float] | None,
    classes: Sequence[str],
) -> pd.DataFrame:
    """See ``Result.predict``."""
    settings = workspace.settings
    if (sender is None) == (text is None and vector is None and not classes):
        raise InputError("Give either a known sender, or the text, vector or classes of a new one.")
    is_list = isinstance(sender, Iterable) and not isinstance(sender, str)
    senders = [str(own) for own in (sender if is_list else [sender])]  # type: ignore[union-attr]
    if not senders:
        raise InputError("The list of senders is empty.")
    context = _network(workspace)
    vectors, given = context.vectors, None if vector is None else np.asarray(vector, float)
    if text is not None and vectors:
        if settings.data.vectors is not None:
            raise InputError("This study has its own vectors, so a text cannot be embedded alike. Give a vector.")
        from remscale.features.vectors.embedding import embed_like

        given = embed_like(vectors, settings.embedding, text).astype(float)
    if given is not None and vectors and given.shape != (vectors.width,):
        raise InputError(f"The vector has {given.size} numbers, and the study's have {vectors.width}.")
    names = [name.strip() for name in (classes.split(";") if isinstance(classes, str) else classes)]
    with TemporaryDirectory() as scratch, connect(Path(scratch), workspace.resources) as database:
        define_ids(database, settings.data)
        senders = database.value(
            "SELECT list_transform($ids, lambda raw: id_of(id_key(raw), tidy_id(raw)))", ids=senders
        )
        if settings.data.is_patents:
            # A full symbol is cut to the study's level; anything shorter is taken to be at that level.
            symbols = split_symbols("(SELECT '1' AS id, $code || '/' AS code)")
            sql = f"SELECT class FROM ({classes_sql(symbols, Request(settings.data))})"
            names = [database.value(sql, code=name) or name.upper() for name in names]
        store = context.store

        def embed(nodes: Flags) -> "Vectors":
            from remscale.features.vectors.embedding import embed_texts

            assert vectors
            alike = replace(settings.embedding, revision=vectors.manifest.language_model["revision"])
            return embed_texts(alike, store, Path(scratch) / "vectors", workspace.resources, nodes=nodes)

        ranked = predict(
            fit,
            store,
            vectors,
            settings.sample,
            context.statistics,
            senders=None if sender is None else senders,
            vector=given,
            classes=sorted(set(names)),
            time=None if time is None else store.clock.to_time(time),
            k=k,
            resources=workspace.resources,
            embed=embed,
        )
    return pd.DataFrame(ranked).drop(columns=[] if is_list else ["sender"])


def expected_events(fit: Fit, workspace: Workspace, terms: Sequence[str], *, by_year: bool) -> Iterator[pa.Table]:
    """Give what ``Result.expected`` does, a year at a time. A node that is never at risk has no row."""
    context, risk = open_risk_set(workspace)
    ids, terms = context.store.nodes("id").combine_chunks(), [terms] if isinstance(terms, str) else terms
    for year, observed, expected in expected_counts(fit, risk, context.statistics, terms, by_year=by_year):
        nodes = np.flatnonzero((observed > 0) | (expected > 0))
        when = {} if year is None else {"year": np.full(nodes.size, int(year))}
        yield pa.table({"receiver": ids.take(nodes), **when, "observed": observed[nodes], "expected": expected[nodes]})


def open_risk_set(workspace: Workspace) -> tuple[Context, RiskSet]:
    """Bring the study's network up to date, and give its risk set, with any plugins loaded."""
    context, sample = _network(workspace), workspace.settings.sample
    check_terms(context.statistics, sample.plugins)
    return context, risk_set_of(History.of(context.store, context.vectors, workspace.resources), sample)


def _network(workspace: Workspace) -> Context:
    if workspace.settings.data.format == "case-control":
        raise InputError("This needs a network, which case-control rows are not.")
    context = workspace.current(EMBED.name)
    require_pairs(context.store.manifest, "This")
    return context
