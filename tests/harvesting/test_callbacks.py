import pytest
from support.crawling import crawl
from support.site import links
from support.sitemaps import urlset

from fetchman2 import Halt, SitemapProcessor, UsageError


class Shop(SitemapProcessor):
    def offer(self, response):
        yield {"offer": response.url[-1]}

    def book(self, response):
        yield {"book": response.url[-1]}

    sitemap_callbacks = {"/book/sale": offer, "/book/": "book"}


@pytest.mark.parametrize("follow_links", [False, True])
def test_each_page_goes_to_the_callback_of_the_first_pattern_that_matches(site, follow_links):
    pages = ["book/1", "book/sale-2", "about"]
    site.pages = {f"/{page}": links("/book/3") for page in [*pages, "", "book/3"]}
    site.pages["/sitemap.xml"] = urlset(*(site.url + page for page in pages))
    result = crawl(Shop(site.url + "sitemap.xml", follow_links=follow_links))
    linked = [{"book": "3"}] * follow_links
    assert sorted(result.collected, key=str) == [{"book": "1"}, *linked, {"offer": "2"}]
    assert (result.exit_code, "/about" in site.paths) == (0, False)


def test_a_resumed_harvest_has_lost_no_attribute(site, caplog):
    class Stopping(Shop):
        def book(self, response):
            raise Halt("enough")

    site.pages = {"/book/1": "book", "/sitemap.xml": urlset(site.url + "book/1")}
    for _ in range(2):
        with pytest.raises(Halt):
            crawl(Stopping(site.url, learn=True))
    assert caplog.messages == []


def test_a_misspelt_callback_is_refused_at_once():
    with pytest.raises(UsageError, match="Did you mean 'book'"):
        Shop("https://a.example/", sitemap_callbacks={"/": "bok"})
