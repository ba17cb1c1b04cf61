"""Every command that has ``--out`` is held to the same rules."""

import inspect
import re
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.cli import app
from mrjax.simulate.genome import Genome

RELEASED = Path(__file__).parents[1] / "released/0.2.0"
PAIR, PANEL, SCORES = "{exposure} {outcome}", "--panel {panel}", "--ld-scores {ld_scores}"
# A quick call of each command, and what 0.2.0 left where --out points.
CALLS = {
    "run": (f"{PAIR} {PANEL} --methods ivw", "run"),
    "demo": ("--methods ivw --no-report", "run"),
    "screen": (f"{PAIR} {PANEL} {SCORES} --methods ivw", "screen"),
    "fit": ("{table} --methods ivw", None),
    "simulate": ("--scenario model=weak --methods ivw --replicates 5", "study"),
    "cluster": (f"{PAIR} {PANEL} --threshold 1e-20 --n-boot 20 --n-null 0", "cluster"),
    "cate": ("{expression} {samples} --primary group --n-factors 1", "cate"),
    "clump": (f"{{exposure}} {PANEL}", "single/index.tsv"),
    "ldsc": (f"{PAIR} {SCORES}", "single/background.json"),
    "cis": (f"{PAIR} {PANEL} --region 1:1-4000000 --threshold 1e-300 --no-report", None),
    "ld-scores": (PANEL, None),
    "format": ("{exposure}", "single/x.sumstats.gz"),
}
WRITERS = [
    command.callback.__name__.replace("_", "-")
    for command in app.registered_commands
    if "out" in inspect.signature(command.callback).parameters
]


@pytest.fixture
def call(cli, genome, tmp_path, monkeypatch):
    small = partial(Genome, n_variants=39_600, share=0.01, panel_size=200)
    monkeypatch.setattr("mrjax.simulate.genome.Genome", small)
    names = [f"s{number}" for number in range(12)]
    files = genome._asdict() | {"expression": tmp_path / "y.csv", "samples": tmp_path / "samples.csv"}
    pd.DataFrame(np.random.default_rng(0).normal(size=(12, 40)), names).add_prefix("g").to_csv(
        files["expression"]
    )
    files["table"] = RELEASED / "run/instruments_ivw.tsv"
    pd.DataFrame({"sample": names, "group": [0, 1] * 6}).to_csv(files["samples"], index=False)

    def run(command, out, *more, **other):
        words = [word.format(**files | other) for word in CALLS[command][0].split()]
        return cli(command, *words, "--out", out, *more)

    return run


def snapshot(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("command", WRITERS)
def test_a_command_replaces_its_own_files_and_refuses_at_once_to_replace_any_other(call, tmp_path, command):
    assert command in CALLS, "Add a quick call of the new command to CALLS."
    folder, released = tmp_path / "out", Path(CALLS[command][1] or "none")
    out = folder / released.name if released.suffix else folder
    if (RELEASED / released).exists():
        shutil.copytree(RELEASED / released.parts[0], folder, copy_function=shutil.copyfile)
    before = {file: file.stat().st_ino for file in snapshot(folder)}
    first = call(command, out)
    assert first.code == 0, first.err
    after = snapshot(folder)
    written = [
        file for file in after if "/." not in file.as_posix() and file.stat().st_ino != before.get(file)
    ]
    assert written
    # One chromosome of a simulated genome stands for all.
    for file in [file for file in written if not re.match(r"(chr)?(?!1\.)\d", file.name)]:
        file.write_bytes(after[file] + b" ")
        refused = call(command, out)
        assert (refused.code, refused.out, refused.err.count("\n")) == (2, "", 1), refused.err
        assert str(file) in refused.err
        assert snapshot(folder) == after | {file: after[file] + b" "}
        file.write_bytes(after[file])
    assert call(command, out).code == 0
    assert snapshot(folder).keys() == after.keys()


def test_nothing_in_the_package_writes_a_file_past_the_guard():
    writes = re.compile(
        r"\.(write_text|write_bytes|to_csv|to_parquet|savefig|unlink)\(|open\(.*\"[wa]b?\"|atomic\("
    )
    root = Path(mr.__file__).parent
    sources = {file.relative_to(root).as_posix(): file.read_text("utf-8") for file in root.rglob("*.py")}
    unguarded = {name for name, text in sources.items() if writes.search(text) and "output_file(" not in text}
    caches = {"runtime/programs.py", "runtime/checkpoints.py", "workflows/screen/arrays.py"}
    assert unguarded == caches | {"gwas/reference/fetch.py", "gwas/reference/choose_scores.py"}


def test_no_file_that_a_command_reads_is_replaced(call, genome, tmp_path):
    copy = shutil.copytree(genome.exposure.parent, tmp_path / "copy")
    own = {"exposure": copy / "exposure.tsv.gz", "panel": copy / "panel/chr", "ld_scores": copy / "ld"}
    (copy / "exposure.tsv.gz-meta.yaml").write_text("genome_assembly: GRCh37\n")
    shutil.copy(own["exposure"], copy / "results.tsv")
    before = snapshot(copy)
    for command in ("clump", "ldsc"):
        for name in ("exposure.tsv.gz", "exposure.tsv.gz-meta.yaml", "panel/chr1.bim", "ld/1.l2.M_5_50"):
            assert call(command, copy / name, **own).code == 2
    assert "is an input" in call("run", copy, exposure=copy / "results.tsv").err
    assert snapshot(copy) == before


def test_a_run_keeps_the_users_report_and_a_failed_report_keeps_the_earlier_run(call, tmp_path, monkeypatch):
    out = shutil.copytree(RELEASED / "run", tmp_path / "out", copy_function=shutil.copyfile)
    before = snapshot(out)

    def fail(*_):
        raise mr.InputError("No report.")

    monkeypatch.setattr("mrjax.report.pair.page.PairPage.html", fail)
    assert "No report" in call("run", out).err
    assert "results of a run" in call("screen", out).err
    assert snapshot(out) == before
    for name in ("report.html", "sensitivity.tsv"):
        (out / name).write_text("mine")
    assert call("run", out, "--no-report").code == 0
    assert [(out / name).read_text() for name in ("report.html", "sensitivity.tsv")] == ["mine", "mine"]
    assert not (out / "instruments_ivw.tsv").exists()


@pytest.mark.skipif(sys.platform == "win32", reason="There is no limit on the size of files")
@pytest.mark.parametrize("name", ["x.parquet", "x.sumstats.gz"])
def test_a_disk_with_no_room_names_the_file(genome, tmp_path, name):
    script = "import resource as r, mrjax.cli as c; r.setrlimit(r.RLIMIT_FSIZE, (9999, 9999)); c.main()"
    command = [sys.executable, "-B", "-c", script, "format", genome.exposure, "--out", tmp_path / name]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "Traceback" in done.stderr) == (2, False)
    assert done.stderr.endswith(f"Error: {tmp_path / name} could not be written: File too large.\n")
    assert not list(tmp_path.iterdir())
