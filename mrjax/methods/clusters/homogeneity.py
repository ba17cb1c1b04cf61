"""Do the clubs' slopes differ by more than picking subgroups makes them differ under one effect?"""

from typing import NamedTuple

import numpy as np

from mrjax.methods.instruments import Floats


class Homogeneity(NamedTuple):
    """``spread`` is the distance of the clubs' slopes from a common one, as a multiple of its null mean.

    ``overdispersion`` is the variance of the simulated errors, as a multiple of the sampling variance.
    """

    spread: float
    pvalue: float
    overdispersion: float
    n_null: int


def homogeneity(slopes: Floats, simulated: Floats, errors: Floats) -> Homogeneity:
    """Compare the clubs' ``slopes`` with their rows of ``simulated`` slopes."""
    spread = pvalue = np.nan
    both = np.vstack([slopes, simulated])
    noise = abs(both - np.median(both, axis=0)).mean(axis=0)
    if len(slopes) > 1 and len(simulated) and (noise > 0).all():
        common = np.average(both, axis=1, weights=noise**-2)
        distance = abs(both - common[:, None]) @ (1 / noise)
        spread, pvalue = distance[0] / distance[1:].mean(), np.mean(distance >= distance[0])
    return Homogeneity(float(spread), float(pvalue), float(np.mean(errors**2)), len(simulated))
