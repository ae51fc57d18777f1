"""The ranking page in Chromium. The tests share one browser and one small study."""

import itertools
import shutil
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from support.helpers import read_csv, save_image

import capsx

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")

ODD = '<b>&"é #=+%'
SCRIPT = "</script><script>document.title = 'broken'</script>"
LONG = "invasive ductal carcinoma with microcalcifications of the upper outer quadrant, grade "
UNBROKEN = "Pneumonoultramicroscopicsilicovolcanoconiosis_" * 2
CLASSES = ["0", f"{LONG}2", f"{LONG}3", UNBROKEN, ODD, SCRIPT, "6", "7", "8", "9"]
LINKS = {"The <benchmark>": "../other.html"}


@pytest.fixture(scope="module")
def ranked(checkpoint, digits, tmp_path_factory):
    """A study of files, in which the class SCRIPT has no images and the first label is wrong."""
    folder, model = tmp_path_factory.mktemp("ranked"), capsx.load(checkpoint)
    model.classes = list(CLASSES)
    for index in range(60):
        image, label = digits[index]
        label = label if index else (label + 3) % 10
        if CLASSES[label] != SCRIPT:
            save_image(folder / "data" / CLASSES[label] / f"{index}.png", image)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", capsx.CapsxWarning)
        data = capsx.dataset(folder / "data")
        study = capsx.rank(model, data, folder / "out", classes="0", links=LINKS)
    (folder / "other.html").write_text("<title>other</title>")
    rows = read_csv(folder / "out/ranking.csv")
    out = folder / "out"
    return SimpleNamespace(study=study, rows=rows, out=out, address=(out / "report.html").as_uri())


@pytest.fixture
def page(browser, ranked):
    with browser.new_context(offline=True) as context:
        page, errors, requests = context.new_page(), [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(ranked.address)
        yield page
    assert errors == [] and all(url.startswith(("file:", "data:")) for url in requests)


def shown(page):
    return page.locator(".card").evaluate_all("cards => cards.map(card => card.dataset.index)")


def indices_of(ranked, name):
    rows = sorted(ranked.rows, key=lambda row: int(row["rank"]))
    return [row["index"] for row in rows if row["label"] == name]


def view(page):
    """All that a reader sees of the view, once the page has caught up with its address."""
    page.wait_for_function("shownAddress === location.hash")
    page.evaluate("new Promise(done => requestAnimationFrame(() => setTimeout(done)))")
    return {
        "picker": page.input_value("#class"),
        "heading": page.inner_text("#heading"),
        "cards": shown(page),
        "matrix": page.is_visible("#matrix"),
        "picked": page.locator(".picked, [aria-pressed=true]").all_text_contents(),
        "notice": page.is_visible("#unknown-view"),
    }


def test_each_control_shows_its_images(page, ranked):
    assert all(f"/{row['label']}/" in row["path"] for row in ranked.rows)
    page.select_option("#class", label=ODD)
    assert page.inner_text("#heading") == f"Class {ODD}"
    assert shown(page) == indices_of(ranked, ODD)
    assert page.locator(".card .tile").count() == 5 * len(shown(page))
    assert page.locator(".card img").first.evaluate("image => image.naturalWidth") == 28

    ours = [row for row in ranked.rows if row["label"] == ODD]
    rival = ours[0]["rival"]
    page.click("#show-matrix")
    page.click(f"#matrix button[data-label='4'][data-rival='{CLASSES.index(rival)}']")
    assert sorted(shown(page)) == sorted(row["index"] for row in ours if row["rival"] == rival)
    page.click("#show-suspects")
    assert shown(page) == [str(index) for index in ranked.study.suspects] != []
    page.select_option("#class", value="5")
    assert shown(page) == [] and page.title() != "broken"


def test_reload_back_and_forward_keep_the_view(page, ranked):
    steps = [
        lambda: page.select_option("#class", value="2"),
        lambda: page.select_option("#class", value="4"),
        lambda: page.click("#show-matrix"),
        lambda: page.locator("#matrix button").first.click(),
        lambda: page.click("#show-suspects"),
    ]
    views = [view(page)]
    for step in steps:
        step()
        views.append(view(page))
        assert views[-1] != views[-2]
    assert (views[1]["picker"], views[1]["cards"]) == ("2", indices_of(ranked, CLASSES[2]))
    for expected in views[-2::-1]:
        page.go_back()
        assert view(page) == expected
    for expected in views[1:]:
        page.go_forward()
        assert view(page) == expected
        page.reload()
        assert view(page) == expected


def test_the_link_at_the_top_leads_away_and_back(page):
    page.select_option("#class", value="3")
    before, link = view(page), page.get_by_role("link", name="The <benchmark>")
    assert link.bounding_box()["y"] < page.locator("#summary").bounding_box()["y"]
    link.click()
    page.wait_for_url("**/other.html")
    page.go_back()
    assert view(page) == before


def test_a_stale_or_bad_address_says_so_and_shows_the_first_view(page, ranked):
    first = view(page)
    assert not first["notice"]
    for bad in ("class=gone", "class=4", "class=0&rival=0", "list=constructor", "%E0%A4%A", "x"):
        page.goto(f"{ranked.address}#{bad}")
        assert view(page) == first | {"notice": True}, bad
    page.reload()
    assert view(page) == first | {"notice": True}
    page.select_option("#class", value="1")
    assert not view(page)["notice"] and shown(page) == indices_of(ranked, CLASSES[1])


def test_cards_have_a_key_and_name_their_method_and_class(page, ranked):
    study = ranked.study
    method = capsx.explain(study.model, study.data[0][0], "auto").method
    assert page.inner_text("#method") == method != "auto"
    page.click("#show-suspects")
    labels = np.array(CLASSES)[study.labels[study.suspects]]
    expected = [f"map: {method} for class {label}" for label in labels]
    assert page.locator(".card .explained").all_text_contents() == expected
    terms = ", ".join(page.locator("#key dt").all_text_contents())
    captions = page.locator(".card").first.locator(".tile + div").all_text_contents()
    assert len(captions) == 5 and all(caption in terms for caption in captions[1:])


CUT_OFF = """() => [...document.body.querySelectorAll("*")]
    .filter(element => !element.closest(".scroll table, option"))
    .filter(element => {
        const box = element.getBoundingClientRect();
        return box.left < 0 || box.right > document.documentElement.clientWidth;
    })
    .map(element => element.outerHTML.slice(0, 80))"""


def test_at_390_pixels_nothing_is_cut_off_and_row_names_stay(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.click("#show-matrix")
    for label in ("1", "3"):
        page.select_option("#class", value=label)
        assert page.evaluate(CUT_OFF) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= 390

    scroller, name = page.locator("#runners-up .scroll"), page.locator("#matrix tr th").nth(14)
    assert name.inner_text() == UNBROKEN
    before = name.bounding_box()
    assert scroller.evaluate("box => { box.scrollLeft = 1e4; return box.scrollLeft }") > 0
    assert name.bounding_box() == before and before["x"] + before["width"] < 390 / 2


def test_the_cards_print(page):
    """By default a browser prints no backgrounds, and nor does this PDF."""

    def pictures_in_print():
        return page.pdf().count(b"/Subtype /Image")

    page.select_option("#class", value="5")
    without_cards = pictures_in_print()
    page.select_option("#class", value="1")
    assert pictures_in_print() - without_cards >= 5 * len(shown(page)) > 0


def test_arrow_keys_in_the_picker_are_one_step_of_history(page):
    first = view(page)
    page.focus("#class")
    for _ in range(3):
        page.keyboard.press("ArrowDown")
    assert view(page)["picker"] == "3"
    page.go_back()
    assert view(page) == first


def test_a_copy_without_its_neighbours_has_no_dead_link(page, ranked, tmp_path):
    alone = tmp_path / "alone/report.html"
    alone.parent.mkdir()
    shutil.copy(ranked.out / "report.html", alone)
    page.goto(alone.as_uri())
    assert page.inner_text(".missing").startswith("The <benchmark>")
    assert page.locator("a").count() == 0


def test_the_page_opens_on_a_few_images_from_both_ends_of_the_class(browser, checkpoint, tmp_path):
    data = capsx.dataset("digits", split="test", limit=140)
    study = capsx.rank(checkpoint, data, tmp_path, classes="8")
    ranking = [str(row["index"]) for row in study.rows(study.ranking("8"))]
    with browser.new_context(offline=True, viewport={"width": 390, "height": 800}) as context:
        page = context.new_page()
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator(".card img").first.bounding_box()["y"] < 700
        few = shown(page)
        assert len(few) == 12 < len(ranking) and (few[0], few[-1]) == (ranking[0], ranking[-1])
        page.click("#show-more")
        assert shown(page) == ranking and not page.is_visible("#show-more")
        assert page.locator(".about dd").all_inner_texts() == [
            str(checkpoint),
            "digits",
            "test",
            "all 140 that the limit drew from 360",
            capsx.__version__,
        ]


def test_the_captions_of_a_class_figure_do_not_overlap(ranked):
    figure = ranked.study.plot(CLASSES[1])
    figure.draw_without_rendering()
    boxes = [
        text.get_window_extent() for axes in figure.axes for text in axes.texts if text.get_text()
    ]
    assert len(boxes) > 4 and not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
