"""What one callback hands to another: `cb_kwargs`, and items in it and in `meta`."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from support.crawling import crawl, fetchman2, read_jsonl, write_spider
from support.site import links, redirect

from fetchman2 import BaseProcessor, Request, UsageError, check
from fetchman2.testing import run_callback


@dataclass
class Book:
    title: str
    price: str | None = None


class Shop(BaseProcessor):
    title = "Emma"

    def process(self, response):
        book = Book(self.title)
        yield response.follow("/old", self.detail, cb_kwargs={"book": book}, meta={"twin": book})

    @check
    def detail(self, response, book):
        assert response.meta.get("twin", book) == book
        book.price = response.css("b::text").get()
        yield book


@pytest.fixture
def shop(site):
    site.pages |= {"/": links(), "/old": redirect("/new"), "/new": ["", "<b>3</b>"]}
    return site


def test_an_item_rides_through_a_redirect_and_a_retry(shop):
    assert crawl(Shop(start_requests=shop.url)).collected == [Book("Emma", "3")]


def test_other_cb_kwargs_make_a_page_count_as_changed(shop):
    titles = []
    for title in ("Emma", "Emma", "Persuasion"):
        start = Request(shop.url, meta={"incremental": False})
        result = crawl(Shop(start_requests=start, title=title), incremental=True)
        titles.append([book.title for book in result.collected])
    assert titles == [["Emma"], [], ["Persuasion"]]


def test_run_callback_passes_cb_kwargs():
    Path("page.html").write_text("<b>4</b>")
    output = run_callback(Shop().detail, "page.html", cb_kwargs={"book": Book("Emma")})
    assert output.items == [Book("Emma", "4")]


def test_a_callback_in_the_place_of_data_says_what_to_write():
    with pytest.raises(UsageError, match=r"Request\(url, callback=self.detail\)"):
        Request("https://a.example/", Shop().detail)


SPIDER = """
from dataclasses import dataclass
from fetchman2 import BaseProcessor, Halt, Request

@dataclass
class Book:
    title: str

class Shop(BaseProcessor):
    def start_requests(self):
        yield Request(self.url, cb_kwargs={"book": Book("Emma")})

    def process(self, response, book):
        if response.text == "closed":
            raise Halt("closed")
        yield {"title": book.title, "kind": type(book).__name__}
"""


@pytest.mark.slow
def test_a_request_whose_class_is_gone_fails_alone_and_can_be_retried(site):
    site.pages["/"] = ["closed", "open"]
    run = ["run", write_spider(SPIDER), "-a", f"url={site.url}", "-o", "out.jsonl"]
    fetchman2(*run, expect=1)
    write_spider(SPIDER.replace("Book", "Volume"))
    assert "the class spider:Book" in fetchman2(*run, expect=1).stderr
    fetchman2("retry", "shop")
    write_spider(SPIDER)
    fetchman2(*run)
    assert read_jsonl("out.jsonl") == [{"title": "Emma", "kind": "Book"}]
