"""What a downloader must do, and the ones that can be chosen by name."""

from typing import Protocol

from fetchman2.catalog import load
from fetchman2.downloader.body import Body
from fetchman2.errors import DownloadError, DownloadTimeout, UsageError, did_you_mean
from fetchman2.web.request import Request
from fetchman2.web.response import Response


class Downloader(Protocol):
    """Turns one request into one response. Retries, redirects and cookies are the caller's.

    Optional: `open(crawl)` is called before the first download; `offline = True` says that it
    reaches no site itself, so that robots.txt and politeness do not apply; `slot` and `delay` say
    that all its requests share that slot, so many seconds apart.
    """

    def download(self, request: Request) -> Response:
        """Return any answer, whatever its status, without stalling other greenlets.

        The request is complete: its headers are all to be sent, and its `timeout` (for the whole
        download), `max_size` (after decompression), `proxy`, `ca_file` and `may_be_private` are
        to be honoured. Raise DownloadError if no whole answer came, and Refused at a limit.
        If it has a `sink`, the body may be written there and left out of the response.
        """

    def close(self) -> None:
        """Release connections. Safe to call twice, and to download again afterwards."""


class ProxyError(DownloadError):
    """The proxy could not be reached, or turned us away. The site has seen nothing."""

    def __init__(self, message: str, *, wants_password: bool = False) -> None:
        super().__init__(message, sent=False)
        self.wants_password = wants_password


def timed_out(request: Request, *, sent: bool = True) -> DownloadTimeout:
    return DownloadTimeout(f"No whole answer within {request.timeout or 0:g} s", sent=sent)


def broken_off(message: str, response: Response | None, body: Body) -> DownloadError:
    """The error for an answer that ended early. It carries what did come."""
    error = DownloadError(message)
    if response is not None:
        response.content, response.truncated, error.response = body.content(), True, response
    return error


DOWNLOADERS = {
    "curl": "fetchman2.downloader.curl:CurlDownloader",
    "requests": "fetchman2.downloader.grequests:RequestsDownLoader",
    "impersonate": "fetchman2.downloader.impersonate:ImpersonateDownloader",
    "browser": "fetchman2.downloader.browser:BrowserDownloader",
    "cc-index": "fetchman2.commoncrawl.gateways:IndexGateway",
    "cc-data": "fetchman2.commoncrawl.gateways:DataGateway",
    "cc-s3": "fetchman2.commoncrawl.aws:S3Gateway",
}


def downloader_named(name: str) -> Downloader:
    if name not in DOWNLOADERS:
        raise UsageError(f"No downloader {name!r}. {did_you_mean(name, list(DOWNLOADERS))}")
    downloader: Downloader = load(DOWNLOADERS[name])()
    return downloader
