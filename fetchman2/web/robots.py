"""What one robots.txt says to this crawler."""

import re
from functools import lru_cache

from protego import Protego

MAX_ROBOTS_BYTES = 2 * 1024 * 1024  # Four times what RFC 9309 asks a crawler to read.
# Protego also takes a group whose name is only a part of ours. So the groups that are for us
# get this name, of which no real one is a part.
_US = "\0\0"
_AGENT_LINE = re.compile(r"(?i)\s*user(?:-|\s*)agent[\s:]+\*?([\w.-]*\w|\*(?!\S))")
_PRODUCT = re.compile(r"\bcompatible\s*;\s*([\w.-]*\w)|([\w.-]*\w)[^\s(]*")
_COMMENT = re.compile(r"\((?:[^()]*?(compatible\s*;\s*[\w.-]+))?[^()]*\)?")
_OF_BROWSERS = re.compile(
    "mozilla|applewebkit|gecko|like|version|mobile|safari|(headless)?chrome|chromium|crios|firefox"
    "|fxios|edge?|edga|edgios|opera|opr|msie|trident|presto|ubuntu|samsungbrowser"
)


@lru_cache(maxsize=16)
def product_token(user_agent: str) -> str:
    """The crawler's own name: "mybot" in "Mozilla/5.0 (compatible; mybot/1.0)". It may be ""."""
    products = _PRODUCT.findall(_COMMENT.sub(r" \1 ", user_agent.lower()))
    names = (compatible or plain for compatible, plain in products)
    return next((name for name in names if not _OF_BROWSERS.fullmatch(name)), "")


class RobotsRules:
    def __init__(self, content: bytes, user_agent: str) -> None:
        self._parsed: Protego | None = None
        self.delay = 0.0
        if content:
            lines = content[:MAX_ROBOTS_BYTES].decode("utf-8-sig", "replace").splitlines()
            names = {product_token(user_agent): _US, "*": "*"}
            for number, line in enumerate(lines):
                if (group := _AGENT_LINE.match(line)) and (name := names.get(group[1].lower())):
                    lines[number] = f"User-agent: {name}"
            self._parsed = Protego.parse("\n".join(lines))
            self.delay = self._parsed.crawl_delay(_US) or 0.0

    def allows(self, url: str) -> bool:
        return self._parsed is None or self._parsed.can_fetch(url, _US)

    @property
    def sitemaps(self) -> list[str]:
        return list(self._parsed.sitemaps) if self._parsed else []
