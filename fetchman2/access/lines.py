"""Reads the small text files that users hand over."""

from pathlib import Path

from frostwork import encoding

from fetchman2.errors import UsageError


def read_lines(path: str, setting: str) -> list[str]:
    try:
        content = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise UsageError(f"{setting}: cannot read {path!r}: {error.strerror}.") from None
    label, _ = encoding.bom_encoding(content) or ("utf-8", 0)
    return encoding.decode(content, label).removeprefix("\ufeff").splitlines()
