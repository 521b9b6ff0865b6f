"""What a downloader must do, and the ones that can be chosen by name."""

from typing import Protocol

from fetchman2.errors import UsageError, did_you_mean
from fetchman2.lazy import load
from fetchman2.web.request import Request
from fetchman2.web.response import Response


class Downloader(Protocol):
    """Turns one request into one response. Retries, redirects and cookies are the caller's.

    Optional: `open(crawl)` is called before the first download; `offline = True` says that it
    reaches no site itself, so that robots.txt and politeness do not apply.
    """

    def download(self, request: Request) -> Response:
        """Return any answer, whatever its status, without stalling other greenlets.

        The request is complete: its headers are all to be sent, and its `timeout` (for the whole
        download), `max_size` (after decompression), `proxy`, `ca_file` and `may_be_private` are
        to be honoured. Raise DownloadError if no whole answer came, and Refused at a limit.
        """

    def close(self) -> None:
        """Release connections. Safe to call twice, and to download again afterwards."""


DOWNLOADERS = {
    "curl": "fetchman2.downloader.curl:CurlDownloader",
}


def downloader_named(name: str) -> Downloader:
    if name not in DOWNLOADERS:
        raise UsageError(f"No downloader {name!r}. {did_you_mean(name, list(DOWNLOADERS))}")
    downloader: Downloader = load(DOWNLOADERS[name])()
    return downloader
