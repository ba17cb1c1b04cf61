"""Several devices, and an accelerator's memory, on a machine that has only a CPU."""

import os
import pickle
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from benchmarks import tables
from mrjax.kernels import base
from mrjax.precision import float64
from mrjax.runtime import batch, devices, launcher
from mrjax.runtime.threads import gather, thread_pool
from mrjax.simulate.cis import write_proteome
from tests.runtime import workloads

GB = 1 << 30


@dataclass(eq=False)
class Gpu:
    limit: int
    in_use: int = 0

    def memory_stats(self):
        return {"bytes_limit": self.limit, "bytes_in_use": self.in_use}


@pytest.fixture
def gpus(monkeypatch):
    found = [Gpu(16 * GB), Gpu(4 * GB)]
    monkeypatch.setattr(base, "platform", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda backend: found)
    monkeypatch.setattr(devices, "_loads", {})
    return found


def chunk_bytes():
    return devices.room(cpu=1) * devices.BYTES_PER_ELEMENT


def test_chunks_follow_each_devices_free_memory(gpus):
    assert list(devices.map_devices(lambda _: chunk_bytes(), "ab")) == [4 * GB, GB]
    assert chunk_bytes() == GB
    gpus[0].in_use = 14 * GB
    assert chunk_bytes() == devices.on_device(chunk_bytes) == GB // 2


def test_the_chunks_of_all_threads_fit_together(gpus):
    """Four chunks meet at a barrier, so they do run at once. A fifth would take a device over half."""
    together, lock, most = threading.Barrier(4, timeout=60), threading.Lock(), Counter()

    def chunk():
        (gpu,), size = devices.devices(), chunk_bytes()
        with lock:
            gpu.in_use += size
            most[gpu] = max(most[gpu], gpu.in_use)
        together.wait()
        # Work that a chunk starts stays within its turn.
        assert list(devices.map_devices(lambda _: (devices.devices(), devices.threads()), "a")) == [
            ([gpu], 1)
        ]
        with lock:
            gpu.in_use -= size

    with thread_pool(12) as start:
        for wait in [start(partial(devices.on_device, chunk)) for _ in range(24)]:
            wait()
    assert [most[gpu] for gpu in gpus] == [8 * GB, 2 * GB]


def test_running_out_of_memory_halves_the_chunks_from_then_on(gpus):
    tried = []

    def chunk(fits, message="RESOURCE_EXHAUSTED: Out of memory"):
        tried.append(chunk_bytes() / GB)
        if tried[-1] > fits:
            raise jax.errors.JaxRuntimeError(message)
        return "done"

    for hopeless in (partial(chunk, 0), partial(chunk, 0, "INTERNAL")):
        with pytest.raises(jax.errors.JaxRuntimeError):
            devices.on_device(hopeless)
    assert [devices.on_device(partial(chunk, 1)) for _ in "12"] == ["done"] * 2
    assert tried == [4, 2, 1, 0.5, 0.25, 4, 4, 2, 1, 1]


def test_a_batch_that_runs_out_of_memory_is_finished_in_smaller_pieces(monkeypatch):
    x = np.linspace(0.02, 0.1, 64)
    y = np.random.default_rng(0).normal(0.3 * x, 0.01, (40, 64))
    lengths, run = [], launcher._run

    def small_device(kernel, args, static):
        lengths.append(max(len(leaf) for leaf in jax.tree.leaves(args) if np.ndim(leaf) == 2))
        if lengths[-1] > 16:
            raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")
        return run(kernel, args, static)

    monkeypatch.setattr(base, "platform", lambda: "gpu")
    monkeypatch.setattr(devices, "free_bytes", lambda device: 8 << 20)
    monkeypatch.setattr(devices, "_loads", {})
    monkeypatch.setattr(launcher, "_run", small_device)
    np.testing.assert_allclose(mr.fit_many(mr.Effects(x, 0.003, y, 0.01), "ivw")["beta"], y @ x / (x @ x))
    assert list(dict.fromkeys(lengths)) == [64, 32, 16]


def test_threads_keep_the_default_device():
    with jax.default_device(device := jax.devices("cpu")[-1]):
        assert gather(base.default_device, base.platform) == [device, "cpu"]


@pytest.mark.parametrize("name", ["egger", "contamination_mixture", "presso"])
def test_the_most_wasteful_kernels_keep_within_their_declared_memory(name, monkeypatch):
    call, lanes = getattr(mr, name).spec.problem(tables.instruments(160)), 64
    shapes = jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], lanes, 0), call.args)
    monkeypatch.setattr(base, "platform", lambda: "gpu")
    with float64(), jax.default_device("cpu"):
        lowered = jax.jit(jax.vmap(partial(call.kernel, **call.static))).lower(*shapes)
        memory = lowered.compile({"xla_backend_optimization_level": 0}).memory_analysis()
    taken = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
    declared = lanes * 192 * (call.width + batch.OWN_WIDTH) * devices.BYTES_PER_ELEMENT
    assert declared / 4 < taken <= declared


def test_every_workflow_gives_the_same_on_two_devices_with_an_accelerators_sizes(genome, traits, tmp_path):
    inputs = genome, traits, write_proteome(tmp_path / "proteome", 1, 100, panel_size=200)
    (tmp_path / "inputs").write_bytes(pickle.dumps(inputs))
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name} | {
        "JAX_PLATFORMS": "cpu",
        "XLA_FLAGS": "--xla_force_host_platform_device_count=2 --xla_backend_optimization_level=0",
        "MRJAX_COMPILED": str(tmp_path / "compiled"),
    }

    def on_two_devices(*names):
        command = sys.executable, "-m", workloads.__name__, tmp_path / "inputs", tmp_path / "out", *names
        subprocess.run(command, cwd=Path(__file__).parents[2], env=environment, check=True)
        return pickle.loads((tmp_path / "out").read_bytes())

    found = on_two_devices()
    for name, job in workloads.workloads(*inputs).items():
        pd.testing.assert_frame_equal(found[name][0], job(), rtol=1e-7, obj=name)
    assert [found[name][1] for name in workloads.BATCHES] == [{0, 1}] * 4
    assert found["chosen tables"][1] == found["chosen study"][1] == {1}
    assert found["study"][0]["se"].nunique() == 20

    # A second process finds each device's programs on disk.
    stored = {path: path.stat().st_ino for path in (tmp_path / "compiled").iterdir()}
    again = on_two_devices("tables", "stack", "clusters")
    assert {path: path.stat().st_ino for path in (tmp_path / "compiled").iterdir()} == stored
    for name, (table, used) in again.items():
        pd.testing.assert_frame_equal(table, found[name][0], check_exact=True)
        assert used == found[name][1]
