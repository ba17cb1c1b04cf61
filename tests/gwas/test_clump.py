import hashlib
import shutil
import subprocess
import sys
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed
from scipy import optimize, special

import mrjax as mr
from mrjax.gwas.io.genotypes import pack
from mrjax.gwas.options import OneTrait
from mrjax.gwas.reference.clump import find_loci
from mrjax.kernels.reference.clump import Genotypes

PEOPLE, SITES = 90, 120


def write_panel(prefix, dosages, sites):
    names = {
        "sid": "snp",
        "chromosome": "chrom",
        "bp_position": "pos",
        "allele_1": "effect_allele",
        "allele_2": "other_allele",
    }
    to_bed(f"{prefix}.bed", dosages, {key: sites[name].to_numpy() for key, name in names.items()})


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """Two chromosomes with LD and missing calls, as one panel and split in two."""
    random, folder = np.random.default_rng(0), tmp_path_factory.mktemp("panel")
    haplotypes = random.random((2, PEOPLE, SITES)) < 0.4
    for site in range(1, SITES):
        copied = random.random((2, PEOPLE)) < 0.8
        haplotypes[..., site] = np.where(copied, haplotypes[..., site - 1], haplotypes[..., site])
    dosages = np.where(random.random((PEOPLE, SITES)) < 0.03, np.nan, haplotypes.sum(axis=0))
    sites = pd.DataFrame(
        {
            "snp": [f"rs{site}" for site in range(SITES)],
            "chrom": np.repeat([1, 2], SITES // 2),
            "pos": np.tile(1000 * np.arange(1, SITES // 2 + 1), 2),
            "effect_allele": "A",
            "other_allele": "G",
            "pvalue": random.random(SITES),
        }
    )
    write_panel(folder / "whole", dosages, sites)
    for chrom in (1, 2):
        write_panel(
            folder / f"split.{chrom}", dosages[:, sites["chrom"] == chrom], sites[sites["chrom"] == chrom]
        )
    return folder, sites, dosages


def likeliest_r2(one, other, pieces=1):
    """r² at the haplotype frequency that maximises the genotypes' likelihood."""
    one, other = np.array([one, other])[:, ~np.isnan(one + other)].astype(int)
    p, q = one.mean() / 2, other.mean() / 2

    def loss(joint):
        haplotype = np.array([[1 - p - q + joint, q - joint], [p - joint, joint]])
        genotype = np.zeros((3, 3))
        for a, b in np.ndindex(2, 2):
            genotype[a : a + 2, b : b + 2] += haplotype[a, b] * haplotype
        return -np.log(genotype[one, other]).sum()

    # The likelihood may have two peaks.
    edges = np.linspace(max(0, p + q - 1), min(p, q), pieces + 1)
    fits = [optimize.minimize_scalar(loss, bounds=ends, options={"xatol": 1e-9}) for ends in pairwise(edges)]
    joint = min(fits, key=lambda fit: fit.fun).x
    return (joint - p * q) ** 2 / (p * (1 - p) * q * (1 - q))


def test_phasing_finds_the_higher_peak_where_most_people_are_double_heterozygotes():
    dosages = np.random.default_rng(1).choice(3, (60, 12), p=[0.17, 0.75, 0.08]).astype(np.int8)
    one, other = np.arange(60).reshape(2, -1)
    with np.errstate(all="ignore"):
        found = Genotypes(pack(dosages)).pair_counts(one, other).haplotypes().r2()
    expected = [likeliest_r2(*dosages[[i, j]], pieces=4) for i, j in zip(one, other, strict=True)]
    np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize(("threshold", "r2", "window_kb"), [(1, 0.2, 8), (0.5, 0.02, 50), (1, 0.0, 3)])
def test_agrees_with_a_plain_loop(small, threshold, r2, window_kb):
    folder, sites, dosages = small
    chosen = []
    for row in sites[sites["pvalue"] <= threshold].sort_values("pvalue").itertuples():
        near = [
            index
            for index in chosen
            if index.chrom == row.chrom and abs(index.pos - row.pos) < 1000 * window_kb
        ]
        if all(likeliest_r2(dosages[:, row.Index], dosages[:, index.Index]) <= r2 for index in near):
            chosen.append(row)
    for prefix in ("whole", "whole.bed", "split", "split.", "split.@"):
        clumps = mr.clump(sites, folder / prefix, threshold=threshold, r2=r2, window_kb=window_kb)
        assert clumps.index["snp"].tolist() == [row.snp for row in chosen]
        assert clumps.index["n_clumped"].sum() == (sites["pvalue"] <= threshold).sum()


def test_genotypes_left_on_disk_and_clumped_in_parts_give_the_same(small, monkeypatch):
    folder, sites, _ = small
    shuffled, settings = sites.sample(frac=1, random_state=0), {"threshold": 0.5, "r2": 0.1, "window_kb": 3}

    def results():
        clumps = mr.clump(shuffled, folder / "split", **settings)
        return clumps.index, mr.ld_matrix(shuffled, folder / "split")

    held = results()
    monkeypatch.setattr("mrjax.gwas.reference.panel._MAX_BYTES_HELD", 0)
    monkeypatch.setattr("mrjax.gwas.reference.clump._CANDIDATES_AT_ONCE", 7)
    for found, expected in zip(results(), held, strict=True):
        pd.testing.assert_frame_equal(found, expected)


# The count and the digest of the index SNPs that PLINK 1.90b6.26 lists for the same p-values.
@pytest.mark.parametrize(
    ("seed", "threshold", "r2", "window_kb", "count", "digest"),
    [
        (0, 0.05, 0.001, 1000, 72, "309ff2b096d2"),
        (1, 1, 0.1, 250, 2399, "37628f2f975e"),
        (6, 1, 0.01, 1000, 507, "059bf39f44ee"),
    ],
)
def test_index_snps_equal_plinks_on_chromosome_22(shared, seed, threshold, r2, window_kb, count, digest):
    panel = shared / "reference/ldsc/real/22"
    snp = pd.read_csv(f"{panel}.bim", sep="\t", header=None)[1]
    ranks = np.random.RandomState(seed).permutation(len(snp)) + 1
    table = pd.DataFrame({"snp": snp, "pvalue": ranks / (len(snp) + 1)})
    index = mr.clump(table, panel, threshold=threshold, r2=r2, window_kb=window_kb).index["snp"]
    assert (len(index), hashlib.sha256(" ".join(index).encode()).hexdigest()[:12]) == (count, digest)


def test_absent_and_monomorphic_variants_are_counted_apart_from_ld(small, tmp_path):
    _, sites, dosages = small
    write_panel(tmp_path / "panel", np.where(np.arange(100) < 3, 2.0, dosages[:, :100]), sites[:100])
    clumps = mr.clump(sites, tmp_path / "panel", threshold=1)
    assert clumps.ledger.steps[-1].dropped == {
        "absent from the panel": 20,
        "does not vary in the panel": 3,
        "in LD with a stronger variant": 97 - len(clumps.index),
    }


def test_variants_without_the_panels_ids_match_by_position_and_alleles(small):
    folder, sites, _ = small
    nameless = sites.assign(
        snp="x" + sites["snp"], effect_allele="g", other_allele="a", chrom="chr" + sites["chrom"].astype(str)
    )
    found, expected = (mr.clump(table, folder / "whole", threshold=1).index for table in (nameless, sites))
    assert found["pos"].tolist() == expected["pos"].tolist()
    with pytest.raises(mr.InputError, match="genome build"):
        mr.clump(nameless.assign(pos=sites["pos"] + 7), folder / "whole", threshold=1)


def test_underflowed_p_values_are_ranked_by_z(small):
    folder, sites, _ = small
    table = sites[:3].assign(pvalue=0.0, z=[40, -60, 50])
    assert mr.clump(table, folder / "whole", r2=1).index["snp"].tolist() == ["rs1", "rs2", "rs0"]


def test_no_candidate_gives_an_empty_table_and_says_why(small):
    folder, sites, _ = small
    clumps = mr.clump(sites, folder / "whole")
    assert clumps.index.empty
    assert clumps.ledger.steps[-1].dropped == {"p above 5e-08": SITES}


@pytest.mark.parametrize(
    ("suffix", "content", "message"),
    [
        ("bed", b"l\x1b\x01", "cut short"),
        ("bim", b"1\trs1\n", "six columns"),
        ("fam", b"", "is empty"),
        ("fam", b"a 1 2 3 1 -9\na 2 0 0 1 -9\n", "founders"),
        ("fam", None, "lacks"),
    ],
)
def test_a_broken_panel_is_named(small, tmp_path, suffix, content, message):
    folder, sites, _ = small
    for file in folder.glob("whole.*"):
        shutil.copy(file, tmp_path)
    broken = tmp_path / f"whole.{suffix}"
    broken.unlink() if content is None else broken.write_bytes(content)
    with pytest.raises(mr.InputError, match=message):
        mr.clump(sites, tmp_path / "whole", threshold=1)


def test_bad_requests_are_named(small):
    folder, sites, _ = small
    for table, panel, options, message in [
        (sites.drop(columns="pvalue"), "whole", {}, "ranks variants by strength"),
        (sites, "whole", {"r2": 2}, "r2 in"),
        (sites, "other", {}, "no PLINK panel"),
        (sites, "", {}, "several panels"),
    ]:
        with pytest.raises(mr.InputError, match=message):
            mr.clump(table, folder / panel, **options)


def copies(random, people, count, frequency, kept):
    """Dosages of ``count`` variants, whose haplotypes each copy one ancestor with chance ``kept``."""
    ancestor = random.random((2, 1, people)) < frequency
    fresh = random.random((2, count, people)) < frequency
    return pack(np.where(random.random(fresh.shape) < kept, ancestor, fresh).sum(axis=0).astype(np.int8))


def test_index_variants_in_strong_ld_are_merged_up_to_10_mb():
    genotypes = copies(np.random.default_rng(0), 500, 5, 0.3, 0.8)
    place, strength = np.array([0, 2, 5, 9, 13]) * 1_000_000, np.array([9.0, 12, 8, 7, 6])
    loci = find_loci(genotypes, place, strength, 0.001, 1000)
    assert (loci.index.tolist(), loci.sizes.tolist()) == ([1, 4], [4, 1])
    assert sum(loci.dropped.values()) == 3
    assert len(find_loci(genotypes, place, strength, 0.001, 1000, merge=False).index) == 5
    assert len(find_loci(genotypes, place, strength, 0.8, 1000).index) == 5


@pytest.mark.parametrize(("people", "frequency"), [(30, 0.3), (100, 0.05), (500, 0.005), (500, 0.3)])
def test_unlinked_index_variants_are_not_merged_by_chance(people, frequency):
    genotypes = copies(np.random.default_rng(1), people, 2000, frequency, 0)
    assert len(find_loci(genotypes, np.arange(2000) * 1_000_000, np.ones(2000), 0.001, 1000).index) == 2000


def test_a_capped_variant_takes_its_clump_whatever_its_rank():
    random = np.random.default_rng(2)
    genotypes = np.concatenate([copies(random, 500, 4, 0.3, 0.9), copies(random, 500, 2, 0.3, 0.9)])
    place, strength = np.array([0, 1, 2, 30, 31, 32]) * 100_000, np.array([9.0, 6, 7, 8, 5, 6])
    loci = find_loci(genotypes, place, strength, 0.1, 1000, np.arange(6) == 1)
    assert (loci.index.tolist(), loci.clumped.tolist()) == ([5], [False] * 4 + [True] * 2)
    assert loci.dropped["in LD with a variant over the χ² cap"] == 3


def test_the_ld_matrix_is_the_dosage_correlation_of_the_effect_alleles(small):
    folder, sites, dosages = small
    rows = np.random.default_rng(3).permutation(SITES)[:40]
    # The panel's A/G as it is, swapped, on the other strand, and both.
    alleles = np.array([["A", "G"], ["G", "A"], ["T", "C"], ["c", "t"]])[np.arange(40) % 4]
    table = sites.iloc[rows].assign(effect_allele=alleles[:, 0], other_allele=alleles[:, 1])
    filled = np.where(np.isnan(dosages), np.nanmean(dosages, axis=0), dosages)[:, rows]
    ld = mr.ld_matrix(table, folder / "split")
    assert ld.index.tolist() == ld.columns.tolist() == table["snp"].tolist()
    np.testing.assert_allclose(ld, np.corrcoef((filled * (-1) ** np.arange(40)).T), atol=1e-12)

    by_id = mr.ld_matrix(table["snp"].tolist(), folder / "whole", shrinkage=0.1)
    assert by_id.index[0] == f"rs{rows[0]}_A_G"
    np.testing.assert_allclose(by_id, 0.9 * np.corrcoef(filled.T) + 0.1 * np.eye(40), atol=1e-12)


def test_the_ld_matrix_takes_a_palindromes_strand_from_its_frequency(small, tmp_path):
    _, sites, dosages = small
    rare = np.where(np.arange(PEOPLE)[:, None] < 40, np.nan_to_num(dosages[:, [0, 0]]), 0)
    table = sites[:2].assign(other_allele=["G", "T"])
    write_panel(tmp_path / "panel", rare, table)
    r = [
        mr.ld_matrix(table.assign(eaf=[0.2, eaf]), tmp_path / "panel").iloc[0, 1]
        for eaf in (0.2, 0.8, np.nan)
    ]
    assert r == pytest.approx([1, -1, 1])


def test_the_ld_matrix_names_what_it_leaves_out_or_refuses(small):
    folder, sites, _ = small
    table = sites[:4].assign(snp=["rs0", "rs1", "rs2", "rs999"], other_allele=["G", "G", "C", "G"])
    with pytest.warns(mr.FitWarning, match="rs2, rs999"):
        assert mr.ld_matrix(table, folder / "whole").index.tolist() == ["rs0", "rs1"]
    for variants, message in [(["rs1", "rs1"], "twice"), (range(20_001), "20,000"), ("rs1", "list of IDs")]:
        with pytest.raises(mr.InputError, match=message):
            mr.ld_matrix(variants, folder / "whole")


def test_ids_and_p_values_are_enough(small, tmp_path):
    folder, sites, _ = small
    clump = partial(mr.clump, panel=folder / "whole", threshold=0.5, r2=0.1)
    expected = clump(sites).index.snp.tolist()
    table = pd.DataFrame({"rsid": sites.snp, "pval": sites.pvalue, "id": "LDL"})
    table.to_csv(path := tmp_path / "hits.csv", index=False)
    assert clump(path).index.snp.tolist() == clump(table).index.snp.tolist() == expected
    pd.concat([table, table.assign(id="HDL", pval=1 - table.pval)]).to_csv(path, index=False)
    with pytest.raises(mr.InputError, match="the traits HDL, LDL"):
        clump(path)
    assert clump(OneTrait(path, "LDL")).index.snp.tolist() == expected


@pytest.mark.parametrize("panel_build", ["column", "ID"])
def test_variants_with_positions_in_two_builds_meet_the_panel_on_either(small, panel_build):
    folder, sites, _ = small
    clump = partial(mr.clump, panel=folder / "whole", threshold=0.5, r2=0.1)
    in_id, in_column = (sites.pos, sites.pos + 77)[:: 1 if panel_build == "ID" else -1]
    lifted = sites.assign(snp=sites.chrom.astype("str") + ":" + in_id.astype("str") + ":A:G", pos=in_column)
    assert clump(lifted).index.pvalue.tolist() == clump(sites).index.pvalue.tolist()


def test_the_command_loads_no_library_that_it_does_not_need(small, tmp_path):
    folder, sites, _ = small
    gwas = sites.assign(beta=special.ndtri(sites["pvalue"] / 2) * np.resize([1, -1], SITES), se=1)
    gwas.to_csv(tmp_path / "x.tsv.gz", sep="\t", index=False)
    script = "import sys, mrjax.cli; mrjax.cli.app(sys.argv[1:], standalone_mode=False); print(*sys.modules)"
    arguments = ["clump", tmp_path / "x.tsv.gz", "--panel", folder / "whole", "--threshold", "0.5"]
    done = subprocess.run([sys.executable, "-c", script, *arguments], capture_output=True, text=True)
    assert "n_clumped" in done.stdout
    assert not {"jax", "scipy.special", "bed_reader"} & set(done.stdout.split())
