"""`response.structured_data()`."""

import gzip
import json
import random

import pytest

from fetchman2 import Refused, Request, Response

LAMP = {"@type": "Product", "name": 'A "5" lamp \\ é 😀', "url": "https://a.example/1"}
WRITTEN = json.dumps(LAMP).replace("/", "\\/")


def page_of(html):
    headers = {"Content-Type": "text/html; charset=utf-8"}
    return Response(Request("https://a.example/shop/"), 200, headers, html.encode())


def script(text):
    return f'<script type="application/ld+json">{text}</script>'


IMPERFECT = {
    "trailing comma": WRITTEN[:-1] + ",}",
    "missing comma": WRITTEN.replace(', "url', ' "url'),
    "comment inside": WRITTEN.replace(', "url', ', // the page\n"url'),
    "html comment": f"<!--\n{WRITTEN}\n-->",
    "cdata": f"//<![CDATA[\n{WRITTEN}\n//]]>",
    "cdata in comments": f"/*<![CDATA[*/{WRITTEN}/*]]>*/",
    "semicolon": f"\ufeff{WRITTEN};",
    "escaped as html": WRITTEN.replace('"', "&quot;"),
    "no closing brace": WRITTEN[:-1],
    "extra brace": WRITTEN + "}",
}


@pytest.mark.parametrize("defect", IMPERFECT)
def test_imperfect_json_gives_the_same(defect):
    assert page_of(script(IMPERFECT[defect])).structured_data() == [LAMP]


def test_bare_quotes_and_line_breaks_stay_in_their_string():
    text = 'See <a href="/x">this</a>\nnow'
    found = page_of(script(f'{{"text": "{text}", "n": 1}}')).structured_data()
    assert found == [{"text": text, "n": 1}]


@pytest.mark.parametrize("between", ["", ",", ";\n"])
@pytest.mark.parametrize("end", ["}", ",}"])
def test_values_side_by_side_are_all_read(between, end):
    found = page_of(script(f'{{"n": 1{end}{between}{{"n": 2{end}')).structured_data()
    assert found == [{"n": 1}, {"n": 2}]


def test_a_script_that_holds_no_data_costs_no_other():
    html = script("") + script("{{ data }}") + script("null") + script(WRITTEN)
    assert page_of(html.replace("ld+json", "LD+JSON; charset=utf-8")).structured_data() == [LAMP]


def test_graphs_are_flattened_and_a_type_is_found_at_any_depth():
    lamp = {"@type": ["Thing", "http://schema.org/Product"], "isSimilarTo": LAMP}
    graph = [{"@type": "WebSite"}, {"@type": "ItemPage", "mainEntity": lamp}]
    page = page_of(script(json.dumps([{"@context": "c", "@graph": graph}])))
    assert page.structured_data() == [{"@context": "c", **thing} for thing in graph]
    assert page.structured_data("Product") == page.structured_data("schema:product") == [lamp]
    assert page.structured_data("Recipe") == []


def test_microdata_has_the_same_shape():
    page = page_of("""<div itemscope itemtype="https://schema.org/Product" itemid="#l" itemref=b>
        <h1 itemprop=name> A
        lamp </h1><img itemprop=image src=1.jpg><img itemprop=image src=/2.jpg>
        <p itemprop=offers itemscope itemtype="https://schema.org/Offer">
        <span itemprop=price content=9.50>$9,50</span></div>
        <p id=b itemprop=brand itemscope><b itemprop=name>Lux</b></p>
        <p itemprop=stray itemscope itemtype=Person><b itemprop=name>Ann</b>""")
    assert page.structured_data() == [
        {
            "@context": "https://schema.org",
            "@type": "Product",
            "@id": "#l",
            "name": "A lamp",
            "image": ["https://a.example/shop/1.jpg", "https://a.example/2.jpg"],
            "offers": {"@type": "Offer", "price": "9.50"},
            "brand": {"name": "Lux"},
        },
        {"@type": "Person", "name": "Ann"},
    ]


def test_nesting_past_the_limit_is_a_named_failure():
    with pytest.raises(Refused, match="nested"):
        page_of(script("[" * 100_000)).structured_data()


def test_any_damage_gives_a_list_of_dicts():
    for dice in map(random.Random, range(300)):
        parts = list(json.dumps({"@graph": [LAMP, LAMP]}))
        for _ in range(4):
            parts[dice.randrange(len(parts))] = dice.choice(["", *"{}[]\",:\\'\n", "/*", "//"])
        assert all(type(t) is dict for t in page_of(script("".join(parts))).structured_data())


@pytest.mark.slow
def test_every_script_of_the_real_pages_that_names_a_type_is_read(data):
    scripts = []
    for name in ("pages", "more-pages"):
        with gzip.open(data / f"content/{name}.jsonl.gz") as lines:
            for page in (page_of(json.loads(line)["html"]) for line in lines):
                scripts += page.css('script[type*="ld+json"]::text').getall()
    typed = [text for text in scripts if '"@type"' in text]
    assert len(typed) > 1200
    for text in typed:
        found = page_of(script(text)).structured_data()
        assert json.dumps(found).count('"@type"') == text.count('"@type"'), text[:300]
