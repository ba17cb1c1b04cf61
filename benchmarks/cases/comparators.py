"""The standard and robust estimators, and the checks of an instrument set."""

from functools import partial

import numpy as np

import mrjax as mr
from benchmarks import tables
from benchmarks.case import Case, Peer, Target, Work
from mrjax.columns import EFFECTS

_FOUR = "ivw", "egger", "weighted_median", "weighted_mode"


def _function(name, *, batch=None, size=160, peer=None, times=None, work=None, **options):
    """``mr.name`` on significant instruments. ``batch`` tables of them also go through ``fit_many``."""
    return Case(
        f"mr.{name}",
        "{:,} SNP" + "s" * (size > 1),
        lambda size: partial(getattr(mr, name), tables.instruments(size), **options),
        size,
        10 * size if size > 1 else None,
        batch and (batch, lambda size, count: partial(mr.fit_many, [tables.instruments(size)] * count, name)),
        peer,
        (Target("warm", times=times),) if times else (),
        work,
    )


def _joint(name, seconds=None, **options):
    """``mr.name`` with three exposures, beside the ``seconds`` that R takes."""
    return Case(
        f"mr.{name}",
        "{:,} SNPs, three exposures" + ", no perturbation" * ("n_perturb" in options),
        lambda size: partial(getattr(mr, name), tables.three_exposures(size), **options),
        415,
        4150,
        peer=seconds and Peer("MendelianRandomization", seconds),
        targets=(Target("warm", times=20),) if seconds else (),
    )


def _growing(name, label="", **options):
    """``mr.name`` from 160 to 16,000 pleiotropic instruments, in two rows of a tenfold step each."""
    return [
        Case(
            f"mr.{name}",
            "{:,} pleiotropic SNPs" + label,
            lambda size: partial(getattr(mr, name), tables.pleiotropic(size), **options),
            size,
            10 * size,
        )
        for size in (160, 1600)
    ]


def _four(size):
    table, methods = tables.instruments(size), [getattr(mr, name) for name in _FOUR]
    return lambda: [method(table) for method in methods]


def _pytwosamplemr(**calls):
    """The peer's functions, each with its options, from the same table."""

    def prepare(size):
        import pytwosamplemr

        table = tables.instruments(size)

        def run():
            given = pytwosamplemr.mr_input(*(table[name].to_numpy() for name in EFFECTS))
            for name, options in calls.items():
                getattr(pytwosamplemr, name)(given, **(options(table) if callable(options) else options))

        return run

    return Peer("pytwosamplemr", prepare)


def _cml_options(table):
    return {"n": table[["n_exposure", "n_outcome"]].median().min(), "num_pert": 200}


def _many_cause(size, count):
    table, nuisance = tables.for_cause(size)
    return partial(mr.fit_many, [table] * count, "cause", nuisance=nuisance)


def _stacked(count):
    table = tables.instruments(160)
    effects = mr.Effects(*(np.tile(table[name], (count, 1)) for name in EFFECTS))
    return partial(mr.fit_many, effects, "ivw")


_DRAWS = {"iterations": 1000}
CASES = [
    _function("ivw", batch=2000, peer=_pytwosamplemr(mr_ivw={}), times=0.5),
    _function("egger", batch=2000),
    _function("divw", batch=2000),
    _function("wald_ratio", batch=2000, size=1),
    _function("weighted_median", batch=100),
    # Each of 1,000 draws tries 48 starts and takes 5 steps, and the estimate takes 30 steps from 160.
    _function("weighted_mode", batch=50, work=Work(exps=57_800 * 160, flops=57_800 * 160 * 6)),
    Case(
        "mr.ivw",
        "{:,} SNPs, with Egger, median and mode",
        _four,
        160,
        peer=_pytwosamplemr(mr_ivw={}, mr_egger={}, mr_median=_DRAWS, mr_mbe=_DRAWS),
        targets=(Target("warm", times=10),),
    ),
    _function("cml", batch=8, peer=_pytwosamplemr(mr_cml=_cml_options), times=30),
    *_growing("cml"),
    _function("mrmix", batch=50, peer=Peer("MRMix", 5.2), times=50),
    _function("presso", batch=100, peer=Peer("MRPRESSO", 152.0), times=1000),
    _function("contamination_mixture", batch=500),
    _function("lasso", batch=200),
    _joint("weighted_median", 0.845),
    _joint("lasso", 0.123),
    _joint("cml", 0.98, n=180_000, n_perturb=0),
    _joint("cml", n=180_000),
    _joint("mediation"),
    Case(
        "mr.cause",
        "{:,} SNPs",
        lambda size: partial(mr.cause, *tables.for_cause(size)),
        526,
        5260,
        (4, _many_cause),
        Peer("cause", 122.0),
        (Target("warm", times=50),),
        # Five rounds, of 305 slopes with 12 components each and of 49 × 128 × 32 cells.
        Work(exps=5 * 526 * (305 * 12 + 49 * 128), flops=5 * 526 * (305 * 12 * 20 + 49 * 128 * 32 * 3)),
    ),
    Case(
        "mr.cause_nuisance",
        "{:,} SNPs",
        lambda size: partial(mr.cause_nuisance, tables.genome(size)),
        1_000_000,
        100_000,
    ),
    Case("mr.fit_many", "{:,} IVW tables of 160, stacked", _stacked, 10_000, 100_000),
    _function("leave_one_out"),
    *_growing("leave_one_out", ", RAPS", method="raps"),
    *_growing("leave_one_out", ", median", method="weighted_median"),
    _function("heterogeneity"),
    _function("instrument_strength"),
    _function("steiger", n=(1e6, 1e6)),
    _function("steiger_filter", n=(1e6, 1e6)),
]
