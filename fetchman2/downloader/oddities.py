"""When libcurl and a server do not get on, the server is asked again in a plainer way."""

from enum import IntEnum

import pycurl

from fetchman2.caches import make_room
from fetchman2.downloader.libcurl import E_TOO_LARGE, Failure, Head
from fetchman2.errors import Retry
from fetchman2.web import urls
from fetchman2.web.outgoing import Outgoing

MAX_ODD_ORIGINS = 10_000
_E_WEIRD_SERVER_REPLY, _E_HTTP2, _E_HTTP2_STREAM = 8, 16, 92
_BAD_HEAD = (pycurl.E_UNSUPPORTED_PROTOCOL, _E_WEIRD_SERVER_REPLY, pycurl.E_BAD_CONTENT_ENCODING)


class Way(IntEnum):
    USUAL = 0
    HTTP1 = 1  # Which allows headers that HTTP/2 forbids, such as Upgrade.
    LENIENT = 2  # HTTP/1.1, read by lenient.py, on a new connection each time.


class Oddities:
    def __init__(self) -> None:
        self._ways: dict[str, Way] = {}  # By origin.

    def way_for(self, request: Outgoing) -> Way:
        return self._ways.get(urls.origin_of(request.url), Way.USUAL) if self._ways else Way.USUAL

    def note(
        self, request: Outgoing, way: Way, failure: Failure, head: Head, sent: bool = True
    ) -> None:
        """Raises Retry if a plainer way may help, and the request is unsent or safe to repeat."""
        code, message = failure
        if code in (_E_HTTP2, _E_HTTP2_STREAM) and not way and not head.is_whole:
            # A stream that the server resets is a passing fault, and no reason to give up HTTP/2.
            if "Invalid HTTP" not in message and "PROTOCOL_ERROR" not in message:
                return
            plainer = Way.HTTP1
        elif message.startswith("Connection died, tried") and not way:
            plainer = Way.HTTP1  # It closes after a request or two, and refuses all other streams.
        elif code in _BAD_HEAD or (code == E_TOO_LARGE and "headers" not in message):
            plainer = Way.LENIENT
        else:
            return
        make_room(self._ways, MAX_ODD_ORIGINS)
        self._ways[urls.origin_of(request.url)] = max(plainer, self.way_for(request))
        if request.safe_to_repeat or not sent:
            raise Retry(message or "a very long header line", free=True)
