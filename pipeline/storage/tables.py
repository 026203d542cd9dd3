"""Store a table as a part that is named by its content."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash

from remscale.pipeline.storage.folder import Folder, Part


def write_table(folder: Folder, label: str, table: pa.Table) -> Part:
    """Store a table under the hash of its bytes, so that an unchanged one keeps its name."""
    sink = pa.BufferOutputStream()
    numbers = [f.name for f in table.schema if pa.types.is_integer(f.type)]
    pq.write_table(
        table.combine_chunks(),
        sink,
        compression="lz4",
        use_dictionary=["time", "exit", "reason", "category", "classes.list.element"],
        column_encoding=dict.fromkeys(numbers, "DELTA_BINARY_PACKED"),
        write_statistics=["key", "time"],
        row_group_size=2**20,
    )
    content = sink.getvalue()

    def write(path: Path) -> dict[str, Any]:
        path.write_bytes(memoryview(content))
        reasons = pc.value_counts(table["reason"].drop_null()).to_pylist() if "reason" in table.schema.names else []
        return {"rows": table.num_rows, "reasons": {row["values"]: row["counts"] for row in reasons}}

    return folder.write(f"{label}-{xxhash.xxh3_128_hexdigest(content)}.parquet", write)


def write_level_names(folder: Folder, names: Mapping[str, pa.Array]) -> dict[str, Part]:
    """Store the names of each node term's levels."""
    return {term: write_table(folder, "levels", pa.table({"name": names[term]})) for term in sorted(names)}
