import numpy as np
import pytest

import capsx
from capsx import CapsxError
from capsx.data.volumes.scans import read_volume
from tests.support.scans import ANATOMY, STORAGES, stored_as, write_nifti, write_series

SCANS = {"ill/1.2.7": "Ann", "ill/1.2.8": "Ann", "well/1.2.9": "Bob"}


@pytest.fixture
def scans(tmp_path):
    for number, (name, patient) in enumerate(SCANS.items()):
        image = stored_as(np.roll(ANATOMY, number, 0), storage=STORAGES[8 * number + 1])
        write_series(tmp_path / "scans" / name, image, PatientID=patient)
    return tmp_path / "scans"


def test_slices_are_images_unless_volumes_are_asked_for(scans, tmp_path):
    assert capsx.dataset(scans).preprocessing.num_axes == 2
    data = capsx.dataset(scans, spatial_axes=3)
    assert (data.labels.tolist(), data.groups) == ([0, 0, 1], list(SCANS.values()))
    first = read_volume(write_nifti(tmp_path / "a.nii"))
    assert all(data[number][0].equal(first.roll(number, 1)) for number in range(3))
    assert capsx.dataset(scans / "ill/1.2.7", spatial_axes=3, labelled=False)[0][0].equal(first)


def test_a_series_gets_the_nifti_mask_of_its_name(scans, tmp_path):
    for number, name in enumerate(SCANS):
        mask = (300 + 100 * number > ANATOMY).astype(np.uint8)
        write_nifti(tmp_path / "outlines" / f"{name}.nii.gz", mask)
    data = capsx.dataset(scans, spatial_axes=3, masks=tmp_path / "outlines")
    assert all(np.array_equal(data.mask(n), 300 + 100 * n > ANATOMY) for n in range(3))


@pytest.mark.parametrize("cells", [list(SCANS), ["1.2.7", "1.2.8", "1.2.9"]])
def test_a_listing_names_series(scans, cells):
    rows = [f"{cell},{label}" for cell, label in zip(cells, "bab", strict=True)]
    (scans / "list.csv").write_text("\n".join(["scan,label", *rows]))
    data = capsx.dataset(scans / "list.csv", spatial_axes=3)
    assert data.paths == [str(scans / name) for name in SCANS]
    assert data.labels.tolist() == [1, 0, 1]
    with pytest.raises(CapsxError, match="does not label the images as the folders"):
        capsx.dataset(scans, spatial_axes=3)


def test_scans_are_grouped_by_a_pattern(tmp_path):
    for name in ("ill/p1_a", "ill/p1_b", "well/p2_a"):
        write_nifti(tmp_path / f"{name}.nii.gz")
    assert capsx.dataset(tmp_path, group_pattern="^[^_]+").groups == ["p1", "p1", "p2"]
