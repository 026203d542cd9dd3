import shutil
import subprocess
import sys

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
"""
LAYERS = ["model", "features", "pipeline", "data_specs"]


def test_imports_point_one_way(tmp_path):
    shutil.copytree(ROOT / "remscale", tmp_path / "remscale")
    for layer in LAYERS:
        shutil.copytree(ROOT / layer, tmp_path / "remscale" / layer)
    front = " : ".join(f"remscale.{path.stem}" for path in (ROOT / "remscale").glob("[a-z]*.py"))
    (tmp_path / ".importlinter").write_text(CONTRACT.format(front=front))
    lint = [
        sys.executable,
        "-c",
        "from importlinter.cli import lint_imports_command as main; main(['--no-cache'])",
    ]
    done = subprocess.run(lint, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    (tmp_path / "remscale" / "pipeline" / "wrong.py").write_text("import remscale.model.plots\n")
    assert "BROKEN" in subprocess.run(lint, cwd=tmp_path, capture_output=True, text=True).stdout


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
