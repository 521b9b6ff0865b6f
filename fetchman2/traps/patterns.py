"""The patterns that a URL belongs to, and what else its spelling gives away."""

import re
from functools import cached_property
from itertools import groupby, islice
from urllib.parse import unquote_plus

from fetchman2.web import urls

MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
_DEEPEST = 5  # Paths with this many segments or more share a pattern.
_MOST_PARAMETERS = 3  # And so do queries with this many.
_TOKEN = re.compile(r"(?<![a-zA-Z0-9])(?=[a-zA-Z]*+\d)[a-zA-Z0-9]{16,}")
_ID = re.compile(rf"{_TOKEN.pattern}|(?<==)(?=[a-zA-Z]*+\d)[a-zA-Z0-9]{{8,}}+(?=&|$)")
_VARIABLE = re.compile(rf"{_TOKEN.pattern}|\d+|(?i:\b{MONTH}\b)")
_SESSION = re.compile(r"(?i)([?&;](?:\w{0,20}sess\w{0,20}|\w{0,4}sid|s|cfid|cftoken)=)[^&;?/]+")
_DATED = re.compile(
    r"(?i)\b(?:year|month|week|day|date|cal|calendar)\b"
    rf"|\b\d{{4}}[-/_.](?:w?\d\d?|{MONTH})\b|\b(?:\d\d?|{MONTH})[-/_.]\d{{4}}\b"
    r"|=\d{4}&\w{1,9}=\d\d?\b|=\d\d?&\w{1,9}=\d{4}\b"
    r"|\b(?:19|2\d)\d\d(?:0[1-9]|1[012])(?:[0-3]\d)?\b|\b\d{10}(?:000)?\b"
)


class Address:
    """A URL in normal form."""

    def __init__(self, url: str) -> None:
        self._origin = urls.origin_of(url)
        self._rest = urls.canonical(url.partition("#")[0])[len(self._origin) :]
        path, _, query = self._rest.partition("?")
        self._path = _VARIABLE.sub("*", re.sub(r"(;\w+=)[^/;]*", r"\1*", path))
        self._segments = list(filter(None, self._path.split("/")))
        self._names = [
            _VARIABLE.sub("*", pair.partition("=")[0]) for pair in query.split("&") if pair
        ]

    @property
    def parameters(self) -> int:
        return len(self._names)

    @cached_property
    def patterns(self) -> list[str]:
        """From the narrowest to the widest. Each reads as a URL with wildcards."""
        path, names, segments = self._path, self._names, self._segments
        # Ticked boxes, as in `f1=on&f4=on&f7=on`, are one pattern however many there are.
        few = [name for name, same in groupby(names) for _ in islice(same, 2)]
        found = [f"{path}?{'&'.join(f'{name}=*' for name in few)}" if names else path]
        if len(names) > 1:
            found.append(f"{path}?{'&'.join('*' * min(len(names), _MOST_PARAMETERS))}")
        folder = [segments[0], *"*" * (min(len(segments), _DEEPEST) - 1)] if segments[1:] else "*"
        found.append("/" + "/".join(folder) + "?*" * bool(names))
        return [self._origin + pattern[:200] for pattern in dict.fromkeys(found)]

    @cached_property
    def session(self) -> tuple[str, str] | None:
        """If a part looks like a session id: a pattern that names it, and the URL without it."""
        if named := _SESSION.search(self._rest):
            pattern, rest = f"/*{named[1][1:]}*", _SESSION.sub(r"\1", self._rest)
        elif token := _ID.search(self._rest):
            before = self._rest[: token.start()]
            name = re.search(r"[?&;]([^?&;=]*=)[^?&;]*$", before[-200:])
            pattern = f"/*{name[1]}*" if name else _VARIABLE.sub("*", before)[:200] + "*"
            rest = _ID.sub("", self._rest)
        else:
            return None
        return self._origin + pattern, self._origin + rest

    @cached_property
    def words(self) -> frozenset[str]:
        return frozenset(re.findall(r"[^\W\d_]+", unquote_plus(self._rest).lower()))

    @cached_property
    def numbers(self) -> list[str]:
        return [run.lstrip("0") or "0" for run in re.findall(r"\d+", unquote_plus(self._rest))]

    @cached_property
    def is_dated(self) -> bool:
        return _DATED.search(unquote_plus(self._rest).replace("_", "-")) is not None

    @cached_property
    def is_simple(self) -> bool:
        """Whether it looks like the address of one thing, and not like a combination."""
        named = [segment for segment in self._segments if segment != "*"]
        return (
            len(self._names) < _MOST_PARAMETERS
            and len(self.numbers) <= 3
            and len(set(named)) == len(named)
        )
