"""Terms that compare the texts or the sets of two nodes."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.features.arrays import Floats, Nodes, Values, run_starts
from remscale.features.history.history import History
from remscale.features.terms.base import Term, term
from remscale.features.terms.hints import Alike, Hint, Near
from remscale.pipeline.storage.event_store import Sets


class _OnVectors(Term):
    symmetric = True

    def __init__(self, history: History) -> None:
        super().__init__(history)
        if history.vectors is None:
            raise InputError("the nodes have no vectors. Give them a `text` column, or set `vectors`.")
        self._vectors = history.vectors

    def hints(self) -> Sequence[Hint]:
        from remscale.features.vectors.cells import divide_into_cells

        return [Near("vectors", partial(divide_into_cells, self._vectors, self.history.resources.workers))]


@term("text_similarity", needs_vectors=True)
class TextSimilarity(_OnVectors):
    unit = "cosine"

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        return self._vectors.cosine(sender, receiver)


@term("vector_product", needs_vectors=True)
class VectorProduct(_OnVectors):
    def __init__(self, history: History) -> None:
        super().__init__(history)
        self.elements = tuple(self._vectors.manifest.names)

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        starts = run_starts(sender)
        own, product = self._by_element(sender[starts]), self._by_element(receiver)
        product *= own if own.shape[1] == 1 else own[:, np.cumsum(starts) - 1]
        return product.T

    def _by_element(self, nodes: Nodes) -> Floats:
        history, raw = self.history, self._vectors.raw
        if self._vectors.manifest.pending or 8 * history.n_nodes * len(self.elements) > history.budget.free_bytes / 20:
            return raw(nodes).T
        return history.keep("raw vectors", lambda: raw(np.arange(history.n_nodes)).T.copy()).take(nodes, axis=1)


class _OnSets(Term):
    symmetric = True

    def __init__(self, history: History, name: str) -> None:
        super().__init__(history)
        changes = history.nodes.side_table("changes")
        if changes is not None and name in changes.column_names[2:]:
            raise InputError(f"sets cannot change in time. Take {name!r} out of the changes, or use same().")
        self._name, self._sets = name, history.nodes.sets(name)

    def hints(self) -> Sequence[Hint]:
        return [Alike(self._name, lambda: self._sets.firsts() + 1)]

    def positive_pairs(self) -> Sets:
        return self._sets

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        from remscale.features.overlaps import jaccard

        return jaccard(self._sets, sender, self._sets, receiver)


@term("class_jaccard", "classes")
class ClassJaccard(_OnSets):
    unit = "Jaccard index"


@term("overlap")
@term("same_assignee", "assignees")
@term("shared_inventor", "inventors")
class Overlap(_OnSets):
    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        return np.sign(super().values(sender, receiver, time))
