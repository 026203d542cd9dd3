"""Write a synthetic world as a PatentsView release, with the dirt that real ones have."""

import tomllib
import zipfile
from collections.abc import Callable, Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv
import pyarrow.parquet as pq

from remscale.features.synth.world import (
    DESIGN,
    FIRST_CATEGORY_WEEK,
    FIRST_DAY,
    N_STYLES,
    N_TOPICS,
    N_WEEKS,
    TOPIC_SHARE,
    WITHDRAWN,
    World,
    random,
)
from remscale.pipeline.resources import Resources
from remscale.pipeline.runtime.executor import Threads

WIDTH = 384
_SPEC = tomllib.loads(files("remscale.data_specs").joinpath("synth_topics.toml").read_text())
_PER_TOPIC = 200  # sentences
_BLOCK = 2**15  # patents written at a time
_CATEGORIES = pa.array(["", "cited by examiner", "cited by other", "cited by applicant"])


class Release:
    """The tables of a world. Each method takes a run of patents, and no row depends on the run."""

    def __init__(self, world: World) -> None:
        self.world = world
        design = world.status == DESIGN
        number = np.where(design, 242_582 + np.cumsum(design), 3_930_270 + np.cumsum(~design))
        self.ids = pc.binary_join_element_wise(pc.if_else(design, "D", ""), pa.array(number).cast(pa.string()), "")
        self.kinds = pc.if_else(design, "S", pc.if_else(world.week < 1304, "A", "B2"))
        days = (FIRST_DAY + 7 * np.arange(N_WEEKS)).astype("datetime64[D]")
        self.dates = pa.array(days.astype(str))
        self._months = pa.array(days.astype("datetime64[M]").astype("datetime64[D]").astype(str))
        rng = random(world.seed, 1)
        self._dice = rng.integers(0, 2**31, world.week.size)  # these are the world's own
        self._basis = np.linalg.qr(rng.standard_normal((WIDTH, N_TOPICS + N_STYLES)))[0].T.astype(np.float32)
        # Sentences lean towards a style, so that a language model's cosines follow the planted ones.
        self._leaning = rng.standard_normal((_PER_TOPIC, N_STYLES))
        sentences = []
        for _, vocabulary in _SPEC["topics"]:
            words = np.array(vocabulary.split())
            taste = self._leaning @ rng.standard_normal((N_STYLES, words.size)) + rng.gumbel(
                size=(_PER_TOPIC, words.size)
            )
            for n, order in enumerate(np.argsort(-taste)):
                sentences.append(_SPEC["sentences"][n % 5].format(*words[order[[0, 1, 2, 3, 0, 1]]]))
        self._sentences = pa.array(sentences)

    def patents(self, run: slice) -> pa.Table:
        world, dice = self.world, self._dice[run]
        dates = self.dates.take(world.week[run])
        titles = pa.array([words.split()[0].title() + " assembly" for _, words in _SPEC["topics"]])
        return pa.table(
            {
                "patent_id": self.ids[run],
                "patent_type": pc.if_else(world.status[run] == DESIGN, "design", "utility"),
                "patent_date": dates,
                "patent_title": pc.if_else(dice % 97 == 0, 'Clamp #4 for 2" pipe \\', titles.take(world.topic[run])),
                "wipo_kind": self.kinds[run],
                "num_claims": dice % 30 + 1,
                "withdrawn": pa.array(
                    (world.status[run] == WITHDRAWN) * 1, mask=(dice % 211 == 0) & (world.status[run] != WITHDRAWN)
                ),
                "filename": pc.replace_substring_regex(dates, r"^..(..)-(..)-(..)$", r"ipg\1\2\3.xml"),
            }
        )

    def abstracts(self, run: slice) -> pa.Table:
        world, dice = self.world, self._dice[run]
        affinity = (world.style[run] @ self._leaning.T).reshape(dice.size, -1, 5)
        picks = affinity.argmax(axis=1) * 5 + np.arange(5) + world.topic[run, None].astype(int) * _PER_TOPIC
        lists = pa.ListArray.from_arrays(np.arange(dice.size + 1) * 5, self._sentences.take(picks.ravel()))
        text = pc.binary_join(pc.if_else(dice % 3 == 0, pc.list_slice(lists, 0, 4), lists), " ")
        none = (world.status[run] == DESIGN) | (dice % 199 == 0)
        return pa.table(
            {
                "patent_id": self.ids[run],
                "patent_abstract": pc.if_else(none, pc.if_else(dice % 2 == 0, "", "NULL"), text),
            }
        )

    def ipc(self, run: slice) -> pa.Table:
        world = self.world
        owner, bit = np.nonzero(world.classes[run, None] & [1, 2, 4, 1])  # the first subclass recurs in another group
        owner += run.start
        dice, design = self._dice[owner] >> bit, world.status[owner] == DESIGN
        codes = pa.array([code for subclasses, _ in _SPEC["topics"] for code in subclasses.split()])
        code = codes.take(world.topic[owner] * 3 + bit % 3)
        section, digits, letter = (pc.utf8_slice_codeunits(code, *span) for span in ((0, 1), (1, 3), (3, 4)))
        blank = pa.repeat("", owner.size)
        return pa.table(
            {
                "patent_id": self.ids.take(owner),
                "ipc_sequence": np.arange(owner.size) - np.searchsorted(owner, owner),
                "classification_level": pa.repeat("A", owner.size),
                "section": pc.if_else(design, "D", pc.if_else(dice % 101 == 0, pc.utf8_lower(section), section)),
                "ipc_class": pc.if_else(dice % 13 == 0, pc.utf8_ltrim(digits, "0"), digits),
                "subclass": pc.if_else(design, "02", letter),
                "main_group": pa.array(dice % 19 + 1).cast(pa.string()),
                "subgroup": pa.repeat("00", owner.size),
                **dict.fromkeys(
                    (
                        "classification_value",
                        "classification_status",
                        "classification_data_source",
                        "action_date",
                        "ipc_version_indicator",
                    ),
                    blank,
                ),
            }
        )

    def citations(self, run: slice) -> pa.Table:
        from remscale.features.synth.kernels import EMPTY, MALFORMED, PADDED

        world = self.world
        offsets = world.offsets[run.start : run.stop + 1]
        sender = np.repeat(np.arange(run.start, run.stop), np.diff(offsets))
        cited, flaw = world.cited[offsets[0] : offsets[-1]], world.flaw[offsets[0] : offsets[-1]]
        sequence = np.arange(offsets[0], offsets[-1]) - world.offsets[sender]
        old, inside = cited < 0, np.maximum(cited, 0)
        target = pc.if_else(old, pa.array(-cited).cast(pa.string()), self.ids.take(inside))
        before, after = (pc.if_else(flaw == kind, mark, "") for kind, mark in ((PADDED, "0"), (MALFORMED, "X9")))
        target = pc.if_else(flaw == EMPTY, "", pc.binary_join_element_wise(before, target, after, ""))
        week, dice = world.week[sender], self._dice[sender] + sequence
        category = np.where(week < FIRST_CATEGORY_WEEK, 0, np.where(dice % 3 == 0, 1, np.where(week < 1930, 2, 3)))
        return pa.table(
            {
                "patent_id": self.ids.take(sender),
                "citation_sequence": sequence,
                "citation_patent_id": target,
                "citation_date": pc.if_else(
                    old, pc.if_else(dice % 50 == 0, "0000-00-00", "1969-03-01"), self._months.take(world.week[inside])
                ),
                "record_name": pc.if_else(cited % 2 == 0, "Roe et al.", "Doe"),
                "wipo_kind": pc.if_else(old, "A", self.kinds.take(inside)),
                "citation_category": _CATEGORIES.take(category),
            }
        )

    def vectors(self, run: slice) -> pa.Table:
        """Give int8 vectors whose cosines are the planted ones, up to rounding."""
        world = self.world
        latent = np.hstack(
            [
                np.eye(N_TOPICS)[world.topic[run]] * TOPIC_SHARE**0.5,
                world.style[run] * (1 - TOPIC_SHARE) ** 0.5,
            ]
        )
        values = self._basis.T @ latent.T.astype(np.float32)
        codes = np.rint(values * (127 / np.abs(values).max(axis=0))).astype(np.int8)
        return pa.table({"id": self.ids[run], **{f"v{k + 1}": codes[k] for k in range(WIDTH)}})

    def runs(self, first_week: int, stop_week: int) -> Iterator[slice]:
        first, stop = np.searchsorted(self.world.week, [first_week, stop_week]).tolist()
        return (slice(start, min(start + _BLOCK, stop)) for start in range(first, stop, _BLOCK))

    def tables(self) -> dict[str, Callable[[slice], pa.Table]]:
        """Give the method for each table, by its name."""
        return {
            "g_us_patent_citation": self.citations,
            "g_patent": self.patents,
            "g_ipc_at_issue": self.ipc,
            "g_patent_abstract": self.abstracts,
        }

    def write_tables(self, folder: Path, weeks: int = N_WEEKS, *, zipped: bool = False, abstracts: bool = True) -> None:
        """Write the snapshot that covers the first ``weeks`` weeks."""
        tables = {name: table for name, table in self.tables().items() if abstracts or name != "g_patent_abstract"}
        folder.mkdir(parents=True, exist_ok=True)

        def write(name: str) -> None:
            path, packed = folder / f"{name}.tsv", folder / f"{name}.tsv.zip"
            with path.open("wb") as file:
                for run in self.runs(0, weeks):
                    pacsv.write_csv(
                        tables[name](run),
                        file,
                        pacsv.WriteOptions(include_header=run.start == 0, delimiter="\t"),
                    )
            if zipped:
                with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                    archive.write(path, path.name)
            (path if zipped else packed).unlink(missing_ok=True)

        Threads(Resources().workers).run(write, list(tables), "Writing tables")

    def write_vectors(self, folder: Path, first_week: int = 0, stop_week: int = N_WEEKS) -> None:
        """Write a file of vectors for each two years from ``first_week`` on."""
        folder.mkdir(parents=True, exist_ok=True)

        def write(week: int) -> None:
            tables = (self.vectors(run) for run in self.runs(week, min(week + 104, stop_week)))
            if (first := next(tables, None)) is not None:
                path = folder / f"from-{self.dates[week]}.parquet"
                with pq.ParquetWriter(path, first.schema, compression="none", write_statistics=False) as writer:
                    writer.write_table(first)
                    for table in tables:
                        writer.write_table(table)

        Threads(Resources().workers).run(write, range(first_week, stop_week, 104), "Writing vectors")
