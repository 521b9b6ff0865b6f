"""A real site, crawled by fetchman2 and by Scrapy."""

import subprocess
from pathlib import Path

import pytest
from support.crawling import crawl, read_jsonl
from support.services import Nginx, python_environment

from fetchman2 import BaseProcessor

pytestmark = pytest.mark.slow
SCRAPY_SPIDER = """
import scrapy

class Docs(scrapy.Spider):
    name = "docs"
    allowed_domains = ["127.0.0.1"]

    async def start(self):
        yield scrapy.Request(self.url)

    def parse(self, response):
        is_html = isinstance(response, scrapy.http.HtmlResponse)
        yield {"url": response.url, "title": response.css("title::text").get() if is_html else None}
        for href in set(response.css("a::attr(href)").getall() if is_html else ()):
            if response.urljoin(href).startswith("http://127.0.0.1:"):
                yield response.follow(href.partition("#")[0])
"""


class Docs(BaseProcessor):
    def process(self, response):
        is_html = response.media_type == "text/html"
        yield {"url": response.url, "title": response.css("title::text").get() if is_html else None}
        for href in response.css("a::attr(href)").getall() if is_html else ():
            yield response.follow(href)

    def allows(self, request):
        return request.url.startswith(self.root)


@pytest.fixture(scope="module")
def found_by_scrapy(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scrapy")
    with Nginx(folder, Path("/usr/share/doc/python3-doc/html")) as nginx:
        source = SCRAPY_SPIDER.replace("http://127.0.0.1:", nginx.url)
        (folder / "docs.py").write_text(source)
        scrapy = python_environment("scrapy", ["scrapy==2.20.*"]) / "scrapy"
        command = [
            scrapy,
            "runspider",
            "docs.py",
            "-a",
            f"url={nginx.url}index.html",
            "-o",
            "found.jsonl",
        ]
        subprocess.run(
            [*command, "-s", "TELNETCONSOLE_ENABLED=0"], cwd=folder, check=True, capture_output=True
        )
        yield nginx.url, {item["url"]: item["title"] for item in read_jsonl(folder / "found.jsonl")}


def test_the_python_docs_give_the_same_pages(found_by_scrapy, both_schedulers):
    root, theirs = found_by_scrapy
    ours = crawl(Docs(root=root, start_requests=[root + "index.html"])).collected
    assert len(ours) == len(theirs) > 500
    assert {item["url"]: item["title"] for item in ours} == theirs
