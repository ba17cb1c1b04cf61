import jax
import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.methods import registry
from mrjax.methods.cause.nuisance import CauseNuisance
from mrjax.methods.clusters import replicates as clusters_replicates
from mrjax.runtime.batch import Call
from tests.methods.tables import simulate

LENGTHS = np.unique(np.geomspace(6, 12_000, 225).astype(int))
OPTIONS = {
    "apss": {"selection": "threshold"},
    "cause": {"nuisance": CauseNuisance([0.15, 0.15], [0, 0.08], [0.8, 0.2], 0)},
}


@pytest.fixture(scope="module")
def tables():
    table = simulate(0, count=LENGTHS[-1]).assign(ld_score=10.0)
    table = table.assign(beta_exposure_a=table["beta_exposure"], se_exposure_a=table["se_exposure"])
    return [table[:length] for length in LENGTHS]


def signature(kernel, *args, **static):
    """All that decides whether a call is compiled anew."""
    leaves, structure = jax.tree.flatten(args)
    return kernel, structure, *map(jax.typeof, leaves), *static.items()


def programs(problems):
    return len({signature(problem.kernel, *problem.args, **problem.static) for problem in problems})


@pytest.mark.parametrize("method", [name for name in registry.built_in_methods() if name != "wald_ratio"])
def test_200_lengths_need_at_most_six_programs(tables, method, x64):
    assert len(tables) >= 200
    assert (
        programs(getattr(mr, method).spec.problem(table, **OPTIONS.get(method, {})) for table in tables) <= 6
    )


def test_so_do_up_to_1536_correlated_variants(tables, x64):
    assert (
        programs(
            mr.ivw.spec.problem(table, ld=np.eye(len(table))) for table in tables[::3] if len(table) <= 1536
        )
        <= 6
    )


def test_so_does_clustering(tables, monkeypatch, x64):
    seen = set()

    def record(*args, **static):
        seen.add(signature(*args, **static))
        raise InterruptedError

    monkeypatch.setattr(clusters_replicates, "launch", record)
    for table in tables:
        with pytest.raises(InterruptedError):
            mr.late_clusters(table)
    assert len(seen) <= 6


def test_a_kernel_is_traced_once_for_each_signature(tables):
    traced = []

    def kernel(data, others, ld, **static):
        traced.append(len(data.x))

    for problem in map(mr.ivw.spec.problem, tables):
        Call(kernel, problem.args, problem.static).run()
    assert len(traced) == programs(map(mr.ivw.spec.problem, tables))


def test_an_estimator_may_stand_for_its_name(tables):
    pd.testing.assert_frame_equal(mr.fit_many(tables[:1], mr.ivw), mr.fit_many(tables[:1], "ivw"))
