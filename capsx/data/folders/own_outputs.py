"""The files that capsx wrote among a user's images, which are never data."""

import re
import warnings
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from PIL import ExifTags, Image

from capsx.core.errors import CapsxError
from capsx.data.formats.kinds import is_nifti
from capsx.data.volumes.nifti import is_own_map
from capsx.runtime.output_folders import OutputFolder, recorded_commands
from capsx.runtime.own_files import SOFTWARE
from capsx.runtime.unrecorded_outputs import is_own_figure, recognise

#: The hidden folders in which capsx records what it wrote.
RECORDS = {".capsx", ".capsx-files"}
#: An output folder that has lost its record holds one of these.
_MAIN_FILES = {"maps.npz", "ranking.csv", "inspect.json", "run.json"}
_OUTPUT_FOLDER = re.compile(
    r"(?i)(?:run|model|checkpoint|weight|out|output|result|figure|map|report|prediction|ranking"
    r"|log)s?(?:[\s_-].*|\d+)?"
)


def is_named_for_outputs(name: str) -> bool:
    """Such a folder may be made before a command has anything to write in it."""
    return bool(_OUTPUT_FOLDER.fullmatch(name))


def is_signed_figure(file: Path) -> bool:
    """Wherever it was moved. A user's own plots, such as spectrograms, may well be data."""
    if is_nifti(file):
        return is_own_map(file)
    if file.name.endswith("-curves.png"):  # earlier releases did not sign these
        return is_own_figure(file)
    with suppress(OSError, Image.DecompressionBombError):
        if file.suffix.lower() in (".png", ".jpg", ".jpeg"):  # the signature lies at the start
            with file.open("rb", buffering=0) as stream:
                return SOFTWARE.encode() in stream.read(256)
        if file.suffix.lower() in (".tif", ".tiff", ".webp"):
            with warnings.catch_warnings(action="ignore"), Image.open(file) as image:
                return image.getexif().get(ExifTags.Base.Software) == SOFTWARE
    return False


def may_hold_outputs(names: Collection[str]) -> bool:
    """By the names in a folder, hidden ones included."""
    return not (RECORDS | _MAIN_FILES).isdisjoint(names)


def outputs_among(files: Collection[Path], folder: Path) -> set[Path]:
    """Those that a command wrote into this folder, even if they were edited since."""
    outputs = {
        folder / name
        for found in recognise(folder, "").values()
        for name in (*found.outputs, *found.working_files)
    }
    with suppress(CapsxError):  # the record of a newer capsx
        for command in recorded_commands(folder):
            own = OutputFolder(folder, command)
            outputs |= {file for file in files if own.is_free(file.relative_to(folder).as_posix())}
    return outputs.intersection(files)
