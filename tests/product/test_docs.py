"""The manual's examples run, and it names every key."""

import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from studies import ROOT

from remscale.data_specs.settings.study_file import KEYS, check_settings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, languages):
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python|sh")], ids=lambda page: page.name)
@pytest.mark.slow
def test_the_examples_run(page, tmp_path):
    """A page's Python runs as one script, and then its commands. Blocks marked `shell` need more than a test has."""
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for language, runner in (("python", [sys.executable]), ("sh", ["bash", "-e"])):
        (script := tmp_path / f"example.{language}").write_text("\n".join(code for _, code in blocks(page, language)))
        done = subprocess.run([*runner, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


def test_the_studies_in_the_manual_and_the_shipped_one_are_valid():
    texts = [code for page in PAGES for _, code in blocks(page, "toml")] + [
        (ROOT / "data_specs/patents.toml").read_text()
    ]
    for text in texts:
        tables = tomllib.loads(text)
        assert check_settings(tables | {"data": {"source": "events.csv"} | tables.get("data", {})}, ROOT).data.source


def test_every_key_is_documented_and_every_link_leads_somewhere():
    reference = (ROOT / "docs" / "study.md").read_text()
    assert [key for keys in KEYS.values() for key in keys if f"{key}`" not in reference] == []
    links = [page.parent / target for page in PAGES for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text())]
    assert links and [link for link in links if not link.exists()] == []
