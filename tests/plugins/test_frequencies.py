import json

import pytest
import torch
from support.linear_models import Linear, tone

import capsx
from capsx.core import ArrayDataset, Preprocessing, Trace

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
LENGTH, RATE = 256, 1024
LOW, HIGH, HUM = (tone(hertz / RATE, LENGTH) for hertz in (100, 300, 48))


class TwoTones(Linear):
    """Each class listens for its own tone, and the last is what remains."""

    def __init__(self):
        super().__init__(torch.zeros(1, LENGTH))
        self.num_classes, self.classes = 3, ["low", "<high>", "quiet"]
        self.preprocessing = Preprocessing(1, (LENGTH,), sample_rate=RATE)

    def trace(self, images, frozen=False):
        filters = torch.stack([LOW, HIGH, 0 * HUM], dim=1) / LENGTH
        return Trace(images[:, 0] @ filters + torch.tensor([0, 0.125, 0.25]))


def test_each_class_is_marked_by_the_tone_that_the_model_uses_not_the_loudest(tmp_path):
    labels = torch.arange(12) % 3
    signals = (torch.stack([LOW, HIGH, 0 * HUM])[labels] + 5 * HUM)[:, None]
    signals[0] = HIGH  # a mistake, which must not count for either class
    model = TwoTones()
    capsx.inspect(
        model, ArrayDataset(signals, labels, model.classes), tmp_path, analyses="frequencies"
    )
    stored = json.loads((tmp_path / "inspect.json").read_text())["frequencies"]
    low, high, quiet = stored["classes"]
    assert stored["unit"] == "Hz"
    assert (low["sampled"], low["recognised"], high["recognised"]) == (4, 3, 4)
    for found, hertz, bias_share in ((low, 100, 0), (high, 300, 0.2)):
        (band,) = found["bands"]
        assert band["low"] <= band["peak"] == hertz <= band["high"] < band["low"] + 20
        assert sum(found["terms"]) == pytest.approx(0.5, abs=1e-4)
        assert found["bias_share"] == pytest.approx(bias_share, abs=1e-4)
        assert (found["without_bands"], found["without_others"]) == (0, 1)
    assert (quiet["bands"], quiet["bias_share"]) == ([], 1)
    assert "&lt;high&gt;" in (tmp_path / "report.html").read_text()
