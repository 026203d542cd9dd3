"""The fitted effects of one node term. Reading them needs neither the data nor Numba."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from remscale.data_specs.summaries import Z95
from remscale.features.arrays import Floats, Values
from remscale.model.archive import Arrays

UNBOUNDED = 30.0  # stands in for a fixed effect that is infinite: a rate is then off by a factor of 1e13


@dataclass(frozen=True, eq=False)
class NodeEffect:
    """Arrays are by the number of the level. One that no set had, or that is new, has the effect zero."""

    label: str
    columns: tuple[str, ...]  # of the shards; each holds the number of a level
    names: pa.Array
    estimate: Floats
    error: Values  # NaN for a level that no set had, or whose effect is infinite
    events: Values  # the modelled ones that had the level

    def score(self, values: Mapping[str, Values]) -> Floats:
        """Add the effects of the levels in all of its columns. NaN is a level that is not known."""
        total = np.zeros(())
        for name in self.columns:
            number = np.asarray(values[name])
            known = (number >= 0) & (number < self.estimate.size)
            total = total + np.where(known, self.estimate[np.where(known, number, 0).astype(np.intp)], 0.0)
        return total

    def numbers_of(self, names: pa.Array) -> Floats:
        """Give the number of each named level, or NaN."""
        found = pc.index_in(names.cast(pa.large_string()), self.names.cast(pa.large_string()), skip_nulls=True)
        return found.to_numpy(zero_copy_only=False).astype(float)

    def renumbered(self, names: pa.Array) -> "NodeEffect":
        """Give the same effects, for scoring alone, by the places of the levels among other ``names``."""
        estimate = self.score(dict.fromkeys(self.columns, self.numbers_of(names))) / len(self.columns)
        return replace(self, names=names, estimate=estimate)

    def table(self) -> pa.Table:
        """Give ``term, level, events, estimate, se, lower, upper`` for the levels that were in any set."""
        is_infinite = abs(self.estimate) == UNBOUNDED
        rows = np.flatnonzero(~np.isnan(self.error) | is_infinite)
        estimate = np.where(is_infinite, np.copysign(np.inf, self.estimate), self.estimate)[rows]
        error = self.error[rows].astype(float)
        numbers = {"estimate": estimate, "se": error, "lower": estimate - Z95 * error, "upper": estimate + Z95 * error}
        return pa.table(
            {
                "term": pa.repeat(self.label, rows.size),
                "level": self.names.take(rows).cast(pa.string()),
                "events": self.events[rows],
                **{name: pa.array(values, from_pandas=True) for name, values in numbers.items()},
            }
        )

    def to_archive(self) -> tuple[dict[str, Any], Arrays]:
        names = self.names.fill_null("").cast(pa.large_string())
        offsets = np.frombuffer(names.buffers()[1], np.int64)[names.offset : names.offset + len(names) + 1]
        text = np.frombuffer(names.buffers()[2], np.uint8)
        arrays = {"estimate": self.estimate, "error": self.error, "events": self.events}
        return {"label": self.label, "columns": self.columns}, arrays | {"offsets": offsets, "text": text}

    @classmethod
    def from_archive(cls, meta: dict[str, Any], arrays: Arrays) -> "NodeEffect":
        offsets, text = pa.py_buffer(arrays.pop("offsets")), pa.py_buffer(arrays.pop("text"))
        names = pa.LargeStringArray.from_buffers(arrays["estimate"].size, offsets, text)
        names.validate(full=True)
        return cls(meta["label"], tuple(meta["columns"]), names, **arrays)
