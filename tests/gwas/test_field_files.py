"""Tables with the headers that users have reported, and their known answers."""

import numpy as np
import pytest

import mrjax as mr


@pytest.mark.parametrize(
    ("folder", "trait", "count", "beta"),
    [
        ("stacked-traits", "LDL", 3, 0.5),
        ("indel-swap-other-variant", None, 1, 0.5),
        ("numeric-alleles", None, 2, 0.5),
        ("rsid-column", None, 2, (0.06 * 0.01 - 0.07 * 0.02) / (0.06**2 + 0.07**2)),
    ],
)
def test_pairs_of_files(shared, folder, trait, count, beta):
    exposure, outcome = sorted((shared / "field" / "tables" / folder).iterdir())
    fit = mr.ivw(mr.harmonise(mr.read_gwas(exposure, trait=trait), outcome).variants)
    assert (fit.n_instruments, fit.beta) == (count, pytest.approx(beta))


def test_single_tables(shared):
    folder = shared / "field" / "tables"
    assert mr.ivw(mr.read_instruments(folder / "unaligned-alleles.tsv")).beta == pytest.approx(0.5)
    found = mr.read_gwas(folder / "gwas-catalog-associations.tsv").variants
    assert found.effect_allele.tolist() == ["T"] * 3
    np.testing.assert_allclose(found.beta, [0.182, 0.140, 0.095], atol=5e-4)
    with pytest.warns(mr.FitWarning, match="two stages"):
        assert len(mr.read_gwas(folder / "two-stage-p.txt").variants) == 24
    for name, cause in (("all-z-positive.sumstats", "signs"), ("mungesumstats-z-only.tsv", "A1 or A2")):
        with pytest.raises(mr.InputError, match=cause):
            mr.read_gwas(folder / name)


@pytest.mark.filterwarnings("error")
def test_layouts_need_no_hints(shared):
    for path in (shared / "field" / "layouts").iterdir():
        gwas = mr.read_gwas(path, trait="G1" if path.stem == "eqtl_catalogue" else None)
        first, turned = gwas.variants.iloc[0], path.name.startswith(("catalog", "enigma"))
        assert (first.z < 0) == turned
        assert gwas.layout != "unlisted"
