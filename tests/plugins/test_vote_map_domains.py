import numpy as np
import pytest
import torch
from scipy.signal import get_window
from support.linear_models import Linear, tone

import capsx
from capsx.core import CapsxError, Frequency, NotApplicable, TimeFrequency

DOMAINS = ("time", "frequency", "time-frequency")


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def by_full_transform(first, second):
    """Each frequency's term, with that of its negative."""
    length = len(first)
    products = (np.fft.fft(first).conj() * np.fft.fft(second)).real / length
    return np.bincount([min(k, length - k) for k in range(length)], products)


@pytest.mark.parametrize(("channels", "length"), [(1, 256), (3, 141), (6, 100)])
@pytest.mark.parametrize("sigma", [0.0, None, 3.0])
def test_the_terms_have_one_sum_in_every_domain(channels, length, sigma):
    model = capsx.build("signal", (channels, length), 3, seed=0)
    signals = 3 * noise(2, channels, length)
    plain = capsx.explain(model, signals, "vote-map", sigma=0.0)
    for domain in DOMAINS:
        found = capsx.explain(model, signals, "vote-map", domain=domain, sigma=sigma)
        total = found.raw.flatten(1).sum(dim=1)
        torch.testing.assert_close(total, plain.raw.sum(dim=1), atol=1e-6, rtol=1e-5)
        torch.testing.assert_close(found.extras["bias_share"], plain.extras["bias_share"])


@pytest.mark.parametrize("length", [32, 33])
def test_each_term_equals_a_slow_reference(length):
    weights, signals = noise(2, length), noise(1, 2, length, seed=1)
    pairs = list(zip(weights.numpy(), signals[0].numpy(), strict=True))
    found = capsx.explain(Linear(weights), signals, "vote-map", 0, domain="frequency")
    expected = sum(by_full_transform(*pair) for pair in pairs)
    np.testing.assert_allclose(found.raw[0], expected, atol=1e-5)

    def framed(values, start):
        samples = [values[n] if 0 <= n < length else 0 for n in range(start, start + 8)]
        return np.sqrt(get_window("hann", 8)) * samples

    expected = [
        sum(
            by_full_transform(framed(first, start), framed(second, start))
            for first, second in pairs
        )
        for start in range(-6, length, 2)
    ]
    found = capsx.explain(Linear(weights), signals, "vote-map:domain=time-frequency,frame=8", 0)
    np.testing.assert_allclose(found.raw[0], np.transpose(expected) * 2 * 2 / 8, atol=1e-5)
    assert found.times.tolist() == [start + 4 for start in range(-6, length, 2)]


@pytest.mark.parametrize("domain", [Frequency(), TimeFrequency()])
@pytest.mark.parametrize("length", [64, 75])
def test_hiding_cells_takes_their_terms_from_a_linear_score(domain, length):
    weights, signals, baseline = noise(1, 2, length), noise(1, 2, length, seed=1), noise(1, 2, 1)
    terms = domain.terms(weights, signals - baseline)
    shape = noise(*terms.shape, seed=2) > 0
    hidden = domain.hidden(signals, shape[:, None], baseline)[:, 0]
    lost = ((signals - hidden) * weights).sum()
    torch.testing.assert_close(lost, terms[shape].sum(), atol=1e-4, rtol=0)


def test_a_burst_is_found_at_its_second_and_its_frequency_and_passes_the_check():
    burst = tone(1 / 8, 1024) * torch.exp(-(((torch.arange(1024) - 640) / 20) ** 2))
    model, signals = Linear(burst[None]), burst + 0.01 * noise(1, 1, 1024)
    unknown = capsx.explain(model, signals, "vote-map", domain="frequency", check=True)
    assert unknown.frequencies[unknown.raw.argmax()].item() == pytest.approx(1 / 8, abs=0.005)
    assert unknown.times is None and unknown.passed.all()

    model.preprocessing = capsx.core.Preprocessing(1, (1024,), sample_rate=8000)
    found = capsx.explain(model, signals, "vote-map", domain="time-frequency", check=True)
    row, column = np.unravel_index(int(found.raw.argmax()), found.raw.shape[1:])
    assert (found.frequencies[row], found.times[column]) == (1000, 0.08)
    assert found.passed.all()


def test_the_biases_carry_what_the_terms_leave():
    model = Linear(torch.ones(1, 8), bias=6.0)
    found = capsx.explain(model, torch.full((1, 1, 8), 0.25), "vote-map", domain="frequency")
    assert found.extras["bias_share"].item() == pytest.approx(6 / 8)


def test_what_has_no_meaning_is_refused():
    model, signals = Linear(noise(1, 32)), noise(1, 1, 32)
    found = capsx.explain(model, signals, "vote-map", domain="frequency")
    with pytest.raises(NotApplicable, match="frequency"):
        capsx.evaluate(model, signals, found, "average-drop")
    for options in ("frame=8", "domain=time-frequency,frame=6", "domain=time-frequency,frame=64"):
        with pytest.raises(CapsxError, match="frame"):
            capsx.explain(model, signals, f"vote-map:{options}")
    of_images = capsx.build("dr", (1, 28, 28), 2, channels=4, types=2)
    with pytest.raises(NotApplicable, match="for signals"):
        capsx.explain(of_images, torch.zeros(1, 1, 28, 28), "vote-map", domain="frequency")
