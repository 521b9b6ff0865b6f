"""Ways to crawl in a test: in this process, or through the real command."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

from fetchman2 import BaseProcessor, ItemPipeline, SpiderCore

COMMAND = [sys.executable, "-m", "fetchman2"]

TREE_SPIDER = """
from fetchman2 import BaseProcessor, Request

class Tree(BaseProcessor):
    spider_id = "tree"
    settings = {"retry_delay": 0.05}

    def start_requests(self):
        yield Request(self.url)

    def process(self, response):
        yield {"n": int(response.css("h1::text").get())}
        for href in response.css("a::attr(href)").getall():
            yield response.follow(href)
"""


class Collect(ItemPipeline):
    def __init__(self):
        self.items = []

    def process_item(self, item):
        self.items.append(item)


class Follow(BaseProcessor):
    """Follows every link, and yields each page's path and heading."""

    spider_id = "follow"

    def process(self, response):
        yield {"path": "/" + response.url.split("/", 3)[3], "h1": response.css("h1::text").get()}
        for href in response.css("a::attr(href)").getall():
            yield response.follow(href)


def crawl(processor, **options):
    """Returns the result, with the items as `.collected`. A URL or Request is crawled by Follow."""
    if not isinstance(processor, BaseProcessor):
        processor = Follow(start_requests=processor)
    collect = Collect()
    result = SpiderCore(processor, **{"retry_delay": 0.01, **options}).set_pipeline(collect).start()
    result.collected = collect.items
    return result


def fetchman2(*arguments, expect=0, **options):
    """Run the command to its end, and check its exit status."""
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=170, **options)
    assert expect is None or done.returncode == expect, done.stdout[-2000:] + done.stderr[-4000:]
    return done


def write_spider(source=TREE_SPIDER, name="spider.py"):
    Path(name).write_text(textwrap.dedent(source))
    return name


def read_jsonl(path):
    with open(path, encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
