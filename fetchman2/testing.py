"""Run a callback or a whole processor in a test, on a saved page or a recording, offline."""

import mimetypes
import os
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from fetchman2.archive.replay import Recording, is_recording
from fetchman2.errors import FetchmanError, UsageError
from fetchman2.extension import Attempt, Hook
from fetchman2.pipeline.contract import pipeItem
from fetchman2.processor.base import BaseProcessor
from fetchman2.processor.callbacks import Callbacks
from fetchman2.processor.usage import current_usage
from fetchman2.settings import Settings
from fetchman2.spider.core import SpiderCore
from fetchman2.web.redirects import follow_redirects
from fetchman2.web.request import Request
from fetchman2.web.response import Response

DEFAULT_URL = "https://example.com/"


class Stats(Counter[str]):
    def inc_value(self, key: str, count: int = 1) -> None:
        self[key] += count

    def set_value(self, key: str, value: Any) -> None:
        self[key] = value

    def get_value(self, key: str, default: Any = None) -> Any:
        return self.get(key, default)

    def get_stats(self) -> dict[str, Any]:
        return dict(self)


@dataclass
class Output:
    """What a callback or a crawl yielded in a test."""

    items: list[Any] = field(default_factory=list)
    requests: list[Request] = field(default_factory=list)  # Their callbacks are names.
    stats: Stats = field(default_factory=Stats)
    state: dict[str, Any] = field(default_factory=dict)  # After `run_callback`.

    @property
    def urls(self) -> list[str]:
        """Those of `requests`."""
        return [request.url for request in self.requests]


def saved_response(
    source: str | os.PathLike[str], request: Request | str | None = None
) -> Response:
    """A saved page as the answer to `request`; or its answer in a recording, after redirects."""
    path = Path(source)
    if not path.exists():
        raise UsageError(f"There is no saved page or recording {str(path)!r}.")
    if not is_recording(path):
        headers = {"Content-Type": mimetypes.guess_type(path)[0] or "text/html"}
        return Response(_as_request(request or DEFAULT_URL), 200, headers, path.read_bytes())
    if request is None:
        raise UsageError(f"{path} is a recording. Say which of its pages you mean, with its URL.")
    with closing(Recording(path)) as recording:

        def answer(hop: Request) -> Response:
            if (response := recording.answer(hop)) is None:
                raise UsageError(f"{hop!r} is not in the recording {path}.")
            return response

        return follow_redirects(_as_request(request), answer, Settings.max_redirects)


def _as_request(request: Request | str) -> Request:
    return Request(request) if isinstance(request, str) else request.replace()


class _Bench:
    """Stands in for the running crawl."""

    run_id = "test"

    def __init__(self, source: Path, stats: Any, values: Any) -> None:
        self._source, self.stats, self.values = source, stats, values

    def fetch(self, request: Request) -> Response:
        if not is_recording(self._source):
            raise UsageError(f"The callback fetches {request!r}, so test it on a recording.")
        return saved_response(self._source, request)

    def describe(self, key: str, selector: str, missed: bool) -> None:
        """The counts in `stats` are all that a test needs."""


def run_callback(
    callback: Callable[..., Any],
    source: str | os.PathLike[str],
    url: Request | str | None = None,
    *,
    meta: Mapping[str, Any] | None = None,
    cb_kwargs: Mapping[str, Any] | None = None,
    state: Mapping[str, Any] | None = None,
) -> Output:
    """What `Books().book` yields for one page. Its exceptions are raised; no pipeline runs."""
    processor = getattr(callback, "__self__", None)
    if not isinstance(processor, BaseProcessor):
        raise UsageError(f"Pass a method of a processor, such as Books().book, not {callback!r}.")
    response, output, names = saved_response(source, url), Output(), Callbacks(processor)
    response.meta.update(meta or {})
    response.request.cb_kwargs.update(cb_kwargs or {})
    output.state.update(state or {})
    processor.engine = bench = _Bench(Path(source), output.stats, output.state)
    response.html5 = bool(response.request.render) or Settings.gather(processor.settings).html5
    token = current_usage.set(bench)
    try:
        results = callback(response, **response.request.cb_kwargs)
        for result in results if isinstance(results, Iterator | list | tuple | set) else [results]:
            if isinstance(result, Request):
                output.requests.append(names.storable(result))
            elif result is not None:
                output.items.append(result.result if isinstance(result, pipeItem) else result)
    finally:
        current_usage.reset(token)
        processor.engine = None
    return output


class _Collect(Hook):
    def __init__(self) -> None:
        self.items: list[Any] = []

    def after_task(self, attempt: Attempt) -> None:
        self.items += attempt.items


def replay(processor: BaseProcessor, recording: str | os.PathLike[str], **settings: Any) -> Output:
    """The whole crawl, with its pipelines and health gate. Raises if `run` would exit with 1."""
    collect = _Collect()
    with tempfile.TemporaryDirectory() as state_dir:
        apart = {"state_dir": state_dir, "redis": None, "replay": recording}
        apart |= dict.fromkeys(("record", "cache"))
        result = SpiderCore(processor, hooks=[collect], overrides=settings | apart).start()
    if result.exit_code:
        raise FetchmanError(result.summary())
    return Output(collect.items, stats=Stats(result))
