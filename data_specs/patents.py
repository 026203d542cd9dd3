"""What the US patent sources hold, and what is fitted to them by default."""

from dataclasses import dataclass
from typing import Literal

PATENT_FORMATS = ("patentsview", "fastpat", "nber", "uspto-xml")
PATENT_TERMS = (
    "receiver_year",
    "receiver_age",
    "receiver_references",
    "text_similarity",
    "class_jaccard",
    "receiver_indegree",
    "time_since_received",
)

PatentType = Literal[
    "utility",
    "design",
    "plant",
    "reissue",
    "statutory invention registration",
    "defensive publication",
    "tvpp",
]

# The letters before a patent's number, and its type. A prefix's position here is part of the patent's key,
# and so of the store format: add new ones at the end, up to twenty.
SERIES = {
    "": "utility",
    "D": "design",
    "PP": "plant",
    "RE": "reissue",
    "H": "statutory invention registration",
    "T": "defensive publication",
    "X": "utility",
    "RX": "reissue",
    "AI": "utility",
    "RD": "reissue",
}

FIRST_PUBLICATION = 2 * 10**10  # a pre-grant publication's key is its number, which starts with its year

# The attributes that PatentsView's tables of people and places give, by topic. A topic is read only if one is named.
TOPICS = {
    "assignees": ("assignees", "assignee", "assignee_type"),
    "inventors": ("inventors",),
    "places": ("country", "state", "latitude", "longitude"),
    "fields": ("fields", "field", "sector"),
}

CLASS_LEVELS = {"section": 1, "class": 3, "subclass": 4, "group": 8}  # characters kept of G06F16


@dataclass(frozen=True, slots=True)
class PatentTable:
    """One file of a release."""

    reader: str
    stems: tuple[str, ...]  # file names less their suffixes; the current one first
    required: bool = False
    scheme: str | None = None  # read only for this class scheme
    abstracts: bool = False  # not read by a study that has its own vectors
    topics: tuple[str, ...] = ()  # read only by a study that needs one of these
    product: str = "PVGPATDIS"  # of the USPTO's portal


RELEASES = {
    "patentsview": (
        PatentTable("patentsview-patents", ("g_patent", "patent"), required=True),
        PatentTable("patentsview-citations", ("g_us_patent_citation", "uspatentcitation"), required=True),
        PatentTable("patentsview-abstracts", ("g_patent_abstract",), abstracts=True),
        PatentTable("patentsview-ipc", ("g_ipc_at_issue", "ipcr"), scheme="ipc"),
        PatentTable("patentsview-cpc", ("g_cpc_current", "cpc_current"), scheme="cpc"),
        PatentTable("patentsview-filings", ("g_application", "application"), topics=("filings",)),
        PatentTable("patentsview-assignees", ("g_assignee_disambiguated",), topics=("assignees",)),
        PatentTable("patentsview-inventors", ("g_inventor_disambiguated",), topics=("inventors", "places")),
        PatentTable("patentsview-locations", ("g_location_disambiguated",), topics=("places",)),
        PatentTable("patentsview-fields", ("g_wipo_technology",), topics=("fields",)),
        PatentTable("publication-citations", ("g_us_application_citation",), topics=("publications",)),
        PatentTable(
            "publication-grants", ("pg_granted_pgpubs_crosswalk",), topics=("publications",), product="PVPGPUBDIS"
        ),
        PatentTable("publication-dates", ("pg_published_application",), topics=("publications",), product="PVPGPUBDIS"),
    ),
    "fastpat": (
        PatentTable("fastpat-patents", ("grant_grant",), required=True),
        PatentTable("fastpat-citations", ("grant_cite",), required=True),
        PatentTable("fastpat-ipc", ("grant_ipc",), scheme="ipc"),
    ),
    "nber": (
        PatentTable("nber-patents", ("apat63_99", "pat63_99"), required=True),
        PatentTable("nber-citations", ("cite75_99", "acite75_99"), required=True),
    ),
}
