"""Name the columns of an edge list that has no header, where its values leave no doubt."""

import re
from collections.abc import Sequence
from itertools import pairwise

from remscale.data_specs.errors import InputError

_KONECT = re.compile(r"%\s*(sym|asym|bip)\b")
_DATE = re.compile(r"\d+[-/.]\w+[-/.]\d+")
_UNIX_TIMES = 10**8  # seconds, by 1973


def guess_header(first_line: str, rows: Sequence[Sequence[str]]) -> tuple[str, ...]:
    """Give ``sender, receiver`` and perhaps ``weight`` and ``time``, or nothing if ``rows`` are no edge list.

    Three columns are refused unless the last holds times and the first does not.
    """
    first = rows[0]
    if len(first) == 4 and _KONECT.match(first_line):
        return "sender", "receiver", "weight", "time"
    if len(first) not in (2, 3) or not any(cell.strip()[:1].isdigit() for cell in first):
        return ()
    if len(first) == 2:
        return "sender", "receiver"
    if _KONECT.match(first_line):
        raise InputError(
            "its first line marks a KONECT file, whose third column is a weight, so it has no times. Use a file "
            'that has them, or name the columns in [data]: header = ["sender", "receiver", "time"].'
        )
    one, two, three = ([row[k].strip() for row in rows if len(row) == 3] for k in range(3))
    ids_are_last = _shared(two, three) > max(0.5, _shared(one, two)) and _could_be_times(one)
    if ids_are_last or _DATE.match(one[0]) or not _could_be_times(three):
        raise InputError(
            f"it has no header, and its rows, such as {list(first)}, are not clearly a sender, a receiver and a "
            'time. Name the columns in [data], as in header = ["time", "sender", "receiver"].'
        )
    return "sender", "receiver", "time"


def is_two_mode(first_line: str) -> bool:
    """Tell whether a KONECT file says that its senders and receivers are separate sets."""
    return bool((kind := _KONECT.match(first_line)) and kind[1] == "bip")


def _shared(some: list[str], others: list[str]) -> float:
    """Give the share of the distinct ``others`` that are among ``some``."""
    return len(set(others) & set(some)) / len(set(others))


def _could_be_times(cells: list[str]) -> bool:
    """Tell dates, Unix times, years and numbers in order from weights and ids."""
    numbers = [float(cell) for cell in cells if re.fullmatch(r"-?\d+(\.\d*)?([eE][-+]?\d+)?", cell)]
    if 2 * len(numbers) < len(cells):
        return any(re.search(r"\d", cell) for cell in cells)
    steps = {later > earlier for earlier, later in pairwise(numbers) if later != earlier}
    return len(steps) == 1 or all(x >= _UNIX_TIMES or 1700 <= x < 2200 for x in numbers)
