"""An LD matrix gives the same fit in any order and allele coding that its labels declare."""

import json

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from tests.methods.tables import simulate

SNPS = [f"rs{number}" for number in range(1, 9)]
TABLE = simulate(0, 8, invalid=0).assign(snp=SNPS, effect_allele="A", other_allele="G")
LD = (-0.6) ** np.abs(np.subtract.outer(range(8), range(8)))
ORDER, SIGNS = [3, 0, 7, 1, 5, 2, 6, 4], np.array([1, -1, -1, 1, 1, -1, 1, -1])


def expected():
    x, y, se = (TABLE[name].to_numpy() for name in ("beta_exposure", "beta_outcome", "se_outcome"))
    weighted = np.linalg.solve(LD * np.outer(se, se), x)
    return pytest.approx(weighted @ y / (weighted @ x))


def shuffled(same="A_G", turned="G_A"):
    labels = [f"{snp}_{same if sign > 0 else turned}" for snp, sign in zip(SNPS, SIGNS, strict=True)]
    return pd.DataFrame(LD * np.outer(SIGNS, SIGNS), labels, labels).iloc[ORDER, ORDER]


BY_ID = pd.DataFrame(LD, SNPS, SNPS).iloc[ORDER, ORDER]


@pytest.mark.parametrize(
    "ld",
    [
        LD,
        pd.DataFrame(LD).add_prefix("V"),
        BY_ID,
        BY_ID.iloc[::-1],
        BY_ID.reset_index(),
        BY_ID.reset_index(drop=True),
        BY_ID.set_axis(range(8), axis="columns"),
        BY_ID.rename(index=str.upper, columns=str.upper),
        shuffled(),
        shuffled("T_C", "C_T"),
        shuffled().iloc[::-1],
    ],
)
def test_labels_are_obeyed(ld):
    assert mr.ivw(TABLE, ld=ld).beta == expected()


def test_rows_that_are_not_fitted_keep_their_place_in_a_bare_matrix():
    table, kept = pd.concat([TABLE[:1], TABLE]).assign(mr_keep=True), [0, *range(8)]
    assert mr.ivw(table, ld=LD[np.ix_(kept, kept)]).beta == expected()
    refits = mr.leave_one_out(TABLE, ld=shuffled())
    assert refits["beta"][0] == pytest.approx(mr.ivw(TABLE[1:], ld=LD[1:, 1:]).beta)


@pytest.mark.parametrize(
    ("table", "ld", "message"),
    [
        (TABLE, BY_ID.rename(index="x{}".format, columns="x{}".format), "no label for rs1"),
        (TABLE, BY_ID.iloc[1:, 1:], "no label for rs4"),
        (TABLE.drop(columns="snp"), BY_ID, "no snp column"),
        (TABLE.drop(columns=["effect_allele", "other_allele"]), shuffled(), "no effect_allele"),
        (TABLE, shuffled("A_C"), "alleles of rs1_A_C in ld are not the table's, A/G"),
    ],
)
def test_labels_that_cannot_be_matched_are_refused(table, ld, message):
    with pytest.raises(mr.InputError, match=message):
        mr.ivw(table, ld=ld)


@pytest.mark.parametrize(
    "write",
    [
        lambda path: shuffled().to_csv(path),
        lambda path: shuffled().to_csv(path, sep=" ", index_label=False),
        lambda path: shuffled().to_csv(path, sep=";", decimal=",", index=False),
        lambda path: np.savetxt(path, LD, delimiter="\t"),
        lambda path: np.savetxt(path, LD, delimiter=",", fmt="%.8g"),
    ],
)
def test_the_command_takes_a_file(write, cli, tmp_path):
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    write(tmp_path / "ld.txt")
    outcome = cli("fit", tmp_path / "table.csv", "--ld", tmp_path / "ld.txt", "--json")
    rows = json.loads(outcome.out)
    assert [row["method"] for row in rows] == ["ivw", "egger"] and rows[0]["beta"] == expected()
    refused = cli("fit", tmp_path / "table.csv", "--ld", tmp_path / "ld.txt", "--methods", "ivw,raps")
    assert refused.code == 2 and "raps cannot allow for" in refused.err
