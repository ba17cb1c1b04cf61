"""Posterior draws, with their summary and the checks of the sampler."""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from mrjax.methods.instruments import Floats
from mrjax.status import Status

# The limits that Vehtari et al. (2021) recommend.
_MAX_R_HAT, _MIN_ESS = 1.01, 400


@dataclass(frozen=True, repr=False, eq=False)
class Posterior:
    """Draws from a posterior.

    Attributes
    ----------
    draws, statistics
        The parameters and the sampler's statistics by name, as arrays of chains by draws.
    priors
        The NumPyro distributions that were used, apart from the background's.
    labels
        For a parameter that is an array, the names along each further axis.
    """

    method: str
    draws: dict[str, Floats]
    statistics: dict[str, np.ndarray]
    priors: dict[str, Any]
    labels: dict[str, dict[str, pd.Index]]

    @property
    def divergences(self) -> int:
        """How many draws ended where the sampler could not follow the density."""
        return int(self.statistics["diverging"].sum())

    @property
    def problems(self) -> list[str]:
        """Why the draws cannot be trusted, and what to try. Empty if they pass."""
        # A chain that never moved has no diagnostics.
        r_hat, ess = self._summary.r_hat.fillna(np.inf), self._summary.ess.fillna(0)
        findings = {
            f"{self.divergences} draws diverged: raise acceptance, or narrow the priors.": self.divergences,
            f"R-hat is {r_hat.max():.3f} for {r_hat.idxmax()}: raise warmup and draws.": (
                r_hat.max() > _MAX_R_HAT
            ),
            f"{ess.idxmin()} has only {ess.min():.0f} effective draws: raise draws.": ess.min() < _MIN_ESS,
        }
        return [message for message, found in findings.items() if found]

    @property
    def status(self) -> str:
        """``"ok"``, or ``"not_converged"`` if there are ``problems``."""
        return (Status.NOT_CONVERGED if self.problems else Status.OK).word

    def to_frame(self) -> pd.DataFrame:
        """A row per parameter, with its central 95% interval, effective number of draws and R-hat."""
        return self._summary.copy()

    def to_arviz(self) -> Any:
        """The draws and the statistics as an ``InferenceData``, or from ArviZ 1 a ``DataTree``."""
        import arviz
        import xarray

        def group(arrays: dict[str, np.ndarray]) -> xarray.Dataset:
            variables = {}
            for name, values in arrays.items():
                axes = {"chain": range(values.shape[0]), "draw": range(values.shape[1])}
                coords = {axis: list(names) for axis, names in (axes | self.labels.get(name, {})).items()}
                variables[name] = xarray.DataArray(values, coords, list(coords))
            return xarray.Dataset(variables)

        groups: dict[str, Any] = {"posterior": group(self.draws), "sample_stats": group(self.statistics)}
        if arviz.__version__.startswith("0."):
            return arviz.InferenceData(**groups)
        return xarray.DataTree.from_dict(groups)

    @cached_property
    def _summary(self) -> pd.DataFrame:
        names = [
            f"{name}[{', '.join(map(str, place))}]" if place else name
            for name in self.draws
            for place in itertools.product(*self.labels.get(name, {}).values())
        ]
        draws = np.concatenate([each.reshape(*each.shape[:2], -1) for each in self.draws.values()], axis=2)
        median, low, high = np.quantile(draws, [0.5, 0.025, 0.975], axis=(0, 1))
        columns = {"mean": draws.mean(axis=(0, 1)), "sd": draws.std(axis=(0, 1), ddof=1), "median": median}
        columns |= {"ci_low": low, "ci_high": high} | _diagnostics(draws, median)
        return pd.DataFrame(columns, pd.Index(names, name="parameter"))

    def __repr__(self) -> str:
        chains, draws = self.statistics["diverging"].shape
        formats = {"ess": "{:.0f}".format, "r_hat": "{:.3f}".format}
        table = self._summary.rename_axis(None)
        priors = {name: _describe(prior) for name, prior in self.priors.items()}
        if "omega_11" in self.draws:
            priors["omega, c"] = "Normal(their estimates, their jackknife covariance)"
        return "\n".join(
            [
                f"{self.method} posterior: {chains} chains of {draws} draws, {self.divergences} divergences",
                table.to_string(formatters=formats, float_format="{:.4g}".format, max_rows=30),
                *(f"prior: {name} ~ {prior}" for name, prior in priors.items()),
                *(f"warning: {problem}" for problem in self.problems),
            ]
        )


def _diagnostics(draws: Floats, median: Floats) -> dict[str, Floats]:
    """The bulk effective size and R-hat of split chains, on ranks so that heavy tails do no harm."""
    from numpyro.diagnostics import effective_sample_size, gelman_rubin

    half = draws.shape[1] // 2
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])

    def scores(values: Floats) -> Floats:
        ranks = pd.DataFrame(values.reshape(-1, values.shape[2])).rank().to_numpy()
        return special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(values.shape)

    bulk, tails = scores(halves), scores(np.abs(halves - median))
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.maximum(gelman_rubin(bulk), gelman_rubin(tails))
        return {"ess": effective_sample_size(bulk), "r_hat": r_hat}


def _describe(prior: Any) -> str:
    arguments = [_describe(prior.base_dist)] if "Truncated" in type(prior).__name__ else []
    for name in prior.arg_constraints:
        arguments.append(f"{name}=" + "/".join(f"{value:.3g}" for value in np.ravel(getattr(prior, name))))
    return f"{type(prior).__name__}({', '.join(arguments)})"
