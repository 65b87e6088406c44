"""Where two features meet."""

import numpy as np
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import selectlit as sl

formula = sl.Regression.from_formula


@pytest.fixture
def data():
    rows = sl.datasets.simulate(n=120, p=4).assign(g=np.arange(120) // 10)
    counts = np.random.default_rng(0).poisson(np.exp(0.3 * rows.x0))
    return rows.assign(k=counts, h=rows.g**2, yes=np.where(rows.y > 0, "yes", "no"))


def everything(problem):
    return sl.select(problem, "forward", "bic", include=problem.terms)


def test_two_offsets_are_both_predicted_with(data):
    result = everything(
        formula("k ~ x0 + offset(x1)", data, offset=data.x2.values, family="poisson")
    )
    theirs = smf.glm("k ~ x0", data, family=sm.families.Poisson(), offset=data.x1 + data.x2).fit()
    assert_allclose(result.predict(data, offset=data.x2.values), theirs.fittedvalues, rtol=1e-6)
    named = everything(formula("y ~ x0 + offset(x1)", data, offset="x2"))
    assert named.to_statsmodels().model.endog_names == "y - offset"
    with pytest.raises(ValueError, match="Leave out offset"):
        named.predict(data, offset="x2")


def test_a_treatment_of_terms_that_need_each_other(data):
    problem = formula("y ~ x0 + x1 + x2", data, needs={"x0": "x2", "x2": "x0"})
    effect = sl.double_selection(problem, ["x0", "x2"], "forward", "bic", include="x1")
    assert_allclose(
        effect.table.coefficient, smf.ols("y ~ x0 + x2 + x1", data).fit().params[["x0", "x2"]]
    )


def test_the_treatments_equation_has_no_offset(data):
    problem = formula("y ~ x0 + x1 + offset(x3)", data)
    first = sl.double_selection(problem, "x0", "forward", "bic", include="x1").selections["x0"]
    assert_allclose(first.predict(data), smf.ols("x0 ~ x1", data).fit().fittedvalues)


def test_needs_pass_through_an_absorbed_term(data):
    problem = formula("y ~ x0 + h + x3", data, absorb="g", needs={"x0": "h", "h": "x3"})
    assert sl.select(problem, "exhaustive", "bic").terms == ("x0", "x3")
    with pytest.raises(ValueError, match="absorb="):
        formula("y ~ x0 | g", data)


def test_a_declared_factor_as_the_response(data):
    result = everything(formula("C(yes) ~ x0", data, family="binomial"))
    theirs = smf.glm(result.formula, result.data, family=sm.families.Binomial()).fit()
    assert_allclose(theirs.params, result.coef, rtol=1e-6)
