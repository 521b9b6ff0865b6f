"""BaseProcessor: a site's start, scope and callbacks."""

from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence
from functools import cached_property
from inspect import getattr_static
from logging import Logger
from typing import Any, Protocol, Self, cast, overload

from fetchman2.errors import UsageError
from fetchman2.processor.habits import Habits
from fetchman2.processor.logs import logger_for
from fetchman2.processor.rules import Rule, apply_rules
from fetchman2.processor.state import ProcessorState
from fetchman2.result import Result
from fetchman2.web import urls
from fetchman2.web.request import Request
from fetchman2.web.response import Response


class Counters(Protocol):
    def inc_value(self, key: str, count: int = 1) -> None: ...


class Stats(Counters, Protocol):
    def set_value(self, key: str, value: Any) -> None: ...
    def get_value(self, key: str, default: Any = None) -> Any: ...
    def get_stats(self) -> dict[str, Any]: ...


class Engine(Protocol):
    """What the running crawl offers its processor."""

    @property
    def run_id(self) -> str: ...
    @property
    def stats(self) -> Stats: ...
    @property
    def values(self) -> ProcessorState: ...
    def fetch(self, request: Request) -> Response: ...


class _RunsState:
    """Not a property, so that a processor may have a `state` of its own, as in `-a state=CA`."""

    @overload
    def __get__(self, processor: None, kind: type) -> Self: ...
    @overload
    def __get__(self, processor: "BaseProcessor", kind: type) -> MutableMapping[str, Any]: ...
    def __get__(self, processor: "BaseProcessor | None", kind: type) -> Any:
        if processor is None:
            return self
        if processor.engine is None:
            raise _NotRunning("self.state exists only in a run. Fill it in start_requests.")
        return processor.engine.values


class _DefaultId:
    """The `spider_id` of a processor that states none."""

    def __get__(self, _processor: object, kind: "type[BaseProcessor]") -> str:
        return spider_id_of(kind, "")


class _NotRunning(UsageError, AttributeError):
    """Also an AttributeError, so that `getattr(self, "state", None)` works in `__init__`."""


class BaseProcessor:
    """A site's start, scope and callbacks. Subclass it.

    It may also have `login`, `logged_out`, `before_request`, `after_response` and `run_finished`.
    """

    spider_id: str = cast(str, _DefaultId())  # Names its queue. Default: the lower-case class name.
    spider_name: str = ""  # Only a label.
    allowed_domains: Collection[str] = ()  # With their subdomains. Empty: every public host.
    start_requests: Any = ()  # Requests or URLs, or a method that yields them.
    rules: Sequence[Rule] = ()  # The links that the default `process` follows.
    pipelines: Sequence[Any] | Mapping[str, Any] = ()  # Pipelines and stores, in order.
    hooks: Sequence[Any] = ()  # Objects with some of `Hook`'s methods.
    settings: Mapping[str, Any] = {}  # Laid over those of its bases.
    handle_statuses: Collection[int] = ()  # Statuses beside 2xx that reach callbacks.
    idempotent: bool = False  # Its POSTs only read, so they may be repeated.
    headers: Any = {}  # Read at each send, so a refreshed token reaches queued requests.
    auth: tuple[str, str] | None = None  # User and password, for the start requests' origins.
    credential_origins: Collection[str] = ()  # These get credentials, as start origins do.
    required_fields: Collection[str] = ()  # Every item must fill these, or the run fails.
    min_fill_rates: Mapping[str, float] = {}  # The least share of items that fill each field.
    downloaders: Mapping[str, Any] = {}  # Named for `Request(downloader=...)`.

    engine: Engine | None = None
    state = _RunsState()  # A dict that lasts through a resume, and that all workers share.

    def __new__(cls, *_arguments: Any, **_named: Any) -> Self:
        processor = super().__new__(cls)
        if type(cls.headers) is dict:  # A token put into the class's own would reach other sites.
            processor.headers = cls.headers.copy()
        return processor

    def __init__(self, **arguments: Any) -> None:
        """Each `-a name=value` becomes an attribute."""
        self.__dict__.update(arguments)

    def process(self, response: Response) -> Any:
        """The default callback. It applies `rules`."""
        if not self.rules and type(self).process is BaseProcessor.process:
            self._habits.check_default_callback()
        return self.follow_rules(response)

    def run_finished(self, result: Result) -> None:
        """Called once in the whole fleet, when the run has finished and its outputs are whole."""

    def follow_rules(self, response: Response) -> Iterator[Request]:
        """The requests that `rules` find on this page."""
        return apply_rules(self.rules, response, self)

    def allows(self, request: Request) -> bool:
        """Whether a link or a redirect is in scope. Start requests always are."""
        if not self.allowed_domains:
            return True
        host, named = urls.host_of(request.url), self.named_hosts
        while host and host not in named:
            host = host.partition(".")[2]
        return bool(host)

    def slot_for(self, request: Request) -> str:
        """Who this request's politeness is charged to."""
        return urls.host_of(request.url)

    def slot_delay(self, slot: str) -> float:
        """Seconds between requests to one slot, where that must be more than `host_delay`."""
        return 0.0

    def fetch(self, request: Request | str) -> Response:
        """Download here and now, politely, with retries and redirects. Any status is returned."""
        own = Request(request) if isinstance(request, str) else request.with_trail(request.trail)
        adopt(self, own)
        return self._running().fetch(own)

    @cached_property
    def _habits(self) -> Habits:
        return Habits(self)

    @cached_property
    def logger(self) -> Logger:
        """A standard logger, whose `info` shows by default."""
        return logger_for(spider_id_of(type(self), self.spider_id))

    @property
    def stats(self) -> Stats:
        """The run's counters and values, over all workers."""
        return self._running().stats

    @property
    def run_id(self) -> str:
        """The name of the current run."""
        return self._running().run_id

    def _running(self) -> Engine:
        if self.engine is None:
            raise UsageError(f"{type(self).__name__} is not running: start it with SpiderCore.")
        return self.engine

    @cached_property
    def named_hosts(self) -> frozenset[str]:
        """`allowed_domains` as plain hosts, however they were written."""
        domains = self.allowed_domains
        return frozenset(map(_host_named, [domains] if isinstance(domains, str) else domains))

    def seeds(self) -> Iterator[Request]:
        """The start requests, read lazily."""
        source: Iterable[Any] = (
            self.start_requests() if callable(self.start_requests) else self.start_requests
        ) or ()
        for seed in [source] if isinstance(source, str | Request) else source:
            if not isinstance(seed, str | Request):
                raise UsageError(f"start_requests must hold requests or URLs, not {seed!r}.")
            yield Request(seed) if isinstance(seed, str) else seed
        if self.engine is not None:
            self.engine.values.save()


def refuse_scrapy_names(processor: BaseProcessor) -> None:
    processor._habits.check_processor()


def adopt(processor: BaseProcessor, request: Request) -> None:
    """Check the engine's copy of a request, and give it the processor's defaults."""
    if meta := request.given("meta"):
        processor._habits.check_meta(request, meta)
    is_open = request.method != "GET" and request.idempotent is None
    if is_open and str(processor.idempotent).lower() in ("true", "yes", "on", "1"):  # Or `-a`.
        request.idempotent = True


def settings_of(processor: BaseProcessor) -> dict[str, Any]:
    """A subclass's `settings` are laid over those of its bases."""
    layers = [vars(kind).get("settings") for kind in reversed(type(processor).__mro__)]
    own = [*(layer for layer in layers if isinstance(layer, Mapping)), processor.settings]
    return {name: value for layer in own for name, value in layer.items()}


def spider_id_of(kind: type[BaseProcessor], stated: str) -> str:
    return stated or kind.__name__.lower()


def states_its_id(processor: BaseProcessor) -> bool:
    stated = getattr_static(processor, "spider_id")
    return bool(stated) and not isinstance(stated, _DefaultId)


def _host_named(entry: str) -> str:
    bare = entry.strip().removeprefix("*").removeprefix(".")
    try:
        return urls.host_of(urls.parse(bare if "://" in bare else f"http://{bare}"))
    except UsageError:
        raise UsageError(f"allowed_domains: {entry!r} is not a domain.") from None
