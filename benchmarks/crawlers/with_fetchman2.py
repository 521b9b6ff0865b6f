from workload import CONCURRENCY, LIMIT, NAME, STARTS, callback

from fetchman2 import BaseProcessor, Request, Response

read = {"api": Response.json, "soup": Response.get_soup}.get(NAME)


class Bench(BaseProcessor):
    allowed_domains = ["127.0.0.1", "bench.test"]
    start_requests = [Request(url, render=NAME == "render") for url in STARTS]
    settings = {
        "concurrency": CONCURRENCY,
        "host_concurrency": CONCURRENCY,
        "max_pages": LIMIT or None,
    }

    def process(self, response):
        return callback(read(response) if read else response, response.url, response.follow)
