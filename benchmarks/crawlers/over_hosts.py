"""Fetches `pages` pages from each of `hosts` loopback hosts."""

from fetchman2 import BaseProcessor, Request


def address(number):
    return f"127.1.{number // 250}.{number % 250 + 1}"


class OverHosts(BaseProcessor):
    spider_id = "hosts"

    def __init__(self, port, hosts, pages):
        self.port, self.pages = port, int(pages)
        self.allowed_domains = [address(number) for number in range(int(hosts))]

    def start_requests(self):
        for page in range(self.pages):
            for host in self.allowed_domains:
                yield Request(f"http://{host}:{self.port}/{page}")

    def process(self, response):
        yield {"url": response.url, "h1": response.css("h1::text").get()}
