"""Every exact solver against brute force."""

from dataclasses import replace
from functools import partial
from itertools import combinations, cycle

import numpy as np
import pandas as pd
import pytest
from oracle import CRITERIA, Case, random_case

import selectlit as sl
from selectlit.engine.base.compiling import KernelLoader
from selectlit.engine.core.cutoffs import Cutoffs
from selectlit.engine.core.pool import Models
from selectlit.engine.exact import kernel_worker, workers
from selectlit.engine.exact.cuts import CUT, find_cuts, take_cuts
from selectlit.engine.exact.head_start import wander
from selectlit.engine.exact.node import FEE, B, root_of, squared_error
from selectlit.engine.exact.relaxation import strong_bound
from selectlit.engine.linear import subset_tree as enumeration
from selectlit.engine.results.select import prepare


@pytest.fixture(params=["numpy", "kernel", "cuts"])
def route(request, take_route):
    """Sends small problems down each path in turn."""
    take_route(request.param)


# With plain columns the third searches in lockstep, and with any others it interprets the kernel
uncompiled_too = pytest.mark.parametrize(
    "route", ["numpy", "kernel", "lockstep", "cuts"], indirect=True
)
both_bounds = pytest.mark.parametrize("route", ["kernel", "cuts"], indirect=True)


def problem_of(case):
    return sl.Regression(case.X, case.y, weights=case.weights, needs=case.needs)


def settings_of(case, seed):
    """By chance, a forced term and a cap on size that leaves room for it."""
    rng = np.random.default_rng(seed)
    include = [str(rng.choice(case.X.columns))] if rng.random() < 0.4 else []
    least = min(fit.p for fit in case.eligible(include))
    return {"include": include, "max_size": least + int(rng.integers(5)) if seed % 3 == 0 else None}


def assert_ranking(case, criterion, top=1, oracle=None, **settings):
    result = sl.select(problem_of(case), "exhaustive", criterion, top=top, **settings)
    expected = case.ranking(oracle or criterion, **settings)[:top]
    assert result.proven
    assert list(result.ranking["terms"]) == [terms for terms, _ in expected]


def assert_each_size(case, top=1, **settings):
    table = sl.best_subsets(problem_of(case), top=top, **settings)
    fits = list(case.eligible(**settings))
    expected = [
        pair
        for size in sorted({fit.p for fit in fits})
        for pair in case.order([f for f in fits if f.p == size], lambda f: f.sse)[:top]
    ]
    assert list(table["terms"]) == [terms for terms, _ in expected]
    np.testing.assert_allclose(table["sse"], [sse for _, sse in expected], rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("dependent", [False, True])
@pytest.mark.parametrize("seed", range(12))
def test_equals_brute_force(route, seed, dependent):
    case = random_case(seed, terms=8, dependent=dependent)
    settings = settings_of(case, seed)
    for i, criterion in enumerate(CRITERIA):
        assert_ranking(case, criterion, top=(1, 2, 7)[(i + seed) % 3], **settings)
    assert_each_size(case, top=1 + seed % 3, **settings)


def dearer_first_term(fits):
    return sl.bic(fits) + 3 * fits.masks[:, 0] + 1.5 * ~fits.masks[:, -1]


@pytest.mark.parametrize("floor", [None, sl.bic.score])
@pytest.mark.parametrize("seed", range(6))
@uncompiled_too
def test_a_criterion_that_is_not_its_own_floor(route, seed, floor):
    case = random_case(seed, terms=8, dependent=seed % 2)
    assert_ranking(
        case,
        sl.criterion(floor=floor)(dearer_first_term),
        top=1 + seed,
        oracle=lambda f: CRITERIA["bic"](f) + 3 * ("t0" in f.terms) + 1.5 * ("t7" not in f.terms),
        **settings_of(case, seed),
    )


def test_a_criterion_that_is_neither_linear_nor_logarithmic(route):
    own = sl.criterion(floor="itself")(lambda f: np.sqrt(f.sse) + 0.1 * (f.p - 3) ** 2)
    assert_ranking(random_case(1, terms=8), own, top=4, oracle=own.score)


def numbers(x, y):
    return Case(pd.DataFrame(x).add_prefix("t"), y)


@pytest.mark.parametrize("seed", range(3))
@uncompiled_too
def test_wide_data(route, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(8, 11))
    x[:, 9], x[:, 10] = x[:, 0] - x[:, 1], 3.0
    case = numbers(x, x[:, :3].sum(axis=1) + rng.normal(size=8))
    assert_ranking(case, "ebic", top=5, max_size=2 + seed)
    assert_each_size(case, max_size=2 + seed)


@pytest.mark.parametrize("dependent", [False, True])
@uncompiled_too
def test_perfect_fits(route, dependent):
    x = np.random.default_rng(0).normal(size=(30, 9))
    if dependent:
        x[:, 8] = x[:, 3] + x[:, 5]
    case = numbers(x, x[:, [3, 5, 6]].sum(axis=1))
    assert_ranking(case, "bic", top=6)
    assert_each_size(case, top=2)


def test_perfect_fits_do_not_multiply():
    x = np.random.default_rng(0).normal(size=(100, 45))
    table = sl.best_subsets(sl.Regression(x, x[:, 40] - x[:, 42]), time_limit=60)
    assert table["proven"].all()
    assert table["terms"][5] == ("x0", "x1", "x2", "x40", "x42")


@uncompiled_too
def test_ties_in_an_orthogonal_design(route):
    from scipy.linalg import hadamard

    x = hadamard(16)[:, 1:].astype(float)
    case = numbers(x[:, :9], x @ [1, 2, 0, 1, 2, 0, 1, 1, 0, 1, 1, 1, 0, 0, 0])
    assert_ranking(case, "aic", top=8)
    assert_each_size(case, top=2)


def hard_problem(seed, terms=15):
    """Too many models for the oracle: collinear, with factors, rules and dependence by chance."""
    rng = np.random.default_rng(seed)
    n = int(rng.choice([40, 60, 300]))
    x = rng.normal(size=(n, 4)) @ rng.normal(size=(4, terms))
    x += rng.normal(size=(n, terms)) * 10 ** rng.uniform(-rng.choice([0, 1, 4]), 0.5, terms)
    y = x @ (rng.normal(size=terms) * (rng.random(terms) < rng.random()))
    y += rng.normal(size=n) * 10 ** rng.uniform(-rng.choice([0, 5]), 1)
    data = pd.DataFrame(x).add_prefix("t")
    names = [str(name) for name in rng.permutation(data.columns)]
    for name in names[: rng.choice([0, 0, 3, 7])]:
        data[name] = pd.qcut(data[name], rng.integers(3, 5), labels=False).astype("category")
    if rng.random() < 0.3:
        data[names[-1]], data[names[-2]] = data[names[0]], data[names[-3]] - data[names[-4]]
    pairs = [sorted(rng.choice(terms, 2, replace=False)) for _ in range(rng.choice([0, 0, 5]))]
    return sl.Regression(data, y, needs={names[late]: names[early] for early, late in pairs})


def assert_equals_enumeration(problem, criterion, top, **settings):
    unbounded = replace(criterion, floor=None)
    found, expected = (
        sl.select(problem, "exhaustive", rule, top=top, **settings)
        for rule in (criterion, unbounded)
    )
    assert found.proven
    np.testing.assert_allclose(found.ranking["sse"], expected.ranking["sse"], rtol=1e-7)
    found, expected = (
        sl.best_subsets(problem, rule, **settings) for rule in (criterion, unbounded)
    )
    np.testing.assert_allclose(found["sse"], expected["sse"], rtol=1e-7)


@pytest.mark.parametrize("seed", range(30))
def test_deep_trees_equal_enumeration(route, seed):
    criterion = (sl.bic, sl.aic, sl.cp)[seed % 3]
    assert_equals_enumeration(hard_problem(seed), criterion, top=(1, 5)[seed % 2])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("seed", range(4))
@both_bounds
def test_work_that_changes_hands(monkeypatch, route, seed, threads):
    """Tiny slices and stacks, so that nodes are stolen, spilt and rebuilt all the time."""
    for name, value in {"SLICE": 5e3, "ALONE": 0.0, "STACK_BYTES": 0}.items():
        monkeypatch.setattr(workers if name == "ALONE" else kernel_worker, name, value)
    assert_equals_enumeration(hard_problem(seed), sl.aic, top=3, threads=threads)


def test_batches_of_enumeration_hold_every_model_once(monkeypatch):
    monkeypatch.setattr(enumeration, "STACK_ENTRIES", 200)
    case = random_case(4, terms=8, dependent=True)
    result = sl.select(problem_of(case), "exhaustive", lambda f: f.sse + f.p, top=999, max_size=5)
    expected = case.ranking(lambda f: f.sse + f.p, max_size=5)
    assert list(result.ranking["terms"]) == [terms for terms, _ in expected]


def test_small_models_among_many_terms_without_a_floor():
    x = np.random.default_rng(0).normal(size=(90, 70))
    problem = sl.Regression(x, x[:, 68] + x[:, 3] + np.random.default_rng(1).normal(size=90))
    assert_equals_enumeration(problem, sl.bic, top=4, max_size=2)


@pytest.mark.parametrize("noise", [0, 8, 14])
def test_filip(route, reference, noise):
    """Filip's powers alone, and among noise that is orthogonal to them and so cannot help."""
    data, subsets = reference("nist/filip").data, reference("nist/filip_subsets")["best_by_size"]
    x, y = data["x"].to_numpy()[:, None], data["y"].to_numpy()
    basis = np.polynomial.chebyshev.chebvander((x[:, 0] - x.mean()) / 3, 10)
    extra = np.random.default_rng(0).normal(size=(len(y), noise))
    extra = np.linalg.qr(np.column_stack([basis, y, extra]))[0][:, 12:]
    table = sl.best_subsets(
        sl.Regression(np.hstack([x ** np.arange(1, 11), extra]), y), max_size=10
    )
    assert list(table["terms"]) == [tuple(f"x{k - 1}" for k in s["powers"]) for s in subsets]
    np.testing.assert_allclose(table["sse"], [s["sse"] for s in subsets], rtol=1e-6)


def test_filip_among_noise_that_can_help(route, reference):
    data = reference("nist/filip").data
    noise = np.random.default_rng(0).normal(size=(len(data), 7))
    x = np.hstack([noise, data["x"].to_numpy()[:, None] ** np.arange(1, 11)])
    problem = sl.Regression(x, data["y"].to_numpy())
    found, expected = (sl.best_subsets(problem, rule) for rule in (None, lambda f: f.sse))
    assert list(found["terms"]) == list(expected["terms"])


@pytest.mark.parametrize("seed", range(6))
def test_order_units_and_reference_levels_change_nothing(route, seed):
    case, rng = random_case(seed, terms=12, n=60), np.random.default_rng(seed)
    changed = case.X[rng.permutation(case.X.columns)].copy()
    for name, column in changed.items():
        if column.dtype == "category":
            changed[name] = column.cat.reorder_categories(column.cat.categories[::-1])
        else:
            changed[name] = (column + 1e3) * 10.0 ** rng.integers(-12, 13)
    one, other = (
        sl.select(problem_of(c), "exhaustive", "aic", top=5)
        for c in (case, replace(case, X=changed))
    )
    assert list(map(set, one.ranking["terms"])) == list(map(set, other.ranking["terms"]))


def test_many_forced_terms(route):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(120, 75))
    case, forced = numbers(x, x[:, ::9].sum(axis=1) + rng.normal(size=120)), range(3, 72)
    forced = [f"t{j}" for j in forced]
    free = [name for name in case.X if name not in forced]
    fits = [case.fit([*forced, *some]) for k in range(7) for some in combinations(free, k)]
    result = sl.select(problem_of(case), "exhaustive", "aic", include=forced, top=5)
    assert list(result.ranking["terms"]) == [terms for terms, _ in case.order(fits, "aic")[:5]]


@pytest.mark.parametrize("settings", [{"max_size": 0}, {"include": ["t0", "t1", "t2"]}])
@uncompiled_too
def test_a_space_of_one_model(route, settings):
    x = np.random.default_rng(0).normal(size=(20, 4))
    assert_ranking(numbers(x[:, :3], x[:, 3]), "bic", top=3, **settings)
    assert_each_size(numbers(x[:, :3], x[:, 3]), **settings)


@uncompiled_too
def test_only_constant_columns(route):
    case = numbers(np.ones((10, 3)), np.arange(10.0))
    assert_ranking(case, "bic", top=5)


def test_all_routes_give_the_same_bits(take_route):
    x = np.random.default_rng(0).normal(size=(40, 15)).cumsum(axis=1)
    for problem in hard_problem(2), sl.Regression(x[:, 1:], x[:, 0]):
        tables = []
        for name in ("numpy", "kernel", "cuts", "lockstep", "interpreted"):
            take_route(name)
            tables.append(sl.best_subsets(problem, top=2))
        assert all(table.equals(tables[0]) for table in tables)


@pytest.mark.parametrize("first", ["lockstep", "interpreted"])
@pytest.mark.parametrize("questions", [1, 2, 5, 9])
def test_machine_code_takes_over_at_any_moment(monkeypatch, take_route, first, questions):
    x = np.random.default_rng(questions).normal(size=(40, 17)).cumsum(axis=1)
    take_route(first)
    answers = cycle([False] * questions + [True])
    monkeypatch.setattr(KernelLoader, "try_load", lambda *_: next(answers))
    assert_equals_enumeration(sl.Regression(x[:, 1:], x[:, 0]), sl.aic, top=3, include="x9")


@pytest.mark.parametrize("seed", range(40))
@uncompiled_too
def test_one_winner_among_plain_columns(route, seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 14)) + rng.normal(size=(40, 3)) @ rng.normal(size=(3, 14)) * (seed % 5)
    problem = sl.Regression(
        x, x @ (rng.normal(size=14) * (rng.random(14) < 0.5)) + rng.normal(size=40)
    )
    settings = {"include": [f"x{j}" for j in range(0, seed % 13, 2)], "max_size": 6 + seed % 9}
    found, expected = (
        sl.select(problem, "exhaustive", rule, **settings) for rule in (sl.aic, sl.aic.score)
    )
    assert found.terms == expected.terms


@pytest.mark.parametrize("seed", [450, 1046, 1166, 3982, 4126])
def test_wide_binary_data(route, seed):
    """Rich in ties, perfect fits and dependent subsets."""
    rng = np.random.default_rng(seed)
    x = rng.integers(2, size=(int(rng.integers(10, 26)), 20)).astype(float)
    problem = sl.Regression(x, x[:, :3].sum(axis=1) + rng.integers(2, size=len(x)) * (seed % 8 > 3))
    size = int(rng.integers(2, 6))
    found, expected = (
        sl.select(problem, "exhaustive", rule, max_size=size) for rule in (sl.bic, sl.bic.score)
    )
    assert found.terms == expected.terms


@pytest.mark.parametrize("seed", range(8))
def test_fits_that_are_nearly_lost_in_rounding(route, seed):
    """Huge coefficients on near-twins, and little noise: the bounds cannot tell models apart."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(60, 12))
    x[:, 1::3] = x[:, ::3] + x[:, 1::3] * 10 ** rng.uniform(-10, -8, 4)
    gap = x[:, 1] - x[:, 0]
    problem = sl.Regression(x, x[:, 2] + gap / gap.std() + 1e-5 * rng.normal(size=60))
    masks = enumeration.masks_of(np.arange(2**12), 12)
    sse, size = problem.measure(masks)
    table = sl.best_subsets(problem)
    np.testing.assert_allclose(
        table["sse"], [sse[size == p].min() for p in table.index], atol=2 * problem.perfect_loss
    )


def spectra(seed, terms):
    """Smooth curves at neighbouring points, so collinear that H has to be cushioned."""
    rng = np.random.default_rng(seed)
    bands = np.exp(-(np.subtract.outer(np.linspace(0, 1, 20), np.linspace(0, 1, terms)) ** 2))
    x = rng.normal(size=(60, 20)) @ bands + 10 ** rng.uniform(-5, -4) * rng.normal(size=(60, terms))
    y = np.diff(x, 1 + seed % 4, axis=1)[:, ::3].sum(axis=1)
    return sl.Regression(x, y / y.std() + rng.normal(size=60) * 10 ** rng.uniform(-3, 0))


def wide_factors(seed, terms):
    """Factors with a rare reference level, which resemble each other and the numbers."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(200, terms)) + rng.normal(size=(200, 1))
    data = pd.DataFrame(x).add_prefix("t")
    for name in data.columns[: terms // 2]:
        edges = np.append(0, np.linspace(0.02, 1, rng.integers(2, 8)))
        data[name] = pd.qcut(data[name], edges, labels=False).astype("category")
    return sl.Regression(data, x @ rng.normal(size=terms) / 3 + rng.normal(size=200))


def test_the_interpreter_copes_with_more_columns_than_an_integer_has_bits(take_route):
    problem, results = wide_factors(0, terms=34), []
    for name in ("kernel", "interpreted"):
        take_route(name)
        results.append(sl.select(problem, "exhaustive", "bic", max_size=6))
    assert problem.candidates > 64 and results[0].terms == results[1].terms


def chain(seed, terms):
    """Weak effects of columns that resemble their neighbours, out of order. Cuts bite here."""
    rng = np.random.default_rng(seed)
    covariance = (0.7, 0.9, 0.99)[seed % 3] ** np.abs(np.subtract.outer(*[np.arange(terms)] * 2))
    x = rng.multivariate_normal(np.zeros(terms), covariance, 300, method="cholesky")
    return sl.Regression(rng.permutation(x, axis=1), x.mean(axis=1) + rng.normal(size=300))


@pytest.mark.parametrize("seed", range(6))
def test_cuts_change_no_answer_of_a_long_search(take_route, monkeypatch, seed):
    problem, settings = chain(seed, terms=45), {"top": 4, "max_size": (None, 5)[seed % 2]}
    take_route("cuts")
    found = sl.select(problem, "exhaustive", "aic", **settings)
    monkeypatch.setattr(kernel_worker, "LONG", np.inf)
    assert found.ranking.equals(sl.select(problem, "exhaustive", "aic", **settings).ranking)


def test_cuts_shrink_the_tree_of_correlated_columns(take_route):
    problem, nodes = chain(1, terms=70), {}
    score = sl.select(problem, "exhaustive", "aic").score
    for name in ("kernel", "cuts"):
        take_route(name)
        cutoffs = Cutoffs(prepare(problem, "aic"))
        limit = cutoffs.limits(score, np.arange(71))
        worker = kernel_worker.KernelWorker(kernel_worker.job_of(cutoffs, limit), cutoffs)
        worker.take(workers.Task(np.zeros(70, np.int8), np.zeros(71), 1.0))
        nodes[name] = len([worker.work(budget=1.0) for _ in iter(worker.__len__, 0)])
    assert nodes["cuts"] < nodes["kernel"] / 3


HARD = [(hard_problem, seed) for seed in range(24)]
HARD += [(make, seed) for make in (spectra, wide_factors, chain) for seed in range(8)]


@pytest.mark.parametrize(("make", "seed"), HARD)
@both_bounds
def test_every_model_under_fixed_limits_is_found(route, make, seed):
    """Columns are also dropped and kept without a branch, which no floor shows."""
    problem = make(seed, terms=12)
    cutoffs = Cutoffs(prepare(problem, "aic", top=2))
    masks = enumeration.masks_of(np.arange(2**12), 12)
    masks = masks[cutoffs.score.space.eligible(masks)]
    sse, size = problem.measure(masks)
    share, plain = sse / problem.null_loss, size == masks @ problem.widths
    for count in (1, 5, 40):
        aim = np.sort(cutoffs.floors(share, size)[plain])[count]
        limit = cutoffs.limits(aim, np.arange(len(cutoffs.limit)))
        worker = kernel_worker.KernelWorker(kernel_worker.job_of(cutoffs, limit), cutoffs)
        worker.take(workers.Task(np.zeros(12, np.int8), np.zeros(len(limit)), 1.0, root=True))
        found = set()
        while len(worker):
            found |= set(map(bytes, worker.work().found.masks))
        assert set(map(bytes, masks[plain & (share <= limit[size])])) <= found


@pytest.mark.parametrize(("make", "seed"), HARD[::2])
@both_bounds
def test_rising_aims_give_true_bounds_and_end_in_the_answer(route, make, seed):
    problem = make(seed, terms=12)
    best = sl.select(problem, "exhaustive", replace(sl.aic, floor=None), top=3)
    for effort in (0.001, 0.002, 0.004, 0.008, 99):
        cutoffs = Cutoffs(score := prepare(problem, "aic", top=3, effort=effort))
        job = partial(kernel_worker.job_of, cutoffs)
        tree = workers.Tree(
            cutoffs, lambda x, j=job, c=cutoffs: kernel_worker.KernelWorker(j(x), c)
        )
        tree.ready(worker := tree.workers[0])
        tree.collect(worker, worker.work())
        floor = workers.sharpen(tree)
        cutoffs.record()
        score.conclude(None if floor is None else cutoffs.least_score(floor))
        assert score.proof.bound <= best.score + 1e-9 * abs(best.score)
    assert score.proof.proven and problem.names(score.best()[0].mask) == best.terms


@pytest.mark.parametrize(("make", "seed"), HARD)
@both_bounds
def test_no_floor_is_above_a_model_that_it_covers(route, make, seed):
    """A slightly wrong bound seldom changes a winner, so step the kernel and check every node."""
    problem = make(seed, terms=12)
    score = prepare(problem, "aic", top=30, each_size=seed % 2 == 0 and kernel_worker.LONG > 0)

    masks = enumeration.masks_of(np.arange(2**12), 12)
    masks = masks[score.space.eligible(masks)]
    sse, size = problem.measure(masks)
    codes, checked, cut = masks @ 2 ** np.arange(12), 0, 0
    cutoffs = Cutoffs(score)
    if not kernel_worker.LONG:  # Cuts take their price from the limits, so the root needs some
        cutoffs.add(Models(masks, size, *[sse / problem.null_loss] * 2).take(slice(None, None, 3)))
    job = partial(kernel_worker.job_of, cutoffs)
    tree = workers.Tree(cutoffs, lambda limit: kernel_worker.KernelWorker(job(limit), cutoffs))
    (worker,) = tree.workers
    while tree.ready(worker) and checked < 300:
        tree.collect(worker, worker.work(budget=1.0))
        if len(worker):
            i = (worker.cursor["top"] - 1) % worker.ring
            state, at = worker.stack.state[i], worker.stack.at[i]
            inside = codes & enumeration.code_of(state != 0) == enumeration.code_of(state > 0)
            inside &= (size > at["rank"]) & (size >= at["low"]) & (size <= at["high"])
            floors = worker.stack.floor[i, size[inside]] * problem.null_loss
            assert (floors <= sse[inside] * (1 + 1e-9)).all()
            checked, cut = checked + inside.any(), cut + (at["price"] > 0)
    assert checked > 10 and (cut > 10 or make is not chain or kernel_worker.LONG)


@pytest.mark.parametrize("make", [chain, spectra])
@pytest.mark.parametrize("seed", range(6))
def test_any_cuts_give_true_floors(make, seed):
    """The cuts that were aimed, and then worse and worse ones, at the root and at every size."""
    problem, rng = make(seed, terms=9), np.random.default_rng(seed)
    best = sl.best_subsets(problem, lambda f: f.sse)["sse"].to_numpy() / problem.null_loss
    job, node, spare, scratch = root_of(problem.factor.r)
    slope = max(best[1] / 50, 50 * sum(squared_error(node, j) for j in range(9)))
    node.at[0].low, job.limit[:] = 1, 1 + slope * np.arange(10)[::-1]
    cuts = np.empty(9, CUT).view(np.recarray)
    assert find_cuts(job, node, cuts, spare.side, scratch)
    for noise in (0, 0.01, 0.1, 0.3, 1, 3):
        for field in ("t", "share", "own", "d"):
            cuts[field] *= np.exp(noise * rng.normal(size=cuts[field].shape))
        strong_bound(job, take_cuts(node, cuts, spare, scratch), 6, scratch)
        assert (node.floor <= best * (1 + 1e-9)).all()
    assert make is spectra or node.floor[1] > best[-1]


@pytest.mark.parametrize("seed", range(6))
def test_cuts_raise_no_cost_and_leave_that_of_dropping_everything(seed):
    problem = chain(seed, terms=8)
    job, node, spare, scratch = root_of(problem.factor.r)
    node.at[0].low, job.limit[:] = 1, 1 - np.arange(9) / 50
    cuts = np.empty(8, CUT).view(np.recarray)
    assert find_cuts(job, node, cuts, spare.side, scratch)
    view, at = take_cuts(node, cuts, spare, scratch), node.at[0]
    masks = enumeration.masks_of(np.arange(2**8 - 1), 8)
    slack = problem.measure(masks)[0] / problem.null_loss - at.full - at.offset
    for i, gone in enumerate(map(np.flatnonzero, ~masks)):
        b, h = view.side[B, gone], view.h[np.ix_(gone, gone)]
        slack[i] -= b @ np.linalg.solve(h, b) + view.side[FEE, gone].sum()
    assert at.offset < -1e-3 and slack.min() > 0 and slack[0] < 1e-9


@pytest.mark.parametrize("seed", range(12))
def test_wandering_keeps_to_the_rules_and_never_shuts_out_the_best(seed):
    case = random_case(seed, terms=8, dependent=seed % 2)
    problem, settings = problem_of(case), settings_of(case, seed)
    cutoffs = Cutoffs(score := prepare(problem, "aic", top=1 + seed % 3, **settings))
    masks = score.space.forced[None]
    loss, size = problem.measure(masks)
    cutoffs.add(Models(masks, size, *[loss / problem.null_loss] * 2))
    wander(cutoffs, 0.02, np.random.default_rng(seed))
    assert not any(map(score.space.fault, cutoffs.pool.masks))
    for terms, _ in case.ranking("aic", **settings)[: score.top]:
        loss, size = problem.measure(problem.mask(terms)[None])
        assert loss / problem.null_loss <= cutoffs.limit[size]


def test_rankings_and_best_of_each_size_agree_with_r(each_reference):
    problem = each_reference.problem
    pairs = [
        (sl.best_subsets(problem), each_reference["best_by_k"] or each_reference["best_by_size"])
    ]
    for name in ("bic", "aic"):
        if theirs := each_reference[f"top_{name}"]:
            pairs.append((sl.select(problem, "exhaustive", name, top=len(theirs)).ranking, theirs))
    for ours, theirs in pairs:
        assert [list(terms) for terms in ours["terms"]] == [model["terms"] for model in theirs]
        np.testing.assert_allclose(ours["sse"], [model["sse"] for model in theirs], rtol=1e-8)
