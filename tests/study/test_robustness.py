import math

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score
from support.analysis_runs import count_each_image_alone, measured, text_of
from support.helpers import close, noise
from support.rule_models import Rule

from capsx.api.fold_models import FoldModels
from capsx.core import ArrayDataset
from capsx.data.views import View
from capsx.plugins.analyses.robustness import measuring
from capsx.plugins.analyses.robustness.analysis import RobustnessAnalysis, conclusion
from capsx.plugins.analyses.robustness.corruptions import CORRUPTIONS
from capsx.stats.paired_shares import difference_of_shares


def corrupt(name, image, strength, seed=0):
    return CORRUPTIONS[name](image.numpy(), strength, np.random.default_rng(seed))


def measure(models, data, count=None, **options):
    return measured(RobustnessAnalysis(count), models, data, **options)


def corrupted_versions(data, seed, indices):
    return measuring.corrupted_versions(data, seed, data.batch(indices)[0], indices)


def dark_and_light(dark, light):
    """Each light image is the darker class's but for a small bright square."""
    labels = torch.tensor([0] * dark + [1] * light)
    images = torch.full((len(labels), 1, 28, 28), 0.1)
    images[labels == 1, :, 10:18, 10:18] = 0.9
    return ArrayDataset(images, labels, "ab")


def test_noise_has_its_deviation_and_keeps_grey_images_grey():
    grey = torch.full((3, 100, 100), 0.5)
    noisy = corrupt("noise", grey, 0.1)
    assert noisy.std() == pytest.approx(0.1, rel=0.03) and (noisy == noisy[:1]).all()
    grey[0] = 0.4
    assert abs(np.corrcoef(corrupt("noise", grey, 0.1).reshape(3, -1))[1, 2]) < 0.05
    assert corrupt("noise", torch.zeros(1, 9, 9), 0.2).min() == 0


@pytest.mark.parametrize("side", [28, 224])
def test_blur_spreads_a_point_by_a_share_of_the_shorter_side(side):
    image = torch.zeros(2, side, 2 * side)
    image[0, side // 2, side] = 1
    blurred = corrupt("blur", image, 0.05)
    variance = sum(value * (x - side) ** 2 for x, value in enumerate(blurred[0].sum(axis=0)))
    assert math.sqrt(variance) == pytest.approx(0.05 * side, rel=0.01) and not blurred[1].any()


def test_contrast_shrinks_about_each_channels_mean():
    image = torch.tensor([[[0.0, 1.0]], [[0.2, 0.4]]])
    close(corrupt("contrast", image, 0.5), [[[0.25, 0.75]], [[0.25, 0.35]]])


def test_rotation_turns_both_ways_about_the_centre():
    image = torch.zeros(1, 41, 61)
    image[0, 19:22, 44:47] = 1  # 15 pixels to the right of the centre
    angles = set()
    for seed in range(8):
        turned = corrupt("rotation", image, 20, seed)[0]
        row, column = (np.average(axis, weights=turned) for axis in np.indices(turned.shape))
        assert math.hypot(row - 20, column - 30) == pytest.approx(15, abs=0.1)
        angles.add(round(math.degrees(math.atan2(row - 20, column - 30))))
    assert angles == {-20, 20}


def test_an_image_is_altered_alike_in_any_batch_and_sample():
    data = ArrayDataset(noise(1, 3, 12, 12).expand(9, -1, -1, -1), torch.arange(9) % 2, "ab")
    whole = torch.stack(list(corrupted_versions(data, 0, list(range(9)))))
    alone = torch.stack(list(corrupted_versions(View(data, torch.tensor([2, 7])), 0, [1])))
    assert torch.equal(whole[:, 7], alone[:, 0])
    assert not torch.equal(whole[1, 7], whole[1, 6])
    assert not torch.equal(whole[1, 7], list(corrupted_versions(data, 1, [7]))[1][0])


def test_the_figures_equal_scikit_learns(model, digits):
    data = View(digits, torch.arange(50))
    found = measure(model, data, batch_size=17)
    plain, *others = (model(x).argmax(dim=1) for x in corrupted_versions(data, 0, list(range(50))))
    assert found.accuracy.value == pytest.approx(accuracy_score(data.labels, plain))
    for figures, predicted in zip(found.corrupted, others, strict=True):
        accuracy = accuracy_score(data.labels, predicted)
        assert figures.accuracy.value == pytest.approx(accuracy)
        balanced = balanced_accuracy_score(data.labels, predicted)
        assert figures.balanced_accuracy.value == pytest.approx(balanced)
        assert figures.accuracy_change.value == pytest.approx(accuracy - found.accuracy.value)
        assert figures.changed.value == pytest.approx(float((predicted != plain).float().mean()))
    assert found.corrupted[-1].accuracy.value < found.accuracy.value


def test_a_model_that_needs_contrast_is_found_out(monkeypatch):
    count_each_image_alone(monkeypatch)
    model = Rule(lambda images: images[..., 12:16, 12:16].mean(dim=(1, 2, 3)) > 0.6)
    found = measure(model, dark_and_light(150, 50), count=80)
    assert (found.images, found.of_images) == (80, 200)
    assert [each.accuracy.value for each in found.by_corruption()["contrast"]] == [1, 0.75, 0.75]
    page = text_of(RobustnessAnalysis(), found)
    assert "from 100.0% to 75.0%, and its balanced accuracy from 100.0% to 50.0%" in page
    assert "first shows with contrast cut to 50%." in page
    assert "None is shown under noise, blur or rotation." in page
    assert "80 of the 200 images" in page and page.count("worse") == 2


def test_each_fold_answers_for_its_own_images_and_may_write_in_them(monkeypatch):
    count_each_image_alone(monkeypatch)

    def always(label):
        return Rule(lambda images: images.zero_()[:, 0, 0, 0] + label)

    data = dark_and_light(20, 20)
    found = measure(FoldModels([always(0), always(1)], data.labels.numpy()), data)
    assert {each.accuracy.value for each in found.corrupted} == {1}
    assert conclusion(found)[0].startswith("No loss of accuracy is shown")
    assert torch.equal(found.pictures[0], data[0][0])


def test_a_model_that_guesses_is_not_praised():
    found = measure(Rule(lambda images: torch.zeros(len(images))), dark_and_light(10, 10))
    assert "do not show that the model beats guessing" in conclusion(found)[0]


@pytest.mark.parametrize(("lost", "is_shown"), [(7, False), (14, True)])
def test_a_loss_allows_for_the_number_of_corruptions(monkeypatch, lost, is_shown):
    count_each_image_alone(monkeypatch)
    data = dark_and_light(50, 50)
    data.images[50 + lost :] = 0.9  # lower contrast leaves these as they are
    model = Rule(lambda images: images[..., 12:16, 12:16].mean(dim=(1, 2, 3)) > 0.6)
    found = measure(model, data)
    assert found.by_corruption()["contrast"][-1].balanced_change.value == pytest.approx(-lost / 100)
    assert difference_of_shares(np.arange(100) >= lost, np.full(100, True)).high < 0
    assert ("the model suffers" in conclusion(found)[0]) == is_shown
