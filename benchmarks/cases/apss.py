"""MR-APSS, and what builds on its fits."""

from functools import partial

import numpy as np

import mrjax as mr
from benchmarks import files, tables
from benchmarks.case import Case, Peer, Target, Work, command
from mrjax.columns import EFFECTS
from mrjax.precision import float64

_R = Peer("MRAPSS", 24.0)
_BMI = {"label": "{:,} instruments", "size": 1227, "other": 12_270}


def _learned(size, share=0.2, robust=False):
    return partial(mr.apss, tables.selected(size, share), tables.background(learned=True), robust=robust)


def _many(size, count, learned=False, robust=False):
    stock = [tables.selected(size, seed=seed) for seed in range(count)]
    return partial(mr.fit_many, stock, background=tables.background(learned=learned), robust=robust)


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


def _tests(count, robust=False):
    """MR-APSS's test without its interval, on stacked tables that are on the device already."""
    import jax

    stock = [tables.selected(1227, seed=seed) for seed in range(min(count, 1024))]
    with float64():
        *effects, ld_score = jax.device_put(
            [np.resize([table[name] for table in stock], (count, 1227)) for name in (*EFFECTS, "ld_score")]
        )
    options = {"background": tables.background(learned=robust), "robust": robust, "interval": False}
    return partial(mr.fit_many, mr.Effects(*effects), columns={"ld_score": ld_score}, **options)


def _tests_a_second(kind, rate, count, **options):
    return Case(
        "mr.fit_many",
        f"{{:,}} {kind} MR-APSS tests of 1,227, stacked, GPU",
        partial(_tests, **options),
        count,
        targets=(Target("warm", count / rate),),
        needs_accelerator=True,
    )


CASES = [
    Case(
        "mr.apss",
        prepare=lambda size: partial(mr.apss, *tables.for_apss(size)),
        batch=(1000, _many),
        peer=_R,
        targets=(Target("warm", times=3000), Target("floors", 2.5)),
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
        (100, partial(_many, learned=True, robust=True)),
        peer=_R,
        targets=(Target("warm", times=500),),
        # 85 evaluations of five classes with two tails, their 45 moments and the products of 25 scores.
        work=Work(exps=85 * 1227 * 10, logs=85 * 1227, flops=85 * 1227 * 2700),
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
    Case("mr.fit_many", "{:,} published MR-APSS tests of 1,227, stacked", _tests, 100, 1000),
    _tests_a_second("published", 200_000, 16_384),
    _tests_a_second("robust", 10_000, 4096, robust=True),
    Case("mr.fit_many", "{:,} tables of 1,227, GPU", partial(_many, 1227), 8192, needs_accelerator=True),
]
