"""`model_table` gives an interaction one row, in whichever order its variables were written."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import selectlit as sl


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=["x", "z", "y"])
    frame["g"], frame["h"] = rng.choice(["0:1", "1:2", "2:3"], (2, 200))
    return frame.assign(flag=rng.random(200) < 0.5, y=frame.y + frame.x * frame.z)


@pytest.mark.parametrize(
    "variables", [["x", "z"], ["g", "h"], ["g", "flag", "x"], ["poly(x, 2)", "C(g, contr.sum)"]]
)
def test_reordered_interaction_shares_rows(data, variables):
    first, second = (
        sl.Regression.from_formula(f"y ~ {' * '.join(variables[::step])}", data) for step in (1, -1)
    )
    table = sl.model_table([first, second])
    assert table.index.equals(sl.model_table([first]).index)
    estimates = table[: table.index.get_loc(table.attrs["first_fact"])].astype(float)
    assert_allclose(estimates["(1)"], estimates["(2)"])


def test_intervals_and_posteriors_share_the_row(data):
    first, second = (sl.Regression.from_formula(f, data) for f in ("y ~ x * z", "y ~ z * x"))
    intervals = sl.select(second, "exhaustive", "bic").intervals()
    table = sl.model_table([first, intervals, sl.posterior(second)])
    assert table.loc["x:z"].notna().all() and not table.index.str.startswith("z:x").any()


def test_columns_whose_names_contain_colons_keep_their_rows(data):
    ratios = data[["x", "z", "y"]].set_axis(["a:b", "b:a", "y"], axis=1)
    assert {"a:b", "b:a"} <= set(sl.model_table(sl.Regression(ratios, "y")).index)
