"""A request: what to fetch and who handles the answer. It is plain data, so it can be queued."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from hashlib import blake2b
from itertools import compress
from typing import TYPE_CHECKING, Any, Self, TypedDict
from urllib.parse import urlencode

import msgspec

from fetchman2.errors import UnknownClass, UsageError, did_you_mean
from fetchman2.packing import pack, pack_exactly, unpack, unpack_what_is_known
from fetchman2.secrets import is_secret, redact
from fetchman2.web import urls
from fetchman2.web.filenames import destination
from fetchman2.web.headers import Headers, is_token
from fetchman2.web.rendering import checked_render
from fetchman2.web.trail import Trail

Callback = Callable[..., Any] | str
Fields = Mapping[str, Any] | Iterable[tuple[str, Any]]

MAX_PRIORITY = 10**12
IDEMPOTENT_METHODS = frozenset({"GET", "HEAD", "OPTIONS", "PUT", "DELETE", "TRACE"})
# A request with none of these is identified by its URL alone.
_IDENTITY_FIELDS = frozenset(
    {"method", "body", "headers", "session", "render", "save_to", "key", "duplicate_remove"}
)
_CONTAINERS = frozenset({"headers", "cookies", "meta", "cb_kwargs"})
CARRIED = frozenset({"errback", "meta", "cb_kwargs", "priority"})  # See `Request.carry`.
_TRAIL_FIELDS = frozenset(Trail._fields)
_FRESH_HASHER = blake2b(digest_size=16)


def digest(*parts: bytes) -> bytes:
    """128 bits: a collision is not expected before 10^19 requests."""
    joined = parts[0] if len(parts) == 1 else msgspec.msgpack.encode(parts)
    hasher = _FRESH_HASHER.copy()  # Quicker than making one.
    hasher.update(joined)
    return hasher.digest()


class RequestOptions(TypedDict, total=False):
    """For type checkers: the arguments that `follow` and `form` both pass on to Request."""

    headers: Mapping[str, str] | None
    method: str | None
    cookies: Mapping[str, str] | None
    meta: Mapping[str, Any] | None
    cb_kwargs: Mapping[str, Any] | None
    errback: Callback | None
    priority: int
    allow_redirects: bool
    timeout: float | None
    duplicate_remove: bool
    params: Fields | None
    auth: tuple[str, str] | None
    proxy: str | None
    session: str | None
    render: Any
    downloader: str | None
    key: str | None
    required: bool | None
    idempotent: bool | None
    max_size: int | None
    save_to: str | os.PathLike[str] | None
    allow_partial: bool
    obey_robots: bool


class LinkOptions(RequestOptions, total=False):
    data: Fields | str | bytes | None
    json: Any


class _MadeOnFirstUse:
    """Not `__getattr__`, which would make every other attribute three times as slow."""

    def __init__(self, name: str, make: Callable[[], Any]) -> None:
        self._name, self._make = name, make

    def __get__(self, request: "Request | None", _owner: type) -> Any:
        return self if request is None else vars(request).setdefault(self._name, self._make())


class Request:
    """What to fetch, and which callback gets the answer.

    Most arguments become attributes of the same name, such as `url`, `method` and `headers`.
    `data` and `json` become `body`, which is bytes.
    """

    # Only what differs from these defaults is kept on the instance, and stored.
    url: str
    method: str = "GET"
    body: bytes = b""
    callback: Callback | None = None
    errback: Callback | None = None
    priority: int = 0
    allow_redirects: bool = True
    timeout: float | None = None
    max_size: int | None = None
    duplicate_remove: bool = True
    auth: tuple[str, str] | None = None
    proxy: str | None = None
    session: str = ""
    render: Any = False
    downloader: str | None = None
    key: str | None = None
    required: bool | None = None
    idempotent: bool | None = None
    obey_robots: bool = True  # False for a service's own API, such as Common Crawl's.
    save_to: str | None = None
    allow_partial: bool = False

    trail: Trail = Trail()  # What the engine knows of it, such as its depth.
    unreadable: str = ""  # Why its stored meta or cb_kwargs could not be brought back.

    headers: Headers
    cookies: dict[str, str]
    meta: dict[str, Any]
    cb_kwargs: dict[str, Any]
    if not TYPE_CHECKING:
        headers, cookies = _MadeOnFirstUse("headers", Headers), _MadeOnFirstUse("cookies", dict)
        meta, cb_kwargs = _MadeOnFirstUse("meta", dict), _MadeOnFirstUse("cb_kwargs", dict)

    def __init__(
        self,
        url: str,
        data: Fields | str | bytes | None = None,
        json: Any = None,
        headers: Mapping[str, str] | None = None,
        method: str | None = None,
        cookies: Mapping[str, str] | None = None,
        meta: Mapping[str, Any] | None = None,
        callback: Callback | None = None,
        errback: Callback | None = None,
        priority: int = 0,
        allow_redirects: bool = True,
        timeout: float | None = None,
        duplicate_remove: bool = True,
        params: Fields | None = None,
        auth: tuple[str, str] | None = None,
        proxy: str | None = None,
        session: str | None = None,
        render: Any = False,
        downloader: str | None = None,
        key: str | None = None,
        required: bool | None = None,
        idempotent: bool | None = None,
        max_size: int | None = None,
        save_to: str | os.PathLike[str] | None = None,
        allow_partial: bool = False,
        obey_robots: bool = True,
        cb_kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if type(url) is not urls.DeadLink:
            url, credentials = urls.split_credentials(_with_params(urls.parse(url), params))
            auth = auth or credentials
            if not render:  # A route is dropped later, if no browser is to get it.
                url = urls.without_anchor(url)
            if save_to is not None:
                self.save_to = destination(save_to, url)
        self.url = url
        if headers:
            self.headers = Headers(headers)
        if data is not None or json is not None:
            self._set_body(data, json)
            method = method or "POST"
        if method and method.upper() != "GET":
            if not is_token(method):
                raise UsageError(f"{method!r} is not an HTTP method.")
            self.method = method.upper()
        if cookies:
            self.cookies = dict(cookies)
        self.carry(callback, errback, meta, cb_kwargs, priority)
        if not allow_redirects:
            self.allow_redirects = False
        if not duplicate_remove:
            self.duplicate_remove = False
        if allow_partial:
            self.allow_partial = True
        if not obey_robots:
            self.obey_robots = False
        if auth is not None and not (isinstance(auth, tuple | list) and len(auth) == 2):
            raise UsageError("auth must be (user, password).")
        if proxy:
            self.proxy = urls.parse_proxy(proxy)
        if session:
            self.session = session
        if render:
            self.render = checked_render(render)
        if key is not None:
            self.key = str(key)
        as_given = timeout, auth, downloader, required, idempotent, max_size
        if as_given.count(None) < len(as_given):
            names = "timeout", "auth", "downloader", "required", "idempotent", "max_size"
            vars(self).update(
                pair for pair in zip(names, as_given, strict=True) if pair[1] is not None
            )

    def carry(
        self,
        callback: Callback | None,
        errback: Callback | None = None,
        meta: Mapping[str, Any] | None = None,
        cb_kwargs: Mapping[str, Any] | None = None,
        priority: int = 0,
    ) -> None:
        """Take the constructor's arguments that have no bearing on what is sent."""
        if callback is not None:
            self.callback = callback
        if errback is not None:
            self.errback = errback
        if meta:
            self.meta = dict(meta)
        if cb_kwargs:
            self.cb_kwargs = dict(cb_kwargs)
        if priority:
            self.priority = priority

    def _set_body(self, data: Fields | str | bytes | None, json: Any) -> None:
        if callable(data):
            raise UsageError(
                "A Request's second argument is the data to post. "
                f"Write Request(url, callback=self.{getattr(data, '__name__', 'method')})."
            )
        if data is not None and json is not None:
            raise UsageError("Give a request data or json, not both.")
        if json is not None:
            self.body = msgspec.json.encode(json)
            self.headers.setdefault("Content-Type", "application/json")
        elif isinstance(data, str | bytes):
            self.body = data.encode() if isinstance(data, str) else data
        elif data is not None:
            self.body = _form_encoded(data).encode()
            self.headers.setdefault("Content-Type", "application/x-www-form-urlencoded")

    @property
    def safe_to_repeat(self) -> bool:
        """Whether it may be sent again after it may have arrived."""
        return self.method in IDEMPOTENT_METHODS if self.idempotent is None else self.idempotent

    @property
    def is_required(self) -> bool:
        """Whether the run is incomplete without it, whatever the reason."""
        trail = self.trail
        return trail.start or trail.from_start if self.required is None else self.required

    @property
    def is_plain(self) -> bool:
        """Whether its URL is its whole identity."""
        return _IDENTITY_FIELDS.isdisjoint(self.__dict__)

    @property
    def is_bare(self) -> bool:
        """Whether the user gave it nothing but a URL."""
        return len(self.__dict__) == 1 + ("trail" in self.__dict__)

    @property
    def is_for_robots_txt(self) -> bool:
        return urls.path_of(self.first_url) == "/robots.txt"

    @property
    def has_credentials(self) -> bool:
        own = self.__dict__
        return bool(self.auth or self.proxy or own.get("cookies")) or any(
            map(is_secret, own.get("headers", ()))
        )

    @property
    def first_url(self) -> str:
        """The URL that was asked for, before any redirect."""
        return chain[0] if (chain := self.trail.chain) else self.url

    def given(self, name: str) -> Any:
        """Its `headers`, `cookies`, `meta` or `cb_kwargs`, or None, without making them."""
        return self.__dict__.get(name)

    def replace(self, **changes: Any) -> Self:
        """A new request like this one. It takes the constructor's arguments, and `body`.

        Credentials do not follow it to another origin, unless they are given again.
        """
        twin = self.with_trail(None)
        if not changes:
            return twin
        for name in changes.keys() - _REPLACEABLE:
            hint = did_you_mean(name, list(_REPLACEABLE))
            raise UsageError(f"A Request has no field {name!r} to replace. {hint}")
        if "body" in changes:
            body = changes.pop("body")
            twin.body = body.encode() if isinstance(body, str) else body
        parsed = Request(**{"url": self.url, "render": self.render} | changes)
        twin.move_to(parsed.url)
        names = changes.keys() - {"url", "params", "data", "json"}
        if parsed.auth:
            names.add("auth")
        if has_new_body := not changes.keys().isdisjoint(("data", "json")):
            names |= {"body", "method"} if self.method == "GET" else {"body"}
        twin.reset(*names)
        twin.__dict__.update({name: v for name, v in parsed.__dict__.items() if name in names})
        if has_new_body and (media_type := parsed.headers.get("Content-Type")):
            twin.headers["Content-Type"] = media_type
        return twin

    def with_trail(self, trail: Trail | None) -> Self:
        """A copy, for the engine, that differs only in its trail."""
        twin = object.__new__(type(self))
        twin.__dict__ = fields = self.own_fields()
        if trail is not None:
            fields["trail"] = trail
        elif "trail" in fields:
            del fields["trail"]
        return twin

    def own_fields(self) -> dict[str, Any]:
        """What differs from the defaults, fit to be another request's."""
        fields = self.__dict__.copy()
        for name in _CONTAINERS.intersection(fields):
            fields[name] = fields[name].copy()
        return fields

    def move_to(self, url: str) -> None:
        """Take a URL in normal form. Credentials stay behind with their origin."""
        is_live = urls.DeadLink not in (type(url), type(self.url))
        if not (is_live and urls.origin_of(url) == urls.origin_of(self.url)):
            self.reset("auth", "cookies")
            if "headers" in self.__dict__:
                self.headers = self.headers.without_credentials()
                self.headers.pop("Host", None)
        self.url = url

    def reset(self, *names: str) -> None:
        """Give these fields their defaults again."""
        for name in names:
            self.__dict__.pop(name, None)

    def fingerprint(self) -> bytes:
        """Equal for requests that ask for the same thing."""
        if self.key is not None:
            return digest(b"key", self.key.encode())
        url = urls.canonical(self.url).encode()
        if self.is_plain:
            return digest(url)
        details = (
            b"" if self.method == "GET" else self.method.encode(),
            self._canonical_body(),
            self.headers.get("Range", "").encode(),
            self.session.encode(),
            pack(self.render) if self.render else b"",
            os.fsencode(self.save_to or ""),
        )
        return digest(url, *details) if any(details) else digest(url)

    def _canonical_body(self) -> bytes:
        if "json" in self.headers.get("Content-Type", ""):
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                return msgspec.json.encode(msgspec.json.decode(self.body), order="sorted")
        return self.body

    def to_bytes(self) -> bytes:
        """The stored form. Callbacks must be names by now."""
        fields = self.__dict__.copy()
        if (trail := fields.pop("trail", None)) is not None:
            fields.update(compress(zip(Trail._fields, trail, strict=False), trail))
        if headers := fields.pop("headers", None):
            fields["headers"] = [list(pair) for pair in headers.pairs()]
        if self.unreadable:
            del fields["unreadable"]
        try:
            return pack_exactly(fields)
        except UsageError as error:
            what = "meta or cb_kwargs" if "cb_kwargs" in fields else "meta"
            raise UsageError(f"The {what} of {self!r} cannot be queued. {error}") from None

    @classmethod
    def from_bytes(cls, stored: bytes) -> Self:
        request = object.__new__(cls)
        try:
            fields = unpack(stored)
        except UnknownClass as error:  # It must still be fit to list as failed, and to retry.
            fields = unpack_what_is_known(stored) | {"unreadable": str(error)}
        if not _TRAIL_FIELDS.isdisjoint(fields):
            fields["trail"] = tuple.__new__(Trail, map(fields.pop, Trail._fields, Request.trail))
        if "headers" in fields:
            fields["headers"] = Headers(fields["headers"])
        request.__dict__ = fields
        return request

    def __repr__(self) -> str:
        return f"<{self.method} {redact(self.url)}>"


_REPLACEABLE = Request.__annotations__.keys() - {"trail", "unreadable"} | {"data", "json", "params"}


def _form_encoded(fields: Fields) -> str:
    pairs = fields.items() if isinstance(fields, Mapping) else fields
    return urlencode([(name, value) for name, value in pairs if value is not None], doseq=True)


def _with_params(url: str, params: Fields | None) -> str:
    if not params:
        return url
    address, hash_mark, fragment = url.partition("#")
    separator = "&" if "?" in address else "?"
    return address + separator + _form_encoded(params) + hash_mark + fragment
