"""RAPS, CATE and clustered instruments."""

from functools import partial

import numpy as np

import mrjax as mr
from benchmarks import files, tables
from benchmarks.case import Case, Peer, Target, Work, command

_FIFTY = (Target("warm", times=50),)
_GENES = 100_000


def _weak(size, seed=0):
    from mrjax.simulate.weak_instruments import weak_instruments

    return weak_instruments(size, seed=seed)


def _raps(size, **options):
    return partial(mr.raps, _weak(size), **options)


def _many_raps(size, count):
    return partial(mr.fit_many, [_weak(size, seed) for seed in range(count)], "raps")


def _study(genes, samples=500, seed=0):
    from mrjax.simulate.expression import expression

    return expression(samples, genes, 10, seed=seed)[:2]


def _cate(genes, **options):
    return partial(mr.cate, *_study(genes), **options)


def _cate_by_samples(samples):
    return partial(mr.cate, *_study(10_000, samples, seed=7))


def _many_cate(count):
    return partial(mr.cate_many, [_study(1000, 100, seed) for seed in range(count)], n_factors=10)


def _cate_command(genes):
    folder = files.stored(files.expression, genes)
    return command(
        "cate", folder / "expression.tsv", folder / "samples.tsv", "--primary", "group", "--out", "out"
    )


def _margins(size):
    from mrjax.simulate.margins import margins

    return margins(size, invalid=0.3)


def _clusters(size, **options):
    return partial(mr.late_clusters, _margins(size), **options)


def _scipy_replicate(size):
    from tests import clusters_oracle as loop

    table, random = _margins(size), np.random.default_rng(0)
    x, y = table["beta_exposure"].to_numpy(), table["beta_outcome"].to_numpy()
    z = x / table["se_exposure"].to_numpy()
    clubs = loop.select(z, y, np.arange(size))
    return lambda: loop.estimates(z, x, y, clubs, loop.select(z, y, random.integers(size, size=size)))


def _against_scipy(size, other=None):
    """The loop is charged for the bootstrap and the jackknife, but not for the homogeneity test."""
    peer = Peer("SciPy loop", _scipy_replicate, 1000 + size)
    return Case("mr.late_clusters", "{:,} SNPs", _clusters, size, other, peer=peer, targets=_FIFTY)


def _cluster_command(size):
    return command("cluster", files.stored(files.margins, size) / "table.tsv", "--out", "out")


CASES = [
    Case("mr.raps", "{:,} SNPs", _raps, 160, 1600, (1000, _many_raps), Peer("mr.raps", 0.11), _FIFTY),
    Case(
        "mr.raps",
        "{:,} SNPs",
        _raps,
        10_000,
        100_000,
        peer=Peer("mr.raps", 3.2),
        targets=_FIFTY,
        # 1,000 evaluations of the equation for τ², and 140 of that for β.
        work=Work(flops=1140 * 10_000 * 30),
    ),
    Case(
        "mr.raps",
        "{:,} SNPs, shrinkage",
        partial(_raps, shrinkage=True),
        10_000,
        peer=Peer("mr.raps", 54.6),
        targets=_FIFTY,
    ),
    Case(
        "mr.raps_diagnostics",
        "{:,} SNPs",
        lambda size: partial(mr.raps_diagnostics, _raps(size)()),
        160,
        1600,
    ),
    Case(
        "mr.raps_multivariable",
        "{:,} SNPs, two exposures",
        lambda size: partial(mr.raps_multivariable, tables.two_exposures(size)),
        160,
        1600,
        (
            200,
            lambda size, count: partial(
                mr.fit_many, [tables.two_exposures(size)] * count, "raps_multivariable"
            ),
        ),
    ),
    Case(
        "mr.study",
        "{:,} RAPS replicates of 160",
        lambda count: partial(mr.study, {"model": "weak", "beta": 0.4}, "raps", replicates=count),
        1000,
        10_000,
    ),
    Case(
        "mr.cate",
        "500 samples, {:,} genes, 10 factors",
        partial(_cate, n_factors=10),
        _GENES,
        _GENES // 10,
        peer=Peer("cate", 65.8),
        targets=(Target("warm", times=10), Target("megabytes", 1526)),
        # Six steps, each of two products with the matrix, of 10 and 30 columns. Four more passes prepare it.
        work=Work(flops=6 * 2 * 500 * _GENES * 40, bytes=16 * 500 * _GENES * 8),
    ),
    Case("mr.cate", "500 samples, {:,} genes, factors chosen", _cate, _GENES, _GENES // 10),
    Case("mr.cate", "{:,} samples, 10,000 genes, factors chosen", _cate_by_samples, 100, 1000),
    Case("mr.cate", "{:,} samples, 10,000 genes, factors chosen", _cate_by_samples, 5000, 500),
    Case("mr.cate_many", "{:,} sets of 100 by 1,000", _many_cate, 10, 100),
    Case("mrjax cate", "100 samples, {:,} genes", _cate_command, 20_000, 2000),
    _against_scipy(173, 1730),
    _against_scipy(5720),
    Case(
        "mr.late_clusters",
        "{:,} SNPs, no homogeneity test",
        partial(_clusters, n_null=0),
        50_000,
        targets=(Target("megabytes", 2000),),
        once=True,
    ),
    Case(
        "mr.late_clusters",
        "{:,} SNPs, 10,000 replicates, GPU",
        partial(_clusters, n_boot=10_000, n_null=0),
        5720,
        targets=(Target("warm", 0.4),),
        needs_accelerator=True,
    ),
    Case("mrjax cluster", "{:,} SNPs", _cluster_command, 173, 1730),
]
