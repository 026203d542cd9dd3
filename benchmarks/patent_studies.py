"""Studies of synthetic patents with people, places and publications, against what was planted.

planted   Each planted effect, from the ready-made studies; and the citation lag by decade, which is constant.
level     The share of the tests of equality that reject at 5%, where the groups do not differ.
early     Whether the bands from shares of the receivers hold the curves of the whole fit.
scale     Ingest and features, with and without publications, people and places. Needs about 45 GB of disk.
"""

import argparse
import json
import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

import remscale
from benchmarks import measure
from remscale.data_specs.patents import PATENT_TERMS
from remscale.drafting.draft import write_patent_study
from remscale.features.synth.full_release import FullRelease
from remscale.features.synth.people import EXAMINER_SLOPE, PLANTED_SLOPES, POLICY_EFFECT
from remscale.features.synth.world import PLANTED, draw_world
from remscale.stages.previews import FIRST_TEXTS


def _fit(folder: Path, **keys: object) -> remscale.Result:
    return remscale.fit(folder, vectors=folder / "vectors", **{"format": "patentsview"} | keys)


def _show(name: str, planted: float, estimate: float, error: float) -> None:
    measure.show([name, f"{planted:.3f}", f"{estimate:.3f} ({error:.3f})"])


def planted(root: Path, citations: int) -> None:
    folder = remscale.synth(root / "full", citations, 5, patents=citations // 2, vectors=True, full=True).parent

    def ready_made(name: str) -> remscale.Result:
        write_patent_study(folder / f"{name}.toml", folder, name)
        return remscale.Study.open(folder / f"{name}.toml").fit()

    def difference(name: str, truth: float, contrasts: pd.DataFrame) -> None:
        _show(name, truth, np.diff(contrasts.estimate)[0], np.hypot(*contrasts.se))

    terms = [*PATENT_TERMS, *(f"linear({name})" for name in PLANTED_SLOPES)]
    filed = remscale.synth(
        root / "filed", citations, 6, patents=citations // 2, vectors=True, full=True, clock="filing"
    )
    for label, result in (
        ("all terms", _fit(folder, terms=terms)),
        ("filing clock", _fit(filed.parent, terms=terms, clock="filing")),
        ("localisation", ready_made("localisation")),
    ):
        for row in result.coefficients().query("term in @PLANTED_SLOPES").itertuples():
            _show(f"{label}: {row.term}", PLANTED_SLOPES[row.term], row.estimate, max(row.se, row.cluster_se))
    difference("examiners: class_jaccard", EXAMINER_SLOPE, ready_made("examiners").contrast("class_jaccard", 0, 1))
    difference("policy: receiver.treated", POLICY_EFFECT, ready_made("policy").contrast("receiver.treated", 0, 1))

    ages = np.array([3, 12]) * 365.25
    lag = float(np.diff(PLANTED["receiver_age"](ages))[0])
    works = remscale.synth(root / "works", citations, 7, patents=citations // 2, vectors=True, format="openalex").parent
    keys = {"format": "openalex", "where": {"type": "article"}}
    joint = _fit(works, by="period", start="1990-01-01", **keys)
    for row in joint.contrast("receiver_age", *ages).itertuples():
        decade = int(row.term[-5:-1])
        alone = _fit(works, start=f"{decade}-01-01", end=f"{decade + 9}-12-31", **keys).contrast("receiver_age", *ages)
        _show(f"works: age from 3 to 12 years, {decade}s", lag, row.estimate, row.se)
        _show("the same, fitted alone", lag, alone.estimate[0], alone.se[0])
    print("Equal lags:", joint.summary()["equality"]["receiver_age"])


def level(root: Path, n_sets: int) -> None:
    studies = {
        "categories, hidden quality": (1.0, {"by": "category", "categories": ["examiner", "applicant"]}),
        "three periods": (0.0, {"by": "period", "breaks": ["2005-01-01", "2015-01-01"], "start": "1995-01-01"}),
    }
    for name, (quality, keys) in studies.items():
        tests = []
        for seed in range(100, 100 + n_sets):
            # With so many patents few draws are duplicates, which would make the groups differ.
            folder = remscale.synth(root / "level", 8000, seed, patents=30_000, vectors=True, quality=quality).parent
            found = _fit(folder, kind="spline", candidates=32, **keys).summary()["equality"]
            tests.append({term: own["p"] for term, own in found.items()})
        rejected = 100 * (pd.DataFrame(tests) < 0.05).mean()
        print(
            f"{name}: {rejected.mean():.1f}% of {len(rejected) * n_sets} tests; {rejected.round().to_dict()}",
            flush=True,
        )


def early(root: Path, citations: int) -> None:
    folder = remscale.synth(root / "early", citations, 8, vectors=True).parent
    whole = _fit(folder, out=root / "early.out")
    curves, needed_from = whole.effects(), whole.study.run("ingest").reached_from()
    shares = 2.0 ** -np.arange(20)
    first = shares[[(needed_from < share).sum() <= FIRST_TEXTS for share in shares]][0]
    for share in first * 2 ** np.arange(3):
        bands, held = _fit(folder, out=root / "early.out", receiver_share=share).effects(), {}
        for term, own in curves.groupby("term", sort=False):
            band = bands.query("term == @term")
            truth = np.interp(band.x, own.x, own.estimate)
            held[term] = round(100 * np.mean((band.lower <= truth) & (truth <= band.upper)))
        texts = (needed_from < share).sum()
        print(
            f"1/{1 / share:.0f}, {texts:,} texts: {np.mean(list(held.values())):.0f}% of the knots; {held}", flush=True
        )


def write_large(folder: Path, citations: int) -> None:
    release = FullRelease(draw_world(citations, 11, citations * 8 // 150, full=True, local=False))
    release.write_tables(folder, abstracts=False)
    release.write_vectors(folder / "vectors")
    move_to_publications(folder)


def move_to_publications(folder: Path) -> None:
    """Make a third of all citations name publications: each that can, and some more to applications never granted."""
    patents, publications, crosswalk = (
        folder / f"{name}.tsv"
        for name in ("g_us_patent_citation", "g_us_application_citation", "pg_granted_pgpubs_crosswalk")
    )
    never_granted = """CASE WHEN hash(patent_id, citation_sequence) % 11 = 0
                       THEN (20109000000 + hash(citation_patent_id) % 999999)::VARCHAR END"""
    rows = f"""(SELECT * REPLACE (coalesce(number, {never_granted}) AS number)
        FROM read_csv('{patents}', delim = '\t', all_varchar = true)
        LEFT JOIN (SELECT patent_id AS citation_patent_id, min(pgpub_id) AS number
                   FROM read_csv('{crosswalk}', all_varchar = true) GROUP BY 1) USING (citation_patent_id))"""
    kept = f"SELECT * EXCLUDE number FROM {rows} WHERE number IS NULL"
    moved = f"""FROM read_csv('{publications}', delim = '\t', all_varchar = true) UNION ALL
                SELECT * EXCLUDE number REPLACE (number AS citation_patent_id) FROM {rows} WHERE number IS NOT NULL"""
    for path, query in ((publications, moved), (patents, kept)):
        duckdb.execute(f"COPY ({query}) TO '{path}' (DELIMITER '\t', FORCE_QUOTE *, USE_TMP_FILE true)")


def scale(root: Path, citations: int) -> None:
    folder, costs = root / "large", []
    if not folder.exists():
        measure.apart(write_large, folder, citations)
    more = ["same_assignee", "shared_inventor", "same_country", "same_state", "distance_km"]
    for publications, terms in (("false", PATENT_TERMS), ("true", [*PATENT_TERMS, *more])):
        study = folder / f"{publications}.toml"
        keys = f'format = "patentsview"\nsource = "."\nvectors = "vectors"\npublications = {publications}'
        study.write_text(f"[data]\n{keys}\n[model]\nterms = {json.dumps(terms)}\n")
        stages = {stage: measure.remscale(stage, study) for stage in ("ingest", "embed", "features")}
        sources = json.loads((study.with_suffix(".out") / "store/manifest.json").read_text())["content"]["sources"]
        rows = [source["rows"]["events"] for source in sources if "events" in source["rows"]]
        costs.append((stages["ingest"].seconds + stages["features"].seconds) / sum(rows))
        measure.show([rows, *(f"{name} {cost.seconds:.0f} s, {cost.peak_gb:.1f} GB" for name, cost in stages.items())])
    print(f"A row costs {costs[1] / costs[0]:.2f} times as much.")


def main() -> None:
    checks = {planted: (600_000, 60_000), level: (50, 4), early: (10**7, 10**6), scale: (15 * 10**7, 15 * 10**5)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="a tenth of the size, or less")
    parser.add_argument("--checks", nargs="+", default=[check.__name__ for check in checks])
    parser.add_argument("--folder", type=Path, default=Path("work"), help="where the data is written")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    for check, sizes in checks.items():
        if check.__name__ in options.checks:
            with tempfile.TemporaryDirectory(dir=options.folder) as name:
                check(Path(name).absolute(), sizes[options.quick])


if __name__ == "__main__":
    main()
