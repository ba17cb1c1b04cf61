import jax
import numpy as np
import pytest

import mrjax as mr
from mrjax.columns import EFFECTS
from mrjax.kernels.apss import Selection
from mrjax.kernels.apss.density import log_likelihood
from mrjax.normal import z_of_p
from mrjax.simulate.instruments import selected_instruments


def test_a_fit_is_its_maximum(x64):
    background = mr.Background([[1e-7, 2e-8], [2e-8, 1e-7]], [[1.05, 0.1], [0.1, 1.05]])
    table = selected_instruments(60, background, beta=0.2, share=0.6, tau2=1e-6)
    fit = mr.apss(table, background, selection="threshold", threshold=5e-5, r_f=0.3)
    model = mr.Effects(*table[list(EFFECTS)].to_numpy().T, np.ones(60)), table["ld_score"].to_numpy()
    model += background.omega, background.c, Selection(z_of_p(5e-5), False)
    best = {name: getattr(fit, name) for name in ("beta", "pi", "sigma2", "tau2")}
    value, slopes = jax.jit(jax.value_and_grad(lambda at: log_likelihood(*model, **at, r_f=0.3)))(best)
    assert fit.status == "ok" and value == pytest.approx(fit.loglik)
    assert [slopes[name] * best[name] for name in best] == pytest.approx([0] * 4, abs=1e-4)
