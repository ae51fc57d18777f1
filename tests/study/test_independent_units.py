import numpy as np
import pytest

import capsx
from capsx.stats.intervals import share

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


@pytest.mark.parametrize("are_named", [True, False])
def test_every_analysis_counts_patients_or_copies(are_named, tmp_path):
    patient = np.arange(8).repeat(5)
    pictures = np.random.default_rng(0).integers(256, size=(8, 28, 28), dtype=np.uint8)
    groups = {"groups": patient} if are_named else {}
    np.savez(tmp_path / "scans.npz", images=pictures[patient], labels=patient % 2, **groups)
    model = capsx.build("dr", (1, 28, 28), 2, seed=0, channels=4, types=2)
    data = capsx.dataset(tmp_path / "scans.npz")
    found = capsx.inspect(model, data, duplicates=False, shortcut_region=(0, 0, 0.3, 0.3))

    parts = [found.classification, found.robustness, found.viewpoint, found.shortcut]
    assert [part.units for part in (*parts, *found.routing)] == [8] * 5
    for accuracy in (*(part.accuracy for part in parts), found.ablation.with_routing):
        expected = share(8 * accuracy.value, 8)
        assert (accuracy.low, accuracy.high) == pytest.approx((expected.low, expected.high))
    assert found.routing_conclusion.verdict in ("too-few-images", "uniform")
