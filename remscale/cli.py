"""The command line. Commands parse, call and print; each imports what it needs, so that help is quick."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from remscale.data_specs.errors import InputError
from remscale.data_specs.formula import split_outside_brackets
from remscale.data_specs.versions import __version__

if TYPE_CHECKING:
    from remscale.study import Study

app = typer.Typer(
    help="Fit relational event models to event streams too large for memory.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


StudyFile = Annotated[Path, typer.Argument(metavar="STUDY", help="The study's TOML file.")]
OutFile = Annotated[Path, typer.Argument(metavar="OUT", help="A .csv or .parquet file to write.")]
Memory = Annotated[str | None, typer.Option(help="Most memory to use, such as 6GB.")]
Workers = Annotated[int | None, typer.Option(min=1, help="Threads. Default: one for each core.")]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Embed and compute features on a Dask cluster.")]
AcceptLosses = Annotated[bool, typer.Option("--accept-losses", help="Go on though most rows are lost or set aside.")]
WarmStart = Annotated[bool, typer.Option("--warm-start", help="Start the fit from the previous model.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _open(path: Path, **run: Any) -> "Study":
    from remscale.study import Study

    return Study.open(path, **run)


def _show(study: "Study") -> None:
    typer.echo(f"{study.summary()}\n\nFigure: {study.out / 'effects.png'}")


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"remscale {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, is_eager=True)] = False,
) -> None:
    pass


@app.command()
def init(
    data: Annotated[Path, typer.Argument(help="A file of events, or a folder of tables or patent files.")],
    out: Annotated[Path, typer.Option(help="The study file to write.")] = Path("study.toml"),
    sender: Annotated[str | None, typer.Option(help="The senders' column.")] = None,
    receiver: Annotated[str | None, typer.Option(help="The receivers' column.")] = None,
    time: Annotated[str | None, typer.Option(help="The times' column.")] = None,
    header: Annotated[str | None, typer.Option(help="Names for the columns, in order, separated by commas.")] = None,
    separator: Annotated[str | None, typer.Option(help="The sign between cells.")] = None,
    ordered: Annotated[bool, typer.Option("--ordered", help="The rows have no times, and are in order.")] = False,
    template: Annotated[
        str | None,
        typer.Option(help="A ready-made study of PatentsView: patents, localisation, examiners, policy or teams."),
    ] = None,
) -> None:
    """Look at the data and write a commented study."""
    from remscale.drafting.draft import draft_study

    columns = {role: name for role, name in (("sender", sender), ("receiver", receiver), ("time", time)) if name}
    told = {"columns": columns, "header": tuple(header.split(",")) if header else (), "separator": separator}
    draft_study(data, out, {key: value for key, value in (told | {"ordered": ordered}).items() if value}, template)
    typer.echo(f"Wrote {out}. Read it, then: remscale run {out}")


@app.command()
def run(
    study: StudyFile,
    memory: Memory = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    accept_losses: AcceptLosses = False,
    warm_start: WarmStart = False,
    preview: Annotated[
        bool, typer.Option("--preview", help="Without a GPU, first fit what needs few texts or none.")
    ] = False,
) -> None:
    """Run every stage that is out of date. This is also the refresh."""
    opened = _open(study, memory=memory, workers=workers, scheduler=scheduler)
    for early in opened.previews(accept_losses=accept_losses) if preview else ():
        typer.echo(f"{str(early.workspace.title).replace('Preliminary', 'PRELIMINARY')}. Embedding follows.\n")
        _show(early)
    opened.run(accept_losses=accept_losses, warm_start=warm_start)
    _show(opened)


def _add_stage(stage: str, description: str) -> None:
    @app.command(stage, help=description)
    def command(
        study: StudyFile,
        memory: Memory = None,
        workers: Workers = None,
        scheduler: Scheduler = None,
        accept_losses: AcceptLosses = False,
    ) -> None:
        _open(study, memory=memory, workers=workers, scheduler=scheduler).run(stage, accept_losses=accept_losses)


_add_stage("ingest", "Read the sources into the store.")
_add_stage("embed", "Embed the texts, or import the vectors, if a term needs them.")
_add_stage("features", "Sample controls, and write their statistics as shards.")


@app.command()
def fit(
    study: Annotated[Path, typer.Argument(metavar="STUDY|SHARDS", help="A study file, or a folder of shards.")],
    kind: Annotated[str | None, typer.Option(help="Shards: dream (the default), spline or linear.")] = None,
    terms: Annotated[list[str] | None, typer.Option(help="Shards: terms, separated by commas. Default: all.")] = None,
    architecture: Annotated[str | None, typer.Option(help="Shards: a name, or widths such as 128,256,64.")] = None,
    solver: Annotated[str | None, typer.Option(help="Shards: hybrid (the default) or adam.")] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="Shards: for the Adam solver.")] = None,
    bands: Annotated[str | None, typer.Option(help="Shards: sandwich (the default), bootstrap, gp or none.")] = None,
    cluster: Annotated[str | None, typer.Option(help="Shards: none, or groupings separated by commas.")] = None,
    device: Annotated[str | None, typer.Option(help="Shards: auto (the default), cpu or cuda.")] = None,
    out: Annotated[Path | None, typer.Option(help="Shards: the folder for the results. Default: fit.out")] = None,
    memory: Memory = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    warm_start: WarmStart = False,
) -> None:
    """Fit the model of a study, or fit one to prepared shards."""
    chosen = {
        "kind": kind,
        "terms": _split_terms(terms),
        "architecture": architecture and _layers(architecture),
        "solver": solver,
        "epochs": epochs,
        "bands": bands,
        "cluster": cluster and tuple(split_outside_brackets(cluster, ",")),
        "device": device,
    }
    chosen = {key: value for key, value in chosen.items() if value}
    if study.is_dir():
        from remscale.training import fit_shards

        out = out or Path("fit.out")
        result = fit_shards(study, out=out, memory=memory, workers=workers, warm_start=warm_start, **chosen)
        typer.echo(f"{result}\n\nResults: {out}")
    elif chosen or out:
        raise InputError(f"--{next(iter(chosen), 'out')} is for a folder of shards. For a study, edit {study}.")
    else:
        opened = _open(study, memory=memory, workers=workers, scheduler=scheduler)
        opened.run("fit", warm_start=warm_start)
        _show(opened)


def _split_terms(entries: list[str] | None) -> tuple[str, ...]:
    return tuple(term for entry in entries or () for term in split_outside_brackets(entry, ","))


def _layers(text: str) -> str | tuple[int, ...]:
    return tuple(map(int, text.split(","))) if re.fullmatch(r"\d+(,\d+)*", text) else text


@app.command()
def summary(study: StudyFile, as_json: AsJson = False) -> None:
    """Print the counts, the likelihood and the coefficients."""
    result = _open(study).summary()
    typer.echo(json.dumps(result, indent=2) if as_json else result)


@app.command()
def coefficients(study: StudyFile, out: OutFile) -> None:
    """Write the coefficients with their tests and intervals."""
    _open(study).export_coefficients(out)


@app.command()
def effects(
    study: StudyFile,
    out: OutFile,
    anchor: Annotated[
        list[str] | None, typer.Option(metavar="TERM=VALUE", help="Measure an effect from this value; repeat it.")
    ] = None,
) -> None:
    """Write the effect curves and their bands."""
    pairs = [split_outside_brackets(text, "=") for text in anchor or ()]
    if any(len(pair) < 2 for pair in pairs):
        raise InputError("Write --anchor TERM=VALUE, as in --anchor inertia=0.")
    _open(study).export_effects(out, {term: "=".join(value) for term, *value in pairs})


@app.command()
def node_effects(study: StudyFile, out: OutFile) -> None:
    """Write the random or fixed effect of each node, with its error."""
    _open(study).export_node_effects(out)


@app.command(context_settings={"ignore_unknown_options": True})  # so that a value may be negative
def contrast(
    study: StudyFile,
    term: str,
    start: Annotated[str, typer.Argument(help="A value of the term, or a level.")],
    ends: Annotated[list[str], typer.Argument(metavar="END...", help="Those to compare with it.")],
) -> None:
    """Print how an effect changes between values, with rate ratios and 95% intervals."""
    typer.echo(_open(study).fit().contrast(term, start, ends).to_string(index=False, float_format="{:.5g}".format))


@app.command()
def compare(
    studies: Annotated[list[Path], typer.Argument(metavar="STUDY...", help="Two or more study files.")],
) -> None:
    """Print fits of the same events side by side, with deviance, AIC, BIC and likelihood-ratio tests."""
    from remscale.comparing import compare

    typer.echo(compare({str(path.with_suffix("")): _open(path).fit() for path in studies}))


@app.command()
def check(
    study: StudyFile,
    outside: Annotated[list[str] | None, typer.Option(help="Terms left out. Default: the usual counts.")] = None,
) -> None:
    """Test that the effects are constant in time and, for Cox, that other terms are rightly left out."""
    tests = _open(study).fit().check(_split_terms(outside) or None)
    typer.echo(tests.to_string(index=False, float_format="{:.4g}".format))


@app.command()
def residuals(study: StudyFile, out: OutFile) -> None:
    """Write each modelled event's rank and deviance in its whole risk set."""
    _open(study).export_residuals(out)


@app.command()
def simulate(
    study: StudyFile,
    out: OutFile,
    events: Annotated[int | None, typer.Option(min=1, help="Continue for so many. Default: replay.")] = None,
    replicates: Annotated[int, typer.Option(min=1)] = 1,
    seed: int = 0,
    choice: Annotated[Path | None, typer.Option(help="For sender_rate: the study that chooses receivers.")] = None,
) -> None:
    """Write events that are drawn from the fit, and compare them with the observed ones."""
    from remscale.output.export import write_frame
    from remscale.output.figures import save_figure

    opened = _open(study)
    out, figure = map(opened.workspace.output, (out, opened.out / "simulation.png"))
    drawn = opened.fit().simulate(
        events, replicates=replicates, seed=seed, choice=_open(choice).fit() if choice else None
    )
    write_frame(drawn.events, out)
    save_figure(drawn.plot(), figure)
    typer.echo(f"{drawn}\n\nFigure: {figure}")


@app.command()
def export(study: StudyFile, out: OutFile) -> None:
    """Write a row for each case and each control."""
    _open(study).export(out)


@app.command()
def set_aside(
    study: StudyFile,
    out: OutFile,
    nodes: Annotated[bool, typer.Option("--nodes", help="Write nodes, not events.")] = False,
) -> None:
    """Write the rows that were set aside, with their reasons."""
    _open(study).export_set_aside(out, nodes=nodes)


@app.command()
def evaluate(study: StudyFile, as_json: AsJson = False, memory: Memory = None, workers: Workers = None) -> None:
    """Rank later events in their whole risk sets, beside baselines."""
    from remscale.output.summary import evaluation_tables
    from remscale.output.tables import as_text

    opened = _open(study, memory=memory, workers=workers)
    result = opened.evaluate()
    text = "\n\n".join([*map(as_text, evaluation_tables(result)), f"Figure: {opened.out / 'recall.png'}"])
    typer.echo(json.dumps(result, indent=2) if as_json else text)


@app.command()
def predict(
    study: StudyFile,
    sender: Annotated[list[str] | None, typer.Option(help="A known sender's id; repeat it.")] = None,
    senders: Annotated[Path | None, typer.Option(help="A text file with a sender's id on each line.")] = None,
    text: Annotated[str | None, typer.Option(help="A new sender's text.")] = None,
    classes: Annotated[str, typer.Option(help="A new sender's classes, separated by semicolons.")] = "",
    time: Annotated[str | None, typer.Option(help="Default: just after the last event.")] = None,
    k: Annotated[int, typer.Option("--top", "-k", min=1, help="How many receivers.")] = 10,
    out: Annotated[Path | None, typer.Option(help="Write a .csv or .parquet file.")] = None,
) -> None:
    """List the likeliest receivers for known senders, or for a new patent."""
    from remscale.output.export import write_columns

    names = [name for name in classes.split(";") if name.strip()]
    opened = _open(study)
    out = out and opened.workspace.output(out)
    listed = [*(sender or ()), *filter(str.strip, senders.read_text("utf-8-sig").splitlines() if senders else ())]
    asked = listed if senders or len(listed) > 1 else next(iter(listed), None)
    ranked = opened.fit().predict(asked, k=k, time=time, text=text, classes=names)
    if out:
        write_columns({name: ranked[name].to_numpy() for name in ranked}, out)
    else:
        typer.echo(ranked.to_string(index=False))


@app.command()
def expected(
    study: StudyFile,
    out: OutFile,
    terms: Annotated[list[str] | None, typer.Option(help="Use only these, separated by commas. Default: all.")] = None,
    by_year: Annotated[bool, typer.Option("--by-year", help="Write a row for each receiver and year.")] = False,
    memory: Memory = None,
    workers: Workers = None,
) -> None:
    """Write each receiver's observed and expected events."""
    _open(study, memory=memory, workers=workers).export_expected(out, _split_terms(terms), by_year=by_year)


@app.command()
def select(
    study: StudyFile,
    architecture: Annotated[
        list[str] | None, typer.Option(help="A name or widths; repeat it. Default: the paper's four.")
    ] = None,
    folds: Annotated[int, typer.Option(min=2)] = 5,
) -> None:
    """Compare architectures by cross-validation."""
    from remscale.output.export import write_columns
    from remscale.output.figures import save_figure
    from remscale.output.tables import TextTable, as_text, spell

    opened = _open(study)
    table, figure = (opened.workspace.output(opened.out / f"selection.{kind}") for kind in ("csv", "png"))
    selection = opened.select([_layers(text) for text in architecture or ()], folds)
    columns = {name: values.tolist() for name, values in selection.table().items()}
    write_columns(columns, table)
    save_figure(selection.figure(), figure)
    rows = [list(map(spell, row)) for row in zip(*columns.values(), strict=True)]
    typer.echo(f"{as_text(TextTable('Cross-validation', list(columns), rows))}\n\nFigure: {figure}")


@app.command()
def report(study: StudyFile, memory: Memory = None, workers: Workers = None, scheduler: Scheduler = None) -> None:
    """Write one HTML page of results and checks, and its figures."""
    typer.echo(f"Report: {_open(study, memory=memory, workers=workers, scheduler=scheduler).report()}")


@app.command()
def status(study: StudyFile, as_json: AsJson = False) -> None:
    """Show what is out of date, and why."""
    from remscale.stages.freshness import describe_reasons

    stages = _open(study).status()
    lines = (
        f"{stage:<9} {'out of date: ' + describe_reasons(why) if why else 'up to date'}"
        for stage, why in stages.items()
    )
    typer.echo(json.dumps(stages, indent=2) if as_json else "\n".join(lines))


@app.command()
def verify(study: StudyFile) -> None:
    """Check every manifest and stored part against its checksum."""
    if damaged := _open(study).verify():
        raise InputError(
            "\n".join(["These files were missing or damaged. `remscale run` rebuilds them.", *map(str, damaged)])
        )
    typer.echo("Every part is whole.")


@app.command()
def download(
    study: Annotated[
        Path,
        typer.Argument(metavar="STUDY", help="If there is no such file, the patent study is written there."),
    ],
    zenodo_url: Annotated[
        str | None, typer.Option(envvar="REMSCALE_ZENODO_URL", help="A mirror of the record's files.")
    ] = None,
    portal_url: Annotated[
        str | None, typer.Option(envvar="REMSCALE_PORTAL_URL", help="A mirror of the products API.")
    ] = None,
    if_managed: Annotated[
        bool, typer.Option("--if-managed", help="Do nothing unless this command fetched the data.")
    ] = False,
) -> None:
    """Fetch the PatentsView tables; with USPTO_API_KEY, the newest and the weeks since."""
    from remscale.data_specs.settings.needs import Needs
    from remscale.drafting.draft import write_patent_study
    from remscale.pipeline.sources.download import download_patents
    from remscale.pipeline.sources.listing import LEDGER

    if not study.exists() and not if_managed:
        write_patent_study(study)
    settings = _open(study).settings
    if not if_managed or (settings.data.source / LEDGER).exists():
        download_patents(settings.data, Needs.of(settings), zenodo_url=zenodo_url, portal_url=portal_url)


@app.command()
def synth(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    citations: Annotated[int, typer.Option(help="Rows in the citation table.")] = 30_000,
    seed: int = 0,
    patents: Annotated[int | None, typer.Option(help="Default: 0.08 for each citation.")] = None,
    vectors: Annotated[bool, typer.Option("--vectors", help="Write vectors, so that nothing needs embedding.")] = False,
    zipped: Annotated[bool, typer.Option("--zip", help="Zip each table.")] = False,
    quality: Annotated[float, typer.Option(help="The sd of a hidden appeal, which makes any model wrong.")] = 0.0,
    full: Annotated[bool, typer.Option("--full", help="Add people, places, filings and publications.")] = False,
    clock: Annotated[str, typer.Option(help="The date at which patents cite: grant or filing.")] = "grant",
    format: Annotated[str, typer.Option(help="patentsview or openalex.")] = "patentsview",
) -> None:
    """Write a synthetic PatentsView release with planted effects."""
    from remscale.features.synth.writing import synth

    study = synth(
        folder,
        citations,
        seed,
        patents=patents,
        vectors=vectors,
        zipped=zipped,
        quality=quality,
        full=full,
        clock=clock,
        format=format,
    )
    typer.echo(f"Wrote synthetic data, with no real patent in it. Study: {study}")


@app.command()
def demo(folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path("demo")) -> None:
    """Run the main job on a small synthetic release."""
    synth(folder)
    run(folder / "study.toml")
    typer.echo(f"The data is synthetic: these are planted effects, listed in {folder / 'truth.csv'}.")
