"""`-v`, and a debugger in a callback."""

import logging
import subprocess
import time

import pytest
from support.crawling import COMMAND, TREE_SPIDER, Follow, crawl, fetchman2, write_spider
from support.site import Reply, links, redirect

from fetchman2 import DropItem, ItemPipeline


class NoHome(ItemPipeline):
    def process_item(self, item):
        if item["path"] == "/":
            raise DropItem("it is the home page")


def test_each_fetch_redirect_retry_refusal_and_drop_is_logged_with_its_reason(site, caplog):
    site.pages |= {
        "/robots.txt": "User-agent: *\nDisallow: /private",
        "/": links(
            "/old", "/shaky?token=hush", "/private", "/gone", "/", "//a.example/", "mailto:a"
        ),
        "/old": redirect("/new", 301),
        "/new": "new",
        "/shaky?token=hush": [Reply("", 500), "fine"],
    }
    processor = Follow(start_requests=site.url, allowed_domains=site.host, pipelines=[NoHome()])
    quiet = crawl(processor)
    assert caplog.messages == []
    site.hits.clear()
    with caplog.at_level(logging.DEBUG, "fetchman2"):
        assert crawl(processor) == quiet
    said = caplog.text.replace(site.origin, "")
    for line in (
        "Fetched <GET /robots.txt>: 200",
        "Fetched <GET /new>: 200, 3 bytes",
        "Handled <GET /new>: process gave 1 item and 0 requests",
        "Redirected <GET /old>: 301 to /new",
        "Retrying <GET /shaky?token=***> in 0.0 s (1 of 3): HTTP 500",
        "Skipped <GET /private>: robots.txt disallows it",
        "Failed <GET /gone>: HTTP 404",
        "Dropped <GET />: a duplicate",
        "Dropped <GET http://a.example/>: outside allowed_domains",
        "Dropped <GET mailto:a>: no http(s) link",
        "Dropped the item {'path': '/', 'h1': None}: it is the home page",
    ):
        assert said.count(line) == 1, line
    assert "hush" not in said


@pytest.mark.slow
def test_the_command_shows_info_by_default_and_the_rest_with_v(site):
    logs = "        self.logger.info('Told'), self.logger.debug('Detail')\n"
    logs += "    def __init__(self, url): self.url = url; self.logger.debug('Made')\n"
    run = ["run", write_spider(TREE_SPIDER + logs), "-a", f"url={site.tree(1)}"]
    for option, expected in (([], ["Told"]), (["-q"], []), (["-v"], ["Told", "Detail", "Fetched"])):
        said = fetchman2(*run, *option).stderr
        assert [word for word in ("Told", "Detail", "Fetched") if word in said] == expected


@pytest.mark.slow
def test_callback_timeout_leaves_a_debugger_alone(site):
    stops = (
        "        breakpoint()\n        import time; time.sleep(0.6)\n        yield {'n': 'on'}\n"
    )
    run = ["run", write_spider(TREE_SPIDER + stops), "-a", f"url={site.tree(1)}"]
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([*COMMAND, *run, "-s", "callback_timeout=1"], **pipes) as process:
        assert any(line.startswith(b"->") for line in process.stdout)
        time.sleep(2.5)  # At the prompt.
        output, _ = process.communicate(b"continue\n", timeout=60)
    assert (process.returncode, b'{"n":"on"}' in output) == (0, True)
