import time
import zlib
from email.utils import formatdate
from pathlib import Path

import pytest
from support.crawling import Follow, crawl, fetchman2, read_jsonl, write_spider
from support.services import wait_until
from support.site import Reply, links, redirect

from fetchman2 import (
    BaseProcessor,
    Request,
    SpiderCore,
    Store,
    StoreError,
    Written,
)


def tagged(body):
    tag = f'"{zlib.crc32(body.encode())}"'
    return lambda hit: (
        Reply("", 304) if hit.headers["If-None-Match"] == tag else Reply(body, 200, {"ETag": tag})
    )


def again(site, processor=None, **options):
    """One more incremental run. `.paths` are the pages that yielded items."""
    site.hits.clear()
    result = crawl(processor or [site.url], incremental=True, **options)
    result.paths = sorted(item["path"] for item in result.collected)
    return result


@pytest.fixture(params=[tagged, str], ids=["etag", "digest"])
def page(request):
    return request.param


def test_an_unchanged_listing_still_leads_to_its_changed_children(site, page, both_schedulers):
    site.pages |= {"/": page(links("/list")), "/list": page(links("/a", "/b", "/", "mailto:x"))}
    site.pages |= {"/a": page("a"), "/b": page("b")}
    assert again(site).paths == ["/", "/a", "/b", "/list"]
    assert again(site).paths == []

    site.pages |= {"/b": page(links("/c")), "/c": page("c")}
    result = again(site)

    assert result.paths == ["/b", "/c"]
    assert result.under("incremental/") == {"new": 1, "changed": 1, "unchanged": 3}
    assert sorted(site.paths) == ["/", "/a", "/b", "/c", "/list"]
    assert ("If-None-Match" in site.hits_of("/a")[0].headers) == (page is tagged)


def test_a_date_is_a_condition_only_once_its_second_is_over(site):
    old, fresh = formatdate(1e9, usegmt=True), formatdate(time.time() + 60, usegmt=True)
    site.pages["/"] = Reply(links("/fresh"), headers={"Last-Modified": old})
    site.pages["/fresh"] = Reply("x", headers={"Last-Modified": fresh, "ETag": '"1"'})
    again(site), again(site)
    assert site.hits_of("/")[0].headers["If-Modified-Since"] == old
    assert not any(name.startswith("If-") for name in site.hits_of("/fresh")[0].headers)


def test_only_the_server_says_that_a_page_is_gone_and_it_is_said_once(site, both_schedulers):
    paths = ["/linked", "/delisted", "/unlinked", "/broken", "/moved"]
    site.pages |= {"/": links(*paths), **dict.fromkeys(paths, "page")}
    again(site)
    site.pages |= {"/": links("/linked", "/never"), "/linked": Reply("", 410), "/unlinked": "new"}
    site.pages |= {"/broken": Reply("", 500), "/moved": redirect("/")}
    del site.pages["/delisted"]

    result = again(site)

    assert [note for note in result.notes if "Gone" in note] == [
        f"Gone: {site.url}delisted", f"Gone: {site.url}linked",
    ]  # fmt: skip
    assert (result.paths, result.exit_code) == (["/"], 0)
    assert result.under("failed/") == {"http_404": 1, "http_410": 1}
    assert not again(site)["incremental/gone"]
    site.pages |= {"/": links(*paths[:3]), "/delisted": "page"}
    assert again(site).paths == ["/", "/delisted", "/unlinked"]


def test_an_unlinked_page_is_asked_for_ever_less_often(site):
    site.pages |= {"/": links("/old"), "/old": "page"}
    again(site)
    site.pages["/"] = "empty"
    assert [bool(again(site) and site.hits_of("/old")) for _ in range(5)] == [1, 1, 0, 1, 0]


def test_page_gone_can_yield_a_tombstone(site):
    class Tombstones(Follow):
        required_fields = ["path"]

        def page_gone(self, request, error):
            yield {"path": "gone", "url": request.url}

    site.pages |= {"/": links("/a", "/b"), "/a": "a", "/b": "b"}
    again(site, Tombstones(start_requests=[site.url]))
    site.pages = {"/": links("/a")}
    result = again(site, Tombstones(start_requests=[site.url]))
    assert sorted(i["url"] for i in result.collected if "url" in i) == [site.url + p for p in "ab"]
    assert result.exit_code == 0


def test_a_failing_listing_or_a_limit_makes_nothing_gone_and_hides_no_change(site):
    site.pages |= {"/": links("/a"), "/a": "a"}
    again(site)
    site.pages |= {"/": Reply("", 500), "/a": "changed"}
    assert again(site).under("incremental/") == {}
    site.pages["/"] = links("/a")
    assert again(site, max_pages=1, concurrency=1)["incremental/gone"] == 0


def test_a_page_whose_callback_failed_is_tried_again(site, page):
    class Fragile(Follow):
        def process(self, response):
            yield {"path": "/", "ratio": 1 / self.divisor}

    site.pages["/"] = page("first")
    again(site, Fragile(start_requests=[site.url], divisor=1))
    site.pages["/"] = page("second")
    assert again(site, Fragile(start_requests=[site.url], divisor=0)).exit_code == 1
    assert again(site, Fragile(start_requests=[site.url], divisor=1)).paths == ["/"]


class Picky(Store):
    name = "picky"

    def __init__(self, mood):
        self.mood, self.paths = mood, []

    def write(self, records, checkpoint):
        if self.mood == "broken":
            raise StoreError("out of order")
        refused = [(record, "no") for record in records if record.item["path"] == self.mood]
        self.paths += [record.item["path"] for record in records]
        return Written(rejected=refused)


def test_items_that_never_reached_their_store_come_again(site, page, both_schedulers):
    def core(store):
        return SpiderCore(Follow(start_requests=[site.url]), output=store, incremental=True)

    site.pages |= {"/": page(links("/a")), "/a": page("a")}
    core(Picky("")).start()
    site.pages["/a"] = page("changed")
    with pytest.raises(StoreError):
        core(Picky("broken")).start()

    for mood, paths in (("/a", ["/a"]), ("", ["/a"]), ("", [])):
        core(store := Picky(mood)).restart()
        assert store.paths == paths


def test_a_run_that_trips_the_gate_is_not_built_upon(site):
    site.pages["/"] = "no heading"
    gated = Follow(start_requests=[site.url], required_fields=["h1"])
    assert [again(site, gated).exit_code for _ in range(2)] == [1, 1]
    site.pages["/"] = "<h1>back</h1>"
    assert [again(site, gated).exit_code for _ in range(2)] == [0, 0]


def test_meta_from_a_changed_listing_reaches_an_unchanged_page(site, page):
    class Priced(BaseProcessor):
        def process(self, response):
            for path, price in response.json().items():
                yield response.follow(path, self.book, meta={"path": path, "price": price})

        def book(self, response):
            yield response.meta

    site.pages |= {"/": page('{"/a": 1, "/b": 2}'), "/a": page("a"), "/b": page("b")}
    again(site, priced := Priced(start_requests=[site.url]))
    site.pages["/"] = page('{"/a": 1, "/b": 3}')
    assert again(site, priced).collected == [{"path": "/b", "price": 3}]
    site.pages["/a"] = page("changed")
    assert again(site, priced).collected == [{"path": "/a", "price": 1}]


def test_a_callback_that_fetches_more_always_runs(site, page):
    class Fetching(BaseProcessor):
        def process(self, response):
            yield {"path": self.fetch(response.follow("/price")).text}

    site.pages["/"] = page("same")
    for price in "12":
        site.pages["/price"] = page(price)
        assert again(site, Fetching(start_requests=[site.url])).paths == [price]


def test_links_with_credentials_are_made_afresh_and_never_probed(site):
    class Private(Follow):
        def process(self, response):
            yield {"path": response.url.removeprefix(site.origin)}
            for href in response.css("a::attr(href)").getall():
                yield response.follow(href, headers={"Authorization": self.token})

    site.pages |= {"/": tagged(links("/a")), "/a": "a"}
    again(site, Private(start_requests=[site.url], token="old"))
    assert again(site, Private(start_requests=[site.url], token="new")).paths == []
    assert site.hits_of("/a")[0].headers["Authorization"] == "new"
    site.pages["/"] = "empty"
    again(site, Private(start_requests=[site.url], token="new"))
    assert site.paths == ["/"]


def test_lastmod_saves_the_fetch_unless_it_is_today_or_opted_out(site):
    def run(lastmod):
        metas = {
            "a": {"lastmod": lastmod},
            "today": {"lastmod": time.strftime("%Y-%m-%d")},
            "always": {"lastmod": lastmod, "incremental": False},
        }
        return again(site, [Request(site.url + path, meta=meta) for path, meta in metas.items()])

    site.default = "page"
    run("2020-01-01")
    assert (run("2020-01-01").paths, sorted(site.paths)) == (["/always"], ["/always", "/today"])
    site.pages["/a"] = "changed"
    assert run("2020-01-02").paths == ["/a", "/always"]


def test_significant_content_ignores_a_clock_but_new_links_are_followed(site):
    class Headings(Follow):
        def significant_content(self, response):
            return response.css("h1::text").getall()

    site.pages |= {"/": "<h1>same</h1> 10:00", "/a": "a"}
    again(site, Headings(start_requests=[site.url]))
    site.pages["/"] = "<h1>same</h1> 10:05" + links("/a")
    assert again(site, Headings(start_requests=[site.url])).paths == ["/a"]


def test_posts_are_told_apart_and_redirects_are_followed(site):
    answers = {b"n=1": "one", b"n=2": "two"}
    site.pages |= {
        "/list": lambda hit: answers[hit.body],
        "/old": redirect("/a"),
        "/a": tagged("a"),
    }
    start = [*(Request(site.url + "list", data={"n": n}) for n in (1, 2)), site.url + "old"]
    again(site, start)
    answers[b"n=2"] = "<h1>changed</h1>"
    assert again(site, start).collected == [{"path": "/list", "h1": "changed"}]


SPIDER = """
from fetchman2 import BaseProcessor
from fields import heading

class Tree(BaseProcessor):
    def start_requests(self):
        yield self.url

    def process(self, response):
        yield {"n": heading(response)}
        yield from map(response.follow, response.css("a::attr(href)").getall())
"""
FIELDS = "HEADING = 'h1::text'\ndef heading(response): return response.css(HEADING).get()\n"


@pytest.mark.slow
def test_changed_code_makes_every_page_changed_but_a_comment_does_not(site):
    def run(fields):
        Path("fields.py").write_text(fields)
        return fetchman2("run", write_spider(SPIDER), "-a", f"url={site.tree(3)}", "--incremental")

    assert len(run(FIELDS).stdout.splitlines()) == 3
    assert not run(FIELDS + "# A comment.\n").stdout
    done = run(FIELDS.replace("h1::text", "h1"))
    assert len(done.stdout.splitlines()) == 3
    assert "3 count as changed because the processor's code" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("then", [[], ["--restart"]], ids=["resumed", "restarted"])
def test_after_a_kill_every_changed_page_still_comes_out(site, launch, both_schedulers, then):
    Path("fields.py").write_text(FIELDS)
    start = site.tree(200, delay=0.02)
    command = ["run", write_spider(SPIDER), "-a", f"url={start}", "--incremental", "-o", "o.jsonl"]
    fetchman2(*command, "--workers", 2)
    changed = range(0, 200, 3)
    for n in changed:
        site.pages[f"/{n}"].body += "changed"
    site.hits.clear()
    process = launch(*command, "-s", "concurrency=2")
    wait_until(lambda: len(site.hits) > 60)
    process.kill()
    process.wait()

    fetchman2(*command, *then, "--workers", 2)

    assert sorted(int(item["n"]) for item in read_jsonl("o.jsonl")) == list(changed)
    assert "0 changed, 200 unchanged" in fetchman2(*command).stderr


def test_a_saved_file_is_compared_whole_and_fetched_again_if_it_is_missing(site):
    start = [Request(site.url + "big", save_to="big.bin")]
    site.pages["/big"] = b"x" * 500_000 + b"1"
    assert [again(site, start).paths for _ in range(2)] == [["/big"], []]
    site.pages["/big"] = b"x" * 500_000 + b"2"
    assert again(site, start).paths == ["/big"]
    Path("big.bin").unlink()
    again(site, start)
    assert Path("big.bin").read_bytes() == site.pages["/big"]
    site.pages.clear()
    assert again(site, [site.url])["incremental/gone"] == 1


def test_fill_rates_cover_unchanged_pages_so_one_odd_page_does_not_trip_the_gate(site, page):
    gated = Follow(start_requests=[site.url], min_fill_rates={"h1": 0.6})
    site.pages |= {"/": page("<h1>x</h1>" + links("/a", "/b")), "/a": page("<h1>a</h1>")}
    again(site, gated)
    site.pages["/b"] = page("no heading")
    result = again(site, gated)
    assert (result.paths, result.exit_code) == (["/b"], 0)
    assert (result["fields/process/h1"], result["fields/process"]) == (2, 3)


def test_a_polled_page_yields_only_when_it_has_changed(site):
    class Polling(BaseProcessor):
        def process(self, response):
            yield {"path": response.text}
            if response.text != "done":
                yield Request(response.url, duplicate_remove=False)

    site.pages["/"] = ["wait", "wait", "wait", "done"]
    assert again(site, Polling(start_requests=[site.url])).paths == ["done", "wait"]


@pytest.mark.slow
def test_a_url_that_has_expired_is_fetched_again_but_yields_nothing_unchanged(site):
    site.pages |= {"/": links("/slow"), "/slow": [Reply(links("/"), delay=2.2), "end"]}
    result = again(site, revisit_after=1)
    assert site.paths[:3] == ["/", "/slow", "/"]
    assert result.paths.count("/") == 1
