"""The further tables of a full world: people, places, fields, filing dates and pre-grant publications."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remscale.features.arrays import Ints, Values
from remscale.features.synth.people import COUNTRIES
from remscale.features.synth.release import Release
from remscale.features.synth.world import FIRST_DAY, FIRST_PUBLICATION_WEEK, N_TOPICS, World

_SECTORS = ("Electrical engineering", "Instruments", "Chemistry", "Mechanical engineering", "Other fields")
_REPUBLISHED = 5_000_000  # added to a publication's number
_ABANDONED = 2003 * 10**7  # added to the number of an old patent, for an application that was never granted


def _named(prefix: Any, numbers: Values) -> pa.Array:
    """Spell ids, with an empty cell for -1."""
    return pc.if_else(numbers >= 0, pc.binary_join_element_wise(prefix, pa.array(numbers).cast(pa.string()), ""), "")


class FullRelease(Release):
    """Some citations of a published patent name its publication. All do, until it is granted."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        assert world.people
        self._people, self._is_published = world.people, world.entry < world.week
        days = (FIRST_DAY + 7 * world.entry.astype(int)).astype("datetime64[D]")
        years = days.astype("datetime64[Y]").astype(int) + 1970
        self._publication = years * 10**7 + np.arange(years.size) % 1_999_999 + 1

    def tables(self) -> dict[str, Callable[[slice], pa.Table]]:
        return super().tables() | {
            "g_us_application_citation": self.publication_citations,
            "pg_granted_pgpubs_crosswalk": self.crosswalk,
            "pg_published_application": self.publications,
            "g_application": self.applications,
            "g_assignee_disambiguated": self.assignees,
            "g_inventor_disambiguated": self.inventors,
            "g_location_disambiguated": self.locations,
            "g_wipo_technology": self.fields,
        }

    def citations(self, run: slice) -> pa.Table:
        _, dice, as_publication = self._cited(run)
        return super().citations(run).filter(~as_publication | (dice % 25 == 0))

    def publication_citations(self, run: slice) -> pa.Table:
        cited, dice, as_publication = self._cited(run)
        table, cited = super().citations(run).filter(as_publication), cited[as_publication]
        number = _named("", np.where(cited < 0, _ABANDONED - cited.astype(np.int64), self._publication[cited.clip(0)]))
        number = pc.if_else(dice[as_publication] % 7 == 0, pc.utf8_replace_slice(number, 4, 4, "/"), number)
        return table.set_column(2, "citation_document_number", number)

    def crosswalk(self, run: slice) -> pa.Table:
        patent, number, _ = self._published(run)
        return pa.table(
            {
                "pgpub_id": _named("", number),
                "patent_id": pc.if_else(patent >= 0, self.ids.take(patent.clip(0)), ""),
                "application_id": _named("", patent),
                "current_pgpub_id_flag": pc.if_else(number % 10**7 < _REPUBLISHED, "TRUE", "FALSE"),
                "current_patent_id_flag": pc.if_else(patent >= 0, "TRUE", ""),
            }
        )

    def publications(self, run: slice) -> pa.Table:
        patent, number, week = self._published(run)
        return pa.table(
            {
                "pgpub_id": _named("", number),
                "application_id": _named("", patent),
                "filing_date": self.dates.take(self.world.filed[patent]),
                "patent_type": pa.repeat("utility", patent.size),
                "published_date": self.dates.take(week),
            }
        )

    def applications(self, run: slice) -> pa.Table:
        dice = self._dice[run]
        table = pa.table(
            {
                "application_id": _named("", np.arange(run.start, run.stop)),
                "patent_id": self.ids[run],
                "filing_date": pc.if_else(dice % 1009 == 0, "1074-08-14", self.dates.take(self.world.filed[run])),
            }
        )
        return table.filter(dice % 1013 > 0)

    def assignees(self, run: slice) -> pa.Table:
        patent, sequence = np.nonzero(self._people.assignees[run] >= 0)
        firm = self._people.assignees[run][patent, sequence]
        return pa.table(
            {
                "patent_id": self.ids[run].take(patent),
                "assignee_sequence": sequence,
                "assignee_id": _named("0c1f5a52-7be0-4d3c-9a41-", firm),
                "disambig_assignee_organization": _named("Firm ", firm),
                "assignee_type": np.where(firm % 11 == 10, 6, 2 + firm % 2),
                "location_id": pa.repeat("", firm.size),
            }
        )

    def inventors(self, run: slice) -> pa.Table:
        patent, sequence = np.nonzero(self._people.inventors[run] >= 0)
        inventor, home = (own[run][patent, sequence] for own in (self._people.inventors, self._people.homes))
        return pa.table(
            {
                "patent_id": self.ids[run].take(patent),
                "inventor_sequence": sequence,
                "inventor_id": _named(pc.if_else(inventor % 50 == 0, "fl:j_ln:m&uuml;ller-", "fl:j_ln:roe-"), inventor),
                "location_id": _named("place-", home),
            }
        )

    def locations(self, run: slice) -> pa.Table:
        people = self._people
        places = np.arange(people.country.size if run.start == 0 else 0)
        countries = [COUNTRIES[number] for number in people.country[places]]
        states = [own[2][k] if k >= 0 else "" for own, k in zip(countries, people.state[places], strict=True)]
        return pa.table(
            {
                "location_id": _named("place-", places),
                "disambig_state": pa.array(states, pa.string()),
                "disambig_country": pa.array([own[0] for own in countries], pa.string()),
                "latitude": people.degrees[places, 0],
                "longitude": people.degrees[places, 1],
            }
        )

    def fields(self, run: slice) -> pa.Table:
        topic = self.world.topic[run].astype(int)
        return pa.table(
            {
                "patent_id": self.ids[run],
                "wipo_field_sequence": np.zeros_like(topic),
                "wipo_field_id": topic + 1,
                "wipo_sector_title": pa.array(_SECTORS).take(topic * len(_SECTORS) // N_TOPICS),
                "wipo_field_title": _named("Field ", topic + 1),
            }
        )

    def _cited(self, run: slice) -> tuple[Values, Ints, Values]:
        """Give what each row cites, a random number, and whether it names a publication."""
        world, offsets = self.world, self.world.offsets[run.start : run.stop + 1]
        rows, sender = slice(offsets[0], offsets[-1]), np.repeat(np.arange(run.start, run.stop), np.diff(offsets))
        cited, week = world.cited[rows], world.week[sender]
        target, dice = cited.clip(0), (self._dice[sender] >> 4) + np.abs(cited)
        inside = self._is_published[target] & ((world.week[target] >= week) | (dice % 3 == 0))
        outside = (cited % 2 == 0) & (week > FIRST_PUBLICATION_WEEK + 150)
        # An abandoned application is never also listed as a patent.
        return cited, np.where(cited < 0, 1, dice), np.where(cited < 0, outside, inside) & (world.flaw[rows] == 0)

    def _published(self, run: slice) -> tuple[Ints, Ints, Values]:
        """Give the patent, the number and the week of each publication. Some are later copies, or became no patent."""
        patent = run.start + np.flatnonzero(self._is_published[run])
        again, abandoned = patent[self._dice[patent] % 31 == 0], patent[self._dice[patent] % 37 == 0]
        number, world = self._publication, self.world
        return (
            np.r_[patent, again, np.full(abandoned.size, -1)],
            np.r_[number[patent], number[again] + _REPUBLISHED, number[abandoned] + _REPUBLISHED + 2_000_000],
            np.r_[world.entry[patent], world.week[again] - 1, world.entry[abandoned]],
        )
