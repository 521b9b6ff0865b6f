"""Sitemaps and pages for a `Site` to serve."""

from xml.sax.saxutils import escape

from support.site import Reply
from support.traps import prose

NAMESPACE = 'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"'


def _document(root, record, entries):
    rows = []
    for entry in entries:
        url, lastmod = (entry, None) if isinstance(entry, str) else entry
        dated = f"<lastmod>{lastmod}</lastmod>" if lastmod else ""
        rows.append(f"<{record}><loc>{escape(url)}</loc>{dated}</{record}>\n")
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<{root} {NAMESPACE}>\n{"".join(rows)}</{root}>'


def urlset(*entries):
    """An entry is a URL, or (URL, lastmod)."""
    return _document("urlset", "url", entries)


def index(*entries):
    return _document("sitemapindex", "sitemap", entries)


def typed(body, content_type):
    return Reply(body, headers={"Content-Type": content_type})


def article(title):
    text = f"The keepers of {title} rise before dawn, and walk the whole length of the wall. " * 4
    return (
        f'<!doctype html><html lang="en"><head><meta charset="utf-8"><title>{title}</title>'
        '<meta property="article:published_time" content="2024-05-01T10:00:00Z"></head><body>'
        '<nav><a href="/">Home</a> <a href="/shop">Shop</a></nav>'
        f"<article><h1>{title}</h1><p>{text}</p><p>{text[::-1]}</p></article></body></html>"
    )


def publish(site, *paths):
    """Serve an article at each path. Returns their URLs."""
    site.pages |= {path: article(f"page {site.port}{path[-50:]}") for path in paths}
    return [site.origin + path for path in paths]


def story(name, *hrefs, head=""):
    """An article whose words are its own, with links in its menu."""
    menu = "".join(f'<a href="{href}">More</a> ' for href in hrefs)
    body = "".join(f"<p>{prose((name, n))}</p>" for n in range(3))
    return (
        f'<!doctype html><html lang="en"><head><title>{name}</title>{head}</head>'
        f"<body><nav>{menu}</nav><article><h1>{name}</h1>{body}</article></body></html>"
    )


def paths_of(result):
    return sorted("/" + row["url"].split("/", 3)[3] for row in result.collected)
