import logging

from scrapling.fetchers import FetcherSession
from scrapling.spiders import Spider
from workload import CONCURRENCY, NAME, STARTS, requests_of

if NAME == "soup":
    from bs4 import BeautifulSoup


class Bench(Spider):
    name = "bench"
    start_urls = STARTS
    concurrent_requests = CONCURRENCY
    logging_level = logging.WARNING

    def configure_sessions(self, manager):
        manager.add("default", FetcherSession(verify=False, stealthy_headers=False))

    async def parse(self, response):
        page = response.json() if NAME == "api" else response
        if NAME == "soup":
            page = BeautifulSoup(response.body.decode(errors="replace"), "lxml")
        for request in requests_of(page, response.url, response.follow, output):
            yield request


logging.disable(logging.INFO)
with open("items.jsonl", "w") as output:
    Bench().start()
