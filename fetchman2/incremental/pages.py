"""What is remembered of each page from run to run."""

import time
import zlib
from collections.abc import Callable, Iterator
from email.utils import parsedate_tz
from typing import Any

import msgspec

from fetchman2.packing import pack, unpack
from fetchman2.scheduler.contract import KEPT, StateReader
from fetchman2.web.request import Request
from fetchman2.web.response import Response
from fetchman2.web.trail import Trail
from fetchman2.web.urls import DeadLink

PAGES = KEPT + "incremental/pages"  # A request's fingerprint -> Page.
DELIVERED = KEPT + "incremental/delivered"  # The runs whose items all reached the outputs.
VISITED = "incremental/visited"  # The known pages that this run has asked for.
GONE = "incremental/gone"  # Those that it found gone -> their URLs.
_DAY = 24 * 3600


class Page(msgspec.Struct, array_like=True):
    run: int  # The generation of the run that yielded its items, or that found it gone.
    task: str  # The request's part of those items' keys.
    arguments: str  # That run's signature.
    code: bytes
    inputs: bytes  # A digest of its callback's name and its meta.
    content: bytes  # A digest; empty if the page is gone.
    links: bytes | None  # What its callback asked for next. None: only the callback can say.
    probe: bytes | None  # The request that asks whether it still exists.
    conditions: dict[str, str] = {}  # The headers that ask whether it has changed.
    lastmod: str = ""
    filled: dict[str, int] = {}  # What its items added to the fill rates.
    probe_in_run: int = 0  # While nothing links to it, it is asked for ever less often.
    probe_interval: int = 0
    saved_as: str = ""  # Its file, whose extension may differ from that of `save_to`.

    def to_bytes(self) -> bytes:
        return msgspec.msgpack.encode(self)


read_page: Callable[[bytes], Page] = msgspec.msgpack.Decoder(Page).decode


def gone_urls(state: StateReader) -> list[str]:
    """The pages that the latest run found gone."""
    return sorted(url.decode() for _, url in state.scan(GONE))


def conditions_for(response: Response) -> dict[str, str]:
    headers = response.headers
    modified, tag = headers.get("last-modified"), headers.get("etag")
    if modified:
        # A second edit within the same second would keep this date, and most servers' tag too.
        changed, sent = parsedate_tz(modified), parsedate_tz(headers.get("date", ""))
        if changed and changed[:6] >= (sent or time.gmtime())[:6]:
            return {}
    found = {"If-None-Match": tag, "If-Modified-Since": modified}
    return {name: value for name, value in found.items() if value and value.isascii()}


def settled_lastmod(request: Request) -> str:
    """The request's lastmod, unless it is a bare date on which the page may yet change again."""
    stated = str(request.meta.get("lastmod") or "").strip()
    if len(stated) > len("YYYY-MM-DD"):
        return stated
    earliest_today = time.strftime("%Y-%m-%d", time.gmtime(time.time() - _DAY / 2))
    return stated if stated < earliest_today[: len(stated)] else ""


def pack_links(children: list[Request], storable: Callable[[Request], Request]) -> bytes | None:
    links: list[Any] = []
    for child in children:
        if type(child.url) is DeadLink:
            continue
        if child.is_bare:
            links.append(child.url)
        elif child.has_credentials:  # By the next run they may have expired.
            return None
        else:
            links.append(storable(child).to_bytes())
    return zlib.compress(pack(links), 1) if links else b""


def unpack_links(stored: bytes) -> Iterator[Request]:
    for link in unpack(zlib.decompress(stored)) if stored else ():
        if isinstance(link, bytes):
            yield Request.from_bytes(link)
        else:
            request = object.__new__(Request)  # The URL is in normal form already.
            request.url = link
            yield request


def probe_for(request: Request) -> bytes | None:
    """Without its credentials, a private page could answer 404 and be taken for gone."""
    if request.method != "GET" or request.has_credentials:
        return None
    probe = request.with_trail(Trail(request.trail.depth, request.trail.start, probe=True))
    probe.duplicate_remove = probe.required = False
    probe.reset("callback", "errback")
    return probe.to_bytes()
