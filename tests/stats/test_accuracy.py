import pytest
import torch
from sklearn.metrics import balanced_accuracy_score

import capsx
from capsx.core import CapsxError, margin_loss
from capsx.stats.accuracy import AccuracySummary
from capsx.training.validation import Validation


def test_the_figures_equal_scikit_learns():
    generator = torch.Generator().manual_seed(0)
    labels = torch.tensor([0] * 30 + [2] * 7 + [3] * 3)
    predicted = torch.tensor([0, 2, 3])[torch.randint(3, (40,), generator=generator)]
    summary = AccuracySummary.of(labels, predicted, "abcd")
    assert summary.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels, predicted))
    assert summary.accuracy == int((labels == predicted).sum()) / 40
    assert summary.majority_share == 0.75
    assert summary.warning("the model") is None


def test_a_model_that_names_one_class_is_warned_of():
    summary = AccuracySummary.of([1, 1, 1, 0], [1, 1, 1, 1], ["malignant", "benign", "absent"])
    assert str(summary) == "Accuracy: 75.00% (balanced accuracy 50.00%, majority's share 75.00%)"
    assert summary.never_predicted == ("malignant",)
    assert "dr never predicts the class 'malignant'" in summary.warning("dr")


def test_a_class_that_is_right_in_second_place_counts_as_predicted():
    summary = AccuracySummary.of([0, 1], [0, 0], "ab", correct=[True, True])
    assert (summary.accuracy, summary.never_predicted) == (1.0, ())


def test_no_images_are_refused():
    with pytest.raises(CapsxError, match="no images"):
        AccuracySummary.of([], [], "ab")


def test_a_models_figures_equal_those_of_one_plain_pass():
    model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2).eval()
    data = capsx.dataset("digits", limit=70)
    images, labels = data.batch(range(70))
    scores = model(images).detach()
    balanced = balanced_accuracy_score(labels, scores.argmax(dim=1))
    assert Validation(model, data).validate() == pytest.approx(
        {
            "accuracy": float((scores.argmax(dim=1) == labels).float().mean()),
            "balanced_accuracy": balanced,
            "margin_loss": float(margin_loss(scores, labels)),
        }
    )
