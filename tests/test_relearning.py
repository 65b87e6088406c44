"""What a formula learns from the rows, it learns from the training rows alone."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import read_arrays, read_formula
from scipy.interpolate import BSpline

from selectlit.engine.formulas.relearning import relearner


@pytest.fixture
def data():
    random = np.random.default_rng(0)
    data = pd.DataFrame(random.normal(size=(200, 3)), columns=["x", "z", "y"])
    data["g"], data["firm"] = random.choice(list("abc"), 200), np.arange(200) // 5
    data["lone"] = np.where(np.arange(200) == 77, 31, np.arange(200))  # One pair among singletons
    data["k"] = np.where(np.arange(200) == 50, 99, np.arange(200) % 3)
    data.loc[[3, 9], "y"] = np.nan
    return data


@pytest.mark.parametrize(
    "right",
    [
        "x + log(z + 9) + C(g) + x.abs() + np.where(x > 0, z, 0) + x.clip(0, 1) + g.str.upper()",
        "center(x) * scale(z) * g",
        "g / poly(x, 3)",
        "poly(x, 2, raw=True):z",
        "bs(x, knots=[0]) + standardize(z)",
    ],
)
def test_nothing_to_learn_again(data, right):
    assert relearner(read_formula(f"scale(y) ~ {right}", data), "A check") is None
    assert relearner(read_arrays(data[["x", "g"]], data.y), "A check") is None


@pytest.mark.parametrize(
    "right",
    [
        "z + I(center(x)**2)",
        "center(x) + center(x):z",
        "scale(x):g",
        "poly(np.abs(center(x)), 2)",
        "cr(x, df=4) * g + z",
        "C(center(x) > 0) + z",
        "bs(x, knots=np.quantile(x, [0.5]), extrapolation='extend')",
    ],
)
def test_rows_are_coded_as_the_training_rows_would_code_them(data, right):
    sample = read_formula(f"scale(y) ~ {right}", data).take(np.arange(190)[::-1])
    rows, train = data.loc[sample.index], np.random.default_rng(1).integers(0, 60, 80)
    learn = pickle.loads(pickle.dumps(relearner(pickle.loads(pickle.dumps(sample)), "A check")))
    before, recoded = sample.x.copy(), learn(train)
    design = read_formula(f"y ~ {right}", rows.iloc[train]).design
    assert_allclose(recoded.x, design.matrix(rows, design.terms)[0], atol=1e-12)
    assert not np.allclose(recoded.x, before)
    assert_array_equal(recoded.y, sample.y)
    assert_array_equal(sample.x, before)
    assert_allclose(sample.design.matrix(rows, design.terms)[0], before, atol=1e-12)


def test_splines_continue_beyond_the_training_rows(data):
    sample, x = read_formula("y ~ bs(x, df=5)", data), data.dropna().x.to_numpy()
    train = np.flatnonzero(abs(x) < 1)
    knots = np.pad(np.quantile(x[train], [0, 1 / 3, 2 / 3, 1]), 3, mode="edge")
    expected = BSpline(knots, np.eye(6), 3)(x)[:, 1:]
    assert_allclose(relearner(sample, "A check")(train).x, expected, atol=1e-9)


@pytest.mark.parametrize(
    "term",
    [
        "I(x.groupby(firm).transform('mean'))",
        "I(x.groupby(lone).transform('mean'))",
        "I(x.groupby(g).cumcount())",
        "I(x.rank())",
        "np.cumsum(x)",
        "np.maximum.accumulate(x)",
        "I(x - x.mean())",
        "I(x / max(x))",
        "I(x / (x @ x))",
        "I(x - x[0])",
        "I(x * len(x))",
        "I(x > np.median(x))",
        "I(x.shift().fillna(0))",
        "I(x.rolling(3, min_periods=1).mean())",
        "I(x.clip(upper=x.quantile(0.99)))",
        "I(z + k.where(k < 99, k.median()))",
        "I(g.map(g.value_counts()))",
        "C(pd.qcut(x, 3, labels=False))",
        "poly(x.rank(), 2)",
    ],
)
def test_values_that_depend_on_other_rows_are_refused(data, term):
    sample = read_formula(f"y ~ z + {term}", data, context={"pd": pd})
    with pytest.raises(ValueError, match=r"^A check .* depends on the other rows") as caught:
        relearner(sample, "A check")
    assert sample.design.terms[1] in str(caught.value)


def test_a_failure_in_one_fold_names_the_check(data):
    learn = relearner(read_formula("y ~ I(scale(k)**2)", data), "A check")
    with pytest.raises(ValueError, match=r"^A check learns .*scale\(k\)"):
        learn(np.array([0, 0, 0]))
