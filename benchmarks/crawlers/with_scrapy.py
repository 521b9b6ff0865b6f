"""Scrapy; with the variable REDIS, on scrapy-redis's scheduler."""

import os

import scrapy
from scrapy.crawler import CrawlerProcess
from workload import CONCURRENCY, FIELDS, LINKS, ON_SITE, OUTPUT, START

SETTINGS = {
    "CONCURRENT_REQUESTS": CONCURRENCY,
    "CONCURRENT_REQUESTS_PER_DOMAIN": CONCURRENCY,
    "FEEDS": {OUTPUT: {"format": "jsonlines", "encoding": "utf-8"}},
    "LOG_LEVEL": "WARNING",
    "TELNETCONSOLE_ENABLED": False,
}
if "REDIS" in os.environ:
    SETTINGS |= {
        "REDIS_URL": os.environ["REDIS"],
        "SCHEDULER": "scrapy_redis.scheduler.Scheduler",
        "DUPEFILTER_CLASS": "scrapy_redis.dupefilter.RFPDupeFilter",
    }


class Bench(scrapy.Spider):
    name = "bench"

    async def start(self):
        yield scrapy.Request(START)

    def parse(self, response):
        fields = {name: response.css(query).getall() for name, query in FIELDS.items()}
        yield {"url": response.url, **fields}
        for href in response.css(LINKS).getall():
            if href.startswith(ON_SITE):
                yield response.follow(href)


if __name__ == "__main__":
    process = CrawlerProcess(SETTINGS)
    process.crawl(Bench)
    process.start()
