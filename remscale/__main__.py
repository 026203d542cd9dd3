"""The process of a command: its logging, its interrupts and its errors. ``python -m remscale`` runs it too."""

import errno
import gc
import logging
import os
import signal
import sys
import threading
import traceback
from typing import Any

from remscale.cli import app
from remscale.data_specs.errors import InputError

_GRACE_SECONDS = 3  # for an interrupted command to tidy up


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, since a progress bar redirects it.
        print(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage(), file=sys.stderr)


def _interrupt(number: int, frame: Any) -> None:
    """Stop as Python does and, should a library swallow that or hang, by force. A kill loses nothing committed."""
    # Raised inside an import, the interrupt would be printed and ignored, or abort the process.
    if any(caller.f_code.co_filename.startswith("<frozen importlib") for caller, _ in traceback.walk_stack(frame)):
        os._exit(128 + number)
    deadline = threading.Timer(_GRACE_SECONDS, os._exit, [128 + number])
    deadline.daemon = True
    deadline.start()
    raise KeyboardInterrupt


def main() -> None:
    """Run a command, and turn what the user can mend into a message."""
    signal.signal(signal.SIGINT, _interrupt)
    logger = logging.getLogger("remscale")
    logger.setLevel(logging.INFO)
    logger.addHandler(_Console())
    # Importing PyTorch and Numba makes a million lasting objects. Searching them for cycles would take a second.
    gc.set_threshold(500_000)
    try:
        app(prog_name="remscale")
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
        advice = "The disk is full: free some space" if full else "Mend that"
        sys.exit(f"Error: {error}. {advice} and run again. What was committed is safe.")
    except MemoryError:
        sys.exit("Error: out of memory. Lower --memory or --workers and run again. What was committed is safe.")
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
