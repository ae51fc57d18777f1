import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score

from capsx.core import ArrayDataset, CapsxError, Multiclass, Multilabel, Ordinal, margin_loss
from capsx.core.tasks.naming import task_from


def scores_and_labels(seed, images=30, classes=4):
    generator = torch.Generator().manual_seed(seed)
    labels = torch.randint(-1, 2, (images, classes), generator=generator)
    scores = torch.rand(images, classes, generator=generator) + 0.3 * (labels == 1)
    return scores.round(decimals=1), labels


@pytest.mark.parametrize("seed", range(4))
def test_no_threshold_has_a_higher_balanced_accuracy_than_the_chosen_one(seed):
    scores, labels = scores_and_labels(seed)
    predicted = Multilabel().fitted(scores, labels).decide(scores)
    for column in range(4):
        known = labels[:, column] >= 0
        truth, values = labels[known, column], scores[known, column]
        best = max(balanced_accuracy_score(truth, values >= each) for each in values.unique()[1:])
        assert balanced_accuracy_score(truth, predicted[known, column]) == pytest.approx(best)


def test_an_image_is_correct_if_all_its_known_labels_are():
    scores, labels = scores_and_labels(0, 200)
    task = Multilabel().for_model(4)
    predicted = (scores >= 0.5).numpy()
    filled = np.where(labels < 0, predicted, labels)
    assert task.correct(scores, labels).double().mean() == accuracy_score(filled, predicted)


def test_the_margin_loss_leaves_out_unknown_labels():
    scores, labels = scores_and_labels(1)
    total = 0.0
    for score, label in zip(scores.flatten().tolist(), labels.flatten().tolist(), strict=True):
        total += {1: max(0, 0.9 - score) ** 2, 0: 0.5 * max(0, score - 0.1) ** 2, -1: 0}[label]
    assert float(margin_loss(scores, labels)) == pytest.approx(total / len(scores))


def test_each_image_is_decided_by_the_thresholds_of_its_own_fold():
    tasks = [Multilabel(torch.tensor([0.2, 0.8])), Multilabel(torch.tensor([0.8, 0.2]))]
    task = tasks[0].out_of_fold(tasks, torch.tensor([1, 0, 1]))
    scores = torch.full((3, 2), 0.5)
    assert task.decide(scores).tolist() == [[0, 1], [1, 0], [0, 1]]
    assert task.of_images([1]).decide(scores[:1]).tolist() == [[1, 0]]
    with pytest.raises(CapsxError, match="of_images"):
        task.decide(scores[:1])


def test_with_one_label_a_margin_is_the_lead_over_the_strongest_rival():
    scores, _ = scores_and_labels(2)
    expected = [
        [row[own] - max(row[:own] + row[own + 1 :]) for own in range(4)] for row in scores.tolist()
    ]
    torch.testing.assert_close(Multiclass().class_margins(scores), torch.tensor(expected))


@pytest.mark.parametrize(
    "task", [Multiclass(), Ordinal(("b", "a")), Multilabel(torch.tensor([0.3, 0.7]))], ids=str
)
def test_a_stored_task_decides_and_grades_as_before(task):
    scores, _ = scores_and_labels(3, classes=2)
    opened = task_from(task.stored())
    assert opened.decide(scores).equal(task.decide(scores))
    assert opened.grades(["a", "b"]) == task.grades(["a", "b"])


def test_arrays_with_a_column_for_each_class_are_multilabel():
    data = ArrayDataset(torch.zeros(2, 1, 4, 4), torch.tensor([[1, 1], [0, torch.nan]]), "ab")
    assert data.batch([1, 0])[1].tolist() == [[0, -1], [1, 1]]
    assert [data.label_name(0), data.label_name(1)] == ["a + b", "none"]
    with pytest.raises(CapsxError, match="A label is 2"):
        ArrayDataset(torch.zeros(1, 1, 4, 4), torch.tensor([[2, 0]]), "ab")
