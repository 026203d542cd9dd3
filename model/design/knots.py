"""The knots of one input: where a curve is tabulated, and the scale on which it should be smooth."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from remscale.features.arrays import Floats
from remscale.model.linear_design import Factor
from remscale.pipeline.strays import usual_range

_MANY = 5000  # values; scoring fewer is not worth loading Numba
_BINS = 40  # in which evenness is measured: about six knots each
_FEW_VALUES, _VERY_FAR = 5, 100  # beside fewer distinct values, a stray must be this many ranges away
_EVEN_ENOUGH = 0.35  # a normal sample fills about 0.45 of its range, and an exponential one about 0.2


@dataclass(frozen=True, eq=False)
class Axis:
    """One input of an effect. Between knots an effect is linear, and beyond them it is flat."""

    name: str
    unit: str
    knots: Floats  # ascending, in natural units
    places: Floats  # of the knots on [0, 1]: asinh((x - centre) / width), rescaled
    centre: float = 0.0
    width: float = 0.0  # 0: the natural scale
    levels: tuple[str, ...] | None = None  # categorical: the name of each knot
    reference: int = 0  # categorical: the knot from which the others are measured
    usual: tuple[float, float] | None = None  # the range less its strays, if there are any; `places` draws them in
    origin: float | None = None  # time in a product counts from here, and stays within `usual`
    harmonics: int = 0  # of an hour of the day

    @property
    def others(self) -> list[int]:
        """The knots of the levels that have coefficients."""
        return [knot for knot in range(len(self.knots)) if knot != self.reference]

    @property
    def factor(self) -> Factor:
        """This input as a part of a linear effect."""
        codes = None if self.levels is None else tuple(self.knots.tolist())
        usual = None if self.origin is None else self.usual
        return Factor(
            self.name, (self.name,), self.levels, self.reference, self.origin or 0.0, usual, codes, self.harmonics
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"knots": self.knots.tolist(), "places": self.places.tolist()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Axis":
        tuples: dict[str, Any] = {
            name: tuple(saved[name]) for name in ("levels", "usual") if saved.get(name) is not None
        }
        arrays: dict[str, Any] = {name: np.array(saved[name]) for name in ("knots", "places")}
        return cls(**saved | tuples | arrays)

    def interpolate(self, x: NDArray[Any], values: Floats, missing: float) -> Floats:
        """Read off ``values``, one for each knot, at ``x``. Beyond the knots they are flat."""
        if x.size < _MANY:
            return np.where(np.isnan(x), missing, np.interp(x, self.knots, values))
        from remscale.model.design.table_kernels import interpolate

        out = np.empty(x.shape)
        interpolate(np.require(x, np.float64, ["C", "W"]).ravel(), self.knots, values, missing, out.ravel())
        return out

    def locate(self, x: Floats) -> tuple[NDArray[np.intp], Floats]:
        """Give the knot at or below each value, and the share of the way to the next. NaN gives knot 0."""
        position = self.interpolate(x, np.arange(len(self.knots), dtype=np.float64), 0.0)
        below = position.astype(np.intp)
        return below, position - below


def place_knots(name: str, unit: str, sample: Floats, count: int, *, natural: bool = False) -> Axis:
    """Choose at most ``count`` knots for the finite values in ``sample``, which includes both extremes.

    Strays, such as a mistyped year, get a narrow margin of the axis, and the scale is that of the rest.
    """
    ordered = np.sort(sample)
    low, high = usual_range(ordered)
    strays = ordered[ordered < low], ordered[ordered > high]
    if not any(map(len, strays)):
        return _place_evenly(name, unit, sample, count, natural)
    margins = [min(0.05 + 10 * len(own) / len(sample), 0.5) if len(own) else 0.0 for own in strays]
    outer = [
        np.unique(np.quantile(own, np.linspace(0, 1, max(2, int(count * margin / 3))), method="nearest"))
        if len(own)
        else own
        for own, margin in zip(strays, margins, strict=True)
    ]
    usual = ordered[len(strays[0]) : len(ordered) - len(strays[1])]
    axis = _place_evenly(name, unit, usual, count - sum(map(len, outer)), natural)
    # In a long tail, what is far in natural units may be near on the scale of the curve.
    nearest = np.array([np.r_[low, strays[0]][-1], low, high, np.r_[strays[1], high][0]])
    below, first, last, above = _warp(nearest, axis.centre, axis.width)
    if max(first - below, above - last) <= (0.5 if len(axis.knots) >= _FEW_VALUES else _VERY_FAR) * (last - first):
        return _place_evenly(name, unit, sample, count, natural)
    places = np.r_[
        np.linspace(-margins[0], -margins[0] / 2, len(outer[0])),
        axis.places,
        1 + np.linspace(margins[1], margins[1] / 2, len(outer[1]))[::-1],
    ]
    places = (places - places[0]) / (places[-1] - places[0])
    return replace(axis, knots=np.r_[outer[0], axis.knots, outer[1]], places=places, usual=(low, high))


def _place_evenly(name: str, unit: str, sample: Floats, count: int, natural: bool) -> Axis:
    """Place knots over the whole range of ``sample``.

    An input with few values has a knot at each. Other knots are evenly spaced, on a scale that is logarithmic
    in long tails unless ``natural``. That scale is analytic: raw quantiles would add their noise to a curve.
    """
    values, repeats = np.unique(sample, return_counts=True)
    low, high = values[0], values[-1]
    if len(values) == 1:
        return Axis(name, unit, values, np.zeros(1), low)
    centre, width = (low, 0.0) if natural else _choose_scale(values, repeats)
    ends = _warp(np.array([low, high]), centre, width)
    whole = bool((values == np.round(values)).all())
    if whole and high - low < count and len(values) > 0.5 * (high - low):
        knots = np.arange(low, high + 1)
    elif len(values) <= count and len(sample) >= 4 * len(values):
        knots = values
    else:
        even = np.linspace(ends[0], ends[1], count)[1:-1]
        inner = centre + (width * np.sinh(even) if width else even)
        knots = np.unique(np.clip([low, *(np.round(inner) if whole else inner), high], low, high))
    places = (_warp(knots, centre, width) - ends[0]) / (ends[1] - ends[0])
    # Knots that all but coincide would make second differences meaningless.
    apart = np.r_[True, (np.diff(places)[:-1] > 1e-4) & (places[1:-1] < 1 - 1e-4), True]
    return Axis(name, unit, knots[apart], places[apart], float(centre), float(width))


def short(x: float) -> str:
    """Spell a value for a label.

    >>> short(1981), short(10810.2), short(3e7), short(0.095551)
    ('1981', '10,810', '30M', '0.09555')
    """
    if 1e6 <= abs(x) < 1e9:
        return f"{x / 1e6:.4g}M"
    return f"{x:,.0f}" if 1e4 <= abs(x) < 1e6 else f"{x:.4g}"


def _warp(x: Floats, centre: float, width: float) -> Floats:
    return np.arcsinh((x - centre) / width) if width else x - centre


def _choose_scale(values: Floats, repeats: NDArray[np.intp]) -> tuple[float, float]:
    """Take the mildest scale on which the data fills its range about as evenly as on any."""
    # A point mass says nothing about the scale of the rest.
    weight = np.cumsum(np.minimum(repeats, repeats.sum() / _BINS))
    points = values[np.searchsorted(weight, (np.arange(2000) + 0.5) / 2000 * weight[-1])]
    low, high = values[0], values[-1]

    def filled(centre: float, width: float) -> float:
        first, last = _warp(np.array([low, high]), centre, width)
        bins = ((_warp(points, centre, width) - first) / (last - first) * _BINS).astype(np.intp)
        share = np.bincount(np.minimum(bins, _BINS - 1)) / len(points)
        return float(np.exp(-share @ np.log(share + 1e-300))) / min(_BINS, len(values))

    if filled(low, 0.0) >= _EVEN_ENOUGH:
        return low, 0.0
    finest = max(np.diff(values).min(), (high - low) * 1e-12)
    widths = np.geomspace(high - low, finest, 2 + int(np.log2((high - low) / finest)))
    # Far from its centre, asinh is a logarithm: so, log(x - low + w), both tails at once, and a left tail.
    middle = points[len(points) // 2]
    scales = [(low, 0.0)]
    scales += [scale for w in widths for scale in ((low - w, w / 100), (middle, w), (high + w, w / 100))]
    scores = np.array([filled(*scale) for scale in scales])
    if low >= 0 and (values % 1 == 0).all() and filled(-1.0, 0.01) >= 0.7 * scores.max():
        return -1.0, 0.01  # counts keep their customary scale, log(1 + x)
    return scales[int(np.argmax(scores >= 0.9 * scores.max()))]
