"""Finds Scrapy's spiders in a project or a file, and makes a processor of each."""

import inspect
import re
import sys
from contextlib import chdir
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import scrapy
import scrapy.crawler
from scrapy.settings import Settings
from scrapy.spiderloader import get_spider_loader
from scrapy.utils.project import get_project_settings

from fetchman2.errors import UsageError
from fetchman2.scrapy_compat.processor import ScrapyProcessor
from fetchman2.scrapy_compat.refusals import unsupported
from fetchman2.usercode import load_module, short_traceback

_scripted: dict[type, tuple[Settings, dict[str, Any]]] = {}


class _Script:
    """Stands in for CrawlerProcess while a script is loaded, or Scrapy would do the crawl."""

    def __init__(self, settings: Any = None, install_root_handler: bool = True) -> None:
        self.settings = settings if isinstance(settings, Settings) else Settings(settings)

    def crawl(self, kind: type, **arguments: Any) -> None:
        _scripted[kind] = self.settings, arguments

    def start(self, *_options: Any, **_named: Any) -> None:
        caller = sys._getframe(1)
        rest = Path(caller.f_code.co_filename).read_bytes().splitlines()[caller.f_lineno :]
        if caller.f_code.co_name != "<module>" or any(re.match(rb"\s*[^\s#]", s) for s in rest):
            raise unsupported("code after CrawlerProcess.start()", "Move it into closed().")


@cache
def _settings_in(folder: Path) -> Settings:
    with chdir(folder):
        return get_project_settings()


def spiders_of_project(root: Path) -> dict[type[ScrapyProcessor], Path]:
    try:
        loader = get_spider_loader(_settings_in(root))
    except Exception as error:
        raise UsageError(f"Cannot load the project in {root}:\n{short_traceback(error)}") from None
    kinds: list[Any] = [loader.load(name) for name in loader.list()]
    here = Path.cwd()
    files = [Path(inspect.getfile(kind)) for kind in kinds]
    return {
        processor_for(kind, root): file.relative_to(here) if file.is_relative_to(here) else file
        for kind, file in zip(kinds, files, strict=True)
    }


def load_file(file: Path, root: Path | None) -> ModuleType:
    """`root` has the scrapy.cfg. A file in a package is imported, so that relative imports work."""
    try:
        _settings_in(root or Path.cwd())  # It puts the project on the path.
        if root and (file.parent / "__init__.py").is_file():
            return import_module(".".join(file.resolve().relative_to(root).with_suffix("").parts))
    except Exception as error:
        raise UsageError(f"Cannot load {file}:\n{short_traceback(error)}") from None
    names = vars(scrapy.crawler)
    real = {name: names[name] for name in ("CrawlerProcess", "AsyncCrawlerProcess")}
    names |= dict.fromkeys(real, _Script)
    try:
        return load_module(file)
    finally:
        names |= real


@cache
def processor_for(kind: type[scrapy.Spider], root: Path | None) -> type[ScrapyProcessor]:
    def initialise(self: ScrapyProcessor, /, **arguments: Any) -> None:
        settings, scripted = _scripted.get(kind) or (_settings_in(root or Path.cwd()), {})
        ScrapyProcessor.__init__(self, settings, scripted | arguments)

    facts = {"__init__": initialise, "__module__": kind.__module__, "__doc__": kind.__doc__}
    named = {"spider_class": kind, "spider_id": re.sub(r"[^\w.:+@-]", "_", kind.name)}
    return type(kind.__name__, (ScrapyProcessor,), facts | named)
