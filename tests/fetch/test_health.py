"""A sick host is waited for, and loses no page. Bad pages on a healthy one fail alone."""

import os
import random
from pathlib import Path

import gevent
import pytest
from support.crawling import crawl
from support.site import Reply, links, redirect
from support.troubles import (
    BAD_PAGES,
    TROUBLES,
    Hooked,
    Products,
    Retrying,
    Shop,
    Unguarded,
    numbers,
)

from fetchman2 import BaseProcessor, FilesPipeline, Request
from fetchman2.cli.control import scheduler_at
from fetchman2.fleet.control import Fleet

# The defaults, 50 times faster: 12 seconds become 0.24.
QUICK = {"retry_delay": 0.02, "max_defer": 12}
OUTAGE = 0.24


def fleet(spider_id="shop"):
    return Fleet(scheduler_at(None, None), spider_id)


def failures(spider_id="shop"):
    with fleet(spider_id) as control:
        return [failure._asdict() for _, failure in control.failures()]


def command(name, spider_id="shop"):
    with fleet(spider_id) as control:
        getattr(control, name)()


@pytest.mark.parametrize("trouble", TROUBLES)
def test_an_outage_loses_no_page_and_spends_no_retry(site, trouble):
    shop = Shop(site, 120)
    shop.spells = [(30, trouble, OUTAGE)]
    kind = Products if trouble == "captcha" else Unguarded
    result = crawl(kind(start_requests=site.url), retries=0, **QUICK)
    assert (numbers(result.collected), result["failed"], result.exit_code) == (shop.good, 0, 0)
    assert 0 < shop.troubled <= 60
    assert sum(result.outcomes().values()) == 121


@pytest.mark.parametrize("trouble", ["502", "403", "captcha", "maintenance", "home"])
def test_an_outage_that_meets_only_the_next_page_does_not_end_the_crawl(site, trouble):
    shop = Shop(site, 14, chain=True)
    shop.spells = [(9, trouble, 1)]
    kind = Products if trouble == "captcha" else Unguarded
    result = crawl(kind(start_requests=site.url), **QUICK)
    assert (numbers(result.collected), result.exit_code) == (shop.good, 0)
    assert "127.0.0.1 was sick" in result.summary()


@pytest.mark.parametrize("trouble", ["502", "403", "captcha", "maintenance"])
def test_an_outage_before_any_page_has_worked_is_waited_for(site, trouble):
    shop = Shop(site, 100)
    shop.spells = [(0, trouble, OUTAGE)]
    pages = [Request(f"{site.url}p/{n}", callback="page") for n in range(100)]
    result = crawl(Products(start_requests=pages), **QUICK)
    assert (numbers(result.collected), result.exit_code) == (shop.good, 0)
    assert shop.troubled <= 60


@pytest.mark.parametrize("notice", ["/closed", "/loop", "http://localhost:1/"])
def test_a_redirect_to_a_notice_that_cannot_be_fetched_is_an_outage_too(site, notice, monkeypatch):
    class Anywhere(Unguarded):
        allowed_domains = []

    monkeypatch.setitem(TROUBLES, "notice", redirect(notice))
    shop = Shop(site, 120)
    shop.spells = [(30, "notice", OUTAGE)]
    site.pages |= {"/robots.txt": "User-agent: *\nDisallow: /closed", "/loop": redirect("/loop")}
    result = crawl(Anywhere(start_requests=site.url), **QUICK)
    assert (numbers(result.collected), result["failed"], result.exit_code) == (shop.good, 0, 0)
    assert shop.troubled + site.paths.count("/loop") <= 60


@pytest.mark.parametrize("pages", [2, 3])
@pytest.mark.parametrize(("trouble", "at_once"), [("403", 1), ("403", 8), ("maintenance", 1)])
def test_a_spell_that_meets_few_pages_of_a_sound_site_loses_none(site, trouble, pages, at_once):
    shop = Shop(site, 30)
    met = {f"/p/{n}" for n in range(15, 15 + pages)}

    def once(hit):
        del site.pages[hit.path]
        return TROUBLES[trouble](hit) if trouble == "maintenance" else TROUBLES[trouble]

    site.pages |= dict.fromkeys(met, once)
    result = crawl(Unguarded(start_requests=site.url), host_concurrency=at_once, **QUICK)
    assert (numbers(result.collected), result["failed"]) == (shop.good, 0)


def test_a_page_that_leaves_late_on_a_turn_from_before_the_spell_goes_again(site):
    shop = Shop(site, 30)
    shop.spells = [(15, "403", 1000)]

    class Late(Unguarded):
        def before_request(self, request):
            while request.url.endswith("/p/12") and shop.troubled < 12:
                gevent.sleep(0.001)

        def after_response(self, response):
            if shop.troubled >= 16:
                shop.recover()

    result = crawl(Late(start_requests=site.url), **QUICK)
    assert (numbers(result.collected), result["failed"]) == (shop.good, 0)


@pytest.mark.parametrize("bans", [1, 2])
def test_a_ban_that_is_soon_back_is_a_rate_limit_and_a_single_one_is_not(
    site, bans, both_schedulers
):
    shop = Shop(site, 40, dict.fromkeys([2, 35], Reply("", 403)))
    shop.spells = [(served, "403", 1000) for served in (10, 16)[:bans]]
    worked = set()

    class Pardoned(Unguarded):
        def after_response(self, response):
            if response.ok:
                worked.add(response.url)
            elif response.url in worked:
                shop.end_spell()

    settings = {"host_concurrency": 1, "retries": 1, "retry_delay": 0.2}
    result = crawl(Pardoned(start_requests=site.url), **settings)
    assert (numbers(result.collected), result.exit_code) == (shop.good, bans - 1)
    assert (result["failed"], result["failed/retries"]) == (2, bans - 1)
    assert ("limits the rate" in result.summary()) == (bans == 2)
    command("retry")
    result = crawl(Pardoned(start_requests=site.url), **settings)
    assert (result["failed/http_403"], result.exit_code) == (2, 0)


@pytest.mark.parametrize("kind", [Retrying, Hooked])
def test_a_retry_from_the_users_code_counts_and_a_probe_leaves_no_trace(site, kind):
    shop = Shop(site, 80)
    shop.spells = [(30, "captcha", OUTAGE)]
    result = crawl(kind(start_requests=site.url), retries=0, **QUICK)
    assert (numbers(result.collected), result.exit_code) == (shop.good, 0)
    assert result["looked"] == (80 if kind is Retrying else 0)


@pytest.mark.parametrize("trouble", ["403", "maintenance"])
def test_a_host_that_stays_sick_is_given_up_and_retry_brings_every_page(
    site, trouble, both_schedulers
):
    shop = Shop(site, 60)
    shop.spells = [(20, trouble, 1000)]
    first = crawl(Unguarded(start_requests=site.url), retry_delay=0.02, max_defer=0.3)
    assert first.exit_code == 1 and "127.0.0.1 was given up" in first.summary()
    assert {failure["url"] for failure in failures()} == {
        f"{site.url}p/{n}" for n in shop.good if n not in numbers(first.collected)
    }
    shop.recover()
    command("retry")
    second = crawl(Unguarded(start_requests=site.url))
    assert (numbers(first.collected + second.collected), second.exit_code) == (shop.good, 0)
    assert "given up" not in second.summary()


@pytest.mark.parametrize("order", ["mixed", "first", "last"])
@pytest.mark.parametrize("kinds", [BAD_PAGES, *((page,) for page in BAD_PAGES[::2])], ids=len)
def test_a_third_of_bad_links_cost_few_more_requests_and_pause_nothing(site, kinds, order):
    draw = random.Random(1)
    places = {"mixed": draw.sample(range(450), 150), "first": range(150), "last": range(300, 450)}
    shop = Shop(site, 450, {n: draw.choice(kinds) for n in places[order]})
    result = crawl(Products(start_requests=site.url))
    assert (numbers(result.collected), result.exit_code, result["sick_spells"]) == (shop.good, 0, 0)
    assert len(site.paths) <= 1.05 * 451


@pytest.mark.parametrize(
    ("count", "answer"),
    [
        (1, Reply("", 503, {"Retry-After": "3600"})),
        (1, Reply("", 429, {"Retry-After": "Fri, 31 Dec 99999 23:59:59 GMT"})),
        (40, Reply("", 503)),
        (40, Reply("", 500)),
        (40, Reply("<p>Sold out</p>")),
    ],
)
def test_broken_pages_fail_alone(site, count, answer):
    shop = Shop(site, 200, dict.fromkeys(range(20, 20 + count), answer))
    result = crawl(Products(start_requests=site.url), **QUICK)
    assert (numbers(result.collected), result["failed/retries"]) == (shop.good, count)
    assert (result["sick_spells"], result.exit_code) == (0, 1)


def test_a_gate_that_sends_every_page_back_is_no_outage(site):
    def page(hit):
        if len(site.paths) > 20 and "pass=1" not in (hit.headers["Cookie"] or ""):
            return redirect(f"/gate?to={hit.path}")
        return "<h1>page</h1>"

    site.pages["/"], site.default = links(*range(60)), page
    for n in range(60):
        site.pages[f"/gate?to=/{n}"] = redirect(f"/{n}", Set_Cookie="pass=1")
    result = crawl(site.url, **QUICK)
    assert len({item["path"] for item in result.collected}) == len(result.collected) == 61
    assert result["sick_spells"] == 0


def test_a_page_lost_behind_a_redirect_is_listed_and_retried_under_its_own_url(site):
    site.pages |= {"/": links("a", "b"), "/a": redirect("/x"), "/b": redirect("/y")}
    site.pages |= {"/x": Reply("", 500), "/y": Reply("", 500)}
    assert crawl(site.url, retries=1).exit_code == 1
    assert {failure["url"] for failure in failures("follow")} == {site.url + "a", site.url + "b"}
    site.pages |= {"/a": "<h1>a</h1>", "/y": "<h1>y</h1>"}
    command("retry", "follow")
    result = crawl(site.url)
    assert (sorted(item["h1"] for item in result.collected), result.exit_code) == (["a", "y"], 0)
    assert result.outcomes() == {"done": 3, "redirected": 1}


def test_a_resumed_run_knows_what_worked_before(site):
    shop = Shop(site, 80)
    crawl(Unguarded(start_requests=site.url), hooks=[stop := StopAfter(30)])
    shop.spells = [(0, "403", 1000)]
    site.pages["/"] = "The home page is cached."
    result = crawl(Unguarded(start_requests=site.url), retry_delay=0.02, max_defer=0.2)
    assert stop.left <= 0
    assert (result["failed/http_403"], result.exit_code) == (0, 1)
    assert result["failed/host_down"] > 0


class StopAfter:
    def __init__(self, pages):
        self.left = pages

    def after_task(self, attempt):
        self.left -= 1
        if self.left == 0:
            command("stop")


class Gallery(BaseProcessor):
    spider_id = "shop"
    allowed_domains = ["127.0.0.1", "127.0.0.2"]

    def __init__(self, site, files, pages):
        site.default, self.files = "page", files.url
        self.pipelines = [FilesPipeline("files")]
        self.start_requests = [f"{site.url}{n}" for n in range(pages)]

    def process(self, response):
        yield {"file_urls": [f"{self.files}p/{response.url.rpartition('/')[2]}"]}


@pytest.mark.parametrize("trouble", ["502", "403", "maintenance"])
def test_files_wait_for_their_sick_host(make_site, trouble):
    site, files = make_site(), make_site("127.0.0.2")
    Shop(files, 60).spells = [(10, trouble, OUTAGE)]
    result = crawl(Gallery(site, files, 60), **QUICK)
    assert (len(result.collected), result["files/failed"], result.exit_code) == (60, 0, 0)
    assert sorted(path.read_text() for path in Path("files").iterdir()) == sorted(
        f"<h1>{n}</h1>" for n in range(60)
    )


def test_a_lost_file_is_listed_and_retry_fetches_just_that(make_site, both_schedulers):
    site, files = make_site(), make_site("127.0.0.2")
    shop = Shop(files, 5, {1: Reply("", 500), 2: Reply("", 404)})
    result = crawl(Gallery(site, files, 5))
    assert (len(result.collected), len(os.listdir("files")), result.exit_code) == (5, 3, 1)
    assert {(failure["url"], failure["kind"]) for failure in failures()} == {
        (files.url + "p/1", "retries"),
        (files.url + "p/2", "http_404"),
    }
    shop.bad = {2: redirect("/p/9")}
    command("retry")
    result = crawl(Gallery(site, files, 5))
    assert (result.collected, len(os.listdir("files")), result.exit_code) == ([], 5, 0)
    assert len(site.paths) == 5


def test_callbacks_that_wait_for_a_slow_host_block_no_other(make_site):
    site, files, other = make_site(), make_site("127.0.0.2"), make_site("127.0.0.3")
    files.pages["/robots.txt"] = "User-agent: *\nCrawl-delay: 3600"

    class Both(Gallery):
        def process(self, response):
            if response.url.startswith(site.url):
                yield from super().process(response)
            elif len(other.paths) == 30:
                command("stop")

    both = Both(site, files, 100)
    both.start_requests += [f"{other.url}{n}" for n in range(30)]
    other.default = Reply("page", delay=0.02)
    result = crawl(both, concurrency=4)
    assert len(other.paths) == 30
    assert len(site.paths) <= 12  # The rest stay in the queue, not in memory.
    assert "127.0.0.2 has a Crawl-delay of 3,600 s" in result.summary()


@pytest.mark.parametrize("touched", [1, 2, 3])
@pytest.mark.parametrize("trouble", ["403", "moved", "status page"])
def test_a_spell_that_is_over_after_a_page_or_three_loses_none(site, trouble, touched):
    shop = Shop(site, 40)
    well = site.default
    site.default = lambda hit: (
        TROUBLES[trouble] if 0 < len(site.paths) - 12 <= touched else well(hit)
    )
    result = crawl(Unguarded(start_requests=site.url), host_concurrency=1)
    assert (numbers(result.collected), result["failed"]) == (shop.good, 0)


def test_a_link_that_redirects_only_once_is_followed(site):
    shop = Shop(site, 20)
    site.pages["/p/12"] = [redirect("/signed"), Reply("used", 410)]
    site.pages["/signed"] = "<h1>12</h1>"
    assert numbers(crawl(Products(start_requests=site.url), concurrency=1).collected) == shop.good


def test_a_hook_that_trips_over_a_probe_fails_no_page_in_its_place(site):
    class Signing(Unguarded):
        def before_request(self, request):
            request.headers["X-Shop"] = request.meta["shop"]

    site.pages["/robots.txt"], site.default = "", Reply("", 500)
    pages = [Request(f"{site.url}{n}", meta={"shop": "a"}) for n in range(6)]
    assert crawl(Signing(start_requests=pages), retries=0).under("failed/") == {"retries": 6}
