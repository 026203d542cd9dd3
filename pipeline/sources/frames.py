"""Put data frames in files, so that they are read as any other table is."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from remscale.data_specs.errors import InputError
from remscale.data_specs.settings.data import Data
from remscale.pipeline.sources.fingerprints import fingerprint
from remscale.pipeline.storage.folder import write_atomically

if TYPE_CHECKING:
    import pyarrow as pa


def frame_paths(data: Data, folder: Path) -> dict[str, Path]:
    """Give, by key, the file in ``folder`` for each source that is a data frame."""
    keys = [key for key, source in data.sources().items() if not isinstance(source, str | Path)]
    return {key: folder / f"{'events' if key == 'source' else key}.parquet" for key in keys}


def save_frames(data: Data, folder: Path) -> Data:
    """Write each data frame as Parquet, and put its path in its place. An unchanged file keeps its stamp."""
    paths: dict[str, Any] = frame_paths(data, folder)
    for key, path in paths.items():
        import pyarrow.parquet as pq

        table, fresh = _as_table(data.sources()[key], path.stem), path.with_suffix(".new")
        write_atomically(fresh, lambda temporary: pq.write_table(table, temporary))  # noqa: B023
        if path.exists() and fingerprint(path).hash == fingerprint(fresh).hash:
            fresh.unlink()
        else:
            fresh.replace(path)
    return data.with_sources(paths)


def _as_table(frame: Any, role: str) -> "pa.Table":
    import pyarrow as pa

    try:
        # Arrow keeps a pandas index of consecutive numbers only in its notes.
        index = getattr(getattr(frame, "index", None), "name", None)
        table = pa.table(frame if index is None or index in frame.columns else frame.reset_index())
        # pandas adds its unnamed index as a column.
        kept = [k for k, name in enumerate(table.schema.names) if not name.startswith("__index")]
        names = [table.schema.names[k] for k in kept]
        return pa.table([_plain(table.column(k)) for k in kept], names, metadata=table.schema.metadata)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"The table of {role} cannot be read: {error}. Give each column its own name, and values of one type."
        ) from None


def _plain(column: "pa.ChunkedArray") -> "pa.ChunkedArray":
    """Name the levels of a categorical column by text, the only kind that Parquet keeps as categories."""
    import pyarrow as pa

    if pa.types.is_nested(column.type) and pa.types.is_dictionary(getattr(column.type, "value_type", column.type)):
        as_text = pa.large_list(pa.dictionary(pa.int64(), pa.string()))
        return column.cast(as_text).cast(pa.large_list(pa.string()))
    if not pa.types.is_dictionary(column.type):
        return column
    chunks = []
    for chunk in column.chunks:
        levels = chunk.dictionary
        if isinstance(levels.type, pa.BaseExtensionType):  # such as the intervals of pandas.cut
            levels = pa.array(map(str, levels.to_pandas()))
        chunks.append(pa.DictionaryArray.from_arrays(chunk.indices.cast(pa.int32()), levels.cast(pa.string())))
    return pa.chunked_array(chunks, pa.dictionary(pa.int32(), pa.string()))
