"""File names for URLs: legal on any system, short, and the same in every run."""

import os
import re
from hashlib import blake2b
from pathlib import PurePath
from urllib.parse import unquote

from fetchman2.errors import UsageError
from fetchman2.web import urls

MAX_STEM_BYTES = 80
_EXTENSION = re.compile(r"(?ai)(\.tar)?\.[a-z0-9]{1,8}\Z")


def file_name_for(url: str) -> str:
    """The URL's last segment, made harmless, with a hash of the whole URL before the extension."""
    url = urls.canonical(urls.split_credentials(urls.parse(url))[0].partition("#")[0])
    segment = unquote(url.partition("?")[0].rpartition("/")[2])
    extension = found[0] if (found := _EXTENSION.search(segment)) else ""
    stem = re.sub(r"[^\w-]+", "_", segment.removesuffix(extension)).strip("_-") or "file"
    stem = stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore")
    return f"{stem}-{blake2b(url.encode(), digest_size=10).hexdigest()}{extension.lower()}"


def destination(save_to: str | os.PathLike[str], url: str) -> str:
    """The path that `Request(url, save_to=...)` means."""
    path = os.fspath(save_to)
    if path.endswith("/") or os.path.isdir(path):
        return os.path.join(path, file_name_for(url))
    if not path or "\0" in path or ".." in PurePath(path).parts:
        raise UsageError(
            f"Cannot save to {path[:200]!r}. To name a file after its URL, give a folder: 'files/'."
        )
    return path
