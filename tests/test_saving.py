"""A saved result comes back whole, holds no rows, and a bad file is refused."""

import functools
import json
import os
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from saved_cases import (
    CASES,
    DATA,
    FUNCTIONS,
    KEPT,
    POSTERIORS,
    answers,
    new_rows,
    problem,
    whole,
)

import selectlit as sl
from selectlit.engine.saving import files

SHARED = ["n", "dropped", "proven", "ranking", "size", "coef"]
OF_SELECTIONS = [
    "terms",
    "score",
    "loss",
    "exact",
    "bound",
    "path",
    "evaluated",
    "search",
    "stopping",
    "formula",
]
OF_POSTERIORS = [
    "inclusion",
    "inclusion_error",
    "size_error",
    "joint_inclusion",
    "chain_inclusion",
    "table",
    "signs",
    "median_model",
    "unidentified",
    "coef_sd",
    "unit",
    "method",
    "converged",
    "cut_short",
    "seed",
    "tolerance",
]


@functools.cache
def made(name):
    return CASES[name]()


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.json"


def through(path, result, **options):
    result.save(path, **options)
    return sl.load(path, FUNCTIONS)


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_result_answers_as_the_first_did(name, path):
    first = made(name)
    again, expected = through(path, first), answers(name, first)
    for key, values in answers(name, again).items():
        rounding = 1e-13 * ("absorbed" in name)  # Only the net effects are stored
        np.testing.assert_allclose(values, expected[key], rtol=0, atol=rounding, err_msg=key)
        assert np.isfinite(values).any()
    for attribute in SHARED + (OF_POSTERIORS if name in POSTERIORS else OF_SELECTIONS):
        try:
            wanted = getattr(first, attribute)
        except ValueError:
            with pytest.raises(ValueError):
                getattr(again, attribute)
            continue
        if isinstance(wanted, pd.Series | pd.DataFrame):
            found = pd.DataFrame(getattr(again, attribute))
            pd.testing.assert_frame_equal(found, pd.DataFrame(wanted), check_exact=True)
        else:
            assert getattr(again, attribute) == wanted
    assert (repr(again), again._repr_html_()) == (repr(first), first._repr_html_())
    assert again.report() == first.report()
    assert sl.model_table(again).to_latex() == sl.model_table(first).to_latex()
    pickle.loads(pickle.dumps(again)).save(second := path.with_name("second.json"))
    assert second.read_bytes() == path.read_bytes()


@pytest.mark.parametrize("name", CASES)
def test_files_of_version_1_open_for_good(name):
    expected = json.loads((KEPT / f"{name}.expected").read_text())
    result = sl.load(KEPT / f"{name}.json", FUNCTIONS)
    assert result.report() == expected.pop("report")
    found = answers(name, result)
    assert found.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_allclose(found[key], values, rtol=1e-9, atol=1e-11)
    assert repr(result) and len(sl.model_table(result))


def test_every_kept_file_is_tested():
    assert {path.stem for path in KEPT.iterdir()} == set(CASES)


@pytest.mark.parametrize(
    ("column", "kind", "term"),
    [
        ("g", "string[pyarrow]", "g.str.upper()"),
        ("g", "large_string[pyarrow]", "C(g)"),
        ("g", object, "I(g == 'north')"),
        ("k", "Int64", "C(k)"),
        ("k", "int32[pyarrow]", "C(k)"),
        ("flag", "boolean", "C(flag)"),
        ("date", "date32[pyarrow]", "C(date)"),
        ("zoned", "timestamp[us, tz=Asia/Tokyo][pyarrow]", "zoned.dt.hour"),
        ("zoned", "datetime64[ns, dateutil/Europe/Paris]", "C(zoned.dt.hour)"),
        ("wait", "duration[us][pyarrow]", "wait.dt.total_seconds()"),
        ("grade", "category", "grade.cat.codes"),
        ("day", "category", "C(day)"),
        ("band", "interval", "C(band)"),
        ("a", float, "scale(bs(a, df=4))"),
        ("a", float, "scale(poly(a, 2))"),
        ("a", float, "np.select([a > 0.5, a < 0], [a, b], 0)"),
        ("a", float, "bs(a, 5, degree=2, extrapolation='clip')"),
        ("a", float, "cs(a, df=3, constraints='center')"),
        ("a", float, "ns(a, knots=c(0, 0.5), Boundary.knots=c(-2, 2))"),
        ("a", float, "exp10(a.clip(0).astype(float))"),
        ("a", float, "I(a - DATA.a.mean())"),
    ],
)
def test_other_types_and_expressions(column, kind, term, path):
    data = DATA.astype({column: kind})
    first = whole(sl.Regression.from_formula(f"y ~ {term}", data))
    rows = DATA if column == "date" else data
    np.testing.assert_array_equal(through(path, first).predict(rows), first.predict(rows))


def test_a_family_of_ones_own_is_saved_by_its_link(path):
    class Plain(sl.Regression):
        family = "plain"

        def losses(self, y, predictor):
            return (y - predictor) ** 2

        def estimate(self, x, y, weights):
            return np.linalg.lstsq(x, y)[0]

    class Odd(Plain):
        mean = staticmethod(np.tanh)

    first = whole(Plain(DATA[["a", "g"]], DATA.y))
    assert through(path, first).predict(DATA).equals(first.predict(DATA))
    with pytest.raises(ValueError, match="link is not one of"):
        whole(Odd(DATA[["a"]], DATA.y)).save(path)


def test_an_offset_given_as_values_is_asked_for_again(path):
    first = whole(problem("y ~ a", offset=DATA.b.to_numpy()))
    again = through(path, first)
    assert again.predict(DATA, offset=DATA.c).equals(first.predict(DATA, offset=DATA.c))
    with pytest.raises(ValueError, match="has an offset"):
        again.predict(DATA)


@pytest.mark.parametrize("name", CASES)
def test_the_file_holds_no_rows(name, path):
    made(name).save(path)
    text = path.read_text()
    assert "patient-" not in text and "123456.789" not in text
    numbers = set(map(float, re.findall(r"-?\d+\.\d+(?:e-?\d+)?", text)))
    held = DATA[list("abcdey")].isin(numbers - {-1.0})  # Which is also a contrast
    assert held.sum().max() <= 8  # An origin, knots and bounds
    assert held.sum(axis=1).max() <= 3 and held.y.sum() <= 2 * (name == "lags")


@pytest.mark.parametrize("solve", [whole, sl.posterior])
def test_an_absorbed_level_with_one_row_does_not_give_that_row_away(solve, path):
    data = DATA.copy()
    data.loc["patient-7", ["firm", "a", "b", "y"]] = ["alone", 0.812345, -0.654321, 2.468135]
    first = solve(sl.Regression.from_formula("y ~ a + b", data, absorb="firm"))
    again = through(path, first)
    np.testing.assert_allclose(again.predict(data), first.predict(data), rtol=0, atol=1e-13)
    assert not re.search(r"0\.81234|0\.65432|2\.46813", path.read_text())
    with pytest.raises(ValueError, match="'firm'"):
        again.predict(data.assign(firm="new"), unseen="omit")


def test_levels_of_terms_that_were_not_chosen_are_not_stored(path):
    sl.select(problem("y ~ a + firm"), "forward", sl.penalty(50)).save(path)
    assert "firm" in path.read_text() and "firm A" not in path.read_text()


@pytest.mark.parametrize(
    ("name", "ask", "word"),
    [
        ("plain", lambda r: r.residuals, "residuals"),
        ("plain", lambda r: r.fitted_values, "fitted_values"),
        ("plain", lambda r: r.data, "data"),
        ("plain", lambda r: r.why_not(["a"]), "why_not"),
        ("plain", lambda r: r.intervals(), "intervals"),
        ("plain", lambda r: r.to_statsmodels(DATA), "to_statsmodels"),
        ("plain", lambda r: sl.select(r.problem, "forward", "bic"), ""),
        ("plain", lambda r: sl.model_table([r, ["c"]]), "another model"),
        ("average", lambda r: r.predict(new_rows(), unseen="omit"), "omit"),
        ("average", lambda r: sl.assess(r.problem, "forward", "bic"), ""),
    ],
)
def test_what_needs_the_rows_is_refused_by_name(name, ask, word, path):
    with pytest.raises(ValueError, match=f"{word}.*loaded from a file"):
        ask(through(path, made(name)))


def test_optional_parts_can_be_left_out(path):
    again = through(path, made("plain"), omit=False)
    with pytest.raises(ValueError, match="a fit without 'g'"):
        again.predict(new_rows(), unseen="omit")
    again = through(path, made("average"), intervals=False)
    assert again.predict(DATA).equals(made("average").predict(DATA))
    assert json.loads(path.read_text())["content"]["model"]["average"]["root"] is None
    for ask in (again.intervals, lambda: again.predict(DATA, 0.9)):
        with pytest.raises(ValueError, match="intervals=True"):
            ask()


def test_a_loaded_posterior_keeps_its_densities_and_probabilities(path):
    again = through(path, first := made("average"))
    assert again.density("a").equals(first.density("a"))
    best = first.ranking.terms[0]
    assert again.probability(best) == pytest.approx(first.probability(best), rel=1e-12)


def test_dependent_columns_leave_a_posterior_its_predictive_intervals(path):
    found = through(path, made("average_dependent")).predict(DATA, 0.9)
    assert 0.8 < DATA.y.between(found.lower, found.upper).mean() < 0.99


def test_a_term_that_depends_on_other_rows_keeps_its_tables_and_its_refusal(path):
    again = through(path, first := whole(problem("y ~ I(a - a.mean())")))
    assert again.coef.equals(first.coef)
    with pytest.raises(ValueError, match="depends on the other rows"):
        again.predict(DATA)


def test_a_function_of_ones_own_must_be_handed_over():
    with pytest.raises(ValueError, match=r"functions=\{'squash'"):
        sl.load(KEPT / "own_function.json")


BY_ROW = dict(zip(DATA.a, DATA.b))


@pytest.mark.parametrize(
    ("term", "why"),
    [
        ("a.map(lambda v: v * v)", "has no name"),
        ("I([v * v for v in a])", "ListComp"),
        ("a.map(BY_ROW)", "as long as the data"),
        ("np.interp(a, np.sort(DATA.a.values), DATA.b.values)", "as long as the data"),
        ("a.transform('abs')", "transform"),
        ("a.apply('abs')", "apply"),
    ],
)
def test_what_could_not_be_loaded_is_not_saved(term, why, path):
    path.write_text("before")
    with pytest.raises(ValueError, match=f"cannot be saved: in .*{why}"):
        whole(sl.Regression.from_formula(f"y ~ {term}", DATA)).save(path)
    assert path.read_text() == "before" and os.listdir(path.parent) == [path.name]


def test_a_failed_write_leaves_the_old_file(path, monkeypatch):
    def full(_):
        raise OSError("No space left")

    path.write_text("before")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        made("plain").save(path)
    assert path.read_text() == "before" and os.listdir(path.parent) == [path.name]


@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        (lambda b: b"", "not JSON"),
        (lambda b: b[: len(b) // 2], "cut short"),
        (lambda b: pickle.dumps([1]), "not JSON"),
        (lambda b: b"[1, 2]", "not a result"),
        (lambda b: b"[" * 100_000, "nested"),
        (lambda b: b.replace(b'"version":1', b'"version":2'), "version 2.*Upgrade"),
        (lambda b: b.replace(b'"version":1', b'"version":"1"'), "no valid version"),
        (lambda b: b.replace(b'"rows":120', b'"rows":121'), "checksum"),
    ],
)
def test_a_damaged_file_is_refused(spoil, why, path):
    path.write_bytes(spoil((KEPT / "plain.json").read_bytes()))
    with pytest.raises(ValueError, match=f"Cannot load .*model.json.*{why}"):
        sl.load(path)


def test_an_oversized_file_is_neither_read_nor_written(path, monkeypatch):
    with path.open("wb") as file:
        file.truncate(files.MOST_BYTES + 1)
    with pytest.raises(ValueError, match="larger than the limit of 128 MiB"):
        sl.load(path)
    monkeypatch.setattr(files, "MOST_BYTES", 100)
    with pytest.raises(ValueError, match=r"cannot be saved.*larger"):
        made("plain").save(path)


def test_a_file_may_be_indented(path):
    whole = json.loads((KEPT / "levels.json").read_text())
    path.write_text(json.dumps(whole, indent=1, sort_keys=True, ensure_ascii=False), "utf-8")
    assert sl.load(path).coef.equals(sl.load(KEPT / "levels.json").coef)


def edited(path, name, place, value):
    """Load a kept file with one part changed, and its checksum made right."""
    part = content = json.loads((KEPT / f"{name}.json").read_text())["content"]
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = value
    path.write_bytes(files.sealed(content))
    return sl.load(path, FUNCTIONS)


def place(text):
    return [int(key) if key.isdigit() else key for key in text.split(".")]


VARIABLE = "model.coding.variables.0"


@pytest.mark.parametrize(
    ("name", "where", "value", "why"),
    [
        ("plain", "model.fits.0.slopes", [1.0], "disagree"),
        ("plain", "model.fits.0.slopes.0", 7.0, "disagree"),
        ("plain", "model.fits.0.slopes.0", "NaN", "finite"),
        ("plain", "model.fits.0.without.0.fit", 0, "no smaller"),
        ("plain", "model.link", "probit", "link cannot be"),
        ("plain", "model.extra", 1, "may not have 'extra'"),
        ("plain", "summary.terms", ["c"], "disagree"),
        ("plain", "tables.path.columns.1.values", [], "disagree"),
        ("levels", f"{VARIABLE}.factor.levels", ["north", "süd"], "disagree"),
        ("levels", f"{VARIABLE}.factor.levels.0", {"date": ["2024-13-01"]}, "month"),
        ("splines", f"{VARIABLE}.computed.expression.learned", [], "disagree"),
        ("splines", f"{VARIABLE}.computed.expression.learned.0.1", [0.1], "disagree"),
        ("average", "model.average.members.columns.0", [99], "disagree"),
        ("average", "model.average.members.weights.0", 3.0, "add up"),
        ("absorbed", "model.absorbed.effects", [0.0], "disagree"),
        ("levels", f"{VARIABLE}.factor.levels.0", {"time": ["2024-01-01", "Asia"]}, "time zone"),
        ("absorbed", "problem.absorbed", [], "disagree"),
        ("average", "model.average.root", None, "disagree"),
        ("average", "model.average.slopes.0", 0.0, "disagree"),
    ],
)
def test_a_file_whose_parts_disagree_is_refused(name, where, value, why, path):
    with pytest.raises(ValueError, match=why):
        edited(path, name, place(where), value)


A, TWO = {"column": "a"}, {"value": 2}


def call(function, *arguments, **keywords):
    return {"call": function, "arguments": list(arguments), "keywords": keywords, "learned": []}


@pytest.mark.parametrize(
    "tree",
    [
        "a + 1",
        call({"function": "print"}, A),
        call({"function": "np.load"}, A),
        call({"attribute": "to_csv", "of": A}),
        call({"attribute": "apply", "of": A}, {"value": "abs"}),
        call({"function": "abs"}, A, **{"x=1, y": TWO}),
        call({"function": "poly"}, A, {"value": 10**6}, raw={"value": True}),
        call({"own": "print"}, A),
        call(A, A),
        {"attribute": "__class__", "of": A},
        {"operator": "**", "of": [TWO, TWO]},
        {"operator": "or", "of": [A, TWO]},
        {"column": "b"},
    ],
)
def test_an_expression_outside_the_lists_is_refused(tree, path):
    with pytest.raises(ValueError, match=r"Cannot load .* in 'ns\(a"):
        edited(path, "splines", place(f"{VARIABLE}.computed.expression"), tree)


def places(part, start=()):
    keys = part if isinstance(part, dict) else range(len(part))[:3] if type(part) is list else ()
    for key in keys:
        yield (*start, key)
        yield from places(part[key], (*start, key))


@pytest.mark.parametrize("name", ["contrasts", "expressions", "separated", "absorbed", "average"])
def test_any_wrong_part_gives_a_value_error_or_a_result(name, path):
    rng, refused = np.random.default_rng(0), 0
    every = list(places(json.loads((KEPT / f"{name}.json").read_text())["content"]))
    for i in rng.choice(len(every), 60):
        try:
            edited(path, name, every[i], [None, -1, "x", [], {}, [[]], 10**400][rng.integers(7)])
        except ValueError as error:
            refused += str(error).startswith("Cannot load")
    assert refused > 35


def test_a_posterior_does_not_give_away_a_row_that_is_alone_in_its_level(path):
    data = sl.datasets.simulate(n=41, p=3).assign(g=["alone", *"ab" * 20])
    for rows, shown in ((data, False), (data[1:], True)):
        belief = sl.posterior(sl.Regression(rows, "y"))
        belief.save(path)
        assert ('"root":null' not in path.read_text().replace(" ", "")) == shown
        np.testing.assert_allclose(sl.load(path).predict(rows), belief.predict(rows))
