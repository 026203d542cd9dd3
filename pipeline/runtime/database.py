"""The one place where SQL runs. Values and paths are bound, and users' names go through ``quote``."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pandas  # noqa: F401 (DuckDB would import it in mid-query, where Ctrl-C can leave that import hanging)
import pyarrow as pa

from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.memory import Budget

log = logging.getLogger(__name__)


def quote(name: str) -> str:
    """Spell any text as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def literal_path(path: Path | str) -> str:
    """Keep DuckDB from reading a file's name as a glob."""
    return re.sub(r"([*?\[])", r"[\1]", str(path))


class Database:
    """A DuckDB connection for one thread."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, scratch: Path, memory_bytes: int) -> None:
        self._connection = connection
        self._n_variables = 0
        self.scratch = scratch
        self.memory_bytes = memory_bytes  # of the whole process

    def run(self, sql: str, **values: Any) -> list[tuple[Any, ...]]:
        log.debug("%s", sql)
        return self._connection.execute(sql, values).fetchall()

    def value(self, sql: str, **values: Any) -> Any:
        """Return the first cell, or None if there is no row."""
        rows = self.run(sql, **values)
        return rows[0][0] if rows else None

    def table(self, sql: str, **values: Any) -> pa.Table:
        log.debug("%s", sql)
        return self._connection.sql(sql, params=values or None).to_arrow_table()

    def batches(self, sql: str, rows: int, **values: Any) -> pa.RecordBatchReader:
        log.debug("%s", sql)
        return self._connection.sql(sql, params=values or None).to_arrow_reader(rows)

    def bind(self, value: Any) -> str:
        """Return an expression for ``value`` that, unlike a parameter, can stand in a view."""
        self._n_variables += 1
        self.run(f"SET VARIABLE v{self._n_variables} = $value", value=value)
        return f"getvariable('v{self._n_variables}')"

    def parquet(self, paths: Sequence[Path | str], *, by_name: bool = False) -> str:
        """Return a table expression that reads these files."""
        files = self.bind([literal_path(path) for path in paths])
        return f"read_parquet({files}, hive_partitioning = false, union_by_name = {by_name})"

    def columns(self, table: str) -> dict[str, str]:
        """Give the name and type of each column of a table expression."""
        return {name: kind for name, kind, *_ in self.run(f"DESCRIBE FROM {table}")}

    def register(self, name: str, table: pa.Table | pa.RecordBatchReader) -> None:
        self._connection.register(name, table)

    def write(self, sql: str, path: Path, *options: str) -> int:
        """Write a query's rows as Parquet, and count them."""
        settings = ", ".join(["FORMAT parquet", *options])
        return int(self.value(f"COPY ({sql}) TO $path ({settings})", path=str(path)))

    @contextmanager
    def sibling(self) -> Iterator["Database"]:
        """Connect again to the same tables and macros, for another thread."""
        with self._connection.cursor() as cursor:
            yield Database(cursor, self.scratch, self.memory_bytes)


@contextmanager
def connect(scratch: Path, resources: Resources, *, share: float = 0.55) -> Iterator[Database]:
    """Open a database that spills to ``scratch`` past ``share`` of the memory setting."""
    scratch.mkdir(parents=True, exist_ok=True)
    memory_bytes = Budget(resources).take(resources.memory_bytes * share)
    config: dict[str, Any] = {
        "memory_limit": f"{memory_bytes}B",
        "threads": max(1, min(resources.workers, memory_bytes // 300_000_000)),
        "temp_directory": str(scratch / "spill"),
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
        "enable_external_file_cache": False,
    }
    with duckdb.connect(config=config) as connection:
        database = Database(connection, scratch, resources.memory_bytes)
        database.run("SET enable_progress_bar = false; SET streaming_buffer_size = '32MB'")
        try:
            yield database
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # DuckDB's name for Ctrl-C
                raise KeyboardInterrupt from None
            raise
