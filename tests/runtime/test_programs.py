"""The cache of programs. JAX's part of it is set once for a process, so most of this runs in new ones."""

import functools
import os
import subprocess
import sys
from typing import NamedTuple

import jax
import numpy as np
import pytest

from mrjax.kernels.base import Effects, select, sums
from mrjax.runtime import launcher, programs


@pytest.fixture
def anew(tmp_path, monkeypatch):
    """Launch as a new process would, and give the result and whether a stored trace was used."""
    monkeypatch.setattr(programs.ProgramCache, "enable", lambda _: None)
    monkeypatch.setattr(launcher, "_program", launcher._Program)
    found, read = [], programs.ProgramCache._read
    monkeypatch.setattr(programs.ProgramCache, "_read", lambda *args: found.append(read(*args)) or found[-1])

    def launch(kernel, *args, before=lambda: None, **static):
        found.clear()
        monkeypatch.setattr(launcher, "_cache", programs.ProgramCache(tmp_path))
        before()
        return jax.tree.map(np.ndarray.tolist, launcher.launch(kernel, *args, **static)), any(found)

    return launch


@pytest.fixture
def python(tmp_path):
    """Run Python with a cache of its own. Gives its output and the number of programs that it stored."""

    def run(*arguments, **variables):
        kept = {name: value for name, value in os.environ.items() if "CACHE" not in name}
        kept.pop("MRJAX_COMPILED", None)
        environment = kept | {"XDG_CACHE_HOME": str(tmp_path)} | variables
        before = {path: path.stat().st_ino for path in tmp_path.rglob("*.export")}
        done = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True)
        assert (done.returncode, "Error" in done.stderr) == (0, False), done.stderr
        return done.stdout, sum(before.get(path) != path.stat().st_ino for path in tmp_path.rglob("*.export"))

    return run


def test_a_program_is_found_again_for_the_same_call_alone(anew):
    assert anew(select, True, np.ones(2), otherwise=0) == ([1, 1], False)
    assert anew(select, False, np.ones(2), otherwise=0) == ([0, 0], True)
    assert anew(select, False, np.ones(2), otherwise=7) == ([7, 7], False)
    assert anew(select, False, np.ones(3), otherwise=0) == ([0, 0, 0], False)
    with jax.default_matmul_precision("highest"):
        assert anew(select, False, np.ones(2), otherwise=0) == ([0, 0], False)


def test_named_tuples_and_random_keys_pass_through_a_stored_program(anew):
    one, other = Effects(*range(5)), Effects(*range(5, 10))
    assert [anew(select, False, one, other) for _ in "12"] == [(other, False), (other, True)]
    assert type(anew(select, True, one, other)[0]) is Effects
    key = jax.random.key(3)
    assert launcher.launch_resident(select, True, key, jax.random.key(4)) == key


def test_changed_source_is_traced_again_and_a_change_in_mid_run_stores_nothing(anew, monkeypatch, tmp_path):
    def upgrade():
        monkeypatch.setattr(programs, "source_digest", lambda: "another")

    anew(select, True, 1.0, 2.0)
    anew(select, True, 1, 2, before=upgrade)
    assert len(list(tmp_path.iterdir())) == 1
    assert anew(select, True, 1.0, 2.0) == (1, False)


def test_nothing_from_elsewhere_is_stored(anew, tmp_path):
    class Pair(NamedTuple):
        x: float

    for step in (1, 2):
        assert anew(lambda x, step=step: x + step, 1.0) == (1 + step, False)
    assert anew(select, True, Pair(1), Pair(2)) == (Pair(1), False)
    assert not list(tmp_path.iterdir())


def test_only_our_own_functions_have_lasting_names():
    ours = [select, sums, functools.partial(select, otherwise=1), functools.partial(select, otherwise=True)]
    assert len({str(programs.describe(("option", function))) for function in ours}) == 4
    for theirs in (functools.wraps(select)(lambda: 0), np.sum, functools.partial(select, otherwise=abs)):
        with pytest.raises(TypeError):
            programs.describe(("option", theirs))


def test_the_least_recently_used_go_first_and_strangers_stay(anew, monkeypatch, tmp_path):
    older = [tmp_path / name for name in ("0" * 64, f"jit_f-{'0' * 64}-cache", "notes.txt")]
    for path in older:
        path.write_bytes(bytes(100_000))
        os.utime(path, (0, 0))
    for option in (1, 2, 1):
        anew(select, False, 0, otherwise=option)
    monkeypatch.setattr(programs, "MAX_BYTES", 2.5 * next(tmp_path.glob("*.export")).stat().st_size)
    anew(select, False, 0, otherwise=3)
    assert [path.exists() for path in older] == [False, False, True]
    assert [anew(select, False, 0, otherwise=option)[1] for option in (1, 3, 2)] == [True, True, False]


@pytest.mark.skipif(sys.platform != "linux", reason="The cache's place and its modes are those of Linux")
def test_a_command_on_two_devices_reuses_its_programs_and_replaces_damaged_ones(python, tmp_path):
    table, folder = tmp_path / "table.tsv", tmp_path / "mrjax/compiled"
    table.write_text("beta_exposure se_exposure beta_outcome se_outcome\n1 .1 2 .1\n2 .1 4.1 .1\n3 .1 6 .1\n")
    command = "-m", "mrjax", "fit", table, "--methods", "divw,ivw"
    fit = functools.partial(python, *command, XLA_FLAGS="--xla_force_host_platform_device_count=2")
    printed, compiled = fit()
    assert "divw" in printed
    assert len(list(folder.glob("*-cache"))) >= compiled >= 2
    assert fit() == (printed, 0)

    export, *others = sorted(folder.glob("*.export"))
    for path in (export, *folder.glob(f"jit_{others[0].stem}-*")):
        damaged = bytearray(path.read_bytes())
        damaged[len(damaged) // 2] ^= 1
        path.write_bytes(damaged)
    assert fit() == (printed, 2)

    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert programs.open_cache(str(folder)) is None


def test_importing_changes_no_setting_and_a_stored_program_can_call_lapack(python, tmp_path):
    script = (
        "import jax; before = dict(jax.config.values); import mrjax as mr; mr.cate; "
        "assert before.items() <= jax.config.values.items(); "
        "from mrjax.simulate.expression import expression; "
        "study = expression(20, 50); print(mr.cate(study.y, study.group, n_factors=1).beta.sum())"
    )
    first, second = (python("-c", script, MRJAX_COMPILED=str(tmp_path / "kept")) for _ in "12")
    assert first[1]
    assert second == (first[0], 0)
