"""The requests for sitemaps and robots.txt, and the checks on their answers."""

import re
from typing import Any

from fetchman2.errors import Later, Refused, Retry, Skip
from fetchman2.extension import Crawl
from fetchman2.harvesting.documents import kind_of
from fetchman2.harvesting.intake import Intake
from fetchman2.harvesting.ledger import (
    is_linked,
    is_sitemap,
)
from fetchman2.harvesting.links import path_of
from fetchman2.harvesting.sitemaps import require_sitemap
from fetchman2.web import urls
from fetchman2.web.domains import site_of
from fetchman2.web.request import Request
from fetchman2.web.response import Response

ALWAYS = {"incremental": False}  # Meta for what is fetched and read even if it has not changed.
_SITEMAP_ENDING = re.compile(r"\.(?:xml|gz|txt|rss|atom)$", re.I)
_RELATIVE = re.compile(r"\.{0,2}/|[^\s:<>]+\.\w+$|[\w./-]+/$")


class Checks:
    """A hook, so that a subclass's own `before_request` and `after_response` stay its own."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake

    def open(self, crawl: Crawl) -> None:
        self._intake.crawl, self._max_size = crawl, crawl.settings.max_size

    def require_sitemap(self, response: Response) -> None:
        require_sitemap(response.content, self._max_size)

    def before_request(self, request: Request) -> None:
        if request.callback == "read_sitemap":
            if self._intake.is_full(request.meta["input"], request.url):
                raise Skip("site_limit")
            if self._intake.reading >= 2:  # Or else its body would wait in memory.
                raise Later(0.2)
        is_new_link = is_linked(request) and not request.trail.chain
        if is_new_link and not self._intake.take_page(request.meta["input"], request.url):
            raise Skip("site_limit")

    def after_response(self, response: Response) -> Response | None:
        request, status = response.request, response.status_code
        if not is_sitemap(request):
            return None
        if 300 <= status < 400:
            # A hop's key is this plus its URL, so a sitemap is read once however it is reached.
            request.key = request.meta["input"]
        elif request.callback == "read_robots":
            return Response(request) if status in (400, 403, 404, 410) else None
        elif status < 300 and not is_section(response):
            self.require_sitemap(response)
        return None


def first_request(address: str) -> Request:
    source, credentials = urls.split_credentials(address)
    url = f"{source}robots.txt" if source == urls.origin_of(source) + "/" else source
    return sitemap_request(url, {"input": source, "named": True}, auth=credentials)


def sitemap_request(url: str, meta: dict[str, Any], **options: Any) -> Request:
    """Its key sets it apart from pages: a sitemap that redirects to a page must not use it up."""
    return Request(
        url,
        meta=meta | ALWAYS,
        callback="read_robots"
        if "named" in meta and url.endswith("/robots.txt")
        else "read_sitemap",
        key=f"{meta['input']} {url}",
        **options,
    )


def inherited(response: Response) -> dict[str, Any]:
    """The meta for what a sitemap or a robots.txt leads to."""
    handed_on = ("input", "sites", "under", "start", "follow")
    meta = {name: value for name, value in response.meta.items() if name in handed_on}
    if "named" not in response.meta:
        return meta
    return widened(meta, *response.request.trail.chain, response.url)


def widened(meta: dict[str, Any], *places: str) -> dict[str, Any]:
    return meta | {"sites": sorted({*meta.get("sites", ()), *map(site_of, places)})}


def resolved(base: str, written: str) -> str | None:
    if not (written[:8].lower().startswith(urls.WEB_SCHEMES) or _RELATIVE.match(written)):
        return None
    url = urls.join(base, written)
    return None if type(url) is urls.DeadLink else url.partition("#")[0]


def is_section(response: Response) -> bool:
    """Whether the user named a page of a site, such as /docs/, and not a sitemap."""
    request = response.request
    asked = request.first_url
    if asked != request.meta["input"] or _SITEMAP_ENDING.search(path_of(asked)):
        return False
    try:
        require_sitemap(response.content, len(response.content))
    except (Refused, Retry):
        return kind_of(response) == "html" and not response.content.startswith(b"\x1f\x8b")
    return False
