"""The manual's examples run, and it names everything that the product writes."""

import ast
import dataclasses
import gzip
import inspect
import json
import re
import shutil
from fnmatch import fnmatchcase
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import typer

import mrjax as mr
from docs.examples import BLOCK, FIGURES, run_examples, steps
from mrjax.cli import app
from mrjax.gwas.reference.fetch import RESOURCES
from mrjax.methods.registry import built_in_methods
from mrjax.simulate.expression import expression
from mrjax.simulate.margins import margins
from mrjax.status import Status

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
OUTPUTS = ROOT / "docs/outputs.md"


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def read(page):
    return page.read_text(encoding="utf-8")


def quoted(*pages):
    """What stands in backticks in the prose and the tables."""
    return {code for page in pages for code in re.findall(r"`([^`]+)`", BLOCK.sub("", read(page)))}


def undocumented(names, *pages):
    known = quoted(*pages)
    patterns = [code for code in known if re.fullmatch(r"\w+\*|\*\w+", code)]
    return [name for name in names if name not in known and not any(fnmatchcase(name, p) for p in patterns)]


def written_names(path):
    if path.suffix == ".json":
        return list(json.loads(read(path)))
    return read(path).partition("\n")[0].split("\t")


@pytest.fixture(scope="module")
def users_files(genome, tmp_path_factory):
    """The files that the examples speak of, and references as if fetched."""
    folder = tmp_path_factory.mktemp("user")
    shutil.copytree(genome.exposure.parent, folder / "demo/simulated")
    for packed, plain, source in (
        ("bmi.tsv.gz", "bmi.glm.linear", genome.exposure),
        ("t2d.regenie.gz", "t2d.regenie", genome.outcome),
    ):
        shutil.copy(source, folder / packed)
        (folder / plain).write_bytes(gzip.decompress(source.read_bytes()))
    margins(500).drop(columns=["effect", "valid"]).to_csv(folder / "instruments.tsv", sep="\t", index=False)

    study, samples = expression(100, 1000), pd.Index([f"s{row}" for row in range(100)], name="sample")
    pd.DataFrame(study.y, samples).add_prefix("gene").to_csv(folder / "expression.tsv", sep="\t")
    sheet = {"group": study.group, "age": 20 + np.arange(100) * 7 % 50, "batch": np.arange(100) // 40}
    pd.DataFrame(sheet, samples).to_csv(folder / "samples.csv")

    shutil.copytree(genome.ld_scores, folder / "fetched" / RESOURCES["ld-scores"].unpacked)
    panel = RESOURCES["panel"]
    (folder / "fetched" / panel.unpacked).mkdir()
    for file in genome.panel.parent.iterdir():
        shutil.copy(file, folder / "fetched" / panel.unpacked / file.name.replace("chr", panel.prefix))
    return folder


@pytest.mark.filterwarnings(
    "ignore::FutureWarning:arviz", "ignore:More than 20 figures", "ignore::DeprecationWarning:arviz"
)
@each([page for page in PAGES if any(steps(page))])
def test_examples_run_and_their_columns_are_documented(page, users_files, cli, tmp_path, monkeypatch):
    shutil.copytree(users_files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MRJAX_DATA", str(tmp_path / "fetched"))
    given = {*Path().rglob("*"), *(Path(step[0]) for kind, step in steps(page) if kind == "file")}

    def command(arguments):
        # The demo has its own test, and smaller files stand in for its own.
        if arguments[0] != "demo":
            outcome = cli(*arguments)
            assert outcome.code == 0, (arguments, outcome.err)

    run_examples(page, command)
    plt.close("all")
    for name, parts in FIGURES.get(page.name, {}).items():
        assert f"](figures/{name})" in read(page)
        assert all(Path(part).exists() for part in parts), parts

    own_pages = {"screen.json": "screens.md", "study.json": "simulations.md", "cis.json": "regions.md"}
    for path in {*Path().rglob("*.tsv"), *Path().rglob("*.json")} - given:
        pages = [ROOT / "docs" / name for mark, name in own_pages.items() if (path.parent / mark).exists()]
        assert not undocumented(written_names(path), page, OUTPUTS, *pages), path


def test_every_methods_details_are_documented():
    def family(kind):
        return [kind, *(member for child in kind.__subclasses__() for member in family(child))]

    built_in_methods()
    fields = [field for kind in family(mr.Result) for field in dataclasses.fields(kind)]
    columns = {field.name for field in fields if field.type in (bool, int, float, str) and field.repr}
    assert {"beta", "lrt", "gof1_pvalue"} <= columns
    assert not undocumented(columns, OUTPUTS, ROOT / "docs/clusters.md")


def test_the_table_of_statuses_is_the_products():
    rows = re.findall(r"^\| `(\w+)` \| (.*) \|$", read(OUTPUTS).partition("## Statuses")[2], re.MULTILINE)
    assert dict(rows) == {status.word: status.advice for status in Status}


def test_every_function_and_command_is_in_the_manual():
    manual = "".join(map(read, PAGES))
    functions = [name for name in mr.__all__ if name.islower()]
    assert not [name for name in functions if not re.search(rf"mr\.{name}\b|`{name}`", manual)]
    assert not [name for name in typer.main.get_command(app).commands if f"mrjax {name}" not in manual]


@each(PAGES)
def test_calls_in_the_text_exist(page):
    """Calls in prose and tables are not run, but their functions, keywords and options must be real."""
    commands = typer.main.get_command(app).commands
    for code in quoted(page):
        if call := re.match(r"mr\.(\w+)(\(.*\)$)?", code, re.DOTALL):
            function = getattr(mr, call[1])
            if call[2] and isinstance(node := ast.parse(code[3:]).body[0].value, ast.Call):
                keywords = {keyword.arg: None for keyword in node.keywords if keyword.arg}
                inspect.signature(function).bind_partial(**keywords)
        elif (command := re.match(r"mrjax\s([a-z][a-z-]*)", code)) is not None:
            options = {
                name for item in commands[command[1]].params for name in item.opts + item.secondary_opts
            }
            assert set(re.findall(r"--[\w-]+", code)) <= options | {"--help"}, code


@each([*PAGES, *sorted(ROOT.glob("notebooks/*.ipynb"))])
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", read(page)):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(linked), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]
