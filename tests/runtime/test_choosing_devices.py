import pytest
import torch

from capsx.cli.diagnosis import installation
from capsx.core import CapsxError, CapsxWarning
from capsx.runtime.devices import choose_device


@pytest.fixture
def unusable_card(monkeypatch):
    """Torch counts a card, but no kernel runs on it."""
    if torch.cuda.is_available() or torch.backends.mps.is_available():
        pytest.skip("this machine's accelerator works")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)


def test_auto_warns_of_an_unusable_card_and_takes_the_cpu(unusable_card):
    with pytest.warns(CapsxWarning, match="cannot run on it .* the CPU is used"):
        assert choose_device("auto").type == "cpu"


@pytest.mark.parametrize("name", ["cuda", "cuda:0", "meta", "xla"])
def test_a_named_device_that_cannot_run_is_refused(unusable_card, name):
    with pytest.raises(CapsxError, match="cannot run on it"):
        choose_device(name)


def test_doctor_reports_an_unusable_card(unusable_card):
    report = "\n".join(installation())
    assert "cuda:0 cannot be used" in report
    assert "device: cpu" in report
