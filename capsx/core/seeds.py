"""Seeds that are derived from other values."""

import hashlib


def derive_seed(*parts: object) -> int:
    """A seed that depends on all of `parts`, and is unrelated to that of any others."""
    digest = hashlib.blake2b(digest_size=7)
    for part in parts:
        digest.update(part if isinstance(part, bytes) else f"{part}|".encode())
    return int.from_bytes(digest.digest(), "big")
