import hashlib
import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pytest
from support.crawling import crawl, read_jsonl
from support.site import Reply, redirect
from support.sitemaps import paths_of, story, urlset

from fetchman2 import SitemapProcessor, UsageError, harvest

APP = '<html><body><noscript>You need to enable JavaScript.</noscript><div id="app"></div>{}'


def listed(site, pages, kind=SitemapProcessor, settings=None, **choices):
    site.pages |= pages | {"/s.xml": urlset(*(site.origin + path for path in pages))}
    return crawl(kind(site.url + "s.xml", **choices), **settings or {})


def canonical(href):
    return f'<link rel="Canonical" href="{href}">'


def test_a_row_says_who_wrote_it_and_when_it_was_fetched(site):
    began = datetime.now(UTC).replace(microsecond=0)
    [row] = listed(
        site, {"/a": story("a", head='<meta name="author" content="Ada Byron">')}
    ).collected
    assert row["author"] == "Ada Byron" and row["gone"] is False
    assert began <= datetime.fromisoformat(row["fetched_at"]) <= datetime.now(UTC)
    assert row["content_hash"] == hashlib.sha256(row["content"].encode()).hexdigest()


def test_the_summary_counts_each_kind_of_repeat(site):
    site.pages |= {
        "/": story("home", "/a?utm_source=x", "/a?fbclid=1", "/print", "/twin", "/old", "/secret"),
        "/a": story("a"),
        "/print": story("a", head=canonical("/a")).replace("</p>", " Printed today.</p>", 1),
        "/twin": story("home"),
        "/old": '<meta http-equiv="Refresh" content="5; URL=/new"><p>This page has moved.',
        "/new": story("new"),
        "/secret": story("secret", "/behind", head='<meta name="ROBOTS" content="NOINDEX,follow">'),
        "/behind": story("behind"),
    }
    result = crawl(SitemapProcessor(site.url))
    assert paths_of(result) == ["/", "/a", "/behind", "/new"]
    assert (
        "8 found, 4 stored, 4 skipped, 0 failed (1 exact copies; 1 marked noindex; "
        "1 refresh stubs; 1 with another canonical URL; 2 with tracking parameters removed)"
    ) in result.summary()


def test_a_stub_that_is_followed_at_once_is_counted_too(site):
    site.pages["/new"] = story("new")
    result = listed(site, {"/old": '<meta http-equiv="refresh" content="0; url=/new">'})
    assert paths_of(result) == ["/new"] and "(1 refresh stubs)" in result.summary()


def test_a_canonical_page_that_is_not_listed_takes_the_place_of_its_variant(site):
    site.pages["/real"] = story("a")
    header = {"Link": '</real>; rel="canonical"'}
    assert paths_of(listed(site, {"/variant": Reply(story("a"), headers=header)})) == ["/real"]


@pytest.mark.parametrize(
    "target",
    [
        story("home"),
        Reply("", 404),
        redirect("/a"),
        story("a", head='<meta name="robots" content="noindex">'),
        story("a", head=canonical("/a")),
    ],
    ids=["other text", "missing", "redirects back", "noindex", "points back"],
)
def test_a_wrong_canonical_loses_no_text(site, target):
    site.pages["/target"] = target
    assert paths_of(listed(site, {"/a": story("a", head=canonical("/target"))})) == ["/a"]


@pytest.mark.parametrize(
    ("header", "is_stored"),
    [
        ("noindex, nofollow", False),
        ("None", False),
        ("fetchman2: noindex", False),
        ("otherbot: noindex", True),
        ("max-image-preview: none", True),
    ],
)
def test_noindex_counts_where_it_is_addressed_to_us(site, header, is_stored):
    result = listed(site, {"/a": Reply(story("a"), headers={"X-Robots-Tag": header})})
    assert len(result.collected) == is_stored


def test_keep_stores_what_would_be_left_out(site):
    hidden = story("c", head='<meta name="robots" content="noindex">')
    pages = {"/a": story("a"), "/b": story("a"), "/c": hidden, "/d": "<html><title>Bare</title>"}
    assert len(listed(site, pages).collected) == 1
    assert paths_of(listed(site, pages, keep=["copies", "noindex", "empty"])) == list(pages)
    with pytest.raises(UsageError, match="Did you mean 'copies'"):
        SitemapProcessor(site.url, keep="copys")


def test_language_alternates_are_stored_whatever_their_text(site):
    def record(path, *languages):
        links = (f'<x:link rel="alternate" hreflang="{n}" href="/{n}"/>' for n in languages)
        return f"<url><loc>{path}</loc>{''.join(links)}</url>"

    records = record("/en", "en", "de", "fr", "it") + record("/de") + record("/nl", "nl")
    site.default = story("a")
    site.pages["/fr"] = story("a", head=canonical("/en"))
    site.pages["/it"] = redirect("/it/")
    site.pages["/s.xml"] = f"<urlset>{records}</urlset>"
    result = crawl(SitemapProcessor(site.url + "s.xml"), concurrency=1)
    assert paths_of(result) == ["/de", "/en", "/fr", "/it/"]
    assert "(1 exact copies)" in result.summary()


def test_a_few_words_under_another_title_are_no_copy(site):
    pages = {f"/{n}": f"<title>Plate {n % 2}</title><p>Small. Fast. Reliable." for n in range(4)}
    assert sorted(row["title"] for row in listed(site, pages).collected) == ["Plate 0", "Plate 1"]


def test_pages_that_differ_in_a_subclasses_field_are_no_copies(site):
    class Priced(SitemapProcessor):
        def row(self, response):
            return super().row(response) | {"price": response.css("nav a::attr(href)").get()}

    pages = {"/a": story("a", "1"), "/b": story("a", "2"), "/c": story("a", "2")}
    assert sorted(row["price"] for row in listed(site, pages, Priced).collected) == ["1", "2"]


@pytest.mark.parametrize(
    "page",
    [
        APP.format('<script src="/app.js"></script>'),
        "<html><body><div>Loading...</div><script>start()</script>",
        "<html><body><h1>Shop</h1><p>Please turn on JavaScript and reload the page.</p>",
    ],
)
def test_a_page_that_only_asks_for_javascript_is_reported(site, page):
    result = listed(site, {"/app": page})
    assert not result.collected and result.exit_code == 1
    assert f"such as {site.url}app, add --render" in result.summary()


def test_a_short_page_with_a_script_and_a_plea_beside_its_text_is_stored(site):
    text = (
        "<article><p>The hall is closed on Monday, while the floor is being mended.</p></article>"
    )
    assert len(listed(site, {"/a": APP.format(f"{text}<script></script>")}).collected) == 1


@pytest.mark.slow
def test_render_reads_text_and_links_that_a_script_makes(site):
    for path, body in {"/": story("home", "/a"), "/a": story("a")}.items():
        site.pages[path] = APP.format(f"<script>app.innerHTML = `{body}`</script>")
    assert paths_of(crawl(SitemapProcessor(site.url, render=True))) == ["/", "/a"]


def test_an_incremental_run_knows_the_texts_of_earlier_ones(site):
    def changes(**pages):
        site.pages.clear()
        pages = {f"/{path}": story(name) for path, name in pages.items()}
        rows = listed(site, pages, settings={"incremental": True}).collected
        return {row["url"].removeprefix(site.url): row.get("title", "gone") for row in rows}

    assert changes(a="one", b="two") == {"a": "one", "b": "two"}
    assert changes(a="one", b="two", copy="one") == {}
    assert changes(a="three", moved="two", copy="one") == {
        "a": "three", "b": "gone", "moved": "two", "copy": "one",
    }  # fmt: skip


def test_a_gone_page_is_marked_in_a_table_and_has_a_row_in_a_file(site):
    def run():
        harvest(site.url, output=["pages.db", "pages.jsonl"], incremental=True)
        with closing(sqlite3.connect("pages.db")) as database:
            return database.execute("SELECT title, gone FROM pages ORDER BY url").fetchall()

    site.pages |= {"/": story("home", "/a"), "/a": story("a")}
    assert run() == [("home", 0), ("a", 0)]
    site.pages |= {"/": story("home"), "/a": Reply("", 410)}
    assert run() == [("home", 0), ("a", 1)]
    [row] = [row for row in read_jsonl("pages.jsonl") if row["gone"]]
    assert row.keys() == {"url", "fetched_at", "gone"} and row["url"] == site.url + "a"
    site.pages |= {"/": story("home", "/a"), "/a": story("a")}
    assert run() == [("home", 0), ("a", 0)]


def test_a_table_with_fewer_columns_keeps_its_rows_and_gains_the_others(site):
    class Narrow(SitemapProcessor):
        def row(self, response):
            return dict(list(super().row(response).items())[:7])

    site.pages |= {"/": story("home", "/a"), "/a": story("a")}
    crawl(Narrow(site.url), output="sqlite:///pages.db?table=pages&key=url")
    site.pages["/"] = story("home")
    harvest(site.url, output="pages.db")
    with closing(sqlite3.connect("pages.db")) as database:
        rows = database.execute(
            "SELECT title, length(content_hash), author FROM pages ORDER BY url"
        )
        assert rows.fetchall() == [("home", 64, None), ("a", None, None)]


@pytest.mark.parametrize(
    ("now", "is_linked", "is_gone"),
    [
        (redirect("/b", 301), True, True),
        (redirect("/b", 308), False, True),
        (redirect("/b", 302), True, False),
        ('<meta http-equiv="refresh" content="0; url=/b">', True, True),
        ('<meta http-equiv="refresh" content="9; url=/b"><p>It has moved.', True, True),
        (story("a", head='<meta name="robots" content="noindex">'), True, True),
        (story("b"), True, True),
        ("<html></html>", True, False),
    ],
    ids=["moved", "unlinked", "passing", "refresh", "stub", "noindex", "copy", "empty"],
)
def test_a_page_that_leaves_the_corpus_is_gone_once_and_may_return(site, now, is_linked, is_gone):
    def run():
        rows = harvest(site.url, incremental=True)
        return [row["gone"] for row in rows if row["url"] == site.url + "a"]

    before = {"/": story("home", "/a", "/b"), "/a": story("a"), "/b": story("b")}
    site.pages |= before
    assert run() == [False]
    site.pages |= {"/a": now} | ({} if is_linked else {"/": story("home", "/b")})
    assert run() == [True] * is_gone
    assert run() == []
    site.pages |= before
    assert run() == [False] * is_gone
