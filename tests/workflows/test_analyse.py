import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.workflows.pair.instruments.selection import adjusted_threshold


@pytest.fixture(scope="module")
def studies(genome):
    return mr.read_gwas(genome.exposure), mr.read_gwas(genome.outcome)


@pytest.fixture(scope="module")
def analysis(genome):
    return mr.analyse(*genome, methods="ivw,apss,raps,wald")


def changed(gwas, **columns):
    return replace(gwas, variants=gwas.variants.assign(**columns))


def recoded(gwas, z):
    rows = gwas.variants
    alleles = {"effect_allele": rows["other_allele"], "other_allele": rows["effect_allele"]}
    return changed(gwas, **alleles, eaf=1 - rows["eaf"], z=z)


def test_reference_pipeline(shared):
    folder = shared / "reference/ldsc/simulated"
    expected = json.loads((folder / "expected.json").read_text())
    files = [folder / name for name in ("exposure.tsv.gz", "outcome.regenie.gz", "ld", "panel")]
    result = mr.analyse(*files, methods="apss")
    assert sorted(result.instruments["snp"]) == sorted(expected["instruments"])
    assert result.instruments["n_clumped"].sum() == expected["n_candidates"]
    assert result["apss_threshold"].threshold == expected["threshold"]
    assert result["apss_threshold"].beta == pytest.approx(0.151174, abs=1e-3)


def test_recovers_the_effect_and_labels_both_models(analysis):
    table = analysis.to_frame()
    assert table["method"].tolist() == ["apss", "apss_threshold", "ivw", "raps", "wald_ratio"]
    assert table["selection"][:2].tolist() == ["clumped", "threshold"]
    assert (table["beta"][:4] - 0.2).abs().max() < 0.05
    assert analysis["apss"].ci[0] > 0.1


def test_each_method_has_its_own_instruments(analysis):
    z = {
        name: (result.instruments.eval("abs(beta_exposure / se_exposure)"))
        for name, result in analysis.results.items()
    }
    assert z["apss"].min() < 4.5 < 5.45 < z["ivw"].min()
    assert (
        analysis["raps"].beta
        == mr.raps(analysis["raps"].instruments, overlap=analysis.background.overlap).beta
    )


def test_only_apss_goes_without_the_largest_effects(genome, studies):
    exposure = changed(studies[0], z=np.where(np.arange(39_600) == 500, 40, studies[0].variants["z"]))
    result = mr.analyse(exposure, studies[1], *genome[2:], methods="apss,ivw")
    assert result["ivw"].instruments["snp"][0] == "rs501"
    assert "rs501" not in result["apss"].instruments["snp"].tolist()


def test_a_method_that_cannot_run_keeps_its_row(analysis):
    row = analysis.to_frame().iloc[-1]
    assert (row["status"], np.isnan(row["beta"])) == ("invalid_input", True)
    assert "one instrument" in row["reason"]


def test_the_ledger_balances_from_step_to_step(analysis):
    steps = analysis.ledger.steps
    for role in ("exposure", "outcome"):
        own = [step for step in steps if step.name.startswith(role)]
        assert [step.read for step in own] == [39_600] + [step.kept for step in own[:-1]]
    later = [step for step in steps if ":" not in step.name]
    # IVW chooses among all of the exposure's variants, and the others among those that pass the filters.
    assert [step.read for step in later] == [own[-1].kept, own[-1].kept, 39_600]
    kept = [analysis.ldsc.n_variants, analysis["apss"].n_instruments, analysis["ivw"].n_instruments]
    assert [step.kept for step in later] == kept


def test_row_order_and_allele_coding_change_nothing(genome, studies, analysis):
    exposure, outcome = (
        replace(gwas, variants=gwas.variants.sample(frac=1, random_state=0)) for gwas in studies
    )
    rows = exposure.variants
    turned = recoded(exposure, -rows["z"])
    again = mr.analyse(turned, outcome, *genome[2:], methods="apss,ivw")
    for name, result in again.results.items():
        assert [result.beta, *result.ci] == pytest.approx([analysis[name].beta, *analysis[name].ci], rel=1e-6)


def test_classical_methods_need_no_ld_scores_and_take_top_hits(genome, studies, analysis):
    exposure, outcome = studies
    hits = replace(exposure, variants=exposure.variants[exposure.variants["mlog10p"] > 6])
    assert mr.analyse(hits, outcome, panel=genome.panel, methods="ivw")["ivw"].beta == pytest.approx(
        analysis["ivw"].beta
    )
    with pytest.raises(mr.InputError, match="not top hits"):
        mr.analyse(hits, outcome, *genome[2:])


def test_a_third_sample_chooses_the_instruments(genome, studies):
    exposure, outcome = studies
    z = exposure.variants["z"].to_numpy() * (exposure.variants["chrom"] < 10)
    third = changed(exposure, z=z, n=np.nan)
    result = mr.analyse(
        exposure,
        outcome,
        *genome[2:],
        methods="apss,raps",
        selection_gwas=third,
        options={"raps": {"threshold": 1e-4}},
    )
    chosen = result["raps"].instruments
    assert (chosen["chrom"].max(), result.instruments["chrom"].max()) == (9, 22)
    assert 5e-8 < chosen["pval_selection"].max() <= 1e-4


def test_other_exposures_give_the_direct_effect(genome, studies, tmp_path):
    # The outcome is 0.2 × the exposure + 0.5 × another, which is half that exposure, and coded the other way.
    exposure, outcome = studies
    rows, turned = (
        exposure.variants,
        np.where(studies[0].variants["effect_allele"] == outcome.variants["effect_allele"], 1, -1),
    )
    z = (rows["z"].to_numpy() + rows["z"].to_numpy().reshape(-1, 100)[::-1].ravel()) / 2
    other = recoded(exposure, -z)
    both = changed(outcome, z=outcome.variants["z"] + 0.5 * z * turned)
    result = mr.analyse(
        exposure,
        both,
        *genome[2:],
        methods="raps,ivw,egger,lasso",
        other_exposures=[replace(other, name="other")],
    )
    overlap = mr.ldsc(exposure, other, genome.ld_scores).background.overlap
    assert result.multivariable.beta.to_dict() == pytest.approx({"exposure": 0.2, "other": 0.5}, abs=0.07)
    assert result.multivariable.correlation.loc["exposure", "other"] == pytest.approx(overlap)
    assert result["raps_multivariable"].beta < 0.3 < 0.4 < result["raps"].beta
    result.save(tmp_path)
    rows = pd.read_csv(tmp_path / "multivariable.tsv", sep="\t", index_col=["method", "exposure"])
    assert len(rows) == 8 and rows.loc["ivw", "beta"].tolist() == pytest.approx([0.2, 0.5], abs=0.07)
    assert result["ivw"].beta == pytest.approx(rows.loc[("ivw", "exposure"), "beta"])
    assert result.to_frame()["effect"].tolist() == ["total", *["direct"] * 4]


def test_a_panel_alone_supplies_the_ld_scores_even_without_rsids(genome, studies, tmp_path):
    panel = shutil.copytree(genome.panel.parent, tmp_path / "panel")
    for bim in panel.glob("*.bim"):
        rows = pd.read_csv(bim, sep=r"\s+", header=None)
        rows[1] = rows[0].astype("str") + ":" + rows[3].astype("str")
        rows.to_csv(bim, sep="\t", header=False, index=False)
    given, own = (
        mr.analyse(*studies, *references, methods="apss") for references in (genome[2:], (None, panel))
    )
    assert own["apss"].status == given["apss"].status
    assert own["apss"].beta == pytest.approx(given["apss"].beta, abs=given["apss"].se / 2)
    assert own.inputs["ld_scores"][0].parent.name == "computed_ld_scores"


def test_no_heritability_reaches_the_result(genome, studies):
    noise = changed(studies[1], z=np.random.default_rng(1).standard_normal(39_600))
    with pytest.warns(mr.FitWarning, match="no_heritability"):
        assert mr.analyse(studies[0], noise, *genome[2:], methods="apss")["apss"].status == "no_heritability"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "ivw,magic"}, "no method 'magic'"),
        ({"options": {"ivw": {"colour": 1}}}, "no option 'colour'"),
        ({"options": {"ivw": {"random_effects": "no"}}}, "true or false"),
        ({"options": {"cml": {"n_perturb": 5}}}, "not among the methods"),
        ({"options": {"ivw": {"threshold": 2}}}, "threshold"),
        ({"methods": "egger", "options": {"egger": {"threshold": 1e-300}}}, "at least 3 instruments"),
    ],
)
def test_bad_requests_are_named(genome, studies, options, message):
    with pytest.raises(mr.InputError, match=message):
        mr.analyse(*studies, *genome[2:], **options)


def test_a_missing_sample_size_is_asked_for(genome, studies, analysis):
    exposure, outcome = studies[0], changed(studies[1], n=np.nan)
    with pytest.raises(mr.InputError, match="needs the sample size"):
        mr.analyse(exposure, outcome, *genome[2:], methods="ivw")
    assert (
        mr.analyse(exposure, outcome, *genome[2:], methods="ivw", n=(None, 3e5))["ivw"].beta
        == analysis["ivw"].beta
    )


def test_saving_replaces_an_earlier_run(genome, studies, analysis, tmp_path):
    analysis.save(tmp_path)
    table = pd.read_csv(tmp_path / "results.tsv", sep="\t")
    for row in table.itertuples():
        assert len(mr.read_instruments(tmp_path / row.instruments_file)) == row.n_instruments
    mr.analyse(*studies, panel=genome.panel, methods="ivw").save(tmp_path)
    assert {file.name for file in tmp_path.glob("[!.]*")} == {
        "results.tsv",
        "instruments.tsv",
        "ledger.tsv",
        "run.json",
    }


def test_the_threshold_shrinks_with_the_median_p_value():
    index, candidates = np.array([1e-7, 1e-6, 1e-5]), np.array([1e-6, 4e-6, 2e-5])
    assert adjusted_threshold(5e-5, index, candidates) == pytest.approx(1.25e-5)
    assert adjusted_threshold(5e-5, candidates, index) == 5e-5
    assert adjusted_threshold(5e-6, index, candidates) == 5e-6


def test_an_effect_that_runs_the_other_way_is_marked(genome, studies):
    with pytest.warns(mr.FitWarning, match="other way"):
        backwards = mr.analyse(*studies[::-1], *genome[2:], methods="apss")
    assert backwards["apss"].status == "wrong_direction"


def test_names_and_a_study_with_itself(genome, studies):
    named = mr.analyse(*studies, *genome[2:], methods="ivw", names=("BMI", None))
    assert (named.traits, list(named)) == (("BMI", "outcome"), ["ivw"])
    with pytest.raises(KeyError, match="The results are of ivw"):
        named["egger"]
    with pytest.raises(mr.InputError, match="the same statistics"):
        mr.analyse(studies[0], studies[0], *genome[2:], methods="ivw")
