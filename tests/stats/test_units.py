import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from capsx.stats import intervals, means
from capsx.stats.accuracy import AccuracySummary
from capsx.stats.paired_shares import difference_of_shares

SIMULATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/interval_coverage.py"))


def ends(estimate):
    return estimate.value, estimate.low, estimate.high


@pytest.mark.parametrize("wrong", [0, 2, 9])
def test_copies_add_nothing(wrong):
    def figures(rows, ids):
        hits, other, labels = rows >= wrong, rows % 3 > 0, rows % 2
        found = [
            intervals.share_of(hits, ids),
            intervals.balanced_share(hits, labels, ids),
            difference_of_shares(hits, other, 1, ids),
            means.estimate(np.sin(rows), labels, ids),
            means.simultaneous(np.sin(rows), labels, 3, ids),
            means.across_seeds_and_images(np.stack([hits, other]).astype(float), labels, ids),
        ]
        return [*np.ravel(list(map(ends, found))), means.effective_size(labels, ids)]

    copies = np.arange(24).repeat(7)
    assert figures(copies, copies) == pytest.approx(figures(np.arange(24), None))


def test_a_mean_has_students_interval_of_the_patients_means():
    half = np.random.default_rng(0).normal(size=(6, 5))
    values = 1 + np.concatenate([half, -half])
    expected = stats.ttest_1samp(values.mean(axis=1), 0).confidence_interval()
    found = means.estimate(values.ravel(), np.zeros(60), np.arange(12).repeat(5))
    assert (found.low, found.high) == pytest.approx(tuple(expected))


def test_a_skewed_mean_reaches_further_towards_its_tail():
    values, labels = np.random.default_rng(0).exponential(size=20), np.zeros(20)
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    quantile = stats.t.ppf(0.975, 19)
    high += stats.sem(values) * stats.skew(values) * (2 * quantile**2 + 1) / (6 * 20**0.5)
    assert ends(means.estimate(values, labels))[1:] == pytest.approx((low, high))
    assert ends(means.estimate(-values, labels))[1:] == pytest.approx((-high, -low))


@pytest.mark.parametrize("hit", [1, 100])
@pytest.mark.parametrize("count", [1, 12, 20])
def test_a_metric_of_hits_has_a_shares_interval(hit, count):
    found = means.estimate(hit * (np.arange(20) < count), np.zeros(20))
    assert ends(found) == pytest.approx(hit * np.array(ends(intervals.share(count, 20))))


@pytest.mark.parametrize("value", [0, 0.3, -7])
def test_a_constant_metric_has_no_interval(value):
    found = means.estimate(np.full(21, value), np.arange(21) % 2)
    assert ends(found) == (pytest.approx(value), None, None)


@pytest.mark.parametrize("step", [-100, -0.3, 1])
def test_a_difference_on_every_image_decides_and_one_on_a_single_image_does_not(step):
    always = means.paired_estimate(np.full(20, step), np.zeros(20))
    assert always.low < always.high and always.low * always.high > 0
    once = means.paired_estimate(step * (np.arange(20) == 0), np.zeros(20))
    assert once.low < 0 < once.high


def test_one_patient_shows_next_to_nothing():
    hits, ids = np.arange(50) > 4, np.zeros(50, int)
    assert intervals.share_of(hits, ids).low < 0.21
    assert means.estimate(hits, ids, ids).low is None


@pytest.mark.parametrize("patients", ["alike", "independent"])
def test_the_intervals_hold_the_truth_and_are_not_needlessly_wide(patients):
    for found in SIMULATION["simulate"](SIMULATION["Setting"](patients, 0.5, 50, 0.8), 150):
        assert found.coverage > 0.88, found  # 95%, less four standard errors of so few draws
        assert found.width < 1.3 or "seeds" in found.figure, found


def summary(labels, wrong, classes="ab", group_ids=None):
    predicted = np.where(np.arange(len(labels)) < wrong, 1 - labels, labels)
    return AccuracySummary.of(labels, predicted, classes, group_ids=group_ids)


def test_near_chance_allows_for_the_number_of_units():
    assert summary(np.arange(20) % 2, wrong=7).is_near_chance
    patients = np.arange(20).repeat(10)
    assert not summary(patients % 2, wrong=70).is_near_chance
    assert summary(patients % 2, wrong=70, group_ids=patients).is_near_chance


def test_near_chance_allows_for_uneven_and_absent_classes():
    labels = (np.arange(500) < 25).astype(int)
    assert summary(labels, wrong=25).is_near_chance
    assert summary(labels, wrong=25, classes="abcdefghij").is_near_chance
    assert not summary(np.arange(60) % 2, wrong=6, classes="abcdefghij").is_near_chance
    assert not summary(np.zeros(60, int), wrong=6).is_near_chance
