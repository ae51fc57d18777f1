import re
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

import capsx
from capsx import registry
from capsx.core import CapsxError
from capsx.drawing.figures import for_paper, new_figure, styled
from capsx.drawing.page_figures import with_row_names_apart
from capsx.drawing.pages import embedded, write_page
from capsx.drawing.paper.folder import write_methods
from capsx.drawing.paper.methods import Methods, cite, references
from capsx.drawing.paper.page_parts import PageParts
from capsx.drawing.paper.vector_figures import VectorFigures
from capsx.drawing.tables import Table
from capsx.runner.benchmarking import write_report
from capsx.study.methods.models import model_words

needs_latex = pytest.mark.skipif(
    not all(map(shutil.which, ("pdflatex", "bibtex", "pdftotext", "pdffonts"))),
    reason="needs LaTeX and Poppler",
)
AWKWARD = ["50% & $5", r"\input{x}", "[a]_b^#", "(*) <b>", "良性", "Jörg's ~ «", "a\x01b"]


def run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout[-2000:]
    return done.stdout


def compiled(folder):
    """The preview's text. Nothing in it runs off a page, and every citation is found."""
    latex = ("pdflatex", "-halt-on-error", "-interaction=nonstopmode", "preview")
    log = run(folder, *latex)
    if (folder / "references.bib").exists():
        assert "didn't find" not in run(folder, "bibtex", "preview")
        log = run(folder, *latex)
    assert "Float too large" not in log
    return run(folder, "pdftotext", "-layout", "preview.pdf", "-")


def page_of(folder, body):
    template = folder / "template.html"
    template.write_text("{{ body | safe }}")
    write_page(folder / "report.html", template, title="A & B", body=body)
    return folder / "paper"


@styled
def chart(title):
    figure = new_figure(2, 1)
    figure.subplots().set(title=title, xticks=[], yticks=[])
    return figure


def test_a_table_is_read_with_its_spans_intervals_headings_and_note():
    (table,) = PageParts(
        "<h2>A</h2><h3>old</h3><h2>B</h2><h3>C</h3><table></table><div><table>"
        '<tr><th rowspan="2">class</th><th colspan="2">test</th></tr><tr><th>x</th><th>y</th></tr>'
        '<tr><th scope="row">a &amp; b</th><td>1 <span class="range">0 to 2</span></td></tr>'
        '</table></div><p class="note">Of <b>all</b>.</p><p class="note">Another.</p>'
    ).tables
    assert [[cell.text for cell in row] for row in table.rows] == [
        ["class", "test", "test"],
        ["class", "x", "y"],
        ["a & b", "1 (0 to 2)", ""],
    ]
    assert (table.headings, table.note) == (["B", "C"], "Of all.")


def test_a_table_is_named_by_the_summary_that_it_lies_under():
    table = "<table><tr><td>1</td></tr></table>"
    page = f"<h2>Conclusion</h2><details><summary>dr</summary>{table}</details>{table}"
    found = [each.headings for each in PageParts(page).tables]
    assert found == [["Conclusion", "dr"], ["Conclusion"]]


@needs_latex
def test_a_wide_and_long_table_prints_every_value_beside_its_rows_name(tmp_path):
    rows = [[f"row{r}", *(f"{r}.{c:02}" for c in range(30))] for r in range(50)]
    table = Table("", ["name", *(f"c{c}" for c in range(30))], rows)
    printed = {}
    for line in compiled(page_of(tmp_path, table.html())).splitlines():
        if line.strip().startswith("row"):
            name, *values = line.split()
            printed.setdefault(name, []).extend(values)
    assert printed == {row[0]: row[1:] for row in rows}


@needs_latex
def test_awkward_names_and_every_reference_compile(tmp_path):
    methods = Methods()
    things = [thing for work in references().values() for thing in work["cited_for"]]
    methods.add(" ".join(AWKWARD), cite(*things), ".")
    write_methods(tmp_path, methods)
    table = Table("", AWKWARD[:2], [[name, "long/path_" * 9] for name in AWKWARD], AWKWARD[1])
    text = compiled(page_of(tmp_path, "<h2>100% {</h2>" + table.html()))
    assert text.count("50% & $5") == 3 and text.count("U+826F") == 2
    assert f"[{len(references())}]" in text


def test_every_reference_is_for_a_plugin_that_exists():
    things = [thing.split(" ", 1) for work in references().values() for thing in work["cited_for"]]
    plugins = [(kind, name) for kind, name in things if kind in registry.KINDS]
    assert plugins and all(name in registry.available(kind) for kind, name in plugins)


def test_every_kind_of_figure_becomes_an_svg_with_real_text(tmp_path):
    with VectorFigures("svg").collecting():
        strips = with_row_names_apart(chart("grid")).strips
        body = f'<h2>One</h2><img src="{embedded(chart(" ".join(AWKWARD[:4])))}" alt="../Chart">'
        body += "<h2>Two</h2>" + "".join(f'<img src="{strip.source}" alt="">' for strip in strips)
        for_paper("extra", lambda: chart("a\x01b"))
        paper = page_of(tmp_path, body)
    texts = {
        file.name: [text.text for text in ElementTree.parse(file).findall(".//{*}text")]
        for file in (paper / "figures").iterdir()
    }
    assert texts == {
        "one-chart.svg": [" ".join(AWKWARD[:4])],
        "two.svg": ["grid"],
        "extra.svg": [r"a\x01b"],
    }


def test_no_figure_is_drawn_for_a_paper_unless_it_is_asked_for(tmp_path):
    with VectorFigures("png").collecting():
        for_paper("extra", lambda: pytest.fail("drawn"))
        paper = page_of(tmp_path, f'<img src="{embedded(chart("a"))}">')
    assert not (paper / "figures").exists()
    with pytest.raises(CapsxError, match="png, pdf, svg"):
        VectorFigures("eps")


def test_folds_that_were_trained_differently_are_not_said_to_be_alike():
    settings = {"batch_size": 7, "lr": 0.02, "schedule": "decay", "decay": 0.5, "seed": 3}
    settings |= {"weight_decay": 0.0, "augment": "none"}
    folds = [
        {
            "architecture": "dr",
            "input_shape": [1, 8, 9],
            "training": {"dataset": "scans", "fold": {"count": 2}, "settings": settings | own},
        }
        for own in ({"epochs": 4, "images": 10, "balance": True}, {"epochs": 5, "images": 11})
    ]
    text = Methods([model_words("dr", folds)]).markdown()
    assert "10 to 11 images of scans for 4 to 5 epochs" in text
    assert "equally often for 1 of the 2 models" in text
    assert "standardised" not in text and "routing" not in text.split("## References")[0]


@pytest.fixture(scope="module")
def trained():
    model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
    capsx.train(model, capsx.dataset("digits", limit=50), epochs=1, seed=5, batch_size=25, lr=0.007)
    return model


def cited(paper):
    return set(re.findall(r"@\w+\{(\w+),", (paper / "references.bib").read_text()))


@needs_latex
@pytest.mark.filterwarnings("ignore::capsx.core.CapsxWarning")
def test_an_inspection_gives_a_paper_that_compiles(tmp_path, trained):
    data = capsx.dataset("digits", split="test", limit=20)
    found = capsx.inspect(
        trained, data, tmp_path, analyses=["classification", "evidence"], format="pdf"
    )
    paper = tmp_path / "paper"
    text = " ".join(compiled(paper).split())
    assert "50 images of digits for 1 epoch" in text and "learning rate of 0.007" in text
    assert f"{found.classification.accuracy.value:.1%}" in text
    used = "alpaydin1998 sabour2017 kingma2015 brown2001 newcombe2006 delong1988 capsx paszke2019"
    assert cited(paper) == set(used.split())
    figure = next((paper / "figures").glob("evidence-*.pdf"))
    assert "Reliance" in run(paper, "pdftotext", figure, "-")
    fonts = run(paper, "pdffonts", figure)
    assert "TrueType" in fonts and "Type 3" not in fonts


@pytest.mark.filterwarnings("ignore::capsx.core.CapsxWarning")
def test_edits_are_kept_and_a_users_data_is_not_cited_for_its_name(tmp_path, trained):
    data = capsx.dataset("digits", split="test", limit=20)
    own = capsx.core.ArrayDataset(*data.batch(range(20)), data.classes)
    own.name = "digits"
    capsx.inspect(trained, own, tmp_path, analyses=["classification"])
    assert "alpaydin1998" not in cited(tmp_path / "paper")
    (tmp_path / "paper/methods.tex").write_text("mine")
    capsx.inspect(trained, own, tmp_path, analyses=["classification"])
    assert [file.read_text() for file in (tmp_path / "paper").glob("*edited*")] == ["mine"]


def test_a_users_own_paper_is_not_replaced(tmp_path, trained):
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/references.bib").write_text("mine")
    with pytest.raises(CapsxError, match=r"references\.bib"):
        capsx.inspect(trained, capsx.dataset("digits", split="test", limit=20), tmp_path)


@pytest.mark.filterwarnings("ignore::capsx.core.CapsxWarning")
def test_a_benchmarks_methods_come_from_its_folder(tmp_path):
    grid = {"architectures": ["dr:channels=4,types=2"], "train": {"epochs": 1, "lr": 0.007}}
    grid |= {"datasets": [capsx.dataset("digits", limit=40)], "folds": 2, "analyses": "none"}
    capsx.benchmark(grid, tmp_path, explainers=["saliency"], metrics=["sparseness"], limit=4)
    manifest = tmp_path / "run.json"
    manifest.write_text(re.sub(r'"torch": "[^"]*"', '"torch": "0.1"', manifest.read_text()))
    write_report(tmp_path)
    text = (tmp_path / "paper/methods.md").read_text()
    assert "2-fold" in text and "rate of 0.007" in text and "PyTorch 0.1 " in text
    assert {"simonyan2014", "kokhlikyan2020", "chalasani2020"} < cited(tmp_path / "paper")
    assert not {"mcnemar1947", "selvaraju2017"} & cited(tmp_path / "paper")
