"""One table under the published and under a learned selection, the latter with an uncertain background."""

import numpy as np

import mrjax as mr
from mrjax.simulate.instruments import selected_instruments

OMEGA, C = np.array([[1.5e-7, 3e-8], [3e-8, 1e-7]]), np.array([[1.1, 0.15], [0.15, 1.05]])
ERRORS = np.array([8e-9, 6e-9, 7e-9, 0.02, 0.015, 0.02])
COV = np.outer(ERRORS, ERRORS) * (np.eye(6) - 0.5 * np.eye(6, k=3) - 0.5 * np.eye(6, k=-3))
LEARNED = (4.0556, 40.0, [4.0556, 12.0], [2.0, 80.0], [1.0, 0.1, -0.5, -0.1], [0.3, 0.05, -0.1])
BACKGROUNDS = {
    "published": mr.Background(OMEGA, C, threshold=5e-5, selection="threshold"),
    "learned": mr.Background(OMEGA, C, COV, learned=LEARNED),
}
TABLE = selected_instruments(60, BACKGROUNDS["published"], beta=0.4, share=0.7, sigma2=3e-6, tau2=5e-7)
