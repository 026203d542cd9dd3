import ast
import doctest
import importlib
import shutil
import subprocess
import sys
from collections import Counter

from studies import ROOT

CONTRACT = """
[importlinter]
root_package = remscale

[importlinter:contract:layers]
name = Imports point one way
type = layers
layers =
    {front}
    remscale.model
    remscale.features
    remscale.pipeline
    remscale.data_specs

[importlinter:contract:circles]
name = No circle among modules or folders, lazy and typing imports included
type = acyclic_siblings
ancestors = remscale
"""
LAYERS = ["model", "features", "pipeline", "data_specs"]


def test_imports_point_one_way_and_make_no_circle(tmp_path):
    shutil.copytree(ROOT / "remscale", tmp_path / "remscale")
    for layer in LAYERS:
        shutil.copytree(ROOT / layer, tmp_path / "remscale" / layer)
    front = " : ".join(
        f"remscale.{path.stem}" for path in (ROOT / "remscale").glob("[a-z]*") if path.suffix != ".typed"
    )
    (tmp_path / ".importlinter").write_text(CONTRACT.format(front=front))
    lint = [
        sys.executable,
        "-c",
        "from importlinter.cli import lint_imports_command as main; main(['--no-cache'])",
    ]
    done = subprocess.run(lint, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    for module, line, contract in [
        ("pipeline/strays.py", "import remscale.model.newton", "one way BROKEN"),
        ("model/design/knots.py", "def later():\n    import remscale.model.design.table", "included BROKEN"),
    ]:
        (tmp_path / "remscale" / module).write_text(line)
        assert contract in " ".join(subprocess.run(lint, cwd=tmp_path, capture_output=True, text=True).stdout.split())


def modules():
    for folder in ("remscale", *LAYERS):
        for path in (ROOT / folder).glob("**/[a-z]*.py"):
            yield (
                path,
                ".".join(["remscale", *path.relative_to(ROOT).with_suffix("").parts]).replace(
                    "remscale.remscale", "remscale"
                ),
            )


def test_no_two_classes_have_one_name():
    trees = [ast.parse(path.read_text()) for path, _ in modules()]
    names = Counter(node.name for tree in trees for node in tree.body if isinstance(node, ast.ClassDef))
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []


def test_the_examples_in_docstrings_run():
    results = [doctest.testmod(importlib.import_module(name)) for path, name in modules() if ">>>" in path.read_text()]
    assert sum(result.attempted for result in results) > 30 and not any(result.failed for result in results)


def test_help_imports_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "remscale", "--help"], capture_output=True, text=True
    )
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and "synth" in done.stdout
    assert not imported & {
        "numpy",
        "torch",
        "duckdb",
        "pyarrow",
        "numba",
        "pandas",
        "pydantic",
        "dask",
        "matplotlib",
    }
