"""Scrapy; with the variable REDIS, on scrapy-redis's scheduler."""

import os

import scrapy
from scrapy.crawler import CrawlerProcess
from workload import CONCURRENCY, LIMIT, MANY_HOSTS, NAME, STARTS, callback

if NAME == "soup":
    from bs4 import BeautifulSoup

SETTINGS = {
    "CLOSESPIDER_ITEMCOUNT": LIMIT,
    "CONCURRENT_REQUESTS": CONCURRENCY,
    "CONCURRENT_REQUESTS_PER_DOMAIN": CONCURRENCY,
    "FEEDS": {"items.jsonl": {"format": "jsonlines", "encoding": "utf-8"}},
    "LOG_LEVEL": "WARNING",
    "METAREFRESH_ENABLED": False,
    "ROBOTSTXT_OBEY": MANY_HOSTS,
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
        for url in STARTS:
            yield scrapy.Request(url)

    def parse(self, response):
        page = response.json() if NAME == "api" else response
        if NAME == "soup":
            page = BeautifulSoup(response.text, "lxml")
        return callback(page, response.url, response.follow)


if __name__ == "__main__":
    process = CrawlerProcess(SETTINGS)
    process.crawl(Bench)
    process.start()
