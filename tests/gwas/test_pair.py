import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.gwas.harmonise.pair import pair_up
from mrjax.gwas.harmonise.scales import find_scales
from mrjax.gwas.harmonise.trait import ABSENT, load_trait

COUNT = 400
SITES = pd.DataFrame(
    {"snp": [f"rs{row}" for row in range(COUNT)], "chrom": 6, "pos": 1000 + np.arange(COUNT)}
)


def study(seed=0, **columns):
    random = np.random.default_rng(seed)
    table = SITES.assign(effect_allele="A", other_allele="G", eaf=0.3, info=1.0, n=1e5, se=0.01)
    return table.assign(beta=random.normal(0, 0.01, COUNT)).assign(**columns)


def read(table, tmp_path, **options):
    table.to_csv(tmp_path / "study.tsv", sep="\t", index=False)
    return mr.read_gwas(tmp_path / "study.tsv", **options)


def test_each_rule_of_quality_control_drops_its_variant(tmp_path):
    table, sites = study(), SITES.copy()
    faults = [
        ("effect_allele", "AT"),
        ("other_allele", "T"),
        ("eaf", 0.95),
        ("info", 0.9),
        ("n", 2e4),
        ("snp", "rs6"),
    ]
    for row, (column, value) in enumerate(faults):
        table.loc[row, column] = value
    table.loc[7, "pos"] = sites.loc[7, "pos"] = 30_000_000
    table.loc[8, ["snp", "other_allele", "eaf"]] = "rs9", "C", 0.999
    trait = load_trait(read(table, tmp_path), sites)
    assert np.flatnonzero(trait.alleles == ABSENT).tolist() == list(range(9))
    assert trait.study.ledger.steps[-1].dropped == {
        "not a single-base variant": 1,
        "A/T or C/G alleles": 1,
        "minor allele frequency of 0.05 or less": 2,
        "INFO of 0.9 or less": 1,
        "in the MHC": 1,
        "duplicated ID": 2,
        "sample size beyond 5 standard deviations": 1,
    }


def test_pairing_agrees_with_harmonise_on_random_alleles(tmp_path):
    studies = []
    for seed in (1, 2):
        effect, other = (
            np.random.default_rng(seed)
            .choice(["AC", "AG", "TC", "TG", "CA", "GA", "CT", "GT"], COUNT)
            .view("U1")
            .reshape(-1, 2)
            .T
        )
        studies.append(
            read(
                study(seed, effect_allele=effect, other_allele=other).sample(350, random_state=seed), tmp_path
            )
        )
    pair = pair_up(SITES, *(load_trait(gwas, SITES) for gwas in studies))
    table, expected = (
        pair.table(np.flatnonzero(pair.shared)),
        mr.harmonise(*studies).variants.sort_values("pos"),
    )
    for name in ("snp", "effect_allele", "other_allele"):
        assert table[name].tolist() == expected[name].tolist()
    np.testing.assert_allclose(table["beta_outcome"] / table["se_outcome"], expected["z_outcome"])
    np.testing.assert_allclose(table["eaf_outcome"], expected["eaf_outcome"], rtol=1e-6)
    assert [step.kept for step in pair.ledger.steps if "harmonise" in step.name] == [len(table)] * 2


def test_no_shared_variants_is_an_error(tmp_path):
    halves = [load_trait(read(part, tmp_path), SITES) for part in (study()[:200], study()[200:])]
    with pytest.raises(mr.InputError, match="no shared variants"):
        pair_up(SITES, *halves)


def test_scales(tmp_path):
    def columns(prevalence=(None, None), case_share=(None, None), **outcome):
        traits = [
            load_trait(read(study(), tmp_path), SITES),
            load_trait(read(study(se=0.03), tmp_path, **outcome), SITES, accept=("sample_size",)),
        ]
        scales = find_scales(pair_up(SITES, *traits), prevalence, case_share)
        return scales.columns(pd.DataFrame({"beta": [0.1], "ci_low": 0.0, "ci_high": 0.2})).iloc[0]

    assert columns()["beta_file_units"] == pytest.approx(0.3)
    assert not {"odds_ratio", "beta_liability"} & set(columns(scale="linear_binary").index)
    assert columns(scale="log_odds")[["odds_ratio", "odds_ratio_low"]].tolist() == pytest.approx(
        [np.exp(0.3), 1]
    )
    # At a prevalence of 1% and half cases, the familiar factor on heritability is 0.552.
    for known in ({"n_kind": "effective"}, {"cases": 5e4, "controls": 5e4}, {"case_share": (None, 0.5)}):
        assert columns((None, 0.01), **known)["beta_liability"] == pytest.approx(0.1 * 0.5519**0.5, rel=1e-4)
    assert columns((0.01, None), (0.5, None))["beta_liability"] == pytest.approx(0.1 / 0.5519**0.5, rel=1e-4)
    with pytest.raises(mr.InputError, match="share of cases"):
        columns((None, 0.01))
