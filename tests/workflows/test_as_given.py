import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from bed_reader import to_bed

import mrjax as mr
from mrjax.gwas.reference.ld_scores import read_ld_scores
from mrjax.normal import p_of_z

IVW = {"as_given": True, "methods": "ivw"}
pytestmark = pytest.mark.filterwarnings("ignore:.*instruments cannot be used")


def studies(count=50, effect=0.5, seed=0):
    """A list with rare, MHC, palindromic and indel instruments, and an outcome in log odds at those."""
    random = np.random.default_rng(seed)
    alleles = np.array([("A", "G"), ("C", "T"), ("A", "T"), ("C", "A"), ("G", "GT")])[np.arange(count) % 5]
    eaf = random.uniform(0.01, 0.4, count)
    shape = 1 / np.sqrt(2 * eaf * (1 - eaf))
    hits = pd.DataFrame(
        {
            "SNP": [f"rs{1000 + i}" for i in range(count)],
            "CHR": [6] * 5 + list(1 + np.arange(count - 5) % 22),
            "BP": 27_000_000 + 1_500_000 * np.arange(count),
            "effect_allele": alleles[:, 0],
            "other_allele": alleles[:, 1],
            "eaf": eaf,
            "beta": random.uniform(6, 14, count) * random.choice([-1, 1], count) * shape / 500,
            "se": shape / 500,
        }
    )
    se = shape * random.uniform(0.005, 0.007, count)
    return hits, hits.assign(beta=effect * hits["beta"] + se * random.standard_normal(count), se=se)


def turned(table, rows):
    other = table.assign(
        effect_allele=table["other_allele"],
        other_allele=table["effect_allele"],
        eaf=1 - table["eaf"],
        beta=-table["beta"],
    )
    return pd.concat([table[~rows], other[rows]]).sort_index()


def with_background(outcome, count=3000):
    random = np.random.default_rng(5)
    rows = outcome.iloc[np.arange(count) % len(outcome)].reset_index(drop=True)
    rows = rows.assign(SNP=[f"rs{9_000_000 + i}" for i in range(count)], BP=1000 + np.arange(count))
    return pd.concat([rows.assign(beta=rows["se"] * random.standard_normal(count)), outcome])


def least_squares(hits, outcome):
    """IVW's and Egger's slopes."""
    x, y, se = (
        hits["beta"].abs().to_numpy(),
        (outcome["beta"] * np.sign(hits["beta"])).to_numpy(),
        outcome["se"].to_numpy(),
    )
    return np.sum(x * y / se**2) / np.sum(x**2 / se**2), np.polyfit(x, y, 1, w=1 / se)[0]


@pytest.fixture
def saved(tmp_path):
    def save(*tables, names=("hits", "disease")):
        paths = [tmp_path / f"{name}.tsv" for name in names]
        for table, path in zip(tables, paths, strict=True):
            table.to_csv(path, sep="\t", index=False)
        return paths

    return save


def test_a_list_of_50_stays_50_and_gives_the_files_own_slopes(cli, saved, tmp_path):
    hits, outcome = studies()
    files = saved(hits, with_background(turned(outcome, np.arange(50) % 3 == 0)))
    done = cli(
        "run", *files, "--as-given", "--outcome-scale", "log_odds", "--out", tmp_path / "out", "--no-report"
    )
    assert done.code == 0, done.err
    results, instruments = (
        pd.read_csv(tmp_path / f"out/{name}.tsv", sep="\t") for name in ("results", "instruments")
    )
    assert results["method"].tolist() == ["ivw", "egger", "weighted_median", "weighted_mode", "raps", "divw"]
    assert set(results["n_instruments"]) == {50}
    assert set(results["beta_units"]) == {"file"}
    assert results["beta"][:2].tolist() == pytest.approx(least_squares(hits, outcome), rel=1e-10)
    assert results["odds_ratio"].tolist() == pytest.approx(np.exp(results["beta"]))
    assert instruments["snp"].tolist() == hits["SNP"].tolist()
    assert instruments["original_beta_outcome"].tolist() == pytest.approx(outcome["beta"].tolist(), rel=1e-12)
    assert json.loads((tmp_path / "out/run.json").read_text())["options"]["as_given"]


def test_with_sample_sizes_beta_is_in_sds_and_the_files_units_do_not_move(saved):
    hits, outcome = studies()
    in_cm = hits.assign(beta=7 * hits["beta"], se=7 * hits["se"], N=250_000)
    outcome = outcome.assign(se=hits["se"] * 2.5, N=40_000)
    found = mr.analyse(*saved(in_cm, outcome), as_given=True, methods="ivw,egger")
    table = found.to_frame()
    assert table["beta_file_units"].tolist() == pytest.approx(least_squares(in_cm, outcome), rel=1e-10)
    assert table["beta"].tolist() == pytest.approx(least_squares(hits, outcome), rel=1e-10)
    assert mr.ivw(found.instruments).beta == pytest.approx(found["ivw"].beta)


def test_a_list_of_z_scores_gives_an_odds_ratio_per_sd(saved):
    hits, outcome = studies()
    scores = hits.assign(Z=hits["beta"] / hits["se"], N=250_000).drop(columns=["beta", "se"])
    row = mr.analyse(*saved(scores, outcome), **IVW, reading=(None, {"scale": "log_odds"})).to_frame().iloc[0]
    assert row["exposure_scale"] == "sd"
    assert np.log(row["odds_ratio"]) == pytest.approx(least_squares(hits, outcome)[0], rel=1e-3)


def test_an_instrument_listed_on_both_of_its_alleles_counts_once(saved):
    hits, outcome = studies()
    found = mr.analyse(*saved(pd.concat([hits, turned(hits[:2], np.ones(2, bool))]), outcome), **IVW)
    assert found["ivw"].beta == pytest.approx(least_squares(hits, outcome)[0], rel=1e-10)


def test_rounded_errors_are_used_as_printed(saved):
    hits, outcome = studies()
    p = p_of_z((outcome["beta"] / outcome["se"]).to_numpy())
    printed = outcome.round({"beta": 3, "se": 3}).assign(P=p)
    found = mr.analyse(*saved(hits, printed), **IVW)
    assert found["ivw"].beta == pytest.approx(least_squares(hits, printed)[0], rel=1e-10)


def test_a_list_without_rsids_is_found_by_position(saved):
    hits, outcome = studies()
    found = mr.analyse(*saved(hits.drop(columns="SNP"), with_background(outcome)), **IVW)
    assert found["ivw"].beta == pytest.approx(least_squares(hits, outcome)[0], rel=1e-10)
    with pytest.raises(mr.InputError, match="genome builds"):
        mr.analyse(*saved(hits.drop(columns="SNP").eval("BP = BP + 77"), with_background(outcome)), **IVW)


def test_every_lost_instrument_is_named(saved):
    hits, outcome = studies()
    hits.loc[0, "beta"] = outcome.loc[5, "beta"] = np.nan
    hits.loc[2, "eaf"] = outcome.loc[2, "eaf"] = 0.49
    outcome.loc[1, "other_allele"], outcome.loc[6, "eaf"], hits.loc[6, "eaf"] = "A", 0.9, 0.1
    files = saved(hits, outcome.drop(3))
    with pytest.warns(mr.FitWarning, match="6 of the 50 instruments"):
        found = mr.analyse(*files, **IVW)
    assert dict(found.lost.to_numpy()) == {
        "rs1000": "in the exposure's file, no statistic",
        "rs1001": "alleles do not match",
        "rs1002": "palindromic, and frequencies do not tell the strand",
        "rs1003": "absent from the outcome",
        "rs1005": "in the outcome's file, no statistic",
        "rs1006": "the two frequencies are those of opposite alleles",
    }
    assert found["ivw"].n_instruments == 44
    assert mr.analyse(*files, **IVW, palindromes="keep")["ivw"].n_instruments == 45


def test_an_outcome_cut_by_its_p_values_is_refused_and_one_looked_up_is_not(saved):
    hits, outcome = studies(effect=3)
    assert mr.analyse(*saved(hits, outcome), **IVW)["ivw"].beta == pytest.approx(3, abs=0.2)
    hits, outcome = studies(effect=0.6)
    for whole in (with_background(outcome), outcome):
        with pytest.raises(mr.InputError, match="cut to its top hits"):
            mr.analyse(*saved(hits, whole.query("abs(beta / se) > 1.96")), **IVW)


def test_exchanged_alleles_are_refused_until_they_are_explained(saved):
    hits, outcome = studies()
    files = saved(
        hits, outcome.rename(columns={"effect_allele": "other_allele", "other_allele": "effect_allele"})
    )
    with pytest.raises(mr.InputError, match="--outcome-effects-for other"):
        mr.analyse(*files, **IVW)
    found = mr.analyse(*files, **IVW, effects_for=(None, "other"))
    assert found["ivw"].beta == pytest.approx(least_squares(hits, outcome)[0], rel=1e-10)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "apss"}, "whole genome"),
        ({"options": {"ivw": {"threshold": 1e-9}}}, "not clumped"),
        ({"window_kb": 250}, "not clumped"),
        ({"ld_scores": "ld"}, "not filtered"),
        ({"proxies": True}, "panel is needed"),
        ({"prevalence": (None, 0.1)}, "sample sizes"),
        ({"names": "HF"}, "names takes a pair"),
        ({"prevalence": (None, 8)}, "prevalence, as a fraction, must be"),
        ({"n": 100_000}, "n takes a pair"),
        ({"reading": (None, {"colour": 1})}, "option in reading"),
        ({"as_given": False, "proxy_r2": 0.9}, "Proxies are for as_given"),
    ],
)
def test_an_option_that_cannot_be_obeyed_is_refused(saved, options, message):
    with pytest.raises(mr.InputError, match=message):
        mr.analyse(*saved(*studies()), **{"as_given": True} | options)


@pytest.mark.parametrize("columns", [["n"], []])
def test_a_list_without_as_given_is_told_of_it(genome, tmp_path, columns):
    hits = mr.read_gwas(genome.exposure, keep_below=1e-8).variants
    hits[["snp", "effect_allele", "other_allele", "beta", "se", *columns]].to_csv(tmp_path / "hits.csv")
    with pytest.raises(mr.InputError, match="--as-given"):
        mr.analyse(tmp_path / "hits.csv", *genome[1:])


def test_a_file_that_was_looked_up_is_described_with_all_of_its_rows(saved):
    hits, outcome = studies()
    layouts = mr.analyse(*saved(hits[:5], outcome), **IVW).layouts
    assert ": 5 variants; no known layout" in layouts[0]
    assert f": 5 variants kept of {len(outcome)} rows;" in layouts[1]


def test_a_data_frame_is_refused_with_the_remedy():
    with pytest.raises(mr.InputError, match="not a DataFrame"):
        mr.analyse(*studies(), **IVW)


def test_a_whole_gwas_is_not_a_list(genome):
    with pytest.raises(mr.InputError, match="too many for a list"):
        mr.analyse(genome.exposure, genome.outcome, **IVW)


@pytest.fixture
def linked(tmp_path):
    """A panel with each instrument, a perfect proxy that counts the other allele, and a looser one."""
    hits, outcome = studies()
    random = np.random.default_rng(2)
    own = random.binomial(2, hits["eaf"].clip(0.05).to_numpy(), (400, 50)).astype(float)
    loose = np.where(random.random(own.shape) < 0.04, random.permutation(own), own)
    loose[:5] = np.nan
    near = [hits.assign(SNP=hits["SNP"] + str(i), BP=hits["BP"] + 1000 * i) for i in (1, 2)]
    near = [table.assign(effect_allele="C", other_allele="T") for table in near]
    sites, dosages = pd.concat([hits, *near]), np.hstack([own, 2 - own, loose])
    names = {
        "sid": "SNP",
        "chromosome": "CHR",
        "bp_position": "BP",
        "allele_1": "effect_allele",
        "allele_2": "other_allele",
    }
    to_bed(
        tmp_path / "panel.bed", dosages, {name: sites[column].to_numpy() for name, column in names.items()}
    )
    perfect = near[0].assign(beta=-outcome["beta"], se=outcome["se"], eaf=1 - hits["eaf"])
    return (
        hits,
        outcome,
        perfect,
        near[1].assign(beta=0.9 * outcome["beta"], se=outcome["se"]),
        dosages,
        tmp_path / "panel",
    )


def test_proxies_have_the_panels_correlation_and_phase(linked):
    hits, *_, dosages, panel = linked
    found = mr.proxies(hits.rename(columns={"SNP": "snp"}), panel, r2=0.5)
    best, second = (found.groupby("snp", sort=False).nth(i).set_index("snp") for i in (0, 1))
    assert (best["r2"] == 1).all()
    assert (set(best["proxy_effect_allele"]), set(second["proxy_effect_allele"])) == ({"T"}, {"C"})
    expected = [np.corrcoef(dosages[5:, i], dosages[5:, 100 + i])[0, 1] ** 2 for i in range(50)]
    assert second["r2"].to_dict() == pytest.approx(dict(zip(hits["SNP"], expected, strict=True)))
    assert len(mr.proxies(["rs1000"], panel, window_kb=1.5)) == 1


def test_a_missing_instrument_takes_its_best_proxy_in_the_outcome(linked, saved):
    hits, outcome, perfect, loose, _, panel = linked
    # The first five have both proxies, the next one the looser, and the last none.
    rows = pd.concat([outcome[7:], turned(perfect[:5], np.arange(5) % 2 == 0), loose[:6]])
    files = saved(turned(hits, np.arange(50) == 1), rows)
    found = mr.analyse(*files, panel=panel, **IVW)
    assert found.proxies["proxy"].tolist() == [f"rs100{i}1" for i in range(5)] + ["rs10052"]
    assert found.lost.to_numpy().tolist() == [
        ["rs1006", "absent from the outcome, and it has no proxy at r² ≥ 0.8 there"]
    ]
    outcome.loc[5, "beta"] *= 0.9
    assert found["ivw"].beta == pytest.approx(least_squares(hits.drop(6), outcome.drop(6))[0], rel=1e-10)
    assert len(mr.analyse(*files, panel=panel, **IVW, proxy_r2=1).proxies) == 5
    assert len(mr.analyse(*files, panel=panel, **IVW, proxies=False).lost) == 7


def test_one_instrument_can_be_a_proxy_alone_and_none_counts_twice(linked, saved):
    hits, outcome, perfect, _, _, panel = linked
    alone = mr.analyse(*saved(hits[:1], with_background(perfect)), panel=panel, **IVW)
    assert alone["ivw"].beta == pytest.approx(outcome["beta"][0] / hits["beta"][0])
    both = pd.concat([hits[:4], perfect[:1].assign(beta=-hits["beta"][0])])
    with pytest.warns(mr.FitWarning, match="not independent: rs1000 and rs10001"):
        found = mr.analyse(*saved(both, pd.concat([outcome[1:], perfect[:1]])), panel=panel, **IVW)
    assert found.lost["reason"].tolist() == [
        "absent from the outcome, and its proxies already stand for other instruments"
    ]


def test_a_screen_of_lists_equals_its_runs_and_resumes(linked, saved, tmp_path, cli):
    hits, outcome, perfect, _, _, panel = linked
    tables = {
        "first": hits[:30],
        "second": hits[20:].drop(columns=["CHR", "BP"]),
        "nowhere": hits[:3].assign(SNP=["rs1", "rs2", "rs3"]),
        "whole": with_background(outcome),
        "gapped": pd.concat([outcome[4:45], perfect[:2], perfect[48:]]),
    }
    paths = dict(zip(tables, saved(*tables.values(), names=tables), strict=True))
    manifest = pd.DataFrame(
        {
            "path": paths.values(),
            "role": ["exposure"] * 3 + [None] * 2,
            "scale": [None] * 3 + ["log_odds"] * 2,
        }
    )
    manifest.to_csv(tmp_path / "manifest.csv", index=False)
    with pytest.warns(mr.FitWarning, match="too_few_instruments"):
        screen = mr.screen(manifest, panel=panel, **IVW, out=tmp_path / "out")
    assert screen.matrix("n_instruments").to_numpy().tolist() == [[30, 28], [30, 27], [0, 0]]
    for exposure in ("first", "second"):
        alone = mr.analyse(paths[exposure], paths["gapped"], panel=panel, **IVW)
        assert screen.matrix("odds_ratio").loc[exposure, "gapped"] == pytest.approx(np.exp(alone["ivw"].beta))
        for name in ("instruments", "proxies", "lost"):
            own = getattr(screen, name).query(f"exposure == '{exposure}' and outcome == 'gapped'")
            expected = getattr(alone, name)
            pd.testing.assert_frame_equal(
                own[expected.columns].reset_index(drop=True), expected, check_dtype=False
            )
    kept = (tmp_path / "out/instruments.tsv").read_text()
    arguments = "--as-given", "--methods", "ivw", "--panel", panel, "--no-figures", "--out", tmp_path / "out"
    assert "Reusing 6 finished pairs" in cli("screen", tmp_path / "manifest.csv", *arguments).err
    assert (tmp_path / "out/instruments.tsv").read_text() == kept
    with pytest.raises(mr.InputError, match="which traits are the lists"):
        mr.screen(paths, **IVW)


def test_apss_filters_and_ld_scores_bind_no_classical_method(genome, saved, tmp_path):
    exposure, outcome = (
        mr.read_gwas(path).variants.drop(columns=["maf", "info", "z", "mlog10p"]) for path in genome[:2]
    )
    plain = mr.analyse(*genome, methods="ivw").instruments
    rare, unlisted = plain["snp"][:2]
    for table in (exposure, outcome):
        row = table["snp"] == rare
        table.loc[row, "eaf"] = np.where(table.loc[row, "eaf"] < 0.5, 0.01, 0.99)
    scores = read_ld_scores(genome.ld_scores)
    scores = replace(scores, variants=scores.variants.query("snp != @unlisted").reset_index(drop=True))
    *files, hapmap3 = saved(exposure, outcome, scores.variants[["snp"]], names=("x", "y", "list"))
    found = mr.analyse(*files, scores, genome.panel, methods="apss,ivw,egger")
    assert unlisted not in set(mr.analyse(*genome, hapmap3=hapmap3, methods="ivw").instruments["snp"])
    used = found["ivw"].instruments
    assert used["snp"].tolist() == plain["snp"].tolist()
    assert not {rare, unlisted} & set(found["apss"].instruments["snp"])
    own = mr.harmonise(exposure, outcome).variants.set_index("snp").loc[used["snp"]]
    slopes = least_squares(
        *(
            own[[f"beta_{role}", f"se_{role}"]].set_axis(["beta", "se"], axis=1)
            for role in ("exposure", "outcome")
        )
    )
    assert found.to_frame()["beta_file_units"][-2:].tolist() == pytest.approx(slopes, rel=1e-10)
    for given in (scores, None):
        screen = mr.screen(files, given, genome.panel, exposures="x", methods="ivw")
        assert screen.results["beta"][0] == pytest.approx(found["ivw"].beta, rel=1e-10)


def test_several_exposures_need_no_ld_scores(saved):
    hits, outcome = studies()
    other = hits.assign(beta=np.random.default_rng(3).permutation(hits["beta"]))
    outcome["beta"] -= 0.8 * other["beta"]
    *files, more = saved(
        hits, outcome, turned(other, np.arange(50) < 9)[1:], names=("hits", "disease", "other")
    )
    with pytest.warns(mr.FitWarning, match="no two studies share people"):
        found = mr.analyse(*files, other_exposures=[more], **IVW)
    design = np.column_stack([hits["beta"], other["beta"]]) / outcome[["se"]].to_numpy()
    expected = np.linalg.lstsq(design[1:], (outcome["beta"] / outcome["se"])[1:])[0]
    assert found["ivw"].beta == pytest.approx(expected[0], rel=1e-9)
    assert found.lost["snp"].tolist() == ["rs1000"]
