"""What every crawler under test is asked to do. The runner sets these variables."""

import os

START = os.environ["START"]
OUTPUT = os.environ["OUTPUT"]
CONCURRENCY = 64
LINKS = "a::attr(href)"
ON_SITE = "/site/"

# With LINKS, these make 3 and 10 selectors.
FIELDS = {
    "small": {"title": "title::text", "headings": "h2::text"},
    "web": {
        "title": "title::text",
        "h1": "h1::text",
        "h2": "h2::text",
        "description": 'meta[name="description"]::attr(content)',
        "og_title": 'meta[property="og:title"]::attr(content)',
        "canonical": 'link[rel="canonical"]::attr(href)',
        "images": "img::attr(src)",
        "times": "time::attr(datetime)",
        "paragraphs": "p::text",
    },
}[os.environ["WORKLOAD"]]
