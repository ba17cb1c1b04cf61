"""One table of twelve variants, as each tool writes it."""

import gzip

import numpy as np
import pandas as pd
import pytest
from scipy import special

import mrjax as mr
from tests.gwas.reading import assert_same

# The layout, the effect allele's column, the rows, and what the file lacks.
FILES = {
    "gwas_ssf.tsv": ("GWAS-SSF", "effect_allele", 12, ""),
    "gwas_catalog.h.tsv": ("GWAS Catalog, harmonised", "effect_allele", 12, ""),
    "gwas_catalog_legacy.h.tsv": ("GWAS Catalog, legacy harmonised", "hm_effect_allele", 12, "n"),
    "gwas_vcf.vcf": ("GWAS-VCF", "ALT", 12, ""),
    "plink1.assoc.linear": ("PLINK 1", "A1", 12, "eaf"),
    "plink1.assoc.logistic": ("PLINK 1", "A1", 12, "eaf"),
    "plink2.glm.linear": ("PLINK 2", "A1", 12, "eaf"),
    "plink2.glm.logistic.hybrid": ("PLINK 2", "A1", 12, "eaf"),
    "regenie.regenie": ("REGENIE", "ALLELE1", 12, ""),
    "saige.txt": ("SAIGE", "Allele2", 12, ""),
    "bolt_lmm.stats": ("BOLT-LMM", "ALLELE1", 12, "n"),
    "metal_stderr.tbl": ("METAL, standard errors", "Allele1", 12, "pos n"),
    "metal_samplesize.tbl": ("METAL, sample sizes", "Allele1", 12, "pos eaf beta se"),
    "gcta.fastGWA": ("GCTA fastGWA", "A1", 12, ""),
    "cojo.ma": ("GCTA-COJO", "A1", 12, "pos"),
    "finngen.tsv": ("FinnGen", "alt", 12, "n"),
    "neale_round2.tsv": ("Neale lab, round 2", "the last part of variant", 12, ""),
    "pan_ukb.tsv": ("Pan-UK Biobank", "alt", 12, "n"),
    "pgc.daner": ("PGC daner", "A1", 12, ""),
    "pgc_sumstats_vcf.tsv": ("PGC sumstats", "A1", 12, ""),
    "giant_2014.txt": ("GIANT 2014", "Allele1", 12, "pos"),
    "giant_2018.txt": ("GIANT 2018", "Tested_Allele", 12, ""),
    "ssgac.txt": ("SSGAC", "A1", 12, "n"),
    "decode.txt": ("deCODE", "effectAllele", 12, "eaf"),
    "ldsc.sumstats": ("LDSC", "A1", 6, "pos eaf beta se"),
    "twosamplemr_exposure.csv": ("TwoSampleMR exposure", "effect_allele.exposure", 12, ""),
    "mrapss_formatted.tsv": ("MR-APSS", "A1", 4, "pos eaf beta se"),
}
CASE_CONTROL = {
    "plink1.assoc.logistic",
    "plink2.glm.logistic.hybrid",
    "saige.txt",
    "finngen.tsv",
    "pgc.daner",
    "pgc_sumstats_vcf.tsv",
}


@pytest.mark.parametrize("name", FILES)
def test_every_layout_gives_the_truth(shared, name):
    layout, column, rows, lacks = FILES[name]
    folder = shared / "formats"
    gwas = mr.read_gwas(folder / name, bim=folder / "plink1.bim" if "plink1" in name else None)
    assert f"layout {layout}; effect allele from {column};" in gwas.describe()
    assert gwas.scale == ("log_odds" if name in CASE_CONTROL else "unknown")
    assert gwas.case_share == (pytest.approx(0.4) if name.startswith(("pgc", "saige")) else None)
    found = gwas.variants
    assert len(found) == rows == gwas.ledger.steps[-1].kept

    truth = pd.read_csv(folder / "truth.tsv", sep="\t").replace({"chrom": {"X": "23"}})
    by = "snp" if "pos" in lacks else "pos"
    truth = truth.set_index(by, drop=False).loc[found[by]].reset_index(drop=True)
    truth["z"] = truth.beta / truth.se
    same = found.effect_allele.astype("str") == truth.effect_allele
    assert (found.effect_allele.astype("str") == truth.effect_allele.where(same, truth.other_allele)).all()
    assert (found.other_allele.astype("str") == truth.other_allele.where(same, truth.effect_allele)).all()
    assert (found.chrom == (0 if "pos" in lacks else truth.chrom.astype(int))).all()
    sign = np.where(same, 1, -1)
    turned = found.assign(beta=sign * found.beta, z=sign * found.z, eaf=found.eaf.where(same, 1 - found.eaf))
    for field, printed in {"beta": 1e-5, "se": 1e-9, "z": 2e-3, "eaf": 1e-6, "n": 0}.items():
        known = turned[field].notna()
        assert known.sum() == 0 if field in lacks.split() else known.sum() >= rows - (field == "eaf")
        np.testing.assert_allclose(turned[field][known], truth[field][known], atol=printed, rtol=0)
    exact = -(special.log_ndtr(-truth.z.abs()) + np.log(2)) / np.log(10)
    np.testing.assert_allclose(found.mlog10p, exact, atol=0.015, rtol=2e-4)


@pytest.mark.parametrize("name", FILES)
def test_parts_joined_end_to_end_compressed_and_saved_on_windows(shared, tmp_path, name):
    original = shared / "formats" / name
    lines = original.read_text().splitlines()
    top = next(i for i, line in enumerate(lines) if not line.startswith("##")) + 1
    parts = [lines[: top + 2], lines[:top] + lines[top + 2 :]]
    joined = tmp_path / "joined.gz"
    joined.write_bytes(
        b"".join(gzip.compress(("\ufeff" + "\r\n".join(part) + "\r\n").encode()) for part in parts)
    )
    found, expected = mr.read_gwas(joined), mr.read_gwas(original)
    assert_same(found.variants, expected.variants)
    assert found.ledger.steps[0].read == expected.ledger.steps[0].read


def test_pan_ukb_ancestry_is_an_option(shared):
    path = shared / "formats" / "pan_ukb.tsv"
    assert mr.read_gwas(path, trait="AFR").variants.beta[0] == 0.02377
    with pytest.raises(mr.InputError, match="only for META, AFR, EUR"):
        mr.read_gwas(path, trait="EAS")


def test_plink1_asks_for_its_bim_file(shared):
    gwas = mr.read_gwas(shared / "formats" / "plink1.assoc.linear")
    assert gwas.ledger.steps[0].dropped == {"TEST is not ADD": 12}
    with pytest.raises(mr.InputError, match=r"bim=.*--bim"):
        mr.harmonise(gwas, mr.read_gwas(shared / "formats" / "truth.tsv"))
