import os
from pathlib import Path
from typing import NamedTuple

import pytest

os.environ["MPLBACKEND"] = "agg"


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
    import jax

    with jax.enable_x64(True):
        yield
