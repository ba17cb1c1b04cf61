"""Posterior draws for MR-APSS, RAPS and CATE."""

import importlib.util
from collections.abc import Hashable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any

import jax
import numpy as np
import pandas as pd

from mrjax import progress
from mrjax.errors import InputError, warn
from mrjax.methods.apss.estimator import BACKGROUND, ApssResult
from mrjax.methods.cate.result import CateResult
from mrjax.methods.instruments import Floats
from mrjax.methods.posterior.result import Posterior
from mrjax.methods.raps.estimator import RapsResult
from mrjax.options import require_size
from mrjax.precision import float64
from mrjax.runtime.batch import Call, run_calls
from mrjax.runtime.forks import refuse_fork

MAX_VALUES, MAX_TERMS = 10**8, 2 * 10**9
# Chains in one batch wait for each other at every draw, which pays only on an accelerator.
_CHAIN_WIDTH = 64


def posterior(
    fit: ApssResult | RapsResult | CateResult,
    *,
    priors: Mapping[str, Any] | None = None,
    background: bool | None = None,
    genes: Iterable[Hashable] | None = None,
    chains: int = 4,
    draws: int = 1000,
    warmup: int = 500,
    acceptance: float = 0.9,
    seed: int = 0,
) -> Posterior:
    """Sample the posterior of a fit's model by NUTS. Needs the ``bayes`` extra.

    Parameters
    ----------
    fit
        From ``mr.apss``, ``mr.raps``, ``mr.analyse`` or ``mr.cate``.
    priors
        NumPyro distributions by parameter, in place of the wide defaults: ``beta``, ``pi``, ``sigma`` and
        ``tau`` for MR-APSS, ``beta`` and ``tau`` for RAPS, and ``confounding`` for CATE. MR-APSS holds
        ``r_f`` at the fit's value unless it is given a prior here. Its robust model has priors of its own,
        and takes only ``beta`` and ``r_f``.
    background
        For MR-APSS, whether to sample Ω and C, under a normal prior with their jackknife covariance.
        By default they are sampled if the fit's interval allowed for that covariance.
    genes
        For CATE, the genes whose effects to draw as well.
    chains, draws, warmup
        The number of chains, and the draws that each keeps and first discards.
    acceptance
        The sampler's target rate of acceptance. Raise it if there are divergences.
    seed
        Seeds the chains.

    Returns
    -------
    Posterior
        The draws, their summary, and the sampler's diagnostics.

    Raises
    ------
    InputError
        If the fit, a prior or an option cannot be sampled as given.
    ImportError
        If NumPyro is not installed.

    References
    ----------
    Hoffman MD, Gelman A (2014). The No-U-Turn sampler. Journal of Machine Learning Research 15, 1593-1623.

    Examples
    --------
    >>> mr.posterior(analysis["apss"]).to_frame()
    """
    refuse_fork("mr.posterior")
    if importlib.util.find_spec("numpyro") is None:
        raise ImportError("mr.posterior needs the extra mrjax[bayes]: pip install numpyro arviz")
    from mrjax.kernels.posterior import chain

    counts = {"chains": (chains, 1), "draws": (draws, 10), "warmup": (warmup, 20), "seed": (seed, 0)}
    for name, (count, least) in counts.items():
        if not (isinstance(count, Integral) and count >= least):
            raise InputError(f"{name} must be a whole number, at least {least}; got {count!r}.")
    if not (isinstance(acceptance, Real) and 0 < acceptance < 1):
        raise InputError(f"acceptance is a rate, strictly between 0 and 1; got {acceptance!r}.")
    # NumPyro would otherwise hold the default priors' numbers in float32.
    with float64():
        method, target = _target(fit, {} if priors is None else priors, background)
    rows = _gene_rows(fit, genes)
    per_draw = target.size + (len(rows) * len(fit.variables) if isinstance(fit, CateResult) else 0)
    if chains * (warmup + draws) * per_draw > MAX_VALUES:
        raise InputError(f"That is more than {MAX_VALUES:,} values. Ask for fewer draws or genes.")
    terms = (
        {"genes": len(fit.loadings)} if isinstance(fit, CateResult) else {"instruments": fit.n_instruments}
    )
    terms["draws"] = int(chains * (warmup + draws))
    require_size("posterior", MAX_TERMS, terms, "That counts every chain and its warm-up: ask for fewer.")

    random = np.random.default_rng(seed)
    lengths: dict[str, Hashable] = {"warmup": int(warmup), "draws": int(draws)}
    calls = [
        Call(chain, (target, key, float(acceptance)), lengths, _CHAIN_WIDTH)
        for key in random.integers(1 << 32, size=(chains, 2), dtype=np.uint32)
    ]
    with progress.task("Sampling the posterior"):
        values, statistics = jax.tree.map(lambda *each: np.stack(each), *run_calls(calls))

    labels: dict[str, dict[str, pd.Index]] = {}
    if "background" in values:
        values |= dict(zip(BACKGROUND, np.moveaxis(values.pop("background"), -1, 0), strict=True))
    if isinstance(fit, CateResult):
        labels["confounding"] = {"primary": fit.variables.index, "factor": fit.loadings.columns}
        if len(rows):
            values["beta"] = _gene_effects(fit, rows, values["confounding"] - target.centre, random)
            labels["beta"] = {"primary": fit.variables.index, "gene": fit.loadings.index[rows]}
    result = Posterior(method, values, statistics, target.priors, labels)
    if result.problems:
        warn(f"posterior: {' '.join(result.problems)}")
    return result


def _target(fit: object, priors: Mapping[str, Any], background: bool | None) -> tuple[str, Any]:
    from mrjax.methods.posterior.targets import apss_target, cate_target, raps_target, robust_target

    if not isinstance(priors, Mapping):
        raise InputError('priors maps names to NumPyro distributions, as in {"beta": Normal(0, 1)}.')
    if isinstance(fit, ApssResult):
        return "apss", (robust_target if fit.robust else apss_target)(fit, priors, background)
    if not isinstance(fit, RapsResult | CateResult):
        raise InputError(f"posterior takes an MR-APSS, a RAPS or a CATE fit, not a {type(fit).__name__}.")
    if background:
        raise InputError("Only an MR-APSS fit has a background.")
    if isinstance(fit, RapsResult):
        return "raps", raps_target(fit, priors)
    return "cate", cate_target(fit, priors)


def _gene_rows(fit: object, genes: Iterable[Hashable] | None) -> list[int]:
    if genes is None:
        return []
    if not isinstance(fit, CateResult):
        raise InputError("Only a CATE fit has genes.")
    names = list(genes) if pd.api.types.is_list_like(genes) else [genes]
    tested = {gene: row for row, (gene, noise) in enumerate(fit.noise_variance.items()) if noise > 0}
    if missing := [name for name in names if name not in tested]:
        raise InputError(f"The fit tested no gene named {missing[0]!r}.")
    return [tested[name] for name in dict.fromkeys(names)]


def _gene_effects(fit: CateResult, rows: list[int], shift: Floats, random: np.random.Generator) -> Floats:
    """Given the confounding, an effect with a flat prior is normal about the adjusted estimate."""
    beta, se = (pd.DataFrame(table).to_numpy()[rows].T for table in (fit.beta, fit.se))
    return random.normal(beta - shift @ fit.loadings.to_numpy()[rows].T, se)
