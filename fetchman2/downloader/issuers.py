"""Fetches the intermediate certificates that a server leaves out, as browsers do."""

import hashlib
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fetchman2.caches import make_room
from fetchman2.catalog import load
from fetchman2.downloader.contract import UnknownIssuer
from fetchman2.downloader.libcurl import default_ca_file
from fetchman2.errors import DownloadError, Refused
from fetchman2.web import urls
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

MAX_FETCHES = 6  # For one server, redirects included.
MAX_CERTIFICATE_BYTES = 64 * 1024
MAX_SECONDS = 10.0  # For one fetch.
MAX_FETCHED, MAX_ORIGINS = 200, 10_000

Send = Callable[[Outgoing], Response]


class Issuers:
    """A completed chain is used only for the origin for which it was verified."""

    def __init__(self, fetch: Send, certificates_of: Callable[[Outgoing], list[str]]) -> None:
        self._fetch = fetch
        self._certificates_of = certificates_of
        self._ca_files: dict[tuple[str, str | None], str] = {}  # By origin and the user's file.
        self._fetched: dict[str, bytes] = {}
        self._folder: tempfile.TemporaryDirectory[str] | None = None

    def download(self, send: Send, request: Outgoing) -> Response:
        """A failed handshake sends nothing, so any request may go again at once."""
        try:
            return send(self._completed(request) if self._ca_files else request)
        except UnknownIssuer as error:
            self._complete(request, error)
        return send(self._completed(request))

    def _completed(self, request: Outgoing) -> Outgoing:
        if ca_file := self._ca_files.get((urls.origin_of(request.url), request.ca_file)):
            return Outgoing.of(request, ca_file=ca_file)
        return request

    def _complete(self, request: Outgoing, error: UnknownIssuer) -> None:
        roots = Path(request.ca_file or default_ca_file()).read_bytes()
        served = self._certificates_of(request)
        chain = load("fetchman2.downloader.chains:Chain")(urls.host_of(request.url), served, roots)
        trouble = self._follow(chain, request)
        if missing := chain.verified_intermediates():
            return self._keep(request, roots + b"\n" + missing)
        if trouble is None:
            raise error
        raise DownloadError(
            f"{error}. The missing certificate could not be fetched: {trouble}",
            sent=False,
            permanent=not isinstance(trouble, DownloadError) or trouble.permanent,
        )

    def _follow(self, chain: Any, page: Outgoing) -> Exception | None:
        """Fetch what the certificates name until the chain is whole. Returns the last failure."""
        trouble = None
        for _ in range(MAX_FETCHES):
            if not chain.addresses or chain.verified_intermediates():
                break
            try:
                self._add(chain, chain.addresses.pop(0), page)
            except (DownloadError, Refused) as failure:
                trouble = failure
        return trouble

    def _add(self, chain: Any, address: str, page: Outgoing) -> None:
        if type(url := urls.join(page.url, address)) is urls.DeadLink:
            return  # Such as ldap:.
        if url in self._fetched:
            chain.add(self._fetched[url])
            return
        # It carries nothing of the page's: no header, cookie or password.
        seconds = min(page.timeout or MAX_SECONDS, MAX_SECONDS)
        request = Outgoing(url, timeout=seconds, max_size=MAX_CERTIFICATE_BYTES)
        request.headers["User-Agent"] = page.headers.get("User-Agent", "")
        request.proxy, request.ca_file = page.proxy, page.ca_file
        request.may_be_private = page.reach.may_be_private(request)
        answer = self._fetch(request)
        status = answer.status_code
        if 300 <= status < 400 and (location := answer.headers.get("Location")):
            chain.addresses.insert(0, urls.join(url, location))
        elif status != 200:
            raise DownloadError(f"HTTP {status}", permanent=status < 500 and status != 429)
        elif chain.add(answer.content):
            make_room(self._fetched, MAX_FETCHED)
            self._fetched[url] = answer.content

    def _keep(self, request: Outgoing, authorities: bytes) -> None:
        self._folder = self._folder or tempfile.TemporaryDirectory(prefix="fetchman2-")
        path = Path(self._folder.name, hashlib.sha256(authorities).hexdigest() + ".pem")
        if not path.exists():
            path.write_bytes(authorities)
        make_room(self._ca_files, MAX_ORIGINS)
        self._ca_files[urls.origin_of(request.url), request.ca_file] = str(path)

    def close(self) -> None:
        self._ca_files.clear()
        self._fetched.clear()
        if self._folder is not None:
            self._folder.cleanup()
            self._folder = None
