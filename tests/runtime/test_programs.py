import os
import subprocess
import sys

import jax
import numpy as np
import pytest

from mrjax.kernels.base import select
from mrjax.runtime import launcher as runtime
from mrjax.runtime import programs

pytestmark = pytest.mark.skipif(
    "JAX_COMPILATION_CACHE_DIR" in os.environ, reason="JAX's own cache takes the store's place"
)


@pytest.fixture
def anew(tmp_path, monkeypatch):
    """Launch as a new process would, and give the result and whether anything had to be compiled."""
    built = []

    class Watched(programs.Store):
        def program(self, call, build):
            return super().program(call, lambda: built.append(call) or build())

    def launch(kernel, *args, meanwhile=lambda: None, **static):
        built.clear()
        monkeypatch.setattr(runtime, "_store", Watched(tmp_path))
        monkeypatch.setattr(runtime, "_program", runtime._Program)
        meanwhile()
        return runtime.launch(kernel, *args, **static).tolist(), bool(built)

    return launch


def test_a_program_is_found_again_for_the_same_call_alone(anew):
    assert anew(select, True, np.ones(2), otherwise=0) == ([1, 1], True)
    assert anew(select, False, np.ones(2), otherwise=0) == ([0, 0], False)
    assert anew(select, False, np.ones(2), otherwise=7) == ([7, 7], True)
    assert anew(select, False, np.ones(3), otherwise=0) == ([0, 0, 0], True)
    with jax.default_matmul_precision("highest"):
        assert anew(select, False, np.ones(2), otherwise=0) == ([0, 0], True)


def test_changed_source_is_compiled_again_and_a_change_in_mid_run_stores_nothing(anew, monkeypatch, tmp_path):
    def upgrade():
        monkeypatch.setattr(programs, "source_digest", lambda: "another")

    anew(select, True, 1.0, 2.0)
    anew(select, True, 1, 2, meanwhile=upgrade)
    assert len(list(tmp_path.iterdir())) == 1
    assert anew(select, True, 1.0, 2.0) == (1, True)


def test_a_function_from_elsewhere_is_never_stored(anew):
    for step in (1, 2):
        assert anew(lambda x, step=step: x + step, 1.0) == (1 + step, True)


def test_a_damaged_file_is_replaced(anew, tmp_path):
    anew(select, True, 1.0, 2.0)
    (path,) = tmp_path.iterdir()
    damaged = bytearray(path.read_bytes())
    damaged[len(damaged) // 2] ^= 1
    path.write_bytes(damaged)
    assert [anew(select, False, 1.0, 2.0) for _ in range(2)] == [(2, True), (2, False)]


@pytest.mark.skipif(sys.platform != "linux", reason="The cache's place and its modes are those of Linux")
def test_a_command_keeps_its_programs_for_the_next_and_only_in_a_private_folder(tmp_path):
    table = tmp_path / "table.tsv"
    table.write_text("beta_exposure se_exposure beta_outcome se_outcome\n1 .1 2 .1\n2 .1 4.1 .1\n3 .1 6 .1\n")
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path), "JAX_LOG_COMPILES": "1"}
    environment.pop("MRJAX_COMPILED", None)
    command = [sys.executable, "-m", "mrjax", "fit", table, "--methods", "divw,raps"]
    first, second = (subprocess.run(command, env=environment, capture_output=True, text=True) for _ in "12")
    assert "divw" in first.stdout
    assert first.stdout == second.stdout
    assert ("Compiling" in first.stderr, "Compiling" in second.stderr) == (True, False)

    folder = tmp_path / "mrjax/compiled"
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert programs.open_store(str(folder)) is None


def test_a_stored_program_that_calls_lapack_runs_in_a_new_process(tmp_path):
    script = (
        "import mrjax as mr; from mrjax.simulate.expression import expression; "
        "study = expression(20, 50); print(mr.cate(study.y, study.group, n_factors=1).beta.sum())"
    )
    environment = os.environ | {"MRJAX_COMPILED": str(tmp_path / "kept"), "JAX_LOG_COMPILES": "1"}
    first, second = (
        subprocess.run(
            [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True
        )
        for _ in "12"
    )
    assert first.stdout == second.stdout
    assert ("Compiling" in first.stderr, "Finished XLA compilation" in second.stderr) == (True, False)
