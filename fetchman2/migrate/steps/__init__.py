"""The built-in steps between the crawl and Plone, and the local outputs."""
