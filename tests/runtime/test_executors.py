import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import pytest
from pandas.testing import assert_frame_equal

import mrjax as mr
from mrjax import progress
from mrjax.runtime.executors import completed, connected, fresh_processes


@pytest.fixture(scope="module")
def expected(traits):
    return mr.screen(*traits, methods="ivw").results


def test_a_dask_cluster_that_loses_a_worker_gives_the_same_table(traits, expected, dask_cluster, tmp_path):
    from distributed import Client

    killed = []

    def kill_a_busy_worker(_):
        busy = [address for address, tasks in client.processing().items() if tasks]
        if busy and not killed:
            killed.append(busy[0])
            os.kill(pids[busy[0]], signal.SIGKILL)

    @contextmanager
    def listener(description, total):
        # The first trait is in by then, and the third has begun.
        yield kill_a_busy_worker if description.endswith(("traits", "pairs")) else lambda _: None

    with Client(dask_cluster, set_as_default=False) as client:
        pids = client.run(os.getpid)
        with progress.listening(listener):
            found = mr.screen(*traits, methods="ivw", out=tmp_path, executor=dask_cluster.scheduler_address)
        assert len(killed) == 1
        assert killed[0] not in client.nthreads()
        study = partial(mr.study, {"model": "weak"}, "ivw", replicates=40, chunk=10)
        assert_frame_equal(study(executor=client).replicates, study().replicates, check_exact=True)
    assert_frame_equal(found.results, expected, check_exact=True)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="cannot fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_forked_workers_run_although_jax_is_in_use(traits, expected):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        assert_frame_equal(
            mr.screen(*traits, methods="ivw", executor=pool).results, expected, check_exact=True
        )


def test_a_dead_process_is_named():
    with fresh_processes(1) as pool, pytest.raises(ChildProcessError, match="Run again"):
        list(completed(pool, [partial(os._exit, 1)]))


def test_a_worker_with_other_code_is_refused(monkeypatch):
    monkeypatch.setattr(mr.runtime.executors, "_source", lambda: "older")
    with fresh_processes(1) as pool, pytest.raises(mr.InputError, match="another version"):
        list(completed(pool, [int]))


def test_the_users_executor_stays_open():
    with ThreadPoolExecutor(1) as pool:
        with connected(pool) as same:
            assert sorted(completed(same, [partial(abs, -2), partial(abs, -1)])) == [1, 2]
        assert pool.submit(abs, -3).result() == 3


@pytest.mark.parametrize(("executor", "message"), [(4, "must be"), ("nonsense://x", "no Dask scheduler")])
def test_other_things_are_refused(executor, message):
    with pytest.raises(mr.InputError, match=message), connected(executor):
        pass


def test_a_job_that_kills_every_dask_worker_is_named():
    import dask
    from distributed import Client

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        Client(n_workers=1, host="127.0.0.1", dashboard_address=None, set_as_default=False) as client,
        connected(client) as pool,
        pytest.raises(ChildProcessError, match="Run again"),
    ):
        list(completed(pool, [partial(os._exit, 1)]))
