"""A user's function works although its annotations cannot be evaluated."""

import copy
import pickle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import selectlit as sl
from selectlit.engine.core.regression import FAMILIES

if TYPE_CHECKING:
    from selectlit.engine.base.arrays import Floats

DATA = sl.datasets.simulate(n=60, p=5)
PROBLEM = sl.Regression(DATA, "y")


def make_criterion():
    @sl.criterion("penalised")
    def penalised(fits: sl.Fits, penalty: float = 2, *, base: float = np.e) -> Floats:
        return fits.n * np.log(fits.sse / fits.n) / np.log(base) + penalty * fits.p

    return penalised


@pytest.mark.parametrize("transfer", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_criterion_takes_settings_and_is_serialised(transfer):
    criterion = make_criterion()
    for ours, built_in in [(criterion, "aic"), (criterion(penalty=np.log(60)), "bic")]:
        expected = sl.select(PROBLEM, "forward", built_in)
        assert sl.select(PROBLEM, "forward", transfer(ours)).score == pytest.approx(expected.score)
    with pytest.raises(ValueError, match="penalty"):
        criterion(penalti=3)


def test_a_search_takes_settings_and_is_serialised():
    @sl.searcher()
    def delegate(space: sl.Undefined, score, search=sl.forward):
        return search(space, score)

    search = pickle.loads(pickle.dumps(delegate(search=sl.backward)))
    assert sl.select(PROBLEM, search, "bic").terms == sl.select(PROBLEM, "backward", "bic").terms


def test_a_formula_calls_the_function():
    def cube(x: pd.Series[float]) -> Floats:
        return x**3

    problem = sl.Regression.from_formula("y ~ cube(x0)", DATA)
    result = sl.select(problem, "forward", "bic", include=problem.terms)
    assert_allclose(result.coef.iloc[-1], np.polyfit(DATA.x0**3, DATA.y, 1)[0])


def test_a_family_takes_an_offset(request):
    request.addfinalizer(lambda: FAMILIES.pop("annotated", None))

    class Annotated(sl.Regression, family="annotated"):
        method, loss_name, misfit_name = "least squares", "SSE", "n ln(SSE/n)"

        def losses(self, y, predictor):
            return (y - predictor) ** 2

        def estimate(self, x: Floats, y: Floats, weights: Floats, offset: Floats = 0) -> Floats:
            return np.linalg.lstsq(x, y - offset)[0]

        def misfit(self, loss):
            return self.n * np.log(loss / self.n)

    problem = sl.Regression(DATA[["x0"]], DATA.y, offset=DATA.x1, family="annotated")
    result = sl.select(problem, "forward", "bic", include="x0")
    assert_allclose(result.coef["x0"], np.polyfit(DATA.x0, DATA.y - DATA.x1, 1)[0])
