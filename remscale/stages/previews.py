"""The fits that come first where embedding is slow: one without the texts, and then some on shares of the receivers."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from remscale.data_specs.settings.study import Embedding, Settings
from remscale.stages.building import EMBED
from remscale.stages.context import Context, spell_share

FIRST_TEXTS = 50_000  # embedded before the first fit of all terms: about 20 minutes on two cores


class Preview(NamedTuple):
    """A study that shares the store of the one that it comes before."""

    folder: str
    settings: Settings
    title: str


def plan_previews(context: Context) -> Iterator[Preview]:
    """List the previews of a study that has been ingested. There are none unless embedding is still to do on a CPU."""
    settings, all_terms = context.settings, context.model.terms
    if settings.data.vectors is not None or EMBED.has_run(context) or context.resources.scheduler:
        return
    import torch

    terms = tuple(term for term in all_terms if not context.needs_vectors([term]))
    if torch.cuda.is_available() or len(terms) == len(all_terms):
        return
    if terms:
        yield Preview(
            "without-text",
            replace(settings, model=replace(settings.model, terms=terms), embedding=Embedding()),
            f"Preliminary: the {len(terms)} effects that need no text, not adjusted for text similarity",
        )
    for share in _early_shares(context) if context.has_built_in_terms and not settings.data.is_hyper else ():
        yield Preview(
            "early",
            replace(settings, sample=replace(settings.sample, receiver_share=share)),
            f"Preliminary: all {len(all_terms)} effects, from the events of {spell_share(share)} of the receivers",
        )


def _early_shares(context: Context) -> list[float]:
    """Halve the study's share until few enough of its texts are new to the cache, and list those shares, ascending."""
    from remscale.features.vectors.embedding import are_cached

    keys, shares = context.store.nodes("text_key"), [context.settings.sample.receiver_share]
    needed_from = context.reached_from()[keys.is_valid().to_numpy() & ~are_cached(context.settings.embedding, keys)]
    if (needed_from == 0).sum() > FIRST_TEXTS:  # senders that every share needs
        return []
    while (needed_from < shares[-1]).sum() > FIRST_TEXTS:
        shares.append(shares[-1] / 2)
    return shares[:0:-1]
