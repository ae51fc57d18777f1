from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from support.analysis_runs import measured, run_of, text_of
from support.helpers import as_bytes, close, noise, save_image
from support.rule_models import Rule

import capsx
from capsx.core import ArrayDataset, CapsxError
from capsx.core.preprocessing import Preprocessing
from capsx.data.views import View
from capsx.plugins.analyses.shortcut.analysis import ShortcutAnalysis, conclusion
from capsx.toolkit import read_stamp

CLASSES = ("dark", "light", "<b>$marked$")


def caliper():
    """A white cross on nothing, (2, 5, 5)."""
    stamp = torch.ones(2, 5, 5)
    stamp[1] = 0
    stamp[1, 2] = stamp[1, :, 2] = 1
    return stamp


@pytest.fixture
def scans():
    """Dark and light images, with no white pixel."""
    labels = torch.arange(60) % 2
    images = 0.2 * noise(60, 1, 28, 28) + 0.4 * labels[:, None, None, None]
    return ArrayDataset(images, labels, CLASSES)


def by_brightness(images):
    return images.mean(dim=(1, 2, 3)) > 0.3


def by_caliper(images):
    return torch.where(images.amax(dim=(1, 2, 3)) > 0.9, 2, by_brightness(images))


def run(rule, data, stamp=None, region=None):
    return measured(ShortcutAnalysis(stamp, region), Rule(rule, classes=CLASSES), data)


def plan_shortcut(data, stamp=None, region=None, seed=0):
    return ShortcutAnalysis(stamp, region).trial(
        run_of(SimpleNamespace(task=data.task), data, seed)
    )


def versions(trial, index):
    return trial.versions(trial.data[index][0], index)


def changed_box(before, after):
    """Top, left, bottom and right."""
    places = (before != after).any(dim=0).nonzero()
    return (*places.amin(dim=0).tolist(), *(places.amax(dim=0) + 1).tolist())


def test_a_model_that_uses_the_stamp_is_caught(scans):
    found = run(by_caliper, scans, caliper())
    assert (found.test.changes, found.control.changes, found.towards) == (60, 0, 2)
    assert (found.test.gained, found.test.lost) == ([0, 0, 60], [30, 30, 0])
    assert (found.accuracy.value, found.test.accuracy.value) == (1, 0)
    assert found.matters and found.excess.low > 0.85
    assert sorted(each.predicted for each in found.examples) == [[0, 2, 0]] * 3 + [[1, 2, 1]] * 3
    said = " ".join(conclusion(found))
    assert said.startswith("The stamp sways the model. The stamp changes 60 of 60")
    assert "towards '<b>$marked$': 60" in said
    assert "<b>" not in ShortcutAnalysis().section(found).html
    assert len(ShortcutAnalysis().figures(found)) == 6


def test_a_model_that_ignores_the_stamp_is_cleared(scans):
    found = run(by_brightness, scans, caliper())
    assert (found.test.changes, found.matters, found.towards) == (0, False, None)
    assert conclusion(found)[0].startswith("These images do not show")


def test_a_model_that_any_patch_upsets_is_not_blamed_on_the_stamp(scans):
    def by_flatness(images):
        return (images.diff(dim=3) == 0).flatten(1).any(dim=1)

    found = run(by_flatness, scans, caliper())
    assert (found.test.changes, found.control.changes, found.matters) == (60, 60, False)
    assert "could hide a shortcut" in conclusion(found)[-1]


def test_a_stamp_that_changes_as_many_but_towards_its_own_class_is_caught(scans):
    def rule(images):
        is_patched = (images.diff(dim=3) == 0).flatten(1).any(dim=1)
        return torch.where(images.amax(dim=(1, 2, 3)) > 0.9, 2, is_patched)

    found = run(rule, scans, caliper())
    assert (found.excess.value, found.matters, found.towards) == (0, True, 2)


def test_the_stamp_and_its_control_equal_loops():
    stamp, image = noise(4, 3, 5, seed=1), noise(1, 3, 10, 10)
    data = ArrayDataset(image, torch.tensor([0]), "a")
    found = versions(plan_shortcut(data, stamp, (0.2, 0.6, 0.7, 0.9)), 0)
    expected = image.repeat(3, 1, 1, 1)
    cells = [(y, x) for y in range(3) for x in range(5)]
    mean = sum(stamp[3, y, x] * image[0, :, 6 + y, 2 + x] for y, x in cells) / stamp[3].sum()
    for y, x in cells:
        for version, colour in ((1, stamp[:3, y, x]), (2, mean)):
            expected[version, :, 6 + y, 2 + x].lerp_(colour, stamp[3, y, x])
    close(found, expected)


def test_places_are_seeded_and_stay_in_the_region(scans):
    def boxes(region, seed=0):
        trial = plan_shortcut(scans, caliper(), region, seed)
        return [changed_box(*versions(trial, index)[:2]) for index in range(60)]

    assert boxes(None) == boxes(None) != boxes(None, seed=1)
    tops, lefts, bottoms, rights = np.array(boxes("0.5,0,1,0.25")).T
    assert (tops.min(), lefts.min(), bottoms.max(), rights.max()) == (0, 14, 7, 28)
    assert set(boxes((0.99, 0.99, 1, 1))) == {(23, 23, 28, 28)}


def test_a_stamp_shrinks_with_each_scan(tmp_path):
    for name, side in (("a/1.png", 56), ("a/2.png", 112), ("b/1.png", 112)):
        save_image(tmp_path / name, torch.zeros(1, side, side))
    data = View(capsx.dataset(tmp_path), preprocessing=Preprocessing(3, (28, 28)))
    red = Image.new("RGB", (16, 8), "red")
    trial = plan_shortcut(data, red, (0.5, 0.5, 0.51, 0.51))
    sums = torch.stack([versions(trial, index)[1].sum(dim=(1, 2)) for index in range(3)])
    close(sums, [[32, 0, 0], [8, 0, 0], [8, 0, 0]], 1e-2)
    assert trial.seen_size == (2, 4)
    with pytest.raises(CapsxError, match=r"60 pixels wide and 8 high.*1\.png: 56 by 56"):
        plan_shortcut(data, torch.ones(8, 60))


def test_a_stamp_lands_in_the_crop_that_the_model_sees():
    data = ArrayDataset(torch.zeros(20, 1, 60, 80), torch.zeros(20), "a")
    trial = plan_shortcut(View(data, preprocessing=Preprocessing(1, (20, 20), crop=20)), caliper())
    assert {float(versions(trial, index)[1].sum()) for index in range(20)} == {9}


def test_every_form_of_a_stamp_keeps_its_transparency(tmp_path):
    values = as_bytes(noise(4, 6, 7))
    array = values.permute(1, 2, 0).numpy()
    Image.fromarray(array).save(tmp_path / "stamp.png")
    for given in (values, values / 255, array, Image.fromarray(array), tmp_path / "stamp.png"):
        stamp = read_stamp(given, pixel_range=(0, 4095))
        close(torch.cat([stamp.colour, stamp.opacity]), values / 255)
    Image.fromarray(np.full((3, 3), 2000, np.uint16)).save(tmp_path / "deep.png")
    close(read_stamp(tmp_path / "deep.png", (0, 4000)).colour, torch.full((1, 3, 3), 0.5))


def test_a_region_is_hidden_beside_an_equal_one_elsewhere(scans):
    scans.images[1::2, :, :4, :7] = 1

    def by_corner(images):
        return images[:, 0, :4, :7].mean(dim=(1, 2)) > 0.9

    found = run(by_corner, scans, region=(0, 0, 0.25, 0.25))
    assert (found.test.lost, found.control.changes, found.matters) == ([0, 30, 0], 0, True)
    assert "7 by 7 pixels" in text_of(ShortcutAnalysis(), found)
    assert not run(by_brightness, scans, region=(0, 0, 0.25, 0.25)).matters

    trial = plan_shortcut(scans, region=(0.25, 0.5, 0.75, 0.75))
    for index in range(60):
        image, hidden, control = versions(trial, index)
        top, left, bottom, right = changed_box(image, control)
        assert changed_box(image, hidden) == (14, 7, 21, 21)
        assert (bottom - top, right - left) == (7, 14) and (bottom <= 14 or top >= 21)
        rest = (
            torch.cat([image[:, :14], image[:, 21:]], 1),
            image[:, 14:21, [*range(7), *range(21, 28)]],
        )
        assert (
            hidden[0, 14, 7]
            == control[0, top, left]
            == torch.cat([x.flatten() for x in rest]).median()
        )


@pytest.mark.parametrize(
    ("stamp", "region", "words"),
    [
        (torch.ones(29, 3), None, "larger than what the model sees"),
        (torch.zeros(4, 5, 5), None, "wholly transparent"),
        (Image.new("RGBA", (5, 5)), None, "wholly transparent"),
        ("missing.png", None, "Cannot read the image missing.png"),
        (torch.full((5, 5), 255.0), None, r"must be in \[0, 1\]"),
        (torch.ones(5, 5, 5), None, "1 or 3 channels"),
        (np.ones((4, 4, 3)), None, "first or last"),
        ((0, 0, 0.5, 0.5), None, "Give a region as shortcut_region="),
        (None, (0, 0, 14, 14), "outside the image"),
        (None, "0,0,nan,1", "outside the image"),
        (caliper(), (-0.1, 0, 0.5, 0.5), "outside the image"),
        (None, (0.5, 0, 0.2, 1), "is empty"),
        (None, "top left", "left, top, right and bottom"),
        (None, (0, 0, 0.01, 0.5), "no whole pixel"),
        (None, (0.2, 0.2, 0.8, 0.8), "no room for the control"),
    ],
)
def test_bad_input_is_refused_with_no_model(scans, stamp, region, words):
    with pytest.raises(CapsxError, match=words):
        plan_shortcut(scans, stamp, region)
