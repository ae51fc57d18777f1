import functools

import numpy as np
import pytest
from scipy import stats

from capsx.stats.paired_shares import difference_of_shares


def outcomes(only_first, only_second, count):
    places = np.arange(count)
    return places < only_first, places >= count - only_second


def test_a_difference_worked_by_hand():
    # The adjusted shares are 11/100 and 3/100, so the error is sqrt((0.14 - 0.08²) / 100).
    found = difference_of_shares(*outcomes(10, 2, 98))
    assert (found.value, found.low, found.high) == pytest.approx((8 / 98, 0.00836, 0.15164), 1e-3)
    assert difference_of_shares(*outcomes(10, 2, 98), chosen_among=10).low < 0


def test_images_on_which_both_agree_do_not_widen_it():
    both = np.arange(200) % 2 == 0
    assert difference_of_shares(both, both).high < 0.02


@pytest.mark.parametrize("chances", [(0.02, 0.02), (0.2, 0.05), (0.4, 0.4), (0.9, 0.0)])
def test_the_interval_covers_the_truth(chances):
    count, covered = 40, 0.0
    for first in range(count + 1):
        for second in range(count + 1 - first):
            found = difference_of_shares(*outcomes(first, second, count))
            assert found.low <= found.value <= found.high
            if found.low <= chances[0] - chances[1] <= found.high:
                cells = [first, second, count - first - second]
                covered += stats.multinomial.pmf(cells, count, [*chances, 1 - sum(chances)])
    assert covered > 0.93


@pytest.mark.parametrize(
    ("count", "first", "second"), [(40, 0.2, 0.05), (300, 0.01, 0.002), (1000, 0.1, 0.1)]
)
def test_the_paired_interval_holds_the_truth_95_times_in_100(count, first, second):
    draws = np.random.default_rng(0).multinomial(count, [first, second, 1 - first - second], 1500)
    interval = functools.cache(lambda *only: difference_of_shares(*outcomes(*only, count)))
    found = [interval(only_first, only_second) for only_first, only_second, _ in draws]
    assert 0.935 <= np.mean([each.low <= first - second <= each.high for each in found]) <= 0.995
    assert all(each.low <= each.value <= each.high for each in found)


def test_a_balanced_difference_worked_by_hand():
    # Each class gets half an image of each kind: 4.5 and 0.5 of 10, and 0.5 and 0.5 of 100.
    first, second = outcomes(4, 0, 108)
    found = difference_of_shares(first, second, labels=np.arange(108) >= 9)
    reach = stats.norm.ppf(0.975) * np.sqrt((0.5 - 0.4**2) / 10 + 0.01 / 100) / 2
    assert (found.value, found.low, found.high) == pytest.approx((2 / 9, 0.2 - reach, 0.2 + reach))
