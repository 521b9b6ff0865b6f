import logging

from scrapling.fetchers import FetcherSession
from scrapling.spiders import Spider
from workload import CONCURRENCY, FIELDS, LINKS, ON_SITE, OUTPUT, START


class Bench(Spider):
    name = "bench"
    start_urls = [START]
    concurrent_requests = CONCURRENCY
    logging_level = logging.WARNING

    def configure_sessions(self, manager):
        manager.add("default", FetcherSession(verify=False, stealthy_headers=False))

    async def parse(self, response):
        fields = {name: response.css(query).getall() for name, query in FIELDS.items()}
        yield {"url": response.url, **fields}
        for href in response.css(LINKS).getall():
            if href.startswith(ON_SITE):
                yield response.follow(href)


Bench().start().items.to_jsonl(OUTPUT)
