import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import mrjax as mr


def test_figures_show_the_studys_numbers():
    methods = {"ivw": {}, "never fitted": {"method": "ivw", "threshold": 1e-300}}
    found = mr.study({"model": "weak", "beta": [0, 0.4]}, methods, replicates=50)
    drawn = found.plot().containers
    points = [marks.lines[0].get_xdata()[0] for marks in drawn]
    for bar, rate in zip(drawn[1].lines[2][0].get_segments(), found.summary["power"][2:], strict=True):
        assert bar[:, 0] == pytest.approx(
            stats.binomtest(round(50 * rate), 50).proportion_ci(method="wilson")
        )
    assert points == [found.summary["type1_error"][0], found.summary["power"][2]]
    assert found.plot("bias").containers[1].lines[0].get_xdata()[0] == found.summary["bias"][2]
    smallest = found.replicates.query("scenario == 'beta=0.4'")["pvalue"].min()
    assert found.plot_qq("beta=0.4").lines[0].get_ydata().max() == -np.log10(smallest)
    plt.close("all")
    with pytest.raises(mr.InputError, match="measure must be one of"):
        found.plot("speed")
