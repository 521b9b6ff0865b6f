import dataclasses

import itemloaders
import pytest
from hypothesis import given
from hypothesis import strategies as st
from itemloaders.processors import Join, MapCompose, TakeFirst
from parsel import Selector
from support.crawling import crawl

from fetchman2 import BaseProcessor, ItemLoader, Request, Response, Retry, UsageError
from fetchman2.testing import Stats

PAGE = """<h1>Emma</h1><h2>A novel</h2><p class="price">£12.50</p><h3> <b>moved</b> </h3>
<footer><a href="/a">one</a><a href="/b">two</a></footer>"""


class Book(ItemLoader):
    pass


def loader(kind=Book, page=PAGE, **options):
    response = Response(Request("http://books.test/"), content=page.encode())
    return kind(response=response, stats=Stats(), **options)


def counts(book):
    return {key.removeprefix("parser/Book/title/"): n for key, n in book.stats.items()}


def test_positions_count_selectors_by_field_and_kind():
    book = loader()
    book.add_css("title", ["h1::text", "h5::text"])
    book.add_css("title", ["h2::text", "h1::text"])
    book.add_css("title", "h2::text", name="h2")
    book.add_xpath("title", "//aside/text()", name="aside")
    book.add_css("price", ".price::text")

    assert counts(book) == dict.fromkeys(
        ["css/1", "css/2/missing", "css/3", "css/4", "css/5/h2", "xpath/1/aside/missing",
         "parser/Book/price/css/1"], 1,
    )  # fmt: skip
    assert book.load_item()["title"] == ["Emma", "A novel", "Emma", "A novel"]


def test_replacing_advances_the_position():
    book = loader().add_css("title", "h1::text").replace_css("title", "h2::text")
    book.replace_xpath("title", xpath="//h1/text()")
    assert counts(book) == {"css/1": 1, "css/2": 1, "xpath/1": 1}
    assert book.load_item() == {"title": ["Emma"]}


def test_a_hit_is_judged_after_the_regex_and_blank_text_is_none():
    book = loader().add_css("title", ["h1::text", ".price::text", "h3::text"], re=r"[\d.]+")
    book.add_css("title", "h3::text")
    assert list(counts(book)) == ["css/1/missing", "css/2", "css/3/missing", "css/4/missing"]
    assert book.get_collected_values("title") == ["12.50", " ", " "]


def test_first_match_stops_at_the_first_hit_and_keeps_later_positions():
    book = loader().add_css("title", ["h3::text", "h1::text", "h2::text"], first_match=True)
    assert book.load_item() == {"title": ["Emma"]}
    book.add_css("title", "h2::text")
    assert counts(book) == {"css/1/missing": 1, "css/2": 1, "css/4": 1}


def test_nested_loaders_keep_the_stats_and_the_item():
    book = loader()
    book.nested_css("footer").add_css("title", "a::text")
    book.nested_xpath("//aside").add_xpath("title", ".//a/text()")
    assert counts(book) == {"css/1": 1, "xpath/1/missing": 1}
    assert book.load_item() == {"title": ["one", "two"]}


def test_processors_context_variables_and_item_classes_work_as_in_itemloaders():
    @dataclasses.dataclass
    class Item:
        price: float = 0
        links: str = ""

    class Typed(ItemLoader):
        default_item_class = Item
        price_in = MapCompose(float)
        price_out = TakeFirst()
        links_in = MapCompose(
            lambda href, loader_context: loader_context["response"].nice_join(href)
        )
        links_out = Join()

    typed = loader(Typed).add_css("price", ".price::text", re=r"[\d.]+")
    typed.add_xpath("links", "//a[text()=$text]/@href", text="two")
    assert typed.load_item() == Item(12.5, "http://books.test/b")
    assert typed.get_css("h1::text", TakeFirst(), str.upper) == "EMMA"
    assert len(typed.stats) == 2
    assert isinstance(typed.selector, Selector)


def test_json_is_selected_with_jmespath():
    book = loader(page='{"book": {"name": "Emma", "stock": 0}}')
    book.add_jmes("title", ["title", "book.name"]).add_jmes("stock", "book.stock")
    assert book.load_item() == {"title": ["Emma"], "stock": [0]}
    assert list(counts(book)) == ["jmes/1/missing", "jmes/2", "parser/Book/stock/jmes/1"]


def test_mistakes_are_named():
    with pytest.raises(UsageError, match="response= or selector="):
        Book().add_css("title", "h1")
    with pytest.raises(UsageError, match="Write response=response"):
        Book(Response(Request("http://books.test/")))


QUERIES = st.lists(st.sampled_from(["h1::text", "h3::text", "h5", "a::attr(href)", "footer a"]))
CALLS = st.tuples(
    st.sampled_from(["add_css", "replace_css"]), st.sampled_from("ab"), QUERIES,
    st.sampled_from([None, r"\w+", "E(m+)"]),
)  # fmt: skip


@given(st.lists(CALLS, max_size=6))
def test_items_equal_itemloaders_own_and_each_selector_counts_once(calls):
    ours, theirs = loader(), itemloaders.ItemLoader(selector=Selector(PAGE))
    for method, field, queries, regex in calls:
        for each in (ours, theirs):
            getattr(each, method)(field, queries, re=regex)
    assert ours.load_item() == theirs.load_item()
    assert list(ours.stats.values()) == [1] * sum(len(call[2]) for call in calls)


def test_in_a_crawl_the_counts_reach_the_stats_and_a_retried_page_counts_once(site):
    site.pages["/"] = ["<h2>wait</h2>", PAGE]

    class Shop(BaseProcessor):
        def process(self, response):
            item = Book(selector=response.css("body")).add_css("title", "h1::text").load_item()
            if not item:
                raise Retry
            yield item

    assert crawl(Shop(start_requests=[site.url])).under("parser/") == {"Book/title/css/1": 1}
