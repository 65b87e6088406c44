"""A table prints uncertainty only where it is valid, and its LaTeX compiles."""

import copy
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import selectlit as sl

DATA = sl.datasets.simulate(n=120, p=4)


@pytest.fixture(scope="module")
def models():
    problem = sl.Regression.from_formula("y ~ .", DATA)
    frame = {"coefficient": 1.0, "se": 0.777, "lower": -np.inf, "upper": 2.0}
    limits = pd.DataFrame(frame, ["x0"])
    limits.attrs.update(level=0.8, sigma=1.0)
    return {
        "all": problem,
        "listed": ["x0"],
        "chosen": sl.select(problem, "forward", "bic"),
        "split": sl.select_then_test(problem, "forward", "bic", level=0.9),
        "double": sl.double_selection(problem, "x0", "forward", "bic"),
        "averaged": sl.posterior(problem),
        "frame": limits,
    }


def test_uncertainty_stands_only_where_it_is_valid(models):
    table = sl.model_table(models)
    under = table.loc["x0 (uncertainty)"]
    assert under[["listed", "chosen"]].isna().all()
    assert_allclose(under["all"], smf.ols("y ~ x0 + x1 + x2 + x3", DATA).fit().HC3_se["x0"])
    assert all(under[name] == models[name].table.se["x0"] for name in ("split", "double"))
    assert under["averaged"] == models["averaged"].coef_sd["x0"]
    assert table.loc["x3 (inclusion)", "averaged"] == models["averaged"].inclusion["x3"]
    assert under["frame"] == pd.Interval(-np.inf, 2.0, "both") and "0.777" not in repr(table)
    assert list(table.double.dropna().index[:3]) == ["x0", "x0 (uncertainty)", "Rows"]
    assert table.loc["Rows", "split"] == 60
    assert "80% intervals conditional on the choice" in table.loc["Note", "frame"]


def test_intervals_on_request(models):
    table = sl.model_table(models, intervals=True)
    limits, row = table.loc["x0 (uncertainty)", "split"], models["split"].table.loc["x0"]
    assert (limits.left, limits.right) == (row.lower, row.upper)
    assert "90% intervals" in table.loc["Note", "split"]


def test_each_kind_can_stand_alone_and_notes_follow_their_columns(models):
    for name in models.keys() - {"listed"}:
        assert sl.model_table(models[name]).shape[1] == 1
    text = sl.model_table(models)[["double"]].rename(columns={"double": "<b>"})._repr_html_()
    assert "&lt;b&gt;: Double selection" in text and "Posterior" not in text


def test_a_posterior_that_ignores_groups_shows_no_spread():
    problem = sl.Regression.from_formula("y ~ .", DATA, groups=np.arange(120) // 4)
    assert "x0 (uncertainty)" not in sl.model_table(sl.posterior(problem)).index


def test_without_data_there_are_probabilities_and_no_errors():
    problem = sl.datasets.eight_models()
    table = sl.model_table([sl.posterior(problem), problem])
    assert table.loc["A (inclusion)", "(1)"] == sl.posterior(problem).inclusion["A"]
    assert "no standard errors" in table.loc["Note", "(2)"]


def test_another_family_is_named_and_has_a_deviance():
    data = DATA.assign(y=1 * (DATA.y > 0))
    problem = sl.Regression.from_formula("y ~ x0 + x1", data, family="binomial")
    chosen = sl.select(problem, "forward", "bic")
    split = sl.select_then_test(problem, "forward", "bic")
    table = sl.model_table([problem, chosen, split, sl.posterior(problem)])
    peer = smf.logit("y ~ x0 + x1", data).fit(disp=0)
    assert_allclose(table.loc[["x0", "deviance"], "(1)"].tolist(), [peer.params.x0, -2 * peer.llf])
    assert set(table.loc["Fitted by"]) == {problem.method} and "R-squared" not in table.index
    assert table.loc["x0 (uncertainty)"].notna().tolist()[:3] == [True, False, True]


def test_absorbed_effects_have_a_row(models):
    panel = copy.copy(models["all"])
    vars(panel)["absorbed"] = ("firm", "year")
    table = sl.model_table([models["chosen"], sl.select(panel, "forward", "bic")])
    assert table.loc["Absorbed effects"].tolist() == ["none", "firm, year"]
    assert "Absorbed effects" not in sl.model_table(models).index


def test_exports_write_what_they_return(models, tmp_path):
    table = sl.model_table({"β": models["double"]})
    for export, path in [(table.to_latex, tmp_path / "a"), (table.to_markdown, tmp_path / "b")]:
        assert export(str(path)) == export() == path.read_text(encoding="utf-8")
    assert f"({models['double'].table.se['x0']:#.4g})" in table.to_markdown()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles(models, tmp_path):
    names = ["Δ log π, β̂ x̄", "CO₂ µg/m³ ≥ 5 °C", "größe «Łódź» ą €", r"[$a_b$] 5% \end{x} #&~^"]
    problem = sl.Regression(DATA.drop(columns="y").set_axis(names, axis=1), DATA.y)
    letters = [
        *range(0xA1, 0x149),
        *range(0x14A, 0x17F),
        *range(0x391, 0x3A2),
        *range(0x3A3, 0x3CA),
    ]
    tables = [
        sl.model_table({"σ²": problem}, intervals=True).to_latex(caption="Effet à 95 %", label="a"),
        sl.model_table(models).to_latex(digits=3, caption=" ".join(map(chr, letters))),
    ]
    head = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text("\n".join([head, *tables, r"\end{document}"]), "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "t.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert run.returncode == 0, run.stdout[-1000:]
