"""Turn what a library raises over a file's content into a message that names the file."""

import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import duckdb
import pyarrow as pa

from remscale.data_specs.errors import InputError

UNPARSED = (duckdb.InvalidInputException, duckdb.ConversionException, duckdb.NotImplementedException)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Put the file's name on whatever goes wrong with its content."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, pa.ArrowInvalid) as error:
        raise InputError(f"{path} is damaged or cut off ({error}). Download or copy it again.") from None
    except UNPARSED as error:
        cause = " ".join(line[:200] for line in str(error).split("Possible")[0].splitlines()[:4])
        raise InputError(f"{path} cannot be read. {cause} Correct it, or download it again.") from None
    except UnicodeError as error:
        raise InputError(f'{path}: {error}. Set encoding = "..." in [data].') from None
    except LookupError as error:
        if type(error) is not LookupError:
            raise
        raise InputError(f"{path}: {error}. Correct `encoding` in [data].") from None
    except OSError as error:
        # Arrow reports a damaged compressed stream as an OSError with no number.
        if error.errno:
            raise
        raise InputError(f"{path} is damaged or cut off ({error}). Download or copy it again.") from None
