import os
import tempfile
from pathlib import Path
from typing import NamedTuple

import pytest

os.environ["MPLBACKEND"] = "agg"
# Idle BLAS threads spin against XLA's and those of other test processes.
os.environ["OPENBLAS_NUM_THREADS"] = "1"
# Test processes share a GPU, and each would reserve most of it.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
# Test processes, their workers and the notebooks compile each program once between them. Giving the cache a
# size makes JAX lock it, so that none reads a file that another is still writing.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _COMPILED = tempfile.TemporaryDirectory(prefix="mrjax-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _COMPILED.name
    os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(4 << 30)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.4"


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture(scope="session")
def shared():
    """The folder of reference numbers and sample files, which is not ours to ship."""
    if not os.environ.get("MRJAX_SHARED"):
        pytest.skip("MRJAX_SHARED is not set")
    return Path(os.environ["MRJAX_SHARED"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep tests away from the user's fetched data and compiled programs."""
    os.environ["MRJAX_DATA"] = os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module", autouse=True)
def room_for_programs():
    """Compiled code takes memory mappings, and Linux allows a process 65,530, beyond which XLA crashes."""
    maps = Path("/proc/self/maps")
    count = maps.read_bytes().count(b"\n") if maps.exists() else 0
    if count > 30_000:
        import jax

        jax.clear_caches()


@pytest.fixture(scope="session")
def genome(tmp_path_factory):
    """Small simulated files (exposure, outcome, LD scores, panel) with a causal effect of 0.2."""
    from mrjax.simulate.genome import Genome, write_genome

    return write_genome(
        tmp_path_factory.mktemp("genome"), Genome(n_variants=39_600, share=0.01, panel_size=200)
    )


@pytest.fixture(scope="session")
def traits(tmp_path_factory):
    """A manifest with LD scores and a panel: trait1 has an effect of 0.2 on trait2, and none on control1."""
    from mrjax.simulate.genome import Genome
    from mrjax.simulate.traits import write_traits

    genome = Genome(n_variants=39_600, share=0.01, panel_size=200)
    return write_traits(tmp_path_factory.mktemp("traits"), 3, genome)


@pytest.fixture
def dask_cluster():
    """Two worker processes on loopback."""
    from distributed import LocalCluster

    # Even without a dashboard the scheduler serves HTTP, by default at one port on every interface.
    http = {"dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **http) as cluster:
        yield cluster


@pytest.fixture
def cli(capsys):
    """Run an mrjax command in this process."""
    from mrjax.cli import main

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return run


@pytest.fixture
def x64():
    """For tests that call kernels directly."""
    from mrjax import float64

    with float64():
        yield
