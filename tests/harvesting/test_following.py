from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import traps
from support.crawling import crawl, fetchman2, read_jsonl
from support.services import wait_until
from support.site import Reply, redirect
from support.sitemaps import paths_of, story, urlset

from fetchman2 import SitemapProcessor
from fetchman2.harvesting.links import without_tracking


def harvested(source, **choices):
    return paths_of(crawl(SitemapProcessor(source, **choices)))


def web(site, **links):
    """`home` is /, and `a_b` is /a/b."""
    for name, hrefs in links.items():
        site.pages["/" + name.replace("_", "/").removeprefix("home")] = story(name, *hrefs.split())


def test_with_no_sitemap_the_sites_own_links_are_followed(site, make_site):
    other = make_site()
    web(
        site,
        home=f"/a#top /a /x.zip /lost mailto:a@b.example {other.url}",
        a="b/c",
        b_c="/",
    )
    result = crawl(SitemapProcessor(site.url))
    assert paths_of(result) == ["/", "/a", "/b/c"] and result.exit_code == 0
    assert not other.hits and not site.hits_of("/x.zip")
    assert f"{site.url}: 4 found, 3 stored, 0 skipped, 1 failed" in result.summary()


def test_beside_a_sitemap_they_are_followed_only_on_request(site):
    web(site, home="/a", a="", listed="/b", b="/listed")
    site.pages["/sitemap.xml"] = urlset(site.url + "listed")
    assert harvested(site.url) == ["/listed"]
    assert harvested(site.url, follow_links=True) == ["/", "/a", "/b", "/listed"]
    assert harvested(site.url + "sitemap.xml", follow_links=True) == ["/b", "/listed"]


def test_a_feed_is_no_reason_to_leave_the_older_pages_out(site):
    web(site, latest="/old", old="")
    feed = '<link rel="alternate" type="application/rss+xml" href="/feed">'
    site.pages["/"] = story("home", "/latest", head=feed)
    site.pages["/feed"] = f"<rss><item><link>{site.url}latest</link></item></rss>"
    assert harvested(site.url) == ["/", "/latest", "/old"]


@pytest.mark.parametrize("sitemap", [urlset(), Reply("", 404)])
def test_nor_is_a_sitemap_that_lists_nothing(site, sitemap):
    web(site, home="/a", a="")
    site.pages |= {"/robots.txt": f"Sitemap: {site.url}s.xml", "/s.xml": sitemap}
    assert harvested(site.url) == ["/", "/a"]


def test_a_section_keeps_to_its_folder(site):
    web(site, home="", docs_="a away / /docs-old/a", docs_a="", blog="")
    site.pages |= {"/docs": redirect("/docs/"), "/docs/away": redirect("/blog")}
    assert harvested(site.url + "docs") == ["/docs/", "/docs/a"]
    site.pages["/sitemap.xml"] = urlset(site.url + "blog")
    assert harvested(site.url + "docs") == ["/docs/", "/docs/a"] and not site.hits_of("/")


def test_only_the_start_moves_the_harvest_to_another_host(site, make_site):
    moved, shop = make_site(), make_site()
    site.pages["/"] = redirect(moved.url)
    web(moved, home="/a /shop", a="")
    moved.pages["/shop"] = redirect(shop.url + "front")
    web(shop, front="/goods", goods="")
    assert harvested(site.url) == ["/", "/a", "/front"]


def test_include_chooses_rows_and_exclude_chooses_links(site):
    web(site, home="/list /private", list="/post/1", post_1="", private="/post/2", post_2="")
    assert harvested(site.url, include="/post/", exclude="private") == ["/post/1"]
    assert not site.hits_of("/private")


def test_a_stub_leads_on_to_pages_that_are_not_included_themselves(site):
    web(site, list="/post/1", post_1="")
    site.pages["/"] = '<meta http-equiv="refresh" content="5; url=/list">'
    assert harvested(site.url, include="/post/") == ["/post/1"]


def test_a_logout_link_is_left_alone_only_under_a_login(site):
    web(site, home="/logout", logout="")
    Path("cookies.txt").write_text("127.0.0.1\tFALSE\t/\tFALSE\t0\tuser\tada\n")
    assert paths_of(crawl(SitemapProcessor(site.url), cookies_file="cookies.txt")) == ["/"]
    assert harvested(site.url) == ["/", "/logout"]


def test_since_goes_by_a_linked_pages_own_date(site):
    web(site, home="/2019 /2024")
    for year in ("2019", "2024"):
        dated = f'<meta property="article:published_time" content="{year}-05-01">'
        site.pages[f"/{year}"] = story(year, head=dated)
    assert harvested(site.url, since="2020-01-01") == ["/", "/2024"]


def test_limits_are_exact(site):
    site.pages |= {f"/{n}": story(n) for n in range(30)}
    site.pages["/"] = story("home", *site.pages)
    assert len(harvested(site.url, site_limit=7)) == 7
    assert sum(path[1:].isdecimal() for path in site.paths) == 6
    assert len(crawl(SitemapProcessor(site.url), max_items=5).collected) == 5


def test_a_subclass_with_its_own_callback_gets_the_linked_pages(site):
    class Headings(SitemapProcessor):
        def process(self, response):
            return {"h1": response.css("h1::text").get()}

    web(site, home="/a", a="")
    assert crawl(Headings(site.url)).collected == [{"h1": "home"}, {"h1": "a"}]


@pytest.mark.slow
def test_the_command_names_a_trap_and_can_be_told_that_it_is_none(site):
    web(site, home="/trap")
    site.default = lambda hit: traps.months(hit) if "trap" in hit.path else Reply("", 404)
    done = fetchman2("harvest", site.url, "-o", "pages.jsonl")
    pattern = f"{site.url}trap?m=*&y=*"
    assert f"Trap: {pattern} brought" in done.stderr and len(site.hits) < 200
    site.hits.clear()
    fetchman2("harvest", site.url, "--not-a-trap", pattern, "--site-limit", 250, "-o", "more.jsonl")
    assert len(site.hits) > 250


@pytest.mark.slow
def test_a_fleet_that_is_killed_stores_each_text_once(site, launch, both_schedulers):
    for n in range(120):
        twins = (f"/{m}{end}" for m in (2 * n + 1, 2 * n + 2) for end in ("", "/print") if m < 120)
        site.pages[f"/{n}"] = site.pages[f"/{n}/print"] = Reply(story(n, *twins), delay=0.02)
    site.pages["/"] = redirect("/0")
    command = "harvest", site.url, "-o", "pages.jsonl", "--learn"
    process = launch(*command)
    wait_until(lambda: len(site.hits) > 40)
    process.kill()
    process.wait()
    fetchman2(*command, "--workers", 2)
    assert sorted(int(row["title"]) for row in read_jsonl("pages.jsonl")) == list(range(120))


@given(st.permutations(["id=1", "q=a%20b", "utm_source=x", "fbclid=y", "UTM_Medium", "ref=main"]))
def test_only_tracking_parameters_are_removed(pairs):
    kept = "&".join(pair for pair in pairs if pair in ("id=1", "q=a%20b", "ref=main"))
    assert without_tracking("http://a.example/?" + "&".join(pairs)) == f"http://a.example/?{kept}"
