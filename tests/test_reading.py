"""How arrays, frames and formulas become a sample."""

import copy
import datetime
import io
import pickle
import subprocess
import sys
import tracemalloc
from decimal import Decimal

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from samples import read_arrays, read_formula

from selectlit.engine.data.new_rows import fresh_sample
from selectlit.engine.formulas.model_frame import formula_of

N = 40


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "y": rng.uniform(1, 9, N).round(3),
            "a": rng.uniform(1, 5, N).round(2),
            "b": rng.integers(1, 2000, N),
            "flag": rng.random(N) < 0.5,
            "g": rng.permutation(np.resize(["u", "v", "w"], N)),
            "h": rng.permutation(np.resize(["p", "q"], N)),
        }
    )


def coded(data):
    """The fixture's columns, coded by hand."""
    columns = [data.a, data.b, data.flag, data.g == "v", data.g == "w", data.h == "q"]
    return np.column_stack(columns).astype(float)


def by_arrays(data, weights=None):
    X = data.drop("y") if isinstance(data, pl.DataFrame) else data.drop(columns="y")
    return read_arrays(X, data["y"], weights)


def by_formula(data, weights=None):
    return read_formula("y ~ .", data, weights)


def with_totals(data):
    data = data.assign(a=data.a.mask(data.a > 4))
    return pd.concat([data, data.sum().to_frame("Total").T])


both_ways = pytest.mark.parametrize("read", [by_arrays, by_formula])

SAME_DATA = {
    "plain": lambda d: d,
    "nullable": lambda d: d.convert_dtypes(),
    "arrow": lambda d: d.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda d: d.astype(object),
    "categories": lambda d: d.astype({"g": pd.CategoricalDtype(["t", "u", "v", "w"])}),
    "decimals": lambda d: d.assign(a=[Decimal(str(a)) for a in d.a]),
    "text numbers": lambda d: d.assign(a=[f" {a} " for a in d.a], y=d.y.astype(str)),
    "empty column": lambda d: d.assign(nothing=np.nan, blank=" ", none=None),
    "polars": pl.from_pandas,
    "polars enum": lambda d: pl.from_pandas(d).cast({"g": pl.Enum(["u", "v", "w"])}),
    "polars categories": lambda d: pl.from_pandas(d).cast({"g": pl.Categorical}),
    "arrow dictionary": lambda d: d.astype(
        {"g": pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string()))}
    ),
    "repeated labels": lambda d: d.set_axis([7] * N),
}


@both_ways
@pytest.mark.parametrize("form", SAME_DATA)
def test_every_form_of_the_same_data_gives_the_same_sample(data, read, form):
    other = SAME_DATA[form](data)
    sample = read(other)
    assert sample.design.terms == ("a", "b", "flag", "g", "h")
    assert_array_equal(sample.x, coded(data))
    assert_array_equal(sample.y, data.y)
    assert_array_equal(sample.design.matrix(other, sample.design.terms)[0], coded(data))
    assert_array_equal(fresh_sample(sample.design, [], other).y, data.y)


@both_ways
@pytest.mark.parametrize("form", ["plain", "nullable", "arrow", "objects", "polars"])
def test_incomplete_rows_go_once_and_are_counted_by_cause(data, read, form):
    holed = data.astype({"flag": "boolean"})
    holed.loc[[0, 1], "y"] = np.nan
    holed.loc[[1, 2], "a"] = np.nan
    holed.loc[3, "g"] = None
    holed.loc[4, "flag"] = None
    sample = read(SAME_DATA[form](holed), np.r_[np.ones(5), 0, np.nan, np.full(N - 7, 2)])
    causes = ["missing g", "missing flag", "zero weight", "missing weight"]
    assert sample.dropped == {"missing y": 2, "missing a": 2, **dict.fromkeys(causes, 1)}
    assert_array_equal(sample.x, coded(data)[7:])
    assert sample.index.tolist() == list(range(7, N))
    assert_array_equal(sample.weights, 2)


@both_ways
@pytest.mark.parametrize("mark", ["n/a", "N/A", "NA", "-", "?", ".", " ", "", "#N/A", "null"])
def test_marks_for_a_gap_among_numbers_are_gaps(data, read, mark):
    sample = read(data.assign(b=[mark, *map(str, data.b[1:])]))
    assert sample.dropped == {"missing b": 1}
    assert_array_equal(sample.x, coded(data)[1:])


def test_a_spreadsheet_with_empty_rows_and_columns(data):
    sheet = data.reindex([*range(5), -1, *range(5, N), -2])
    sheet.insert(2, "", None)
    book = io.BytesIO()
    sheet.to_excel(book, index=False)
    for frame in (pd.read_excel(book), pd.read_csv(io.StringIO(sheet.to_csv(index=False)))):
        sample = by_formula(frame)
        assert_array_equal(sample.x, coded(data))
        assert sample.design.empty == ("Unnamed: 2",)


DAYS = pd.date_range("2024-01-01", periods=4).repeat(10)
TWINS = ["cafe\u0301", "café.", "ｃａｆé", "café\xa0", "caf\u200bé"]
BAD_COLUMNS = [
    ([f"{i % 5},5" for i in range(N)], "looks like numbers"),
    ([f"1,{i % 5}00" for i in range(N)], "looks like numbers"),
    ([f"{i % 5}%" for i in range(N)], "looks like numbers"),
    ([f"${i % 5}.50" for i in range(N)], "looks like numbers"),
    ([f"{i % 5}" for i in range(N)], "looks like numbers"),
    ([f"{i % 25} kg" for i in range(N)], "looks like numbers"),
    (["about 3", *(i % 5 for i in range(N - 1))], "'about 3'"),
    (["#DIV/0!", *(i % 2 for i in range(N - 1))], "#DIV/0!"),
    ([f"id{i}" for i in range(N)], "identifier"),
    ([f"id{i % 30}" for i in range(N)], "identifier"),
    (pd.Categorical(range(N)), "identifier"),
    (DAYS, "dates"),
    (DAYS.tz_localize("UTC"), "dates"),
    (DAYS.to_period("D"), "dates"),
    (DAYS - DAYS[0], "dates"),
    (DAYS.date, "dates"),
    ([datetime.time(i % 3) for i in range(N)], "dates"),
    *((DAYS.strftime(f), "dates") for f in ("%Y-%m-%d", "%d/%m/%y", "%d.%m.%Y", "%b %d, %Y")),
    *((DAYS.strftime(f), "dates") for f in ("%Y %b", "%Y W%V")),
    (np.resize(["Male", "male", "Female"], N), "'Male' and 'male'"),
    (np.resize(["Male", " Male", "Female"], N), "case or spaces"),
    *((np.resize(["café", twin], N), "easily missed") for twin in TWINS),
    ([np.inf, *range(N - 1)], "infinite"),
    (["-inf", *map(str, range(N - 1))], "infinite"),
    ([1e200, *range(N - 1)], "too large"),
    (np.arange(N) * 1j, "not a real number"),
    ([[i] for i in range(N)], "one number or label"),
]


@both_ways
@pytest.mark.parametrize(("values", "cause"), BAD_COLUMNS)
def test_a_doubtful_column_is_refused_by_name(data, read, values, cause):
    with pytest.raises(ValueError, match=f"'odd'.*{cause}"):
        read_formula("y ~ a + odd", data.assign(odd=values))
    if cause in ("identifier", "dates", "not a real number", "one number or label"):
        sample = read(data.assign(odd=values))
        assert list(sample.design.aside) == ["odd"]
        assert_array_equal(sample.x, coded(data))
    else:
        with pytest.raises(ValueError, match=f"'odd'.*{cause}"):
            read(data.assign(odd=values))
    assert_array_equal(read_formula("y ~ . - odd", data.assign(odd=values)).x, coded(data))


@pytest.mark.parametrize(
    "levels",
    [["18-24", "25-34", "35+"], ["1st", "2nd", "3rd"], ["EU", "NA", "none"], ["Feb", "Jan", "May"]],
)
def test_labels_that_only_resemble_numbers_or_gaps_are_levels(data, levels):
    sample = read_formula("y ~ k", data.assign(k=np.resize(levels, N)))
    assert sample.design.columns == ((f"k[T.{levels[1]}]", f"k[T.{levels[2]}]"),)
    assert not sample.dropped


def test_a_declared_factor_is_taken_at_its_word(data):
    data = data.assign(code=np.resize(["1.1", "1.10", "2"], N), gene=np.resize(["Aa", "aa"], N))
    assert read_formula("y ~ C(code)", data).x.shape == (N, 2)
    with pytest.warns(UserWarning, match="'Aa' and 'aa'"):
        assert by_arrays(data[["y", "gene"]].astype({"gene": "category"})).x.shape == (N, 1)


@both_ways
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: d.assign(y=0.3), "'y' is constant"),
        (lambda d: d.assign(y=np.resize([0.3, 0.1 + 0.2], N)), "'y' is constant"),
        (lambda d: d.assign(y=np.nan), "no complete rows.*missing y: 40"),
        (lambda d: d.assign(y=d.y.where(d.flag), a=d.a.mask(d.flag)), "leave 0 of 40 rows"),
        (lambda d: d.head(2), "Too few rows"),
        (lambda d: d.head(0), "no complete rows"),
        (lambda d: d.assign(y=d.g), "'y' must be numeric"),
        (lambda d: d.assign(y=d.b.astype("category")), "'y' is categorical"),
        (lambda d: d.assign(y=d.y.mask(d.flag, np.inf)), "'y' is infinite"),
        (lambda d: d.assign(twin=d.y), "among the candidates, as 'twin'"),
        (lambda d: d.rename(columns={"b": "a"}), "Duplicate.*'a'"),
        (lambda d: d.rename(columns={"a": 1, "b": "1"}), "Duplicate.*'1'"),
        (lambda d: d.rename(columns={"a": "g[T.v]"}), "Duplicate"),
        (lambda d: d[["y", "a"]].pipe(with_totals), "Row Total holds the totals"),
        (lambda d: with_totals(d[["y", "a"]]).round(1), "Row Total holds the totals"),
        (lambda d: d[["y"]], "no candidate"),
    ],
)
def test_unusable_data_are_refused(data, read, spoil, message):
    with pytest.raises(ValueError, match=message):
        read(spoil(data))


@both_ways
def test_weights(data, read):
    for weights, message in [
        (data.a - 2, "negative weights"),
        (np.full(N, np.inf), "infinite"),
        (np.zeros(N), "zero weight: 40"),
        (np.ones(N - 1), "39 entries"),
        (2.0, "one column"),
        ("aa", "Did you mean 'a'"),
    ]:
        with pytest.raises(ValueError, match=message):
            read(data, weights)
    sample = read(data, "a")
    assert "a" not in sample.design.terms
    assert_array_equal(sample.weights, data.a)


def test_rows_are_paired_by_label_or_not_at_all(data):
    named = data.set_axis([f"r{i}" for i in range(N)])
    sample = read_arrays(named[["a"]], named.y[::-1], named.b.sample(frac=1, random_state=0))
    assert_array_equal(sample.y, data.y)
    assert_array_equal(sample.weights, data.b)
    for X, y, weights in [
        (data[["a"]], data.y[::-1], None),
        (data[["a"]], named.y, None),
        (data[["a"]][1:], data.y[:-1], None),
        (data[["a"]].to_numpy(), data.y, data.b[::-1]),
        ({"a": data.a, "b": data.b[::-1]}, data.y, None),
    ]:
        with pytest.raises(ValueError, match="index of"):
            read_arrays(X, y, weights)


def test_bare_containers(data):
    x, y = coded(data), data.y.to_numpy()
    for X in (x, x.tolist(), np.asfortranarray(x), x.astype(object), np.ma.array(x)):
        sample = read_arrays(X, y[:, None])
        assert sample.design.terms == tuple(f"x{j}" for j in range(6))
        assert_array_equal(sample.x, x)
    assert read_arrays(pd.DataFrame(x), pd.DataFrame(y)).design.terms == tuple("012345")
    assert read_arrays(data[["a", "g"]].to_numpy().tolist(), y).x.shape == (N, 3)
    assert read_arrays(np.ma.masked_equal(x[:, 1], x[0, 1]), y).dropped == {"missing x0": 1}
    assert read_arrays(data[["a"]], 2 * data.a + 1).design.response == "y"


def test_arrays_are_read_without_formulaic():
    code = (
        "import sys; from selectlit import Regression;"
        "Regression({'g': list('abab')}, [1, 2, 4, 3]); assert 'formulaic' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def span(x):
    """The projection on the intercept and these columns."""
    x = np.column_stack([np.ones(len(x)), x])
    return x @ np.linalg.pinv(x, 1e-10)


@pytest.mark.parametrize(
    "right",
    [
        "a*g*h",
        "(a + g + h)**2",
        "g:h",
        "g/a",
        "g + g:h",
        "a:g:h + a",
        "a:g + a:h",
        "bs(a, df=4):h + h",
        "poly(a, 3) + scale(b) + np.log(a) + {a * b}",
        "C(g, contr.sum) * C(h, Treatment('q'))",
        "C(g, contr.helmert) + cr(a, df=3) + C(b > 900)",
        "C(g, levels=['w', 'u', 'v']):a",
    ],
)
def test_every_eligible_model_spans_what_its_formula_does_in_formulaic(data, right):
    design = read_formula(f"y ~ {right}", data).design
    assert_array_equal(design.matrix(data, design.terms)[0], read_formula(f"y ~ {right}", data).x)
    for term in design.terms:
        model = [*design.needs.get(term, ()), term]
        ours = design.matrix(data, model)[0]
        theirs = formulaic.model_matrix(formula_of(design, model), data).rhs.to_numpy(float)
        assert_allclose(span(ours), span(theirs), atol=1e-8)
        assert ours.shape[1] == theirs.shape[1] - 1
        assert_allclose(design.matrix(data[3:5], model)[0], ours[3:5], atol=1e-12)


def test_columns_have_the_names_and_values_that_formulaic_gives(data):
    formula = "y ~ g*a + C(h, contr.sum)*g + poly(b, 2)"
    sample, theirs = read_formula(formula, data), formulaic.model_matrix(formula, data).rhs
    assert_allclose(sample.x, theirs[[name for own in sample.design.columns for name in own]])
    assert sample.design.needs["g:a"] == ("g", "a")


def test_a_factor_of_one_level_has_a_column_of_zeros(data):
    sample = read_formula("y ~ k*a + C(k, contr.sum)", data.assign(k="only"))
    assert_array_equal(sample.x, np.outer(data.a, [0, 1, 0, 0]))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ a - 1", "intercept"),
        ("y ~ 0 + a", "intercept"),
        ("y ~ -1 + .", "intercept"),
        ("a + b", "such as"),
        ("~ a", "one response"),
        ("y + a ~ b", "one response"),
        ("y ~ a | b", "absorb="),
        ("y ~ a +", "Cannot read"),
        ("y ~ log(a", "Cannot read"),
        ("y ~ a b", "Cannot read"),
        ("y ~ a + a**2", r"Write I\(a\*\*2\)"),
        ("y ~ log(a)^2", "power of log"),
        ("y ~ Q('\\N')", "Cannot read"),
        ("y ~ 2:a", "multiplied"),
        ("y ~ falg", "Did you mean 'flag'"),
        ("y ~ . - falg", "Did you mean 'flag'"),
        ("y ~ log(falg)", "Did you mean 'flag'"),
        ("y ~ logg(a)", "'logg'"),
        ("y ~ a + y", "among the candidates"),
        ("log(y) ~ a:sqrt(y)", "among the candidates"),
        ("y ~ log(a - 3)", r"'log\(a - 3\)' is undefined"),
        ("log(y - y) ~ a", "undefined"),
        ("y ~ I(a^2)", r"written \*\*"),
        ("y ~ lag(a)", "lagged"),
        ("y ~ a.sort_values()", "order"),
        ("y ~ np.mean(a)", "a value for each"),
        ("y ~ C(g, levels=['u', 'v'])", "level 'w'"),
        ("y ~ C(g, Treatment('z'))", "contrasts"),
        ("C(g) ~ a", "one column of numbers"),
    ],
)
def test_bad_formulas_are_refused(data, formula, message):
    with pytest.raises(ValueError, match=message):
        read_formula(formula, data)


def test_transforms_see_floats_and_only_the_rows_used(data):
    data.loc[0, ["y", "a", "g"]] = [np.nan, -1000, "rare"]
    sample = read_formula("y ~ center(a) + log(a) + I(b**9) + I(~flag) + g", data)
    d = data[1:]
    columns = [d.a - d.a.mean(), np.log(d.a), d.b**9.0, ~d.flag, d.g == "v", d.g == "w"]
    assert_allclose(sample.x, np.column_stack(columns))


def test_a_formula_can_put_an_odd_column_right(data):
    odd = data.assign(day=DAYS, share=[f"{a}%" for a in data.a], **{"a.b": data.a, "µ": data.a})
    formula = "y ~ day.dt.day + {share.str.rstrip('%').astype(float)} + log(a.b) + I(µ + 1)"
    sample = read_formula(formula, odd)
    assert_allclose(sample.x, np.column_stack([DAYS.day, data.a, np.log(data.a), data.a + 1]))
    assert_array_equal(
        read_formula(formula_of(sample.design, sample.design.terms), odd).x, sample.x
    )


NAMES = [
    *("a b", "a:b", "log(a)", "1", "0", ".", "", " ", "class", "C", "Q", "np", "<b>", "$x$", "a~b"),
    *("it's", 'say "x"', "back`tick", "back\\slash", "new\nline", "{x}", "(", "%", "é", "µ", "a-1"),
    *("_name_61_", "1 / 0", "Q('a')", "#", "a.b", "_text__"),
]


@pytest.mark.parametrize("name", NAMES)
def test_any_name_or_level_survives_a_formula(data, name):
    levels = data.g.map({"u": "first", "v": f"{name}!", "w": "last"})
    odd = pd.DataFrame({"y": data.y, name: data.a, "g": levels})
    for sample in (by_arrays(odd), by_formula(odd)):
        assert sample.design.terms == (name, "g")
        again = read_formula(formula_of(sample.design, [name, "g"]), odd)
        assert again.design.columns == sample.design.columns
        assert_array_equal(again.x, sample.x)
    sample = read_formula(f"y ~ center(Q({name!r})) * C(g, Treatment({name + '!'!r}))", odd)
    assert_allclose(sample.x[:, 0], data.a - data.a.mean())
    again = read_formula(formula_of(sample.design, sample.design.terms), odd)
    assert again.design.columns == sample.design.columns
    assert read_formula(f"Q({name!r}) ~ .", odd).design.terms == ("y", "g")


@pytest.mark.parametrize("name", ["a.b", "é", "class", "_a", "2x"])
def test_an_unquoted_name_can_be_taken_from_the_dot(data, name):
    odd = data[["y", "a"]].assign(**{name: data.b})
    assert read_formula(f"y ~ . - {name}", odd).design.terms == ("a",)
    assert read_formula(f"y ~ . + {name}", odd).design.terms == ("a", name)


def test_new_rows_are_matched_by_name(data):
    design = read_formula("log(y) ~ scale(a) + C(b % 3) + g", data).design
    new = pd.DataFrame({"g": ["w", None, "u"], "a": [2, 3, None]}, index=list("xyz"))
    x, index = design.matrix(new, ["scale(a)", "g"])
    z = (np.array([2, 3]) - data.a.mean()) / data.a.std()
    assert_allclose(x, [[z[0], 0, 1], [z[1], np.nan, np.nan], [np.nan, 0, 0]])
    assert index.equals(new.index)
    assert_array_equal(design.matrix({"b": [5, None]}, ["C(b % 3)"])[0], [[0, 1], [np.nan] * 2])
    assert design.matrix(new, [])[0].shape == (3, 0)
    assert design.matrix(data[:0], design.terms)[0].shape == (0, 5)
    assert_array_equal(design.matrix(data.iloc[3], ["g"])[0], coded(data)[3:4, 3:5])
    assert_allclose(fresh_sample(design, [], data).y, np.log(data.y))
    for rows, message in [
        (new.assign(g="z"), "'g' has the unseen level 'z'"),
        (new.assign(a="1,5"), "'a' must be numeric"),
        (new.assign(a=np.inf), "'a' is infinite"),
        (new[["g"]], "no column 'a'"),
        (np.ones((2, 2)), "without names"),
    ]:
        with pytest.raises(ValueError, match=message):
            design.matrix(rows, ["scale(a)", "g"])


def test_new_rows_for_bare_arrays(data):
    x = coded(data)
    design = read_arrays(x, data.y.to_numpy()).design
    for rows in (x[:1], x[0], x[:1].tolist(), {"x1": x[0, 1]}, pd.DataFrame(x[:1])):
        assert_array_equal(design.matrix(rows, ["x1"])[0], x[:1, 1:2])
    with pytest.raises(ValueError, match="all 6 columns"):
        design.matrix(x[:, :2], ["x1"])


@pytest.mark.parametrize(
    "term",
    ["I(a - a.mean())", "I(a / a.max())", "I(a > a.median())", "a.rank()", "C(pd.qcut(a, 2))"],
)
def test_a_transform_that_looks_at_other_rows_is_fitted_but_not_replayed(data, term):
    design = read_formula(f"y ~ {term}", data, context={"pd": pd}).design
    with pytest.raises(ValueError, match="depends on the other rows"):
        design.matrix(data[:5], design.terms)


def test_the_callers_variables_are_kept_as_they_were(data):
    knots, extra = [2.0, 3.0], np.r_[np.nan, np.arange(N - 1.0)]
    context = {"knots": knots, "f": lambda x: x + knots[0], "z": extra, "C": 1.0, "np": np}
    sample = read_formula("y ~ bs(a, knots=knots) + f(np.abs(b)) + z + C(g)", data, None, context)
    knots[0] = 2.5
    assert sample.dropped == {"missing z": 1}
    for design in (sample.design, pickle.loads(pickle.dumps(sample)).design):
        assert_allclose(design.matrix(data.assign(z=extra)[1:], design.terms)[0], sample.x)


@both_ways
def test_reading_changes_nothing_and_later_edits_change_nothing(data, read):
    data = data[["y", "a"]].assign(c=data.a**2)
    before = copy.deepcopy(data)
    sample = read(data)
    read_formula("y ~ np.negative(a, out=None) + a.mul(2)", data)
    pd.testing.assert_frame_equal(data, before)
    data.iloc[:, :] = 0.0
    assert_array_equal(np.column_stack([sample.y, sample.x]), before)
    assert_array_equal(sample.align("a", "groups"), before.a)


@pytest.mark.parametrize("kind", ["array", "frame", "formula"])
def test_large_data_are_borrowed_and_watched(kind):
    table = np.random.default_rng(0).random((100_000, 31))
    frame = pd.DataFrame(table, columns=[f"v{j}" for j in range(31)], copy=False)
    tracemalloc.start()
    if kind == "formula":
        sample = read_formula("v0 ~ .", frame)
    else:
        sample = read_arrays(table[:, 1:] if kind == "array" else frame.iloc[:, 1:], table[:, 0])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < table.nbytes / 3
    assert_array_equal(pickle.loads(pickle.dumps(sample)).x[-5:], table[-5:, 1:])
    table[[5, 6], 3] = table[[6, 5], 3]
    for use in (lambda: sample.x, lambda: sample.take(np.arange(3)), lambda: pickle.dumps(sample)):
        with pytest.raises(ValueError, match="changed after"):
            use()


def test_a_file_read_with_the_wrong_separator_is_told_so(data):
    with pytest.raises(ValueError, match="sep="):
        by_formula(pd.read_csv(io.StringIO(data.to_csv(sep=";"))))


def test_a_term_too_large_for_memory_is_refused():
    codes = np.arange(3000)
    data = {"y": codes % 7, "g": codes % 1000, "h": codes // 3}
    with pytest.raises(ValueError, match="999,999 columns"):
        read_formula("y ~ C(g):C(h)", data)


def test_labels_are_aligned_with_the_rows_used(data):
    data = data.assign(y=data.y.mask(data.flag), private="secret").rename_axis("case")
    sample, used = read_formula("y ~ a", data), data[~data.flag]
    for labels in ("g", data.g, used.g, used.g[::-1], data.g.to_numpy(), pl.Series(data.g)):
        assert sample.align(labels, "groups").tolist() == used.g.tolist()
    assert sample.align("case", "groups").tolist() == used.index.tolist()
    assert b"secret" not in pickle.dumps(sample)
    for labels, message in [
        (data.g[::-1], "index of groups"),
        (used.g.reset_index(drop=True), "index of groups"),
        (data.g.where(data.flag), "missing"),
        ([1, 2], "2 entries"),
        ("gg", "Did you mean 'g'"),
    ]:
        with pytest.raises(ValueError, match=message):
            sample.align(labels, "groups")
