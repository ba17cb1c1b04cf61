from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))

# What each notebook's prose says of its outputs. These are evaluated in its kernel, after its last cell.
CLAIMS = {
    "1-first-analysis": [
        "0 < fit.ci[0] < 0.2 < fit.ci[1]",
        "analysis['ivw'].ci[0] > 0.2 and analysis['weighted_median'].ci[0] > 0.2",
        "analysis.ldsc.r_g > 0.4 and analysis.ldsc.intercepts[0, 1] > 0.2",
        "control['ivw'].pvalue < 1e-10 and control['apss'].pvalue > 0.05",
        "__import__('os').path.getsize('first-analysis/results/report.html') > 10_000",
    ],
    "2-sensitivity-and-posterior": [
        "fit.ci[0] < 0.2 < fit.ci[1]",
        "round(curve.r_f_lost, 1) == 0.4",
        "slopes.to_frame().filter(like='per_se').abs().max(axis=None) < fit.se / 5",
        "abs(gradient['overlap'] - slopes.assumptions['c_12']) < 1e-6",
        "round(gradient['directional'] / 10, 2) == -0.03",
        "abs(tangent - refits).max() < 0.01",
        "posterior.status == 'ok'",
        "abs(np.quantile(r_f, [0.25, 0.5, 0.75]) - [-0.15, 0, 0.15]).max() < 0.02",
        "0 < np.quantile(beta, 0.025) < fit.ci[0] and np.quantile(beta, 0.975) > fit.ci[1]",
    ],
    "3-simulation-study": [
        'null.summary.query(\'method == "apss" or scenario == "no confounding"\').type1_error.max() < 0.11',
        'null.summary.query(\'method != "apss" and scenario != "no confounding"\').type1_error.min() > 0.2',
        "summary[summary.method == 'apss'].power.is_monotonic_increasing",
        "summary[summary.method == 'apss'].eval('abs(bias) < 0.015 and coverage > 0.89').all()",
        "summary.power[1] > summary.power[0] and summary.bias[1] > 0.01 and summary.bias[5] < -0.01",
        "summary.coverage[[1, 5]].max() < 0.89",
        "fit.pvalue < 0.05 and abs(fit.beta - worst.beta) < 1e-6",
    ],
    "4-raps-cate-and-clusters": [
        "ivw.ci[1] < 0.4 and raps.ci[0] < 0.4 < raps.ci[1]",
        "checks.heterogeneity.pvalue < 0.05 < min(checks.anderson_darling.pvalue, checks.inside.pvalue)",
        "len(checks.modes) == 1",
        "adjusted.n_factors == 5 and affected.sum() == 100",
        "rates.at['CATE', 'false positive rate'] < 0.065",
        "rates.at['unadjusted', 'false positive rate'] > 0.2",
        "(discovered & affected).sum() > max(80, 0.85 * discovered.sum())",
        "varying.homogeneity.pvalue < 0.05 < constant.homogeneity.pvalue",
        "abs(varying.clubs.query('abs(z_median) < 6.5').beta.median()) < 0.1",
        "abs(varying.clubs.query('abs(z_median) > 12').beta.median() - 0.6) < 0.1",
    ],
    "5-your-own-method": [
        "summary.rmse[1.5, 'student'] < summary.rmse[1.5, 'ivw'] / 3",
        "summary.rmse[1.5, 'student'] < summary.rmse[1.5, 'raps'] < summary.rmse[1.5, 'ivw']",
        "summary.power[1.5, 'student'] > 2 * summary.power[1.5, 'ivw']",
        "summary.xs('student', level='method').coverage.min() > 0.92",
        "summary.rmse[30, 'student'] < 1.1 * summary.rmse[30, 'ivw']",
        "np.quantile(draws['mean'], 0.025) < np.mean(true_betas) < np.quantile(draws['mean'], 0.975)",
        "(high - low < alone.ci_high - alone.ci_low).all()",
    ],
    "6-drug-targets": [
        "real.status == 'ok' and real.headline.ci[0] < files.truth.beta[0] < real.headline.ci[1]",
        "real.coloc.sensitivity().loc[5e-7:, 'h4'].min() > 0.5",
        "neighbour.headline.pvalue < 0.05 and neighbour.status == 'not_colocalised'",
        "(results.query('truth == \"distinct\"').pvalue_fdr < 0.05).all()",
        'results.eval(\'(pvalue_fdr < 0.05 and status == "ok") == (truth == "shared")\').all()',
    ],
}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_is_valid_and_stored_without_outputs(path):
    notebook = nbformat.read(path, as_version=nbformat.NO_CONVERT)
    nbformat.validate(notebook)
    for cell in notebook.cells:
        assert not cell.get("outputs")
        assert cell.get("execution_count") is None


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_runs_and_finds_the_truth(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_CONFIG_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    notebook = nbformat.read(path, as_version=4)
    report = f"print([claim for claim in {CLAIMS[path.stem]!r} if not eval(claim)])"
    notebook.cells.append(nbformat.v4.new_code_cell(report))

    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    *outputs, false_claims = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert false_claims.text.strip() == "[]"
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output.text for output in outputs if "FitWarning" in output.get("text", "")]
