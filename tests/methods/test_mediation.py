import numpy as np
import pytest

import mrjax as mr
from simulations.mediation_coverage import EFFECTS, Design


def draw(seed=0, **numbers):
    return Design(**numbers).draw(np.random.default_rng(seed))


def test_strong_instruments_give_the_two_ivw_fits():
    table = draw(strength=3000)
    fit, rows = mr.mediation(table), table.filter(regex="_x|outcome")
    assert fit.direct.beta == pytest.approx(mr.ivw(table).beta, rel=1e-5)
    own = rows.rename(columns=lambda name: name.removesuffix("_x")).loc[
        fit.instruments.query("instruments_exposure").index
    ]
    assert fit.total.beta == pytest.approx(mr.ivw(own).beta, rel=1e-5)
    assert fit.direct.se == pytest.approx(mr.ivw(table).se, rel=0.25)
    assert fit.indirect.beta == pytest.approx(fit.total.beta - fit.direct.beta)
    assert fit.indirect.beta == pytest.approx(fit.paths["beta"][:2].prod())
    assert fit.to_frame()["effect"].tolist() == list(EFFECTS)
    assert [label.get_text() for label in fit.plot().get_yticklabels()] == ["Total", "Direct", "Indirect"]


def test_the_winners_curse_and_overlap_leave_no_bias():
    design = Design(causal=600, strength=4, overlap=0.5, outcome_se=0.5)
    tables = [design.draw(np.random.default_rng(seed)) for seed in range(60)]
    fits = [mr.mediation(table, correlation=design.correlation) for table in tables]
    for name in EFFECTS:
        beta, se = np.array([getattr(fit, name)[:2] for fit in fits]).T
        assert abs(beta.mean() - design.truth[name]) < 3 * beta.std() / np.sqrt(len(fits))
        assert se.mean() == pytest.approx(beta.std(), rel=0.3)


def test_a_total_that_may_be_zero_leaves_the_share_unbounded():
    fit = mr.mediation(draw(direct=-0.12))
    assert fit.share.ci == (-np.inf, np.inf) and fit.indirect.ci[0] > 0


def test_roles_go_by_name_whatever_the_order_and_coding():
    table = draw()
    other = table.iloc[::-1, ::-1].copy()
    other.iloc[::2, 3:] *= -1
    expected = mr.mediation(table).share.ci
    assert mr.mediation(other, "x").share.ci == pytest.approx(expected, rel=0.01)
    assert mr.mediation(other, mediators="m1").exposure == "x"
    for roles in (("x", "x"), ("x", "absent"), ("absent", None), (None, ["x", "m1"])):
        with pytest.raises(mr.InputError, match="The table has: x, m1"):
            mr.mediation(table, *roles)


def test_a_mediator_needs_instruments_of_its_own():
    with pytest.raises(mr.InputError, match="m1 has 0"):
        mr.mediation(draw(onto=(0,), mediator_strength=0.01))
    with pytest.warns(mr.FitWarning, match="weak_instruments"):
        mr.mediation(draw(onto=(0.9,), mediator_strength=0.5, causal=600))
