"""Debian's copies of documentation sites, each built by another tool, and where their text is."""

import re
from collections import Counter
from pathlib import Path

import lxml.html

from fetchman2.content import learn_templates

DOCS = Path("/usr/share/doc")
MANUALS = {
    "Python (Sphinx)": ("python3/html", "//div[@role='main']"),
    "PostgreSQL (DocBook)": (
        "postgresql-doc-15/html",
        "/html/body/div[not(@class='navheader' or @class='navfooter')]",
    ),
    "Apache httpd (own XSLT)": ("apache2-doc/manual/en", "//div[@id='page-content']"),
}
BLOCKS = "p div li dt dd td th pre br h1 h2 h3 h4 h5 h6 caption"


def word_f1(found, wanted):
    """Over the two bags of words, as WCXB defines it. A Han or kana character is a word."""
    ours, theirs = (
        Counter(re.findall(r"\w+", re.sub("[\u3040-\u30ff\u3400-\u9fff]", r" \g<0> ", t.lower())))
        for t in (found, wanted)
    )
    size = ours.total() + theirs.total()
    return 2 * (ours & theirs).total() / size if size else 1.0


def known_text(html, rule):
    """Read without any of fetchman2's code."""
    root = lxml.html.fromstring(html.encode(), parser=lxml.html.HTMLParser(encoding="utf-8"))
    lxml.etree.strip_elements(root, "script", "style", with_tail=False)
    for block in root.iter(*BLOCKS.split()):
        block.text, block.tail = f" {block.text or ''}", f" {block.tail or ''}"
    return " ".join(element.text_content() for element in root.xpath(rule))


def try_templates(folder, rule, every=1):
    """Learn from half of the pages. Returns the templates, and their F1 on each of the others."""
    paths = sorted((DOCS / folder).rglob("*.html"))[::every]
    assert paths, f"{DOCS / folder} is not installed"
    templates = learn_templates(path.read_text("utf-8") for path in paths[::2])
    scores = {}
    for path in paths[1::2]:
        html = path.read_text("utf-8")
        if wanted := known_text(html, rule):
            content = templates.extract(html)
            scores[path] = word_f1(known_text(content.html, ".") if content else "", wanted)
    return templates, scores
