"""The page, in Chromium."""

import html
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect
from support.crawling import crawl, fetchman2, read_jsonl, write_spider
from support.services import wait_until
from support.site import Reply, links

pytestmark = pytest.mark.slow

MARKUP = '<img src=x onerror="document.title=1"><b id="intruder">bold</b>'
SPIDER = """
from fetchman2 import BaseProcessor, ItemLoader

class Shop(BaseProcessor):
    spider_id = "shop"

    def start_requests(self):
        yield self.url

    def process(self, response):
        if problem := response.css(".problem::text").get():
            raise ValueError(problem)
        loader = ItemLoader(response=response)
        loader.add_css("title", "title::text")
        loader.add_css("price", ".price::text")
        yield {"url": response.url, "title": loader.load_item()["title"][0]}
        yield from map(response.follow, response.css("a::attr(href)").getall())
"""


def test_a_two_worker_crawl_is_watched_paused_retried_and_resumed(
    site, launch, dashboard, page, both_schedulers
):
    ending = []
    title = f"<title>{html.escape(MARKUP)}</title>"
    site.default = lambda hit: title + ("" if ending else links(f"/{int(hit.path[1:]) + 1}"))
    site.pages["/robots.txt"] = "User-agent: *\nCrawl-delay: 0.1"
    site.pages["/"] = title + links("/1", "/broken", "/gone")
    site.pages["/broken"] = broken = f'<p class="problem">{html.escape(MARKUP)}</p>{MARKUP}'
    site.pages["/gone"] = Reply("", 404)
    address, asked = dashboard(), []
    page.on("request", lambda request: asked.append(request.url))
    page.goto(address)
    expect(page.get_by_text("No spider has run here yet")).to_be_visible()

    spider = write_spider(SPIDER)
    crawler = launch("run", spider, "-a", f"url={site.url}", "--workers", 2, "-o", "items.jsonl")
    expect(page.locator("#workers tbody tr")).to_have_count(2)
    expect(page.locator("#name")).to_have_text("shoprunning with problems")
    expect(page.locator("#hosts tbody tr")).to_contain_text(
        re.compile("127.0.0.1.*0.1 s.*Crawl-delay")
    )
    expect(page.locator("#items")).to_contain_text(MARKUP)
    expect(page.locator("#health tr", has_text=".price::text")).to_contain_text("dead")
    expect(page.locator("#plot-pages figcaption b")).not_to_have_text("0")

    page.get_by_role("button", name="Pause").click()
    expect(page.locator("#name")).to_have_text("shoppaused")
    expect(page.locator("#plot-pages figcaption b")).to_have_text("0")
    expect(page.locator("#tiles")).to_contain_text(", 0 in hand")
    fetched = len(site.paths)
    expect(page.tile("Pages")).to_have_text(f"{fetched - 2:,}")
    expect(page.tile("Failed")).to_have_text("2")

    page.locator("summary", has_text="/broken").click()
    traceback = page.locator("details[open] pre")
    expect(traceback).to_contain_text("raise ValueError(problem)")
    expect(traceback).to_contain_text(f"ValueError: {MARKUP}")
    page.get_by_role("button", name="Saved page").click()
    expect(page.locator("#saved-source")).to_have_text(broken)
    assert page.locator("img, #intruder").count() == 0 and page.title() == "shop · fetchman2"
    page.get_by_role("button", name="Close").click()
    for width in (360, 1280):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.locator("html").evaluate("root => root.scrollWidth") == width

    site.pages["/broken"] = title
    page.get_by_role("button", name=re.compile("^callback")).click()
    page.get_by_role("button", name="Retry callback").click()
    expect(page.get_by_text("Queued 1 request again.")).to_be_visible()
    expect(page.tile("Failed")).to_have_text("1")
    assert len(site.paths) == fetched

    ending.append(True)
    page.get_by_role("button", name="Resume").click()
    expect(page.locator("#name")).to_have_text("shopfinished")
    assert crawler.wait(60) == 0, crawler.log()
    items = read_jsonl("items.jsonl")
    assert site.url + "broken" in {item["url"] for item in items}
    expect(page.tile("Items")).to_have_text(f"{len(items):,}")
    assert all(url.startswith((address.partition("#")[0], "data:")) for url in asked)


def test_another_sites_page_can_neither_read_nor_act(site, launch, dashboard, page):
    site.pages["/"] = "<h1>1</h1>"
    launch("run", write_spider(), "-a", f"url={site.url}", "-s", "stay_up=true")
    wait_until(lambda: site.paths)
    page.goto(printed := dashboard())  # So that this browser knows the token.
    expect(page.locator("#name")).to_have_text("treerunning")
    address = printed.partition("#")[0]
    site.pages["/other"] = f'<iframe src="{address}"></iframe>'
    page.goto(site.url + "other")
    outcomes = page.evaluate(
        """([address, headers]) => Promise.all([
            fetch(address + "metrics"),
            fetch(address + "api/spiders", {headers}),
            fetch(address + "api/pause?spider=tree", {method: "POST", mode: "no-cors"}),
            fetch(address + "api/pause?spider=tree", {method: "POST", headers}),
        ].map(asked => asked.then(answer => answer.text(), () => "")))""",
        [address, {"Authorization": "Bearer unknown"}],
    )
    assert outcomes == [""] * 4
    assert page.frames[1].locator(".brand").count() == 0
    assert "is running" in fetchman2("status", "tree").stdout


def test_the_token_comes_from_the_printed_address_or_the_form(site, dashboard, page):
    crawl(site.tree(3))
    page.goto(dashboard())
    expect(page.tile("Pages")).to_have_text("3")
    assert page.url.endswith("/#spider=follow")

    Path("token").write_text("a-token-of-some-length\r\n", "utf-8-sig")
    page.goto(dashboard("--token-file", "token"))
    page.get_by_label("Token").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That is not the token, or no longer is.")
    expect(page.locator("#spider")).to_be_hidden()
    page.get_by_label("Token").fill("a-token-of-some-length")
    page.keyboard.press("Enter")
    expect(page.tile("Pages")).to_have_text("3")
