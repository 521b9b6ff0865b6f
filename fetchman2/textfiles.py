"""Reads the text files that users hand over, however they were saved."""

import os
from pathlib import Path

from frostwork import encoding

from fetchman2.errors import UsageError


def decoded(content: bytes) -> str:
    return encoding.decode(content, encoding.detect_encoding(content)).removeprefix("\ufeff")


def read_text(path: str | os.PathLike[str], what: str, max_megabytes: int = 64) -> str:
    """`what` begins an error, and says whose file this is."""
    shown = os.fspath(path)
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read((max_megabytes << 20) + 1)
    except OSError as error:
        raise UsageError(f"{what}: cannot read {shown!r}: {error.strerror}.") from None
    if len(content) > max_megabytes << 20:
        raise UsageError(f"{what}: {shown!r} is over the limit of {max_megabytes} MB.")
    return decoded(content)
