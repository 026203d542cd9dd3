"""What a study needs of the bulk files, beyond their citations. Nothing else is read or downloaded."""

from collections.abc import Iterator
from dataclasses import dataclass

from remscale.data_specs import openalex
from remscale.data_specs.formula import canonical, matched_on, parse_call, statistics_of
from remscale.data_specs.patents import RELEASES, TOPICS, PatentTable
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.study import Settings

_TOPICS: dict[str, dict[str, tuple[str, ...]]] = {"patentsview": TOPICS, "openalex": {"authors": openalex.ATTRIBUTES}}
_READ_BY = {
    "same_assignee": "assignees",
    "shared_inventor": "inventors",
    "same_country": "country",
    "same_state": "state",
    "distance_km": "latitude",
}


@dataclass(frozen=True, slots=True)
class Needs:
    """By default, nothing."""

    categories: bool = False  # of citations
    topics: tuple[str, ...] = ()  # of attributes, ascending

    @classmethod
    def of(cls, settings: Settings) -> "Needs":
        sample, model = settings.sample, settings.model
        calls = [call for name in statistics_of(model.terms) for call in parse_call(name).cores]
        options = {key for call in calls for key, _ in call.options}
        named = set(_attributes_named(settings)) | ({"inventors", "authors"} if settings.data.is_hyper else set())
        offered = _TOPICS.get(settings.data.format, {})
        return cls(
            bool(sample.categories) or "category" in (*options, model.by),
            tuple(sorted(topic for topic, attributes in offered.items() if named.intersection(attributes))),
        )

    def tables(self, data: Data) -> dict[PatentTable, bool]:
        """List the tables of a release that are read if they are there, and whether each must be."""
        # A study's own table of nodes may supply the attributes.
        topics = dict.fromkeys(self.topics, data.nodes is None)
        if data.clock == "filing":
            topics["filings"] = True
        if data.publications is not False:
            topics["publications"] = bool(data.publications)
        return {
            table: table.required or any(map(topics.get, table.topics))
            for table in RELEASES[data.format]
            if table.scheme in (None, data.class_scheme)
            and not (table.abstracts and data.vectors is not None)
            and (not table.topics or topics.keys() & table.topics)
        }


NO_NEEDS = Needs()


def _attributes_named(settings: Settings) -> Iterator[str]:
    sample, model = settings.sample, settings.model
    for statistic in (*statistics_of(model.terms), *sample.exclude, model.by or ""):
        for call in parse_call(statistic).cores:
            yield from map(canonical, call.arguments or [_READ_BY.get(call.name, "")])
    yield from (matched_on(entry)[1] for entry in sample.match)
    yield from map(canonical, model.cluster_attributes)
