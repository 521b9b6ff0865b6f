"""Queries through the index server's CDX API."""

from datetime import datetime
from typing import Any

import msgspec

from fetchman2.commoncrawl.gateways import ask_index
from fetchman2.commoncrawl.query import Hit, Index, Search, crawl_id
from fetchman2.extension import Crawl


class CdxIndex(Index):
    """Searches through the CDX API of Common Crawl's index server."""

    # A cursor is (page, pages).

    def page(self, crawl: Crawl, search: Search, cursor: Any) -> tuple[list[Hit], Any]:
        [scope], query = search.scopes, search.query
        server, is_url, _ = search.crawl.rstrip("/").rpartition("/")
        server = server if is_url else crawl.settings.cc_index_url.rstrip("/")
        api = f"{server}/{crawl_id(search.crawl)}-index"
        asked = {"url": scope.url, "matchType": scope.match_type.value, "output": "json"}
        if cursor is None:
            answer = ask_index(crawl, api, **asked, showNumPages="true")
            pages = int(msgspec.json.decode(answer)["pages"]) if answer else 0
            return [], (0, pages) if pages else None
        # No filter on the status: it would drop all rows before CC-MAIN-2015-14, which have none.
        filters = {"from": _digits(query.since), "to": _digits(query.to)}
        answer = ask_index(crawl, api, **asked, **filters, page=cursor[0])
        rows = msgspec.json.Decoder().decode_lines(answer)
        return [Hit.from_cdx(row, row["timestamp"]) for row in rows], self.skip(cursor)

    def skip(self, cursor: Any) -> Any:
        return (cursor[0] + 1, cursor[1]) if cursor and cursor[0] + 1 < cursor[1] else None


def _digits(moment: datetime | None) -> str | None:
    return f"{moment.year:04}{moment:%m%d%H%M%S}" if moment else None
