"""Downloads, against two local servers that behave as the portal and its file host are said to."""

import io
import json
import logging
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from remscale import InputError, __version__
from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.needs import Needs
from remscale.pipeline.sources import transfer
from remscale.pipeline.sources.download import ZENODO, download_patents

KEY = "k3y-that-is-secret"
TABLES = ["g_patent", "g_us_patent_citation", "g_patent_abstract", "g_ipc_at_issue"]


def zipped(text):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo("x.tsv"), text * 2000)
    return buffer.getvalue()


class Hosts:
    """``faults`` lists what goes wrong with the next requests for a file."""

    def __init__(self):
        self.files = {f"{name}.tsv.zip": zipped(name) for name in TABLES}
        self.weeks = {
            name: zipped(name) for name in ("ipg251230.zip", "ipg260106.zip", "ipg260106_r1.zip", "ipg260113.zip")
        }
        self.release, self.faults, self.requests = "2026-04-10 09:00:00", [], []
        hosts = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                hosts.requests.append((self.server, self.path, self.headers))
                status, headers, body = (hosts.portal if self.server is hosts.servers[0] else hosts.storage)(self)
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self.servers = [ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.api, self.cdn = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)
        for server in self.servers:
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()

    def portal(self, request):
        if request.headers["X-API-KEY"] != KEY:
            return 403, {}, b""
        if request.path.startswith("/files/"):
            signed = f"{self.cdn}/{request.path.split('/')[-1]}?signature=SIGNED"
            if self.faults[:1] == ["address in body"]:
                self.faults.pop(0)
                return 200, {}, f'"Use this address to download: {signed}. It expires soon."'.encode()
            return 302, {"Location": signed}, b""
        files = [
            {"fileName": name, "fileReleaseDate": self.release, "fileDownloadURI": f"{self.api}/files/P/{name}",
             "fileDataToDate": f"20{name[3:5]}-{name[5:7]}-{name[7:9]}"}
            for name in [*(self.files if "PVGPATDIS" in request.path else self.weeks), "README.pdf"]
        ]  # fmt: skip
        product = {"productToDate": "2025-12-31", "productFileBag": {"fileDataBag": files}}
        return 200, {}, json.dumps({"bulkDataProductBag": [product]}).encode()

    def storage(self, request):
        body = (self.files | self.weeks).get(request.path.split("?")[0][1:])
        if body is None:
            return 404, {}, b""
        fault = self.faults.pop(0) if self.faults else None
        start = int(request.headers.get("Range", "bytes=0-")[6:-1]) if fault != "no ranges" else 0
        if fault == "expired":
            return 404, {}, b""
        if fault == "trickle":
            return 206 if start else 200, {"Content-Length": len(body) - start}, body[start : start + 500]
        if fault == "busy":
            return 429, {"Retry-After": 0}, b""
        rest = {"page": b"<html>Sign in</html>", "corrupt": body[:99] + b"?" + body[100:]}.get(fault, body[start:])
        return 206 if start else 200, {"Content-Length": len(rest)}, rest[:5000] if fault == "cut" else rest


@pytest.fixture
def hosts(monkeypatch):
    monkeypatch.delenv("USPTO_API_KEY", raising=False)
    monkeypatch.setattr(transfer, "_LONGEST_WAIT", 0)
    made = Hosts()
    yield made
    for server in made.servers:
        server.shutdown()
        server.server_close()


def download(hosts, folder, *needs):
    hosts.requests.clear()
    download_patents(
        Data(format="patentsview", source=folder, updates=folder / "weekly"),
        *needs,
        zenodo_url=hosts.cdn,
        portal_url=hosts.api,
    )
    return {path.name: path.read_bytes() for path in folder.glob("*.zip")}


@pytest.mark.parametrize("faults", [[], ["cut", "cut"], ["cut", "no ranges"], ["busy", "page", "corrupt"]])
def test_the_keyless_release_arrives_whole_and_only_once(hosts, tmp_path, faults):
    hosts.faults = list(faults)
    assert download(hosts, tmp_path) == hosts.files
    if faults == ["cut", "cut"]:
        assert [headers["Range"] for *_, headers in hosts.requests[:3]] == [
            None,
            "bytes=5000-",
            "bytes=10000-",
        ]
    assert download(hosts, tmp_path) == hosts.files
    assert not hosts.requests


def test_retries_are_capped_and_a_later_run_resumes(hosts, tmp_path):
    hosts.faults = [None, "cut", *["busy"] * 20]
    with pytest.raises(InputError, match=r"g_us_patent_citation.tsv.zip could not be fetched.*429"):
        download(hosts, tmp_path)
    assert len(hosts.requests) == 2 + transfer.ATTEMPTS
    assert not list(tmp_path.glob("*.zip"))
    hosts.faults = []
    assert download(hosts, tmp_path) == hosts.files
    assert [headers["Range"] for *_, headers in hosts.requests] == ["bytes=5000-", *[None] * 5]


def test_a_download_names_itself_and_goes_on_while_it_makes_progress(hosts, tmp_path):
    hosts.faults = ["trickle", "busy", "busy"] * 8
    assert download(hosts, tmp_path) == hosts.files
    assert {headers["User-Agent"] for *_, headers in hosts.requests} == {f"remscale/{__version__}"}
    assert ZENODO.endswith("/15783125/files")


def test_starting_over_again_and_again_is_no_progress(hosts, tmp_path):
    hosts.faults = ["cut", "corrupt"] * 50
    with pytest.raises(InputError, match="5 attempts in a row"):
        download(hosts, tmp_path)
    assert len(hosts.requests) < 10


def test_a_broken_transfer_spends_no_more_of_the_keys_downloads_than_it_must(hosts, tmp_path, monkeypatch):
    monkeypatch.setenv("USPTO_API_KEY", KEY)
    hosts.faults = ["trickle"] * 7 + ["expired"]
    assert download(hosts, tmp_path) == hosts.files
    assert sum(path == "/files/P/g_patent.tsv.zip" for _, path, _ in hosts.requests) == 2


@pytest.mark.parametrize("key", ["", KEY])
def test_a_table_put_in_by_hand_stays_and_the_others_are_fetched(hosts, tmp_path, monkeypatch, caplog, key):
    monkeypatch.setenv("USPTO_API_KEY", key)
    (tmp_path / "g_patent.tsv.zip").write_bytes(b"mine")
    assert download(hosts, tmp_path) == hosts.files | {"g_patent.tsv.zip": b"mine"}
    assert "Your own g_patent stays" in caplog.text


def test_the_key_goes_to_the_portal_alone_and_is_never_logged(hosts, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("USPTO_API_KEY", KEY)
    caplog.set_level(logging.DEBUG)
    hosts.faults = ["address in body"]
    assert download(hosts, tmp_path) == hosts.files
    assert sorted(path.name for path in tmp_path.glob("weekly/*.zip")) == [
        "ipg260106_r1.zip",
        "ipg260113.zip",
    ]
    assert {(server is hosts.servers[0], headers["X-API-KEY"]) for server, _, headers in hosts.requests} == {
        (True, KEY),
        (False, None),
    }
    written = caplog.text + (tmp_path / "downloads.json").read_text()
    assert "g_patent" in caplog.text and KEY not in written and "SIGNED" not in written


def test_only_a_new_release_is_fetched_again_and_zenodo_never_replaces_it(hosts, tmp_path, monkeypatch):
    monkeypatch.setenv("USPTO_API_KEY", KEY)
    download(hosts, tmp_path)
    download(hosts, tmp_path)
    assert [path for _, path, _ in hosts.requests] == ["/PVGPATDIS", "/PTGRXML"]
    hosts.release, hosts.files["g_patent.tsv.zip"] = "2026-10-01", zipped("newer")
    assert download(hosts, tmp_path) == hosts.files
    monkeypatch.delenv("USPTO_API_KEY")
    download(hosts, tmp_path)
    assert not hosts.requests


def test_a_wrong_key_is_not_retried_or_quoted(hosts, tmp_path, monkeypatch):
    monkeypatch.setenv("USPTO_API_KEY", "mistyped")
    with pytest.raises(InputError, match="refused the key") as caught:
        download(hosts, tmp_path)
    assert len(hosts.requests) == 1 and "mistyped" not in str(caught.value)


@pytest.mark.parametrize("key", ["", KEY])
def test_publications_come_if_they_are_offered_and_people_if_the_terms_need_them(hosts, tmp_path, monkeypatch, key):
    monkeypatch.setenv("USPTO_API_KEY", key)
    usual = {*hosts.files, "g_us_application_citation.tsv.zip"}
    hosts.files |= {
        f"{name}.tsv.zip": zipped(name) for name in ("g_us_application_citation", "g_assignee_disambiguated")
    }
    assert download(hosts, tmp_path).keys() == usual
    assert download(hosts, tmp_path, Needs(topics=("assignees",))) == hosts.files
    with pytest.raises(InputError, match="g_wipo_technology"):
        download(hosts, tmp_path, Needs(topics=("fields",)))
