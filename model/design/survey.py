"""The first pass over the shards: the range of each input, what is missing, the clusters and a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.errors import InputError, Unidentified
from remscale.features.arrays import Floats, distinct
from remscale.model.design.effects import Linear
from remscale.model.groupings import Identities
from remscale.model.passes import read_inputs, real_members, take_readers
from remscale.pipeline.hashing import scramble
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.memory import Budget
from remscale.pipeline.runtime.progress import progress
from remscale.pipeline.storage.shards import RowGroup, Shards

SAMPLE_EVENTS = 50_000  # some 400 values for each knot
MAX_CLUSTERS = 2**18  # more are merged at random, which leaves them independent


@dataclass(frozen=True, slots=True)
class Extent:
    """What one input does over all events."""

    low: float  # NaN if it is always missing
    high: float
    missing_cases: int
    missing_controls: int
    control_above: bool  # some control exceeds its case
    control_below: bool
    partly_missing: bool  # some risk set has it for some members only
    codes: frozenset[float]  # categorical: the levels that occur,
    chosen: frozenset[float]  # those of a case that had another level to compete with,
    passed_over: frozenset[float]  # and those of a control whose case had another

    @property
    def varies(self) -> bool:
        """Whether it differs within any risk set."""
        return self.control_above or self.control_below or self.partly_missing

    def merge(self, other: "Extent") -> "Extent":
        return Extent(
            np.fmin(self.low, other.low),
            np.fmax(self.high, other.high),
            self.missing_cases + other.missing_cases,
            self.missing_controls + other.missing_controls,
            self.control_above or other.control_above,
            self.control_below or other.control_below,
            self.partly_missing or other.partly_missing,
            self.codes | other.codes,
            self.chosen | other.chosen,
            self.passed_over | other.passed_over,
        )


@dataclass(frozen=True, slots=True)
class Survey:
    """What a design is made from. None of it depends on how the events are split into shards."""

    extents: dict[str, Extent]
    sample: dict[str, Floats]  # (2, events): the case and the first control, of events chosen by their id
    n_controls: int
    clusters: NDArray[np.int64] | None  # ascending; None if there are more than MAX_CLUSTERS
    identities: Identities  # of the sample's cases

    @property
    def cases(self) -> dict[str, Floats]:
        """The sample's cases."""
        return {name: values[0] for name, values in self.sample.items()}

    @property
    def controls(self) -> dict[str, Floats]:
        """The sample's controls."""
        return {name: values[1] for name, values in self.sample.items()}

    def gap_variance(self, effect: Linear) -> Floats:
        """Give, for each of an effect's columns, the mean square of its difference between a case and a control."""
        return np.square(np.diff(effect.columns(self.sample), axis=1)).mean(axis=(1, 2))


def take_survey(shards: Shards, inputs: Sequence[str], resources: Resources) -> Survey:
    """Read all events once. Where the shards have a reference, whatever describes the controls comes from that."""
    survey = _read(shards, inputs, resources)
    if not (reference := shards.reference):
        return survey
    at_risk, extents = _read(reference, inputs, resources), {}
    for name, own in survey.extents.items():
        both = own.merge(uniform := at_risk.extents[name])
        extents[name] = replace(own, low=both.low, high=both.high, missing_controls=uniform.missing_controls)
    return replace(survey, extents=extents, sample=at_risk.sample, n_controls=at_risk.n_controls)


def _read(shards: Shards, inputs: Sequence[str], resources: Resources) -> Survey:
    if not shards.n_events or shards.members < 2:
        raise InputError("The shards hold no event with a control. Widen the study's period or filters.")
    categorical = {column.name for column in shards.columns if column.levels is not None}
    threshold = np.uint64(min(2**64 - 1, 2**64 * SAMPLE_EVENTS // shards.n_events))

    def look(group: RowGroup) -> tuple[dict[str, Extent], dict[str, Floats], int, NDArray[np.int64], Identities]:
        arrays = read_inputs(shards, group, inputs, ["event", "cluster", "n_members"])
        n_members, cluster = arrays["n_members"], arrays["cluster"]
        sender, receiver = (shards.read_cases(group, end) for end in ("sender", "receiver"))
        chosen = np.flatnonzero((scramble(arrays["event"]) <= threshold) & (n_members > 1))
        return (
            {name: _measure(name, arrays[name], n_members, name in categorical) for name in inputs},
            {name: arrays[name][:2, chosen].astype(np.float64) for name in inputs},
            int(n_members.sum(dtype=np.int64)) - group.n_events,
            cluster[np.r_[True, cluster[1:] != cluster[:-1]]],
            Identities(sender[chosen], receiver[chosen], cluster[chosen]),
        )

    extents: dict[str, Extent] = {}
    samples, cases, n_controls = [], [], 0
    clusters: NDArray[np.int64] | None = np.zeros(0, np.int64)
    with progress("Surveying", len(shards.groups)) as advance:
        for found, sample, controls, seen, identities in take_readers(shards, len(inputs), Budget(resources)).stream(
            look, shards.groups
        ):
            extents = {name: extents[name].merge(new) if extents else new for name, new in found.items()}
            samples.append(sample)
            cases.append(identities)
            n_controls += controls
            if clusters is not None:
                merged = distinct(np.concatenate([clusters, seen]))
                clusters = merged if len(merged) <= MAX_CLUSTERS else None
            advance(1)
    if not n_controls:
        raise Unidentified("No event has a control: every risk set holds its case alone. Check the entry times.")
    sample = {name: np.concatenate([part[name] for part in samples], axis=1) for name in inputs}
    return Survey(
        extents, sample, n_controls, clusters, Identities._make(map(np.concatenate, zip(*cases, strict=True)))
    )


def _measure(name: str, values: NDArray[Any], n_members: NDArray[np.int16], categorical: bool) -> Extent:
    low, high = float(values.min()), float(values.max())
    cases = controls = 0
    partly = False
    if np.isnan(low):
        missing = np.isnan(values)
        low, high = float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
        cases = int(np.count_nonzero(missing[0]))
        controls = int(np.count_nonzero(missing & real_members(n_members, len(values)))) - cases
        partly = bool((missing[1:] != missing[0]).any())
    if max(abs(low), abs(high)) > 1e30:
        raise InputError(f"Term {name!r} has infinite or huge values. Rescale them, or mark them as missing.")
    groups = [values[:0]] * 3
    if categorical:
        differs = values[1:] != values[0]
        groups = [values, values[0][differs.any(axis=0)], values[1:][differs]]
    codes = (frozenset(np.unique(own[~np.isnan(own)]).tolist()) for own in groups)
    above, below = bool((values[1:] > values[0]).any()), bool((values[1:] < values[0]).any())
    return Extent(low, high, cases, controls, above, below, partly, *codes)
