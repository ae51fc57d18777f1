"""What the headings of a listing's columns are known to mean."""

import re

PATHS = {
    *("path", "imagepath", "imgpath", "filepath", "file", "filename", "fname", "image", "img"),
    *("imagename", "imageid", "imgid", "imageindex", "idcode", "isicid"),
}
#: From the surest to the least sure.
LABELS = (
    {"label"},
    {"class", "classname", "classid", "labelname", "labelid", "labels", "category", "target"},
    {"diagnosis", "dx", "findinglabels"},
)
SPLITS = {"split", "set", "subset", "partition"}
MASKS = {"mask", "maskpath", "maskfile"}
#: Words in the headings of columns that describe an image and do not classify it.
_DETAILS = {
    *("x", "y", "z", "w", "h", "xmin", "xmax", "ymin", "ymax", "width", "height", "size", "bbox"),
    *("lat", "lon", "latitude", "longitude", "age", "date", "time", "year", "fold", "kfold"),
    *("patient", "subject", "url", "note", "notes", "comment", "comments", "weight"),
    *("remark", "remarks"),
}
_IDENTIFIERS = {"id", "uid", "idx", "index", "unnamed"}


def folded(heading: str) -> str:
    """The same for "File Name", "file_name" and "filename"."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def words(heading: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading).casefold())


def is_label(heading: str) -> bool:
    return any(folded(heading) in known for known in LABELS)


def is_known(heading: str) -> bool:
    return is_label(heading) or folded(heading) in PATHS | SPLITS | MASKS | {"id"}


def is_identifier(heading: str) -> bool:
    """Such as lesion_id, or the index that pandas writes with no heading."""
    return not heading or bool(_IDENTIFIERS.intersection(words(heading)))


def is_detail(heading: str) -> bool:
    return bool(_DETAILS.intersection(words(heading)))


def mentions_masks(name: str) -> bool:
    return bool({"mask", "masks", "segmentation", "segmentations"}.intersection(words(name)))
