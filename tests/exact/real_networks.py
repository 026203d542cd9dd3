"""The public data sets with known answers, which are not part of the repository."""

from pathlib import Path

import pytest

from remscale.data_specs.settings.data import Data
from remscale.pipeline.ingest.update import ingest
from remscale.pipeline.resources import Resources

DATA = Path(__file__).resolve().parents[3] / "shared" / "data"
ONE = Resources(workers=1)
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason=f"the public data sets are not in {DATA}")
NIPS = (
    "sender_outdegree",
    "sender_indegree",
    "receiver_outdegree",
    "receiver_indegree",
    "reciprocity",
    "transitivity",
    "shared_receivers",
    "cycle",
    "shared_senders",
)


def irvine_50(root):
    folder = DATA / "irvine-50"
    return ingest(Data(source=folder / "events.csv", nodes=folder / "nodes.csv", network="first-contact"), root, ONE)


def irvine(root, network="first-contact"):
    columns = {"sender": "src", "receiver": "dst"}
    return ingest(Data(source=DATA / "irvine" / "CollegeMsg.txt.gz", columns=columns, network=network), root, ONE)


def hep_th(root):
    return ingest(Data(source=DATA / "hep-th" / "events.csv.gz", nodes=DATA / "hep-th" / "nodes.csv.gz"), root, ONE)
