"""Looks up host names without threads, so that one which hangs holds up no other.

c-ares, which comes with gevent, reads /etc/hosts and resolv.conf, repeats lost queries, and keeps
each answer for its TTL. A name that it cannot find goes to the system's resolver, which may know
further sources, such as mDNS or a VPN.
"""

import socket
import time
from contextlib import suppress
from ipaddress import ip_address
from typing import Any, NamedTuple

import gevent
from gevent.monkey import get_original

from fetchman2.caches import make_room
from fetchman2.catalog import load
from fetchman2.downloader.guard import check_name, is_private, private_address_refusal
from fetchman2.downloader.threads import Threads
from fetchman2.errors import DownloadError
from fetchman2.web import urls
from fetchman2.web.outgoing import Outgoing

PATIENCE = 15.0  # Seconds for one look-up.
SHORTEST_TTL = 5.0  # Until then not even c-ares is asked, since that costs a fifth of a page.
LONGEST_TTL = 60.0  # Then c-ares starts afresh, which bounds its cache and rereads resolv.conf.
CHANNELS = 8  # Each has one socket, whose buffer holds only some two hundred answers.
TRIES, SYSTEM_THREADS, MAX_KNOWN = 4, 32, 20_000
system_getaddrinfo = get_original("socket", "getaddrinfo")


class Place(NamedTuple):
    """Where an origin is. It has no addresses if its host is one already, or is localhost."""

    host: str
    port: str
    addresses: tuple[str, ...] = ()
    public: tuple[str, ...] = ()
    expires: float = float("inf")


class Names:
    def __init__(self) -> None:
        self._known: dict[str, Place] = {}  # By origin.
        self._asking: dict[str, gevent.Greenlet] = {}  # By host.
        self._channels: dict[int, Any] = {}
        self._retired: list[Any] = []
        self._renew_at = 0.0
        self._threads = Threads(SYSTEM_THREADS)

    def place_of(self, request: Outgoing) -> Place | None:
        """The addresses to which this request must keep. None if it needs no look-up."""
        if request.proxy:
            check_name(request)
            return None
        origin = urls.origin_of(request.url)
        place = self._known.get(origin)
        if place is None or place.expires < time.monotonic():
            place = self._find(origin, place, min(request.timeout or PATIENCE, PATIENCE))
            make_room(self._known, MAX_KNOWN)
            self._known[origin] = place
        if request.may_be_private:
            return place if place.addresses else None
        if not place.addresses:
            check_name(request)
            return None
        if not place.public:
            raise private_address_refusal(request, place.addresses[0])
        return place._replace(addresses=place.public)

    def _find(self, origin: str, before: Place | None, seconds: float) -> Place:
        scheme, _, authority = origin.partition("://")
        host, _, port = authority.rpartition(":")
        if not port.isdigit():
            host, port = authority, "443" if scheme == "https" else "80"
        if _needs_no_look_up(host):
            return Place(host, port)
        if host not in self._asking:
            self._asking[host] = gevent.spawn(self._ask, host)
        asking = self._asking[host]
        asking.join(seconds)
        found, expires = asking.value, time.monotonic() + SHORTEST_TTL
        if isinstance(found, tuple):
            public = tuple(address for address in found if not is_private(address))
            return Place(host, port, found, public, expires)
        is_gone = isinstance(found, socket.gaierror) and found.errno != socket.EAI_AGAIN
        if before and not is_gone:  # DNS is down; the site need not be.
            return before._replace(expires=time.monotonic() + LONGEST_TTL)
        why = getattr(found, "strerror", found) or f"no answer within {seconds:g} s"
        raise DownloadError(f"Could not resolve host: {host} ({why})", sent=False)

    def _ask(self, host: str) -> tuple[str, ...] | Exception | None:
        question = host.encode(), None, 0, socket.SOCK_STREAM
        try:
            with gevent.Timeout(PATIENCE, False):
                try:
                    found = self._channel_for(host).getaddrinfo(*question)
                except OSError:
                    found = self._threads.run(system_getaddrinfo, *question)
                return tuple(dict.fromkeys(address[0] for *_, address in found))
        except OSError as error:
            return error
        finally:
            del self._asking[host]
        return None

    def _channel_for(self, host: str) -> Any:
        if time.monotonic() > self._renew_at:
            self._renew_at = time.monotonic() + max(LONGEST_TTL, PATIENCE)
            self._retire_channels()
        if (number := hash(host) % CHANNELS) not in self._channels:
            self._channels[number] = load("gevent.resolver.ares:Resolver")(tries=TRIES)
        return self._channels[number]

    def _retire_channels(self) -> None:
        """They are closed one round later, when their last look-ups have ended."""
        for channel in self._retired:
            channel.close()
        self._retired, self._channels = list(self._channels.values()), {}

    def close(self) -> None:
        gevent.killall(list(self._asking.values()))
        self._asking.clear()
        self._known.clear()
        if self._channels or self._retired:
            self._retire_channels()
            self._retire_channels()
            gevent.sleep(0)  # They are freed by the loop.
        self._threads.close()


def _needs_no_look_up(host: str) -> bool:
    if host.endswith("]") or host.removesuffix(".").rpartition(".")[2] == "localhost":
        return True
    with suppress(ValueError):
        return host[-1].isdigit() and bool(ip_address(host))
    return False
