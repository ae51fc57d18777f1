import itertools

import numpy as np
import pytest
from scipy import integrate, special, stats
from sklearn import metrics

from capsx.stats import intervals
from capsx.stats.calibration import calibration_of
from capsx.stats.classification import measure_classification

Z = stats.norm.ppf(0.975)


def lengths_and_labels(sizes, seed=0):
    """Rounded, so that some scores tie."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    lengths = np.random.default_rng(seed).uniform(0.05, 0.7, (len(labels), len(sizes)))
    lengths[np.arange(len(labels)), labels] += 0.25
    return lengths.round(2), labels


def test_the_figures_equal_scikit_learns():
    lengths, labels = lengths_and_labels([60, 25, 15])
    found, predicted = measure_classification(lengths, labels, "abc"), lengths.argmax(axis=1)
    precision, recall, f1, sizes = metrics.precision_recall_fscore_support(labels, predicted)
    assert [each.precision.value for each in found.classes] == pytest.approx(precision)
    assert [each.recall.value for each in found.classes] == pytest.approx(recall)
    assert [each.f1 for each in found.classes] == pytest.approx(f1)
    assert [each.images for each in found.classes] == sizes.tolist()
    specificity = metrics.recall_score(labels != 1, predicted != 1)
    assert found.classes[1].specificity.value == pytest.approx(specificity)
    assert found.confusion_matrix == metrics.confusion_matrix(labels, predicted).tolist()
    assert found.accuracy.value == metrics.accuracy_score(labels, predicted)
    balanced = metrics.balanced_accuracy_score(labels, predicted)
    assert found.balanced_accuracy.value == pytest.approx(balanced)
    shares = lengths / lengths.sum(axis=1, keepdims=True)
    auc = metrics.roc_auc_score(labels, shares, multi_class="ovr")
    assert found.auc.value == pytest.approx(auc)
    assert (found.majority_share, found.score_kind) == (0.6, "lengths")


def test_calibration_reads_lengths_as_the_ranking_does():
    lengths, labels = lengths_and_labels([60, 25, 15])
    found = measure_classification(lengths, labels, "abc").calibration
    expected = calibration_of(lengths, labels, lengths.argmax(axis=1)).ece
    assert found.ece.value == pytest.approx(expected) and found.ece.low is None
    gaps = [each.images * abs(each.confidence - each.accuracy.value) for each in found.bins]
    assert sum(gaps) / 100 == pytest.approx(expected)


def variance_for_normal_scores(auc, positives, negatives):
    """Hanley and McNeil's formula, with the chance of beating two rivals by integration."""
    gap = 2**0.5 * special.ndtri(auc)
    beats_two, _ = integrate.quad(
        lambda score: np.exp(-((score - gap) ** 2) / 2) * special.ndtr(score) ** 2, -12, 12
    )
    shared = beats_two / np.sqrt(2 * np.pi) - auc**2
    return (auc * (1 - auc) + (positives + negatives - 2) * shared) / (positives * negatives)


@pytest.mark.parametrize(("spread", "delongs_is_larger"), [(0.2, False), (3, True)])
def test_a_binary_auc_has_a_score_interval(spread, delongs_is_larger):
    labels = np.repeat([0, 1], [30, 12])
    noise = np.random.default_rng(0).normal(size=42)
    shares = special.expit(np.where(labels, 1 + spread * noise, noise)).round(2)
    pairs = itertools.product(shares[labels == 1], shares[labels == 0])
    wins = np.array([(a > b) + (a == b) / 2 for a, b in pairs]).reshape(12, 30)
    auc, delong = wins.mean(), wins.mean(1).var(ddof=1) / 12 + wins.mean(0).var(ddof=1) / 30
    scale = max(1, delong / variance_for_normal_scores(auc, 12, 30))
    assert (scale > 1) == delongs_is_larger
    found = measure_classification(np.stack([1 - shares, shares], axis=1), labels, "ab")
    for each in (found.auc, found.classes[1].auc):
        assert each.low < each.value == pytest.approx(auc) and each.value < each.high
        for bound in (each.low, each.high):
            error = np.sqrt(scale * variance_for_normal_scores(bound, 12, 30))
            assert abs(auc - bound) == pytest.approx(Z * error)


def test_a_perfect_order_of_few_images_is_not_certain():
    labels = np.arange(20) % 2
    right, wrong = (
        measure_classification(np.eye(2)[predicted], labels, "ab").auc
        for predicted in (labels, 1 - labels)
    )
    assert 1 - right.low == pytest.approx(Z * variance_for_normal_scores(right.low, 10, 10) ** 0.5)
    assert right.low < 0.9 and right.high == 1
    assert (wrong.low, wrong.high) == pytest.approx((0, 1 - right.low))


def test_a_share_has_wilsons_interval():
    found = intervals.share(14, 20)
    for bound in (found.low, found.high):
        assert abs(0.7 - bound) == pytest.approx(Z * np.sqrt(bound * (1 - bound) / 20))


def test_the_coverage_of_balanced_accuracys_interval_with_a_small_class():
    recalls, sizes, covered = (0.8, 0.9), (30, 6), 0.0
    shares = [[intervals.share(hits, size) for hits in range(size + 1)] for size in sizes]
    for hits in itertools.product(*(range(size + 1) for size in sizes)):
        found = intervals.mean_of_shares([shares[0][hits[0]], shares[1][hits[1]]], sizes)
        if found.low <= 0.85 <= found.high:
            covered += stats.binom.pmf(hits, sizes, recalls).prod()
    assert covered > 0.92


@pytest.mark.parametrize("recall", [0.05, 0.9])
def test_the_coverage_of_balanced_accuracys_interval_with_many_tiny_classes(recall):
    shares = [intervals.share(hits, 2) for hits in range(3)]
    trials = np.random.default_rng(0).binomial(2, recall, (200, 100))
    found = [intervals.mean_of_shares([shares[hits] for hits in row], [2] * 100) for row in trials]
    assert np.mean([each.low <= recall <= each.high for each in found]) > 0.92


def test_what_no_image_defines_is_none():
    lengths = np.array([[0.9, 0.1, 0.1], [0.8, 0.1, 0.3], [0.7, 0.1, 0.6]])
    found = measure_classification(lengths, np.array([0, 0, 2]), "abc")
    absent, unpredicted = found.classes[1:]
    assert (absent.precision, absent.recall, absent.f1, absent.auc) == (None,) * 4
    assert (unpredicted.precision, unpredicted.recall.value) == (None, 0)
    assert (found.balanced_accuracy.value, found.never_predicted) == (0.5, ["c"])
    assert found.auc == intervals.Estimate(1.0)
    assert measure_classification(lengths[:1], np.array([0]), "abc").auc is None


def test_scores_outside_the_unit_range_are_taken_as_logits():
    logits, labels = lengths_and_labels([20, 20])
    logits = 10 * logits - 3
    found = measure_classification(logits, labels, "ab")
    expected = measure_classification(special.softmax(logits, axis=1), labels, "ab")
    assert (found.score_kind, expected.score_kind) == ("logits", "probabilities")
    assert found.calibration == expected.calibration
