"""What one robots.txt says to this crawler."""

from protego import Protego

MAX_ROBOTS_BYTES = 2 * 1024 * 1024  # Four times what RFC 9309 asks a crawler to read.


class RobotsRules:
    def __init__(self, content: bytes, user_agent: str) -> None:
        self._agent = user_agent
        self._parsed: Protego | None = None
        self.delay = 0.0
        if content:
            self._parsed = Protego.parse(content[:MAX_ROBOTS_BYTES].decode("utf-8-sig", "replace"))
            self.delay = self._parsed.crawl_delay(user_agent) or 0.0

    def allows(self, url: str) -> bool:
        return self._parsed is None or self._parsed.can_fetch(url, self._agent)

    @property
    def sitemaps(self) -> list[str]:
        return list(self._parsed.sitemaps) if self._parsed else []
