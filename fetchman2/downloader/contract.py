"""What a downloader must do, and the ones that can be chosen by name."""

from typing import Protocol

from fetchman2.catalog import DOWNLOADERS, load
from fetchman2.errors import DownloadError, DownloadTimeout, UsageError, did_you_mean
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

DEFAULT_ACCEPT = "text/html,*/*;q=0.8"


class Downloader(Protocol):
    """Turns one request into one response. Retries, redirects and cookies are the caller's.

    Optional: `open(crawl)` is called before the first download; `offline = True` says that it
    reaches no site itself, so that robots.txt and politeness do not apply; `slot` and `delay` say
    that all its requests share that slot, so many seconds apart.
    """

    def download(self, request: Outgoing) -> Response:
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


class UnknownIssuer(DownloadError):
    """The server's certificates do not reach a trusted root. It may have left one out."""

    def __init__(self, message: str) -> None:
        super().__init__(message, sent=False, permanent=True)


def timed_out(request: Outgoing, *, sent: bool = True) -> DownloadTimeout:
    return DownloadTimeout(f"No whole answer within {request.timeout or 0:g} s", sent=sent)


def downloader_named(name: str) -> Downloader:
    if name not in DOWNLOADERS:
        raise UsageError(f"No downloader {name!r}. {did_you_mean(name, list(DOWNLOADERS))}")
    downloader: Downloader = load(DOWNLOADERS[name])()
    return downloader
