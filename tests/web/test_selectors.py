"""The scan and the tree give the same values, whatever a callback has asked for before."""

import gzip
import json
import pickle
from operator import methodcaller

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetchman2 import Request, Response
from fetchman2.web.queries import on_page
from fetchman2.web.scan import ScanPlan

SELECTORS = [
    "title::text", "h1::text", "p::text", "p ::text", "a::attr(href)", "div > a::text",
    "li:nth-child(2)::text", "div.a p::text", "img::attr(src)", "meta[name]::attr(content)",
    "td::text", "h1 + p::text", "[id]::attr(id)", "b:not(.a)::text",
    "script::text", "i::attr(title)", "source::attr(src)", "wbr + b::text", "li:last-child::text",
]  # fmt: skip
USES = [methodcaller("get"), bool, methodcaller("getall")]
TAGS = ["div", "p", "a", "b", "li", "ul", "h1", "table", "tr", "td", "span"]
openings = st.builds(
    "<{}{}>".format,
    st.sampled_from(TAGS),
    st.sampled_from(["", ' class="a b"', " id=x", " href='/?a=1&amp;b'", " CLASS=a"]),
)
markup = st.lists(
    openings
    | st.sampled_from(TAGS).map("</{}>".format)
    | st.sampled_from(
        [
            "text",
            " é ",
            "&lt;&nbsp;&#8364;",
            "<!-- <p> -->",
            "<br>",
            "<wbr>",
            "<SOURCE src=s>",
            "<track/>",
            "<embed\nsrc=e>",
            "</embed>",
            "<i title='<wbr>'><!-- <source> --></i>",
            "<img src=i>",
            "<script>'<p><embed>'</script>",
        ]
    )
    | st.sampled_from(["\r\n", "\0", "a < b", "</body>", "</html>"]),
    min_size=5,
    max_size=40,
).map("".join)


def page_of(content, plan=None, content_type="text/html; charset=utf-8"):
    page = Response(Request("http://a.example/"), 200, {"Content-Type": content_type}, content)
    page.scan_plan = plan
    return page


def differences(content, plan):
    page = page_of(content, plan)
    scanned = {query: page.css(query).getall() for query in SELECTORS}
    from_tree = {query: page.selector.css(query).getall() for query in SELECTORS}
    return {q: (scanned[q], from_tree[q]) for q in SELECTORS if scanned[q] != from_tree[q]}


SHARED_PLAN = ScanPlan()


@given(markup)
def test_the_scan_and_the_tree_agree(body):
    assert all(on_page(query, "css") for query in SELECTORS)
    content = f"<!doctype html><title>t</title><body>{body}".encode()
    assert differences(content, SHARED_PLAN) == differences(content, ScanPlan()) == {}


@given(
    st.lists(markup, min_size=3, max_size=4),
    st.lists(
        st.tuples(st.sampled_from(SELECTORS), st.sampled_from(USES)),
        min_size=1,
        max_size=3,
    ),
    st.randoms(),
)
def test_values_do_not_depend_on_what_was_asked_before(bodies, calls, random):
    plan = ScanPlan()
    for body in bodies:
        page = page_of(f"<!doctype html><title>t</title><body>{body}".encode(), plan)
        for query, use in random.choices(calls, k=4):
            assert use(page.css(query)) == use(page.selector.css(query))


@pytest.mark.parametrize("declaration", ['<meta charset="koi8-r">', ""])
def test_a_scan_that_ends_early_still_finds_the_encoding_further_on(declaration):
    text = "Мы читали эту книгу весь вечер, и никто не хотел спать. " * 20
    content = f"<title>Да</title>{' ' * 600}{declaration}<p>{text}".encode("koi8-r")
    assert page_of(content, content_type="text/html").css("title::text").get() == "Да"


def test_values_are_those_of_the_moment_of_selecting():
    page = page_of(b"<p>a</p><p>b</p>")
    before = page.css("p::text")
    page.css("p")[0].drop()
    assert (before.get(), page.css("p::text").get()) == ("a", "b")
    assert pickle.loads(pickle.dumps(before)).getall() == before[:5].getall() == ["a", "b"]


def test_void_elements_are_empty_and_text_that_looks_like_them_is_untouched():
    page = page_of(b"<p>a<wbr>b<p>c<embed src=e>d<textarea><wbr></textarea><a title=<wbr>e</a>")
    assert [p.xpath("string()").get() for p in page.css("p")] == ["ab", "cd<wbr>e"]
    assert [e.attrib for e in page.css("embed, a")] == [{"src": "e"}, {"title": "<wbr"}]


def test_a_page_may_be_cut_off_anywhere():
    whole = (
        '<!doctype html><META charset="utf-8"><!-- c --><p id=a>é&amp;<script>1</script>'.encode()
    )
    for end in range(len(whole)):
        page = page_of(whole[:end], content_type="")
        assert page.text.startswith("<!doctype html>"[:end])
        assert len(page.css("p::text")) == len(page.css("p").xpath("text()"))


@pytest.mark.slow
def test_the_scan_and_the_tree_agree_on_real_pages(data):
    with gzip.open(data / "content/pages.jsonl.gz") as lines:
        rows, plan = list(map(json.loads, lines)), ScanPlan()
    found = {row["id"]: list(differences(row["html"].encode(), plan)) for row in rows}
    assert len(rows) > 700
    assert {page: queries for page, queries in found.items() if queries} == {}


@pytest.mark.slow
@pytest.mark.parametrize("content_type", ["text/html", "text/html; charset=utf-8"])
def test_a_scan_that_ends_early_gives_the_first_value_on_real_pages(data, content_type):
    with gzip.open(data / "content/pages.jsonl.gz") as lines:
        pages = [json.loads(line)["html"].encode() for line in lines]
    for content in pages:
        whole = page_of(content, content_type=content_type)
        for query in SELECTORS:
            first = page_of(content, content_type=content_type).css(query).get()
            assert first == next(iter(whole.css(query).getall()), None), query
