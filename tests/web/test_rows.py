"""Rows come from the scan, and behave as parsel's selectors do."""

import gc
import gzip
import json
import random
import weakref

import pytest
from lxml import html as lxml_html
from parsel import Selector, SelectorList

from fetchman2 import ItemLoader, Refused, Request, Response
from fetchman2.web import nodes
from fetchman2.web.scan import ScanPlan

ON_THE_PAGE = [
    "//@id", "//text()", "normalize-space(//h3)", "string(//a/@href)", "string(//p)",
    "normalize-space(//p/text())", "//a[contains(@href, '')]/@href", "//a/@href | //img/@src",
    "//div[@class='a b']//text()", "//li[2]/text()", "//b/text() | //i", "p/text()",
]  # fmt: skip
ROWS = [
    "div", "li", "tr", "p", "a", ".a", "div > p", "ul li", "[id]", "h3 + p", "li:nth-child(2)",
    "b:not(.a)", "img", "source", "body", "*", "p, li", "//div", "//a[@href]", "//table//tr",
    ".//li", "//div/p[1]", "//h3/following-sibling::p",
]  # fmt: skip
CSS_IN_ROWS = [
    "::text", "*::text", "a::text", "a ::text", "div a::attr(href)", "::attr(class)", "p > b::text",
    ".a::text", "td:nth-child(2)::text", "li:first-child ::text", "div::attr(id)", "b + i::text",
    "body p::text", "a::text, b::text", "a", "td", "div", "li b", ".a", "img",
    "p + p::text", "li ~ li ::text", ".a + *::text", "li:last-child::text", "div:has(a)::attr(id)",
    "p:contains(text)::text", "i::text, div + div::attr(id)", ":only-child::text", "b:empty",
]  # fmt: skip
XPATH_IN_ROWS = [
    "text()", "./text()", ".//text()", "@href", "./@class", ".//@id", "a/@href", "td[2]//text()",
    "*/text()", ".//a[1]/@href", ".//div/p/text()", "//h3/text()", "../@id", "string()",
    "normalize-space(.)", "normalize-space(.//a)", "string(td[1])", "normalize-space(a/text())",
    "string(@id)", "count(a)", "a/@href = '/'", ".//a[contains(., 'text')]/@href", "td", ".//a",
    "./*", ".", "@*", "node()", "comment()", "p and a", "true()", "string(a) = string(b)",
    "following-sibling::*/@id", "./following-sibling::p/text()", ".//b/preceding-sibling::*/@id",
    "a/@id | preceding-sibling::*/@id", "count(a) + count(following-sibling::*)", "count(//a)",
    "count(a) *//@id", ".//a[//b]/@id", "self::*[following-sibling::*]/@id", "a/../@id",
    "a or following-sibling::*", ".//./following-sibling::*/@id", "count(id('x'))", "name(/*)",
    "a/following::text()", "count(ancestor::*)", ".//p[b][last()]//text()",
]  # fmt: skip
TAGS = [
    "div",
    "div",
    "p",
    "a",
    "b",
    "i",
    "li",
    "ul",
    "h3",
    "table",
    "tr",
    "td",
    "span",
    "form",
    "keygen",
]
ATTRIBUTES = [
    "", "", ' class="a b"', " id=x id=y", " href='/?a=1&amp;b&copy=>'", " CLASS=a", " checked x",
    ' title = "é\r\n" /', " =a b='c'd",
]  # fmt: skip
OTHER = [
    "text", " é ", "&lt;&nbsp;", "<!-- <p> -->", "<br>", "<wbr>", "<SOURCE src=s>", "<img src=i>",
    "<script>'<p>'</script>", "\r\n", "\0", "a < b", "</body>", "</html>",
]  # fmt: skip
SHOP = b"""<h1>Shop</h1><ul>
<li class=row data-id=1><a href=/1 rel=a>One</a> <b>$1.50</b> <p> a <i>b</i> </p>
<li class=row data-id=2><a href=/2>Two</a> <b>$2.50</b> <script>{"n": 2}</script></ul>"""


def page_of(content, plan=None):
    headers = {"Content-Type": "text/html; charset=utf-8"}
    page = Response(Request("http://a.example/"), 200, headers, content)
    page.scan_plan = plan
    return page


def markup(dice):
    parts = (
        dice.choice(
            [f"<{dice.choice(TAGS)}{dice.choice(ATTRIBUTES)}>"] * 2
            + [f"</{dice.choice(TAGS)}>", dice.choice(OTHER)]
        )
        for _ in range(dice.randint(10, 60))
    )
    # A row is parsed by itself only if the page is much longer.
    return (f"<!doctype html><title>{'t' * 3000}</title><body>" + "".join(parts)).encode()


def readings(page, rows, query, most):
    """What a callback can learn of some rows by one query, and of the rows inside them."""
    found = page.xpath(rows) if "/" in rows else page.css(rows)
    yield len(found)
    for row in found[:most]:
        inner = row.css(query) if query in CSS_IN_ROWS else row.xpath(query)
        yield row.attrib, row.get(), inner.getall()
        if query not in ("node()", "comment()"):  # parsel cannot select inside a comment.
            yield inner.css("::text").getall(), inner.xpath("@id").getall()


def assert_as_parsel(content, plan, seed, most=None):
    dice, parsel = random.Random(seed), Selector(root=page_of(content).selector.root)
    for query in dice.sample(ON_THE_PAGE, 2):
        got = page_of(content, plan).xpath(query).getall()
        assert got == parsel.xpath(query).getall(), (query, content[-999:])
    for rows in dice.sample(ROWS, 2):
        for query in dice.sample(CSS_IN_ROWS + XPATH_IN_ROWS, 6):
            # A new page for each, since one that has built its tree goes on to use it.
            ours, theirs = (
                readings(p, rows, query, most) for p in (page_of(content, plan), parsel)
            )
            for got, expected in zip(ours, theirs, strict=True):
                assert got == expected, (rows, query, content[-999:])


@pytest.fixture
def no_tree(monkeypatch):
    monkeypatch.setattr(nodes.Tree, "root", property(lambda _: pytest.fail("It built the tree.")))


def test_generated_pages_give_parsels_values():
    for seed in range(40):
        plan = ScanPlan()
        for number in range(3):  # The third page is answered from a plan that has been learnt.
            assert_as_parsel(markup(random.Random(seed * 3 + number)), plan, seed)


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_real_pages_give_parsels_values(data):
    with gzip.open(data / "content/pages.jsonl.gz") as lines:
        for seed, line in enumerate(lines):
            assert_as_parsel(json.loads(line)["html"].encode(), ScanPlan(), seed, most=20)
    assert seed > 700


def test_the_usual_loop_needs_no_tree(no_tree):
    page = page_of(SHOP)
    first, second = rows = page.css("li.row")
    assert isinstance(rows, SelectorList) and isinstance(first, Selector) and first
    assert first.attrib == rows.attrib == {"class": "row", "data-id": "1"}
    assert rows.css("a::text").getall() == ["One", "Two"]
    assert second.css("b::text").re_first(r"[\d.]+") == "2.50"
    assert second.css("script::text").jmespath("n").get() == 2
    assert first.xpath("normalize-space(p)").get() == "a b"
    assert first.css("a").attrib == {"href": "/1", "rel": "a"}
    assert [page.follow(row.css("a")).url[-2:] for row in rows] == ["/1", "/2"]
    assert page.xpath("//@data-id").getall() == ["1", "2"]
    assert ItemLoader(selector=second).get_xpath("a/@href") == ["/2"]


def test_a_rows_html_and_what_stays_inside_it_need_no_tree(no_tree):
    row = page_of(b"<p>long" * 100 + SHOP).css("li.row")[0]
    assert row.css("a").get() == '<a href="/1" rel="a">One</a>'
    assert row.css("a + b::text, i::text").getall() == ["$1.50", "b"]
    assert row.xpath("a[contains(., 'One')]/following-sibling::*[1]/text()").get() == "$1.50"
    assert row.xpath("count(.//*)").get() == "4.0"


def test_the_rest_of_parsels_interface():
    row = page_of(SHOP).css("li.row")[0]
    assert str(row.css("a")[0]) == row.css("a").get() == '<a href="/1" rel="a">One</a>'
    assert row.re(r"\$(\d)") == ["1"] and "One" in repr(row.css("a::text"))
    assert row.xpath("a[@rel=$rel]/text()", rel="a").get() == "One"
    assert row.xpath("a[re:test(., '^O')][not(has-class('x'))]/@href").get() == "/1"
    assert row.xpath("following-sibling::li/@data-id").get() == "2"
    assert (row.type, row.root.text_content()[:3]) == ("html", "One")
    assert type(page_of(b"<form>").css("form")[0].root) is lxml_html.FormElement
    with pytest.raises(ValueError, match="XPath error"):
        row.xpath("a[")


def test_edits_to_the_tree_are_seen_by_later_selectors():
    page = page_of(SHOP)
    rows, links = page.css("li.row"), page.css("li.row").css("a")
    assert (page.css("h1::text").get(), rows[1].css("a::text").get()) == ("Shop", "Two")
    page.css("h1")[0].root.text = "New"
    rows[0].drop()
    links[1].root.text = "Deux"
    rows[1].root.set("data-id", "9")
    assert page.css("h1::text, a::text").getall() == ["New", "Deux"]
    assert (rows[1].css("a::text").get(), rows[1].attrib["data-id"]) == ("Deux", "9")
    assert len(page.css("li.row")) == 1


def test_a_row_keeps_its_own_values_where_scan_and_tree_disagree():
    page = page_of(b"<body></body></html><html id=late><p id=a>a</p>")
    assert (len(page.css("html [id]")), len(page.selector.css("html [id]"))) == (1, 2)
    assert page.css("html [id]").getall() == ['<p id="a">a</p>']


def test_selectors_built_from_a_pages_data_go_on_working():
    page = page_of("".join(f"<p id=p{n}><b>{n}</b>" for n in range(150)).encode())
    assert [page.css(f"#p{n}").css("b::text").get() for n in range(150)] == [*map(str, range(150))]


@pytest.mark.parametrize(
    "nest",
    [b"<div>x" * 100_000, b"<div>x" * 2100 + b"</div>" * 2100, b"<div>x</b>" * 6000],
    ids=["open", "closed", "stray end tags"],
)
def test_rows_nested_past_the_limit_are_refused_even_when_the_plan_expects_them(nest):
    plan = ScanPlan()
    for _ in range(3):
        assert page_of(b"<div>x", plan).css("div").css("::text").getall() == ["x"]
    deep = page_of(b"<title>t</title>" + nest, plan)
    assert deep.css("title::text").get() == "t"
    with pytest.raises(Refused, match="nested"):
        deep.css("div")


def test_a_page_is_freed_without_the_collector():
    page = page_of(SHOP)
    assert page.css("li").css("a").get() and page.css("h1::text").get()
    gone = weakref.ref(page), weakref.ref(page.css("li")[0]._tree)
    gc.disable()
    try:
        del page
        assert [reference() for reference in gone] == [None, None]
    finally:
        gc.enable()
