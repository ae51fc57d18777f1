"""The patients, or other groups, that the paths and headers of image files name."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath

from capsx.core.errors import CapsxError
from capsx.data.file_values import even_sample
from capsx.data.folders.tree import names_a_person, only_says_images
from capsx.data.formats import dicom
from capsx.data.formats.kinds import reader_for
from capsx.data.splits.groups import group_name, is_blank
from capsx.data.splits.names import split_named
from capsx.data.volumes.series import dicom_files
from capsx.runtime.progress import tracked

_GLANCE = 8
#: Folders such as part_1, 40X and 224x224 divide images in some other way than by their source.
_NO_SOURCE = re.compile(r"(?i)(?:.*[\s_-])?(?:part|batch|fold|chunk|images|imgs)[\s_-]*\d+|\d+x\d*")
#: Folders that are named by plain words are taken for people if every class has so many.
_FEWEST_NAMED_BY_WORDS = 3


def groups_by_pattern(paths: Sequence[str], root: Path, pattern: str) -> list[str]:
    """What the pattern's first parentheses match, or else the whole match.

    It is looked for in the file's name, then in its path below `root`, and then in the name of
    each folder there. A pattern with a slash is looked for in the path alone.
    """
    try:
        compiled = re.compile(str(pattern))
    except re.error as error:
        raise CapsxError(f"group_pattern={pattern!r} is no regular expression: {error}.") from error
    groups = []
    for path in paths:
        below = _below(root, path)
        texts = [below.name, below.as_posix(), *below.parts[:-1]]
        if "/" in compiled.pattern:
            texts = [below.as_posix()]
        match = next(filter(None, map(compiled.search, texts)), None)
        group = match[1 if compiled.groups else 0] if match else None
        if group is None or is_blank(group):
            raise CapsxError(
                f"group_pattern={pattern!r} finds no group in {below.as_posix()} of {root}. For "
                "names such as patient12_left.png, write ^[^_]+. For the folder that holds each "
                "image, write ([^/]+)/[^/]+$."
            )
        groups.append(group)
    return groups


def _below(root: Path, path: str) -> PurePath:
    """The whole path of a file that a listing names elsewhere."""
    file = PurePath(path)
    return file.relative_to(root) if file.is_relative_to(root) else file


def people_in_folders(paths: Sequence[str], labels: Sequence[str], root: Path) -> list[str] | None:
    """From folders such as patient12, at any level. An image in no such folder stands alone."""
    folders = [_below(root, path).parts[:-1] for path in paths]
    around_all = {name for name in folders[0] if all(name in each for each in folders)}
    people = [
        next(filter(names_a_person, (n for n in names if n != label and n not in around_all)), None)
        for names, label in zip(folders, labels, strict=True)
    ]
    if not any(people):
        return None
    return [
        person or _below(root, path).as_posix() for person, path in zip(people, paths, strict=True)
    ]


def sources_in_classes(images: Sequence[tuple[Path, Path, str]]) -> list[str] | None:
    """From the folders inside the classes, given each image's path, class folder and split."""
    sources = [
        _source(path.parent.relative_to(folder).parts, split) for path, folder, split in images
    ]
    by_class: dict[str, set[str]] = defaultdict(set)
    for (_, folder, split), source in zip(images, sources, strict=True):
        class_name = folder.parent.name if split_named(folder.name) == split else folder.name
        by_class[class_name.casefold()].update([source] if source else [])
    names = [name for found in by_class.values() for name in found]
    are_numbered = all(re.search(r"\d", name) for name in names)
    fewest = 2 if are_numbered else _FEWEST_NAMED_BY_WORDS
    nested = [found for found in by_class.values() if found]
    if not nested or min(map(len, nested)) < fewest:
        return None
    if not are_numbered and (len(set(names)) < len(names) or len(nested) < len(by_class)):
        return None  # kinds of image, such as left/ and right/ in every class
    return [source or str(path) for source, (path, _, _) in zip(sources, images, strict=True)]


def _source(folders: Sequence[str], split: str) -> str | None:
    telling = [
        name
        for name in folders
        if not (only_says_images(name) or split_named(name) or _NO_SOURCE.fullmatch(name))
    ]
    numbered = next((name for name in telling if re.search(r"\d", name)), None)
    if numbered is None:
        return telling[-1] if telling else None
    # Small numbers, as of videos, start again in each split.
    return numbered if re.search(r"\d{3}", numbered) else f"{split}/{numbered}"


def dicom_patients(paths: Sequence[str]) -> list[str] | None:
    """Each file's PatientID. One that all files share is taken for an anonymiser's placeholder."""
    if not any(map(_patient_id, even_sample(paths, _GLANCE))):
        return None
    patients = [_patient_id(path) for path in tracked(paths, "Reading patients")]
    if len({group_name(patient) for patient in patients if patient}) < 2:
        return None
    if "" in patients:
        raise CapsxError(
            f"{paths[patients.index('')]} has no PatientID, unlike other files. Name the patients "
            "with group_pattern=, or write group_column=false if the images are independent."
        )
    return patients


def _patient_id(path: str) -> str:
    try:
        file = dicom_files(Path(path))[0] if Path(path).is_dir() else Path(path)
        patient = dicom.patient_id(file) if reader_for(file) is dicom else ""
    except Exception:  # reading its image will say what is wrong
        return ""
    return "" if is_blank(patient) else patient
