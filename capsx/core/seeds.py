"""Checking a seed, and deriving one from other values."""

import hashlib

from capsx.core.options import in_range

LARGEST_SEED = 2**63 - 1


def check_seed(seed: int) -> int:
    """Return `seed` if torch's generators can take it."""
    return in_range("seed", seed, 0, LARGEST_SEED)


def derive_seed(*parts: object) -> int:
    """A seed that depends on all of `parts`, and is unrelated to that of any others."""
    digest = hashlib.blake2b(digest_size=7)
    for part in parts:
        digest.update(
            part if isinstance(part, bytes) else f"{part}|".encode(errors="surrogatepass")
        )
    return int.from_bytes(digest.digest(), "big")
