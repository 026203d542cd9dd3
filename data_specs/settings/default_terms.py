"""What is fitted when a study lists no terms."""

from remscale.data_specs.model import EXACT_KINDS
from remscale.data_specs.patents import PATENT_TERMS
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.sample import Sample


def default_terms(data: Data, sample: Sample, kind: str, *, has_vectors: bool, has_classes: bool) -> tuple[str, ...]:
    """Choose the usual terms for the network, less those for which the data has nothing."""
    if data.format == "case-control":
        return ()
    if data.kind == "citation" and kind not in EXACT_KINDS:
        lacking = {
            "text_similarity": not has_vectors,
            "class_jaccard": not has_classes,
            "receiver_year": not data.is_bulk,
        }
        return tuple(term for term in PATENT_TERMS if not lacking.get(term))
    repeats = ["inertia"] if data.kind == "repeated" else []
    if data.is_hyper:
        counts = _of_hyperevents(data, sample)
    elif data.kind == "citation":
        counts = ["receiver_indegree", "receiver_outdegree"]
    elif sample.sender_rate:
        counts = ["sender_outdegree", *([] if data.two_mode else ["sender_indegree"])]
    elif not data.directed:
        counts = ["sum(degree)", *repeats, "shared_partners"]
    else:
        counts = [*([] if sample.receiver_choice else ["sender_outdegree"]), "receiver_indegree", *repeats]
        counts += [] if data.two_mode else ["reciprocity", "transitivity"]
    if kind in ("linear", "cox"):  # a hub's count, raised to an exponential, would swamp a linear effect
        counts = ["sum(log1p(degree))" if count == "sum(degree)" else f"log1p({count})" for count in counts]
    return (*counts, "type") if data.typed else tuple(counts)


def _of_hyperevents(data: Data, sample: Sample) -> list[str]:
    if not data.directed:
        return ["subset(1)", "subset(2)", "closure"]
    activity = [] if sample.receiver_choice else ["team(1)" if data.teams_cite else "subset(1, 0)"]
    if data.teams_cite:
        return [*activity, "cocitation(1)", "cocitation(2)", "cited_before", "self_citation"]
    return [*activity, "subset(0, 1)", "subset(1, 1)", "exact", *([] if data.two_mode else ["reversed(1, 1)"])]
