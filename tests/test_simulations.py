"""The quick mode of each script in simulations/."""

import numpy as np

from mrjax.simulate.cis import write_proteome
from simulations import (
    apss_convergence,
    apss_figure2,
    apss_misspecified,
    apss_thresholds,
    cate_calibration,
    cis_calibration,
    clumping_calibration,
    cluster_bootstrap,
    mediation_coverage,
    raps_coverage,
)


def measured(study, name):
    return study.summary.pivot(index="method", columns="scenario", values=name)[list(study.scenarios)]


def test_the_studies_of_the_apss_paper(tmp_path):
    """One test, so that the three scripts share their compiled programs."""
    null, power = apss_figure2.main(quick=True, out=tmp_path)
    bias = measured(null, "bias")
    assert len(bias) == 12
    assert not null.summary["unfitted"].any()
    assert (abs(bias.loc["MR-APSS"]) < 0.02).all()
    assert bias.loc["MR-APSS (Ω = 0)"].iloc[0] > 0.03 < bias.loc["MR-APSS (C = I)"].iloc[1]
    assert measured(power, "power").loc["MR-APSS"].item() == 1
    assert measured(power, "bias").loc["CAUSE"].item() < -0.03
    assert (tmp_path / "figure2.png").exists()

    rejected = measured(apss_thresholds.main(quick=True), "type1_error")["no effect"]
    assert rejected["MR-APSS at 5e-04"] < 0.4 < 0.9 < rejected["MR-APSS (uncorrected) at 5e-04"]

    bias = measured(apss_misspecified.main(quick=True), "bias").loc["apss"]
    assert abs(bias["no shared factor"]) < 0.02
    assert abs(bias["q = 0.3"] - 0.3 * 0.2) < 0.02


def test_apss_convergence():
    fits, shortfalls = apss_convergence.main(quick=True)
    assert "not_converged" not in set(fits["status"])
    assert np.max(shortfalls) < 1e-4


def test_clumping_calibration():
    rejected = clumping_calibration.main(quick=True).set_index("model")["rejected%"]
    assert rejected["learned"] < 35 < 50 < rejected["threshold"]


def test_clumping_calibration_takes_a_panel(genome):
    assert len(clumping_calibration.panel_regions(genome.panel)) > 40


def test_raps_coverage():
    table = raps_coverage.main(quick=True).set_index(["scenario", "method"])
    assert (table.xs("raps", level="method")["coverage"] > 0.87).all()
    assert table["median"]["default", "ivw"] < 0.35 < table["median"]["default", "raps"] < 0.45


def test_mediation_coverage():
    usual = mediation_coverage.main(quick=True).loc["usual"]
    assert usual[list(mediation_coverage.EFFECTS)].min() >= 90
    assert usual["power"] == 100


def test_cate_calibration():
    error = cate_calibration.main(quick=True).set_index("study")["error/oracle"]
    assert error["robust regression"] < 1.1 < 2 < error["no adjustment"]


def test_cluster_bootstrap():
    table = cluster_bootstrap.main(quick=True)
    directional = table.loc["one effect", "directional"]
    assert abs(directional["plurality_bias"]) < directional["ivw_bias"]
    assert table.loc["margins", "none"]["rejected"] == 1


def test_gene_regions(tmp_path):
    rates = cis_calibration.main(write_proteome(tmp_path, panel_size=400).panel, regions=12)
    assert rates.loc["ivw ok", "effect, z = 6"] > 0.7 > 0.1 > rates.loc["ivw ok", "own variant, z = 6"]
    assert rates.loc["flip found", "effect, one flipped allele"] > 0.8
