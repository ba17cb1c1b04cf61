import gzip
import shutil

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.gwas.read.regions import Region
from mrjax.gwas.reference.genes import find_gene

VERDICTS = {"shared": "ok", "large": "ok", "distinct": "not_colocalised", "two_signals": "signals_disagree"}


def lead_of(table):
    return int((table["beta"] / table["standard_error"]).abs().idxmax())


def test_the_reference_regions(reference):
    name, files, table, panel, expected = reference
    found = mr.cis(*files, panel, region=f"{table['chrom'][0]}:{table['pos'].min()}-{table['pos'].max()}")
    assert found.status == VERDICTS[name] and found.fit.is_exact and not found.variants["flipped"].any()
    for trait, sets in found.credible_sets.groupby("trait"):
        wanted = expected[f"susie_{trait}"]["sets"]
        assert sorted(sets.groupby("set")["snp"].agg(sorted)) == sorted(map(sorted, wanted))
    assert found.coloc.to_frame()["h4"][0] == pytest.approx(expected["coloc_abf"]["PP.H4.abf"], abs=1e-4)
    pcgmm = found.to_frame().set_index("method").loc["pcgmm"]
    assert abs(pcgmm["beta_file_units"] - expected["pcgmm"]["beta"]) < expected["pcgmm"]["se"]
    if found.status == "ok":
        assert found.headline.ci[0] < expected["truth"]["effect"] < found.headline.ci[1]


def test_the_command(proteome, region, cli, tmp_path):
    exposure, hostile = proteome.manifest.parent / "proteins/PROT1.tsv.gz", "<b>$\\x$"
    place = "--gene", "prot1", "--genes", proteome.genes, "--window-kb", 145, "--exposure-name", hostile
    place += "--figure-format", "svg"
    outcome = cli("cis", exposure, proteome.outcome, "--panel", proteome.panel, *place, "--out", tmp_path)
    assert outcome.code == 0 and "supports an effect" in outcome.out, outcome.err
    assert "odds_ratio is per unit of" in outcome.err and (tmp_path / "figures/loci.svg").exists()
    results, coloc, sets = (
        pd.read_csv(tmp_path / f"{name}.tsv", sep="\t") for name in ("results", "coloc", "credible_sets")
    )
    assert results["method"].tolist() == ["ivw", "wald_ratio", "pcgmm"] and set(results["status"]) == {"ok"}
    assert results["ci_low"][0] < proteome.truth["beta"][0] < results["ci_high"][0]
    x, y = (table.loc[lead_of(region[0])] for table in region)
    assert results["odds_ratio"][1] == pytest.approx(y["odds_ratio"] ** (1 / x["beta"]))
    assert coloc["method"].tolist() == ["abf", "susie"] and coloc["h4"].min() > 0.9
    assert "rs126" in set(sets.query("trait == 'exposure'")["snp"]) & set(
        sets.query("trait == 'outcome'")["snp"]
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert page.count("<img") == 2 and "<b>" not in page and "&lt;b&gt;" in page


def test_nothing_changes_with_allele_coding_or_row_order(region, run_cis):
    def recoded(table, seed):
        table = table.sample(frac=1, random_state=seed)
        turned = table[::2].rename(columns={"effect_allele": "other_allele", "other_allele": "effect_allele"})
        turned["effect_allele_frequency"] = 1 - turned["effect_allele_frequency"]
        effect = {"beta": -turned["beta"]} if "beta" in table else {"odds_ratio": 1 / turned["odds_ratio"]}
        return pd.concat([table[1::2], turned.assign(**effect)])

    first, second = run_cis(*region), run_cis(*map(recoded, region, (1, 2)))
    for table in (
        lambda own: own.to_frame(),
        lambda own: own.credible_sets,
        lambda own: own.coloc.to_frame(),
    ):
        pd.testing.assert_frame_equal(table(first), table(second))


@pytest.mark.parametrize("trait", [0, 1])
def test_a_flipped_allele_is_found_and_makes_no_signal(region, run_cis, trait):
    row, alleles = lead_of(region[0]) + 1, ["effect_allele", "other_allele"]
    region[trait].loc[row, alleles] = region[trait].loc[row, alleles[::-1]].to_numpy()
    with pytest.warns(mr.FitWarning, match=f"flipped: rs{row + 1}"):
        found = run_cis(*region)
    assert found.variants["flipped"].to_numpy().nonzero()[0].tolist() == [row]
    assert found.status == "ok" and found.credible_sets["set"].max() == 1


def test_many_flipped_alleles_give_no_verdict(region, run_cis):
    signs = np.random.default_rng(0).choice([-1, 1], 300)
    assert run_cis(region[0].assign(beta=region[0]["beta"] * signs), region[1]).status == "ld_mismatch"


def test_rare_variants_and_indels_count_without_the_panel(region, run_cis):
    indel = {"rsid": "rs9999999", "base_pair_location": 150_500, "effect_allele": "AT", "other_allele": "A"}
    indel |= {"chromosome": 1, "effect_allele_frequency": 0.005, "standard_error": 0.05}
    exposure = pd.concat([region[0], pd.DataFrame([indel | {"beta": 3.0, "n": 35_000}])])
    outcome = pd.concat([region[1], pd.DataFrame([indel | {"odds_ratio": 1.0, "n": 200_000}])])
    with pytest.warns(mr.FitWarning, match="panel lacks the lead variant of the exposure"):
        found = run_cis(exposure, outcome)
    assert found["wald_ratio"].instruments["snp"].tolist() == ["rs9999999"]
    assert found.status == "not_colocalised"


def test_regions_that_cannot_give_a_verdict(region, run_cis, proteome):
    exposure, outcome = region
    lead = exposure["base_pair_location"][lead_of(exposure)]
    assert run_cis(exposure.assign(beta=exposure["beta"] / 10), outcome).status == "no_signal"
    alone = run_cis(exposure, outcome, region=f"chr1:{lead:,}-{lead:,}")
    assert alone.status == "too_few_variants" and alone.headline.beta == pytest.approx(
        alone["wald_ratio"].beta
    )
    hits = exposure[(exposure["beta"] / exposure["standard_error"]).abs() > 3]
    assert run_cis(hits, outcome).status == "too_few_variants"
    unknown = ~exposure["base_pair_location"].between(lead - 2000, lead + 2000)
    moved = [
        table[:300].assign(
            rsid=table["rsid"][:300] + np.where(unknown, "00000", ""),
            base_pair_location=table["base_pair_location"][:300] + unknown,
        )
        for table in region
    ]
    assert run_cis(*moved).status == "too_few_variants"
    weak = outcome.assign(odds_ratio=outcome["odds_ratio"] ** 0.3)
    assert run_cis(exposure, weak).status == "outcome_too_weak"


def test_other_builds_are_refused_or_matched_by_id(region, run_cis):
    exposure, outcome = region
    expected = run_cis(exposure, outcome).headline.beta
    shifted = [table.assign(base_pair_location=table["base_pair_location"] + 7_000_077) for table in region]
    for tables, place in (((exposure, shifted[1]), "1:1-300000"), (shifted, "1:7000000-7300077")):
        with pytest.raises(mr.InputError, match=r"different genome builds.*--accept build"):
            run_cis(*tables, region=place)
        assert run_cis(*tables, region=place, accept="build").headline.beta == pytest.approx(expected)


def test_files_that_lack_something(region, run_cis):
    exposure, outcome = region
    expected, places = run_cis(exposure, outcome).to_frame().iloc[0], ["chromosome", "base_pair_location"]
    for tables in (
        (exposure.drop(columns=places), outcome),
        (exposure, outcome.drop(columns=places)),
        (exposure.drop(columns="rsid"), outcome),
        (exposure, outcome.drop(columns="rsid")),
        (exposure, outcome.drop(columns="n")),
    ):
        found = run_cis(*tables).to_frame().iloc[0]
        assert (found["status"], found["n_in_panel"]) == ("ok", 300)
        assert found["odds_ratio"] == pytest.approx(expected["odds_ratio"])
    assert found["beta_units"] == "file"
    z_only = exposure.assign(z=exposure.pop("beta") / exposure.pop("standard_error"))
    assert run_cis(z_only, outcome).headline.beta == pytest.approx(expected["beta"], rel=1e-4)


def test_refusals(region, run_cis):
    for options, message in (
        ({"region": "PCSK9"}, "CHR:START-END"),
        ({"region": "1:500-100"}, "end after its start"),
        ({"region": "2:1-500000"}, "no variant in 2:1-500000"),
        ({"region": None}, "Give either"),
        ({"gene": "PROT1"}, "Give either"),
        ({"gene": "PROT1", "region": None}, "no list of genes"),
        ({"window_kb": -1}, "window_kb"),
        ({"n": 1000}, "takes a pair"),
    ):
        with pytest.raises(mr.InputError, match=message):
            run_cis(*region, **options)
    with pytest.raises(mr.InputError, match="same statistics"):
        run_cis(region[0], region[0])
    with pytest.raises(mr.InputError, match="none of the exposure's variants"):
        run_cis(region[0], region[1][400:])
    rows = np.arange(20_001)
    many = [
        table.iloc[rows % 300].assign(rsid=[f"rs{row}" for row in rows], base_pair_location=1000 + rows)
        for table in region
    ]
    with pytest.raises(mr.InputError, match="20,001 variants, and at most 20,000"):
        run_cis(*many)


GTF = 'chr1\tHAVANA\t{}\t{}\t{}\t.\t+\t.\tgene_id "ENSG00000169174.10"; gene_name "{}";\n'
GENE_FILES = {
    "a.gtf": "#!genome-build GRCh37.p13\n"
    + GTF.format("gene", 101, 900, "PCSK9")
    + GTF.format("exon", 101, 200, "PCSK9"),
    "a.gff3": "##gff-version 3\n1\tensembl\tgene\t101\t900\t.\t+\t.\tID=gene:ENSG00000169174;Name=PCSK9\n",
    "a.bed": "track name=PCSK9\r\nchr1\t5\t9\tPCSK9-AS1\r\nchr1\t100\t900\tPCSK9\tENSG00000169174",
    "a.txt": "\ufeff1 100 900 PCSK9 ENSG00000169174\n",
}


@pytest.mark.parametrize("name", GENE_FILES)
def test_genes(name, tmp_path):
    (path := tmp_path / name).write_bytes(GENE_FILES[name].encode())
    with path.open("rb") as plain, gzip.open(f"{path}.gz", "wb") as packed:
        shutil.copyfileobj(plain, packed)
    for gene, file in (("pcsk9", path), ("ENSG00000169174", f"{path}.gz")):
        assert find_gene(gene, file) == (Region(1, 101, 900), "GRCh37" if name == "a.gtf" else None)
    with pytest.raises(mr.InputError, match="has no gene PCSK"):
        find_gene("PCSK", path)


def test_a_name_in_two_places_is_refused(tmp_path):
    (path := tmp_path / "a.bed").write_text("1\t1\t9\tY_RNA\n2\t1\t9\tY_RNA\n")
    with pytest.raises(mr.InputError, match="several places"):
        find_gene("Y_RNA", path)
