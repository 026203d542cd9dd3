"""Find the columns of a user's table by the roles that the study gives them, and read its ids."""

from remscale.data_specs.errors import InputError
from remscale.data_specs.schemas import IN_SEQUENCE
from remscale.data_specs.settings.spelling import LISTED_ROLES
from remscale.pipeline.readers.parsing.cells import SAMPLED_CELLS, Cells
from remscale.pipeline.readers.parsing.records import comment_advice
from remscale.pipeline.readers.staged import Request


def spellings(request: Request, role: str) -> list[str]:
    """List the names that a column may have: the study's, then the usual ones."""
    own = request.spelling
    usual = ["entry", *own.names_of("time"), "time"] if role == "entry" else [role]
    usual += [f"{role}s"] if role in LISTED_ROLES and request.data.is_hyper else []
    patent_id = ["patent_id"] if role == "id" and request.data.is_patents else []
    return [*own.names_of(role)[:1], *usual, *patent_id]


def find_column(cells: Cells, role: str) -> str | None:
    """Find the column that has a role, and note which of the study's names found it."""
    column = cells.find(*spellings(cells.request, role))
    for key in (role, "time") if role == "entry" else (role,):
        if column and column == cells.find(*cells.spelling.names_of(key)[:1]):
            cells.findings.acted.add(f"columns.{key}")
            break
    return column


def required_column(cells: Cells, role: str) -> str:
    return find_column(cells, role) or cells.require(*spellings(cells.request, role))


def optional_column(cells: Cells, role: str) -> str | None:
    """Find a column that must be there only if the study names it."""
    return required_column(cells, role) if role in cells.spelling.columns else find_column(cells, role)


def read_id(cells: Cells, column: str) -> str:
    """Read a column of ids as untidied text, NULL where missing. Refuse what would make a false node."""
    if cells.is_plain(column):
        return column
    kind, place = cells.types[column], cells.request.place
    lost = "has lost digits, as large numbers do in a spreadsheet or a float", "Save the ids as text."
    if kind in ("DOUBLE", "FLOAT"):
        cells.refuse(column, f"isfinite({column}) AND abs({column}) >= {2**53 if kind == 'DOUBLE' else 2**24}", *lost)
    text = cells.text(column)
    if kind != "VARCHAR":
        return f"CASE WHEN NOT {cells.is_missing(text)} THEN {text} END" if cells.spelling.missing else text
    cells.refuse_stray_quotes(column)
    if text != column and cells.any(f"contains({column}, '+')"):
        # R writes 100000 as 1e+05, which is exact. A spreadsheet rounds from twelve digits on.
        cells.refuse(
            column, f"regexp_matches({column}, '(\\.\\d+[eE]\\+(1[1-9]|[2-9]\\d))|[eE]\\+(1[5-9]|[2-9]\\d)')", *lost
        )
    if cells.spelling.missing is None:
        _refuse_placeholders(cells, column)
    missing = cells.is_missing(column)
    if cells.spelling.missing and text != column:  # -99.0 is -99
        missing = f"({missing} OR {cells.is_missing(f'({text})')})"
    if not cells.any(f"contains({column}, chr(10)) OR {missing}"):
        return text
    cells.refuse(
        column, f"contains(trim({column}, ' ' || chr(10)), chr(10))", "spans several lines, so a quote is not closed"
    )
    if cells.spelling.missing is None and not cells.any(f"NOT regexp_full_match(trim({column}), '([A-Z]{{2}})?')"):
        advice = f'In {place}, set missing = [] if it is a code, or missing = ["NA"] if it is not.'
        cells.refuse(column, f"trim({column}) = 'NA'", "could be a missing id or a code like the others", advice)
    return f"CASE WHEN NOT {missing} THEN {text} END"


def _refuse_placeholders(cells: Cells, column: str) -> None:
    """Refuse a spreadsheet's error, and a bare sign such as Stata's dot among ids that are mostly numbers."""
    short = f"{column} < '0' OR {column} = '?'"  # every such cell sorts before the digits, which spares the rest
    if not cells.any(f"{column} <> '' AND ({short})"):
        return
    numbers = cells.mostly(column, f"try_cast({column} AS DOUBLE) IS NOT NULL", first=SAMPLED_CELLS)
    pattern = r"#(REF!|VALUE!|NAME\?|DIV/0!|NUM!|NULL!)" + (r"|[-.?*]+|\.[a-z]" if numbers else "")
    advice = f"Correct it or, in {cells.request.place}, list it under missing = [...]. With missing = [] it is an id."
    cells.refuse(column, f"regexp_full_match(trim({column}), '{pattern}')", "seems to stand for a missing id", advice)


def refuse_commented_rows(cells: Cells, *columns: str) -> None:
    """Refuse ids that start with a comment's mark, if theirs could be rows that were commented out."""
    if not cells.marked_rows or "c0" not in columns or cells.spelling.comment is not None:
        return
    marked = "regexp_matches({}, '^[#%]')".format
    ids = " UNION ALL ".join(f"SELECT trim({column}) FROM cells" for column in columns)
    doubtful = f"{marked('c0')} AND ltrim(c0, '#%\"') IN ({ids})"
    elsewhere = any(cells.any(marked(f"trim({column})")) for column in columns if column != "c0")
    if not elsewhere and cells.any(f"NOT {marked('c0')}"):
        numbers = not cells.any("NOT regexp_full_match(ltrim(c0, '#%'), '\\d*')")
        doubtful = marked("c0") if cells.commented or numbers else doubtful
    cells.refuse("c0", doubtful, "could be an id or the start of a comment", comment_advice(cells.request.place))


def read_ids(cells: Cells, *roles: str) -> list[str]:
    columns = [required_column(cells, role) for role in roles]
    refuse_commented_rows(cells, *columns)
    return [read_node(cells, column) for column in columns]


def read_sequence(cells: Cells) -> str | None:
    """Read each row's sequence, if the study has several."""
    if (name := cells.data.sequence) is None:
        return None
    if not (column := cells.find(name)):
        raise InputError(
            f"no column is named {name!r}. With `sequence`, every table that has ids says which sequence each row is "
            "of. A node that is in several has a row for each."
        )
    label = cells.derive(cells.label(column))
    cells.refuse(column, f"({label}) IS NULL", "names no sequence", "Fill it in.")
    cells.refuse(column, f"contains({label} || ' ', '{IN_SEQUENCE}')", f"has {IN_SEQUENCE!r} in it", "Rename it.")
    return label


def read_node(cells: Cells, column: str) -> str:
    """Read a column of ids as ``read_id`` does, each in its row's sequence if there are several."""
    raw, sequence = read_id(cells, column), read_sequence(cells)
    return cells.derive(in_sequence(sequence, raw)) if sequence else raw


def in_sequence(sequence: str, raw: str) -> str:
    """Put a sequence before an id, so that no two sequences share a node."""
    return f"{sequence} || '{IN_SEQUENCE}' || nullif(tidy_id({raw}), '')"


def refuse_column(cells: Cells, role: str, reason: str) -> None:
    """Refuse a column whose name promises a role that this table cannot give it."""
    if column := cells.find(*spellings(cells.request, role)):
        raise InputError(f"column {cells.names[column]!r} would be ignored, since {reason}. Rename or remove it.")


def receiver_key_sql(raw: str) -> str:
    """In two-mode data, a receiver is a different node from the sender that has the same id."""
    return f"CASE WHEN tidy({raw}) = '' THEN text_key('') ELSE text_key(chr(0) || tidy_id({raw})) END"


def rejected_sql(cells: Cells) -> str:
    """Give the condition under which the study's ``where`` sets a row aside."""
    conditions = ["false"]
    for name in cells.data.where:
        column = cells.require(name)
        cells.refuse_stray_quotes(column)
        text = f"tidy({cells.text(column)})"
        matches: dict[str | int, str] = {}
        for value in cells.data.allowed(name):
            if isinstance(value, bool):
                matches[value] = f"lower({text}) IN ('{str(value).lower()}', '{int(value)}')"
            else:
                matches[value] = f"{text} = {cells.database.bind(str(value))}"
        cells.findings.acted |= {f"where.{name} = {value}" for value, match in matches.items() if cells.any(match)}
        conditions.append(f"NOT ({' OR '.join(['false', *matches.values()])})")
    return " OR ".join(conditions)
