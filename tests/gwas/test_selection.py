import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import mrjax as mr
from mrjax.gwas.formats.builds import LANDMARKS
from mrjax.gwas.io import blocks
from mrjax.gwas.io.keys import id_keys
from mrjax.gwas.read.reader import as_gwas
from tests.gwas.reading import assert_same, dropped, save, simulated

TABLE = simulated(600)
KEEP = TABLE[["snp", "chrom", "pos"]][::3]
SHOWN = ["snp", "chrom", "pos", "effect_allele", "beta"]


@pytest.fixture(params=["streaming", "in memory"])
def cut(request, tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 20_000)

    def cut(table, keep=KEEP, **options):
        path = save(table, tmp_path / "trait.tsv")
        return as_gwas(path if request.param == "streaming" else mr.read_gwas(path), keep=keep, **options)

    return cut


def on_build(column):
    """The table with the landmarks among its variants."""
    table = TABLE.copy()
    table.loc[: len(LANDMARKS) - 1, ["chrom", "pos"]] = [
        (site[0], site[column]) for site in LANDMARKS.values()
    ]
    return table


@pytest.mark.parametrize(
    "table",
    [
        TABLE,
        TABLE.drop(columns="snp"),
        TABLE.drop(columns=["chrom", "pos"]),
        TABLE.assign(snp="chr" + TABLE.chrom.astype("str") + ":" + TABLE.pos.astype("str")).drop(
            columns=["chrom", "pos"]
        ),
        TABLE.assign(snp=TABLE.snp.where(TABLE.index % 2 == 0)),
        TABLE.assign(snp=TABLE.snp + ",rs1"),
        TABLE.assign(snp=TABLE.snp.str.upper() + ":1:A:G"),
    ],
    ids=["both", "positions", "IDs", "positions in IDs", "some IDs", "lists of IDs", "long IDs"],
)
def test_variants_take_the_lists_ids_and_positions(cut, table):
    gwas = cut(table)
    assert_same(gwas.variants, TABLE[::3], SHOWN)
    assert dropped(gwas.ledger) == {"not in the SNP list": 400}
    assert [(step.read, step.kept) for step in gwas.ledger.steps] == [(600, 600), (600, 200)]


def test_any_of_a_rows_rsids_finds_it(tmp_path):
    path = save(TABLE.assign(snp="rs1," + TABLE.snp), tmp_path / "trait.tsv")
    assert_same(mr.read_gwas(path, keep=KEEP[["snp"]]).variants, TABLE[::3], SHOWN)


@pytest.mark.parametrize("lacking", [[], ["p"]])
def test_strong_variants_are_kept_as_well(cut, lacking):
    wanted = (TABLE.index % 3 == 0) | (TABLE.p < 1e-3)
    assert wanted.sum() > 220
    assert_same(
        cut(TABLE.drop(columns=lacking), KEEP[["snp"]], keep_below=1e-3).variants, TABLE[wanted], SHOWN
    )


def test_an_indel_does_not_take_the_name_of_a_snp_at_its_site(cut):
    indel = TABLE[:1].assign(effect_allele="AT", other_allele="A")
    assert_same(cut(pd.concat([indel, TABLE]).drop(columns="snp")).variants, TABLE[::3], SHOWN)


def test_another_build_is_never_joined_by_position(cut):
    # Three positions coincide, as some do by chance.
    shifted = TABLE.assign(pos=TABLE.pos + np.where(TABLE.index < 9, 3000, 17))
    with pytest.raises(mr.InputError, match="different genome builds"):
        cut(shifted.drop(columns="snp"), keep_below=1e-3)
    with pytest.raises(mr.InputError, match=r"trait \(GRCh38\) and the SNP list \(GRCh37\)"):
        cut(on_build(2).drop(columns="snp"), on_build(1))


def test_rsids_carry_a_file_to_the_lists_build(cut):
    shifted = TABLE.assign(pos=TABLE.pos + 3000, snp=TABLE.snp.where(TABLE.index >= 30))
    gwas = cut(shifted, keep_below=1e-3)
    listed = gwas.variants.snp.isin(KEEP.snp)
    assert_same(gwas.variants[listed], TABLE[30::3], SHOWN)
    assert (~listed).any()
    assert (gwas.variants.pos[~listed] == 0).all()
    assert gwas.ledger.steps[-1].changed == {"moved to the SNP list's genome build": 190}


def test_nothing_in_common(cut):
    with pytest.raises(mr.InputError, match="no shared variants with the SNP list"):
        cut(TABLE.assign(snp=TABLE.snp + "0000"))


def test_an_ids_key_depends_on_all_of_it_and_on_nothing_else():
    ids = [
        f"{chrom}:{pos}:A:{'T' * size}{end}"
        for chrom in (1, 2)
        for pos in range(9_000)
        for size in (0, 19)
        for end in "CG"
    ]
    keys = id_keys(pa.array([None, *ids]))
    assert keys[0] == 0
    assert len(set(keys)) == len(ids) + 1
    assert [id_keys(pa.array([name]))[0] for name in ids[-5:]] == keys[-5:].tolist()


@pytest.mark.parametrize("below", [1e-3, 1e-200])
def test_a_threshold_alone_keeps_just_the_strong_variants(cut, below):
    gwas, strong = cut(TABLE, None, keep_below=below), TABLE[TABLE.p < below]
    assert_same(gwas.variants, strong, SHOWN)
    assert dropped(gwas.ledger) == {f"p above {below:g}": len(TABLE) - len(strong)}


def test_writing_to_a_column_that_the_file_lacks_leaves_the_others_missing(cut):
    variants = cut(TABLE.drop(columns="eaf"), None).variants
    variants.loc[0, "info"] = 0.5
    assert variants.loc[0, ["info", "eaf", "maf"]].isna().tolist() == [False, True, True]
