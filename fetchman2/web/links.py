"""Resolves a page's links. Most are repeats, so pages with the same base share what is known."""

from fetchman2.web import urls

MAX_KNOWN, MAX_KNOWN_LENGTH = 32_768, 512


class _Known:
    """For each base, the URLs by link."""

    def __init__(self) -> None:
        self.tables: dict[str, dict[str, str]] = {}
        self.size = 0

    def add(self, base: str, href: str, url: str) -> dict[str, str]:
        if self.size >= MAX_KNOWN:
            for full in list(self.tables.values()):  # Pages may still hold them.
                full.clear()
            self.tables, self.size = {}, 0
        self.size += 1
        if (table := self.tables.get(base)) is None:
            table = self.tables[base] = {}
        table[href] = url
        return table


_known = _Known()
_NONE: dict[str, str] = {}


class Links:
    __slots__ = ("_origin", "base", "on_site")

    def __init__(self, base: str) -> None:
        self.base = base
        self._origin = urls.origin_of(base)
        # Links that lead to the same place from every page of the site. Look here first.
        self.on_site = _known.tables.get(self._origin, _NONE)

    def resolve(self, href: str | None) -> str | None:
        """The URL to request, or None if the link needs the care of Request's constructor."""
        if not (href and len(href) < MAX_KNOWN_LENGTH and href.isascii()):
            return None
        first, base = href[0], self.base
        if is_on_site := first == "/" or href.startswith(urls.WEB_SCHEMES):
            base = self._origin
        else:
            if (first.isalnum() or first == ".") and ":" not in href:
                path = base.partition("#")[0].partition("?")[0]
                base = path[: path.rindex("/") + 1]
            if url := _known.tables.get(base, _NONE).get(href):
                return url
        url = urls.join(base, href)
        if type(url) is urls.DeadLink or ("@" in url and "@" in urls.origin_of(url)):
            return None
        if "#" in url:
            url = urls.without_anchor(url)
        table = _known.add(base, href, url)
        if is_on_site:
            self.on_site = table
        return url
