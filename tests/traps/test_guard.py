import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import traps
from support.crawling import Follow, crawl, fetchman2, write_spider
from support.services import wait_until
from support.site import Reply, links, redirect
from support.traps import page, prose

from fetchman2 import TrapGuard, UsageError
from fetchman2.traps.novelty import Novelty, novelty_of, pieces_of
from fetchman2.traps.patterns import Address
from fetchman2.web import urls

GUARDED_SPIDER = """
from fetchman2 import BaseProcessor, TrapGuard

class Guarded(BaseProcessor):
    hooks = [TrapGuard()]

    def start_requests(self):
        yield self.url

    def process(self, response):
        yield from map(response.follow, response.css("a::attr(href)").getall())
"""


def guarded(url, max_pages=3000, **options):
    guard = TrapGuard(**{"patience": 20} | options)
    return crawl(Follow(start_requests=url, hooks=[guard]), max_pages=max_pages)


def named(result):
    return re.findall(r"Trap: http://[^/]+(\S+) brought nothing new", result.summary())


@pytest.mark.parametrize(
    ("trap", "pattern", "most"),
    [
        (traps.months, "/trap?m=*&y=*", 80),
        (traps.german_days, "/trap/*-*-*", 120),
        pytest.param(traps.facets, "/trap?*&*&*", 600, marks=pytest.mark.slow),
        pytest.param(traps.counted_facets, "/trap?*&*&*", 700, marks=pytest.mark.slow),
        (traps.deeper, "/trap/*/*/*/*", 100),
        pytest.param(traps.empty_pages, "/trap?page=*", 450, marks=pytest.mark.slow),
    ],
)
def test_a_trap_is_stopped_and_named_and_the_rest_is_crawled(site, trap, pattern, most):
    site.default = trap
    honest = [f"/story/{n}" for n in range(25)]
    site.pages |= {path: page(prose(path), *honest[n + 1 : n + 2]) for n, path in enumerate(honest)}
    site.pages |= {"/": links("/trap/" if trap is traps.deeper else "/trap", honest[0])}
    site.pages["/robots.txt"] = ""
    result = guarded(site.url)
    assert set(honest) <= set(site.paths) and len(site.paths) < most + len(honest)
    assert pattern in named(result) and result["skipped/trap"] and result.exit_code == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "spelling",
    ["{path}?sid={id}", "{path}?visit={digits}", "{path};jsessionid={id}", "/(S({id})){path}"],
)
def test_a_session_id_is_seen_through_and_no_page_is_lost(site, spelling):
    site.default = traps.sessions(spelling, 150)
    result = guarded(site.url + "trap/0")
    assert {re.search(r"/trap/(\d+)", path)[1] for path in site.paths} == set(map(str, range(150)))
    assert len(site.paths) < 350 and named(result)


@pytest.mark.parametrize(
    "kind",
    [
        {},  # The listings have no words of their own.
        {"describe": lambda n: f"Item {n}", "label": lambda n: f"Item {n}"},
        {"describe": lambda n: f"<tr><td>{n * 37}<td>{n * 1.5}<td>{n * n}"},
        {"describe": lambda n: "Sold out.", "label": lambda n: prose(n, 4)},
    ],
)
def test_an_honest_site_is_crawled_to_its_end(site, kind):
    site.default = traps.catalogue(60, 3, **kind)
    result = guarded(site.url + "list", patience=10)
    assert len(site.paths) == 240 and not named(result)


@pytest.mark.slow
def test_an_honest_site_may_be_far_deeper_than_a_trap_is_followed(site):
    site.default = traps.catalogue(400, 3, lambda n: f"Item {n}", lambda n: f"Item {n}")
    guarded(site.url + "list", max_pages=None, patience=100)
    assert len(site.paths) == 1600


def test_an_archive_whose_indexes_all_come_before_its_first_story_is_no_trap(site):
    site.default, site.pages["/robots.txt"] = traps.archive, ""
    result = guarded(site.url + "archive", patience=5)
    assert sum(path.endswith("story") for path in site.paths) == 4 * 8 * 3
    assert len(site.paths) == len(set(site.paths)) and not result["skipped/trap"]


def test_pages_that_differ_only_in_their_own_number_are_no_trap(site):
    assert guarded(site.tree(200), patience=5)["done"] == 200


def test_a_calendar_is_followed_for_as_long_as_it_has_events(site):
    def with_events(hit):
        text = traps.months(hit)
        year = re.search(r"y=(20[0-2]\d)&m=3$", hit.path)
        return text.replace("<main>", f"<main><p>{prose(year[1])}</p>") if year else text

    site.default = with_events
    result = guarded(site.url + "trap", patience=60)
    assert {f"/trap?y={year}&m=3" for year in range(2000, 2030)} <= set(site.paths)
    assert named(result) == ["/trap?m=*&y=*"]


def test_a_trap_behind_redirects_is_stopped(site):
    site.default = lambda hit: (
        traps.months(hit) if hit.path.startswith("/real") else redirect("/real" + hit.path)
    )
    site.pages["/robots.txt"] = ""
    assert named(guarded(site.url + "trap")) == ["/trap?m=*&y=*"] and len(site.paths) < 150


def test_a_skipped_page_is_fetched_after_all_if_a_page_with_news_links_to_it(site):
    site.default = lambda hit: page("Nothing.", f"/n/{int(hit.path[3:]) + 1}")
    site.pages |= {"/": links("/n/0", "/late"), "/robots.txt": ""}

    def late(_):
        wait_until(lambda: site.hits_of("/n/4"))
        return Reply(page(prose(1), *(f"/n/{n}" for n in range(12))), delay=0.3)

    site.pages["/late"] = late
    guarded(site.url, patience=5)
    assert sorted(site.paths) == sorted(["/", "/late", *(f"/n/{n}" for n in range(12))])


@pytest.mark.parametrize("allow", ["{}trap?m=*&y=*", "/trap*", "*"])
def test_the_guard_can_be_overruled(site, allow):
    site.default = traps.months
    result = guarded(site.url + "trap", max_pages=100, allow=allow.format(site.url))
    assert result["done"] == 100 and not named(result)


def test_a_mistake_is_named():
    with pytest.raises(UsageError, match="patience"):
        TrapGuard(patience="many")


@pytest.mark.slow
def test_the_record_is_shared_by_a_fleet_and_outlives_a_kill(site, launch, both_schedulers):
    site.default = lambda hit: Reply(traps.months(hit), delay=0.05)
    command = "run", write_spider(GUARDED_SPIDER), "-a", f"url={site.url}trap"
    process = launch(*command)
    wait_until(lambda: len(site.paths) >= 90)
    process.kill()
    process.wait()
    done = fetchman2(*command, "--workers", 2)
    # A record that began afresh, or one for each worker, would take 190 pages or more.
    assert 100 <= len(set(site.paths)) < 170 and "trap?m=*&y=* brought nothing new" in done.stderr


@given(st.text(), st.text(), st.booleans())
def test_any_page_has_nothing_new_the_second_time(path, text, is_markup):
    address = Address(urls.parse(f"http://site.example/{path}"))
    assert all(pattern.startswith("http://site.example/") for pattern in address.patterns)
    known = {piece.key for piece in pieces_of(text, address, is_markup=is_markup)}
    again = pieces_of(text, address, is_markup=is_markup)
    assert novelty_of(again, known.__contains__) is Novelty.NONE


@given(
    st.dates(), st.dates(), st.sampled_from(["%d %B %Y", "%A, %b %d, %Y", "%Y-%m-%d", "%d.%m.%Y"])
)
def test_another_date_is_nothing_new(one, other, form):
    def pieces(day):
        written = day.replace(year=2000 + day.year // 4 * 4 % 100).strftime(form)
        text = f"<h1>{written}</h1><p>No events on {written}.</p>"
        return pieces_of(text, Address("http://site.example/x"), is_markup=True)

    assert pieces(one) == pieces(other)


def test_numbered_filters_are_one_pattern_however_many_are_set():
    queries = ("&".join(f"f{n}=on" for n in range(count)) for count in range(2, 9))
    patterns = {Address(f"http://shop.example/all?{query}").patterns[0] for query in queries}
    assert patterns == {"http://shop.example/all?f*=*&f*=*"}
