import matplotlib.pyplot as plt
import pytest

import mrjax as mr
from mrjax.simulate.margins import margins


def test_every_pair_is_drawn_in_order():
    fit = mr.late_clusters(margins(150))
    ax = fit.plot()
    assert ax.lines[0].get_ydata().tolist() == pytest.approx(sorted(fit.pairs.beta))
    assert sum(len(lines.get_segments()) for lines in ax.collections) == len(fit.pairs)
    plt.close("all")


@pytest.mark.filterwarnings("error")
def test_one_club_has_no_pairs_and_still_draws():
    fit = mr.late_clusters(margins(150).assign(beta_exposure=0.02, se_exposure=0.002))
    assert fit.pairs.empty and len(fit.clubs) == 1
    fit.plot().figure.canvas.draw()
    plt.close("all")
