"""`fetchman2 shell`: try selectors on a page that was fetched as a crawl would fetch it."""

import code
import copy
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from fetchman2.cli.run import pairs
from fetchman2.cli.terminal import set_up_logging
from fetchman2.errors import FetchmanError, RequestError
from fetchman2.processor.base import BaseProcessor
from fetchman2.processor.loader import ItemLoader
from fetchman2.settings import Settings
from fetchman2.spider.core import SpiderCore
from fetchman2.testing import saved_response
from fetchman2.usercode import short_traceback
from fetchman2.web.request import Request
from fetchman2.web.response import Response
from fetchman2.web.urls import host_of

BANNER = """\
response     {response!r}: try response.css("title::text").get()
fetch(url)   get another URL or Request as `response`
Also here: Request, ItemLoader"""


class _OnePage(BaseProcessor):
    spider_id = "shell"
    request: Request
    outcome: Response | RequestError

    def start_requests(self) -> Iterator[Request]:
        try:
            self.outcome = self.fetch(self.request)
        except RequestError as error:
            self.outcome = error
        yield from ()


class _Advising(Response):
    """Says when a selector that finds nothing was written for the other tree."""

    def css(self, query: str) -> Any:
        return self._advised(lambda page: Response.css(page, query))

    def xpath(self, query: str, **variables: Any) -> Any:
        return self._advised(lambda page: Response.xpath(page, query, **variables))

    def _advised(self, select: Callable[[Response], Any]) -> Any:
        if not (found := select(self)):
            other = copy.copy(self)
            other.html5 = not self.html5
            if count := len(select(other)):
                tree = "the browser's tree" if other.html5 else "parsel's tree"
                way = "Set html5=true" if other.html5 else "Set response.html5 = False"
                click.echo(f"Nothing matches, but {count} would in {tree}. {way}.", err=True)
        return found


def _download(request: Request, settings: dict[str, Any]) -> Response:
    page = _OnePage(request=request, allowed_domains=[host_of(request.url)])
    with tempfile.TemporaryDirectory() as state_dir:
        apart = {"state_dir": state_dir, "redis": None, "incremental": False, "stay_up": False}
        SpiderCore(page, retries=0, overrides=settings | apart).start()
    if isinstance(page.outcome, RequestError):
        raise RequestError(f"Cannot fetch {request!r}: {page.outcome}")
    return page.outcome


@click.command()
@click.argument("url")
@click.option("-s", "--set", "settings", multiple=True, callback=pairs, metavar="NAME=VALUE",
              help="A setting. Repeatable.")  # fmt: skip
@click.option("--replay", metavar="PATH", help="Take pages from this recording.")
@click.option("--render", is_flag=True, help="Render pages in a browser.")
@click.option("-c", "--code", "source", help="Run this code, print its value and exit.")
def shell(
    url: str, settings: dict[str, Any], replay: str | None, render: bool, source: str | None
) -> None:
    """Fetch URL, or read a saved page, and open Python with `response` ready."""
    set_up_logging(quiet=True)
    settings |= {"replay": replay} if replay else {}

    def fetch(target: Request | str) -> Response:
        if isinstance(target, str) and "://" not in target and Path(target).is_file():
            response = saved_response(target)
            response.html5 = Settings.gather({}, settings).html5
        else:
            request = Request(target, render=render) if isinstance(target, str) else target
            response = _download(request, settings)
        response.__class__ = _Advising
        names.update(response=response, request=response.request)
        return response

    names: dict[str, Any] = {"fetch": fetch, "Request": Request, "ItemLoader": ItemLoader}
    fetch(url)
    if source is not None:
        return _evaluate(source, names)
    if sys.stdin.isatty():
        with suppress(ImportError):
            import readline
            import rlcompleter

            readline.set_completer(rlcompleter.Completer(names).complete)
            readline.parse_and_bind("tab: complete")
    code.interact(BANNER.format_map(names), local=names, exitmsg="")


def _evaluate(source: str, names: dict[str, Any]) -> None:
    try:
        try:
            compiled = compile(source, "<code>", "eval")
        except SyntaxError:
            compiled = None
        value = eval(compiled or compile(source, "<code>", "exec"), names)
    except Exception as error:
        raise FetchmanError(short_traceback(error)) from None
    if value is not None or compiled:
        print(value)
