import asyncio
import json
import shutil
from urllib.parse import urljoin

from crawlee import ConcurrencySettings, Request, crawlers
from crawlee.http_clients import ImpitHttpClient
from crawlee.storage_clients import MemoryStorageClient
from parsel import Selector
from workload import CONCURRENCY, MANY_HOSTS, NAME, STARTS, requests_of

KIND = {"api": "Http", "soup": "BeautifulSoup", "render": "Playwright"}.get(NAME, "Parsel")
BROWSER = {"executable_path": shutil.which("chromium"), "chromium_sandbox": False}


async def page_of(context):
    if NAME == "api":
        return json.loads(await context.http_response.read())
    if NAME == "render":
        return Selector(await context.page.content())
    return context.soup if NAME == "soup" else context.selector


async def main(output):
    crawler = getattr(crawlers, f"{KIND}Crawler")(
        storage_client=MemoryStorageClient(),
        http_client=ImpitHttpClient(verify=False),
        concurrency_settings=ConcurrencySettings(
            min_concurrency=CONCURRENCY,
            desired_concurrency=CONCURRENCY,
            max_concurrency=CONCURRENCY,
        ),
        configure_logging=False,
        respect_robots_txt_file=MANY_HOSTS,
        **{"browser_launch_options": BROWSER} if NAME == "render" else {},
    )

    @crawler.router.default_handler
    async def handle(context):
        url = context.request.url

        def follow(href, meta=None, priority=0):
            link = urljoin(url, href)
            return Request.from_url(link, user_data=meta) if meta else link

        await context.add_requests([*requests_of(await page_of(context), url, follow, output)])

    await crawler.run(STARTS)


with open("items.jsonl", "w") as file:
    asyncio.run(main(file))
