"""What cannot give Scrapy's items is refused by name."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.site import links

pytestmark = pytest.mark.slow
SPIDER = """
import asyncio, scrapy
from scrapy import signals
from scrapy.downloadermiddlewares.cookies import CookiesMiddleware
from twisted.internet.defer import Deferred

class OwnCookies(CookiesMiddleware): pass

class Rewriting:
    def process_request(self, request): request._set_url(request.url + "?x")

class Sleeping:
    async def process_item(self, item): await asyncio.sleep(0.01)

class Base(scrapy.Spider):
    start_urls = ["{url}"]
    rows = []
    def parse(self, response): pass
    def add(self, response, rows):
        rows.append(1)
        yield {{"rows": len(rows)}}
    def adding(self, path, rows):
        return scrapy.Request("{url}" + path, self.add, cb_kwargs={{"rows": rows}})

class Case(Base):
    name = "case{number}"
    {body}
"""
# One process for all, since start-up is the cost.
RUN_EACH = """
import contextlib, io, json, sys
from fetchman2.cli.main import main
results = []
for file in sys.argv[1:]:
    with contextlib.redirect_stderr(io.StringIO()) as log:
        try:
            main(["run", file, "-o", file + ".jsonl"])
        except SystemExit as end:
            results.append([end.code, log.getvalue()])
print(json.dumps(results))
"""


def setting(name, value):
    return f"custom_settings = {{{name!r}: {value}}}"


def parsing(code):
    return f"def parse(self, response): {code}"


BEFORE_ANY_PAGE = {
    "https in DOWNLOAD_HANDLERS": setting("DOWNLOAD_HANDLERS", {"https": "browser.Handler"}),
    "own.Extension in EXTENSIONS": setting("EXTENSIONS", {"own.Extension": 1}),
    "own.Addon in ADDONS": setting("ADDONS", {"own.Addon": 1}),
    "setting SCHEDULER": setting("SCHEDULER", "'scrapy_redis.scheduler.Scheduler'"),
    "setting DUPEFILTER_CLASS": setting("DUPEFILTER_CLASS", "'scrapy.dupefilters.BaseDupeFilter'"),
    "setting CLOSESPIDER_TIMEOUT": setting("CLOSESPIDER_TIMEOUT", 5),
    "setting HTTPCACHE_ENABLED": setting("HTTPCACHE_ENABLED", True),
    "format xml": setting("FEEDS", {"a.xml": {"format": "xml"}}),
    "option item_filter": setting("FEEDS", {"a.csv": {"format": "csv", "item_filter": "a.B"}}),
    "encoding cp1252": setting("FEEDS", {"a.csv": {"format": "csv", "encoding": "cp1252"}}),
    "FilesPipeline": setting("ITEM_PIPELINES", {"scrapy.pipelines.files.FilesPipeline": 1}),
    "OwnCookies": setting("DOWNLOADER_MIDDLEWARES", "{OwnCookies: 700}"),
    "signal bytes_received": (
        "from_crawler = lambda crawler: crawler.signals.connect(id, signals.bytes_received)"
    ),
    "changed in place": setting("DOWNLOADER_MIDDLEWARES", "{Rewriting: 1}"),
    "start_requests": "def start_requests(self): yield scrapy.Request(self.start_urls[0])",
    "an item that start() yields": "async def start(self): yield {}",
    "download handler for file:": "start_urls = ['file:///absent']",
    "code after CrawlerProcess.start()": (
        "\nfrom scrapy.crawler import CrawlerProcess\nCrawlerProcess().start()\nprint()"
    ),
}
IN_A_CALLBACK = [
    ("meta key bindaddress", parsing("yield response.follow('/a', meta={'bindaddress': 'x'})")),
    ("an await", "async " + parsing("await asyncio.sleep(0.01)")),
    ("an await", "async " + parsing("yield {'a': await scrapy.Request(response.url)}")),
    ("an await", parsing("return Deferred()")),
    ("an await", setting("ITEM_PIPELINES", "{Sleeping: 1}") + "\n    " + parsing("yield {'a': 1}")),
    ("Selector", parsing("yield response.follow('/a', meta={'a': response.selector})")),
    ("<lambda>", parsing("yield response.follow('/a', lambda response: None)")),
    ("crawler.engine.pause", parsing("self.crawler.engine.pause()")),
    ("shares", parsing("rows = []; yield self.adding('a', rows); yield self.adding('b', rows)")),
    ("shares", parsing("yield self.adding('a', self.rows)")),
    # Last, since the reactor then stays in the process.
    ("twisted.internet.reactor", parsing("from twisted.internet import reactor")),
]


def test_each_is_refused_by_name(make_site):
    early, late = make_site(), make_site()
    late.default = links()
    cases = [(*case, early) for case in BEFORE_ANY_PAGE.items()]
    cases += [(*case, late) for case in IN_A_CALLBACK]
    files = [f"case{number}.py" for number in range(len(cases))]
    for number, (_, body, site) in enumerate(cases):
        Path(files[number]).write_text(SPIDER.format(url=site.url, number=number, body=body))

    done = subprocess.run([sys.executable, "-c", RUN_EACH, *files], capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    for (name, _, _), (status, log) in zip(cases, json.loads(done.stdout), strict=True):
        assert status == 2, (name, log)
        assert name in log.partition("Not supported in a Scrapy spider: ")[2], (name, log)
    assert not early.hits
    assert not any(file.read_text() for file in Path().glob("*.jsonl"))
