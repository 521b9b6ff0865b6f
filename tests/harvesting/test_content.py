"""Documents, and the ways to say where a page's content is."""

import codecs
import re
import sys

import pytest
from support.crawling import crawl
from support.pdfs import pdf
from support.site import Reply
from support.sitemaps import paths_of, story, typed
from support.traps import prose

from fetchman2 import SitemapProcessor, UsageError, harvest
from fetchman2.content import Templates
from fetchman2.harvesting import documents
from fetchman2.harvesting.learner import confirmed_templates

LINE = "The keepers of the wall rise before dawn, and they walk the whole length of"


def linked(site, pages, **choices):
    site.pages |= pages | {"/": story("home", *pages)}
    result = crawl(SitemapProcessor(site.url, **choices))
    result.rows = {row["url"].removeprefix(site.origin): row for row in result.collected}
    return result


@pytest.mark.parametrize("media_type", ["application/pdf", "application/octet-stream"])
def test_a_pdf_becomes_a_row(site, media_type):
    info = "/Title(The wall)/Author(Ada Byron)/CreationDate(D:20240501120000Z)"
    body = pdf(["Duties", LINE, "it."], ["Second page"], info=info)
    row = linked(site, {"/a": typed(body, media_type)}).rows["/a"]
    assert row["content"] == f"Duties\n\n{LINE} it.\n\nSecond page"
    assert (row["title"], row["author"], row["date"]) == ("The wall", "Ada Byron", "2024-05-01")
    assert row["word_count"] == 19 and "keepers" in row["keywords"]


@pytest.mark.slow
def test_a_damaged_or_huge_pdf_fails_alone(site):
    bodies = {
        "/good": pdf([LINE]),
        "/scan": pdf([]),
        "/cut": pdf([LINE])[:90],
        "/huge": pdf(*[["x"]] * 5001),
    }
    result = linked(site, {path: typed(body, "application/pdf") for path, body in bodies.items()})
    assert paths_of(result) == ["/", "/good"] and result.exit_code == 0
    assert (result["failed/bad_pdf"], result["skipped/empty"]) == (2, 1)


def test_so_does_one_that_kills_its_reader(site, monkeypatch):
    monkeypatch.setattr(documents, "PDF_MEMORY", 1)
    result = linked(site, {"/a": typed(pdf([LINE] * 60_000), "application/pdf")})
    assert paths_of(result) == ["/"] and result["failed/bad_pdf"] == 1


def test_without_the_extra_the_summary_says_how_to_read_pdfs(site, monkeypatch):
    monkeypatch.setitem(sys.modules, "pypdfium2", None)
    result = linked(site, {"/a": typed(pdf([LINE]), "application/pdf")})
    assert paths_of(result) == ["/"] and 'pip install ".[pdf]"' in result.summary()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode(),
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-16"),
    ],
)
def test_plain_text_keeps_its_lines(site, saved):
    text = f"Café notes\n==========\n\n{LINE}\n    <b>it</b> & more."
    row = linked(site, {"/a.txt": typed(saved(text + "\n\n"), "text/plain")}).rows["/a.txt"]
    assert (row["title"], row["content"]) == ("Café notes", text)


def test_what_is_no_text_or_too_much_of_it_is_left(site):
    bodies = {"/binary": b"\x7fELF\0\0\1", "/long": b"word " * 2_000_001, "/odd": "a\uffffb\x0c"}
    result = linked(site, {path: typed(body, "text/plain") for path, body in bodies.items()})
    assert paths_of(result) == ["/", "/odd"] and result.exit_code == 0
    assert (result["skipped/not_html"], result["failed/max_size"]) == (1, 1)


@pytest.mark.parametrize("selector", ["div.note, #none", "//div[@class='note']"])
def test_content_says_where_the_text_is(site, selector):
    page = story("a").replace("<nav>", '<div class="note">Only this.</div><nav>')
    result = linked(site, {"/a": page}, content=selector)
    assert result.rows["/a"]["content"] == "Only this." and result.rows["/"]["word_count"] > 100
    assert "found nothing on 1 of the stored pages" in result.summary()


@pytest.mark.parametrize("selector", ["div[", "p::text", "//p/text()", "//p["])
def test_a_bad_selector_is_named_at_once(selector):
    with pytest.raises(UsageError, match="content: "):
        SitemapProcessor("https://site.example/", content=selector)


def advertised(number):
    """An advert that, on any one page, looks just like the story."""
    text = "".join(f"<p>{prose((number, n))}</p>" for n in range(3))
    advert = "We have walked the wall for forty years, and we would be glad to show it to you. " * 4
    return (
        f'<html><title>Day {number}</title><body><main><div class="k1"><h1>Day {number}</h1>{text}'
        f'</div><div class="k2"><p>{advert}</p></div></main>'
    )


@pytest.mark.slow
@pytest.mark.parametrize("count", [20, 90])
def test_learning_finds_what_no_single_page_shows_and_fetches_nothing_twice(site, count):
    pages = {f"/{n}": advertised(n) for n in range(count)}
    assert "forty years" in linked(site, pages).rows["/1"]["content"]
    site.hits.clear()
    result = linked(site, pages, learn=True)
    assert len(result.collected) == count + 1 and "1 template confirmed" in result.summary()
    for number in range(count):
        content = result.rows[f"/{number}"]["content"]
        assert prose((number, 2)) in content and "forty years" not in content
    assert all(len(site.hits_of(path)) == 1 for path in pages)
    assert f"{count + 1} found, {count + 1} stored" in result.summary()


@pytest.mark.parametrize("has_titles", [True, False])
def test_a_learned_rule_for_titles_must_do_better_than_the_pages_own(has_titles):
    pages = [advertised(n) for n in range(12)]
    if not has_titles:
        pages = [re.sub("<title>.*?<", "<title>Diary<", page) for page in pages]
    learned = Templates(confirmed_templates(pages))
    assert all(template.title is None for template in learned) or not has_titles
    assert learned.extract(advertised(99)).title == "Day 99"


def test_too_few_pages_confirm_nothing_and_are_stored_as_usual(site):
    result = linked(site, {"/a": story("a")}, learn=True)
    assert paths_of(result) == ["/", "/a"] and "no template was confirmed" in result.summary()


@pytest.mark.parametrize(
    ("start", "title"),
    [
        ("Tides\n*****", "Tides"),
        ("Tides\n-----", "Tides"),
        (".. _tides:\n\n=======\n Tides\n=======", "Tides"),
        ("---\nlayout: post\n---", None),
    ],
)
def test_a_plain_text_is_titled_by_its_opening_heading(site, start, title):
    text = Reply(f"{start}\n\nThe sea rises.", headers={"Content-Type": "text/plain"})
    site.pages |= {"/": story("home", "/a.txt"), "/a.txt": text}
    assert [row["title"] for row in harvest(site.url, include="txt")] == [title]
