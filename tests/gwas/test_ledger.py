import pandas as pd
import pytest

from mrjax.gwas.ledger import Ledger


def test_a_row_counts_under_its_first_reason():
    frame = pd.DataFrame({"x": range(6)})
    kept, ledger = Ledger().filter(
        "check", frame, {"small": frame.x < 2, "odd": frame.x % 2 == 1, "big": frame.x > 9}
    )
    assert kept.to_dict("list") == {"x": [2, 4]}
    assert ledger.steps[0].dropped == {"small": 2, "odd": 2}


def test_ledgers_join_and_leave_their_parts_unchanged():
    first = Ledger().step("read", 10, {"bad": 3}, {"flipped": 2})
    both = first + Ledger().step("cut", 7, {})
    assert len(first.steps) == 1
    assert both.to_frame().to_numpy().tolist() == [
        ["read", "read", "", 10],
        ["read", "dropped", "bad", 3],
        ["read", "changed", "flipped", 2],
        ["read", "kept", "", 7],
        ["cut", "read", "", 7],
        ["cut", "kept", "", 7],
    ]


def test_a_step_cannot_drop_more_than_it_read():
    with pytest.raises(ValueError, match="more rows"):
        Ledger().step("read", 1, {"bad": 2})
