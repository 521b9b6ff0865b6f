import os
from pathlib import Path

import scrapy
from scrapy.exceptions import CloseSpider
from scrapy.linkextractors import LinkExtractor
from scrapy.spiders import CrawlSpider, CSVFeedSpider, Rule, SitemapSpider, XMLFeedSpider

ROOT = os.environ.get("SITE", "")


class Tree(CrawlSpider):
    name = "tree"
    start_urls = [ROOT + "/0"]
    rules = [Rule(LinkExtractor(deny="/7$"), callback="page", follow=True, cb_kwargs={"via": "a"})]

    def page(self, response, via):
        yield {"n": int(response.css("h1::text").get()), via: response.meta["link_text"]}


class Sitemap(SitemapSpider):
    name = "sitemap"
    sitemap_urls = [ROOT + "/robots.txt"]
    sitemap_rules = [("/[12]$", "page")]
    custom_settings = {"COOKIES_ENABLED": False, "DOWNLOAD_DELAY": 0.01}

    def page(self, response):
        yield {"url": response.url}


class Xml(XMLFeedSpider):
    name = "xml"
    start_urls = [ROOT + "/feed.xml"]

    def parse_node(self, response, node):
        return {"title": node.xpath("title/text()").get()}


class Csv(CSVFeedSpider):
    name = "csv"
    start_urls = [ROOT + "/feed.csv"]
    custom_settings = {
        "FEEDS": {"%(name)s.jl": {"format": "jsonlines"}},
        "FEED_EXPORT_FIELDS": {"name": "Name"},
    }

    def parse_row(self, response, row):
        return row


class Closing(scrapy.Spider):
    name = "closing"
    start_urls = [ROOT + "/page"]

    def parse(self, response, n=0):
        yield {"n": n}
        if n == 2:
            raise CloseSpider("enough")
        yield response.request.replace(cb_kwargs={"n": n + 1})

    def closed(self, reason):
        Path("closed.json").write_text(f'"{reason}"')
