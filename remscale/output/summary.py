"""A fit's summary, and how it is shown in a terminal and in a notebook."""

from collections.abc import Mapping
from html import escape
from typing import Any

from remscale.data_specs.formula import IN_GROUP
from remscale.data_specs.summaries import Accounts, wald_test
from remscale.output.tables import TextTable, as_html, as_text, table_of


def evaluation_tables(summary: Mapping[str, Any]) -> list[TextTable]:
    """Lay out an evaluation: its counts, and each measure for the model and the baselines."""
    measures: dict[str, dict[str, str]] = {}
    for method, results in summary["methods"].items():
        for measure, mean in results.items():
            error = f" ± {mean['se']:.2g}" if mean and (mean["se"] or 0) > 1e-12 else ""
            measures.setdefault(measure, {})[method] = f"{mean['estimate']:.4g}{error}" if mean else ""
    counts = {name: value for name, value in summary.items() if name not in ("methods", "dated")}
    counts["split"] = counts.pop("split_as_written", counts["split"])
    return [table_of("Evaluation", "", counts), table_of("Held-out means ± standard errors", "", measures)]


def _split_group(name: str) -> tuple[str, str]:
    """Take the group out of a coefficient's name.

    >>> _split_group("age | 1990s"), _split_group("missing(age | (missing))"), _split_group("year")
    (('age', '1990s'), ('missing(age)', '(missing)'), ('year', ''))
    """
    term, _, group = name.partition(IN_GROUP)
    return (f"{term})", group[:-1]) if group and term.startswith("missing(") else (term, group)


class Summary(dict[str, Any]):
    """The mapping that ``remscale summary --json`` prints. It shows itself as tables."""

    @classmethod
    def of(cls, fit: Mapping[str, Any], accounts: Accounts) -> "Summary":
        """Join a fit's own summary and the account of its data."""
        return cls({**fit, **accounts.to_json(), "notes": [*(accounts.data_notes or ()), *fit["notes"]]})

    def accounts(self) -> list[TextTable]:
        events = {"modelled": self["events_modelled"], "history only": self.get("history_only")}
        events |= {f"set aside: {reason}": count for reason, count in self.get("set_aside", {}).items()}
        counts = {"in the network": self["nodes"]} if self.get("nodes") else {}
        counts |= {f"set aside: {reason}": count for reason, count in self.get("nodes_set_aside", {}).items()}
        nodes = table_of("Nodes", "", counts)
        return [table_of("Events", "", events), *([nodes] if nodes.rows else [])]

    def coefficient_rows(self) -> dict[str, dict[str, float | None]]:
        """Give each coefficient its Wald test and 95% interval, from the larger of its two standard errors."""
        rows = {}
        for term, row in self.get("coefficients", {}).items():
            estimate, se = row["estimate"], row["se"]
            tests: dict[str, float | None] = dict.fromkeys(("z", "p", "lower", "upper"))
            if se:
                tests |= wald_test(estimate, max(se, row.get("cluster_se") or 0), self.get("cluster_freedom"))
            rows[term] = {"estimate": estimate, "se": se} | tests | row
        return rows

    def coefficient_columns(self) -> dict[str, list[Any]]:
        rows = self.coefficient_rows()
        keys = next(iter(rows.values()), ("estimate", "se", "z", "p", "lower", "upper"))
        names = {"term": list(rows)}
        if self.get("groups"):
            terms, groups = zip(*map(_split_group, rows), strict=True) if rows else ((), ())
            names = {"term": list(terms), "group": list(groups)}
        return names | {key: [row[key] for row in rows.values()] for key in keys}

    def _by_group(self) -> dict[str, dict[str, str]]:
        """Give each coefficient a column for each group, with the error that its test uses in brackets."""
        table: dict[str, dict[str, str]] = {}
        for name, row in self["coefficients"].items() if self.get("groups") else ():
            term, group = _split_group(name)
            if group and row["se"]:
                table.setdefault(term, {})[group] = (
                    f"{row['estimate']:.4g} ({max(row['se'], row['cluster_se'] or 0):.2g})"
                )
        return table

    def estimates(self) -> list[TextTable]:
        fit = {"kind": self["kind"], "log-likelihood": self.get("log_likelihood")}
        fit |= {key: self.get(key) for key in ("likelihood", "ties") if self.get(key) in ("timing", "efron")}
        fit |= {"criterion": self.get("criterion"), "clustered by": self.get("clustered_by")} | (
            self.get("sampling") or {}
        )
        sections = {
            f"Events by {self.get('by')}": self.get("groups"),
            "Coefficients by group": self._by_group(),
            "Tests that the groups are equal": self.get("equality"),
            "Coefficients": self.coefficient_rows(),
            "Node effects": {
                term: {key: value for key, value in row.items() if value is not None}
                for term, row in (self.get("node_effects") or {}).items()
            },
            "Importance": self.get("importance"),
            "Gap to the fit on whole risk sets": self.get("gap"),
            "Missing values": self.get("missing"),
        }
        tables = [
            table_of(caption, "" if caption.startswith("Events") else "term", rows)
            for caption, rows in sections.items()
            if rows
        ]
        return [
            table_of("Model", "", {name: value for name, value in fit.items() if value is not None}),
            *tables,
        ]

    def __repr__(self) -> str:
        notes = [f"Note: {note}" for note in self.get("notes", ())]
        return "\n\n".join([*map(as_text, self.accounts() + self.estimates()), *notes])

    def _repr_html_(self) -> str:
        notes = [f"<p>{escape(note)}</p>" for note in self.get("notes", ())]
        return "".join([*map(as_html, self.accounts() + self.estimates()), *notes])
