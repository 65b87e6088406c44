"""Problems read in chunks or from Dask, against the same problem read at once."""

import io
import pickle
import tracemalloc

import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose

import selectlit as sl

FORMULA = "y ~ a*g + log(b) + far + noise + C(k, levels=[1, 2, 3])"


@pytest.fixture
def data():
    rng, n = np.random.default_rng(0), 600
    data = pd.DataFrame(
        {
            "a": rng.normal(size=n),
            "b": rng.uniform(1, 9, n),
            "far": 1e9 + np.arange(n),
            "noise": rng.normal(size=n),
            "g": np.resize(["u", "v", "w"], n),
            "k": np.repeat([1, 2, 3], n // 3),
            "w": rng.integers(0, 9, n),
            "fold": rng.integers(4, size=n),
        }
    )
    data["y"] = data.a * (data.g == "v") + np.log(data.b) + np.arange(n) / 99 + rng.normal(size=n)
    data.loc[[*range(60), *range(300, 400)], "y"] = np.nan  # Whole chunks, the first included
    data.loc[::37, "a"] = np.nan
    return data


def cut(data, size=50):
    return (data[start : start + size] for start in range(0, len(data), size))


def assert_same(streamed, whole, data):
    assert (streamed.n, streamed.dropped, streamed.needs) == (whole.n, whole.dropped, whole.needs)
    assert_allclose(streamed.log_weight, whole.log_weight)
    for search, criterion in [("exhaustive", "bic"), ("forward", "cp")]:
        ours, theirs = (sl.select(problem, search, criterion) for problem in (streamed, whole))
        assert ours.terms == theirs.terms
        about_rows = "".join(f" {note}" for note in whole.notes(theirs.chosen.mask))
        assert ours.report() + about_rows == theirs.report()
        assert_allclose(ours.sse, theirs.sse, rtol=1e-10)
        assert_allclose(pickle.loads(pickle.dumps(ours)).predict(data), theirs.predict(data))


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize(
    "chunks",
    [
        cut,
        lambda d: [d],
        lambda d: [d[:0], d[:250], d[:0], d[250:251], d[251:][d.columns[::-1]]],
        lambda d: pl.from_pandas(d).iter_slices(100),
        lambda d: pd.read_csv(io.StringIO(d.to_csv(index=False)), chunksize=75),
    ],
)
def test_frames_in_chunks(data, chunks, weights):
    streamed = sl.Regression.from_chunks(chunks(data), FORMULA, weights)
    assert_same(streamed, sl.Regression.from_formula(FORMULA, data, weights), data)


@pytest.mark.parametrize("bare", [False, True])
def test_pairs_in_chunks(data, bare):
    def parts(d):
        return (d[["a", "b"]].to_numpy() if bare else d[["a", "b", "g"]]), d.y, d.w

    streamed = sl.Regression.from_chunks(map(parts, cut(data)))
    assert_same(streamed, sl.Regression(*parts(data)), parts(data)[0])


def test_a_declared_level_that_never_occurs_changes_no_fit_and_is_not_predicted(data):
    data = data.astype({"g": pd.CategoricalDtype(["t", "u", "v", "w", "z"])})
    streamed = sl.select(sl.Regression.from_chunks(cut(data), "y ~ a*g"), "exhaustive", "bic")
    whole = sl.select(sl.Regression.from_formula("y ~ a*g", data), "exhaustive", "bic")
    assert_allclose(streamed.score, whole.score)
    for level in "tz":
        with pytest.warns(UserWarning, match="cannot be predicted"):
            assert np.isnan(streamed.predict({"a": 1, "g": level}))


def test_random_folds_are_even_and_repeat_under_a_seed(data):
    first, again, other = (
        sl.Regression.from_chunks(cut(data), "y ~ b", folds=5, seed=seed) for seed in (1, 1, 2)
    )
    sizes = [part.n for part in first.parts.values()]
    assert list(first.parts) == [0, 1, 2, 3, 4] and sum(sizes) == first.n
    assert max(sizes) - min(sizes) <= 9
    assert np.array_equal(first.parts[0].r, again.parts[0].r)
    assert not np.allclose(first.parts[0].r, other.parts[0].r)
    assert "fold" not in sl.Regression.from_chunks(cut(data), "y ~ .", folds="fold").terms


@pytest.mark.parametrize(
    "term",
    ["scale(a)", "poly(b, 2)", "bs(b, df=4)", "I(b / b.max())", "center(k)", "I(k - k.mean())"],
)
def test_no_transform_is_learned_from_one_chunk(data, term):
    with pytest.raises(ValueError, match="one chunk cannot define it"):
        sl.Regression.from_chunks(cut(data), f"y ~ {term}")


def test_transforms_with_their_constants_written_out_are_allowed(data):
    formula = "y ~ bs(b, knots=[5], lower_bound=0, upper_bound=10) + poly(a, 2, raw=True)"
    streamed = sl.Regression.from_chunks(cut(data), formula)
    assert_same(streamed, sl.Regression.from_formula(formula, data), data)


@pytest.mark.parametrize(
    ("spoil", "formula", "message"),
    [
        (cut, "y ~ C(k)", r"chunk 4: 'C\(k\)' has the unseen level 2.*levels="),
        (lambda d: [d, d.assign(g="z")], "y ~ g", "chunk 1: 'g' has the unseen level 'z'"),
        (lambda d: [d, d.assign(a="x")], "y ~ a", "chunk 1: Column 'a' must be numeric"),
        (lambda d: [d, d.assign(b=np.inf)], "y ~ b", "chunk 1: Column 'b' is infinite"),
        (lambda d: [d, d.assign(b=0)], "y ~ log(b)", "chunk 1: .* undefined"),
        (lambda d: [d, d.assign(new=1)], "y ~ .", "'new'"),
        (lambda d: cut(d.assign(y=1.0)), "y ~ a", "constant"),
        (lambda d: cut(d.assign(twin=d.y)), "y ~ .", "among the candidates"),
        (lambda d: cut(d.assign(b=np.nan)), "y ~ b", "no complete rows.*missing b"),
        (lambda d: cut(d[["y"]]), "y ~ .", "no candidate"),
        (lambda d: [], "y ~ a", "no complete rows"),
        (lambda d: d, "y ~ a", "iterator of chunks"),
        (cut, None, "formula"),
        (lambda d: [(d[["a"]], d.y), (d[["a"]], d.y, d.w)], None, "weights"),
    ],
)
def test_refusals(data, spoil, formula, message):
    with pytest.raises(ValueError, match=message):
        sl.Regression.from_chunks(spoil(data), formula)


def test_memory_does_not_grow_with_the_rows():
    def peak(count):
        rng = np.random.default_rng(0)
        chunks = ((rng.random((2000, 10)), rng.random(2000)) for _ in range(count))
        tracemalloc.start()
        assert sl.Regression.from_chunks(chunks, folds=5).n == 2000 * count
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(10) * 1.5 > peak(100)


def test_a_cluster_gives_the_answer_in_memory(data):
    def halved(x):
        return x / 2

    formula = f"{FORMULA} + halved(noise):b"
    whole = sl.Regression.from_formula(formula, data, "w")

    def resample(n_jobs):
        mse = sl.assess(whole, "forward", "bic", cv="fold", n_jobs=n_jobs).mse
        return [mse, *sl.bootstrap(whole, "forward", "bic", draws=8, n_jobs=n_jobs).frequency]

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster):
        frame = dd.from_pandas(data, npartitions=20)
        streamed = sl.Regression.from_dask(formula, frame, "w", folds="fold")
        with pytest.raises(ValueError, match="unseen level"):
            sl.Regression.from_dask("y ~ C(k)", frame)
        with joblib.parallel_config(backend="dask"):
            spread = resample(n_jobs=-1)
    assert_allclose(spread, resample(n_jobs=1))
    assert_same(streamed, whole, data)
    ours, theirs = (sl.select(p, "exhaustive", sl.kfold("fold")) for p in (streamed, whole))
    assert ours.terms == theirs.terms
    assert_allclose(ours.score, theirs.score, rtol=1e-9)
    assert_allclose(sl.posterior(streamed).inclusion, sl.posterior(whole).inclusion, atol=1e-9)
    with pytest.raises(ValueError, match="single rows"):
        sl.select(streamed, "forward", "press")


def test_identifiers_are_refused_in_chunks():
    data = sl.datasets.simulate(n=40).assign(id=pd.Categorical(range(40)))
    with pytest.raises(ValueError, match="like an identifier"):
        sl.Regression.from_chunks([data[:20], data[20:]], "y ~ .")


@pytest.fixture
def plain():
    return pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (200, 4)), columns=list("abcy"))


def streams(data, formula="y ~ ."):
    "Ways to read the same rows in parts."
    yield lambda: sl.Regression.from_dask(formula, dd.from_pandas(data, npartitions=11))
    for size in (7, 100, len(data) - 1):
        yield lambda size=size: sl.Regression.from_chunks(cut(data, size), formula)


def with_totals(data, above=0, below=0):
    blank = data[:1] * np.nan
    rows = [data, *[blank] * above, data.sum().to_frame().T, *[blank] * below]
    return pd.concat(rows, ignore_index=True)


def late(data, usual, odd):
    return np.where(data.index == 180, odd, np.resize(usual, len(data)))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (with_totals, "holds the totals"),
        (lambda d: with_totals(d, above=1, below=9), "holds the totals"),
        (lambda d: with_totals(d.assign(a=d.a.mask(d.index < 95))), "holds the totals"),
        (lambda d: with_totals(d.assign(e=np.nan)).assign(e=np.nan), "holds the totals"),
        (lambda d: d.assign(b=d.b.mask(d.index < 120)), "leave 80 of 200 rows"),
        (lambda d: d.assign(b=d.b.mask(d.index > 90)), "leave 91 of 200 rows"),
        (lambda d: d.assign(g=late(d, ["male", "female"], "Male ")), "differ only in case"),
        (lambda d: d.assign(y=late(d, 0.3, 0.1 + 0.2)), r"constant \(0.3"),
        (lambda d: d.assign(y=late(d, d.y, 1e30), a=late(d, d.a, 1e30)), "lost in rounding"),
        (lambda d: d.assign(y=np.nan), "no complete rows"),
    ],
)
def test_chunks_refuse_what_memory_refuses(plain, spoil, message):
    data = spoil(plain)
    for read in [lambda: sl.Regression.from_formula("y ~ .", data), *streams(data)]:
        with pytest.raises(ValueError, match=message):
            read()


def test_a_swamped_response_is_found_among_many_rows(plain):
    data = pd.concat([plain] * 30, ignore_index=True)
    data.loc[4321, ["a", "y"]] = 1e30
    with pytest.raises(ValueError, match="row 321 of chunk 2 that the others are lost"):
        sl.Regression.from_chunks(cut(data, 2000), "y ~ .")


def test_declared_levels_that_look_alike_draw_a_warning_from_any_chunk(plain):
    data = plain.assign(g=pd.Categorical(late(plain, ["male", "female"], "Male")))
    with pytest.warns(UserWarning, match="differ only in case"):
        sl.Regression.from_chunks(cut(data), "y ~ .")


@pytest.mark.parametrize(
    "change",
    [
        lambda d: d.assign(e=np.nan, blank=""),
        lambda d: d.assign(e=np.nan, b=d.b.mask(d.index < 80), c=d.c.mask(d.index % 9 == 0)),
        lambda d: d.assign(a=d.a.mask(d.index < 30), c=d.c.mask(d.index < 100), y=d.y.shift(3)),
        lambda d: d.assign(b=d.b.mask(d.index > 110)),
        lambda d: d[["a", "y"]].assign(a=d.a.mask(d.index < 100)),
        lambda d: d.rename_axis("Unnamed: 0").reset_index().reindex(range(-1, 200)),
        lambda d: d.assign(day=pd.date_range("2020", periods=200)),
        lambda d: pd.concat([with_totals(d[:99]), d[99:]], ignore_index=True),
        lambda d: d.assign(pair=pd.Categorical(d.index % 100)),
    ],
)
def test_chunks_accept_what_memory_accepts(plain, change):
    data = change(plain)
    whole = sl.Regression.from_formula("y ~ .", data)
    for read in streams(data):
        ours = read()
        assert (ours.terms, ours.n, ours.dropped) == (whole.terms, whole.n, whole.dropped)
        assert set(ours.empty) == set(whole.empty) and ours.remarks == whole.remarks
        assert_allclose(ours.fit(ours.terms).coef, whole.fit(whole.terms).coef)
