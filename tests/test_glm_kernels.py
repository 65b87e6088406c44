"""Likelihood fits against statsmodels, and their exact search against brute force."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
import pytest
import statsmodels.api as sm
from numba import typeof
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from scipy.sparse.csgraph import shortest_path
from scipy.stats import binom

import selectlit as sl
from selectlit.engine.base.tolerances import PERFECT
from selectlit.engine.exact.node import DROPPED, KEPT
from selectlit.engine.exact.workers import Task
from selectlit.engine.glm import fitting
from selectlit.engine.glm.batches import Anchor, measure
from selectlit.engine.glm.families import BINOMIAL, POISSON
from selectlit.engine.glm.fitting import fit
from selectlit.engine.glm.observations import Observations
from selectlit.engine.glm.worker import Worker, new_job

KINDS = "plain", "dependent", "tangled", "level", "separated", "outlying", "wide"


class Case(NamedTuple):
    family: object
    x: np.ndarray
    y: np.ndarray
    widths: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    rules: np.ndarray
    forced: np.ndarray

    @property
    def data(self):
        return Observations(*self[:6])

    def design(self, mask):
        return np.column_stack([np.ones(len(self.y)), self.x[:, np.repeat(mask, self.widths)]])

    def peer(self, mask, rows=slice(None)):
        family = sm.families.Binomial() if self.family is BINOMIAL else sm.families.Poisson()
        y, x = self.y[rows], self.design(mask)[rows]
        model = sm.GLM(y, x, family, offset=self.offset[rows], var_weights=self.weights[rows])
        return model.fit(tol=1e-12, wls_method="pinv")


def random_case(seed, kind="plain", terms=7):
    """Correlated columns and, by chance, factors, weights, offsets, rules and a forced term."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    family, n = (BINOMIAL, POISSON)[seed % 2], int(rng.choice([60, 150, 700]))
    n = terms + 1 if kind == "wide" else n
    x = rng.normal(size=(n, terms)) + rng.uniform(0, 1.5) * rng.normal(size=(n, 1))
    offset = rng.normal(size=n) * rng.choice([0, 0.5])
    eta = x @ (rng.normal(0, 0.5, terms) * (rng.random(terms) < 0.6)) + offset
    weights = [np.ones(n), rng.uniform(0.2, 3, n), rng.integers(1, 6, n) * 1.0][rng.integers(3)]
    if family is POISSON:
        y = rng.poisson(np.exp(eta.clip(max=4))) * 1.0
    else:
        trials = weights.astype(int) if (weights % 1 == 0).all() else 1
        y = rng.binomial(trials, family.mean(eta)) / trials
    blocks, (a, b, c, d, *rest) = list(x.T[:, :, None]), rng.permutation(terms)
    for t in rest[: rng.integers(3)]:
        levels = rng.integers(3, 5)
        blocks[t] = np.eye(levels)[x[:, t].argsort().argsort() * levels // n][:, 1:]
    if kind == "dependent":
        blocks[a], blocks[b] = -2 * blocks[c], blocks[d] + blocks[rest[0]][:, :1]
        if rng.random() < 0.5:
            blocks[rest[1]] = np.hstack([blocks[rest[1]], blocks[c] - blocks[d], np.ones((n, 1))])
    elif kind == "tangled":  # What tells two near twins apart matters
        blocks[a] = blocks[b] + 10.0 ** -rng.uniform(2, 5) * blocks[a]
    elif kind == "level":  # A level with only zeros, which may be the reference level
        level = rng.choice(3, n, p=[0.1, 0.4, 0.5])
        y[level == 0], blocks[a] = 0, np.eye(3)[level][:, rng.permutation(3)[:2]]
    elif kind == "separated":
        side = np.round(x[:, a] + x[:, b], rng.choice([0, 8]))
        blocks[a] = side[:, None] - blocks[b]
        y[side < 0] = 0
        if family is BINOMIAL:
            y[side > 0] = 1
    elif kind == "outlying":
        blocks[a], blocks[b] = np.exp(2 * blocks[a]), blocks[b] ** 3
    pairs = [sorted(rng.choice(terms, 2, replace=False))[::-1] for _ in range(rng.integers(4))]
    rules, forced = np.array(pairs, int).reshape(-1, 2), rng.random(terms) < 0.05
    widths = np.array([block.shape[1] for block in blocks])
    return Case(family, np.hstack(blocks), y, widths, weights, offset, rules, forced)


def every_mask(terms):
    return np.array(list(product([False, True], repeat=terms)))


def separated_rows(case, mask):
    """The rows that some direction fits perfectly, by one linear programme on all the data."""
    x, y = case.design(mask), case.y
    sign = (y == case.family.ceiling) * 1.0 - (y == 0)
    edge, k = sign != 0, x.shape[1]
    count = edge.sum()
    best = linprog(
        np.repeat([0, -1], [k, count]),
        np.hstack([-(x * sign[:, None])[edge], np.eye(count)]),
        np.zeros(count),
        np.hstack([x[~edge], np.zeros((len(y) - count, count))]),
        np.zeros(len(y) - count),
        [(None, None)] * k + [(0, 1)] * count,
    )
    edge[edge] = best.x[k:] > 0.5
    return edge


@pytest.mark.parametrize("seed", range(12))
def test_a_fit_is_that_of_statsmodels(seed):
    case, mask = random_case(seed), np.arange(7) != seed % 7
    ours, theirs = fit(case.data, mask), case.peer(mask)
    assert ours.converged and not ours.perfect.any() and ours.rank == theirs.df_model
    assert_allclose(ours.deviance, theirs.deviance, rtol=1e-11)
    assert_allclose(ours.coefficients, theirs.params, rtol=1e-7, atol=1e-9)
    assert_allclose(ours.pearson, theirs.pearson_chi2, rtol=1e-8)
    assert_allclose(
        case.family.mean(ours.linear(case.design(mask)[:, 1:], case.offset)), theirs.mu, rtol=1e-7
    )
    y, w, likelihood = case.y, case.weights, theirs.llf
    if case.family is BINOMIAL and (w % 1 == 0).all():  # statsmodels omits the count of orders
        likelihood = binom.logpmf(np.round(y * w), w, theirs.mu).sum()
    assert_allclose(ours.deviance + case.family.constant(y, w), -2 * likelihood)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("kind", ["dependent", "level", "separated", "wide"])
@pytest.mark.parametrize("seed", range(8))
def test_a_degenerate_fit_is_that_of_the_rows_which_cannot_be_separated(seed, kind):
    case, mask = random_case(seed, kind), np.arange(7) != seed
    ours, perfect, x = fit(case.data, mask), separated_rows(case, mask), case.design(mask)
    assert ours.converged and ours.rank == np.linalg.matrix_rank(x, 1e-8) - 1
    assert_array_equal(ours.perfect, perfect)
    means = case.family.mean(ours.linear(case.design(mask)[:, 1:], case.offset))
    assert_array_equal(means[perfect], case.y[perfect])
    aliased = (
        np.diff([np.linalg.matrix_rank(x[:, : j + 1], 1e-8) for j in range(len(x.T))], prepend=0)
        == 0
    )
    assert_array_equal(np.isnan(ours.coefficients), aliased | ours.unbounded)
    if perfect.all():
        assert ours.deviance == 0 and np.isnan(ours.coefficients).all()
        return
    rest = x[~perfect][:, ~aliased]
    estimable = np.isclose(np.diag(np.linalg.pinv(rest, 1e-10) @ rest), 1, rtol=1e-12)
    assert_array_equal(ours.unbounded[~aliased], ~estimable)
    theirs = case.peer(mask, ~perfect)
    assert_allclose(ours.deviance, theirs.deviance, rtol=1e-10, atol=1e-12)
    assert_allclose(means[~perfect], theirs.mu, rtol=1e-6)


@pytest.mark.parametrize("kind", ["plain", "dependent", "level"])
@pytest.mark.parametrize("seed", range(4))
def test_units_and_rows_of_no_weight_change_nothing(seed, kind):
    case, masks = random_case(seed, kind), every_mask(7)[::-9]
    units = 10.0 ** np.random.default_rng(seed).integers(-100, 100, case.x.shape[1])
    other = case._replace(
        x=np.vstack([np.full(len(units), 1e200), (case.x + 1e5) * units]),
        y=np.append(1, case.y),
        weights=np.append(0, case.weights * 1e-9),
        offset=np.append(0, case.offset + 40),
    )
    options = {"offset": other.offset, "family": "quasipoisson", "weight_type": "precision"}
    rows = sl.Regression(other.x, other.y, other.weights, **options).sample
    data = Observations(case.family, rows.x, rows.y, case.widths, rows.weights, rows.offset)
    plain, scaled = measure(case.data, masks), measure(data, masks)
    assert_allclose(scaled.deviance * 1e9, plain.deviance, rtol=1e-10)
    assert_array_equal(scaled.rank, plain.rank)


def test_large_counts_and_a_raw_polynomial_keep_their_digits():
    rng = np.random.default_rng(0)
    t = np.linspace(10, 12, 200)
    y, mask = rng.poisson(1e7 * np.exp(np.sin(t))), np.ones((1, 4), bool)
    raw = Observations(POISSON, np.vander(t, 5)[:, :-1], y)
    orthogonal = np.polynomial.legendre.legvander(t - 11, 4)
    mu = sm.GLM(y, orthogonal, sm.families.Poisson()).fit().mu.astype(np.longdouble)
    exact = float(2 * np.sum(y * np.log(y / mu) - (y - mu)))
    assert_allclose(measure(raw, mask).deviance, exact, rtol=1e-9)


@cache
def brute_force(seed, kind):
    """Each eligible model, its deviance by the careful fit, and its rank by NumPy."""
    case = random_case(seed, kind)
    masks, data = every_mask(7), case.data
    unmet = masks[:, case.rules[:, 0]] & ~masks[:, case.rules[:, 1]]
    masks = masks[masks[:, case.forced].all(axis=1) & ~unmet.any(axis=1)]
    fits = [fit(data, mask) for mask in masks]
    assert all(model.converged for model in fits)
    rank = np.array([np.linalg.matrix_rank(case.design(mask), 1e-9) - 1 for mask in masks])
    return case, masks, np.array([model.deviance for model in fits]), rank


CASES = pytest.mark.parametrize(("seed", "kind"), list(product(range(4), KINDS)))


@CASES
def test_batches_agree_with_careful_fits(seed, kind):
    case, masks, deviance, rank = brute_force(seed, kind)
    near = measure(case.data, masks[[len(masks) // 2]]).anchors[0]
    found = measure(case.data, masks[::3], near if seed > 1 else None)
    assert_allclose(found.deviance, deviance[::3], rtol=1e-10, atol=1e-12)
    assert_array_equal(found.rank, rank[::3])


@pytest.mark.parametrize("top", [1, 3])
@CASES
def test_only_a_beaten_model_gets_a_floor_for_its_deviance(seed, kind, top):
    case, masks, deviance, rank = brute_force(seed, kind)
    for base in masks[:: len(masks) // 3]:
        found = measure(case.data, masks, measure(case.data, base[None]).anchors[0], top=top)
        floors = ~np.isclose(found.deviance, deviance, rtol=1e-10, atol=1e-12)
        assert (found.deviance < deviance)[floors].all()
        for floor, size in zip(found.deviance[floors], rank[floors]):
            assert (deviance[~floors & (rank == size)] < floor).sum() >= top


def test_most_neighbours_are_dismissed_without_a_visit_to_the_rows(monkeypatch):
    rng, visits, evaluate = np.random.default_rng(0), [], Anchor.evaluate
    x, model = rng.normal(size=(4000, 40)), np.arange(40) < 3
    data = Observations(BINOMIAL, x, 1.0 * (x[:, :4].sum(axis=1) / 2 > rng.logistic(size=4000)))
    near = measure(data, model[None]).anchors[0]
    monkeypatch.setattr(Anchor, "evaluate", lambda *a: visits.append(len(a[1])) or evaluate(*a))
    measure(data, model ^ np.eye(40, dtype=bool), near, top=1)
    assert sum(visits) < 30


def start(case, limit, workers=1):
    data = case.data
    needs = np.zeros((len(case.widths),) * 2)
    needs[tuple(case.rules.T)] = 1
    job = new_job(data, np.argwhere(np.tril(np.isfinite(shortest_path(needs)), -1)), limit)
    team = [Worker(data, job) for _ in range(workers)]
    team[0].take(Task((case.forced * KEPT).astype(np.int8), np.zeros(len(limit)), 1.0, True))
    return team


def search(case, sizes, price=None, top=1, threads=1):
    """The models found, as {mask: (size, low, high)}. Without a price, each size is a contest."""
    limit, pool, tasks = np.full(sizes, np.inf), {}, []
    team = start(case, limit, threads)
    with ThreadPoolExecutor(threads) as executor:
        while tasks or any(map(len, team)):
            for worker in team:
                if not len(worker) and tasks:
                    worker.take(tasks.pop())
                if threads > 1 and len(worker) > 1:
                    tasks.append(worker.give())
            for found in executor.map(lambda worker: worker.work(2e4).found, team):
                pool |= {tuple(mask): facts for mask, *facts in zip(*found)}
            size, _, high = np.array(list(pool.values())).reshape(-1, 3).T
            for s in range(sizes):
                rivals = high[size == s] if price is None else high + price * (size - s)
                if len(rivals) >= top:
                    limit[s] = np.sort(rivals)[top - 1] * (1 + 1e-10)
    return pool, limit


def essential(masks, rank):
    """Which models lose rank with every eligible part of them."""
    within = ~(masks[None] & ~masks[:, None]).any(axis=2)
    return (within & (rank[None] == rank[:, None])).sum(axis=1) == 1


@CASES
@pytest.mark.parametrize(
    ("price", "top", "cap", "threads"),
    [(4.0, 1, 99, 1), (2.0, 5, 99, 2), (None, 1, 99, 1), (None, 2, 3, 2)],
)
def test_pruned_search_equals_brute_force(seed, kind, price, top, cap, threads):
    case, masks, deviance, rank = brute_force(seed, kind)
    sizes = min(cap, rank.max()) + 1
    pool, limit = search(case, sizes, price, top, threads)
    truth = {tuple(mask): facts for mask, *facts in zip(masks, rank, deviance)}
    for mask, (size, low, high) in pool.items():
        assert size == truth[mask][0] and low <= max(truth[mask][1], PERFECT) <= high <= low * (
            1 + 1e-9
        )
    fits = essential(masks, rank) & (rank < sizes)
    masks, deviance, rank = masks[fits], deviance[fits], rank[fits]
    assert {tuple(mask) for mask in masks[deviance <= limit[rank]]} <= set(pool)
    for s in set(rank):
        rivals = deviance[rank == s] if price is None else deviance + price * (rank - s)
        if len(rivals) >= top:
            assert limit[s] <= np.sort(rivals)[top - 1] + 1e-9 * (deviance.max() + 1)


@CASES
@pytest.mark.parametrize("restart", [False, True])
def test_no_floor_is_above_a_model_of_its_node(seed, kind, restart):
    case, masks, deviance, rank = brute_force(seed, kind)
    limit = np.quantile(deviance, np.linspace(0.9, 0.1, rank.max() + 1))
    (worker,), tasks, left, seen = start(case, limit), [], 1.0, set()
    while len(worker):
        seen |= set(map(tuple, worker.work(budget=1.0).found.masks))
        for i in range(len(worker) + 1):  # With the node that has just been cut off
            state, floor = worker.stack.state[i], worker.stack.at["floor"][i]
            inside = masks[:, state == KEPT].all(axis=1) & ~masks[:, state == DROPPED].any(axis=1)
            if worker.stack.at["high"][i] == worker.stack.at["rank"][i]:
                inside &= rank == worker.stack.at["rank"][i]
            assert (floor <= deviance[inside]).all() or floor == np.inf  # A scout's task is dead
        if restart:
            tasks += [worker.give() for _ in range(len(worker))]
            if tasks:
                worker.take(tasks.pop(0))
        before, left = left, worker.share() + sum(task.share for task in tasks)
        assert left <= before + 1e-12
    assert set(map(tuple, masks[essential(masks, rank) & (deviance <= limit[rank])])) <= seen


@pytest.mark.parametrize("kind", KINDS[:-1])
@pytest.mark.parametrize("seed", range(2))
def test_the_bounds_cut_off_nearly_all_of_a_large_tree(seed, kind):
    case = random_case(seed, kind, terms=20)
    pool, limit = search(case, case.data.rank + 1, price=5.0)
    (worker,), nodes = start(case, limit), 0
    while len(worker):
        worker.work(budget=1.0)
        nodes += 1
    assert pool and nodes < 2**20 / 50


@pytest.mark.parametrize("seed", range(4))
def test_the_best_few_of_more_columns_than_rows(seed):
    rng, family = np.random.default_rng(seed), (BINOMIAL, POISSON)[seed % 2]
    x, ones = rng.normal(size=(30, 36)), np.ones(30)
    y = rng.poisson(np.exp(x[:, 0] - x[:, 1])).clip(max=family.ceiling)
    case = Case(family, x, y, np.ones(36, int), ones, 0 * ones, np.empty((0, 2), int), x[0] > 9)
    pairs = np.eye(36, dtype=bool)[list(combinations(range(36), 2))].any(axis=1)
    third = np.sort(measure(case.data, pairs).deviance)[2]
    assert_allclose(search(case, 3, top=3)[1][2], third, rtol=1e-9)


def test_a_fit_that_does_not_converge_says_so_and_keeps_its_floor(monkeypatch):
    case, masks, deviance, _ = brute_force(0, "separated")
    monkeypatch.setattr(fitting, "STEPS", 2)
    found = measure(case.data, masks[-1:])
    assert not found.converged[0] and found.deviance[0] > deviance[-1]
    truth = dict(zip(map(tuple, masks), deviance))
    pool, _ = search(case, case.data.rank + 1)
    assert any(high > low * (1 + 1e-6) for _, low, high in pool.values())
    assert all(low <= max(truth[mask], PERFECT) <= high for mask, (_, low, high) in pool.items())


def test_writable_and_read_only_observations_have_one_kernel_signature():
    x, y = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40.0) % 2
    writable, read_only = Observations(BINOMIAL, x, y), sl.Regression(x, y, family="binomial").data
    jobs = [new_job(data, np.empty((0, 2)), np.ones(4)) for data in (writable, read_only)]
    assert typeof(jobs[0]) == typeof(jobs[1])
