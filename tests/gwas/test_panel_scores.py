import gzip
import shutil

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from pgenlib import PgenWriter

import mrjax as mr
from mrjax.gwas.reference import choose_scores
from mrjax.gwas.reference.choose_scores import find_ld_scores
from mrjax.gwas.reference.ld_scores import read_ld_scores
from mrjax.gwas.reference.panel import Panel

PEOPLE, SITES = 61, 1330


def draw(frequency=0.3, copied=0.9, seed=0):
    random = np.random.default_rng(seed)
    haplotypes = random.random((2, PEOPLE, SITES)) < frequency
    for site in range(1, SITES):
        same = random.random((2, PEOPLE)) < copied
        haplotypes[..., site] = np.where(same, haplotypes[..., site - 1], haplotypes[..., site])
    dosages = np.where(random.random((PEOPLE, SITES)) < 0.02, np.nan, haplotypes.sum(axis=0))
    dosages[:, 7], dosages[:, 8], dosages[:, 9] = 0, np.where(np.arange(PEOPLE) < 5, np.nan, 1), np.nan
    return dosages


def sites():
    steps = np.random.default_rng(1).exponential(1, SITES)
    steps[700] = 900  # A gap wider than most windows.
    return pd.DataFrame(
        {
            "chromosome": "3",
            "sid": [f"rs{site}" for site in range(SITES)],
            "cm_position": np.cumsum(steps).round() / 64,
            "bp_position": 25_000 * np.arange(1, SITES + 1),
            "allele_1": "A",
            "allele_2": "G",
        }
    )


def write(prefix, dosages, table):
    to_bed(f"{prefix}.bed", dosages, {name: table[name].to_numpy() for name in table})
    return prefix


@pytest.fixture(scope="module")
def panel(tmp_path_factory):
    return write(tmp_path_factory.mktemp("panel") / "p", draw(), sites())


def expected(coordinate, window):
    """From the whole correlation matrix. Two chunks of 50 count if the later one's first variant reaches."""
    frame = pd.DataFrame(draw())
    varies = (frame.std() > 0).to_numpy()
    frame, coordinate = (
        frame.loc[:, varies],
        np.arange(varies.sum()) if coordinate is None else coordinate[varies],
    )
    r2 = np.corrcoef(frame.fillna(frame.mean()).T) ** 2
    chunk = np.arange(len(r2)) // 50
    reach = np.array([chunk[np.argmax(coordinate >= coordinate[50 * own] - window)] for own in chunk])
    near = (chunk >= reach[:, None]) & (chunk[:, None] >= reach)
    return np.sum(near * (r2 - (1 - r2) / (PEOPLE - 2)), axis=1)


@pytest.mark.parametrize(
    ("options", "column", "window"),
    [
        ({}, "cm_position", 1),
        ({"window_cm": 0.01}, "cm_position", 0.01),
        ({"window_kb": 200}, "bp_position", 2e5),
        ({"window_snps": 333}, None, 333),
        ({"window_snps": 5000}, None, 5000),
    ],
)
def test_scores_follow_the_definition(panel, options, column, window, monkeypatch):
    monkeypatch.setattr("mrjax.gwas.io.plink._GENOTYPES_AT_ONCE", 70 * PEOPLE)
    monkeypatch.setattr("mrjax.gwas.reference.panel_scores._MAX_KEPT", 0)
    scores = mr.ld_scores(panel, **options)
    wanted = expected(column and sites()[column].to_numpy(), window)
    assert scores.variants["ld_score"].to_numpy() == pytest.approx(wanted, abs=1e-4)
    assert len(wanted) == SITES - 3


def test_a_panel_kept_in_memory_gives_the_same(panel):
    wanted = expected(sites()["cm_position"].to_numpy(), 1)
    assert mr.ld_scores(panel).variants["ld_score"].to_numpy() == pytest.approx(wanted, abs=1e-4)


def test_they_equal_ldsc_on_a_real_chromosome(shared, tmp_path):
    """The figures are those of pyldsc 0.1.0 with --ld-wind-cm 1."""
    scores = mr.ld_scores(shared / "reference/panel/1000G.EUR.22", out=tmp_path).variants["ld_score"]
    assert scores[::4000].tolist() == pytest.approx([1.093, 10.314, 14.079, 19.478, 8.270], abs=1e-3)
    assert [(tmp_path / f"22.l2.{end}").read_text() for end in ("M", "M_5_50")] == ["17487\n", "15635\n"]


def test_the_command_writes_what_the_reader_takes(panel, cli, tmp_path):
    (tmp_path / "list").write_text("SNP\n" + "".join(f"rs{site}\n" for site in range(0, SITES, 10)))
    assert (
        cli("ld-scores", "--panel", panel, "--out", tmp_path / "ld", "--hapmap3", tmp_path / "list").code == 0
    )
    written, whole = read_ld_scores(tmp_path / "ld"), mr.ld_scores(panel)
    listed = whole.variants[whole.variants["snp"].str.endswith("0")].reset_index(drop=True)
    pd.testing.assert_frame_equal(written.variants, listed, atol=2e-4)
    frequency = pd.DataFrame(draw()).drop(columns=8).mean() / 2
    assert written.m == whole.m == frequency.between(0.05, 0.95, "neither").sum()
    assert "only one of" in cli("ld-scores", "--out", tmp_path, "--window-cm", 1, "--window-kb", 5).err


@pytest.mark.parametrize("unit", [0, 0.01])
def test_a_panel_without_a_map_in_cm_uses_kilobases(panel, tmp_path, unit):
    plain = write(
        tmp_path / "p", draw(), sites().assign(cm_position=lambda table: unit * table["cm_position"])
    )
    assert mr.ld_scores(plain).variants.equals(mr.ld_scores(panel, window_kb=1000).variants)
    with pytest.raises(mr.InputError, match="no genetic map"):
        mr.ld_scores(plain, window_cm=1)


def test_chromosomes_in_one_shuffled_file_stay_apart(panel, tmp_path):
    table = pd.concat([sites().assign(chromosome=name) for name in ("3", "chr4", "X")]).assign(sid=".")
    order = np.random.default_rng(0).permutation(len(table))
    found = mr.ld_scores(write(tmp_path / "p", np.tile(draw(), 3)[:, order], table.iloc[order])).variants
    assert found["ld_score"].tolist() == 2 * mr.ld_scores(panel).variants["ld_score"].tolist()
    assert found["snp"].iloc[0] == "3:25000:G:A"


@pytest.mark.parametrize("people", ["#IID\tSEX\n{}\tNA", "#FID IID PAT MAT SEX\nf {} 0 0 1", "#IID\n{}"])
def test_plink_2_gives_what_plink_1_does(panel, tmp_path, people):
    import pyarrow as pa

    dosages, table = np.nan_to_num(draw().T, nan=-9).astype(np.int8, order="C"), sites()
    with PgenWriter(bytes(tmp_path / "chr3.pgen"), PEOPLE, SITES, False, allele_ct_limit=3) as writer:
        # The first variant has a third allele, in people who lack the second.
        first = np.select(
            [dosages[0] == count for count in range(3)], [[[0], [2]], [[0], [1]], [[1], [1]]], -9
        )
        writer.append_alleles(first.T.ravel().astype(np.int32), allele_ct=3)
        writer.append_biallelic_batch(dosages[1:])
    table.loc[0, "allele_1"] = "A,T"
    columns = table[["chromosome", "bp_position", "sid", "allele_2", "allele_1", "cm_position"]]
    text = "##fileformat=VCFv4.2\n" + columns.to_csv(
        sep="\t", index=False, header=["#CHROM", "POS", "ID", "REF", "ALT", "CM"]
    )
    with pa.output_stream(tmp_path / "chr3.pvar.zst") as file:
        file.write(text.encode())
    header, row = people.split("\n")
    (tmp_path / "chr3.psam").write_text("\n".join([header, *map(row.format, range(PEOPLE))]) + "\n")

    assert mr.ld_scores(tmp_path / "chr").variants.equals(mr.ld_scores(panel).variants)
    ids = ["rs0", "rs1", "rs30"]
    assert mr.ld_matrix(ids, tmp_path / "chr3.pgen").equals(mr.ld_matrix(ids, panel))
    (tmp_path / "chr3.psam").write_text("\n".join([header, *map(row.format, range(9))]) + "\n")
    with pytest.raises(mr.InputError, match="does not hold 1,330 variants of 9 people"):
        mr.ld_scores(tmp_path)


@pytest.mark.parametrize("given", ["chr1.vcf.gz", "chr", "."])
def test_a_vcf_gets_the_command_that_converts_it(tmp_path, given):
    (tmp_path / "chr1.vcf.gz").touch()
    with pytest.raises(mr.InputError, match=r"`plink2 --vcf \S+chr1.vcf.gz .*--make-pgen --out \S+chr1`"):
        Panel.find(tmp_path / given)


def test_regions_are_extracted_whole(panel):
    regions = pd.DataFrame(
        {"chrom": [3, 3, 3, 4], "start": [-5, 50_000, 200_000, 1], "end": [75_000, 60_000, 200_000, 9**9]}
    )
    assert Panel.find(panel).extract_regions(regions).sites["snp"].tolist() == ["rs0", "rs1", "rs2", "rs7"]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("MRJAX_DATA", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_panels_scores_are_computed_once_and_again_if_damaged(panel, cache, monkeypatch):
    calls, score_panel = [], choose_scores.score_panel
    monkeypatch.setattr(choose_scores, "score_panel", lambda *given: calls.append(1) or score_panel(*given))
    assert find_ld_scores(None, None, Panel.find(panel), required=False) is None
    first = find_ld_scores(None, None, Panel.find(panel))
    assert first.variants.equals(mr.ld_scores(panel).variants)
    moved = shutil.copytree(panel.parent, cache / "elsewhere")
    assert find_ld_scores(None, None, Panel.find(moved)).files == first.files and len(calls) == 1
    first.files[0].write_bytes(first.files[0].read_bytes()[:-100])
    assert find_ld_scores(None, None, Panel.find(panel)).variants.equals(first.variants) and len(calls) == 2


def test_a_sparse_panel_is_refused(tmp_path, cache):
    sparse = write(tmp_path / "p", draw(copied=0.3), sites())
    with pytest.raises(mr.InputError, match=r"too sparse.*--ld-scores"):
        find_ld_scores(None, None, Panel.find(sparse))
    with pytest.warns(mr.FitWarning, match="too sparse"):
        mr.ld_scores(sparse)


@pytest.mark.parametrize(("frequency", "fetched"), [(0.3, True), (0.1, False)])
def test_fetched_scores_serve_only_their_own_ancestry(tmp_path, cache, frequency, fetched):
    (folder := cache / "eur_w_ld_chr").mkdir(parents=True)
    maf = np.random.default_rng(0).binomial(758, 0.3, SITES) / 758
    european = pd.DataFrame(
        {"CHR": 3, "SNP": sites()["sid"], "BP": sites()["bp_position"], "MAF": maf, "L2": 9}
    )
    (folder / "3.l2.ldscore.gz").write_bytes(gzip.compress(european.to_csv(sep="\t", index=False).encode()))
    (folder / "3.l2.M_5_50").write_text("1000\n")
    scores = find_ld_scores(None, None, Panel.find(write(tmp_path / "p", draw(frequency), sites())))
    assert (scores.files[0].parent == folder) == fetched
