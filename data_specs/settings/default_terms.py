"""What is fitted when a study lists no terms."""

from remscale.data_specs.model import EXACT_KINDS
from remscale.data_specs.patents import PATENT_TERMS
from remscale.data_specs.settings.data import Data


def default_terms(data: Data, kind: str, *, has_vectors: bool, has_classes: bool) -> tuple[str, ...]:
    """Choose the usual terms for the network, less those for which the data has nothing."""
    counts = ["sender_outdegree", "receiver_indegree"]
    if data.format == "case-control":
        return ()
    if data.kind == "citation" and kind not in EXACT_KINDS:
        lacking = {
            "text_similarity": not has_vectors,
            "class_jaccard": not has_classes,
            "receiver_year": not data.is_bulk,
        }
        return tuple(term for term in PATENT_TERMS if not lacking.get(term))
    if data.kind == "citation":
        counts = ["receiver_indegree", "receiver_outdegree"]
    else:
        if data.kind == "repeated":
            counts.append("inertia")
        if not data.two_mode:
            counts += ["reciprocity", "transitivity"]
    # A hub's count, raised to an exponential, would swamp a linear effect.
    return tuple(f"log1p({count})" if kind in ("linear", "cox") else count for count in counts)
