"""The most memory that one model or data set may ask for."""

import os

from capsx.core.errors import CapsxError


def memory_limit_gb(default: float) -> float:
    setting = os.environ.get("CAPSX_MAX_MEMORY_GB", default)
    try:
        return float(setting)
    except ValueError as error:
        raise CapsxError(f"CAPSX_MAX_MEMORY_GB must be a number, got {setting!r}.") from error
