"""`run FILE --common-crawl`: answers a processor's requests with the newest captures."""

from datetime import datetime

from gevent.lock import Semaphore

from fetchman2.archive.warc import read_record
from fetchman2.commoncrawl.cluster import ClusterReader
from fetchman2.commoncrawl.query import UNREADABLE, Hit, Scope, crawl_id, list_crawls
from fetchman2.commoncrawl.records import Capture
from fetchman2.errors import DownloadError, Refused, RequestError, UsageError
from fetchman2.extension import Crawl
from fetchman2.web import urls
from fetchman2.web.redirects import REDIRECT_STATUSES, next_hop
from fetchman2.web.request import Request
from fetchman2.web.response import Response


class CapturesDownloader:
    """It looks in cluster.idx, where one block serves thousands of a site's URLs."""

    offline = True  # It reaches only the gateways, which have slots of their own.
    uses = ("cc-index", "cc-data", "cc-s3")  # Requests for any other downloader come here too.

    def open(self, crawl: Crawl) -> None:
        self._crawl = crawl
        self._reader = ClusterReader(crawl, "api")
        self._looking = Semaphore()  # Or each request would fetch the same blocks at once.
        named = crawl.settings.cc_crawls.replace(",", " ").split()
        self._newest = int(named[0]) if len(named) == 1 and named[0].isdecimal() else 0
        self._crawls = [] if self._newest else list(map(crawl_id, named))

    def download(self, request: Request) -> Response:
        if request.method != "GET":
            raise Refused("not_captured", f"Common Crawl holds no {request.method} requests")
        try:
            response = self._newest_answer(request)
        except (RequestError, *UNREADABLE) as error:  # Their retries are spent.
            raise DownloadError(f"Common Crawl: {error}", permanent=True) from None
        if response is None:
            raise Refused("not_captured", f"It is not in {', '.join(self._crawls)}")
        return response

    def _newest_answer(self, request: Request) -> Response | None:
        with self._looking:
            if not self._crawls:
                self._crawls = list_crawls(self._crawl, None, None)[: self._newest]
        scope, wanted = Scope.exactly(request.url), _spelling(request.url)
        for crawl_name in self._crawls:
            with self._looking:
                hits = list(self._reader.hits(crawl_name, scope))
            usable = [
                hit
                for hit in hits
                if (hit.status == 200 or hit.status in REDIRECT_STATUSES)
                and _page_of(_spelling(hit.record.url)) == _page_of(wanted)
            ]

            def merit(hit: Hit) -> tuple[bool, bool, datetime | None]:
                return hit.status == 200, _spelling(hit.record.url) == wanted, hit.record.timestamp

            for hit in sorted(usable, key=merit, reverse=True):
                if (response := self._answer(request, hit)) is not None:
                    return response
        return None

    def _answer(self, request: Request, hit: Hit) -> Response | None:
        crawl, record = self._crawl, hit.record
        if hit.status == 200 and _spelling(record.url) != _spelling(request.url):
            # As the site itself would, so that the page's links resolve and it is crawled once.
            return Response(request, 301, {"Location": urls.parse(record.url or "")})
        stored = self._reader.data.read(record.filename, record.offset, record.length)
        max_size = request.max_size or crawl.settings.max_size
        capture = Capture.of(read_record(stored, 0, max_size), record, request, max_size)
        hop = next_hop(request.replace(allow_redirects=True).with_trail(None), capture, 1)
        if hop and _page_of(_spelling(hop.url)) == _page_of(_spelling(request.url)):
            return None  # To another spelling of itself, of which this crawl has no page.
        if capture.metadata.truncated:
            crawl.stats.inc_value("truncated")
        return capture

    def close(self) -> None:
        pass


def _spelling(url: str | None) -> str:
    try:
        return urls.canonical(Request(url or "").url)
    except UsageError:
        return ""


def _page_of(url: str) -> str:
    """A SURT key also folds case, and so would serve /ABC for /abc. This does not."""
    address, _, query = url.partition("://")[2].removeprefix("www.").partition("?")
    return f"{address.removesuffix('/')}?{query}"
