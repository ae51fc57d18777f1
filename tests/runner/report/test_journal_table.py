import random
import re
import shutil
import subprocess

import pytest
from support.made_up_runs import CONTROLS, made_up, subject

from capsx.drawing.latex import latex_text
from capsx.runner.report.journal_table import journal_table

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")


def means(table):
    """Each row's name and means, in order. A star marks a bold one."""
    found = []
    for line in table.splitlines():
        if line.startswith(r"\quad"):
            plain = re.sub(r"\\quad|\\text..|[{}$ ]", "", line.replace(r"\textbf{.", "*."))
            name, *cells = plain.split("&")[:-1]
            numbers = [a + b for a, b in zip(cells[::3], cells[1::3], strict=True)]
            found.append((name, *(n.replace("*", "") + "*" * n.count("*") for n in numbers)))
    return found


def compiled(table, folder):
    """The log of pdfLaTeX, given only the packages that the table asks for."""
    packages = "".join(re.findall(r"\\usepackage{\w+}", table.splitlines()[0]))
    (folder / "table.tex").write_text(table, encoding="utf-8")
    (folder / "paper.tex").write_text(
        rf"\documentclass{{article}}{packages}\begin{{document}}\input{{table}}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert ended.returncode == 0, ended.stdout
    return ended.stdout


def test_the_best_is_bold_by_direction_with_ties_and_never_without_a_direction():
    scores = {"random": 0.1, "a": 0.5001, "b": 0.5002, "c": -0.25}
    results = made_up(
        [subject("dr", range(30))],
        scores,
        ["insertion", "deletion", "density"],
        lambda model, explainer, metric, index: scores[explainer],
    )
    table = journal_table(results)
    assert means(table) == [
        ("a", "0.500*", "0.500", "0.500"),
        ("b", "0.500*", "0.500", "0.500"),
        ("c", "-0.250", "-0.250*", "-0.250"),
        ("random", "0.100", "0.100", "0.100"),
    ]
    assert r"\textit{random}" in table and r"\label{tab:benchmark}" in table
    assert r"balanced accuracy 75.0\%, accuracy 80.0\%, majority 56.0\%" in table


def test_models_are_compared_on_the_images_that_they_share():
    models = [subject("dr", range(29, -1, -1)), subject("cnn", range(15, 60))]
    results = made_up(models, ["a"], ["insertion"], lambda *cell: cell[-1] / 100)
    table = journal_table(results)
    assert means(table) == [("a", "0.220*")] * 2
    assert "rests on 15 images" in table
    for row in results.rows:
        assert f"[{row['shared_ci_low']:.3f}, {row['shared_ci_high']:.3f}]" in table


def test_models_that_share_no_image_are_said_not_to_compare():
    models = [subject("dr", range(3)), subject("cnn", range(30, 33))]
    table = journal_table(made_up(models, ["a"], ["insertion"], lambda *cell: cell[-1] / 100))
    assert means(table) == [("a", "0.010*"), ("a", "0.310*")]
    assert "cannot be compared" in table


def test_seeds_are_averaged_and_folds_are_named():
    trained = {"architecture": "dr", "checkpoint": "file", "folds": [subject("fold", [])] * 5}
    seeds = [
        subject(f"dr/seed{seed}", range(30), seed=seed, balanced_accuracy=share, **trained)
        for seed, share in enumerate([0.7, 0.8])
    ]
    results = made_up(
        seeds, ["a"], ["insertion"], lambda model, *_: 0.2 + 0.4 * int(model[-1]), {"dr": "CapsNet"}
    )
    table = journal_table(results)
    assert means(table) == [("a", "0.400*")]
    assert r"\textsf{CapsNet} (balanced accuracy 75.0\%" in table
    assert "2 seeds" in table and "5-fold cross-validation" in table


def study(models, explainers, metrics, names=None):
    noise = random.Random(0)
    subjects = [subject(model, range(4)) for model in models]
    return made_up(subjects, [*explainers, *CONTROLS], metrics, lambda *_: noise.random(), names)


@needs_latex
def test_a_usual_study_is_one_table_that_fits_a_page_whatever_its_names(tmp_path):
    names = {
        "scans": "R&D #1 ~50% é ñ ç ğ ą þ",
        "dr": r"\input{x}$_^}",
        "a": '[1] *<|>"`--\n\n\x07',
        "b": "Grad-CAM++ α 乳腺 Ж",
        "deletion": "\\\\ \udce9",
    }
    metrics = ["deletion", "insertion", "localisation", "density"]
    table = journal_table(study(["dr", "em", "cnn"], "abcdef", metrics, names))
    assert table.count(r"\begin{table}") == 1
    assert not re.search("Overfull|too large|Missing character", compiled(table, tmp_path))


@needs_latex
def test_a_large_study_goes_on_in_further_tables(tmp_path):
    table = journal_table(study(["dr", "em"], [f"e{n}" for n in range(14)], "abcde"))
    assert len(set(re.findall(r"\\label{.*}", table))) == table.count(r"\begin{table}") == 4
    assert sum(len(row) - 1 for row in means(table)) == 2 * 18 * 5
    assert not re.search("Overfull|too large", compiled(table, tmp_path))


@needs_latex
def test_every_latin_and_greek_character_compiles(tmp_path):
    compiled("%\n" + "\n".join(latex_text(chr(code)) for code in range(0x400)), tmp_path)
