"""Site migration: a crawl, then steps over the whole site, then Plone, Markdown or HTML."""
