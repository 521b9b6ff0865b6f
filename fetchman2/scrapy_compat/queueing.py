"""Copies Scrapy's requests into the queue and back, and watches what they shared."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import scrapy
from itemadapter import ItemAdapter
from scrapy.utils.misc import load_object

from fetchman2.errors import UsageError
from fetchman2.packing import pack_exactly, unpack
from fetchman2.scrapy_compat.refusals import META_KEYS, unsupported
from fetchman2.web.request import Request
from fetchman2.web.urls import DeadLink

_ATOMS = frozenset({str, int, float, bool, bytes, type(None)})
_OTHER_HANDLERS = ("data:", "file:", "ftp:", "s3:")


class Copier:
    def __init__(self, spider: scrapy.Spider) -> None:
        self._spider = spider
        self._classes: dict[str, type[scrapy.Request]] = {}

    def queued(self, requests: list[scrapy.Request], inherited: Iterable[Any]) -> Iterator[Request]:
        """`inherited` are the objects that the requests' parent shared with others."""
        held = [list(_mutables([*r.meta.values(), *r.cb_kwargs.values()])) for r in requests]
        holders: Counter[int] = Counter()
        if any(held):
            kinds = type(self._spider).__mro__
            homes = [self._spider, *kinds, sys.modules.get(kinds[0].__module__, object)]
            lasting = (value for home in homes for value in vars(home).values())
            holders.update(id(one) for group in (*held, inherited, lasting) for one in group)
        for request, objects in zip(requests, held, strict=True):
            if not request.url.startswith(_OTHER_HANDLERS):
                shared = [n for n, one in enumerate(objects) if holders[id(one)] > 1]
                yield self._ours(request, shared)
        for url in (r.url for r in requests if r.url.startswith(_OTHER_HANDLERS)):
            # Any page may link to one, so it fails that page and does not stop the crawl.
            raise UsageError(str(unsupported(f"the download handler for {url[:80]}")))

    def _ours(self, request: scrapy.Request, shared: list[int]) -> Request:
        meta, kind = request.meta, type(request)
        check_meta(meta)
        meta.pop("download_latency", None)  # It would make the request differ from run to run.
        is_filtered = not (meta.pop("skip_dupefilter_once", False) or request.dont_filter)
        fields = {name: value for name in kind.attributes if (value := getattr(request, name))}
        fields.pop("parent_id", None)
        for name in fields.keys() & ("callback", "errback"):
            fields[name] = self._name_of(fields[name])
        if "headers" in fields:
            fields["headers"] = dict(request.headers.items())
        self._classes[path := f"{kind.__module__}.{kind.__name__}"] = kind
        try:
            packed = pack_exactly([path, fields, shared])
        except UsageError as error:
            raise unsupported(f"a value in {request} that cannot be queued", str(error)) from None
        fingerprint = self._spider.crawler.request_fingerprinter.fingerprint
        try:
            return Request(
                request.url,
                request.body or None,
                method=request.method,
                errback="failed",
                cb_kwargs={"packed": packed},
                priority=request.priority,
                allow_redirects=False,
                duplicate_remove=is_filtered,
                key=fingerprint(request).hex() if is_filtered else None,
                obey_robots=not meta.get("dont_obey_robotstxt"),
                proxy=meta.get("proxy"),
            )
        except UsageError:
            if request.url.startswith("http") and meta.get("proxy"):
                raise
            return Request(DeadLink(request.url))

    def _name_of(self, callback: Any) -> str:
        spider = self._spider
        if getattr(spider, name := getattr(callback, "__name__", ""), None) == callback:
            return name
        for name in dir(spider):  # A decorator may have changed its name.
            if getattr(spider, name, None) == callback:
                return name
        raise unsupported(f"the callback {callback!r}, which is no method of the spider")

    def restored(self, packed: bytes) -> tuple[scrapy.Request, list[Any]]:
        """The request, and the objects in it of which others have a copy too."""
        path, fields, shared = unpack(packed)
        for name in fields.keys() & ("callback", "errback"):
            fields[name] = getattr(self._spider, fields[name])
        request = (self._classes.get(path) or load_object(path))(**fields)
        values = (*fields.get("meta", {}).values(), *fields.get("cb_kwargs", {}).values())
        objects = list(_mutables(values)) if shared else []
        return request, [objects[place] for place in shared]


def check_meta(meta: Mapping[str, Any]) -> None:
    for key in META_KEYS.intersection(meta):
        if meta[key]:
            raise unsupported(f"the meta key {key}")


def _mutables(values: Iterable[Any], depth: int = 0) -> Iterator[Any]:
    """In an order that a copy keeps. The limit ends the walk of a value that holds itself."""
    for value in values if depth < 8 else ():
        if type(value) in _ATOMS:
            continue
        if isinstance(value, list | set) or ItemAdapter.is_item(value):
            yield value
        if isinstance(value, list | tuple):
            yield from _mutables(value, depth + 1)
        elif ItemAdapter.is_item(value):
            yield from _mutables(ItemAdapter(value).values(), depth + 1)
