"""Parsing alone: nothing here is fetched."""

import gzip
import random
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.sitemaps import index, urlset

from fetchman2.errors import Refused, Retry, UsageError
from fetchman2.harvesting.filters import Filter
from fetchman2.harvesting.inputs import gather
from fetchman2.harvesting.sitemaps import PIECE, Entry, read_sitemap, require_sitemap
from fetchman2.web.domains import site_of

URLS = ["https://a.example/café?x=1&copy=2", "https://a.example/2", "https://a.example/3?a&b"]
CLEAN = urlset(*URLS)
LINES = "\n".join(URLS)


def urls_in(content):
    content = content.encode() if isinstance(content, str) else content
    require_sitemap(content, 1 << 26)
    return [entry.url for entry in read_sitemap(content)]


SAVINGS = {
    "plain": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "windows-1252": lambda text: text.replace("UTF-8", "ISO-8859-1").encode("cp1252"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "blank lines": lambda text: ("\n \n" + text.replace("\n", " \n\n\t") + "\n\n").encode(),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip and a comment": lambda text: gzip.compress(text.encode()) + b"<!-- cached -->",
    "two gzip members": lambda t: gzip.compress(t[:70].encode()) + gzip.compress(t[70:].encode()),
    "gzipped utf-16": lambda text: gzip.compress(text.encode("utf-16")),
}


@pytest.mark.parametrize("text", [CLEAN, LINES], ids=["xml", "text"])
@pytest.mark.parametrize("saving", SAVINGS)
def test_a_sitemap_reads_the_same_however_it_was_saved(text, saving):
    assert urls_in(SAVINGS[saving](text)) == URLS


DEFECTS = {
    "bare ampersands": CLEAN.replace("&amp;", "&"),
    "a warning first": "<b>Warning</b>: headers already sent\n" + CLEAN,
    "a comment first": "<!-- <urlset> by <html> -->" + CLEAN,
    "junk after": CLEAN + "<!-- 0.3 s --><script>x</script>",
    "prefixes": CLEAN.replace("<u", "<s:u").replace("</", "</s:").replace("<l", "<s:l"),
    "no namespace": CLEAN.replace(" xmlns=", " x="),
    "upper case": CLEAN.replace("loc>", "LOC>").replace("url>", "URL>"),
    "control characters": CLEAN.replace("</url>", "<title>a\x0bb\0&nbsp;</title></url>"),
    "no end of a record": CLEAN.replace("</url>", "", 1),
    "an unclosed tag": CLEAN.replace("</loc>", "</loc><title>a<br>b</title>", 1),
    "a stray bracket": CLEAN.replace("</loc>", "</loc><title>a < b</title>", 1),
    "a stray end tag": CLEAN.replace("</url>", "</url></b>", 1),
    "images": CLEAN.replace("<loc>", "<i:image><i:loc>https://a.example/i</i:loc></i:image><loc>"),
    "cdata": CLEAN.replace("&amp;", "&")
    .replace("<loc>", "<loc> <![CDATA[")
    .replace("</l", "]]></l"),
}


@pytest.mark.parametrize("defect", DEFECTS)
def test_a_small_defect_loses_no_url(defect):
    assert urls_in(DEFECTS[defect]) == URLS


def test_feeds_give_their_entries_and_not_their_own_links():
    rss = """<rss><channel><link>https://a.example/</link><image><url>https://a.example/i</url>
        </image><item><link>https://a.example/1</link><pubDate>Thu, 05 Jan 2017 12:00 GMT</pubDate>
        </item><item><guid>https://a.example/2</guid></item><item><guid>7bd2</guid></item>
        </channel></rss>"""
    atom = """<feed xmlns="http://www.w3.org/2005/Atom"><link href="https://a.example/"/><entry>
        <link rel="edit" href="https://a.example/edit"/><link href="https://a.example/1"/>
        <updated>2020-01-02T00:00:00Z</updated></entry></feed>"""
    assert list(read_sitemap(rss.encode())) == [
        Entry("https://a.example/1", published="Thu, 05 Jan 2017 12:00 GMT"),
        Entry("https://a.example/2"),
    ]
    assert list(read_sitemap(atom.encode())) == [
        Entry("https://a.example/1", "2020-01-02T00:00:00Z")
    ]


def test_translations_are_listed_once_and_their_own_record_wins():
    links = "".join(f'<x:link rel="alternate" hreflang="{n}" href="/{n}?a&amp;b"/>' for n in "abc")
    links += '<x:link rel="alternate" media="handheld" href="/m"/>'
    records = (f"<url><loc>/{n}?a&b</loc><lastmod>{n}</lastmod>{links}</url>" for n in "ab")
    assert list(read_sitemap(f"<urlset>{''.join(records)}</urlset>".encode())) == [
        Entry(f"/{n}?a&b", lastmod, is_translated=True) for n, lastmod in ("aa", "bb", "ca")
    ]


def test_xml_base_holds_for_the_element_that_has_it():
    atom = b"""<feed xml:base="../blog/"><entry xml:base='2026/'><link href="a" title="1 > 0"/>
        </entry><entry><link href="b" xml:base="/x/"/></entry>
        <entry><link href="c"/></entry></feed>"""
    assert [entry.url for entry in read_sitemap(atom, "https://a.example/feeds/all")] == [
        "https://a.example/blog/2026/a", "https://a.example/x/b", "https://a.example/blog/c",
    ]  # fmt: skip


def test_an_index_gives_sitemaps_and_an_empty_sitemap_gives_nothing():
    assert [entry.is_sitemap for entry in read_sitemap(index(*URLS).encode())] == [True] * 3
    assert urls_in("<urlset/>") == urls_in(urlset()) == []


def test_entities_are_never_expanded(tmp_path):
    (tmp_path / "private").write_text("hidden")
    doctype = f'<!DOCTYPE urlset [<!ENTITY a "aaa"><!ENTITY f SYSTEM "file://{tmp_path}/private">]>'
    document = doctype + "<urlset><url><loc>https://a.example/&a;&f;</loc></url></urlset>"
    assert urls_in(document) == ["https://a.example/&a;&f;"]


@pytest.mark.parametrize(
    "content", [b"", b"{}", b"<!DOCTYPE html><html><pre>\nhttps://a.example/\n<urlset></pre>"]
)
def test_what_is_no_sitemap_is_refused(content):
    with pytest.raises(Refused, match="no sitemap"):
        require_sitemap(content, 1000)


def test_a_gzip_bomb_is_refused_without_being_held():
    bomb = gzip.compress(b"<urlset>" + b" " * 30_000_000, 1)
    tracemalloc.start()
    try:
        with pytest.raises(Refused, match="max_size"):
            require_sitemap(bomb, 20_000_000)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@given(st.integers(len(CLEAN) // 2, len(CLEAN) - 1))
def test_a_cut_sitemap_says_so_and_gives_no_part_of_a_url(length):
    seen = []
    with pytest.raises(Retry):
        seen.extend(entry.url for entry in read_sitemap(CLEAN[:length].encode()))
    assert seen == URLS[: CLEAN[:length].count("</url>")]


def test_cut_gzip_is_not_taken_for_whole():
    with pytest.raises(Retry, match="cut short"):
        urls_in(gzip.compress(LINES.encode())[:-12])


@given(st.integers(0, 400), st.sampled_from(["cdata", "bare ampersands"]))
def test_it_does_not_matter_where_the_pieces_are_cut(shift, defect):
    padding = " " * (PIECE - shift)
    assert urls_in(DEFECTS[defect].replace("<url>", padding + "<url>", 1)) == URLS


MARKUP = [
    "<url>",
    "</url>",
    "<loc>",
    "</loc>",
    "<![CDATA[",
    "]]>",
    "&",
    "<",
    "<!--",
    "-->",
    "x",
    "&#0;",
    "<a=",
    '"',
    "</urlset>",
]


@given(st.lists(st.sampled_from(MARKUP)))
def test_any_markup_is_read_or_reported(parts):
    try:
        assert all(urls_in("<urlset>" + "".join(parts)))
    except Retry as cut:
        assert "ends before" in str(cut)


@pytest.mark.parametrize("saving", ["plain", "utf-16", "gzip", "two gzip members"])
def test_damaged_bytes_are_read_or_reported(saving):
    outcomes = set()
    for dice in map(random.Random, range(200)):
        content = bytearray(SAVINGS[saving](dice.choice([*DEFECTS.values(), LINES])))
        for _ in range(dice.randint(0, 3)):
            at = dice.randrange(len(content))
            content[at : at + dice.randint(0, 9)] = dice.randbytes(dice.randint(0, 3))
        try:
            assert all(urls_in(bytes(content)))
            outcomes.add("read")
        except (Refused, Retry):
            outcomes.add("reported")
    assert outcomes == {"read", "reported"}


def test_a_token_with_no_end_is_given_up():
    with pytest.raises(Retry, match="over 4,194,304 characters"):
        urls_in("<urlset><url><loc>" + "x" * 5_000_000)


# As the files' own notes count them.
CONFORMANCE = {
    "sitemap.ns.xml": 2, "sitemap.badns.xml": 2, "xmlSitemap.gz": 5, "sitemap.index.xml": 15,
    "hebdenbridgetimes-articles-sitemap.xml": 74, "pagemaps-sitemap.xml": 2,
    "shinpaideshou-news-sitemap.xml": 3, "sitemap-images.xml": 1, "sitemap-links.xml": 3,
    "sitemap-mobile.xml": 3, "sitemap-news.xml": 2, "sitemap-videos-tvshow.xml": 1,
    "sitemap-videos.xml": 3, "sitemap.txt": 2, "sitemap-with-bom.txt": 2, "sitemap.txt.gz": 5,
    "atom.xml": 1, "feed.rss": 4, "xmlRss_pubDate.xml": 7,
}  # fmt: skip


def test_the_sitemaps_of_crawler_commons_all_read(data):
    files = [path for path in (data / "conformance/sitemaps").rglob("*.*") if path.is_file()]
    found = {path.name: urls_in(path.read_bytes()) for path in files}
    assert {name: len(urls) for name, urls in found.items()} == CONFORMANCE
    assert all(url.startswith("http") for urls in found.values() for url in urls)


@pytest.mark.parametrize("saving", [name for name in SAVINGS if "gzip" not in name])
def test_a_list_reads_the_same_however_it_was_saved(tmp_path, saving):
    text = '# Cafés\nHTTPS://A.example/é.xml\n"https://b.example/s.xml",,\nexample.org # ours\n'
    (tmp_path / "list.txt").write_bytes(SAVINGS[saving](text + "Sitemap: https://c.example/s"))
    assert gather("list.txt") == (
        ["https://a.example/%C3%A9.xml", "https://b.example/s.xml", "https://example.org/",
         "https://c.example/s"],
        [],
    )  # fmt: skip


@pytest.mark.parametrize("given", ["sitemaps.txt", "ftp://a.example/s.xml", "me@example.org", []])
def test_an_input_that_is_no_address_is_a_usage_error(given):
    with pytest.raises(UsageError):
        gather(given)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("www.example.co.uk", "example.co.uk", True),
        ("static.example.org", "www.example.org:8443", True),
        ("example.co.uk", "other.co.uk", False),
        ("one.github.io", "two.github.io", False),
        ("192.0.2.1", "198.51.2.1", False),
    ],
)
def test_a_site_is_a_registered_domain(one, other, same):
    assert (site_of(f"https://{one}/") == site_of(f"http://{other}/")) == same


@pytest.mark.parametrize(
    ("written", "passes"),
    [
        ("2024-03-01", True), ("2024-03-31T23:59:59Z", True), ("2024-02-29", False),
        ("2024-04-01", False), ("2024-03-01T00:30:00+01:00", False), ("last week", True),
        ("2024-13-45", True), (None, True), ("Thu, 05 Jan 2017 13:34:51 +0100", False),
    ],
)  # fmt: skip
def test_dates_are_inclusive_and_a_bad_one_keeps_its_url(written, passes):
    march = Filter((), (), "2024-03-01", "2024-03-31")
    assert march.passes(Entry("https://a.example/", written)) == passes
