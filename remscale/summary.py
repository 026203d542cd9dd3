"""A fit's summary, and how it is shown in a terminal and in a notebook."""

from collections.abc import Mapping, Sequence
from html import escape
from math import erfc, sqrt
from typing import Any

from remscale.data_specs.effects import Z95

Table = tuple[str, Sequence[str], list[list[str]]]  # caption, header, rows


def spell(value: Any) -> str:
    """Write a number for reading.

    >>> spell(1234567), spell(0.000123456), spell(-178728.18741), spell(None)
    ('1,234,567', '0.00012346', '-178,728.19', '')
    """
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 1000 else f"{value:.5g}"
    return "" if value is None else f"{value:,}" if type(value) is int else str(value)


def table_of(caption: str, label: str, rows: Mapping[str, Any]) -> Table:
    """Lay out ``{name: value}`` or ``{name: {column: value}}``."""
    cells = {name: row if isinstance(row, Mapping) else {"": row} for name, row in rows.items()}
    columns = list(
        dict.fromkeys(
            column for row in cells.values() for column, value in row.items() if not isinstance(value, dict | list)
        )
    )
    return (
        caption,
        [label, *columns],
        [[name, *(spell(row.get(c)) for c in columns)] for name, row in cells.items()],
    )


def as_text(table: Table) -> str:
    caption, header, rows = table
    lines = [list(header), *rows] if any(header) else rows
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    body = ("  " + "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in lines)
    return "\n".join([caption, *body])


def as_html(table: Table) -> str:
    caption, header, rows = table
    lines = [("th", header)] * any(header) + [("td", row) for row in rows]
    body = "".join("<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>" for tag, row in lines)
    return f"<table><caption>{escape(caption)}</caption>{body}</table>"


def evaluation_tables(summary: Mapping[str, Any]) -> list[Table]:
    """Lay out an evaluation: its counts, and each measure for the model and the baselines."""
    measures: dict[str, dict[str, str]] = {}
    for method, results in summary["methods"].items():
        for measure, mean in results.items():
            error = f" ± {mean['se']:.2g}" if mean and (mean["se"] or 0) > 1e-12 else ""
            measures.setdefault(measure, {})[method] = f"{mean['estimate']:.4g}{error}" if mean else ""
    counts = {name: value for name, value in summary.items() if name not in ("methods", "dated")}
    counts["split"] = counts.pop("split_as_written", counts["split"])
    return [table_of("Evaluation", "", counts), table_of("Held-out means ± standard errors", "", measures)]


class Summary(dict[str, Any]):
    """The mapping that ``remscale summary --json`` prints. It shows itself as tables."""

    def accounts(self) -> list[Table]:
        events = {"modelled": self["events_modelled"], "history only": self.get("history_only")}
        events |= {f"set aside: {reason}": count for reason, count in self.get("set_aside", {}).items()}
        counts = {"in the network": self["nodes"]} if self.get("nodes") else {}
        counts |= {f"set aside: {reason}": count for reason, count in self.get("nodes_set_aside", {}).items()}
        nodes = table_of("Nodes", "", counts)
        return [table_of("Events", "", events), *([nodes] if nodes[2] else [])]

    def coefficient_rows(self) -> dict[str, dict[str, float | None]]:
        """Give each coefficient its Wald test and 95% interval, from the model-based standard error."""
        rows = {}
        for term, row in self.get("coefficients", {}).items():
            estimate, se = row["estimate"], row["se"]
            tests: dict[str, float | None] = dict.fromkeys(("z", "p", "lower", "upper"))
            if se:
                tests = {"z": estimate / se, "p": erfc(abs(estimate / se) / sqrt(2))}
                tests |= {"lower": estimate - Z95 * se, "upper": estimate + Z95 * se}
            rows[term] = {"estimate": estimate, "se": se} | tests | row
        return rows

    def coefficient_columns(self) -> dict[str, list[Any]]:
        rows = self.coefficient_rows()
        keys = next(iter(rows.values()), ("estimate", "se", "z", "p", "lower", "upper"))
        return {"term": list(rows)} | {key: [row[key] for row in rows.values()] for key in keys}

    def estimates(self) -> list[Table]:
        fit = {"kind": self["kind"], "log-likelihood": self.get("log_likelihood")}
        sections = {
            "Coefficients": self.coefficient_rows(),
            "Importance": self.get("importance"),
            "Missing values": self.get("missing"),
        }
        tables = [table_of(caption, "term", rows) for caption, rows in sections.items() if rows]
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
