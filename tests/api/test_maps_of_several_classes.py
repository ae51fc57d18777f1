"""Maps, checks, masks and figures where an image has several classes."""

import numpy as np
import pytest
import torch
from PIL import Image

import capsx
from capsx.api.figures.file_explaining import explain_files
from capsx.api.fold_models import FoldModels
from capsx.core import Architecture, ArrayDataset, Multilabel, NotApplicable, Trace
from capsx.data.matching import for_model
from capsx.plugins.datasets.known_evidence import Planted
from capsx.toolkit import class_mask

CLASSES = ["left", "middle", "right"]
#: The second class has the highest score in the last image, and does not reach its threshold.
LEVELS = torch.tensor([[0.9, 0.0, 0.6], [0.0, 0.0, 0.3], [0.5, 0.9, 0.8], [0.45, 0.6, 0.0]])
THRESHOLDS = [0.4, 0.7, 0.4]
PAIRS = [(0, 0), (0, 2), (1, 2), (2, 0), (2, 1), (2, 2), (3, 0)]


def spots(size):
    """(3, *size), a small block for each class."""
    masks = torch.zeros(3, *size, dtype=torch.bool)
    for label in range(3):
        masks[label, *[slice(2, 5)] * (len(size) - 1), 8 * label + 2 : 8 * label + 5] = True
    return masks


class Spots(Architecture):
    """Each class's score is the mean of its own block."""

    def __init__(self, size=(24, 24), thresholds=THRESHOLDS):
        super().__init__((1, *size), 3)
        self.classes, self.task = CLASSES, Multilabel(torch.tensor(thresholds))
        weights = spots(size).flatten(1).float()
        self.weights = torch.nn.Parameter(weights / weights.sum(dim=1, keepdim=True))

    def trace(self, images, frozen=False):
        return Trace(images.flatten(1) @ self.weights.T)


def inputs(size=(24, 24)):
    return torch.einsum("nj,j...->n...", LEVELS, spots(size).float())[:, None]


def pairs_of(rows):
    return list(zip(rows.image_indices.tolist(), rows.targets.tolist(), strict=True))


class OneMask(ArrayDataset):
    def mask(self, index):
        return spots((24, 24))[self.labels[index] == 1].any(dim=0)


def test_each_predicted_class_gets_the_map_and_the_check_that_naming_it_gives():
    model, images = Spots(), inputs()
    result = capsx.explain(model, images, "saliency", check=True, batch_size=3)
    rows = result.per_class
    assert result.targets.tolist() == [0, 2, 2, 0]
    assert result.none_predicted.tolist() == [False, True, False, False]
    assert pairs_of(rows) == PAIRS
    assert rows.thresholds.tolist() == pytest.approx([THRESHOLDS[label] for _, label in PAIRS])
    named = capsx.explain(model, images[rows.image_indices], "saliency", rows.targets, check=True)
    assert named.per_class is named
    for name in ("raw", "scores", "p_values", "images"):
        assert torch.equal(getattr(rows, name), getattr(named, name))
    assert torch.equal(rows.raw > 0, spots((24, 24))[rows.targets])


def test_each_fold_predicts_by_its_own_thresholds():
    folds = FoldModels([Spots(), Spots(thresholds=[0.4, 0.5, 0.85])], np.array([0, 0, 1, 1]))
    rows = capsx.explain(folds, inputs(), "saliency").per_class
    assert pairs_of(rows) == [(0, 0), (0, 2), (1, 2), (2, 0), (2, 1), (3, 0), (3, 1)]
    assert rows.folds.tolist() == [1, 1, 1, 2, 2, 2, 2]
    assert capsx.evaluate(folds, inputs(), rows, "average-drop").tolist() == [0] * 7


def test_another_class_of_the_image_does_not_count_against_a_map():
    model, image, wrong = Spots(), inputs()[:1], spots((24, 24))[2:].float()
    own = spots((24, 24))[:1].float()
    for protocol in ("default", "paper"):  # a softmax would rise as the other class is hidden
        assert capsx.evaluate(model, image, own, "average-increase", protocol, target=0) == 0
    assert capsx.evaluate(model, image, wrong, "shift-test", target=0) <= 0


def test_anchors_keep_a_class_that_is_predicted_and_is_not_the_highest():
    result = capsx.explain(Spots(), inputs()[[0, 3]], "anchors", target=[2, 1], segments=6)
    assert result.raw[0][spots((24, 24))[2]].any() and not result.raw[1].any()


def test_a_borrowed_map_is_another_images_of_the_same_class():
    noise = torch.rand(2, 1, 24, 24, generator=torch.Generator().manual_seed(0))
    images = inputs()[[0, 0]] * 0.8 + 0.2 * noise
    own, lent = (capsx.explain(Spots(), images, name).per_class for name in ("auto", "borrowed"))
    assert pairs_of(lent) == [(0, 0), (0, 2), (1, 0), (1, 2)]
    assert torch.allclose(lent.raw, own.raw[[2, 3, 0, 1]])


def test_one_mask_counts_only_for_a_class_that_the_image_is_known_to_have_alone():
    labels = torch.tensor([[1, 0, 1], [0, 0, 1], [1, 1, 1], [1, -1, 0]])
    model, data = Spots(), OneMask(inputs(), labels, CLASSES)
    result = capsx.explain(model, data, "saliency")
    values = capsx.evaluate(model, data, result.per_class, "localisation")
    assert values.isnan().tolist() == [pair != (1, 2) for pair in PAIRS] and values[2] == 1
    plain = capsx.evaluate(model, data, result.raw, "localisation")
    assert plain.nan_to_num(-1).tolist() == [-1, 1, -1, -1]
    with pytest.raises(NotApplicable, match="a mask for each map"):
        capsx.evaluate(
            model, OneMask(inputs()[:1], labels[:1], CLASSES), result.raw[:1], "localisation"
        )
    given = spots((24, 24))[result.per_class.targets]
    assert capsx.evaluate(model, data, result.per_class, "localisation", masks=given).eq(1).all()


def test_a_folder_of_masks_does_not_say_whose_they_are(tmp_path):
    for folder, pixels in (("images", inputs()[0, 0]), ("outlines", spots((24, 24)).any(dim=0))):
        (tmp_path / folder).mkdir()
        Image.fromarray((pixels * 255).byte().numpy()).save(tmp_path / folder / "a.png")
    model, files = Spots(), tmp_path / "images"
    rows = capsx.explain(model, files, "saliency").per_class
    with pytest.raises(NotApplicable, match="a mask for each map"):
        capsx.evaluate(model, files, rows, "localisation", masks=tmp_path / "outlines")


def test_planted_markers_have_masks_that_follow_the_models_order_of_classes():
    data = capsx.dataset("planted:several=3", split="test", count=8)
    model = capsx.build("dr", (1, 28, 28), 4, seed=0, channels=4, types=2)
    model.classes, model.task = list(data.classes)[::-1], data.task.for_model(4)
    view = for_model(data, model)
    for index in range(len(data)):
        masks = [class_mask(view, index, 3 - label, model.task) for label in range(4)]
        assert [mask is not None for mask in masks] == data.labels[index].bool().tolist()
        assert data.mask(index).sum() == 3 * 36
        if masks[0] is not None:  # the class `rows`
            assert data[index][0][0][masks[0]].view(6, 6).mean(dim=1).tolist() == [1, 0] * 3
    rows = capsx.explain(model, data, "saliency", view.labels.argmax(dim=1))
    assert rows.masks.sum(dim=(1, 2)).tolist() == [36] * 8


class Templates(Architecture):
    """Each class's score is the best match of its marker anywhere in the image."""

    def __init__(self, data):
        super().__init__((1, 28, 28), 4)
        self.classes, self.task = data.classes, Multilabel(torch.full((4,), 0.95))
        patterns = torch.stack(data._patterns).float()[:, None]
        self.kernels = torch.nn.Parameter((2 * patterns - 1) / 36)

    def trace(self, images, frozen=False):
        return Trace(torch.nn.functional.conv2d(2 * images - 1, self.kernels).amax(dim=(2, 3)))


def test_each_classes_map_peaks_on_its_own_marker():
    data = capsx.dataset("planted:several=2", split="test", count=18)
    model = Templates(Planted(count=1))
    rows = capsx.explain(model, data, "saliency").per_class
    assert pairs_of(rows) == [tuple(pair) for pair in data.labels.nonzero().tolist()]
    assert capsx.evaluate(model, data, rows, "localisation", peak=True).eq(1).all()
    swapped = rows.masks.view(18, 2, 28, 28).flip(1).flatten(0, 1)
    assert not capsx.evaluate(model, data, rows, "localisation", masks=swapped, peak=True).any()


@pytest.mark.parametrize("size", [(24, 24), (24,), (8, 8, 24)])
def test_a_figure_has_an_images_maps_side_by_side(size):
    figure = capsx.explain(Spots(size), inputs(size)[:2], "saliency", check=True).plot()
    texts = [text for text in figure.findobj() if hasattr(text, "get_text")]
    named = [text for text in texts if text.get_text().startswith("class ")]
    named.sort(key=lambda text: (-text.get_position()[1], text.get_position()[0]))
    assert [text.get_text().split("\n")[:2] for text in named] == [
        ["class left", "score 0.90"],
        ["class right", "score 0.60"],
        ["class right", "score 0.30"],
    ]
    assert named[0].get_position()[1] == named[1].get_position()[1]
    assert sum("no class predicted" in text.get_text() for text in texts) == 1


def test_the_files_and_the_lines_have_every_map(tmp_path):
    data = ArrayDataset(inputs()[:2], (LEVELS[:2] > 0).long(), CLASSES)
    lines = explain_files(Spots(), data, ["saliency"], tmp_path / "out", check=False)
    assert "class right, score 0.60, threshold 0.40" in lines[1]
    assert lines[2].startswith("index 1: no class is predicted")
    stored = np.load(tmp_path / "out" / "maps.npz")
    assert stored["per_class/image_indices"].tolist() == [0, 0, 1]
    assert np.array_equal(stored["per_class/saliency"] > 0, spots((24, 24))[[0, 2, 2]])
