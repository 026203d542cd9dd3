"""Fetch over HTTP: resumable, verified, with capped retries, and with a key that goes to one origin only."""

import hashlib
import logging
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path
from typing import Any

import httpx
import tenacity

from remscale.data_specs.errors import InputError, SourceAbsent
from remscale.pipeline.runtime.progress import progress

ATTEMPTS = 5  # in a row that bring nothing new: the portal allows a key only 20 downloads of one file in a year
_LONGEST_WAIT = 60
# The portal may answer with a sentence that holds the file's address, and ends with a full stop.
_ADDRESS = re.compile(r"""https?://[^\s"'<>]*[^\s"'<>.,]""")


class _PassingError(Exception):
    """A failure that may not recur."""

    def __init__(self, message: str, wait: float | None = None) -> None:
        super().__init__(message)
        self.wait = wait


def _pause(state: tenacity.RetryCallState, fruitless: int) -> float:
    asked = getattr(state.outcome.exception(), "wait", None) if state.outcome else None
    return min(_LONGEST_WAIT, 0.5 * 2**fruitless if asked is None else asked)


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


class Fetcher:
    """Sends ``key`` only to the origin of ``home``. No message or log holds the key or a signed address."""

    def __init__(self, client: httpx.Client, home: str, key: str | None) -> None:
        self._client, self._home, self._key = client, httpx.URL(home), key
        self._signed: httpx.URL | None = None  # from which the last attempt got bytes, if it then broke off

    def json(self, url: str, label: str) -> Any:
        def attempt() -> Any:
            with closing(self._get(httpx.URL(url), label, {})) as response:
                response.read()
                try:
                    return response.json()
                except ValueError:
                    raise _PassingError("the reply is not JSON") from None

        return self._retry(attempt, label)

    def zip(self, url: str, target: Path, md5: str | None = None) -> None:
        """Download to ``target``, which appears only once the whole archive has passed its checks."""
        partial = target.with_name(f"{target.name}.part")

        self._signed = None

        def attempt() -> None:
            # Going on from the address that the portal gave does not count as another download, until it expires.
            signed, self._signed = self._signed, None
            try:
                self._resume(signed or httpx.URL(url), partial, target.name)
            except InputError:
                if signed is None:
                    raise
                raise _PassingError("the address has expired") from None
            self._signed = None
            if fault := _fault_of(partial, md5):
                partial.unlink()
                raise _PassingError(fault)

        self._retry(attempt, target.name, lambda: partial.stat().st_size if partial.exists() else 0)
        partial.replace(target)

    def _resume(self, url: httpx.URL, partial: Path, label: str, *, may_refer: bool = True) -> None:
        have = partial.stat().st_size if partial.exists() else 0
        with closing(self._get(url, label, {"Range": f"bytes={have}-"} if have else {})) as response:
            if response.status_code == 416:
                return
            have = have if response.status_code == 206 else 0
            length = response.headers.get("Content-Length")
            # httpx raises if the body falls short of that length.
            blocks = response.iter_bytes()
            first = next(blocks, b"")
            if not have and not first.startswith(b"PK"[: len(first)]):
                # What is here already must outlast a reply that is no zip.
                address = _ADDRESS.search(b"".join([first, *islice(blocks, 16)]).decode(errors="replace"))
                if not (address and may_refer) or first.lstrip().startswith(b"<"):
                    raise _PassingError("what arrived is not a zip")
                return self._resume(httpx.URL(address[0]), partial, label, may_refer=False)
            with (
                partial.open("ab" if have else "wb") as file,
                progress(label, have + int(length) if length else None) as advance,
            ):
                advance(have)
                self._signed = response.url
                for block in chain([first], blocks):
                    advance(file.write(block))

    def _get(self, url: httpx.URL, label: str, headers: dict[str, str]) -> httpx.Response:
        for _ in range(6):
            key = {"X-API-KEY": self._key} if self._key and _origin(url) == _origin(self._home) else {}
            request = self._client.build_request("GET", url, headers={"Accept-Encoding": "identity"} | headers | key)
            response = self._client.send(request, stream=True)
            status = response.status_code
            if response.is_success or status == 416:
                return response
            response.close()
            if response.has_redirect_location:
                url = url.join(response.headers["Location"])
            elif status in (401, 403) and key:
                raise InputError(
                    f"The USPTO portal refused the key ({status}) for {label}. "
                    "Check USPTO_API_KEY, or unset it to use Zenodo."
                )
            elif status in (403, 408, 429) or status >= 500:
                wait = response.headers.get("Retry-After", "")
                raise _PassingError(f"the server answered {status}", float(wait) if wait.isdigit() else None)
            else:
                raise (SourceAbsent if status == 404 else InputError)(
                    f"{url.host} answered {status} for {label}. Fetch the file by hand into the study's source folder."
                )
        raise InputError(f"{url.host} redirects {label} in a loop. Try again later.")

    def _retry(self, attempt: Callable[[], Any], label: str, reached: Callable[[], int] = int) -> Any:
        """Try until ``ATTEMPTS`` in a row end with no more bytes, as ``reached`` counts them, than any before."""
        passing = (_PassingError, httpx.TransportError)
        furthest, fruitless = reached(), 0

        def count(state: tenacity.RetryCallState) -> None:
            nonlocal furthest, fruitless
            fruitless = 0 if reached() > furthest else fruitless + 1
            furthest = max(furthest, reached())

        retrying = tenacity.Retrying(
            after=count,
            stop=lambda state: fruitless >= ATTEMPTS,
            wait=lambda state: _pause(state, fruitless),
            retry=tenacity.retry_if_exception_type(passing),
            reraise=True,
        )
        try:
            return retrying(attempt)
        except passing as error:
            # A transport error's text may quote a header or an address.
            cause = str(error) if isinstance(error, _PassingError) else type(error).__name__
            raise InputError(
                f"{label} could not be fetched: {ATTEMPTS} attempts in a row brought nothing ({cause}). "
                "Run again later; it resumes."
            ) from None


def _fault_of(path: Path, md5: str | None) -> str | None:
    try:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                return "the zip fails its CRC"
    except (zipfile.BadZipFile, zlib.error, EOFError):
        return "what arrived is not a whole zip"
    if md5:
        with path.open("rb") as file:
            if hashlib.file_digest(file, "md5").hexdigest() != md5:
                return "its MD5 is not the published one"
    return None


@contextmanager
def open_fetcher(home: str, key: str | None) -> Iterator[Fetcher]:
    # These libraries log each address and header, and a redirect's address is signed.
    loggers = {logger: logger.level for logger in map(logging.getLogger, ("httpx", "httpcore"))}
    for logger in loggers:
        logger.setLevel(logging.WARNING)
    try:
        with httpx.Client(timeout=60, headers={"User-Agent": f"remscale/{version('remscale')}"}) as client:
            yield Fetcher(client, home, key)
    finally:
        for logger, level in loggers.items():
            logger.setLevel(level)
