import itertools
import time

import pytest

from mrjax.runtime import threads as parallel


@pytest.mark.parametrize("cores", [1, 3])
def test_ahead_keeps_the_order_takes_few_items_early_and_raises_in_turn(cores, monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: cores)

    def slow_at_first(number):
        time.sleep(0.01 * (number == 0))
        return 12 // (4 - number)

    endless = itertools.count()
    outputs = parallel.prefetch_map(slow_at_first, endless)
    assert list(itertools.islice(outputs, 4)) == [3, 4, 6, 12]
    with pytest.raises(ZeroDivisionError):
        next(outputs)
    assert next(endless) < 10
