"""Programs as users of fetchman 0.4 wrote them."""

import json
from pathlib import Path

from bs4 import BeautifulSoup
from support.site import Reply, links

from fetchman2 import (
    BaseProcessor,
    ConsolePipeline,
    ItemPipeline,
    LinkExtractor,
    Request,
    Rule,
    SpiderCore,
    check,
    pipeItem,
)


def test_a_checked_process_that_follows_every_link_with_soup(site):
    site.pages["/"] = links("a", "mailto:a@b.example", "javascript:void(0)", "http://x.invalid/")
    site.pages["/a"] = links("/")

    class Everything(BaseProcessor):
        spider_id = "everything"
        spider_name = "Every link"
        allowed_domains = ["127.0.0.1"]
        start_requests = [Request(url=site.url, priority=0)]

        @check
        def process(self, response):
            for a in BeautifulSoup(response.m_response.content, "lxml").select("a"):
                yield Request(url=response.nice_join(a["href"]))

    result = SpiderCore(Everything()).start()
    assert (site.paths, result["bad_link"], result.exit_code) == (["/", "/a"], 2, 0)


def test_rules_alone_with_images_on_a_second_domain(site, make_site):
    images = make_site("127.0.0.2")
    images.default = Reply(b"\x89PNG", headers={"Content-Type": "image/png"})
    site.pages["/"] = links("/list/2", "/about")
    site.pages["/list/2"] = links("/album/7")
    site.pages["/album/7"] = links("/album/7/2")
    site.pages["/album/7/2"] = f'<img src="{images.url}p/1.png">'

    class Pictures(BaseProcessor):
        spider_id = "pictures"
        allowed_domains = ["127.0.0.1", "127.0.0.2"]
        start_requests = [Request(url=site.url)]
        rules = (
            Rule(LinkExtractor(regex_str=images.url + r"p/\d+\.png"), callback="save", priority=3),
            Rule(LinkExtractor(regex_str=site.url + r"album/\d+"), priority=1),
            Rule(LinkExtractor(regex_str=site.url + r"album/\d+/\d+"), priority=2),
            Rule(LinkExtractor(regex_str=site.url + r"list/\d+"), priority=0),
        )

        def save(self, response):
            if response.m_response:
                Path("picture.png").write_bytes(response.m_response.content)

    assert SpiderCore(Pictures(), batch_size=2, time_sleep=0.001).start()["done"] == 5
    assert Path("picture.png").read_bytes() == b"\x89PNG"


def test_a_printing_pipeline_and_a_decorator_of_the_users_own(site, capsys):
    site.default = "<h1>é</h1>"

    def logged(function):
        def wrapper(self, response):
            return function(self, response)

        return wrapper

    class Printing(ItemPipeline):
        def process_item(self, item):
            print(json.dumps(item))

    class Decorated(BaseProcessor):
        start_requests = [Request(site.url)]

        @logged
        def process(self, response):
            yield Request(site.url + "detail", callback=self.detail)

        @logged
        def detail(self, response):
            yield pipeItem(["mine", "console"], {"h1": response.get_soup().h1.text})

    spider = SpiderCore(Decorated()).set_pipeline(Printing(), "mine")
    spider.set_pipeline(ConsolePipeline(), "console").start()
    assert capsys.readouterr().out.splitlines() == ['{"h1": "\\u00e9"}', '{"h1":"é"}']
