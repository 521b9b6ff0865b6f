import asyncio
import json
from urllib.parse import urljoin

from crawlee import ConcurrencySettings
from crawlee.crawlers import ParselCrawler
from crawlee.http_clients import ImpitHttpClient
from crawlee.storage_clients import MemoryStorageClient
from workload import CONCURRENCY, FIELDS, LINKS, ON_SITE, OUTPUT, START


async def main(output):
    crawler = ParselCrawler(
        storage_client=MemoryStorageClient(),
        http_client=ImpitHttpClient(verify=False),
        concurrency_settings=ConcurrencySettings(
            min_concurrency=CONCURRENCY,
            desired_concurrency=CONCURRENCY,
            max_concurrency=CONCURRENCY,
        ),
        configure_logging=False,
    )

    @crawler.router.default_handler
    async def handle(context):
        page, url = context.selector, context.request.url
        fields = {name: page.css(query).getall() for name, query in FIELDS.items()}
        output.write(json.dumps({"url": url, **fields}) + "\n")
        hrefs = page.css(LINKS).getall()
        await context.add_requests([urljoin(url, h) for h in hrefs if h.startswith(ON_SITE)])

    await crawler.run([START])


with open(OUTPUT, "w") as file:
    asyncio.run(main(file))
