"""Brute force from the rows with `lstsq`, sharing no code with the package."""

import math
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd


def log_fit(f):
    return f.n * math.log(f.sse / f.n)


CRITERIA = {
    "bic": lambda f: log_fit(f) + f.p * math.log(f.n),
    "aic": lambda f: log_fit(f) + 2 * f.p,
    "aicc": lambda f: (
        log_fit(f) + 2 * (f.k + 1) * f.n / (f.n - f.k - 2) - 4 if f.n > f.k + 2 else math.inf
    ),
    "hq": lambda f: log_fit(f) + 2 * f.p * math.log(math.log(f.n)),
    "ebic": lambda f: CRITERIA["bic"](f) + 2 * math.log(math.comb(f.case.width, f.p)),
    "cp": lambda f: f.sse / f.case.variance - f.n + 2 * f.k,
    "adj_r2": lambda f: f.sse / (f.n - f.k),
    "sp": lambda f: f.sse / (f.n - f.k) / (f.n - f.k - 1) if f.n > f.k + 1 else math.inf,
    "pc": lambda f: f.sse * (f.n + f.k) / (f.n - f.k),
}


@dataclass
class Fit:
    case: Case
    terms: tuple
    sse: float
    p: int
    n: int
    k: int


@dataclass
class Case:
    """Clean data: every column of `X` is a term, and categorical ones are factors."""

    X: pd.DataFrame
    y: np.ndarray
    weights: np.ndarray | None = None
    needs: dict = field(default_factory=dict)

    def __post_init__(self):
        self.blocks = {
            name: pd.get_dummies(self.X[[name]], drop_first=True).to_numpy(float) for name in self.X
        }
        self.width = sum(block.shape[1] for block in self.blocks.values())
        self.fits = {}

    def design(self, terms):
        return np.hstack([np.ones((len(self.y), 1)), *(self.blocks[term] for term in terms)])

    def fit(self, terms):
        terms = tuple(term for term in self.X if term in terms)
        if terms not in self.fits:
            root = np.ones(len(self.y)) if self.weights is None else np.sqrt(self.weights)
            x, y = self.design(terms) * root[:, None], np.asarray(self.y) * root
            b, _, rank, _ = np.linalg.lstsq(x, y, rcond=1e-10)
            sse = max(np.sum((y - x @ b) ** 2), 1e-20 * (y @ y))
            self.fits[terms] = Fit(self, terms, sse, rank - 1, len(y), rank)
        return self.fits[terms]

    @property
    def variance(self):
        full = self.fit(self.X)
        return full.sse / (full.n - full.k)

    def eligible(self, include=(), max_size=None):
        """The fit of every eligible model."""
        for size in range(self.X.shape[1] + 1):
            for terms in combinations(self.X, size):
                needed = {*include, *(other for t in terms for other in self.needs.get(t, ()))}
                if needed <= set(terms) and (max_size is None or self.fit(terms).p <= max_size):
                    yield self.fit(terms)

    def order(self, fits, criterion):
        """(terms, score) pairs, best first; ties go to rank, columns, then term order."""
        score = CRITERIA[criterion] if isinstance(criterion, str) else criterion
        left = sorted(((score(fit), fit) for fit in fits), key=lambda pair: pair[0])
        left, names, ranking = [pair for pair in left if pair[0] < math.inf], list(self.X), []
        while left:
            tied = [pair for pair in left if math.isclose(pair[0], left[0][0], rel_tol=1e-10)]
            left = left[len(tied) :]
            tied.sort(
                key=lambda pair: (
                    pair[1].p,
                    sum(self.blocks[term].shape[1] for term in pair[1].terms),
                    [names.index(term) for term in pair[1].terms],
                )
            )
            ranking += [(fit.terms, value) for value, fit in tied]
        return ranking

    def ranking(self, criterion, include=(), max_size=None):
        return self.order(self.eligible(include, max_size), criterion)

    def greedy(self, search, criterion, include=(), max_size=None):
        """The models on a greedy search's path."""
        fits = list(self.eligible(include, max_size))
        allowed = {
            "forward": {(0, 1)},
            "backward": {(1, 0)},
            "stepwise": {(0, 1), (1, 0)},
            "exchange": {(0, 1), (1, 0), (1, 1)},
        }[search] | {(0, 0)}
        path = [fits[-1 if search == "backward" else 0].terms]
        while True:
            here = set(path[-1])
            near = [f for f in fits if (len(here - {*f.terms}), len({*f.terms} - here)) in allowed]
            best = self.order(near, criterion)[0][0]
            if best == path[-1]:
                return path
            path.append(best)


def random_case(seed, terms=7, n=40, dependent=False):
    """Correlated columns and, by chance, factors, weights and rules; copies too if `dependent`."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, terms)) + rng.uniform(0, 2) * rng.normal(size=(n, 1))
    y = x @ (rng.normal(size=terms) * (rng.random(terms) < 0.5)) + rng.normal(size=n)
    X = pd.DataFrame(x, columns=[f"t{j}" for j in range(terms)])
    names = [str(name) for name in rng.permutation(X.columns)]
    for name in names[: rng.integers(3)]:
        levels = int(rng.integers(2, 5))
        X[name] = pd.qcut(X[name], levels, labels=list("abcd")[:levels]).cat.as_unordered()
    if dependent:
        X[names[-1]] = -2 * X[names[-2]]
        if rng.random() < 0.5:
            X[names[-3]] = X[names[-2]] + X[names[-4]]
    weights = rng.uniform(0.2, 3, n) if rng.random() < 0.5 else None
    pairs = [sorted(rng.choice(terms, 2, replace=False)) for _ in range(rng.integers(3))]
    return Case(X, y, weights, {names[late]: [names[early]] for early, late in pairs})
