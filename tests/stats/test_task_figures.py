"""The figures for several labels and for grades."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression

from capsx import CapsxError
from capsx.core.tasks.multilabel import Multilabel
from capsx.core.tasks.single_label import Ordinal
from capsx.stats.accuracy import AccuracySummary
from capsx.stats.average_precision import average_precision
from capsx.stats.calibration import binned_curve, isotonic
from capsx.stats.classification import measure_classification
from capsx.stats.difference_words import conclusion
from capsx.stats.differences import compare_classes, compare_scores, scored_side
from capsx.stats.grades import quadratic_kappa

THRESHOLDS = np.array([0.375, 0.5, 0.625])
TASK = Multilabel(torch.tensor(THRESHOLDS))
GRADES = ("none", "mild", "moderate", "severe")


def several_labels(seed=0, signal=0.3, unknown=0.15, count=150):
    """Rounded, so that some scores tie. The seed changes only the scores."""
    fixed = np.random.default_rng(99)
    labels = (fixed.random((count, 3)) < [0.5, 0.3, 0.15]).astype(int)
    scores = np.random.default_rng(seed).uniform(0, 0.7, labels.shape) + signal * labels
    return scores.round(2), np.where(fixed.random(labels.shape) < unknown, -1, labels)


def graded(seed=0, noise=0.7):
    labels = np.arange(120) % 4
    guesses = (labels + np.random.default_rng(seed).normal(0, noise, 120)).round().clip(0, 3)
    return labels, guesses.astype(int)


def test_each_class_and_the_means_equal_scikit_learns_without_the_unknown_labels():
    scores, labels = several_labels()
    found, expected = measure_classification(scores, labels, "abc", task=TASK), []
    for index, each in enumerate(found.classes):
        known = labels[:, index] >= 0
        truth, score = labels[known, index], scores[known, index]
        given = score >= THRESHOLDS[index]
        expected.append(
            [
                metrics.roc_auc_score(truth, score),
                metrics.average_precision_score(truth, score),
                metrics.recall_score(truth, given),
                metrics.recall_score(truth, given, pos_label=0),
            ]
        )
        own = [each.auc, each.average_precision, each.recall, each.specificity]
        assert [figure.value for figure in own] == pytest.approx(expected[-1])
        assert all(figure.low < figure.value <= figure.high for figure in own)
        assert each.f1 == pytest.approx(metrics.f1_score(truth, given))
        assert (each.unknown, each.thresholds) == ((~known).sum(), [THRESHOLDS[index]])
    means = np.mean(expected, axis=0)
    assert [each.value for each in found.figures.values()] == pytest.approx(means)
    assert (found.balanced_accuracy.value, found.chance) == pytest.approx((means[2:].mean(), 0.5))
    ece = binned_curve(labels[labels >= 0] == 1, scores[labels >= 0])[-1]
    assert found.calibration.ece.value == pytest.approx(ece)


def test_accuracy_is_subset_accuracy_and_an_image_with_no_known_label_is_left_out():
    scores, labels = several_labels(unknown=0)
    labels[:50] = -1
    summary = AccuracySummary.of_scores(torch.tensor(scores), labels, "abc", task=TASK)
    expected = metrics.accuracy_score(labels[50:], scores[50:] >= THRESHOLDS)
    assert (summary.accuracy, summary.units) == (pytest.approx(expected), 100)
    assert summary.accuracy < 0.5 and not summary.is_near_chance
    guesses = torch.tensor(several_labels(signal=0)[0])
    assert AccuracySummary.of_scores(guesses, labels, "abc", task=TASK).is_near_chance


def test_a_class_that_no_image_has_is_left_out_of_the_means():
    scores, labels = several_labels()
    labels[:, 2] = 0
    found = measure_classification(scores, labels, "abc", task=TASK)
    two = measure_classification(scores[:, :2], labels[:, :2], "ab", task=TASK.of_classes([0, 1]))
    assert (found.figures, found.balanced_accuracy) == (two.figures, two.balanced_accuracy)


def test_several_labels_are_refused_with_no_task():
    with pytest.raises(CapsxError, match="multilabel"):
        AccuracySummary.of_scores(torch.eye(3), torch.eye(3).long(), "abc")


def test_copies_of_an_image_do_not_narrow_the_intervals():
    scores, labels = several_labels()
    grades, guesses = graded()
    cases = [(scores, labels, "abc", TASK), (np.eye(4)[guesses], grades, GRADES, Ordinal())]
    for scores, labels, classes, task in cases:
        ids = np.arange(len(labels)).repeat(4)
        once = measure_classification(scores, labels, classes, task=task)
        copied = measure_classification(scores[ids], labels[ids], classes, group_ids=ids, task=task)
        for name, figure in once.figures.items():
            own = copied.figures[name]
            assert own.high - own.low == pytest.approx(figure.high - figure.low, rel=0.15), name


def test_each_images_term_is_the_slope_of_scikit_learns_figure_in_its_weight():
    scores, labels = several_labels(unknown=0, count=30)
    truth, score = labels[:, 0] == 1, scores[:, 0].round(1)
    grades, guesses = (each[:30] for each in graded())
    cases = [
        (average_precision(truth, score), metrics.average_precision_score, (truth, score), {}),
        (
            quadratic_kappa(grades, guesses),
            metrics.cohen_kappa_score,
            (grades, guesses),
            {"weights": "quadratic"},
        ),
    ]
    for found, reference, arguments, options in cases:
        moved = [
            reference(*arguments, sample_weight=1 + 1e-6 * row, **options) for row in np.eye(30)
        ]
        slopes = (np.array(moved) - found.estimate.value) / 1e-6
        assert found.influence == pytest.approx(slopes, abs=1e-5)


@pytest.mark.parametrize("order", [GRADES, ("none", "mild", "unused", "moderate", "severe")])
def test_kappa_and_the_error_follow_the_order_and_not_the_class_numbers(order):
    labels, guesses = graded()
    classes = sorted(GRADES)
    places = np.array([order.index(name) for name in classes])
    found = measure_classification(np.eye(4)[guesses], labels, classes, task=Ordinal(order))
    pair = places[labels], places[guesses]
    kappa = metrics.cohen_kappa_score(*pair, labels=range(len(order)), weights="quadratic")
    expected = [kappa, metrics.mean_absolute_error(*pair)]
    assert [each.value for each in found.figures.values()] == pytest.approx(expected)
    assert [classes[index] for index in found.order] == list(GRADES)


def test_perfect_grades_keep_an_interval_and_one_grade_has_no_kappa():
    labels, _ = graded()
    found = measure_classification(np.eye(4)[labels], labels, GRADES, task=Ordinal()).figures
    assert found["mean_absolute_error"].high == pytest.approx(-np.log(0.025) / 120)  # Poisson's
    assert found["kappa"].low < found["kappa"].value == found["kappa"].high == 1
    assert quadratic_kappa(labels * 0, labels * 0) is None


def test_the_model_with_smaller_errors_is_favoured():
    (labels, good), (_, poor) = graded(noise=0.4), graded(1, noise=1.5)
    found = compare_scores(np.eye(4)[good], np.eye(4)[poor], labels, tasks=[Ordinal()] * 2)
    kappas = [metrics.cohen_kappa_score(labels, each, weights="quadratic") for each in (good, poor)]
    kappa, error = found.figures.values()
    assert kappa.difference == pytest.approx(kappas[0] - kappas[1])
    assert kappa.low > 0 > error.high and "favours" not in conclusion(found, "good", "poor")


def test_four_images_that_differ_show_no_difference_in_grades():
    labels, _ = graded()
    other = np.where(np.arange(120) < 4, (labels + 1) % 2 + labels // 2 * 2, labels)
    found = compare_scores(np.eye(4)[labels], np.eye(4)[other], labels, tasks=[Ordinal()] * 2)
    assert found.figures["mean_absolute_error"].p_value == pytest.approx(2 / 2**4)
    assert all(each.low <= 0 <= each.high for each in found.figures.values())


def test_the_tests_of_each_class_are_corrected_for_their_number():
    (first, labels), (second, _) = several_labels(), several_labels(1, signal=0.15)
    sides = [
        scored_side(torch.tensor(scores), torch.tensor(labels), "abc", TASK, None, 1)
        for scores in (first, second)
    ]
    for index, found in enumerate(compare_classes(*sides)):
        (alone,) = compare_classes(*(side.of_classes([index]) for side in sides))
        assert found.auc.p_value == pytest.approx(min(1, 3 * alone.auc.p_value))
        one, other = (s[labels[:, index] == 1, index] >= THRESHOLDS[index] for s in (first, second))
        mcnemar = stats.binomtest(int((one & ~other).sum()), int((one != other).sum())).pvalue
        assert found.sensitivity.p_value == pytest.approx(min(1, 3 * mcnemar))
        for each in (found.auc, found.average_precision, found.sensitivity, found.specificity):
            assert each.is_shown == (each.low > 0 or each.high < 0)


def test_each_class_is_calibrated_on_its_own_known_labels():
    scores, labels = several_labels()
    known = labels[:, 2] >= 0
    curve = IsotonicRegression(out_of_bounds="clip").fit(scores[known, 2], labels[known, 2])
    assert isotonic(scores, labels, scores)[:, 2] == pytest.approx(curve.predict(scores[:, 2]))
