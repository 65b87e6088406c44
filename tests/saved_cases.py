"""Results with every feature that a file can hold.

`python tests/saved_cases.py` adds a file to tests/data/saved_v1 for each case that has none, with
what the result itself answered. A file that is there is never written again.
"""

import datetime as dt
import json
import warnings
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

import selectlit as sl

KEPT = Path(__file__).parent / "data" / "saved_v1"
LIMITS, KNOTS = {"low": 0.25, "unused": 123456.789}, np.array([-0.3, 0.4])


def squash(x, by=1):
    return np.tanh(x / by)


FUNCTIONS = {"squash": squash}


def frame(n=120, start=0):
    """Rows that are the same on every machine: they use no random generator."""
    i = np.arange(start, start + n)

    def wave(k):
        return ((i * i * (37 + 6 * k) + i * 101 * k) % 1009) / 504.5 - 1

    def pick(levels, k):
        return [levels[j] for j in ((wave(k) + 1) / 2 * len(levels)).astype(int)]

    days = pd.to_datetime(["2024-01-05 00:00", "2024-06-01 23:30", "2024-10-27 12:00"])
    data = pd.DataFrame({name: wave(k) for k, name in enumerate("abcde", 1)})
    data = data.assign(
        g=pick(["north", "süd", 'we"st'], 6),
        h=pick(["p", "q"], 7),
        k=pick([10, 2, 33], 8),
        flag=wave(9) > 0,
        grade=pd.Categorical(pick(["lo", "mid", "hi"], 10), ["lo", "mid", "hi"], ordered=True),
        day=pick(days, 11),
        zoned=pick(days.tz_localize("America/New_York"), 12),
        fixed=pick(days.tz_localize(dt.timezone(dt.timedelta(hours=5.5))), 13),
        date=pick(days.date, 14),
        quarter=pick(days.to_period("Q"), 15),
        wait=pick(days - days[0], 16),
        band=pd.cut(wave(17), [-np.inf, -0.2, 0.3, np.inf]),
        price=pd.Categorical(pick([Decimal("1.10"), Decimal("2.5")], 18)),
        pair=pd.Categorical(pick([b"x", b"y"], 19)),
        clock=pick([dt.time(9), dt.time(17, 30)], 20),
        half=pick([0.5, 1.5, 2.0], 21),
        exposure=2 + wave(22),
        firm=pick([f"firm {j}" for j in "ABCDEFGH"], 25),
        year=pick([2020, 2021, 2022], 26),
    )
    signal = 2 * data.a - data.b + (data.g == "süd")
    return data.assign(
        y=signal + wave(23) + (data.firm < "firm D"),
        yes=np.where(signal + 3 * wave(24) > 0, "yes", "no"),
        count=np.floor(np.exp(signal / 2 + wave(24)) * data.exposure),
        twin=data.a + data.b,
        rare=(data.g == "north") | (wave(24) > 0),
        **{"odd name": wave(27)},
    ).set_axis([f"patient-{j}" for j in i])


DATA = frame()


def new_rows():
    """Other rows, among them a gap, unseen levels, a value out of range and a broken dependence."""
    rows = frame(12, 500)
    rows.loc["patient-501", "a"] = np.nan
    rows.loc[["patient-502", "patient-503"], "g"] = "east"
    rows.loc["patient-503", "h"] = "r"
    rows.loc["patient-504", "b"] = 4.0
    rows.loc["patient-506", "twin"] = 0.0
    rows.loc["patient-505", "firm"] = "firm Z"
    return rows


def problem(formula, **settings):
    return sl.Regression.from_formula(formula, DATA, **settings)


def whole(problem):
    return sl.select(problem, "forward", "bic", include=problem.terms)


def lags():
    series = DATA[["y", "a"]].set_axis(pd.date_range("2020-01-01", periods=len(DATA)))
    return sl.select(sl.lagged(series, "y", lags=2), "exhaustive", sl.penalty(0.01))


def chunks():
    parts = [DATA[:60], DATA[60:]]
    return sl.Regression.from_chunks(parts, "y ~ a + b + g + I(c**2)")


SELECTIONS = {
    "plain": lambda: sl.select(problem("y ~ a + b + c + g + h"), "stepwise", "aic"),
    "empty": lambda: sl.select(problem("y ~ d + e"), "exhaustive", sl.penalty(100)),
    "held_out": lambda: sl.select(
        problem("y ~ a + b + c", weights="exposure", groups="firm"), "exhaustive", sl.kfold(4)
    ),
    "levels": lambda: whole(
        problem(
            "y ~ g + C(k) + C(flag) + grade + C(day) + C(zoned) + C(fixed) + C(date) + C(quarter)"
            " + C(wait) + band + C(price) + C(pair) + C(clock) + C(half)"
        )
    ),
    "contrasts": lambda: whole(
        problem("y ~ C(g, Sum) * a + C(grade, Poly) + C(k, Treatment(33)) + h:flag + flag:b")
    ),
    "splines": lambda: whole(
        problem(
            "y ~ ns(a, df=3) + bs(b, knots=KNOTS) + cr(c, df=3, constraints='center') + poly(d, 2)"
            " + cc(e, df=3, constraints='center') + scale(exposure) + center(k) + standardize(half)"
            " + poly(`odd name`, 2, raw=True) + g"
        )
    ),
    "expressions": lambda: whole(
        problem(
            "log(y + 9) ~ I(-a * (b > LIMITS['low'])) + log(exposure, 2) + I(grade > 'lo')"
            " + zoned.dt.hour + day.dt.month + np.where(h.isin(['p']), c, 0) + abs(d)"
            " + wait.dt.days + g.str[:1] + pd.cut(e, [-2, 0, 2]) + I(~flag & (k % 2 == 0))"
            " + I(fixed > pd.Timestamp('2024-03-01', tz='UTC')) + h.map({'p': 1, 'q': 3, 'r': 4})"
        )
    ),
    "own_function": lambda: whole(problem("y ~ squash(a, by=2) + b.apply(squash)")),
    "offset": lambda: whole(problem("y ~ a + g + offset(2 * b)", offset="c")),
    "dependent": lambda: whole(problem("y ~ a + b + twin + g")),
    "together": lambda: sl.select(
        problem("y ~ a + b + c + g", needs={"a": "g", "g": "a"}), "exhaustive", "bic"
    ),
    "unnamed": lambda: sl.select(
        sl.Regression(DATA[list("cadb")].to_numpy(), DATA.y.to_numpy()), "backward", "bic"
    ),
    "lags": lags,
    "chunks": lambda: sl.select(chunks(), "forward", "bic"),
    "binomial": lambda: whole(problem("yes ~ a + g + h", family="binomial")),
    "separated": lambda: whole(problem("rare ~ a + g", family="binomial")),
    "poisson": lambda: whole(problem("count ~ a + g + offset(log(exposure))", family="poisson")),
    "quasipoisson": lambda: sl.select(
        problem("count ~ a + b + c", family="quasipoisson"), "exhaustive", "aic"
    ),
    "absorbed": lambda: sl.select(
        problem("y ~ a + b + c + g + offset(d)", absorb=["firm", "year"]), "exhaustive", "bic"
    ),
    "absorbed_dependent": lambda: whole(problem("y ~ a + b + twin + c", absorb=["zoned", "g"])),
    "absorbed_unlinked": lambda: whole(
        sl.Regression.from_formula(
            "y ~ a", DATA[(DATA.firm < "firm D") == (DATA.year == 2020)], absorb=["firm", "year"]
        )
    ),
    "table": lambda: sl.select(
        sl.SSETable({"": 100, "A": 95, "B": 70, "A+B": 69}, 30), "exhaustive", "bic"
    ),
}
POSTERIORS = {
    "average": lambda: sl.posterior(problem("y ~ a + ns(b, df=2) + g + offset(c)")),
    "average_weighted": lambda: sl.posterior(problem("y ~ a + b + c", weights="exposure")),
    "average_mcmc": lambda: sl.posterior(
        problem("y ~ a + c + d"), method="mcmc", sweeps=200, seed=1
    ),
    "average_grouped": lambda: sl.posterior(problem("y ~ a + c", groups="firm")),
    "average_separated": lambda: sl.posterior(problem("rare ~ a + g", family="binomial")),
    "average_poisson": lambda: sl.posterior(
        problem("count ~ a + c + offset(log(exposure))", family="poisson")
    ),
    "average_absorbed": lambda: sl.posterior(problem("y ~ a + c + g", absorb="firm")),
    "average_dependent": lambda: sl.posterior(problem("y ~ a + b + twin")),
    "average_table": lambda: sl.posterior(sl.SSETable({"": 100, "A": 95, "B": 70, "A+B": 69}, 30)),
}
CASES = SELECTIONS | POSTERIORS


def answers(name, result):
    """Every kind of prediction that this result makes."""
    rows, found = new_rows(), {}
    if name == "unnamed":
        rows = rows[list("cadb")].to_numpy()
    if name == "lags":
        rows = pd.DataFrame(dict.fromkeys(result.terms, rows.c.to_numpy()))
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        if "table" not in name:
            found["predictions"] = result.predict(rows)
        if name in SELECTIONS and found and "absorbed" not in name:
            found["omitting"] = result.predict(rows, unseen="omit")
        if name in ("average", "average_weighted", "average_mcmc"):
            weights = "exposure" if "weighted" in name else None
            found["predictive"] = result.predict(rows, 0.9, weights)
        if name in POSTERIORS and found and "grouped" not in name:
            found["intervals"] = result.intervals(0.8)
    return {key: np.asarray(values, float) for key, values in found.items()}


if __name__ == "__main__":
    KEPT.mkdir(exist_ok=True)
    for name, make in CASES.items():
        if not (path := KEPT / f"{name}.json").exists():
            (result := make()).save(path)
            expected = {key: values.tolist() for key, values in answers(name, result).items()}
            text = json.dumps(expected | {"report": result.report()})
            path.with_suffix(".expected").write_text(text + "\n")
