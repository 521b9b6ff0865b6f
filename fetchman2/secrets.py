"""Which names are secrets, and how a text that holds one is shown.

Recordings find an answer by its masked request. A change to these patterns therefore changes
which requests an existing recording can answer.
"""

import re
from functools import lru_cache
from urllib.parse import unquote

MASK = "***"
_PASSWORD = re.compile(r"(?i)passw|passphrase|passcode|secret(?!ar)|(?:^|[\W_])(?:pass|pwd?|otp)\b")
_TOKEN = re.compile(
    r"(?i)auth(?!or(?!iz))|cookie|token|secret|session|csrf|xsrf|key$"
    r"|signature|(?<!allow-)credential|jwt|assertion|^(?:sig|pin)$"
)
_URL_PASSWORD = re.compile(r"(?<=://)([^/:@\s]*):[^/\s]*@")
_PARAMETER_NAME = re.compile(r"(?<=[?&;#])([^?&;#=\s]{1,200})=")
_PARAMETER_VALUE = re.compile(r"[^&#\s>]*")


def is_password(name: str) -> bool:
    """Whether it names a secret that a person chose, of which not even a digest may be kept."""
    return _PASSWORD.search(name) is not None


@lru_cache(maxsize=1024)
def is_secret(name: str) -> bool:
    """Whether a header, parameter or field of this name must stay with its origin, and unseen."""
    return is_password(name) or _TOKEN.search(name) is not None


def redact(text: str) -> str:
    """Hide the passwords and tokens of any URLs in a text that is about to be shown."""
    text, parts, shown_to = _URL_PASSWORD.sub(rf"\1:{MASK}@", text), list[str](), 0
    value_end, is_plain = 0, True
    for name in _PARAMETER_NAME.finditer(text):
        if name.start() < shown_to:
            continue
        if name.start() >= value_end:  # Otherwise it is part of a URL inside a value.
            value = _PARAMETER_VALUE.match(text, name.end())
            assert value is not None
            value_end, is_plain = value.end(), not _escapes_a_secret(value[0])
        if value_end > name.end() and (is_secret(unquote(name[1])) or not is_plain):
            parts += text[shown_to : name.end()], MASK
            shown_to = value_end
    return "".join([*parts, text[shown_to:]])


def _escapes_a_secret(value: str) -> bool:
    """As in `?next=%2Fcart%3Ftoken%3D...`, which login pages are given."""
    inner = unquote(unquote(value))
    return inner != value and bool(
        _URL_PASSWORD.search(inner) or any(map(is_secret, _PARAMETER_NAME.findall(inner)))
    )


def showable(text: str) -> str:
    """Crawled text that is safe to log and store: no secrets in URLs, no terminal codes."""
    return "".join(c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in redact(text))
