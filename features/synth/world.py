"""A synthetic patent system whose citations follow known effects exactly."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats
from remscale.features.synth.people import (
    EXAMINER_SLOPE,
    PLANTED_SLOPES,
    POLICY_EFFECT,
    POLICY_WEEK,
    People,
    draw_people,
)
from remscale.pipeline.runtime.progress import progress

PLANTED: dict[str, Callable[[Floats], Floats]] = {
    "receiver_year": lambda year: 0.6 * np.exp(-(((year - 2000) / 8) ** 2)),
    "receiver_age": lambda days: 0.8 * np.log(days / 365.25 + 0.5) - 0.8 * (days / 365.25) / 5.5,
    "receiver_references": lambda count: 0.7 * np.tanh(count / 20),
    # As strong as in the DREAM paper's sample, where one uniform control gives a log-loss of 0.04.
    "text_similarity": lambda cosine: 6.5 / (1 + np.exp(-(cosine - 0.45) / 0.11)),
    "class_jaccard": lambda share: 2.0 * (1 - (1 - share) ** 2),
    "receiver_indegree": lambda count: 5.5 * np.tanh(np.log1p(count) / 5),
    "time_since_received": lambda days: np.exp(-days / 700) - 1,
}

FIRST_DAY, N_WEEKS = 2196, 2557  # Tuesdays from 1976-01-06 to 2024-12-31, in days since 1970
N_TOPICS, N_STYLES = 24, 8
TOPIC_SHARE = 0.45  # a cosine is this, if the topics agree, plus the rest times the cosine of the styles
UTILITY, DESIGN, WITHDRAWN = range(3)
FIRST_PUBLICATION_WEEK, FIRST_CATEGORY_WEEK = 1315, 1356  # March 2001 and January 2002
_WEEKS_TO_PUBLICATION = 78


@dataclass(frozen=True, slots=True)
class World:
    """Patents in order of grant. Patent i lists ``cited[offsets[i]:offsets[i + 1]]``."""

    seed: int
    week: NDArray[np.int16]
    status: NDArray[np.int8]
    topic: NDArray[np.int8]
    style: NDArray[np.float32]  # (patents, N_STYLES), of unit length
    classes: NDArray[np.int8]  # three bits: which of its topic's classes a patent has
    offsets: NDArray[np.int64]
    cited: NDArray[np.int32]  # a patent's position, or minus the number of one from before 1976
    flaw: NDArray[np.int8]  # 0, or how the row is misprinted; see synth_kernels
    dice: NDArray[np.int64]  # a random number for each patent, from which its dirt and its categories follow
    entry: NDArray[np.int16]  # the week of publication, or else of grant
    filed: NDArray[np.int16]
    people: People | None


def random(seed: int, *purpose: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=purpose))


def draw_world(
    n_citations: int,
    seed: int,
    n_patents: int | None = None,
    quality: float = 0.0,
    *,
    full: bool = False,
    clock: str = "grant",
    local: bool = True,
) -> World:
    """Draw exactly ``n_citations`` rows of citations, by default among 0.08 times as many patents.

    ``quality`` is the standard deviation of a hidden effect of each patent on the log rate at which it is cited.
    A ``full`` world has publications, people and places, and the effects of ``people.py``. Without ``local`` it lacks
    those on pairs, which make drawing some twenty times as slow. Patents cite at the date that ``clock`` names.
    """
    from remscale.features.grouping import group_by
    from remscale.features.synth import kernels as synth_kernels

    n = n_patents or n_citations * 2 // 25
    if not (500 <= n_citations <= 10**9 and 40 <= n <= 5 * 10**7 and seed >= 0):
        raise InputError("synth needs 500 to 1e9 citations, 40 to 5e7 patents, and a seed that is not negative.")
    if not 0 <= quality <= 3:
        raise InputError(f"quality = {quality}: choose a standard deviation from 0 to 3.")
    rng = random(seed, 0)
    growth = np.exp(1.7 * np.arange(N_WEEKS) / N_WEEKS)
    week = np.repeat(np.arange(N_WEEKS, dtype=np.int16), rng.multinomial(n, growth / growth.sum()))
    status = rng.choice(3, n, p=[0.959, 0.04, 0.001]).astype(np.int8)
    sizes = 1 / np.arange(4, N_TOPICS + 4)
    topic = rng.choice(N_TOPICS, n, p=sizes / sizes.sum()).astype(np.int8)
    style = rng.standard_normal((n, N_STYLES), np.float32)
    style /= np.linalg.norm(style, axis=1, keepdims=True)
    classes = rng.choice(np.arange(1, 8), n, p=[0.3, 0.2, 0.14, 0.15, 0.09, 0.07, 0.05]).astype(np.int8)
    appetite = rng.lognormal(0, 0.95, n) * growth[week] ** 0.7 * np.where(status == DESIGN, 0.6, 1)
    offsets = np.concatenate([[0], np.cumsum(rng.multinomial(n_citations, appetite / appetite.sum()))])
    dice, people = random(seed, 1).integers(0, 2**31, n), draw_people(n, random(seed, 3)) if full else None
    filed = np.maximum(week - random(seed, 4).integers(50, 260, n), 0).astype(np.int16)
    published = filed + _WEEKS_TO_PUBLICATION
    is_published = full & (status == UTILITY) & (dice % 10 > 0) & (published >= FIRST_PUBLICATION_WEEK)
    entry = np.where(is_published, np.minimum(published, week), week)
    world = World(
        seed,
        week,
        status,
        topic,
        style,
        classes,
        offsets,
        np.empty(n_citations, np.int32),
        np.zeros(n_citations, np.int8),
        dice,
        entry,
        filed,
        people,
    )

    def rate(term: str, values: Any) -> NDArray[np.float32]:
        return np.exp(PLANTED[term](np.asarray(values, float))).astype(np.float32)

    days = 7 * np.arange(N_WEEKS)
    years = (FIRST_DAY + days).astype("datetime64[D]").astype("datetime64[Y]").astype(int) + 1970
    bits = np.arange(8)
    jaccard = np.bitwise_count(bits[:, None] & bits) / np.maximum(1, np.bitwise_count(bits[:, None] | bits))
    rates = (
        rate("receiver_year", years),
        rate("receiver_age", days),
        rate("receiver_references", np.arange(2**12)),
        rate("receiver_indegree", np.arange(2**20)),
        rate("time_since_received", days),
        rate("text_similarity", np.linspace(-1, 1, 4001)),
        rate("class_jaccard", jaccard.ravel()) * np.exp(np.outer([0, full * EXAMINER_SLOPE], jaccard), dtype="f4"),
    )
    # Patents are laid out by topic, so that a topic's risk set is a run of places.
    patent = np.lexsort((entry, topic)).astype(np.int32)
    place = np.empty_like(patent)
    place[patent] = np.arange(n)
    topic_start = np.searchsorted(topic[patent], np.arange(N_TOPICS))
    profile = np.column_stack([style, classes])[patent].astype(np.float32)
    state = np.zeros(n, [("rate", "f4"), ("entry", "i2"), ("last", "i2")])
    counts, entered = np.zeros((2, n), np.int32), np.zeros(N_TOPICS, np.int64)
    appeal = random(seed, 2).lognormal(0, quality, n).astype(np.float32)
    layout = (patent, place, topic_start, entered, profile, appeal)
    links = people.profiles() if people and local else (np.zeros((0, 7), np.int32), np.zeros((0, 3)))
    slopes = np.array(list(PLANTED_SLOPES.values()))
    citing, entering = (
        group_by(own.astype(np.int32), N_WEEKS) for own in (filed if clock == "filing" else week, entry)
    )
    with progress("Drawing citations", n_citations) as advance:
        for now in range(N_WEEKS):
            if people and now == POLICY_WEEK:
                for rates_so_far in (appeal, state["rate"]):
                    rates_so_far[people.treated[patent]] *= np.exp(POLICY_EFFECT)
            senders, newcomers = (order[bounds[now] : bounds[now + 1]] for bounds, order in (citing, entering))
            if senders.size or newcomers.size:
                n_granted = int(week.searchsorted(np.int16(now)))
                synth_kernels.cite(
                    now, senders, newcomers, n_granted, seed, TOPIC_SHARE, status, topic, entry,
                    offsets, world.cited, world.flaw, layout, state, counts, rates,
                    dice, week, FIRST_CATEGORY_WEEK, *links, slopes,
                )  # fmt: skip
                advance(int((offsets[senders + 1] - offsets[senders]).sum()))
    return world
