"""One anatomy, written as NIfTI and as DICOM in the ways that scanners store it."""

import itertools

import nibabel
import numpy as np
import pydicom
from scipy.spatial.transform import Rotation

ANATOMY = np.random.default_rng(0).integers(100, 1000, (6, 8, 10)).astype(np.int16)
#: Every order and direction of three axes, as nibabel writes an orientation.
STORAGES = [
    np.column_stack([order, signs])
    for order in itertools.permutations(range(3))
    for signs in itertools.product((1, -1), repeat=3)
]


def affine_of(degrees=(0, 0, 0), spacing=(0.5, 1, 2), origin=(-7, 11, 30)):
    turn = Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()
    return nibabel.affines.from_matvec(turn * spacing, origin)


def stored_as(values=ANATOMY, affine=None, storage=STORAGES[0]):
    image = nibabel.Nifti1Image(values, affine_of() if affine is None else affine)
    return image.as_reoriented(storage)


def write_nifti(file, *arguments, **options):
    file.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(stored_as(*arguments, **options), file)
    return file


def _slices(image):
    """Each one's stored pixels and tags. Their intercepts differ, as a PET's slopes do."""
    lps = np.diag([-1, -1, 1, 1]) @ image.affine
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    for place in range(image.shape[2]):
        tags = {
            "ImagePositionPatient": (lps @ [0, 0, place, 1])[:3].round(4).tolist(),
            "ImageOrientationPatient": (lps[:3, :2] / spacing).T.round(6).ravel().tolist(),
            "PixelSpacing": spacing[::-1].round(6).tolist(),
            "RescaleSlope": 1,
            "RescaleIntercept": -10 * place,
        }
        yield (np.asarray(image.dataobj)[..., place].T + 10 * place).astype(np.uint16), tags


def _dataset(**tags):
    made = pydicom.Dataset()
    made.update(tags)
    return made


def _save(file, pixels, **tags):
    scan = _dataset(SOPClassUID=pydicom.uid.MRImageStorage, SeriesInstanceUID="1.2")
    scan.set_pixel_data(np.ascontiguousarray(pixels), "MONOCHROME2", 16)
    scan.update(tags)
    file.parent.mkdir(parents=True, exist_ok=True)
    scan.save_as(file, enforce_file_format=True)


def write_series(folder, image=None, **extra):
    """Returns the files in the order of their positions, which is not that of their names."""
    slices = list(_slices(image or stored_as()))
    files = [
        folder / f"{number}.dcm" for number in np.random.default_rng(1).permutation(len(slices))
    ]
    for file, (pixels, tags) in zip(files, slices, strict=True):
        _save(file, pixels, **tags | extra)
    return files


def write_frames(file, image=None, placed=True):
    """One enhanced file, whose frames are shuffled."""
    slices = list(_slices(image or stored_as()))
    slices = [slices[place] for place in np.random.default_rng(2).permutation(len(slices))]

    def groups(tags, *names):
        return _dataset(**{name: [_dataset(**tags)] for name in names})

    own = ("PlanePositionSequence", "PixelValueTransformationSequence")
    shared = ("PlaneOrientationSequence", "PixelMeasuresSequence")
    tags = {
        "PerFrameFunctionalGroupsSequence": [groups(tags, *own) for _, tags in slices],
        "SharedFunctionalGroupsSequence": [groups(slices[0][1], *shared)],
    }
    _save(file, np.stack([pixels for pixels, _ in slices]), **tags if placed else {})
    return file
