"""With `html5`, selectors see the tree that Chromium builds."""

import json
import random

import pytest
from lxml import etree

from fetchman2 import Request, Response

pytestmark = pytest.mark.slow

TAGS = """a b i p div span h1 h3 ul li dl dt dd table caption colgroup tbody thead tr td th form
    button select option optgroup pre font nobr section svg math mi template o:p
    body head html textarea title"""
ATTRIBUTES = [
    "", "", " class='a  b'", " ID=x id=y", " hidden", ' @click="a<b"', " href='?a&copy=1&amp;b'",
    " viewBox=1", " xlink:href=x", " /",
]  # fmt: skip
OTHER = [
    "text", " é ", "\r\n", "&nbsp;&notit;&#128;", "a < b", "<!-- c -->", "<!--a--b--->", "<br>",
    "</br>", "<hr>", "<img src=i>", "<input type=hidden>", "<wbr>", "<col>", "<![CDATA[d]]>",
    "<script>'<p>'</script>", "<style>a>b{}</style>", "a\0b", "<svg><foreignObject>",
]  # fmt: skip
# Seeds where the parser reopens a <b> for the line break that a <pre> drops. Chromium does not.
KNOWN = {645, 1774}
# Names are compared in lower case, and a template's content counts as its children.
OUTLINES = """pages => {
    const outline = node => node.nodeType == 3 ? node.data : node.nodeType == 8 ? [node.data] : [
        node.tagName.toLowerCase(),
        Object.fromEntries([...node.attributes].map(a => [a.name.toLowerCase(), a.value])),
        [...(node.content instanceof DocumentFragment ? node.content : node).childNodes]
            .map(outline)];
    return JSON.stringify(pages.map(page => {
        const parsed = new DOMParser().parseFromString(page, 'text/html');
        parsed.normalize();
        return outline(parsed.documentElement);
    }));
}"""


def markup(dice):
    tags = dice.sample(TAGS.split(), 6)
    if "template" in tags and "form" in tags:
        tags.remove("form")  # Chromium keeps one among a template's table parts, and we do not.
    parts = (
        dice.choice(
            [f"<{dice.choice(tags)}{dice.choice(ATTRIBUTES)}>"] * 2
            + [f"</{dice.choice(tags)}>", dice.choice(OTHER)]
        )
        for _ in range(dice.randint(3, 25))
    )
    return dice.choice(["<!doctype html>", ""]) + "".join(parts)


def outline(element):
    if element.tag is etree.Comment:
        return [element.text]
    children = [element.text]
    for child in element:
        children += outline(child), child.tail
    return [element.tag, dict(element.attrib), [child for child in children if child]]


def our_outline(html):
    headers = {"Content-Type": "text/html; charset=utf-8"}
    page = Response(Request("http://a.example/"), 200, headers, html.encode())
    page.html5 = True
    return outline(page.selector.root)


def test_generated_markup_gives_chromiums_tree(tab):
    pages = [markup(random.Random(seed)) for seed in range(2000)]
    theirs = json.loads(tab.evaluate(OUTLINES, pages))
    differing = {seed: page for seed, page in enumerate(pages) if our_outline(page) != theirs[seed]}
    assert {seed: page for seed, page in differing.items() if seed not in KNOWN} == {}
