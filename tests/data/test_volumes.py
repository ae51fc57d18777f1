import gzip
import shutil

import nibabel
import numpy as np
import pydicom
import pytest
import torch

import capsx
from capsx import CapsxError
from capsx.api.inputs import as_inputs
from capsx.data.masks.given import at_input_size, masks_for
from capsx.data.volumes.map_files import map_as_nifti
from capsx.data.volumes.scans import read_volume, scan_extent, stored_volume
from tests.support.scans import (
    ANATOMY,
    STORAGES,
    affine_of,
    stored_as,
    write_frames,
    write_nifti,
    write_series,
)

LOW, HIGH = np.percentile(ANATOMY, (0.5, 99.5))
SCALED = torch.tensor((ANATOMY - LOW) / (HIGH - LOW)).float()[None]
OBLIQUE = affine_of((20, -15, 25))
MARKED = np.zeros(ANATOMY.shape, np.uint8)
MARKED[:2, 2:4, 6:] = 2


@pytest.fixture(scope="module")
def model():
    return capsx.build("volume", (1, 18, 24, 30), 2).eval()


def saved_map(values, scan):
    return nibabel.Nifti1Image.from_bytes(gzip.decompress(map_as_nifti(values, scan)))


@pytest.mark.parametrize("affine", [affine_of(), OBLIQUE], ids=["straight", "oblique"])
def test_every_storage_gives_one_input_and_gets_its_map_back(tmp_path, affine):
    for storage in STORAGES:
        file = write_nifti(tmp_path / "a.nii", ANATOMY, affine, storage)
        assert torch.allclose(read_volume(file), SCALED, atol=1e-6)
        assert scan_extent(str(file)) == pytest.approx((3, 8, 20))
        scan, saved = nibabel.load(file), saved_map(torch.tensor(ANATOMY), file)
        assert np.array_equal(saved.dataobj, scan.dataobj)
        assert np.array_equal(saved.affine, scan.affine)


@pytest.mark.parametrize("degrees", [(0, 0, 45), (45, 45, 0), (40, 35, 44)])
def test_a_scan_half_way_between_two_orientations_is_still_read_one_way(tmp_path, degrees):
    files = (
        write_nifti(tmp_path / "a.nii", ANATOMY, affine_of(degrees), each) for each in STORAGES
    )
    assert len({stored_volume(file).tobytes() for file in files}) == 1


def test_a_small_map_lies_on_the_same_anatomy(tmp_path):
    fine = np.zeros((18, 24, 30), np.float32)
    file = write_nifti(tmp_path / "a.nii.gz", fine, OBLIQUE, STORAGES[29])
    values = torch.zeros(6, 8, 10)
    values[1, 5, 2] = 1
    saved = saved_map(values, file)
    peak = np.unravel_index(saved.get_fdata().argmax(), saved.shape)
    assert saved.affine @ [*peak, 1] == pytest.approx(OBLIQUE @ [4, 16, 7, 1], abs=1e-4)


@pytest.mark.parametrize("codes", [(1, 4), (1, 0), (0, 2), (0, 0)])
def test_a_map_keeps_both_affines_and_no_slope(tmp_path, codes):
    image = stored_as(ANATOMY.astype(np.float32) / 7)
    image.set_data_dtype(np.int16)
    image.set_qform(affine_of(origin=(1, 2, 3)), codes[0])
    image.set_sform(OBLIQUE, codes[1])
    nibabel.save(image, tmp_path / "a.nii")
    scan = nibabel.load(tmp_path / "a.nii")
    saved = saved_map(torch.tensor(stored_volume(tmp_path / "a.nii")), tmp_path / "a.nii")
    assert np.allclose(saved.get_fdata(), ANATOMY / 7, atol=0.01)
    assert (saved.header["qform_code"], saved.header["sform_code"]) == codes
    assert np.array_equal(saved.get_qform(), scan.get_qform())
    assert np.array_equal(saved.affine, scan.affine)


@pytest.mark.parametrize("number", [0, 7, 12, 29, 42])
@pytest.mark.parametrize("tilt", [0, 0.4])
def test_dicom_is_ordered_by_position_and_equals_nifti(tmp_path, number, tilt):
    image = stored_as(ANATOMY, OBLIQUE, STORAGES[number])
    affine = image.affine.copy()
    affine[:3, 2] += tilt * affine[:3, 1] * np.divide(*image.header.get_zooms()[:0:-1]) / 4
    image = nibabel.Nifti1Image(np.asarray(image.dataobj), affine)
    write_series(tmp_path / "series", image)
    for scan in (tmp_path / "series", write_frames(tmp_path / "frames.dcm", image)):
        assert np.array_equal(stored_volume(scan), ANATOMY)
        saved = nibabel.as_closest_canonical(saved_map(torch.tensor(ANATOMY), scan))
        assert np.array_equal(saved.dataobj, ANATOMY)
        assert np.allclose(saved.affine, nibabel.as_closest_canonical(image).affine, atol=1e-3)


def test_nan_outside_the_field_is_the_darkest_value(tmp_path):
    holed = write_nifti(tmp_path / "a.nii", np.where(MARKED, np.nan, ANATOMY))
    filled = write_nifti(tmp_path / "b.nii", np.where(MARKED, ANATOMY[MARKED == 0].min(), ANATOMY))
    assert read_volume(holed).equal(read_volume(filled))


def test_monochrome1_is_inverted(tmp_path):
    write_series(tmp_path, PhotometricInterpretation="MONOCHROME1")
    assert torch.allclose(read_volume(tmp_path), 1 - SCALED, atol=1e-6)


def edit(file, **tags):
    scan = pydicom.dcmread(file)
    scan.update(tags)
    scan.save_as(file)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda files: files[4].unlink(), "4 mm apart, and others 2 mm"),
        (lambda files: shutil.copy(files[4], files[4].with_name("copy")), "same position"),
        (lambda files: edit(files[0], SeriesInstanceUID="1.3"), "mixes 2 series"),
        (lambda files: edit(files[0], ImageOrientationPatient=[0, 1, 0, 0, 0, 1]), "localiser"),
        (lambda files: edit(files[0], ImagePositionPatient=None), "no ImagePositionPatient"),
        (lambda files: edit(files[4], ImagePositionPatient=[0, 0, 38]), "on a line"),
        (lambda files: files[0].write_bytes(files[0].read_bytes()[:132]), "cut short"),
        (lambda files: files[0].write_bytes(b""), "cut short"),
        (lambda files: [file.unlink() for file in files[1:]], "fewer than two"),
    ],
)
def test_a_faulty_series_is_refused(tmp_path, spoil, message):
    files = write_series(tmp_path)
    read_volume(tmp_path)
    spoil(files)
    with pytest.raises(CapsxError, match=message):
        read_volume(tmp_path)


def test_what_is_no_volume_is_refused(tmp_path):
    huge = stored_as().header
    huge.set_data_shape((600, 600, 600))
    (tmp_path / "huge.nii").write_bytes(huge.binaryblock + bytes(4))
    cut = write_nifti(tmp_path / "cut.nii.gz")
    cut.write_bytes(cut.read_bytes()[:-200])
    for file, message in {
        write_nifti(tmp_path / "a.nii", np.stack([ANATOMY] * 3, -1)): "has 4 axes",
        write_nifti(tmp_path / "b.nii", ANATOMY[..., :1]): "no volume",
        write_nifti(tmp_path / "c.nii", ANATOMY * 1j): "complex",
        write_nifti(tmp_path / "d.nii", np.where(MARKED, np.inf, ANATOMY)): "not all finite",
        write_frames(tmp_path / "e.dcm", placed=False): "no position for each",
        tmp_path / "huge.nii": "200,000,000 voxels",
        cut: "damaged",
    }.items():
        with pytest.raises(CapsxError, match=f"{file.name}: .*{message}"):
            read_volume(file)
    assert np.array_equal(
        stored_volume(write_nifti(tmp_path / "f.nii", ANATOMY[..., None])), ANATOMY
    )


def test_class_folders_have_the_training_size_and_a_scale_each(tmp_path):
    write_nifti(tmp_path / "train/ill/a.nii.gz", ANATOMY * 1000.0, storage=STORAGES[13])
    write_nifti(tmp_path / "train/ill/a_mask.nii", MARKED, storage=STORAGES[40])
    write_nifti(tmp_path / "train/well/b.nii", ANATOMY[:4].repeat(2, 1))
    write_nifti(tmp_path / "train/well/b_seg.nii.gz", MARKED[:4].repeat(2, 1))
    write_nifti(tmp_path / "train/well/c.nii", ANATOMY.repeat(2, 0))
    write_nifti(tmp_path / "train/well/c_seg.nii", MARKED.repeat(2, 0))
    for name in ("ill", "well"):
        write_nifti(tmp_path / f"test/{name}/d.nii", ANATOMY[:5, :5, :5])
    data = capsx.dataset(tmp_path)
    assert (data.classes, data.labels.tolist()) == (["ill", "well"], [0, 1, 1])
    assert torch.allclose(data[0][0], SCALED, atol=1e-6)
    assert all(np.array_equal(data.mask(index), MARKED > 0) for index in (0, 2))
    assert capsx.dataset(tmp_path, split="test").batch([0, 1])[0].shape == (2, 1, 6, 8, 10)


@pytest.mark.parametrize(
    ("mask", "affine", "message"),
    [
        (MARKED, affine_of(origin=(-7, 12, 30)), "up to 1 mm"),
        (MARKED, affine_of(spacing=(-0.5, 1, 2)), "up to 2.5 mm"),
        (MARKED, np.eye(4), "its affine"),
        (MARKED[:5], affine_of(), "5 x 8 x 10 voxels"),
    ],
)
def test_a_mask_on_another_grid_is_refused(tmp_path, mask, affine, message):
    write_nifti(tmp_path / "imagesTr/a.nii.gz")
    write_nifti(tmp_path / "labelsTr/a.nii.gz", mask, affine)
    with pytest.raises(CapsxError, match=message):
        capsx.dataset(tmp_path, labelled=False)


@pytest.mark.parametrize("suffix", ["", ".nii.gz"])
def test_a_listing_names_volumes(tmp_path, suffix):
    write_nifti(tmp_path / "scans/a.nii.gz")
    write_nifti(tmp_path / "scans/b.nii.gz", -ANATOMY)
    (tmp_path / "list.csv").write_text(f"file,label,patient\nb{suffix},y,p\na{suffix},x,q\n")
    for path in (tmp_path / "list.csv", tmp_path):
        data = capsx.dataset(path)
        assert (data.labels.tolist(), data.groups) == ([1, 0], ["p", "q"])
        assert torch.allclose(data.batch([0, 1])[0], torch.stack([1 - SCALED, SCALED]), atol=1e-6)


def test_a_given_range_is_one_for_all_and_reaches_the_model(tmp_path):
    file = write_nifti(tmp_path / "a.nii")
    data = capsx.dataset(tmp_path, labelled=False, pixel_range="200..600")
    windowed = torch.tensor((ANATOMY - 200) / 400).clamp(0, 1).float()
    assert torch.allclose(data[0][0], windowed)
    model = capsx.build("volume", (1, 18, 24, 30), 2)
    model.preprocessing = data.preprocessing.at_size((18, 24, 30))
    for given in (file, capsx.dataset(tmp_path, labelled=False)):
        assert torch.allclose(as_inputs(given, model).source(0).read(), windowed)
    with pytest.raises(CapsxError, match="blank"):
        read_volume(file, (2000, 3000))


def test_a_model_of_volumes_takes_files_and_series(tmp_path, model):
    write_nifti(tmp_path / "a.nii.gz", storage=STORAGES[21])
    slices = write_series(tmp_path / "b")
    write_frames(tmp_path / "c.dcm")
    expected = capsx.predict(model, model.preprocessing(SCALED)).scores
    assert torch.allclose(capsx.predict(model, tmp_path).scores, expected.expand(3, -1), atol=1e-6)
    (source,) = capsx.explain(model, tmp_path / "b", "vote-map").sources
    assert source.file == str(tmp_path / "b")
    assert source.spacing((18, 24, 30)) == pytest.approx((0.5 / 3, 1 / 3, 2 / 3))
    with pytest.raises(CapsxError, match="is one slice"):
        capsx.predict(model, slices[:3])


def test_given_masks_are_placed_by_their_affines(tmp_path, model):
    scan = write_nifti(tmp_path / "scans/a.nii.gz", storage=STORAGES[1])
    write_nifti(tmp_path / "outlines/a.nii", MARKED, storage=STORAGES[33])
    (source,) = sources = as_inputs(scan, model).sources()
    (mask,) = masks_for(tmp_path / "outlines", sources, 3)
    expected = model.preprocessing.reframe_mask(torch.tensor(MARKED > 0))
    assert torch.equal(at_input_size(mask, source, (18, 24, 30)), expected)
    with pytest.raises(CapsxError, match="NIfTI file"):
        at_input_size(MARKED, source, (18, 24, 30))


def test_a_saved_map_is_never_taken_for_a_scan(tmp_path):
    scan = write_nifti(tmp_path / "a.nii")
    (tmp_path / "b.nii.gz").write_bytes(map_as_nifti(SCALED[0], scan))
    assert capsx.dataset(tmp_path, labelled=False).paths == [str(scan)]


def test_a_model_of_unscaled_arrays_refuses_scaled_scans(tmp_path):
    values = 500 * torch.rand(8, 1, 12, 12, 12, generator=torch.Generator().manual_seed(0))
    model = capsx.build("volume", (1, 12, 12, 12), 2, seed=0)
    capsx.train(model, (values, torch.arange(8) % 2), epochs=1)
    nibabel.Nifti1Image(values[0, 0].numpy(), np.eye(4)).to_filename(tmp_path / "scan.nii")
    for scans in (tmp_path / "scan.nii", capsx.dataset(tmp_path, labelled=False)):
        with pytest.raises(capsx.CapsxError, match=r"values of about 2\d\d, but scans"):
            capsx.predict(model, scans)
