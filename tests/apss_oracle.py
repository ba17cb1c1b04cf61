"""MR-APSS's likelihood written plainly in SciPy, and tables that reach every boundary of the model."""

import numpy as np
from scipy import optimize, special, stats

import mrjax as mr
from mrjax.simulate.instruments import selected_instruments

THRESHOLD = 5e-5


def likelihood(table, background, kappa=0.0, threshold=THRESHOLD, r_f=0.0):
    """The log-likelihood as a function of (beta, pi, sigma, tau)."""
    x, s, y, u = table[["beta_exposure", "se_exposure", "beta_outcome", "se_outcome"]].to_numpy().T
    ld, t = np.maximum(table["ld_score"].to_numpy(), 1), stats.norm.isf(threshold / 2)
    omega, c, shape = background.omega, background.c, (kappa + 1) / 2

    def log_density(cov):
        xx, xy = ld * cov[0, 0] + c[0, 0] * s**2, ld * cov[0, 1] + c[0, 1] * s * u
        rest = ld * cov[1, 1] + c[1, 1] * u**2 - xy**2 / xx
        normal = -(x**2 / xx + (y - xy / xx * x) ** 2 / rest + np.log(xx * rest)) / 2 - np.log(2 * np.pi)
        chance = 2 ** (kappa / 2) * special.gamma(shape) / np.sqrt(np.pi)
        chance *= special.gammaincc(shape, (t * s) ** 2 / xx / 2)
        return normal + kappa * np.log(np.abs(x) / np.sqrt(xx)) - np.log(chance)

    log_background = log_density(omega)

    def total(beta, pi, sigma, tau):
        mixing = np.array([[1, 0], [beta, 1]])
        latent = np.array([[sigma**2, r_f * sigma * tau], [r_f * sigma * tau, tau**2]])
        log_foreground = log_density(omega + mixing @ latent @ mixing.T)
        return np.logaddexp(np.log(pi) + log_foreground, np.log1p(-pi) + log_background).sum()

    return total


def maximum(table, background, beta=None, starts=8, seed=0, **model):
    """The best of several L-BFGS-B climbs from random starts, with beta free or held."""
    total, random = likelihood(table, background, **model), np.random.default_rng(seed)
    bounds = [(-50, 50) if beta is None else (beta, beta), (1e-4, 1 - 1e-4), (0, 100), (0, 100)]

    def loss(point):
        return -total(point[0], point[1], 1e-3 * point[2], 1e-3 * point[3])

    def start():
        slope = random.standard_cauchy() / 2 if beta is None else beta
        return [np.clip(slope, -20, 20), random.uniform(0.1, 0.99) ** 2, *np.exp(random.uniform(-2, 1, 2))]

    options = {"ftol": 1e-15, "gtol": 1e-7}
    return -min(optimize.minimize(loss, start(), bounds=bounds, options=options).fun for _ in range(starts))


def hard_table(seed, lengths=(4, 8, 20, 60, 150, 500)):
    """A table and its background. Many have no foreground, no background or no direct effects."""
    random = np.random.default_rng([seed, 1])
    r_g, c12 = random.uniform(-0.6, 0.6), random.uniform(-0.2, 0.3)
    omega = random.choice([0, 5e-8, 1.5e-7]) * np.array([[1, r_g], [r_g, 1]])
    background = mr.Background(omega, [[1.1, c12], [c12, 1.05]])
    table = selected_instruments(
        random.choice(lengths),
        background,
        beta=random.choice([0, 0, 0.1, -0.3, 1.5]),
        share=random.choice([0, 0.03, 0.2, 0.6, 1]),
        sigma2=random.choice([2e-7, 2e-6, 2e-5]),
        tau2=random.choice([0, 1e-7, 2e-6]),
        n=random.choice([50_000, 300_000, 1_000_000], 2),
        seed=seed,
    )
    return table, background
