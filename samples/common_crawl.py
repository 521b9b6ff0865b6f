"""The titles of a site's pages, from Common Crawl, without a request to the site itself.

python samples/common_crawl.py example.com
"""

import sys
from collections.abc import Iterator

from fetchman2 import SpiderCore
from fetchman2.commoncrawl import Capture, CaptureProcessor, ClusterIndex, JsonLinesFolder, Query


class Titles(CaptureProcessor):
    def process_capture(self, capture: Capture) -> Iterator[dict[str, object]]:
        yield {
            "url": capture.url,
            "captured": capture.metadata.domain_record.timestamp,
            "title": capture.css("title::text").get(),
        }


if __name__ == "__main__":
    query = Query(sys.argv[1], "domain", since="2024-01-01", limit=100, unique_urls=True)
    core = SpiderCore(Titles(query, index=ClusterIndex()), output=JsonLinesFolder("titles"))
    result = core.start()
    print(result.summary())
    sys.exit(result.exit_code)
