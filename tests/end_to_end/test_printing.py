"""Each kind of page, printed to A4 in Chromium, holds all that the screen shows."""

import io
import shutil
import string
import unicodedata
import warnings

import pypdf
import pytest
import torch
from support.helpers import SMALL

import capsx
from capsx.core import ArrayDataset

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

CLASSES = [f"{letter}-shaped" for letter in string.ascii_uppercase]
SMALLEST_POINTS = 7
#: Each row's text: that of its names, and that of each other cell. Closed sections count too.
ROWS = """rows => rows.map(row => {
    const names = 1 + (row.closest("table").querySelector("th[scope=row]")?.cellIndex ?? 0);
    const texts = [...row.cells].map(cell => cell.textContent);
    return [texts.slice(0, names).join(""), texts.slice(names)];
})"""
SENTENCES = (
    ".warning:visible, .cautions li, .conclusion strong, p.conclusion, .about div, details p"
)


def letters():
    """26 classes, each of which lights one row of the image."""
    labels = torch.arange(78) % 26
    images = torch.rand(78, 1, 28, 28, generator=torch.Generator().manual_seed(0)) / 2
    images[torch.arange(78), 0, labels] = 1
    return ArrayDataset(images, labels, CLASSES)


def untrained(seed=0):
    model = capsx.build("dr", (1, 28, 28), 26, seed=seed, decoder=False, **SMALL)
    model.classes = list(CLASSES)
    return model


def inspection(out, checkpoint):
    capsx.inspect(untrained(), letters(), out, analyses=["classification", "robustness:images=26"])


def ranking(out, checkpoint):
    capsx.rank(untrained(), letters(), out, classes=0, page_images=40)


def benchmark(out, checkpoint):
    """With more than two models, the conclusions and their cautions are closed."""
    metrics = ["relevance-gain", "class-sensitivity", "density"]
    metrics += [f"max-sensitivity:samples=1,radius=0.{step}" for step in range(10, 20)]
    models = [capsx.load(checkpoint) for _ in range(3)]
    data = capsx.dataset("digits", split="test", limit=20)
    capsx.benchmark(
        out=out, models=models, datasets=[data], explainers=["auto"], metrics=metrics, limit=3
    )


def comparison(out, checkpoint):
    capsx.compare(untrained(0), untrained(1), letters(), out)


def squeezed(text):
    """Without what line breaks and ligatures change."""
    return "".join(unicodedata.normalize("NFKC", text).split())


def printed_text(page):
    """The text that lies on the paper in type that can be read."""
    pieces = []
    for sheet in pypdf.PdfReader(io.BytesIO(page.pdf(format="A4"))).pages:

        def keep(text, transform, text_matrix, font, size, width=float(sheet.mediabox.width)):
            scale = abs(transform[0]) + abs(transform[1])
            left = transform[4] + transform[0] * text_matrix[4] + transform[2] * text_matrix[5]
            if size * scale >= SMALLEST_POINTS and left < width:
                pieces.append(text)

        sheet.extract_text(visitor_text=keep)
    return squeezed("".join(pieces))


def is_printed(name, cells, printed):
    """Whether every cell follows its row's name, in one block of the table or in several."""
    block_starts = [0]
    for end in range(1, len(cells) + 1):
        if any(squeezed(name + "".join(cells[start:end])) in printed for start in block_starts):
            block_starts.append(end)
    return len(cells) in block_starts and squeezed(name) in printed


@pytest.mark.parametrize("write", [inspection, ranking, benchmark, comparison])
def test_a_printed_page_has_every_row_column_and_caution(
    write, browser, checkpoint, tmp_path, no_figures
):
    with warnings.catch_warnings(action="ignore", category=capsx.CapsxWarning):
        write(tmp_path, checkpoint)
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((tmp_path / "report.html").as_uri())
        if write is ranking:
            page.click("#show-matrix")
        rows = page.locator("tr").evaluate_all(ROWS)
        sentences = page.locator(SENTENCES).all_text_contents()
        on_screen = page.inner_text("body")
        printed = printed_text(page)
        assert page.inner_text("body") == on_screen

    assert len(rows) > 26 and sentences
    assert [name for name, cells in rows if not is_printed(name, cells, printed)] == []
    assert [each for each in sentences if squeezed(each) not in printed] == []
