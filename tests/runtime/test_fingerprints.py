import functools
import threading

import jax
import numpy as np
import pytest

from mrjax.runtime.fingerprints import fingerprint

SOURCE = """
import numpy as np
LIMIT, TABLE = 3, np.arange(4)
class Loss:
    def __call__(self, x): return x ** 2
loss = Loss()
def helper(x): return helper(x - 1) if x else 10
def method(x, keep=0.9):
    return [np.sum(helper(x)) + LIMIT + loss(x) for _ in TABLE]
UNUSED = 1
"""


def defined(source):
    exec(source, namespace := {"__name__": "__main__"})
    return fingerprint(namespace["method"])


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("0.9", "0.8"),
        ("np.sum", "np.max"),
        ("= 3", "= 4"),
        ("(4)", "(5)"),
        ("else 10", "else 11"),
        ("** 2", "** 3"),
    ],
)
def test_any_change_that_a_function_can_see_is_noticed(old, new):
    assert defined(SOURCE.replace(old, new)) != defined(SOURCE)


def test_comments_places_and_unused_values_are_not():
    assert defined("# A comment\n" + SOURCE.replace("UNUSED = 1", "UNUSED = 2")) == defined(SOURCE)


def test_closures_that_a_library_made_differ():
    assert (
        fingerprint(jax.vmap(np.add))
        != fingerprint(jax.vmap(np.add, in_axes=1))
        != fingerprint(jax.grad(np.add))
    )


def test_partials_and_objects_that_cannot_be_pickled():
    assert fingerprint(functools.partial(np.round, decimals=1)) != fingerprint(
        functools.partial(np.round, decimals=2)
    )
    assert fingerprint(threading.Lock()) == fingerprint(threading.Lock())
