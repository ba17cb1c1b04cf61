"""Ordinary files that are easy to misread."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mrjax as mr
from mrjax.gwas.read.reader import read_listed
from tests.gwas.reading import assert_same, dropped, save, simulated

TABLE = simulated()
EXPECTED = TABLE.assign(z=TABLE.beta / TABLE.se, mlog10p=-np.log10(TABLE.p))
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read(tmp_path):
    return lambda table, **options: mr.read_gwas(save(table, tmp_path / "trait.tsv"), **options)


@pytest.fixture(scope="module")
def large():
    """A study of 1.2 million people, whose errors are between 0.0013 and 0.003."""
    table, random = simulated(4000).assign(n=1_200_000), np.random.default_rng(1)
    se = 1 / np.sqrt(2 * table.eaf * (1 - table.eaf) * table.n)
    z = random.normal(0, np.where(table.index % 10, 1, 7))
    return table.assign(se=se, beta=z * se, p=2 * stats.norm.sf(abs(z)))


@pytest.mark.parametrize("column", ["Phenotype", "Trait", "protein", "gene"])
def test_stacked_traits_are_chosen_and_never_pooled(read, column):
    table = TABLE.assign(**{column: np.repeat(["LDL", "HDL"], 30)})
    with pytest.raises(mr.InputError, match=r"several traits: HDL, LDL.*--trait HDL"):
        read(table)
    with pytest.raises(mr.InputError, match="no trait TG, only HDL, LDL"):
        read(table, trait="TG")
    for choice in ({"trait": "HDL"}, {"name": "HDL"}):
        assert_same(read(table, **choice).variants, EXPECTED[30:])
    assert_same(read(table, columns={"trait": None}).variants, EXPECTED)


def test_a_trait_named_only_in_its_first_row(read):
    table = TABLE.assign(trait=pd.Series({0: "LDL", 30: "HDL"}))
    assert_same(read(table, trait="HDL").variants, EXPECTED[30:])
    table.loc[40, "trait"] = "Hdl."
    assert_same(read(table, trait="HDL").variants, EXPECTED[30:])
    with pytest.raises(mr.InputError, match="no column that names traits"):
        read(TABLE, trait="HDL")


def test_genes_are_an_annotation_unless_they_repeat_variants(read):
    nearest = TABLE.assign(gene=[f"G{i * 5 // 6}" for i in range(60)])
    assert_same(read(nearest).variants, EXPECTED)
    with pytest.raises(mr.InputError, match="several traits"):
        read(pd.concat([nearest, nearest[:9].assign(gene="other", beta=-TABLE.beta)]))


@pytest.mark.parametrize("lacking", [[], ["chrom", "pos"]])
def test_exact_repeats_of_rows_and_columns_count_once(read, lacking):
    table = pd.concat([TABLE, TABLE[5:9]]).drop(columns=lacking)
    gwas = read(pd.concat([table, table[["snp", "beta"]]], axis="columns"))
    assert_same(gwas.variants, EXPECTED, ["snp", "beta", "n"])
    assert dropped(gwas.ledger) == {"repeats an earlier row": 4}
    with pytest.raises(mr.InputError, match="several columns that could be beta"):
        read(pd.concat([table, -table[["beta"]]], axis="columns"))


def test_a1_is_not_assumed_in_the_header_of_mungesumstats(read):
    names = {"snp": "SNP", "chrom": "CHR", "pos": "BP", "effect_allele": "A1", "other_allele": "A2", "z": "Z"}
    table = EXPECTED[list(names)].rename(columns=names).assign(N=5000)
    for munged in (table, table.assign(FCAS=0.3, FCON=0.3, ID=table.SNP)):
        with pytest.raises(mr.InputError, match=r"MungeSumstats.*means A2"):
            read(munged)
    assert read(table, effect_allele="A2").variants.effect_allele.tolist() == TABLE.other_allele.tolist()


def test_lost_signs_are_refused_but_positive_hits_are_not(read, large):
    unsigned = large.assign(beta=large.beta.abs())
    z_only = unsigned[:40].assign(z=unsigned.beta / unsigned.se).drop(columns=["beta", "se"])
    for table in (unsigned, z_only):
        with pytest.raises(mr.InputError, match=r"signs seem to be lost.*--all-positive --out"):
            read(table)
    with pytest.raises(mr.InputError, match="signs seem to be lost"):
        mr.harmonise(large[:30], read(unsigned[:30]))
    hits = read(unsigned[unsigned.p < 5e-8])
    assert len(mr.harmonise(hits, read(unsigned, all_positive=True)).variants) == len(hits.variants) > 100


def test_hits_with_p_values_from_two_stages_are_read_with_a_warning(read, large):
    hits = large[large.p < 5e-8]
    with pytest.warns(mr.FitWarning, match="two stages"):
        gwas = read(hits.assign(se=1.7 * hits.se))
    np.testing.assert_allclose(gwas.variants.se, 1.7 * hits.se)


@pytest.mark.parametrize("source", ["p", "z"])
def test_z_comes_from_exact_columns_where_beta_and_se_are_rounded(read, large, source):
    z = (large.beta / large.se).to_numpy()
    table = large.round({"beta": 3, "se": 3})
    found = read(table if source == "p" else table.drop(columns="p").assign(z=z)).variants
    signed = found.beta != 0
    np.testing.assert_allclose(found.z[signed], z[signed], rtol=1e-6)
    np.testing.assert_allclose(found.z, found.beta / found.se)
    assert np.abs(z[~signed]).max() < 0.4


def test_coarse_p_values_do_not_replace_exact_effects(read, large):
    found = read(large.round({"beta": 6, "se": 6, "p": 3})).variants
    np.testing.assert_allclose(found.z, large.beta / large.se, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("zero", [0, "<1e-6"])
def test_the_top_variants_survive_p_rounded_to_zero_without_se(read, large, zero):
    table = large.drop(columns="se").assign(p=[p or zero for p in large.p.round(6)])
    found = read(table).variants
    np.testing.assert_allclose(found.z, large.beta / large.se, rtol=0.01, atol=1e-3)
    assert len(read(table, keep_below=5e-8).variants) == (large.p < 5e-8).sum()
    with pytest.raises(mr.InputError, match=r"p is rounded to 0 for its \d+ strongest"):
        read(table.drop(columns="eaf"))


def test_an_analysis_refuses_an_n_that_disagrees_with_the_files_own(read):
    gaps = read(TABLE.assign(n=TABLE.n.where(TABLE.index > 0)))
    for source in (gaps, gaps.path):
        with pytest.raises(mr.InputError, match=r"n = 25,000 disagrees.*--n 25000"):
            read_listed(source, TABLE, n=25_000)
        assert read_listed(source, TABLE, n=250_000).gwas.variants.n.tolist() == [250_000, *TABLE.n[1:]]
    with pytest.warns(mr.FitWarning, match="replaces the file's"):
        assert (read(TABLE, n=25_000).variants.n == 25_000).all()


@pytest.mark.parametrize(
    ("columns", "default", "effective"),
    [
        ({"Neff": 28_000}, (40_000, "total"), 28_000),
        ({"Neff": 14_000}, (40_000, "total"), 28_000),
        ({"n": 28_000}, (28_000, "effective"), 28_000),
    ],
)
def test_counts_show_which_kind_of_n_a_column_is(read, columns, default, effective):
    table = TABLE.drop(columns="n").assign(ncases=10_000, ncontrols=30_000, **columns)
    gwas = read(table)
    assert (gwas.variants.n[0], gwas.n_kind) == default
    assert f"both the total n (40,000) and the effective n (28,000), and the {default[1]}" in gwas.describe()
    assert read(table, n_kind="effective").variants.n[0] == effective
    assert read(table, n_kind="total").variants.n[0] == 40_000


def test_a_count_of_studies_is_not_n(read):
    for columns in ({"N_total": 40_000}, {"cases": 10_000, "controls": 30_000}):
        assert read(TABLE.assign(n=20, **columns)).variants.n[0] == 40_000


@pytest.mark.parametrize(("field", "name"), [("eaf", "Freq_1000G"), ("pos", "hg18_pos"), ("n", "N_analysed")])
def test_an_unused_column_that_looks_useful_is_named(read, field, name):
    table = TABLE.rename(columns={field: name})
    with pytest.warns(mr.FitWarning, match=f"{name} .* was not used.*--column {field}={name}"):
        read(table)
    assert_same(read(table, columns={field: name}).variants, EXPECTED)


@pytest.mark.parametrize("name", ["SNP rsid", "Lead variant", "dbSNP"])
def test_rsids_are_found_under_any_heading(read, name):
    assert_same(read(TABLE.rename(columns={"snp": name})).variants, EXPECTED)


def test_numbered_alleles_are_bases_unless_there_are_only_two(read):
    numbered = TABLE.replace({"A": "1", "C": "2", "G": "3", "T": "4"})
    assert_same(read(numbered).variants, EXPECTED)
    assert len(mr.harmonise(numbered, TABLE).variants) == len(TABLE)
    assert set(read(TABLE.assign(effect_allele=1, other_allele=2)).variants.effect_allele) == {"1"}


@pytest.mark.parametrize(
    ("snp", "eaf", "kept"), [("1:9", 0.1, 0), ("1:9", 0.94, 1), ("1:9", np.nan, 0), ("rs9", np.nan, 1)]
)
def test_a_swapped_indel_is_the_same_variant_only_if_something_shows_it(snp, eaf, kept):
    indel = pd.DataFrame({"snp": [snp], "chrom": 1, "pos": 9, "beta": 0.1, "se": 0.01})
    exposure = pd.concat([indel.assign(effect_allele="AT", other_allele="A", eaf=0.05), TABLE])
    outcome = pd.concat([indel.assign(effect_allele="A", other_allele="AT", eaf=eaf), TABLE])
    found = mr.harmonise(exposure, outcome).variants
    assert found.beta_outcome.tolist() == [-0.1] * kept + TABLE.beta.tolist()


def test_a_metadata_file_with_several_samples(read, tmp_path):
    meta = tmp_path / "trait.tsv-meta.yaml"
    meta.write_text("samples: [{sample_size: 700}, {sample_size: 300}]\ngenome_assembly: 'GRCh37' # lifted\n")
    gwas = read(TABLE.drop(columns="n"))
    assert (gwas.variants.n[0], gwas.build) == (1000, "GRCh37")
    meta.write_text("samples: [")
    with pytest.raises(mr.InputError, match="not valid YAML"):
        read(TABLE)
