"""What to tell the user about code that was written for one device."""

import re
import traceback

from capsx.adapt.record.placing import users_frame
from capsx.adapt.run.wrapped import Wrapped
from capsx.core import CapsxError
from capsx.core.errors import describe

_LACKS_CUDA = re.compile(
    r"not compiled with CUDA|torch\.cuda\.\w+ not available|no NVIDIA driver|No CUDA GPUs"
    r"|NVIDIA driver on your system is too old|without ATen_cuda|on a CUDA device but"
    r"|no attribute '_cuda_\w+'|dummy base class",
    re.IGNORECASE,
)


def note_placing(model: Wrapped, more_notes: dict[str, str] | None = None) -> None:
    """Say in the summary where the model's code names a device, or names none."""
    notes = model.caller.device_notes
    notes.update(more_notes or {})
    habits = " and ".join(f"{kind} ({line})" for kind, line in sorted(notes.items(), reverse=True))
    if habits:
        model.found["device"] = f"its code {habits}; capsx runs it all on the model's device"


def refuse_if_it_needs_cuda(error: BaseException) -> None:
    """If the user's code failed for want of CUDA, say which line to change, and how."""
    frame = users_frame(reversed(list(traceback.walk_tb(error.__traceback__))))
    if frame is None or not _LACKS_CUDA.search(str(error)):
        return
    line = frame.line or ""
    if "on a CUDA device" in str(error):
        advice = 'Give torch.load the argument map_location="cpu".'
    elif "set_default_tensor_type" in line or re.search(r"cuda\.[a-z_]+\(", line):
        advice = "Remove that call, or put it under `if torch.cuda.is_available():`."
    else:
        advice = (
            "In place of a type such as torch.cuda.FloatTensor, write torch.FloatTensor, or "
            "torch.zeros(...) or torch.tensor(...); capsx puts those on the model's device."
        )
    raise CapsxError(
        f"{frame.filename}, line {frame.lineno}, needs CUDA, which cannot be used here: `{line}`. "
        f"{advice} ({describe(error)[:120]})"
    ) from error
