"""Functions of another term."""

from collections.abc import Callable, Sequence

import numpy as np

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import WRAPPER_NAMES
from remscale.features.arrays import Floats, Ints, Nodes, Values
from remscale.features.terms.base import Changes, Term
from remscale.pipeline.storage.event_store import Sets


def _log1p(values: Floats) -> Floats:
    if (values <= -1).any():
        raise InputError(f"log1p needs values above -1, and met {np.nanmin(values):g}. Leave it out.")
    return np.log1p(values)


def _any(values: Floats) -> Floats:
    return np.heaviside(values, 0.0)


WRAPPERS: dict[str, Callable[[Floats], Floats]] = dict(zip(WRAPPER_NAMES, (_log1p, _any), strict=True))


def wrap(wrapper: str, values: Floats, statistic: str) -> Floats:
    """Apply a wrapper, naming the statistic if its values are refused."""
    try:
        return WRAPPERS[wrapper](values)
    except InputError as error:
        raise InputError(f"Term {statistic!r}: {error}") from None


class Wrapped(Term):
    """Each wrapper leaves zero and missing as they are, and so keeps a sparse term's background."""

    def __init__(self, wrapper: str, inner: Term, statistic: str) -> None:
        super().__init__(inner.history)
        if inner.levels is not None:
            raise InputError(f"{wrapper} needs numbers, and this attribute is text.")
        self._wrapper, self._inner, self._statistic = wrapper, inner, statistic
        self.scope, self.background, self.elements = inner.scope, inner.background, inner.elements
        self.drifts, self.costly, self.may_be_missing = inner.drifts, inner.costly, inner.may_be_missing
        self.unit = f"log(1 + {inner.unit})" if wrapper == "log1p" and inner.unit else ""

    def values(self, sender: Nodes, receiver: Nodes, time: Floats) -> Values:
        return wrap(self._wrapper, np.asarray(self._inner.values(sender, receiver, time), float), self._statistic)

    def changes(self, times: Floats) -> Changes | None:
        return self._inner.changes(times)

    def positive_pairs(self) -> Sets | Ints | None:
        return self._inner.positive_pairs()

    def digests(self) -> Sequence[str]:
        return self._inner.digests()
