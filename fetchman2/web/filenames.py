"""File names for URLs: legal on any system, short, and the same in every run."""

import os
import re
from hashlib import blake2b
from pathlib import PurePath
from urllib.parse import unquote

from fetchman2.errors import UsageError
from fetchman2.web import urls
from fetchman2.web.headers import Headers

MAX_STEM_BYTES = 80
_EXTENSION = re.compile(r"(?ai)(\.tar)?\.[a-z0-9]{1,8}\Z")
_OF_A_SCRIPT = re.compile(r"(?i)\.(php\d?|phtml|as[phm]x?|axd|jspx?|jsf|do|action|f?cgi|cfm|pl)")
_PART_OF_A_NUMBER = re.compile(r"(?i)\.\d+(v\d+)?")  # As in /pdf/2301.00001v2.
_SIGNATURES = {  # Stores and scripts often send these under a type that says nothing, or is wrong.
    ".pdf": re.compile(rb"%PDF-"),
    ".png": re.compile(rb"\x89PNG"),
    ".jpg": re.compile(rb"\xff\xd8\xff"),
    ".gif": re.compile(rb"GIF8[79]a"),
    ".webp": re.compile(rb"(?s)RIFF....WEBP"),
    ".avif": re.compile(rb"(?s)....ftypavif"),
}
COMMON_EXTENSIONS = frozenset(_SIGNATURES)
# Not every system's table has these, or chooses as people do.
_OF_TYPE = {
    "application/octet-stream": "",
    "application/xml": ".xml",
    "application/gzip": ".gz",
    "application/x-gzip": ".gz",
    "application/x-zip-compressed": ".zip",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation": ".pptx",
}


def file_name_for(url: str) -> str:
    """The URL's last segment, made harmless, with a hash of the whole URL before the extension."""
    url = urls.canonical(urls.split_credentials(urls.parse(url))[0].partition("#")[0])
    segment = unquote(url.partition("?")[0].rpartition("/")[2])
    extension = _extension_of(segment)
    stem = re.sub(r"[^\w-]+", "_", segment.removesuffix(extension)).strip("_-") or "file"
    stem = stem.encode()[:MAX_STEM_BYTES].decode(errors="ignore")
    return f"{stem}-{blake2b(url.encode(), digest_size=10).hexdigest()}{extension.lower()}"


def _extension_of(name: str) -> str:
    return found[0] if (found := _EXTENSION.search(name)) else ""


def telling_extension(name: str) -> str:
    """Its extension, unless that says nothing of the kind of file."""
    extension = _extension_of(name).lower()
    is_mute = _OF_A_SCRIPT.fullmatch(extension) or _PART_OF_A_NUMBER.fullmatch(extension)
    return "" if is_mute else extension


def with_extension(name: str, extension: str) -> str:
    """A name from `file_name_for` keeps its own, unless that says nothing of the file."""
    if not extension or telling_extension(name):
        return name
    own = _extension_of(name)
    return (name.removesuffix(own) if _OF_A_SCRIPT.fullmatch(own) else name) + extension


def offered_extension(url: str, headers: Headers) -> str:
    """That of the name which the server gives to this answer, if any."""
    from email.message import Message

    disposition = Message()
    disposition["Content-Disposition"] = headers.get("content-disposition", "")
    names = disposition.get_filename(""), unquote(urls.path_of(url))
    return next(filter(None, map(telling_extension, names)), "")


def extension_for(url: str, headers: Headers, media_type: str, start: bytes) -> str:
    """What a file should end in, from its answer. It is "" if nothing tells."""
    from mimetypes import guess_extension

    signed = (extension for extension, sign in _SIGNATURES.items() if sign.match(start))
    typed = _OF_TYPE.get(media_type, guess_extension(media_type, strict=False))
    return offered_extension(url, headers) or next(signed, "") or typed or ""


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
