"""The held-out rows that every score omits, by pseudo-inverses. Shares no code with the package."""

import numpy as np


def find_non_estimable(x, pairs):
    """The set of (fold, row) whose row of `x` is outside the span of the fold's training rows."""
    found = set()
    for fold, (train, test) in enumerate(pairs):
        outside = x[test] - x[test] @ np.linalg.pinv(x[train], rcond=1e-10) @ x[train]
        found |= {(fold, row) for row in test[np.abs(outside).max(axis=1) > 1e-7]}
    return found


def find_scored_pairs(case, pairs):
    """`pairs` without the unscored test rows."""
    limit = sum(len(test) for _, test in pairs) / 2

    def find_joint(terms):
        x = case.design(terms)
        if np.linalg.matrix_rank(x) > min(len(train) for train, _ in pairs):
            return None
        rows = find_non_estimable(x, pairs)
        return rows if len(rows) <= limit else None

    def close_under_needs(term):
        return {term}.union(*map(close_under_needs, case.needs.get(term, ())))

    unscored = find_joint(case.X)
    if unscored is None:
        by_term = {t: find_non_estimable(case.design(close_under_needs(t)), pairs) for t in case.X}
        costs = {t: len(rows) / case.blocks[t].shape[1] for t, rows in by_term.items()}
        affordable = [t for t in case.X if len(by_term[t]) <= limit]
        unions = (
            set().union(*(by_term[t] for t in affordable if costs[t] <= max_cost))
            for max_cost in [0, *costs.values()]
        )
        unscored = max((rows for rows in unions if len(rows) <= limit), key=len)
        unscored = find_joint([t for t in case.X if by_term[t] <= unscored]) or unscored
    return [
        (train, test[[(fold, row) not in unscored for row in test]])
        for fold, (train, test) in enumerate(pairs)
    ]


def cache_by_case(function):
    """Cache a function of a `Case`, which is not hashable."""
    results = {}

    def get_result(case):
        if id(case) not in results:
            results[id(case)] = case, function(case)  # The reference keeps the id from being reused
        return results[id(case)][1]

    return get_result
