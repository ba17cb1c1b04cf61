"""MR-APSS, and what builds on its fits."""

from functools import partial

import numpy as np

import mrjax as mr
from benchmarks import files, tables
from benchmarks.case import Case, Peer, Target, Work, command
from mrjax.precision import float64

_R = Peer("MRAPSS", 24.0)
_BMI = {"label": "{:,} instruments", "size": 1227, "other": 12_270}
_TESTS_A_SECOND, _LANES = 200_000, 16_384


def _learned(size, share=0.2, robust=False):
    return partial(mr.apss, tables.selected(size, share), tables.background(learned=True), robust=robust)


def _many(size, count, learned=False):
    stock = [tables.selected(size, seed=seed) for seed in range(count)]
    return partial(mr.fit_many, stock, background=tables.background(learned=learned), robust=False)


def _of_a_fit(name, *arguments):
    return lambda size: partial(getattr(mr, name), mr.apss(*tables.for_apss(size)), *arguments)


def _fit_command(size):
    folder = files.stored(files.instruments, size)
    return command(
        "fit", folder / "table.tsv", "--methods", "apss", "--background", folder / "background.json"
    )


def _study(replicates):
    return partial(
        mr.study, {"model": "selected", "n_variants": 1227, "beta": 0.2}, "apss", replicates=replicates
    )


def _kernel(lanes, learned=False):
    """Tests on arrays that are on the device already: a hasty pass, then a thorough one of what that left."""
    import jax

    from mrjax.kernels import apss
    from mrjax.runtime.launcher import launch_resident
    from mrjax.status import Status

    background = tables.background(learned=learned)
    stock = [
        mr.apss.spec.problem(tables.selected(1227, seed=seed), background).args
        for seed in range(min(lanes, 1024))
    ]
    with float64():
        stock = jax.device_put(jax.tree.map(lambda *leaves: np.array(leaves), *stock))
        stock = jax.tree.map(lambda leaf: leaf[np.arange(lanes) % len(leaf)], stock)

    def test(stock, rows, *, thorough):
        chosen = stock if rows is None else jax.tree.map(lambda leaf: leaf[rows], stock)
        fits = jax.vmap(partial(apss.fit, interval=False, thorough=thorough))(*chosen)
        return fits.pvalue, fits.status

    def run():
        pvalue, status = map(np.array, launch_resident(test, stock, None, thorough=False))
        if len(left := np.flatnonzero(status == Status.NOT_CONVERGED)):
            pvalue[left] = launch_resident(test, stock, left, thorough=True)[0]
        return pvalue

    return run


CASES = [
    Case(
        "mr.apss",
        prepare=lambda size: partial(mr.apss, *tables.for_apss(size)),
        batch=(1000, _many),
        peer=_R,
        targets=(Target("warm", times=3000),),
        # 45 evaluations of the likelihood with its derivatives.
        work=Work(exps=45 * 1227 * 3, logs=45 * 1227, flops=45 * 1227 * 280),
        **_BMI,
    ),
    Case(
        "mr.apss",
        "{:,}, robust (the default)",
        partial(_learned, robust=True),
        1227,
        12_270,
        peer=_R,
        targets=(Target("warm", times=500),),
    ),
    Case("mr.apss", "{:,}, learned selection", _learned, 1227, 12_270, (300, partial(_many, learned=True))),
    Case("mr.apss", "{:,}, learned, faint foreground", partial(_learned, share=0.005), 1227),
    Case(
        "mrjax fit",
        prepare=_fit_command,
        peer=_R,
        targets=(Target("first", times=5), Target("warm", times=10)),
        **_BMI,
    ),
    Case("mr.fit_many", "{:,} MR-APSS tables of 1,227", partial(_many, 1227), 100, 1000),
    Case(
        "mr.sensitivity",
        "{:,} instruments, 100 values",
        _of_a_fit("sensitivity", np.linspace(-0.9, 0.9, 100)),
        1227,
        12_270,
        targets=(Target("warm", 1),),
    ),
    Case("mr.influence", prepare=_of_a_fit("influence"), **_BMI),
    Case("mr.posterior", "{:,} instruments, 4,000 draws", _of_a_fit("posterior"), 1227, 123),
    Case("mr.study", "{:,} MR-APSS replicates of 1,227", _study, 200, 2000),
    Case(
        "kernels.apss.fit",
        "{:,} tests of 1,227, GPU",
        _kernel,
        _LANES,
        targets=(Target("warm", _LANES / _TESTS_A_SECOND),),
        needs_accelerator=True,
    ),
    Case(
        "kernels.apss.fit",
        "{:,} such tests, learned, GPU",
        partial(_kernel, learned=True),
        _LANES // 2,
        needs_accelerator=True,
    ),
    Case("mr.fit_many", "{:,} tables of 1,227, GPU", partial(_many, 1227), 8192, needs_accelerator=True),
]
