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
# and so of the store format: add new ones at the end.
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

CLASS_LEVELS = {"section": 1, "class": 3, "subclass": 4, "group": 8}  # characters kept of G06F16


@dataclass(frozen=True, slots=True)
class PatentTable:
    """One file of a release."""

    reader: str
    stems: tuple[str, ...]  # file names less their suffixes; the current one first
    required: bool = False
    scheme: str | None = None  # read only for this class scheme
    abstracts: bool = False  # not read by a study that has its own vectors


RELEASES = {
    "patentsview": (
        PatentTable("patentsview-patents", ("g_patent", "patent"), required=True),
        PatentTable("patentsview-citations", ("g_us_patent_citation", "uspatentcitation"), required=True),
        PatentTable("patentsview-abstracts", ("g_patent_abstract",), abstracts=True),
        PatentTable("patentsview-ipc", ("g_ipc_at_issue", "ipcr"), scheme="ipc"),
        PatentTable("patentsview-cpc", ("g_cpc_current", "cpc_current"), scheme="cpc"),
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
