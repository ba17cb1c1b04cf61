import numpy as np
import pandas as pd
import pytest

import mrjax as mr

COUNT = 40
EFFECTS = np.random.default_rng(0).normal(0, 0.03, (3, COUNT))


def study(beta, seed):
    """In its own order, with alleles swapped and on the other strand at random."""
    random = np.random.default_rng(seed)
    swapped, strand = random.integers(2, size=(2, COUNT)) * (seed > 0)
    alleles, eaf = np.array([["A", "G"], ["T", "C"]]), np.linspace(0.1, 0.4, COUNT)
    columns = {
        "snp": [f"rs{row}" for row in range(COUNT)],
        "effect_allele": alleles[strand, swapped],
        "other_allele": alleles[strand, 1 - swapped],
        "eaf": np.where(swapped, 1 - eaf, eaf),
        "beta": np.where(swapped, -beta, beta),
        "se": 0.01,
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=seed)


def test_every_study_takes_the_first_exposures_allele(tmp_path):
    ldl, hdl, chd = (study(beta, seed) for seed, beta in enumerate(EFFECTS))
    hdl.drop(index=[1, 2]).to_csv(tmp_path / "hdl.csv", index=False)
    found = mr.harmonise({"ldl": ldl, "hdl": tmp_path / "hdl.csv"}, chd.drop(index=[2, 3]))
    rows = ldl.index.drop([1, 2, 3])
    assert found.variants["snp"].tolist() == ldl["snp"][rows].tolist()
    betas = found.variants[["beta_exposure_ldl", "beta_exposure_hdl", "beta_outcome"]].to_numpy()
    assert pytest.approx(EFFECTS[:, rows]) == betas.T
    strongest = found.variants.filter(like="mlog10p_exposure_").max(axis="columns")
    assert np.log10(found.variants["pval_selection"]).tolist() == pytest.approx((-strongest).tolist())
    assert (found.ledger.steps[-1].read, found.ledger.steps[-1].kept) == (COUNT - 2, COUNT - 3)
    assert mr.ivw(found.variants).to_frame()["exposure"].tolist() == ["ldl", "hdl"]

    assert "beta_exposure_hdl" in mr.harmonise([ldl, tmp_path / "hdl.csv"], chd).variants
    with pytest.raises(mr.InputError, match="distinct names"):
        mr.harmonise([tmp_path / "hdl.csv"] * 2, chd)


def test_an_exposure_cut_to_its_own_hits_is_refused():
    ldl, hdl, chd = (study(beta, seed) for seed, beta in enumerate(EFFECTS))
    with pytest.raises(mr.InputError, match="hdl lists only its own hits"):
        mr.harmonise({"ldl": ldl, "hdl": hdl[hdl["beta"].abs() > 0.035]}, chd)
