"""Faults of whole studies are refused or set right, and sound studies of many kinds pass."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from simulations import correlated_instruments

COUNT = 39_600


@pytest.fixture(scope="module")
def studies(genome):
    return mr.read_gwas(genome.exposure), mr.read_gwas(genome.outcome)


@pytest.fixture(scope="module")
def run(genome, studies):
    """IVW with the exposure, the outcome or both replaced."""
    from mrjax.gwas.reference.ld_scores import read_ld_scores

    scores = read_ld_scores(genome.ld_scores)

    def analyse(exposure=studies[0], outcome=studies[1], methods="ivw", **options):
        return mr.analyse(exposure, outcome, scores, genome.panel, methods=methods, **options)

    return analyse


@pytest.fixture(scope="module")
def clean(run):
    return run()["ivw"].beta


def changed(gwas, **columns):
    return replace(gwas, variants=gwas.variants.assign(**columns))


def cut(gwas, rows):
    return replace(gwas, variants=gwas.variants[rows].reset_index(drop=True))


def mislabelled(gwas, rows):
    """The effects and frequencies of some rows are the other allele's, under unchanged labels."""
    table, sign = gwas.variants, np.where(rows, -1, 1)
    return changed(gwas, z=table.z * sign, beta=table.beta * sign, eaf=0.5 + sign * (table.eaf - 0.5))


def drifted(gwas, fst):
    """Balding and Nichols's frequencies, with standard errors to match."""
    table = gwas.variants
    eaf = np.random.default_rng(0).beta(*np.array([table.eaf, 1 - table.eaf]) * (1 - fst) / fst)
    eaf = np.clip(eaf, 1e-3, 0.999)
    se = 1 / np.sqrt(2 * eaf * (1 - eaf) * table.n)
    return changed(gwas, eaf=eaf, maf=np.minimum(eaf, 1 - eaf), se=se, beta=table.z * se)


def rescaled(gwas, variance, **facts):
    table = gwas.variants
    return replace(changed(gwas, beta=table.beta * variance**0.5, se=table.se * variance**0.5), **facts)


def meta_analysed(gwas):
    """Each variant has a part of the people, and the noise that goes with that."""
    random, table = np.random.default_rng(1), gwas.variants
    part = np.where(random.random(COUNT) < 0.3, 1, random.uniform(0.15, 0.7, COUNT))
    z, se = table.z * part**0.5 + random.normal(0, (1 - part) ** 0.5), table.se / part**0.5
    return changed(gwas, z=z, se=se, beta=z * se, n=table.n * part, mlog10p=np.nan)


def results(analysis, check):
    return set(analysis.checks.to_frame().query("check == @check")["result"])


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    ("rows", "effects_for"),
    [
        ("chrom > 0", "other"),
        ("chrom > 11", "frequency"),
        ("chrom == 3", "frequency"),
        ("eaf > 0.5", "minor"),
    ],
)
def test_wrong_alleles_are_refused_and_the_named_option_sets_them_right(
    run, studies, clean, side, rows, effects_for
):
    role = ("exposure", "outcome")[side]
    wrong = {role: mislabelled(studies[side], studies[side].variants.eval(rows))}
    with pytest.raises(mr.InputError, match=f"--{role}-effects-for {effects_for}"):
        run(**wrong)
    settled = run(**wrong, effects_for=(None, effects_for) if side else (effects_for, None))
    assert settled["ivw"].beta == pytest.approx(clean, abs=1e-9 if effects_for == "other" else 0.015)


def test_frequencies_of_the_other_allele_can_be_accepted(run, studies, clean):
    outcome = changed(studies[1], eaf=1 - studies[1].variants.eaf)
    with pytest.raises(mr.InputError, match="--accept alleles"):
        run(outcome=outcome)
    accepted = run(outcome=outcome, accept="alleles")
    assert (accepted["ivw"].beta, "accepted" in results(accepted, "alleles")) == (clean, True)


def test_the_panel_shows_wrong_alleles_when_the_other_study_has_no_frequencies(run, studies):
    with pytest.raises(mr.InputError, match="outcome and the panel"):
        run(changed(studies[0], eaf=np.nan, maf=np.nan), mislabelled(studies[1], True))


def test_effects_for_the_minor_allele_show_without_the_studys_frequencies(run, studies):
    with pytest.raises(mr.InputError, match="seem to be for the minor allele"):
        run(outcome=changed(mislabelled(studies[1], studies[1].variants.eaf > 0.5), eaf=np.nan))


def test_scattered_wrong_signs_contradict_the_panels_ld(run, studies):
    outcome = mislabelled(studies[1], np.random.default_rng(2).random(COUNT) < 0.2)
    with pytest.raises(mr.InputError, match="contradict the panel's LD"):
        run(outcome=changed(outcome, eaf=np.nan))


def test_a_few_variants_with_opposite_frequencies_are_dropped(run, studies):
    rows = (np.arange(COUNT) % 150 == 0) & (studies[1].variants.chrom != 6)
    steps = run(outcome=mislabelled(studies[1], rows)).ledger.steps
    dropped = next(sum(step.dropped.values()) for step in steps if "compare frequencies" in step.name)
    assert dropped == np.sum(rows & (studies[1].variants.maf < 0.35))


def test_another_ancestry_is_refused_against_the_other_study_or_the_panel(run, studies):
    exposure, outcome = (drifted(study, 0.15) for study in studies)
    with pytest.raises(mr.InputError, match=r"exposure and outcome differ.*--accept ancestry"):
        run(outcome=outcome)
    with pytest.raises(mr.InputError, match="exposure and the panel differ"):
        run(exposure, changed(studies[1], eaf=np.nan, maf=np.nan))
    accepted = run(outcome=outcome, accept=["ancestry"])
    own = mr.harmonise(studies[0], outcome, accept="ancestry").variants
    own = own[own["snp"].isin(accepted.instruments["snp"])]
    assert accepted.to_frame()["beta_file_units"][0] == pytest.approx(mr.ivw(own).beta)


@pytest.mark.parametrize(
    ("variance", "facts", "factor"),
    [
        (1, {}, 0.1),
        (1, {}, 0.15),
        (1, {"scale": "sd"}, 10),
        (4, {"scale": "log_odds", "n_kind": "effective"}, 0.1),
        (1 / 0.09, {"scale": "log_odds", "case_share": 0.1}, 0.1),
        (0.09, {"scale": "linear_binary"}, 10),
        (1, {"scale": "raw"}, 0.002),
    ],
)
def test_a_wrong_n_is_refused(run, studies, variance, facts, factor):
    outcome = changed(rescaled(studies[1], variance, **facts), n=3e5 * factor)
    with pytest.raises(mr.InputError, match="--accept sample_size"):
        run(outcome=outcome)
    assert "accepted" in results(run(outcome=outcome, accept="sample-size"), "sample_size")


def test_one_n_stated_for_a_meta_analysis_is_taken_from_the_errors(run, studies):
    outcome = meta_analysed(studies[1])
    right, stated = run(outcome=outcome)["ivw"].beta, changed(outcome, n=3e5)
    assert run(outcome=stated)["ivw"].beta == pytest.approx(right, rel=1e-3)
    assert run(outcome=stated, accept="sample_size")["ivw"].beta < 0.85 * right


def test_one_n_is_refused_if_the_errors_vary_and_no_variants_stand_out_as_complete(run, studies):
    outcome = rescaled(studies[1], np.random.default_rng(4).lognormal(0, 0.5, COUNT))
    with pytest.raises(mr.InputError, match="n varies widely"):
        run(outcome=outcome)


def test_another_populations_frequencies_are_not_taken_for_a_varying_n(run, studies):
    outcome = changed(studies[1], eaf=drifted(studies[1], 0.15).variants.eaf)
    assert results(run(outcome=outcome, accept="ancestry"), "sample_size") == {"passed"}


SOUND = {
    "log odds": lambda gwas: rescaled(gwas, 1 / 0.09, scale="log_odds", case_share=0.1),
    "log odds, not stated": lambda gwas: rescaled(gwas, 1 / 0.09),
    "effective n": lambda gwas: rescaled(gwas, 4, scale="log_odds", n_kind="effective"),
    "linear binary, not stated": lambda gwas: rescaled(gwas, 0.09),
    "raw units": lambda gwas: rescaled(gwas, 0.004),
    "meta-analysis": meta_analysed,
    "genomic control": lambda gwas: replace(
        changed(gwas, se=gwas.variants.se * 1.2, z=gwas.variants.z / 1.2), scale="sd"
    ),
    "Finnish": lambda gwas: drifted(gwas, 0.02),
    "a reference's frequencies": lambda gwas: changed(gwas, eaf=drifted(gwas, 0.01).variants.eaf),
    "minor allele frequencies": lambda gwas: changed(gwas, eaf=np.nan),
    "those called eaf": lambda gwas: changed(gwas, eaf=gwas.variants.maf),
    "no frequencies": lambda gwas: changed(gwas, eaf=np.nan, maf=np.nan),
    "a placeholder frequency": lambda gwas: changed(gwas, eaf=0.3, maf=0.3),
    "z alone": lambda gwas: changed(gwas, beta=np.nan, se=np.nan),
    "rounded errors": lambda gwas: changed(gwas, se=gwas.variants.se.round(3)),
    "one chromosome": lambda gwas: cut(gwas, gwas.variants.chrom == 1),
}


@pytest.mark.parametrize("kind", SOUND)
def test_sound_studies_pass_unchanged(run, studies, kind):
    exposure, outcome = map(SOUND[kind], studies)
    for analysis in (run(exposure=exposure), run(outcome=outcome)):
        assert "corrected" not in set(analysis.checks.to_frame()["result"])
        assert analysis["ivw"].status == "ok"
        assert analysis["ivw"].beta == pytest.approx(0.2, abs=0.08)


@pytest.mark.parametrize("mlog10p", [0.3, 1.3, 3])
def test_an_outcome_cut_by_its_p_values_is_refused(run, genome, studies, mlog10p):
    exposure, outcome = studies[0], cut(studies[1], studies[1].variants.mlog10p > mlog10p)
    hits = cut(exposure, exposure.variants.mlog10p > 7.3)
    for attempt in (
        lambda: run(outcome=outcome),
        lambda: run(outcome=outcome, methods="apss"),
        lambda: mr.analyse(hits, outcome, panel=genome.panel, methods="ivw"),
        lambda: mr.harmonise(hits, outcome),
    ):
        with pytest.raises(mr.InputError, match="cut to its top hits"):
            attempt()


@pytest.mark.parametrize("count", [1, 3, 12, 60])
def test_an_outcome_looked_up_at_the_instruments_passes_however_strong(run, studies, count):
    rows = studies[0].variants.snp.isin(run()["ivw"].instruments.snp[:count])
    hits = cut(studies[0], rows)
    z = 0.9 * hits.variants.z + np.random.default_rng(count).normal(size=count)
    outcome = changed(hits, z=z, beta=z * hits.variants.se)
    assert run(outcome=outcome)["ivw"].beta == pytest.approx(0.9, abs=0.08)
    assert len(mr.harmonise(hits, outcome).variants) == count


def test_a_selection_gwas_must_be_of_other_people(run, studies):
    exposure, outcome = studies
    controlled = changed(exposure, z=(exposure.variants.z / 1.1).round(2))
    for third, message in [
        (exposure, "as the exposure"),
        (controlled, "as the exposure"),
        (outcome, "outcome"),
    ]:
        with pytest.raises(mr.InputError, match=f"same z-scores.*{message}"):
            run(selection_gwas=third)
    half = 0.8 * exposure.variants.z + np.random.default_rng(3).normal(0, 0.6, COUNT)
    with pytest.warns(mr.FitWarning, match="shares many people"):
        run(selection_gwas=changed(exposure, z=half))


def test_other_exposures_ldsc_and_harmonise_check_too(run, genome, studies):
    wrong = replace(mislabelled(studies[1], True), name="other")
    for attempt in (
        lambda **options: run(methods="raps", other_exposures=[wrong], **options),
        lambda **options: mr.ldsc(studies[0], wrong, genome.ld_scores, **options),
        lambda **options: mr.harmonise(studies[0], wrong, **options),
    ):
        with pytest.raises(mr.InputError, match=r"opposite alleles.*--effect-allele"):
            attempt()
    assert len(mr.harmonise(studies[0], wrong, accept="alleles").variants) == COUNT


def test_bad_options_are_named(run):
    for options in ({"accept": "all"}, {"effects_for": "other"}, {"effects_for": (None, "major")}):
        with pytest.raises(mr.InputError, match=next(iter(options))):
            run(**options)


def test_in_a_screen_a_bad_trait_fails_alone_and_the_manifest_settles_it(genome, studies, clean, tmp_path):
    files = {"x": genome.exposure, "y": genome.outcome}
    for name, gwas in [("turned", mislabelled(studies[1], True)), ("few", changed(studies[1], n=3e4))]:
        mr.write_gwas(gwas, files.setdefault(name, tmp_path / f"{name}.parquet"))
    manifest = pd.DataFrame({"trait": list(files), "path": list(files.values())})

    def screen(table):
        found = mr.screen(table, *genome[2:], exposures="x", methods="ivw", out=tmp_path / "out")
        return found.to_frame().set_index("outcome")

    first = screen(manifest)
    assert first["status"].tolist() == ["ok", "invalid_input", "invalid_input"]
    assert ("effects_for" in first["reason"]["turned"], "n is too small" in first["reason"]["few"]) == (
        True,
    ) * 2
    again = screen(
        manifest.assign(effects_for=["", "", "other", ""], accept=[None, None, None, "sample_size"])
    )
    assert again["beta"].tolist() == pytest.approx([clean, clean, clean * 10**0.5])


def test_a_peak_over_the_cap_leaves_no_flank_among_the_instruments(run, genome, studies):
    exposure, outcome = studies
    turned = np.where(exposure.variants.effect_allele == outcome.variants.effect_allele, 1, -1)
    signal = np.zeros(COUNT)
    for peak in (5050, 15050, 25050):
        block = slice(peak - 50, peak + 50)
        r = mr.ld_matrix(exposure.variants[block], genome.panel).iloc[50].to_numpy()
        signal[block] = 40 * r * (r > 0.3)
    x, y = (
        changed(exposure, z=exposure.variants.z + signal),
        changed(outcome, z=outcome.variants.z + signal * turned),
    )
    analysis = run(x, y, methods="apss,ivw", options={"apss": {"selection": "threshold"}})
    flanks = exposure.variants.snp[signal > 0]
    assert [analysis[name].instruments.snp.isin(flanks).sum() for name in ("apss", "ivw")] == [0, 3]


@pytest.mark.parametrize(
    ("facts", "options", "status"),
    [
        ({"scale": "log_odds", "case_share": 0.005}, {}, "ok"),
        ({"scale": "log_odds"}, {}, "ok"),
        ({}, {"prevalence": (0.005, None), "case_share": (0.005, None)}, "ok"),
        ({"scale": "raw"}, {}, "wrong_direction"),
    ],
)
def test_a_rare_binary_exposure_may_have_an_effect_above_one_sd(run, studies, facts, options, status):
    # With 0.5% cases, an SD of the 0/1 trait is about a fifth of an SD of liability.
    exposure = changed(rescaled(studies[0], 1 / 0.004975 / 50, **facts), n=3e5 * 50)
    result = run(exposure, **options)["ivw"]
    assert (1 < result.beta < 2, result.status) == (True, status)


def test_correlated_instruments_get_ld_or_are_refused(run, genome):
    loose = {name: {"r2": 0.3} for name in ("ivw", "weighted_median")}
    analysis = run(methods="ivw,weighted_median,egger", options=loose)
    table = analysis["ivw"].instruments
    assert len(table) > analysis["egger"].n_instruments
    chrom = table["chrom"].to_numpy()
    exact = mr.ivw(table, ld=mr.ld_matrix(table, genome.panel) * (chrom[:, None] == chrom))
    assert analysis["ivw"].beta == pytest.approx(exact.beta, abs=0.003)
    assert abs(mr.ivw(table).beta - exact.beta) > 0.01
    assert "needs independent instruments" in analysis["weighted_median"].reason
    files = {"x": genome.exposure, "y": genome.outcome}
    screen = mr.screen(files, *genome[2:], exposures="x", methods="ivw,weighted_median", options=loose)
    assert screen.to_frame()["beta"].tolist() == pytest.approx([analysis["ivw"].beta, np.nan], nan_ok=True)


def test_the_panels_ld_holds_the_false_positives_of_null_proteins(shared):
    rejected = correlated_instruments.main(str(shared / "reference/panel/1000G.EUR.22"), proteins=100)[
        "rejected%"
    ]
    assert rejected["from the panel"] <= 10 < 15 < rejected["ignored"]


def test_the_commands_take_the_options_and_the_report_shows_the_checks(cli, genome, studies, tmp_path):
    wrong, out = tmp_path / "wrong.parquet", tmp_path / "out"
    mr.write_gwas(mislabelled(studies[1], True), wrong)
    run = ("run", genome.exposure, wrong, "--panel", genome.panel, "--methods", "ivw", "--out", out)
    for command in (
        run,
        ("ldsc", genome.exposure, wrong, "--ld-scores", genome.ld_scores),
        ("cluster", genome.exposure, wrong, "--no-clump"),
    ):
        refused = cli(*command)
        assert (refused.code, "opposite alleles" in " ".join(refused.err.split())) == (2, True)
    assert (
        cli("ldsc", genome.exposure, wrong, "--ld-scores", genome.ld_scores, "--accept", "alleles").code == 0
    )

    assert cli(*run, "--outcome-effects-for", "other", "--set", "ivw.r2=0.3").code == 0
    assert pd.read_csv(out / "results.tsv", sep="\t")["beta"][0] == pytest.approx(0.2, abs=0.03)
    page = (out / "report.html").read_text(encoding="utf-8")
    for text in (
        "variants were exchanged",
        "Allele frequencies in the studies",
        "Their correlations, from the panel",
    ):
        assert text in page
    assert "Funnel plot of" not in page
