"""The benchmark's page in Chromium: three models, failed cells and long class names."""

import shutil
import warnings
from types import SimpleNamespace

import pytest
from support.helpers import SMALL, read_csv

import capsx
from capsx import registry
from capsx.core import ArrayDataset, Explainer
from capsx.runner import demonstration
from capsx.runner.report import charts, terminal

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

SCRIPT = "</script><script>document.title = 'broken'</script>"
LONG = "invasive ductal carcinoma with microcalcifications of the upper outer quadrant, grade "
UNBROKEN = "Pneumonoultramicroscopicsilicovolcanoconiosis_" * 2
CLASSES = [f"{LONG}1", f"{LONG}2", UNBROKEN, SCRIPT, *"456789"]
METRICS = ["relevance-gain", "class-sensitivity", "model-sensitivity"]
METRICS += ["max-sensitivity:samples=1", "localisation"]
PHONE = {"width": 390, "height": 800}


class Broken(Explainer):
    def attribute(self, model, batch):
        raise RuntimeError(f"{SCRIPT} {UNBROKEN}")


class InkMasked(ArrayDataset):
    def mask(self, index):
        return self.images[index, 0] > 0.5


@pytest.fixture(scope="module")
def run(checkpoint, digits, tmp_path_factory):
    """Two trained models and an untrained one. Only the first is drawn, to save time."""
    out = tmp_path_factory.mktemp("page")
    models = [capsx.load(checkpoint), capsx.load(checkpoint)]
    models.append(capsx.build("dr", (1, 28, 28), 10, seed=0, **SMALL))
    for model in models:
        model.classes = list(CLASSES)
    data = InkMasked(*digits.batch(range(60)), CLASSES)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        warnings.simplefilter("ignore", capsx.CapsxWarning)
        patch.setattr(registry, "_registered", dict(registry._registered))
        patch.setattr("capsx.runner.report.files.MAX_ILLUSTRATED", 1)
        capsx.register("explainer", "broken", Broken)
        results = capsx.benchmark(
            out=out,
            models=models,
            datasets=[data],
            explainers=["auto", "broken"],
            metrics=METRICS,
            limit=12,
            names={"dr": UNBROKEN},
        )
    return SimpleNamespace(results=results, out=out)


@pytest.fixture
def page(browser, run):
    with browser.new_context(offline=True) as context:
        page, errors, requests = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((run.out / "report.html").as_uri())
        yield page
    assert errors == [] and all(url.startswith(("file:", "data:")) for url in requests)


def open_everything(page):
    page.locator("details").evaluate_all("all => all.forEach(one => one.open = true)")


def test_the_conclusions_come_first_then_pictures_then_tables(page, run):
    assert page.locator("h2").all_inner_texts()[:3] == ["Conclusion", "Pictures", "Tables"]
    headlines = [found.headline for found in run.results.conclusions]
    assert page.locator(".conclusion strong").all_inner_texts() == headlines
    assert headlines[2] == "Improve the model before choosing an explainer."
    # Twelve digits are too few to tell a map from that of another digit of its class.
    assert "auto beats the best fixed guess, but not another image's map" in headlines[0]
    assert page.locator(".conclusion").last.bounding_box()["y"] < page.viewport_size["height"]
    assert terminal.summary(run.results).splitlines()[1].strip() == headlines[0]
    rows = read_csv(run.out / "conclusions.csv")
    assert [row["text"] for row in rows] == list(map(str, run.results.conclusions))


def test_failed_cells_are_a_caution_and_their_error_stays_text(page):
    page.locator(".conclusion summary").first.click()
    assert "Scoring failed for broken" in page.locator(".cautions").first.inner_text()
    assert SCRIPT in page.locator("table.prose").last.inner_text()
    assert page.title() == "capsx benchmark"


def test_every_metric_and_control_has_its_line(page, run):
    open_everything(page)
    lines = page.locator("dl > div").all_inner_texts()
    manifest = run.results.manifest
    entries = [*manifest.metrics, *(entry for entry in manifest.explainers if entry.control)]
    assert "mean-mask" in [entry.label for entry in entries]
    for entry in entries:
        summary = entry.summary.removeprefix("Control: ")
        assert summary.endswith(".")
        assert any(line.startswith(entry.label) and summary[1:] in line for line in lines)


def test_steadiness_is_not_judged_against_a_control_that_ignores_the_image(page):
    table = page.locator("#model-1 ~ .scroll table").first
    headings = table.locator("th").all_inner_texts()
    column = headings.index("max-sensitivity:samples=1 ↓")
    value = table.locator("tr").nth(1).locator("td").nth(column)
    assert float(value.inner_text().split()[0]) > 0 and value.get_attribute("class") is None
    assert "not judged against the controls" in page.inner_text("body")


def test_control_curves_differ_in_their_dashes_and_markers(run):
    manifest = run.results.manifest
    styles = charts.line_styles(run.results)
    controls = [styles[entry.key] for entry in manifest.explainers if entry.control]
    assert len(controls) == 6
    for trait in ("ls", "marker"):
        assert len({style[trait] for style in controls}) == 6


def test_nothing_is_cut_off_on_a_phone(page):
    page.set_viewport_size(PHONE)
    open_everything(page)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    overflowing = page.locator("body *:not(.scroll *)").evaluate_all(
        "all => all.filter(one => one.getBoundingClientRect().right > innerWidth)"
        ".map(one => one.outerHTML.slice(0, 80))"
    )
    assert overflowing == []


def test_row_names_stay_in_sight_on_a_phone(page):
    page.set_viewport_size(PHONE)
    open_everything(page)
    scrolled = page.locator(".scroll").evaluate_all(
        """all => all.flatMap(box => {
            box.scrollLeft = box.scrollWidth;
            const name = box.querySelector('td, img:not(:last-child)');
            if (!box.scrollLeft || !name) return [];
            const inner = name.getBoundingClientRect(), outer = box.getBoundingClientRect();
            return [[name.tagName, inner.left - outer.left, inner.width / outer.width]];
        })"""
    )
    assert (
        page.locator("table.numbers tr").nth(2).locator("td").first.inner_text() == "dr (2) on data"
    )
    assert {tag for tag, _, _ in scrolled} == {"TD", "IMG"}
    assert all(abs(offset) < 1 and share < 0.55 for _, offset, share in scrolled), scrolled


def test_the_demo_concludes_and_its_pages_link_to_each_other(
    browser, checkpoint, digits, tmp_path, monkeypatch, no_figures
):
    few_digits = ArrayDataset(*digits.batch(range(30)), digits.classes)
    small = SimpleNamespace(
        build=lambda *given, **options: capsx.load(checkpoint),
        dataset=lambda *given, **options: few_digits,
        explain=capsx.explain,
    )
    monkeypatch.setattr(demonstration, "api", small)
    monkeypatch.setattr(demonstration, "train", lambda *given, **options: None)
    results = capsx.demo(tmp_path)
    (found,) = results.conclusions
    assert (found.metric, results.manifest.explainers[0].label) == ("relevance-gain", "auto")
    assert found.outcome == "recommended"
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<h2>Checked heatmaps</h2>" in report and 'id="evidence-' in report

    capsx.write_report(tmp_path)  # which keeps the link
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        page.goto((tmp_path / "report.html").as_uri())
        for address in ("ranking/report.html", "report.html"):
            link = page.locator("a").first
            assert link.bounding_box()["y"] < 200
            link.click()
            page.wait_for_url((tmp_path / address).as_uri())
