from workload import CONCURRENCY, FIELDS, LINKS, ON_SITE, START

from fetchman2 import BaseProcessor, Request


class Bench(BaseProcessor):
    allowed_domains = ["127.0.0.1"]
    start_requests = [Request(START)]
    settings = {"concurrency": CONCURRENCY, "host_concurrency": CONCURRENCY}

    def process(self, response):
        fields = {name: response.css(query).getall() for name, query in FIELDS.items()}
        yield {"url": response.url, **fields}
        for href in response.css(LINKS).getall():
            if href.startswith(ON_SITE):
                yield response.follow(href)
