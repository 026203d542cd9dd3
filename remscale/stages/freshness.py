"""Spell what a stage is made from as its key, and say how two keys differ."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any

from remscale.data_specs.settings.data import Data
from remscale.data_specs.settings.study import Settings
from remscale.pipeline.sources.fingerprints import stamp
from remscale.pipeline.storage.folder import Snapshot, digest

Digests = dict[str, str]  # of each thing that a stage reads, by a name for messages; those of settings start with "["

# Results of remscale 0.1 have none of these, and stand in for any.
PILOT_INPUT, REACH_INPUT = "the model from which controls are drawn", "the texts that the study reaches"
TOPICS_INPUT = "the people and places to read"


def digest_settings(table: str, values: Any, *but: str) -> Digests:
    """Digest each key of one table of the study, ``but`` some."""

    def spelt(name: str) -> Any:
        value = getattr(values, name)
        # 5 and 5.0 are one time.
        return float(value) if name in ("start", "end", "split") and type(value) is int and value < 2**53 else value

    return {f"[{table}] {key.name}": digest(spelt(key.name)) for key in fields(values) if key.name not in but}


def digest_files(paths: Iterable[Path]) -> Digests:
    """Digest each file's stamp. The stage itself then finds out whether its content has changed."""
    return {str(path): digest(stamp(path)) if path.exists() else "" for path in paths}


def key_of(inputs: Digests) -> str:
    """Spell inputs as a snapshot's key, in full, so that ``why_stale`` can say what differs."""
    return json.dumps(inputs, sort_keys=True)


def list_changes(inputs: Digests, committed: Snapshot) -> list[str]:
    """Name the given inputs that differ from those of ``committed``. A key that it lacks was at its default."""
    before = {name: inputs.get(name) for name in (PILOT_INPUT, REACH_INPUT, TOPICS_INPUT)} | _inputs_of(committed)
    return [
        f"{name} {'changed' if name in before else 'is new'}"
        for name in inputs
        if inputs[name] != before.get(name, _defaults().get(name))
    ]


def why_stale(inputs: Digests, committed: Snapshot | None) -> list[str]:
    """Give the reasons to run a stage; none if it is up to date."""
    if committed is None:
        return ["it has not been run"]
    gone = [f"{name} is gone" for name in _inputs_of(committed) if name not in inputs]
    return list_changes(inputs, committed) + gone + ([] if committed.is_whole() else ["a part is missing or damaged"])


def describe_reasons(reasons: Sequence[str]) -> str:
    return "; ".join(reasons[:4]) + (f"; and {len(reasons) - 4} more" if len(reasons) > 4 else "")


def _inputs_of(committed: Snapshot) -> Digests:
    return dict(json.loads(committed.key)) if committed.key.startswith("{") else {}


@cache
def _defaults() -> Digests:
    usual = Settings(data=Data(source=None))
    return {
        name: value for t in fields(usual) for name, value in digest_settings(t.name, getattr(usual, t.name)).items()
    }
