"""Find the columns of a user's table by the roles that the study gives them."""

from remscale.data_specs.study import Data
from remscale.pipeline.readers.cells import Cells


def spellings(data: Data, name: str) -> list[str]:
    """List the names that a column may have: the study's, then the usual ones."""
    usual = [*data.names_of("time"), "time", "entry"] if name == "entry" else [name]
    patent_id = ["patent_id"] if name == "id" and data.is_patents else []
    return [*data.names_of(name)[:1], *usual, *patent_id]


def optional_column(cells: Cells, name: str) -> str | None:
    """Find a column that must be there only if the study names it."""
    names = spellings(cells.data, name)
    return cells.require(*names) if name in cells.data.columns else cells.find(*names)


def read_id(cells: Cells, name: str) -> str:
    column = cells.require(*spellings(cells.data, name))
    if cells.types[column] == "VARCHAR":
        cells.refuse(column, f"contains({column}, chr(10))", "spans several lines, so a quote is not closed")
    return cells.text(column)


def receiver_key_sql(raw: str) -> str:
    """In two-mode data, a receiver is a different node from the sender that has the same id."""
    return f"CASE WHEN tidy({raw}) = '' THEN text_key('') ELSE text_key(chr(0) || tidy_id({raw})) END"


def rejected_sql(cells: Cells) -> str:
    """Give the condition under which the study's ``where`` sets a row aside."""
    conditions = ["false"]
    for name, allowed in cells.data.where.items():
        values = cells.database.bind([str(v) for v in (allowed if isinstance(allowed, list | tuple) else [allowed])])
        conditions.append(f"NOT list_contains({values}, tidy({cells.text(cells.require(name))}))")
    return " OR ".join(conditions)
