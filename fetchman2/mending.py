"""Replaces the characters that an output cannot hold, so that they do not cost an item."""

import re
from typing import Any

_HALVES = re.compile("[\ud800-\udbff][\udc00-\udfff]|([\ud800-\udfff])")
_NUL = re.compile("(\0)")


class Mender:
    """Works on plain values. Each such character becomes U+FFFD, and is counted in `replaced`."""

    def __init__(self, in_names: re.Pattern[str], in_values: re.Pattern[str] | None) -> None:
        self._in_names, self._in_values = in_names, in_values
        self.replaced = 0

    @classmethod
    def of_surrogates(cls) -> "Mender":
        """Half an emoji, which is what a text that was cut in UTF-16 ends with."""
        return cls(_HALVES, _HALVES)

    @classmethod
    def of_nuls(cls, *, in_values: bool) -> "Mender":
        return cls(_NUL, _NUL if in_values else None)

    def mended(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._in_values.sub(self._replace, value) if self._in_values else value
        if isinstance(value, dict):
            return {self._name(name): self.mended(inner) for name, inner in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return type(value)(map(self.mended, value))
        return value

    def _name(self, name: Any) -> Any:
        return self._in_names.sub(self._replace, name) if type(name) is str else self.mended(name)

    def _replace(self, found: re.Match[str]) -> str:
        if found[1] is None:  # Two halves that have been put together again.
            return found[0].encode("utf-16", "surrogatepass").decode("utf-16")
        self.replaced += 1
        return "\ufffd"
