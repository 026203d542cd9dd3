"""A fitted model as users hold it."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
from numpy.typing import NDArray

from remscale.data_specs.durations import Time
from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import IN_GROUP, TIME, parse_call
from remscale.data_specs.summaries import Accounts, wald_test
from remscale.model.contrasts import find_main_effects
from remscale.model.fit import Fit
from remscale.model.loading import load_fit
from remscale.model.sampled_fit import SampledFit
from remscale.output.summary import Summary
from remscale.pipeline.storage.folder import write_atomically

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa
    from matplotlib.figure import Figure

    from remscale.model.dream.network import DreamNetwork
    from remscale.simulating import Simulation
    from remscale.stages.workspace import Workspace

SAVED_FILES = ("model.npz", "summary.json", "effects.csv", "effects.png")
_SCORED_AT_ONCE = 2**16  # few enough for the cache


class HasWorkspace(Protocol):
    """A ``Study``, which makes results and so cannot be named here."""

    workspace: "Workspace"


def load(path: Path | str, study: HasWorkspace | None = None) -> "Result":
    """Load what ``Result.save`` or ``fit_shards`` wrote. To rank receivers, give the ``study`` that they are in."""
    path = Path(path) / "model.npz" if Path(path).is_dir() else Path(path)
    return Result(*load_fit(path), study)


def _as_numbers(name: str, given: Any, codes: dict[str, float] | None) -> NDArray[np.float64]:
    """Turn the names of levels into their codes. Numbers, as shards hold them, stay as they are."""
    values = np.asarray(given)
    if codes and values.dtype.kind in "iuf" and all(re.fullmatch(r"-?\d+(\.\d+)?", level) for level in codes):
        # Levels that are themselves numbers are meant by name too.
        by_number = {float(level): level for level in codes}
        spelt = [None if np.isnan(x) else by_number.get(x, str(x)) for x in values.ravel().tolist()]
        values = np.array(spelt, object).reshape(values.shape)
    if codes and values.dtype.kind in "OU":
        names = [level if isinstance(level, str) else None for level in values.ravel().tolist()]
        for level in set(names) - {None, *codes}:
            raise InputError(f"{name!r} has no level {level!r} in this model. {suggest(str(level), codes)}")
        return np.array([np.nan if level is None else codes[level] for level in names]).reshape(values.shape)
    try:
        return values.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name!r} must hold numbers: {error}.") from None


@dataclass(frozen=True, repr=False)
class Result:
    """A fitted model of any kind, with the account of its data."""

    model: Fit
    accounts: Accounts
    study: HasWorkspace | None = None

    def summary(self) -> Summary:
        """Give the counts, the likelihood, the coefficients and any notes, as a dict that prints as tables."""
        return Summary.of(self.model.summary(), self.accounts)

    def coefficients(self) -> "pd.DataFrame":
        """Give the columns ``term, estimate, se, z, p, lower, upper``, and ``cluster_se`` where there is one."""
        import pandas as pd

        return pd.DataFrame(self.summary().coefficient_columns())

    def effects(self, anchor: Mapping[str, Any] | None = None) -> "pd.DataFrame":
        """Give the columns ``term, x, estimate, lower, upper``, with x in the term's own units.

        Effects are zero on average over the risk sets, or at the value that ``anchor`` gives for their term.
        """
        import pandas as pd

        return pd.DataFrame(self.anchored(anchor).effects())

    def node_effects(self) -> "pd.DataFrame":
        """Give the columns ``term, level, events, estimate, se, lower, upper`` of ``random`` and ``fixed`` terms."""
        import pyarrow as pa

        return pa.concat_tables(self.node_tables()).to_pandas()

    def node_tables(self) -> "list[pa.Table]":
        """Give the same in Arrow, term by term."""
        if not self.model.node_effects:
            raise InputError("This model has no node effects. Add a term such as random(receiver).")
        return [effect.table() for effect in self.model.node_effects]

    def plot(self, anchor: Mapping[str, Any] | None = None) -> "Figure":
        """Draw the effects with their bands, anchored as for ``effects``."""
        return self.anchored(anchor).figure()

    def anchored(self, anchor: Mapping[str, Any] | None) -> Fit:
        """Give the fit whose effects are measured from these values."""
        if not anchor:
            return self.model
        labels = {label: term for term in anchor for label in find_main_effects(term, self.model.main_effects())}
        return self.model.anchored({label: self._values_of(label, anchor[term])[0] for label, term in labels.items()})

    def contrast(self, term: str, start: Any, end: Any) -> "pd.DataFrame":
        """Give f(end) - f(start) for a term, with its test, its 95% interval, and the same as rate ratios.

        ``start`` and ``end`` are values in the term's own units, or the names of levels; either may be a list. The
        columns are ``term, start, end, estimate, se, z, p, lower, upper, ratio, ratio_lower, ratio_upper``. Each group
        has rows of its own.
        """
        import pandas as pd

        labels = find_main_effects(term, self.model.main_effects())
        return pd.concat([self._contrast(label, start, end) for label in labels], ignore_index=True)

    def _contrast(self, label: str, start: Any, end: Any) -> "pd.DataFrame":
        import pandas as pd

        if np.size(start) != np.size(end) and 1 not in (np.size(start), np.size(end)):
            raise InputError("Give start and end as many values, or one of them a single value.")
        ends = np.broadcast_arrays(self._values_of(label, start), self._values_of(label, end))
        found, freedom = self.model.contrast(label, *map(np.array, ends)), self.model.report.cluster_freedom
        tests = [wald_test(b, se, freedom) if se > 0 else {} for b, se in zip(found.estimate, found.error, strict=True)]
        given = dict(zip(("start", "end"), np.broadcast_arrays(np.ravel(start), np.ravel(end)), strict=True))
        table = pd.DataFrame({"term": label, **given, "estimate": found.estimate, "se": found.error})
        table = table.join(pd.DataFrame(tests, columns=["z", "p"])).assign(lower=found.lower, upper=found.upper)
        with np.errstate(over="ignore"):
            return table.assign(
                ratio=np.exp(found.estimate), ratio_lower=np.exp(found.lower), ratio_upper=np.exp(found.upper)
            )

    def _values_of(self, label: str, given: Any) -> NDArray[np.float64]:
        codes = self.model.inputs()[label.partition(IN_GROUP)[0]]
        values = _as_numbers(label, np.ravel(given), codes)
        if (
            not values.size
            or not np.isfinite(values).all()
            or (codes and not np.isin(values, list(codes.values())).all())
        ):
            raise InputError(
                f"{given!r} is no value of {label!r}. Give {'the name of a level' if codes else 'a number'}."
            )
        return values

    def draw(self, target: Any, format: str = "png", title: str | None = None) -> None:
        """Save the plot to a path or a binary file."""
        from remscale.output.figures import save_figure

        if isinstance(target, str | Path):
            self._output(target)
        save_figure(self.plot(), target, format, title)

    def network(self) -> "DreamNetwork":
        """Give a copy of DREAM's fitted ``torch.nn.Module``, which maps a dict of tensors to what ``score`` gives."""
        if not isinstance(self.model, SampledFit):
            raise InputError('This fit has no neural network. That takes kind = "dream".')
        return self.model.network()

    def score(self, candidates: Any) -> NDArray[np.float64]:
        """Sum the effects for a table, or a dict of arrays, with an entry for each statistic.

        Arrays may have any one shape, which the result shares. Levels and nodes are given by name. An effect
        that varies with time needs ``time`` as well.
        """
        import pyarrow as pa

        if hasattr(candidates, "__arrow_c_stream__"):
            table = pa.table(candidates)
            candidates = dict(zip(table.schema.names, table.columns, strict=True))
        if not isinstance(candidates, Mapping):
            raise InputError("Give a table, or a dict of arrays by the name of each statistic.")
        inputs = self.model.inputs()
        spellings = {parse_call(str(name)).canonical: name for name in candidates}
        names = {name: name if name in candidates else spellings.get(parse_call(name).canonical) for name in inputs}
        found = {name: candidates[own] for name, own in names.items() if own is not None}
        for effect in self.model.node_effects:
            for name in found.keys() & effect.columns:
                levels = np.asarray(found[name])
                found[name] = effect.numbers_of(pa.array(levels.ravel(), from_pandas=True)).reshape(levels.shape)
        given = {name: _as_numbers(name, values, inputs[name]) for name, values in found.items()}
        try:
            arrays = np.broadcast_arrays(*given.values())
        except ValueError:
            raise InputError(f"The arrays differ in shape: { {name: x.shape for name, x in given.items()} }.") from None
        flat = {name: array.reshape(-1) for name, array in zip(given, arrays, strict=True)}
        scores = []
        for first in range(0, max(arrays[0].size if arrays else 0, 1), _SCORED_AT_ONCE):
            values = {name: x[first : first + _SCORED_AT_ONCE] for name, x in flat.items()}
            scores.append(self.model.score(values, values.get(TIME)))
        return np.concatenate(scores).reshape(arrays[0].shape)

    def predict(
        self,
        sender: str | int | Iterable[str | int] | None = None,
        *,
        k: int = 10,
        time: Time | None = None,
        text: str | None = None,
        vector: Sequence[float] | None = None,
        classes: Sequence[str] = (),
    ) -> "pd.DataFrame":
        """Rank the ``k`` likeliest receivers for known senders, or for a new one with this text and classes.

        The columns are ``rank, receiver, score, probability``, after ``sender`` if there is a list of them.
        """
        from remscale.predicting import top_receivers

        return top_receivers(self.model, self.workspace, sender, k, time, text, vector, classes)

    def expected(self, terms: Sequence[str] = (), *, by_year: bool = False) -> "pd.DataFrame":
        """Count each receiver's modelled events, and those expected from all effects or from these ``terms``' alone.

        The columns are ``receiver, observed, expected``, and with ``by_year`` also ``year``.
        """
        import pyarrow as pa

        from remscale.predicting import expected_events

        return pa.concat_tables(expected_events(self.model, self.workspace, terms, by_year=by_year)).to_pandas()

    def residuals(self) -> "pd.DataFrame":
        """Place each modelled event in its whole risk set: ``time, sender, receiver, risk_set_size, rank, deviance``.

        Ties are at their mid-rank. The deviance is -2 log of the chance that the next event was this one.
        """
        from remscale.checking import residuals

        return residuals(self.model, self.workspace)

    def check(self, outside: Sequence[str] | None = None) -> "pd.DataFrame":
        """Test that effects are constant in time and, for Cox, that statistics ``outside`` are rightly left out.

        Those are by default the usual counts. The columns are ``term, hypothesis, statistic, p``.
        """
        from remscale.checking import score_tests

        return score_tests(self.model, self.workspace, outside)

    def baseline(self) -> "pd.DataFrame":
        """Give the ``cumulative`` rate of a pair whose statistics are all zero, by ``time``, for a Cox fit."""
        from remscale.checking import baseline_hazard

        return baseline_hazard(self.model, self.workspace)

    def simulate(
        self, n_events: int | None = None, *, replicates: int = 1, seed: int = 0, choice: "Result | None" = None
    ) -> "Simulation":
        """Draw the modelled events again from the fit or, with ``n_events``, draw so many more after them.

        For a fit with ``sender_rate``, ``choice`` is one with ``receiver_choice``. By default receivers are uniform.
        """
        from remscale.simulating import simulate

        return simulate(
            self.model, self.workspace, n_events, replicates, seed, (choice.model, choice.workspace) if choice else None
        )

    @property
    def workspace(self) -> "Workspace":
        """That of the study, without which this is refused."""
        if self.study is None:
            raise InputError("This needs the network. Load the model with load(path, study).")
        return self.study.workspace

    def save(self, path: Path | str) -> None:
        """Write the model as one ``.npz`` file, with no pickle in it."""
        self.model.save(self._output(path), self.accounts)

    def save_all(self, folder: Path) -> None:
        """Write the model, its summary, its effects and their figure."""
        from remscale.output.export import write_columns

        for name in SAVED_FILES:
            self._output(folder / name)
        self.save(folder / "model.npz")
        write_atomically(folder / "summary.json", lambda path: path.write_text(json.dumps(self.summary(), indent=2)))
        write_columns(self.model.effects(), folder / "effects.csv")
        write_atomically(folder / "effects.png", lambda path: self.draw(path, "png"))

    def _output(self, path: Path | str) -> Path:
        return self.study.workspace.output(path) if self.study else Path(path)

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        from remscale.output.figures import as_data_uri

        image = f'<img alt="Effects" style="max-width:100%" src="{as_data_uri(self.plot())}">'
        return self.summary()._repr_html_() + image
