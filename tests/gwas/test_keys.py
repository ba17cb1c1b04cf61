from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mrjax.gwas.io.keys import Lookup


@pytest.mark.parametrize("count", [0, 1, 7, 5000])
@pytest.mark.parametrize("step", [1, 1 << 32, 1 << 50, -(1 << 40) + 1])
@pytest.mark.parametrize("repeats", [False, True])
def test_lookup_finds_the_first_row_as_a_dictionary_does(count, step, repeats):
    pool = np.arange(count + 3) * step
    keys = np.random.default_rng(count).choice(pool, count, replace=repeats)
    first = {key: row for row, key in reversed(list(enumerate(keys.tolist()))) if key}
    lookup = Lookup(keys)
    assert lookup.find(pool).tolist() == [first.get(key, -1) for key in pool.tolist()]
    assert lookup.has_repeats == (len(first) < np.count_nonzero(keys))


@pytest.mark.parametrize("ordered", [False, True])
def test_threads_can_share_a_new_lookup(ordered):
    keys = np.random.default_rng(0).permutation(200_000) + 1
    keys = np.sort(keys) if ordered else keys
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(Lookup(keys).find, [keys[:0:-1]] * 4):
            np.testing.assert_array_equal(found, np.arange(len(keys))[:0:-1])
