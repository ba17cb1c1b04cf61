import numpy as np
import pandas as pd
import pytest

import mrjax as mr
from mrjax.simulate.instruments import selected_instruments


@pytest.fixture(scope="module")
def tables():
    lengths = np.random.default_rng(0).integers(5, 150, 30)
    return [
        selected_instruments(length, mr.Background(), beta=0.3, share=1, seed=length) for length in lengths
    ]


def test_rows_equal_single_fits_in_order(tables):
    choices = [row % 3 == 0 for row in range(len(tables))]
    singles = [
        mr.divw(table, overdispersion=choice).to_dict() for table, choice in zip(tables, choices, strict=True)
    ]
    pd.testing.assert_frame_equal(
        mr.fit_many(tables, "divw", overdispersion=choices), pd.DataFrame(singles), rtol=1e-10
    )


def test_a_bad_table_keeps_its_named_row(tables):
    named = {"good": tables[0], "short": tables[1][:1], "wrong": tables[2].assign(se_outcome=-1)}
    fits = mr.fit_many(named, "divw")
    assert fits["status"].to_dict() == {
        "good": "ok",
        "short": "too_few_instruments",
        "wrong": "invalid_input",
    }
    assert "se_outcome must be above 0" in fits.loc["wrong", "reason"]
    assert mr.fit_many([], "divw").empty


def test_several_exposures_give_a_row_each(tables):
    table = max(tables, key=len).rename(columns=lambda name: name.replace("_exposure", ".exposure.A"))
    table = table.assign(beta_exposure_B=table["beta.exposure.A"].to_numpy()[::-1], se_exposure_B=2e-3)
    for method in ("ivw", "raps_multivariable"):
        fits = mr.fit_many({"one": table, "two": table}, method)
        assert list(zip(fits.index, fits["exposure"], strict=True)) == [
            ("one", "A"),
            ("one", "B"),
            ("two", "A"),
            ("two", "B"),
        ]
        assert fits["beta"].tolist() == pytest.approx([0.3, 0, 0.3, 0], abs=0.08)


def test_a_fault_common_to_all_tables_is_raised(tables):
    with pytest.raises(mr.InputError, match="how the instruments were selected"):
        mr.fit_many(tables)
    with pytest.raises(mr.InputError, match="2 values for 30 tables"):
        mr.fit_many(tables, r_f=[0, 0.1])
    with pytest.raises(mr.InputError, match="list of tables"):
        mr.fit_many(tables[0])


def test_other_packages_column_names_and_mr_keep(tables):
    table = (
        tables[0]
        .rename(columns=lambda name: name.replace("_", ".").upper())
        .assign(mr_keep=lambda t: t.index > 1)
    )
    assert mr.divw(table).beta == mr.divw(tables[0][2:]).beta
