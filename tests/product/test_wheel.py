import os
import shutil
import subprocess
import sys
import zipfile

from studies import ROOT


def test_the_wheel_has_one_top_level_name_and_runs_outside_the_checkout(tmp_path):
    source = tmp_path / "source"
    for name in ("remscale", "pipeline", "features", "model", "data_specs"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run(
        [sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", tmp_path, source],
        check=True,
        capture_output=True,
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        names = {name for name in wheel.namelist() if "dist-info" not in name}
        wheel.extractall(tmp_path / "site")
    files = (
        path.relative_to(source)
        for path in source.glob("*/**/*.*")
        if path.suffix in (".py", ".toml", ".html", ".typed")
    )
    assert names == {
        str(path if path.parts[0] == "remscale" else "remscale" / path) for path in files if path.parts[0] != "build"
    }

    (tmp_path / "model.py").write_text("raise SystemExit('a name of the user clashed')")
    (tmp_path / "e.csv").write_text("sender,receiver,time\n1,2,1\n1,3,2\n")
    script = """
import remscale, remscale.pipeline.ingest.update
remscale.Study.from_tables("e.csv", network="repeated").run("ingest")
print(remscale.pipeline.ingest.update.__file__)
"""
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": "site"},
        capture_output=True,
        text=True,
    )
    assert done.stdout.startswith(str(tmp_path / "site")), done.stderr
