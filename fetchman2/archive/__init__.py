"""WARC files: reading them, recording a crawl, and replaying it."""
