"""Four invented variants in every layout, in ``layouts/``. Some files have a row more, which must go."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mrjax as mr
from mrjax.gwas.formats.layouts import LAYOUTS
from tests.gwas.reading import assert_same

FOLDER = Path(__file__).parent / "layouts"
TRUTH = pd.DataFrame(
    [
        ("rs7001", 2, 15300, "A", "G", 0.18, 0.064, 0.011),
        ("rs7002", 5, 88100, "C", "T", 0.64, -0.031, 0.009),
        ("rs7003", 9, 42700, "G", "T", 0.33, -0.017, 0.0092),
        ("rs7004", 17, 60900, "C", "A", 0.77, 0.048, 0.0102),
    ],
    columns=["snp", "chrom", "pos", "effect_allele", "other_allele", "eaf", "beta", "se"],
).assign(z=lambda t: t.beta / t.se, mlog10p=lambda t: -np.log10(2 * stats.norm.sf(t.z.abs())), n=40000.0)
# What each file lacks.
FILES = {
    "bolt_lmm.stats": "n",
    "catalog.h.tsv": "",
    "catalog_associations.tsv": "n other_allele",
    "catalog_hazard_ratio.h.tsv": "",
    "catalog_legacy.h.tsv": "n",
    "catalog_legacy_hazard_ratio.h.tsv": "n",
    "cojo.ma": "chrom pos",
    "covid_hgi.tsv": "",
    "decode.txt": "eaf",
    "enigma.txt": "",
    "eqtl_catalogue.tsv": "",
    "eqtlgen.tsv": "eaf beta se",
    "finngen.tsv": "n",
    "gcta.fastGWA": "",
    "gemma.assoc.txt": "n",
    "giant2014.txt": "chrom pos",
    "giant2015.txt": "chrom pos",
    "giant2018.txt": "",
    "glgc2021.tsv": "",
    "gtex.tsv": "snp eaf n",
    "gwas_ssf.tsv": "",
    "gwas_vcf_binary.vcf": "",
    "ldsc.sumstats": "chrom pos eaf beta se",
    "metal_samplesize.tbl": "chrom pos eaf beta se",
    "metal_stderr.tbl": "chrom pos n",
    "mrapss.tsv": "chrom pos eaf beta se",
    "mvp.tsv": "",
    "mvp_dbgap.txt": "",
    "neale.tsv": "snp",
    "opengwas.vcf": "",
    "pan_ukb.tsv": "snp n",
    "pgc.daner": "",
    "pgc_public.txt": "",
    "pgc_sumstats.tsv": "",
    "pgc_z.tsv": "beta se",
    "plink1.assoc.linear": "eaf other_allele",
    "plink2.glm.logistic": "eaf",
    "regenie.regenie": "",
    "saige.txt": "",
    "ssgac.txt": "n",
    "twosamplemr_exposure.csv": "chrom pos",
    "twosamplemr_outcome.csv": "chrom pos",
    "ukb_ppp.txt": "snp",
}
OPTIONS = {name: {"trait": "ENSG01"} for name in ("eqtl_catalogue.tsv", "eqtlgen.tsv", "gtex.tsv")}
OPTIONS["ukb_ppp.txt"] = {"build": "GRCh37"}
LOG_ODDS = (
    "catalog_associations covid_hgi finngen gwas_vcf_binary mvp pgc pgc_public pgc_sumstats plink2 saige"
)
pytestmark = pytest.mark.filterwarnings("error")


def read(name, folder=FOLDER, **options):
    return mr.read_gwas(folder / name, **OPTIONS.get(name, {}) | options)


def test_every_layout_has_a_file():
    assert {path.name for path in FOLDER.iterdir()} == set(FILES)
    assert {read(name).layout for name in FILES} == {layout.name for layout in LAYOUTS}


@pytest.mark.parametrize("name", FILES)
def test_every_file_gives_the_truth(name):
    gwas, lacks, truth = read(name), FILES[name].split(), TRUTH.copy()
    if name == "catalog_associations.tsv":  # It lists the allele that raises the risk.
        lowers = truth.beta < 0
        truth.loc[lowers, ["effect_allele", "eaf"]] = truth.assign(
            effect_allele=truth.other_allele, eaf=1 - truth.eaf
        )
        truth[["beta", "z"]] = truth[["beta", "z"]].abs()
    assert_same(gwas.variants, truth, [column for column in truth if column not in lacks], rtol=1e-3)
    for column in set(lacks) - {"snp"}:
        assert (gwas.variants[column] == 0).all() or gwas.variants[column].isna().all()
    assert (gwas.scale == "log_odds") == (name.split(".")[0] in LOG_ODDS.split())


@pytest.mark.parametrize(
    ("name", "old", "new", "columns"),
    [
        ("regenie.regenie", " ID ", " SNP ", {}),
        ("regenie.regenie", "GENPOS", "POS", {}),
        ("regenie.regenie", "ALLELE1", "EA", {}),
        ("saige.txt", "BETA", "b_adjusted", {"beta": "b_adjusted"}),
        ("saige.txt", "MarkerID", "dbSNP", {}),
        ("bolt_lmm.stats", "P_BOLT_LMM_INF", "P", {}),
        ("metal_stderr.tbl", "MarkerName", "SNP", {}),
        ("finngen.tsv", "sebeta", "se", {}),
        ("finngen.tsv", "rsids", "SNP", {}),
        ("gcta.fastGWA", "POS", "BP", {}),
        ("plink2.glm.logistic", "OBS_CT", "N", {}),
        ("pgc.daner", "SNP", "rsid", {}),
        ("ldsc.sumstats", "SNP", "rsid", {}),
        ("ldsc.sumstats", "Z", "signed", {"z": "signed"}),
        ("cojo.ma", " b ", " b_joint ", {"beta": "b_joint"}),
    ],
)
def test_a_layout_with_one_column_renamed_is_still_known(tmp_path, name, old, new, columns):
    (tmp_path / name).write_text((FOLDER / name).read_text().replace(old, new, 1))
    found, expected = read(name, tmp_path, columns=columns), read(name)
    assert found.layout == expected.layout
    assert_same(found.variants, expected.variants)


@pytest.mark.parametrize("name", ["eqtl_catalogue.tsv", "eqtlgen.tsv", "gtex.tsv"])
def test_each_gene_is_a_trait(name):
    with pytest.raises(mr.InputError, match=r"several traits: ENSG01.*ENSG02"):
        mr.read_gwas(FOLDER / name)
    other = read(name, trait="TWO" if name == "eqtlgen.tsv" else "ENSG02")
    assert other.variants.z.tolist() == [2]


@pytest.mark.parametrize("shift", [0, 4321])
def test_ukb_ppp_meets_either_build(shift):
    path, reference = FOLDER / "ukb_ppp.txt", TRUTH.assign(pos=TRUTH.pos + shift)
    assert mr.read_gwas(path).build == "GRCh38"
    assert_same(mr.read_gwas(path, keep=reference).variants, reference, rtol=1e-3)
    for both in (mr.harmonise(path, reference), mr.harmonise(reference, path)):
        assert both.variants[["snp", "pos"]].to_dict() == reference[["snp", "pos"]].to_dict()


def test_the_catalogs_betas_take_their_sign_from_its_words(tmp_path):
    header = "DISEASE/TRAIT\tSTRONGEST SNP-RISK ALLELE\tP-VALUE\tOR or BETA\t95% CI (TEXT)\n"
    rows = "x\trs1-A\t2E-9\t0.06\t[0.0404-0.0796] unit decrease\nx\trs2-C\t1.973E-9\t0.3\t[NR] cm increase\n"
    (tmp_path / "a.tsv").write_text(header + rows)
    gwas = mr.read_gwas(tmp_path / "a.tsv")
    np.testing.assert_allclose(gwas.variants[["beta", "se"]], [[-0.06, 0.01], [0.3, 0.05]], rtol=1e-4)
    assert gwas.scale == "unknown"


def test_harmonised_hazard_ratios_are_refused_without_their_codes(tmp_path):
    name = "catalog_hazard_ratio.h.tsv"
    (tmp_path / name).write_text((FOLDER / name).read_text().replace("hm_code", "hm_coordinate_conversion"))
    with pytest.raises(mr.InputError, match="lacks hm_code"):
        read(name, tmp_path)
