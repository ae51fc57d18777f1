"""`evidence`, on a network that is known to answer to one small pattern."""

import json
import re

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torch import nn

import capsx
from capsx.api.fold_models import FoldModels
from capsx.core import Architecture, ArrayDataset, Trace
from capsx.plugins.analyses.evidence import suspicion
from capsx.plugins.analyses.evidence.analysis import EvidenceAnalysis
from capsx.plugins.analyses.evidence.crops import shown_crop
from capsx.plugins.analyses.evidence.grouping import even_samples, grouped_rows
from tests.support.analysis_runs import measured, text_of

SIDE = 32


class SpotFinder(Architecture):
    """Says `ill` for a white spot of 3 × 3 pixels, and else `well`, whose score is constant."""

    def __init__(self, gain=1.0):
        super().__init__((1, SIDE, SIDE), 2)
        self.classes = ["well", "<i>ill"]
        self.features = nn.Sequential(nn.Conv2d(1, 1, 3, padding=1), nn.ReLU())
        self.head = nn.Conv2d(1, 1, 1, bias=False)
        nn.init.constant_(self.features[0].weight, gain)
        nn.init.constant_(self.features[0].bias, -8 * gain)
        nn.init.constant_(self.head.weight, 1 / gain)
        self.baseline.zero_()

    def trace(self, images, frozen=False):
        ill = self.head(self.features(images)).sum(dim=(1, 2, 3))
        return Trace(torch.stack([torch.full_like(ill, 0.25), ill], dim=1))


class Spots(ArrayDataset):
    """Every second image has a spot. A mask is a square on the spot, far from it, or empty."""

    def __init__(self, place=None, masks=None, count=36):
        generator = torch.Generator().manual_seed(0)
        images = torch.rand(count, 1, SIDE, SIDE, generator=generator) / 2
        self.places = torch.randint(3, SIDE - 3, (count, 2), generator=generator)
        if place:
            self.places[:] = torch.tensor(place)
        for image, (row, column) in zip(images[1::2], self.places[1::2], strict=True):
            image[:, row - 1 : row + 2, column - 1 : column + 2] = 1
        self.masks = masks
        super().__init__(images, torch.arange(count) % 2, ["well", "<i>ill"])

    def mask(self, index):
        if self.masks is None:
            return None
        mask = torch.zeros(SIDE, SIDE, dtype=torch.bool)
        if self.masks != "empty" and index % 2:
            row, column = (self.places[index] + (SIDE // 2 if self.masks == "far" else 0)) % SIDE
            mask[max(row - 2, 0) : row + 3, max(column - 2, 0) : column + 3] = True
        return mask


def ill_group(data, model=None):
    [group] = measured(EvidenceAnalysis(), model or SpotFinder(), data).classes[1].groups
    return group


@pytest.mark.parametrize(
    ("place", "masks", "is_shortcut", "inside"),
    [
        ((3, 28), None, True, None),
        ((3, 28), "on", False, 1),
        ((3, 28), "empty", True, None),
        ((16, 16), None, False, None),  # as a centred subject is
        (None, None, False, None),
        (None, "on", False, 1),
        (None, "far", True, 0),
        (None, "empty", False, None),
    ],
)
def test_a_shortcut_lies_outside_the_masks_or_at_one_place(place, masks, is_shortcut, inside):
    group = ill_group(Spots(place, masks))
    assert (group.shortcut, group.inside_masks) == (is_shortcut, inside)


def test_members_are_the_peaks_of_autos_maps_and_blank_maps_are_left_out():
    model, data = SpotFinder(), Spots()
    found = measured(EvidenceAnalysis(), model, data)
    members = [each for group in found.classes[1].groups for each in group.members]
    assert {each.index: list(each.position) for each in members} == {
        index: data.places[index].tolist() for index in range(1, 36, 2)
    }
    assert (found.blank_maps, found.classes[0].groups) == (18, [])


def test_reliance_is_the_margin_with_the_crop_moved_less_that_with_it_hidden(monkeypatch):
    data = Spots((3, 28))
    data.images[1::2, :, 2:5, 27:30] -= torch.linspace(0, 0.05, 18).view(-1, 1, 1, 1)
    model = SpotFinder()
    # Hiding the spot leaves no score, and hiding another place leaves it whole.
    losses = model(data.images[1::2])[:, 1].detach().numpy()
    monkeypatch.setattr("capsx.plugins.analyses.evidence.measuring.RELIANCE_SHARE", 1)
    group = ill_group(data, model)
    assert group.reliance == pytest.approx(losses.mean(), rel=1e-4)
    interval = stats.t.interval(0.95, 17, losses.mean(), stats.sem(losses))
    assert group.reliance_interval == pytest.approx(interval, rel=1e-4)
    assert group.margin == pytest.approx(losses.mean() - 0.25, rel=1e-4)


def test_masks_that_cannot_be_read_lose_only_themselves():
    class Unreadable(Spots):
        def mask(self, index):
            raise capsx.CapsxError("The mask is damaged.")

    found = measured(EvidenceAnalysis(), SpotFinder(), Unreadable((3, 28)))
    assert found.shortcuts == [(1, 0)]
    assert "The mask is damaged." in text_of(EvidenceAnalysis(), found)


def test_it_runs_where_the_caller_has_switched_gradients_off():
    model, data = SpotFinder(), Spots((3, 28))
    with torch.inference_mode():
        assert capsx.inspect(model, data, analyses="evidence").headlines


def test_a_few_patients_name_no_shortcut():
    data = Spots((3, 28))
    data.groups = [f"patient {index // 12}" for index in range(36)]
    group = ill_group(data)
    assert group.at_one_place and not group.shortcut


def test_a_shortcut_that_moves_about_is_outside_the_masks_and_an_edge_is_not():
    anywhere = np.array([0, 0, 0, 0, 0.02, 0.04, 0.1, 0.2, 0.3, 0.4])
    on_the_edge = np.array([0, 0, 0, 0.01, 0.01, 0.02, 0.02, 0.03, 0.04, 0.06])
    inside_with_strays = np.array([0, 0, 0, 0, 0, 0, 0, 0.3, 0.4, 0.5])
    found = [suspicion.outside_masks(each) for each in (anywhere, on_the_edge, inside_with_strays)]
    assert found == [True, False, False]


def test_reliance_must_be_both_sure_and_large():
    assert suspicion.is_relied_on(0.2, 0.1, margin=0.5)
    assert not suspicion.is_relied_on(0.2, -0.1, margin=0.5)
    assert not suspicion.is_relied_on(0.002, 0.001, margin=0.5)


def test_one_place_counts_in_the_middle_only_if_the_other_groups_are_scattered():
    middle, scattered = np.full((10, 2), 0.5), np.random.default_rng(0).random((40, 2))
    assert suspicion.at_one_place([middle, scattered]) == [True, False]
    assert suspicion.at_one_place([middle, middle - 0.2, middle - 0.4]) == [False, False, True]


def test_the_page_opens_with_the_shortcut_and_links_to_its_group(tmp_path):
    found = capsx.inspect(
        SpotFinder(), Spots((3, 28)), tmp_path, analyses=["classification", "evidence"]
    )
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    [target] = re.findall(
        r'class="headline">.*at the top right.*href="#(.*?)"', page.split("<nav>")[0]
    )
    assert f'class="kind shortcut" id="{target}"' in page and "<i>ill" not in page
    assert found.printed_lines[0] == found.headlines[0]
    [group] = json.loads((tmp_path / "inspect.json").read_text())["evidence"]["classes"][1][
        "groups"
    ]
    assert group["share"] == 1 and group["reliance"] > 0.5
    assert group["members"][0]["position"] == [3, 28]


@pytest.mark.filterwarnings("ignore::capsx.core.CapsxWarning")
def test_an_index_is_in_the_given_data_though_that_is_a_subset_and_some_was_seen():
    data = capsx.dataset("digits", limit=40)
    model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2, decoder=False)
    capsx.train(model, data, epochs=1, validation=0.5)
    found = capsx.inspect(model, data, analyses=["evidence"])
    members = [m for each in found.evidence.classes for group in each.groups for m in group.members]
    assert found.seen_images and len(members) == 40 - found.seen_images
    maps = capsx.explain(model, data).maps
    for member in members:
        assert maps[member.index][member.position] == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(("gain", "fold", "images"), [(1, None, 36), (2, 1, 18)])
def test_folds_are_pooled_only_if_their_trunks_agree(gain, fold, images):
    folds = FoldModels([SpotFinder(), SpotFinder(gain)], np.arange(36) // 18)
    found = measured(EvidenceAnalysis(), folds, Spots())
    assert (found.fold, found.images) == (fold, images)
    assert ("fold 1's images alone" in text_of(EvidenceAnalysis(), found)) == bool(fold)


@pytest.mark.parametrize(
    ("name", "options", "side"),
    [("dr", {"channels": 4, "types": 2}, 28), ("backbone", {"preset": "tiny"}, 64)],
)
def test_features_are_those_of_the_cells_around_the_peak(name, options, side):
    from capsx.api.passes import stream
    from capsx.toolkit import TrunkTrace, auto_peaks, upsample

    if name == "backbone":
        pytest.importorskip("timm")
    model = capsx.build(name, (1, side, side), 3, seed=0, **options).eval()
    images = torch.rand(4, 1, side, side, generator=torch.Generator().manual_seed(0))
    scores, found = model(images).detach(), []
    stream(
        model,
        images,
        lambda ready, batch: auto_peaks(ready, batch, scores, 0),
        collect=found.append,
        gradients=True,
    )
    [peaks] = found
    [(_, tensors)] = TrunkTrace.of(model, images, peaks.grids).passes
    own = peaks.features.split([each.shape[1] for each in tensors], dim=1)
    for grid, tensor, features in zip(peaks.grids, tensors, own, strict=True):
        enlarged = upsample(tensor.detach(), model, layer=grid, centred=True)
        expected = enlarged[torch.arange(4), :, *peaks.positions.T]
        assert (nn.functional.normalize(expected) * features).sum(dim=1).min() > 0.95


def test_groups_part_unlike_features_and_list_the_most_typical_first():
    features = np.array([[0.1 * (row % 3 - 1), row >= 9] for row in range(21)])
    larger, smaller = grouped_rows(features, seed=0)
    assert sorted(larger) == list(range(9, 21)) and smaller[:3].tolist() == [1, 4, 7]
    assert [len(rows) for rows in grouped_rows(np.ones((60, 2)), seed=0)] == [60]


def test_what_a_small_group_leaves_goes_to_the_others():
    samples = even_samples([np.arange(size) for size in (50, 2, 30)], 20, np.random.default_rng(0))
    assert [len(each) for each in samples] == [9, 2, 9]


def test_a_crop_has_the_files_own_pixels(tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(280, 420), dtype=np.uint8)
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.fromarray(pixels if name == "a" else ~pixels).save(tmp_path / name / "scan.png")
    crop = shown_crop(capsx.dataset(tmp_path, image_size=140), 0, (20, 138), (140, 140))
    assert np.array_equal((255 * crop.pixels[0]).round(), pixels[12:68, 336:])
