"""`fetchman2.testing`, on saved pages and recordings."""

from pathlib import Path

import pytest
from support.crawling import Follow, crawl
from support.site import redirect

from fetchman2 import BaseProcessor, FetchmanError, Request, UsageError
from fetchman2.testing import replay, run_callback


class Shop(BaseProcessor):
    def book(self, response):
        self.stats.inc_value("books")
        yield {"title": response.css("h1::text").get(), **response.meta}
        yield response.follow("next", self.priced)

    def priced(self, response):
        return {"price": self.fetch(response.follow("/price")).text}


def test_a_callback_runs_on_a_saved_page():
    Path("emma.html").write_bytes('<meta charset="cp1252"><h1>Émma</h1>'.encode("cp1252"))
    output = run_callback(Shop().book, "emma.html", "http://a.test/b/", meta={"shelf": 3})
    assert output.items == [{"title": "Émma", "shelf": 3}]
    assert [(r.url, r.callback) for r in output.requests] == [("http://a.test/b/next", "priced")]
    assert output.stats == {"books": 1}
    with pytest.raises(UsageError, match="test it on a recording"):
        run_callback(Shop().priced, "emma.html")
    with pytest.raises(UsageError, match=r"such as Books\(\).book"):
        run_callback(Shop.book, "emma.html")


def test_a_callback_runs_on_a_recording_and_a_failing_replay_raises(site):
    site.pages |= {"/old": redirect("/"), "/": "page", "/price": "12"}
    crawl([Request(site.url + "old"), site.url + "price"], record="rec")
    assert run_callback(Shop().priced, "rec", site.url + "old").items == [{"price": "12"}]
    with pytest.raises(FetchmanError, match=r"Health gate: process\.h1"):
        replay(Follow(start_requests=[site.url], required_fields=["h1"]), "rec")
