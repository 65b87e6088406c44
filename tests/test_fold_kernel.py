"""The kernel for cross-validation, plain and compiled, and its floors, against brute force."""

from itertools import product

import numpy as np
import pytest
from test_crossval import KINDS, assert_ranking, criteria, problem_of, varied_case

import selectlit as sl
from selectlit.engine.base.compiling import KernelLoader
from selectlit.engine.exact import workers
from selectlit.engine.exact.workers import Task
from selectlit.engine.results.select import prepare
from selectlit.engine.validation import exact_search, fold_kernel, fold_loops, fold_worker

FLOORED = [kind for kind in KINDS if kind != "rolling"]
KERNELS = {"plain": fold_kernel.explore, "compiled": fold_loops.run}


def worker_of(score, boldness=1.0, limit=1e300, kernel="compiled"):
    """A worker that holds the whole tree."""
    loss, sizes = score.criterion.score.loss(score.problem, score.memo), score.space.max_size + 1
    job = fold_worker.job_of(score, loss)._replace(boldness=boldness)
    levels, limit = fold_worker.levels_of(score, loss), np.full(sizes, limit)
    worker = fold_worker.FoldWorker(job, levels, limit, KERNELS[kernel])
    worker.take(Task(score.space.forced.astype(np.int8), np.zeros(sizes), 1.0))
    return worker


@pytest.fixture(autouse=True, scope="module")
def loaded():
    worker_of(prepare(sl.Regression(sl.datasets.simulate(n=30, p=3), "y"), "press")).work()


@pytest.fixture
def by_kernel(monkeypatch):
    """The sure search must find every winner itself, in compiled slices that threads share out."""
    runs, run = [], fold_loops.run
    monkeypatch.setattr(exact_search, "select_kernel", lambda *_: runs.append(1) or run)
    monkeypatch.setattr(exact_search, "head_start", lambda score: None)
    monkeypatch.setattr(exact_search, "INTERPRETER_SECONDS", 0.0)
    monkeypatch.setattr(exact_search, "BOLDNESS", ())
    monkeypatch.setattr(fold_worker, "SLICE", 5e4)
    monkeypatch.setattr(workers, "ALONE", 0.0)
    yield
    assert runs


def awkward(seed, n):
    """Nine columns with heavy tails and products; by turns dependent, collinear and weighted."""
    rng = np.random.default_rng(seed)
    x = rng.standard_t(4, (n, 9)) + rng.normal(size=(n, 1)) * (seed % 3)
    x[:, 7], x[:, 8] = x[:, 0] * x[:, 1], x[:, 2] ** 2
    y = x[:, :3] @ rng.normal(0, 2 / n**0.5, 3) + rng.standard_t(5, n)
    if seed % 4:
        x[:, 6] = x[:, 4] - x[:, 5] + [0, 1e-5, 1e-2][seed % 4 - 1] * rng.normal(size=n)
    return sl.Regression(x, y, weights=rng.uniform(0.2, 3, n) if seed % 2 else None)


def all_models(score):
    """The eligible models that have a score, their sizes, and their scores as shares."""
    every = np.array(list(product([False, True], repeat=len(score.space.terms))))
    scored = score.many(every[score.space.eligible(every)])
    scored = scored.take(np.isfinite(scored.scores))
    return scored.batch.masks, scored.p, scored.scores / score.problem.null_loss


def walk(score, rel=1e-8, **options):
    """Check each node of the whole tree, and yield how far below the truth its floors are."""
    (every, sizes, shares), worker = all_models(score), worker_of(score, **options)
    place = {bytes(mask): i for i, mask in enumerate(every)}
    unmet = (every != score.space.forced).any(axis=1)
    while len(worker):
        top = worker.cursor[fold_kernel.TOP] - 1
        state, floor = worker.stack.state[top], worker.stack.floor[top]
        inside = unmet & every[:, state == 1].all(axis=1) & ~every[:, state == -1].any(axis=1)
        gaps = shares[inside] - floor[sizes[inside]]
        assert (gaps >= -1e-11).all()
        yield gaps.min(initial=np.inf)
        found = worker.work(budget=1.0).found
        for i, share in zip(map(place.get, map(bytes, found.masks)), found.low):
            assert unmet[i] and share == pytest.approx(shares[i], rel=rel)
            unmet[i] = False
    assert not unmet.any()  # Every model was met, once


@pytest.mark.parametrize(
    ("kind", "seed"),
    [*product(["press", "labels"], range(8)), *product([*FLOORED[3:], "sssr"], (1, 4, 7))],
)
def test_every_floor_of_every_node_is_true(kind, seed):
    n, kernel = (40, 600)[seed // 4], "plain" if seed == 1 else "compiled"
    closest = min(walk(prepare(awkward(seed, n), criteria(kind, n)[0], top=2), kernel=kernel))
    if n == 600 and kind in ("press", "sssr", "labels", "repeated"):
        assert closest < 0.01  # These floors are so close that a wrong one has nowhere to hide


@pytest.mark.parametrize("kind", FLOORED)
@pytest.mark.parametrize("seed", range(3))
def test_floors_are_true_with_rows_of_high_leverage(kind, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_cauchy((60, 8)) ** (1 + seed) + rng.normal(size=(60, 1))
    problem = sl.Regression(x, np.arcsinh(x[:, 0] + x[:, 1]) + rng.normal(size=60))
    score = prepare(problem, criteria(kind, 60)[0], top=2)
    assert list(walk(score, rel=1e-6))  # A leverage of 1 - 1e-8 leaves a score only eight digits


@pytest.mark.parametrize("kind", FLOORED)
def test_the_first_floors_are_within_a_hair_of_the_scores(kind):
    problem = sl.Regression(sl.datasets.simulate(n=600, p=7, correlation=0.4), "y")
    for forced in ([], ["x0"], ["x0", "x1", "x2", "x5"]):
        score = prepare(problem, criteria(kind, 600)[0], include=forced)
        (_, sizes, shares), worker = all_models(score), worker_of(score, kernel="plain")
        worker.work(budget=1.0)
        assert 0.9 < worker.give().floor.min() / shares[sizes > len(forced)].min() <= 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(6))
def test_terms_decided_without_a_branch_lose_no_contender(kind, seed, monkeypatch):
    """Under tight limits, and by turns with too few levels for the depth of the tree."""
    monkeypatch.setattr(fold_worker, "ALL_LEVELS", 2**25 * (seed % 2))
    problem, n = (problem_of(varied_case(seed)), 40) if seed < 3 else (awkward(seed, 300), 300)
    score = prepare(problem, criteria(kind, n)[0], top=2)
    every, _, shares = all_models(score)
    for limit in np.sort(shares)[[0, 3, len(shares) // 4]] * (1 + 1e-7):
        worker, met = worker_of(score, limit=limit), {bytes(score.space.forced)}
        while len(worker):
            met |= set(map(bytes, worker.work().found.masks))
        assert met >= set(map(bytes, every[shares <= limit]))


@pytest.mark.parametrize("kind", KINDS)
def test_both_kernels_take_the_same_steps(kind):
    score = prepare(awkward(4, 200), criteria(kind, 200)[0])
    limit = np.sort(all_models(score)[2])[:4].mean()
    plain, compiled = (worker_of(score, limit=limit, kernel=kernel) for kernel in KERNELS)
    while len(plain) or len(compiled):
        for worker in (plain, compiled):
            worker.work(budget=1.0)
        assert len(plain) == len(compiled)
        ours, theirs = (worker.stack.floor[: len(plain)] for worker in (plain, compiled))
        np.testing.assert_allclose(ours, theirs, rtol=1e-8)


@pytest.mark.parametrize("kind", ["press", "labels"])
def test_exaggerated_charges_are_caught(kind):
    with pytest.raises(AssertionError):
        list(walk(prepare(awkward(4, 600), criteria(kind, 600)[0], top=2), boldness=1.7))


@pytest.mark.parametrize("seed", range(18))
def test_floors_are_true_with_factors_and_rules(seed):
    rule, problem = criteria(FLOORED[seed % 9], 40)[0], problem_of(varied_case(seed))
    assert list(walk(prepare(problem, rule, top=2, include=["t3"] * (seed % 5 == 0))))


@pytest.mark.parametrize("rule", [sl.press, sl.kfold(5)])
def test_floors_are_true_with_absorbed_effects(rule):
    frame = sl.datasets.simulate(n=120, p=7, correlation=0.6).assign(g=np.arange(120) % 6)
    assert list(walk(prepare(sl.Regression(frame, "y", absorb="g"), rule, top=2)))


@pytest.mark.parametrize("rule", [sl.press, sl.kfold(10)])
def test_charges_close_much_of_the_gap(rule):
    problem = sl.Regression(sl.datasets.simulate(n=2000, p=12, coef=(0,)), "y")
    worker = worker_of(prepare(problem, rule))
    worker.work(budget=1.0)
    best = sl.select(problem, "exhaustive", rule).score
    floor = worker.give().floor.min() * problem.null_loss
    assert 0.6 < (floor - problem.least_loss) / (best - problem.least_loss) <= 1


@pytest.mark.parametrize("seed", range(18))
def test_search_equals_brute_force(seed, by_kernel):
    case, (rule, oracle) = varied_case(seed), criteria(FLOORED[seed % 9], 40)
    limits = {"include": ["t3"] * (seed % 7 == 0), "max_size": 3 if seed % 7 == 1 else None}
    problem, expected = problem_of(case), case.ranking(oracle, **limits)
    for top in (1, 6):
        result = sl.select(problem, "exhaustive", rule, top=top, threads=1 + seed % 3, **limits)
        assert_ranking(result.ranking, expected[:top])
        assert result.proven
    sizes = sorted({case.fit(terms).p for terms, _ in expected})
    each = [pair for p in sizes for pair in [e for e in expected if case.fit(e[0]).p == p][:2]]
    assert_ranking(sl.best_subsets(problem, rule, top=2, **limits), each)


@pytest.mark.parametrize("seed", range(4))
def test_one_standard_error(seed, by_kernel):
    problem = sl.Regression(sl.datasets.simulate(n=200, p=12, correlation=0.7, seed=seed), "y")
    score = prepare(problem, rule := sl.kfold(5, repeats=1 + seed % 2, one_se=True))
    every, sizes, shares = all_models(score)
    margin = score.criterion.margin(score.fits_of(score.entry(every[shares.argmin()])))[0]
    beyond = shares > shares.min() + margin / problem.null_loss
    expected = problem.names(every[np.lexsort([shares, sizes, beyond])[0]])
    assert sl.select(problem, "exhaustive", rule).terms == expected


@pytest.mark.parametrize("rule", [sl.press, sl.kfold(5)])
def test_copies_of_rows(rule, by_kernel):
    problem, drawn = awkward(0, 80), np.random.default_rng(0).integers(80, size=80)
    score = prepare(problem.take(drawn), rule, top=2)
    assert list(walk(score))
    found = sl.select(score.problem, "exhaustive", rule)
    assert found.score == pytest.approx(score.leaders(1)[0].score)


@pytest.mark.parametrize("rule", [sl.press, sl.kfold(5)])
def test_perfect_fit(rule, by_kernel):
    x = np.random.default_rng(0).normal(size=(60, 25))
    result = sl.select(sl.Regression(x, x[:, 3] - x[:, 20]), "exhaustive", rule)
    assert result.terms == ("x3", "x20") and result.proven


@pytest.mark.parametrize("rule", [sl.press, sl.kfold(10)])
def test_a_search_cut_short_is_repeatable_and_its_bound_true(rule, by_kernel, monkeypatch):
    monkeypatch.setattr(exact_search, "BOLDNESS", (3.0,))
    problem = sl.Regression(sl.datasets.simulate(n=200, p=26, correlation=0.8, coef=(0,)), "y")
    best, proofs = sl.select(problem, "exhaustive", rule).score, []
    for limit in [{"effort": effort} for effort in (0.004, 0.004, 0.02, 0.1, 99)]:
        score = prepare(problem, rule, **limit)
        score.entry(score.space.forced)
        score.criterion.solver(score)
        proofs.append(score.proof)
    assert proofs[0] == proofs[1] and not proofs[0].proven and proofs[-1].proven
    assert all(proof.bound <= best for proof in proofs)
    assert all(proof.bound == best for proof in proofs if proof.proven)
    assert sl.select(problem, "exhaustive", rule, time_limit=600).score == best


def test_the_interpreter_carries_on_while_the_kernel_compiles(monkeypatch):
    problem, asked = awkward(0, 100), []
    monkeypatch.setattr(exact_search, "INTERPRETER_SECONDS", 0.0)
    monkeypatch.setattr(KernelLoader, "try_load", lambda *_: asked.append(1))
    monkeypatch.setattr(KernelLoader, "__call__", None)
    result = sl.select(problem, "exhaustive", "press")
    every = np.array(list(product([False, True], repeat=9)))
    assert result.score == pytest.approx(prepare(problem, "press").many(every).scores.min())
    assert asked and result.proven
