"""Put a user's sender, text and classes into the store's terms, and rank receivers."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from remscale.data_specs.errors import InputError
from remscale.data_specs.settings.sample import Time
from remscale.model.fit import Fit
from remscale.model.ranking.prediction import predict
from remscale.pipeline.readers.ids import define_ids
from remscale.pipeline.readers.patents.releases import classes_sql, split_symbols
from remscale.pipeline.readers.staged import Request
from remscale.pipeline.runtime.database import connect
from remscale.stages.building import EMBED
from remscale.stages.workspace import Workspace


def top_receivers(
    fit: Fit,
    workspace: Workspace,
    sender: str | int | None,
    k: int,
    time: Time | None,
    text: str | None,
    vector: Sequence[float] | None,
    classes: Sequence[str],
) -> pd.DataFrame:
    """Give the columns ``rank, receiver, score``."""
    settings = workspace.settings
    if settings.data.format == "case-control":
        raise InputError("Ranking receivers needs a network, which case-control rows are not.")
    if (sender is None) == (text is None and vector is None and not classes):
        raise InputError("Give either a known sender, or the text, vector or classes of a new one.")
    context = workspace.current(EMBED.name)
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
        if sender is not None:
            sender = database.value("SELECT id_of(id_key($raw), tidy_id($raw))", raw=str(sender))
        if settings.data.is_patents:
            # A full symbol is cut to the study's level; anything shorter is taken to be at that level.
            symbols = split_symbols("(SELECT '1' AS id, $code || '/' AS code)")
            sql = f"SELECT class FROM ({classes_sql(symbols, Request(settings.data))})"
            names = [database.value(sql, code=name) or name.upper() for name in names]
    store = context.store
    ranked = predict(
        fit,
        store,
        vectors,
        settings.sample,
        context.statistics,
        sender=None if sender is None else str(sender),
        vector=given,
        classes=sorted(set(names)),
        time=None if time is None else store.clock.to_time(time),
        k=k,
        resources=workspace.resources,
    )
    return pd.DataFrame(ranked)
