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
