"""What a request tells of the page that led to it."""

import pytest
from support.crawling import Follow, crawl
from support.site import links, redirect

from fetchman2 import BaseProcessor, ImagesPipeline, LinkExtractor, Request, Rule
from fetchman2.web.urls import referrer_for


def referers(site):
    return {hit.path: hit.headers["Referer"] for hit in site.hits if hit.path != "/robots.txt"}


@pytest.mark.parametrize(
    ("page", "url", "told"),
    [
        ("https://u:secret@a.example/p?q=1#f", "https://a.example/x", "https://a.example/p?q=1"),
        ("https://a.example/p?q=1", "https://a.example:8443/", "https://a.example/"),
        ("https://a.example/p?q=1", "https://a.example.org/", "https://a.example/"),
        ("http://a.example/p", "https://a.example/", "http://a.example/"),
        ("https://a.example/p", "http://a.example/", ""),
        ("http://a.example/" + "p" * 5000, "http://a.example/", "http://a.example/"),
    ],
    ids=["same origin", "port", "host", "upgrade", "downgrade", "long"],
)
def test_the_default_policy_of_browsers(page, url, told):
    assert referrer_for(url, page) == told


def test_links_and_their_redirects_carry_it(both_schedulers, site, make_site):
    other, start = make_site(), site.url + "?page=1"
    site.pages["/?page=1"] = links("/near", "/hop", other.url + "far")
    site.pages["/hop"], other.pages["/far"] = redirect("/end"), redirect(site.url + "back")
    crawl(start.replace("//", "//user:secret@"))
    assert referers(other) == {"/far": site.url}
    assert referers(site) == {
        "/?page=1": None, "/near": start, "/hop": start, "/end": start, "/back": site.url,
    }  # fmt: skip
    assert {hit.headers["Referer"] for hit in other.hits_of("/robots.txt")} == {None}


class Mixed(BaseProcessor):
    def process(self, response):
        if response.url.endswith("/page"):
            yield {"image_urls": [response.nice_join("/picture")]}
            yield Request(response.nice_join("/made"))
            yield response.follow("/own", headers={"Referer": "http://elsewhere.example/"})
            yield self.fetch(response.nice_join("/fetched")).follow("/deeper")


@pytest.mark.parametrize("is_on", [True, False])
def test_files_and_fetches_carry_it_unless_it_is_turned_off(site, is_on):
    site.default, page = "", site.url + "page"
    crawl(Mixed(start_requests=page, pipelines=[ImagesPipeline("out")]), referer=is_on)
    told = {"/picture": page, "/made": page, "/fetched": page, "/deeper": site.url + "fetched"}
    always = {"/page": None, "/own": "http://elsewhere.example/"}
    assert referers(site) == always | (told if is_on else dict.fromkeys(told))


def test_a_page_that_two_others_lead_to_is_still_one_and_unchanged(site):
    site.pages |= {"/a": links("/shared"), "/b": links("/shared"), "/shared": ""}
    crawl(Follow(start_requests=[site.url + "a", site.url + "b"]), incremental=True, concurrency=1)
    again = crawl(Follow(start_requests=site.url + "b"), incremental=True)
    sent = [hit.headers["Referer"] for hit in site.hits_of("/shared")]
    assert (sent, again.collected) == ([site.url + "a", site.url + "b"], [])


def test_rules_follow_frames(site):
    site.pages["/"] = '<frameset><frame src="menu"></frameset>'
    site.pages["/menu"] = '<iframe src="inner"></iframe><iframe src="about:blank"></iframe>'
    crawl(BaseProcessor(start_requests=site.url, rules=[Rule(LinkExtractor())]))
    assert referers(site) == {"/": None, "/menu": site.url, "/inner": site.url + "menu"}


def test_a_form_carries_it_even_as_a_start_request(site, make_site):
    other = make_site()
    site.pages |= {"/form?p=1": "<form method=post action=/go>", "/go": redirect(other.url, 307)}

    class Search(BaseProcessor):
        def start_requests(self):
            yield self.fetch(site.url + "form?p=1").form({"q": "a"})

    crawl(Search())
    assert (referers(site)["/go"], referers(other)) == (site.url + "form?p=1", {"/": site.url})
    assert other.hits[-1].headers["Origin"] == "null"
