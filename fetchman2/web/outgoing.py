"""A request as hooks and downloaders get it, with all that is decided at the time of sending."""

from typing import Any, NoReturn, Protocol, Self

from fetchman2.errors import UsageError
from fetchman2.web.cookies import CookieJar
from fetchman2.web.request import Request
from fetchman2.web.sink import Sink


class Reach(Protocol):
    """What the user has named, for a downloader that makes further requests or has credentials."""

    def may_be_private(self, request: Request) -> bool: ...
    def may_have_credentials(self, request: Request) -> bool: ...


class Outgoing(Request):
    """A request as hooks and downloaders get it. Changing it changes what is sent.

    Its `headers` are complete, and its `timeout` and `max_size` are filled in from the settings.
    """

    timeout: float
    max_size: int
    ca_file: str | None = None  # The certificate authorities to trust, if not the usual ones.
    may_be_private: bool = False  # Whether it may go to a private address.
    of_login: bool = False  # Made by the processor's login, so its whole body is secret.
    is_probe: bool = False  # It only asks how the site is. No callback gets its answer.
    sink: Sink | None = None  # Where the body of a request with `save_to` may be streamed.
    jar: CookieJar  # The crawl's cookies, for a downloader that makes further requests.
    reach: Reach  # Where such requests may go, and with what.

    @classmethod
    def of(cls, request: Request, **decided: Any) -> Self:
        outgoing = object.__new__(cls)
        outgoing.__dict__ = request.own_fields() | decided
        return outgoing

    def replace(self, **changes: Any) -> Self:
        """Another way to send the same request, so it keeps its trail."""
        twin = super().replace(**changes)
        twin.trail = self.trail
        return twin

    def to_bytes(self) -> NoReturn:
        raise UsageError(f"{self!r} is on its way out, and cannot be queued. Make a new Request.")
