import multiprocessing
import subprocess
import sys

import pytest

# As people write them: with no guard around the main part, which a spawned process would run again.
SCRIPT = """
import multiprocessing
import mrjax as mr
from mrjax.runtime.launcher import launch
from mrjax.simulate.weak_instruments import weak_instruments

table = weak_instruments(40)

def fit(name):
    return getattr(mr, name)(table).beta

def own(step):
    return float(launch(lambda x: x + step, 1.0))

def failure(name):
    try:
        mr.posterior(None) if name == "posterior" else launch(lambda x: x.missing, 1.0)
    except Exception as error:
        return str(error)

print("parent")
first = fit("ivw")
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.map(fit, ["ivw", "divw"]) == [first, fit("divw")]
    assert pool.map(own, [1, 2]) == [2, 3]
    assert "missing" in pool.apply(failure, ["kernel"])
    assert "spawn" in pool.apply(failure, ["posterior"])
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="cannot fork")
def test_fits_in_a_forked_pool_work_after_one_in_the_parent_or_say_why_not(tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    # The pipes close only once the helper process has ended too.
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "parent\n"), done.stderr
