"""The default priors of `posterior`: their formula, and their calibration by simulation."""

from itertools import product

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import special

import selectlit as sl


def simulate_data(family, row_count, column_count, true_count, seed):
    "Independent columns, of which the first `true_count` have a t ratio of about 6."
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, column_count))
    signal = x[:, :true_count].sum(axis=1) * 6 / np.sqrt(row_count)
    if family == "gaussian":
        return x, signal + rng.normal(size=row_count)
    if family == "binomial":
        return x, 1.0 * (rng.random(row_count) < special.expit(3 * signal))
    return x, rng.poisson(np.exp(1 + signal / 2))


def simulate_inclusion(family, row_count, column_count, true_count, sample_count, **settings):
    "The inclusion probabilities, with one row for each simulated sample."
    shape = row_count, column_count, true_count
    samples = (simulate_data(family, *shape, seed) for seed in range(sample_count))
    problems = (sl.Regression(x, y, family=family) for x, y in samples)
    return np.array([sl.posterior(problem, **settings).inclusion for problem in problems])


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_default_probabilities_equal_enumeration_with_statsmodels(family):
    x, y = simulate_data(family, 20, 6, 0, seed=3)
    masks = np.array([(True, *mask) for mask in product([False, True], repeat=5)])
    distribution = getattr(sm.families, family.title())()
    designs = (np.c_[np.ones(20), x[:, mask]] for mask in masks)
    deviance = np.array([sm.GLM(y, design, distribution).fit().deviance for design in designs])
    k, free_count = masks.sum(axis=1) + 1, masks.sum(axis=1) - 1
    scores = deviance + k * np.log(5**2)
    if family == "gaussian":
        scores = 20 * np.log(deviance) + k * np.log(20) * 20 / (20 - k)
    expected = special.softmax(-scores / 2 - np.log(special.comb(5, free_count))) @ masks
    actual = sl.posterior(sl.Regression(x, y, family=family), include="x0")
    assert_allclose(actual.inclusion, expected, atol=1e-6)
    name = "small-sample correction" if family == "gaussian" else "ln(25) per column"
    for text in (repr(actual), actual.report()):
        assert name in text and "beta-binomial" in text


@pytest.mark.parametrize(
    ("family", "row_count", "column_count", "sample_count"),
    [
        ("gaussian", 15, 12, 100),
        ("gaussian", 25, 14, 100),
        ("gaussian", 30, 3, 100),
        ("gaussian", 1000, 10, 100),
        ("binomial", 30, 7, 40),
        ("poisson", 15, 7, 40),
        ("quasipoisson", 15, 7, 40),
    ],
)
def test_noise_seldom_gets_a_high_probability(family, row_count, column_count, sample_count):
    inclusion = simulate_inclusion(family, row_count, column_count, 0, sample_count)
    assert (inclusion.max(axis=1) > 0.9).mean() <= 0.05
    assert np.median(inclusion) < 0.15


@pytest.mark.parametrize(
    ("family", "row_count", "column_count"),
    [("gaussian", 30, 14), ("gaussian", 500, 10), ("binomial", 100, 7), ("poisson", 40, 7)],
)
def test_true_terms_get_high_probabilities(family, row_count, column_count):
    inclusion = simulate_inclusion(family, row_count, column_count, 2, 30)
    assert inclusion[:, :2].mean() > 0.9 and (inclusion[:, 2:] > 0.5).mean() < 0.1


def test_noise_on_the_growth_candidates_gets_low_probabilities():
    x = sl.datasets.growth().drop(columns="y")
    responses = (np.random.default_rng(seed).normal(size=72) for seed in range(8))
    largest = [sl.posterior(sl.Regression(x, y), sweeps=50).inclusion.max() for y in responses]
    assert max(largest) < 0.9 and np.median(largest) < 0.2


def test_a_dominant_term_does_not_mask_a_strong_one():
    data = sl.datasets.simulate(n=100, p=5, coef=[1000, 1])
    assert sl.posterior(sl.Regression(data, "y")).inclusion.x1 > 0.999


@pytest.mark.parametrize("prior", ["bic", "aic", "g", "benchmark", "hyper-g", 30])
def test_a_named_prior_defaults_to_a_uniform_model_prior(prior):
    problem = sl.Regression(sl.datasets.simulate(n=30, p=5), "y")
    expected = sl.posterior(problem, prior, model_prior="uniform")
    assert sl.posterior(problem, prior).inclusion.equals(expected.inclusion)
