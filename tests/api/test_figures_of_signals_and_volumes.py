from dataclasses import replace

import nibabel
import numpy as np
import pytest
import torch
from support.linear_models import Linear, tone

import capsx
from capsx.api.figures.file_explaining import explain_files
from capsx.core import Preprocessing


def labelled(figure, label):
    (axes,) = [each for each in figure.axes if each.get_xlabel() == label]
    return axes


def highest_place(axes):
    corners = np.concatenate([path.vertices for path in axes.collections[0].get_paths()])
    return corners[corners[:, 1] == corners[:, 1].max(), 0].mean()


def marked_place(axes):
    """The coordinates of the highest cell in the axes' last picture."""
    image = axes.images[-1]
    values, (left, right, bottom, top) = image.get_array(), image.get_extent()
    first, last = (bottom, top) if image.origin == "lower" else (top, bottom)
    down, across = (np.add(np.unravel_index(values.argmax(), values.shape), 0.5)) / values.shape
    return left + across * (right - left), first + down * (last - first)


@pytest.mark.parametrize(
    ("rate", "time_unit", "unit"), [(8000, "s", "Hz"), (None, "samples", "cycles per sample")]
)
def test_a_burst_is_drawn_at_its_time_and_its_frequency(rate, time_unit, unit, tmp_path):
    burst = tone(1 / 8, 512) * torch.exp(-(((torch.arange(512) - 320) / 20) ** 2))
    model = Linear(burst[None], bias=float(burst.square().sum()))
    model.preprocessing = Preprocessing(1, (512,), sample_rate=rate)
    time, frequency = 320 / (rate or 1), (rate or 1) / 8

    def explained(domain):
        return capsx.explain(model, burst[None, None], "vote-map", domain=domain)

    axes = labelled(explained("time").plot(), f"time ({time_unit})")
    assert highest_place(axes) == pytest.approx(time, rel=0.01)
    axes = labelled(explained("frequency").plot(), f"frequency ({unit})")
    assert highest_place(axes) == pytest.approx(frequency)
    found = explained("time-frequency")
    figure = found.plot(masks=(burst.abs() > 0.5)[None])
    assert marked_place(labelled(figure, f"time ({time_unit})")) == pytest.approx((time, frequency))
    assert "biases carry 50% of the score" in [text.get_text() for text in figure.texts]

    stored = np.load(found.save(tmp_path) / "maps.npz")
    terms = stored[f"raw/{found.method}"][0]
    row, column = np.unravel_index(terms.argmax(), terms.shape)
    assert stored[f"times/{found.method}"][column] == pytest.approx(time)
    assert stored[f"frequencies/{found.method}"][row] == pytest.approx(frequency)


def test_a_scan_is_cut_through_its_peak_and_its_map_opens_on_top_of_it(tmp_path):
    values = np.zeros((12, 14, 16), np.float32)
    values[2, 11, 3] = 1  # on the patient's right, at the front, and low
    affine = np.diag([-1.0, 2.0, 3.0, 1.0])
    nibabel.save(nibabel.Nifti1Image(values, affine), tmp_path / "scan.nii.gz")
    found = capsx.explain(
        Linear(torch.ones(1, 12, 14, 16)), tmp_path / "scan.nii.gz", "vote-map", 0
    )

    saved = nibabel.load(found.save(tmp_path / "out") / "1-scan-vote-map.nii.gz")
    assert np.array_equal(saved.affine, affine)
    assert saved.get_fdata().argmax() == values.argmax()

    views = {"axial": ((9, 2), 2), "coronal": ((9, 12), 3), "sagittal": ((2, 12), 1.5)}
    panels = found.plot().axes
    for plain, overlaid in zip(panels[0:6:2], panels[1:6:2], strict=True):
        place, aspect = views[plain.get_title()]
        assert marked_place(plain) == pytest.approx(place)
        assert marked_place(overlaid) == pytest.approx(place)
        assert tuple(plain.lines[0].get_xydata()[0]) == place
        assert overlaid.get_aspect() == pytest.approx(aspect)
    assert replace(found, sources=()).plot().axes[0].get_title() == "axis 0 at 9"


def test_the_command_explains_each_window_of_a_recording_at_the_recordings_rate(tmp_path):
    np.save(tmp_path / "hum.npy", torch.cat([tone(1 / 8, 64), tone(1 / 4, 64)]).numpy())
    model = Linear((tone(1 / 8, 64) + tone(1 / 4, 64))[None])
    recording, method = f"{tmp_path / 'hum.npy'}:sample_rate=800", "vote-map:domain=frequency"
    lines = explain_files(model, [recording], [method], tmp_path / "out")
    stored = np.load(tmp_path / "out" / "maps.npz")
    assert stored[f"frequencies/{method}"][stored[method].argmax(axis=1)].tolist() == [100, 200]
    assert "hum.npy, index 1: " in lines[1]
