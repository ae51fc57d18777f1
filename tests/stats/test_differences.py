import itertools
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from capsx import CapsxError
from capsx.stats.difference_words import conclusion, p_text, signed
from capsx.stats.differences import compare_hits, compare_scores
from capsx.stats.sign_flips import sign_flip_p_value


def two_classifiers(seed, images=60, classes=2, leads=(1.5, 0.8)):
    generator = np.random.default_rng(seed)
    labels = generator.permutation(np.arange(images) % (classes + 1) % classes)
    shared = generator.normal(size=(images, classes))
    scores = (
        shared + generator.normal(size=shared.shape) + lead * np.eye(classes)[labels]
        for lead in leads
    )
    # Whole numbers make ties.
    weights = [np.exp(each).round() + 1 for each in scores]
    return *(each / each.sum(axis=1, keepdims=True) for each in weights), labels


def slow_delong(first, second, is_positive):
    wins = np.array(
        [
            [[(a > b) + (a == b) / 2 for b in scores[~is_positive]] for a in scores[is_positive]]
            for scores in (first, second)
        ]
    )
    covariance = sum(np.cov(side) / side.shape[1] for side in (wins.mean(2), wins.mean(1)))
    return wins[0].mean() - wins[1].mean(), np.sqrt([1, -1] @ covariance @ [1, -1])


@pytest.mark.parametrize("seed", range(5))
def test_with_no_groups_the_tests_are_mcnemars_and_delongs(seed):
    first, second, labels = two_classifiers(seed, images=64)
    first, second = ((each * 64).round() / 64 for each in (first, second))  # sums are exact
    first[:, 0], second[:, 0] = 1 - first[:, 1], 1 - second[:, 1]
    found = compare_scores(first, second, labels, np.arange(64) if seed % 2 else None)
    gains = (first.argmax(1) == labels).astype(int) - (second.argmax(1) == labels)
    mcnemar = stats.binomtest((gains > 0).sum(), (gains != 0).sum())
    assert found.accuracy.p_value == pytest.approx(mcnemar.pvalue)
    assert found.accuracy.difference == pytest.approx(gains.mean())
    assert (found.only_first_right, found.only_second_right) == (mcnemar.k, mcnemar.n - mcnemar.k)
    balanced = np.mean([gains[labels == label].mean() for label in (0, 1)])
    assert found.balanced_accuracy.difference == pytest.approx(balanced)
    difference, error = slow_delong(first[:, 1], second[:, 1], labels == 1)
    assert found.auc.difference == pytest.approx(difference)
    assert found.auc.p_value == pytest.approx(2 * stats.norm.sf(abs(difference) / error))
    assert (found.auc.low, found.auc.high) == pytest.approx(
        stats.norm.interval(0.95, difference, error)
    )


@pytest.mark.parametrize("seed", range(6))
def test_sign_flips_equal_trying_every_flip(seed):
    generator = np.random.default_rng(seed)
    terms = generator.integers(-3, 6, 11) if seed % 2 else generator.normal(1, 2, 11)
    sums = np.array(list(itertools.product((-1, 1), repeat=11))) @ terms
    expected = np.mean(np.abs(sums) >= abs(terms.sum()) - 1e-9)
    assert sign_flip_p_value(terms) == pytest.approx(expected, abs=1e-12 if seed % 2 else 2e-3)


def test_very_many_units_give_nearly_the_exact_value():
    terms = np.random.default_rng(0).choice([-2, -1, 1, 2], 2001, p=[0.24, 0.24, 0.26, 0.26])
    assert sign_flip_p_value(terms) == pytest.approx(sign_flip_p_value(terms[:-1]), abs=0.02)


def test_copies_add_no_evidence():
    first, second, labels = two_classifiers(0, classes=3)
    ids = np.repeat(np.arange(len(labels)), 5)
    once = compare_scores(first, second, labels)
    copied = compare_scores(first[ids], second[ids], labels[ids], ids)
    assert (copied.images, copied.units) == (300, 60)
    for name in ("accuracy", "balanced_accuracy"):
        assert getattr(copied, name).p_value == pytest.approx(getattr(once, name).p_value, abs=1e-3)
    assert once.auc.p_value <= copied.auc.p_value < once.auc.p_value + 0.02


def test_the_interval_leaves_out_zero_just_when_the_test_does():
    generator, shown = np.random.default_rng(0), 0
    for _ in range(400):
        images = generator.integers(2, 60)
        ids = generator.integers(0, generator.integers(1, 60), images)
        labels = (generator.random(images) < 0.2).astype(int)
        first, second = (generator.random(images) < generator.random() for _ in range(2))
        found, swapped = (
            compare_hits(*pair, labels, ids) for pair in ((first, second), (second, first))
        )
        assert (found.low > 0 or found.high < 0) == found.is_shown
        assert found.low <= found.difference <= found.high
        assert (swapped.low, swapped.high, swapped.p_value) == pytest.approx(
            (-found.high, -found.low, found.p_value)
        )
        shown += found.is_shown
    assert 50 < shown < 350


def test_equal_models_seldom_differ_unless_patients_are_ignored():
    script = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/false_differences.py"))
    *counted, ignored = script["shares_found"](script["Setting"](200, None), draws=200)
    assert all(0.015 <= share <= 0.09 for share in counted) and ignored > 0.15


def test_two_perfect_models_are_not_called_equal():
    labels = np.arange(20) % 2
    found = compare_scores(np.eye(2)[labels], np.eye(2)[labels], labels)
    for each in (found.accuracy, found.balanced_accuracy, found.auc):
        assert each.low < -0.05 and each.high > 0.05 and each.p_value == 1
    assert "nor that they are equal" in conclusion(found, "a", "b")


def test_an_auc_needs_two_classes_and_its_test_two_units_of_each():
    first, second, labels = two_classifiers(0)
    assert compare_scores(first, second, np.zeros_like(labels)).auc is None
    ids = np.where(labels == 1, -1, np.arange(len(labels)))
    assert compare_scores(first, second, labels, ids).auc.p_value is None


def test_scores_that_are_not_finite_are_refused():
    first, second, labels = two_classifiers(0)
    with pytest.raises(CapsxError, match="not finite"):
        compare_scores(first * np.nan, second, labels)


def test_the_sentence_names_the_better_model_in_either_order():
    good, poor, labels = two_classifiers(0, images=200, leads=(3, 0.5))
    forward = conclusion(compare_scores(good, poor, labels), "good", "poor")
    backward = conclusion(compare_scores(poor, good, labels), "poor", "good")
    assert "good has the higher" in forward and "good minus poor: +" in forward
    assert "good has the higher" in backward and "poor minus good: -" in backward


def test_rounding_never_crosses_a_threshold():
    assert (signed(0.0002, "accuracy"), signed(-0.0002, "AUC")) == ("+0.02", "-0.0002")
    assert (p_text(0.0499), p_text(0.0501), p_text(1e-9)) == ("< 0.05", "0.050", "< 0.001")
