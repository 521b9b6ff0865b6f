"""Runs Scrapy spiders on the engine: the same items, or a refusal that names what is lacking."""
