from pathlib import Path

import pandas as pd
import pytest

import mrjax as mr
from mrjax.workflows.screen import manifest
from mrjax.workflows.screen.manifest import Entry, pairs_of, read_manifest

CLEAN = "trait\tpath\tn\tprevalence\tnegative_control\n250.10\ta b.gz\t1000\t0.1\t\n007\tsub/c.gz\t\t\tyes\n"


def read(tmp_path, text):
    (tmp_path / "traits.txt").write_text(text, encoding="utf-8", newline="")
    return read_manifest(tmp_path / "traits.txt")


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffMy traits\r\n\r\n" + CLEAN.replace("\t", ",").replace("\n", "\r\n") + ",,,,\r\n",
        "Name;File;Sample size;Prevalence;Negative control;Notes\n"
        "250.10;a b.gz;1000;0,1;FALSE;\n007;sub/c.gz;NA;;X;hair\n",
    ],
)
def test_names_stay_text_and_paths_start_at_the_manifest(tmp_path, text):
    assert read(tmp_path, text) == [
        Entry("250.10", tmp_path / "a b.gz", "both", False, 1000, 0.1, None),
        Entry("007", tmp_path / "sub/c.gz", "both", True, None, None, None),
    ]


def test_a_trait_may_be_called_total(tmp_path):
    assert [entry.trait for entry in read(tmp_path, "trait,path\nLDL,a.gz\nTotal,b.gz\n")] == ["LDL", "Total"]


def test_a_mapping_or_a_table_of_paths_alone():
    named = read_manifest({"bmi": "bmi.tsv.gz", "t2d": Path("t2d.regenie")})
    assert named == read_manifest(pd.DataFrame({"path": ["bmi.tsv.gz", "t2d.regenie"]}))
    assert named == read_manifest(["bmi.tsv.gz", "t2d.regenie"])
    assert named[1].path == Path.cwd() / "t2d.regenie"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trait,where\na,a.gz\n", "columns trait and path"),
        ("trait,path,file\na,a.gz,b.gz\n", "both mean path"),
        ("trait,path\na,a.gz\na,b.gz\n", "2 traits named 'a'"),
        ("trait,path\na,a.gz\nb,\n", "no file's path for b"),
        ("trait,path,role\na,a.gz,cause\n", "role of a must be"),
        ("trait,path,negative_control\na,a.gz,perhaps\n", "negative_control of a must be"),
        ("trait,path,prevalence\na,a.gz,12\n", "between 0 and 1"),
        ("trait,path,n\na,a.gz,many\n", "number of people"),
    ],
)
def test_faults_are_named(tmp_path, text, message):
    with pytest.raises(mr.InputError, match=message):
        read(tmp_path, text)


def test_pairs_follow_roles_unless_names_are_given():
    table = pd.DataFrame({"trait": ["a", "b, c", "d"], "path": "x", "role": ["Exposure", None, "outcome"]})
    entries = read_manifest(table)

    def names(exposures=None, outcomes=None):
        return [(x.trait, y.trait) for x, y in pairs_of(entries, exposures, outcomes)]

    assert names() == [("a", "b, c"), ("a", "d"), ("b, c", "d")]
    assert names("D, a", ["b, c"]) == [("d", "b, c"), ("a", "b, c")]
    with pytest.raises(mr.InputError, match="'e' is not in the manifest, which has a, b, c, d"):
        names("e")
    with pytest.raises(mr.InputError, match="other than it"):
        names("a", "a")


def test_size_limits():
    with pytest.raises(mr.InputError, match="at most 20,000 traits"):
        read_manifest(pd.DataFrame({"path": ["x"] * (manifest.MAX_TRAITS + 1)}))
    with pytest.raises(mr.InputError, match="at most 250,000"):
        pairs_of(read_manifest({str(name): "x" for name in range(501)}), None, None)
