"""The design's columns as sums of columns that each follow one scope, plus a function of time alone."""

from collections.abc import Mapping

import numpy as np

from remscale.features.arrays import Floats, Ints
from remscale.features.risk_sets.kinds import RiskSet
from remscale.features.terms import Term
from remscale.features.terms.base import TooManyChanges
from remscale.features.whole_sets.change_log import ChangeLog, Track, by_element
from remscale.model.linear_design import LinearDesign

SCOPES = ("sender", "receiver", "sparse")


class Summands:
    """Column j of the design, less its origin, is ``shift[step, j]`` plus the summands whose ``owner`` is j.

    Summands are in order of scope. Each column has at least one, though it may always be zero.
    """

    def __init__(
        self, risk: RiskSet, terms: Mapping[str, Term], design: LinearDesign, times: Floats, origin: Floats
    ) -> None:
        parts = {effect.label: terms[effect.label].parts() for effect in design.products}
        followed = {f"{label} {p.scope}": p for label, own in parts.items() for p in own if p.scope != "time"}
        self.log = log = ChangeLog(risk, followed, times)
        sizes = {effect.label: len(effect.names) for effect in design.products}
        if (
            sum(track.step.size * sizes[key.rpartition(" ")[0]] for key, track in log.tracks.items())
            > risk.history.most_changes
        ):
            raise TooManyChanges
        found: list[tuple[int, int, Track]] = []  # the scope, the owner and the values of each summand
        shifts: dict[int, Floats | float] = {}
        nobody = np.zeros(times.size, np.int32)
        for effect, rows in zip(design.products, design.rows, strict=True):
            own = parts[effect.label]
            if len(own) > 1 or own[0].scope == "time":
                shifts |= {column: -origin[column] for column in range(rows.start, rows.stop)}
            for part in own:
                if part.scope == "time":
                    track = Track(nobody[:0], nobody[:0], by_element(part.values(nobody, nobody, times)))
                else:
                    track = log.tracks.pop(f"{effect.label} {part.scope}")
                for column, row in enumerate(effect.columns({effect.label: track.values}), rows.start):
                    if part.scope == "time":
                        shifts[column] += row
                        found += [(0, column, track._replace(values=row[:0]))] if len(own) == 1 else []
                        continue
                    centre = origin[column]
                    if len(own) > 1:
                        centre = np.round(np.median(row)) if row.size and part.scope != "sparse" else 0.0
                        shifts[column] += centre
                    found.append((SCOPES.index(part.scope), column, track._replace(values=row - centre)))
        scopes, owners, tracks = zip(*sorted(found, key=lambda summand: summand[0]), strict=True)
        self.scope: Ints = np.array(scopes)
        self.owner: Ints = np.array(owners)
        self.tracks: list[Track] = list(tracks)  # each with one row of values
        self._first = np.unique(self.owner, return_index=True)[1]
        self._sums = np.eye(origin.size + 1)[:, np.r_[0, 1 + self.owner]]
        self._shift = np.zeros((times.size, origin.size)) if shifts else None
        for column, values in shifts.items():
            assert self._shift is not None
            self._shift[:, column] = values

    def coefficients(self, of_columns: Floats) -> Floats:
        """Give those of the constant, which is zero, and of the summands."""
        return np.r_[0.0, of_columns[self.owner]]

    def log_factor(self, coefficients: Floats, step: Ints) -> Floats | float:
        """Give the part of every score that the summands leave out."""
        return 0.0 if self._shift is None else self._shift[step] @ coefficients

    def moments(self, matrix: Floats, step: Ints) -> Floats:
        """Turn moments of the constant and the summands into those of the constant and the columns."""
        if self._shift is None:
            order = np.r_[0, 1 + self._first]
            return matrix[:, order[:, None], order]
        return shifted_moments(self._sums @ matrix @ self._sums.T, self._shift[step])

    def means(self, of_columns: Floats, step: Ints) -> Floats:
        """Give values of the constant and the summands that add up to these of the columns."""
        out = np.zeros((len(step), 1 + self.owner.size))
        out[:, 0], out[:, 1 + self._first] = 1, of_columns - (0 if self._shift is None else self._shift[step])
        return out

    def totals(self, of_summands: Floats) -> Floats:
        """Add up rows that have the constant and the summands."""
        return of_summands @ self._sums.T


def shifted_moments(matrix: Floats, shift: Floats) -> Floats:
    """Turn each matrix of moments of (1, x) into that of (1, x + shift), in place."""
    matrix[:, 1:] += shift[:, :, None] * matrix[:, :1]
    matrix[:, :, 1:] += matrix[:, :, :1] * shift[:, None]
    return matrix
