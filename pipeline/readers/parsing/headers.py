"""Find a table's header row by the names of the columns that are wanted."""

from collections.abc import Sequence
from dataclasses import dataclass

from remscale.data_specs.errors import InputError, suggest
from remscale.data_specs.formula import canonical

HEAD_ROWS = 100  # in which the header is looked for
Row = Sequence[object]


@dataclass(frozen=True, slots=True)
class Wanted:
    """For each column that must be there, the names that it may have. ``*_2`` is any x_2 beside an x."""

    columns: Sequence[Sequence[str]]
    place: str = "[data]"  # where in the study this table's keys go
    edge_list: bool = False  # two or three unnamed columns may be taken as sender, receiver and time

    def is_header(self, row: Row) -> bool:
        return self._lacking(row) is None

    def find(self, rows: Sequence[Row]) -> int | None:
        """Number the first row that names every wanted column."""
        return next((number for number, row in enumerate(rows) if self.is_header(row)), None)

    def explain(self, rows: Sequence[Row]) -> InputError:
        """Say which column the likeliest header lacks: that is the first of the widest rows."""
        filled = [row for row in rows if any(str(cell).strip() for cell in row)]
        if not filled:
            return InputError("it is empty.")
        widest = max(sum(bool(str(cell).strip()) for cell in row) for row in filled)
        # A column of row numbers has no name, so a header may be one short.
        row = next(row for row in filled if sum(bool(str(cell).strip()) for cell in row) >= max(widest - 1, 1))
        names = [name for cell in row if (name := str(cell).strip()[:40])]
        lacking = self._lacking(row) or self.columns[0][0]
        if lacking.startswith("*"):
            return InputError(
                f"no column x has a twin x{lacking[1:]} among {names[:12]}. Set control_suffix in [data] or, if each "
                'control has a row of its own, columns = { case = "...", stratum = "..." }.'
            )
        advice = f'Give your own names in {self.place}, as in columns = {{ {lacking} = "..." }}.'
        if len(filled) > 1:
            example = ", ".join(f'"{spellings[0]}"' for spellings in self.columns)
            advice += f" If the file has no header row, name its columns there: header = [{example}, ...]."
        return InputError(f"no column is named {lacking!r}. {suggest(lacking, names)} {advice}")

    def _lacking(self, row: Row) -> str | None:
        names = set(map(canonical, row))

        def has(spelling: str) -> bool:
            return any(name + spelling[1:] in names for name in names) if spelling[:1] == "*" else spelling in names

        return next((own[0] for own in self.columns if not any(has(canonical(name)) for name in own)), None)
