"""Files of machine code, which are read whole and undamaged or not at all."""

import contextlib
import hashlib
import uuid
from pathlib import Path


def _checksum(path: Path, payload: bytes) -> bytes:
    """It covers the name too, which says what the code is for."""
    return hashlib.sha256(path.name.encode() + payload).digest()


def read_checked(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if _checksum(path, stored[32:]) == stored[:32]:
            return stored[32:]
    return None


def write_checked(path: Path, payload: bytes) -> None:
    """Several processes may write at once."""
    draft = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        draft.write_bytes(_checksum(path, payload) + payload)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
