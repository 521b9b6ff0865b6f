"""Imperfect XML loses no record and no character."""

import random
import tracemalloc

import pytest
from lxml import etree

from fetchman2 import Request, Response
from fetchman2.web import xml

DECLARATION = '<?xml version="1.0" encoding="utf-8"?>\n'
SOUND = '<item id="a&amp;b&#10;>"><link>/p?a=1&amp;b=2</link><t><![CDATA[<&>]]>é&#150;</t></item>'
DEFECTS = {
    "<t>Salt & pepper</t>": "Salt & pepper",
    "<t>/p?a=1&copy=2</t>": "/p?a=1&copy=2",
    "<t>Caf&eacute;&nbsp;&own;</t>": "Café\xa0&own;",
    "<t>a\x01b&#11;c\0</t>": "abc",
    "<t>&#55357;&#56832;</t>": "😀",
    "<t>1 < 2 <3 ]]></t>": "1 < 2 <3 ]]>",
    "<t>a<br>b<p>c</t>": "abc",
    "<t>a</b>b</t>": "ab",
    "<T>a</t>": "a",
    "<t a=1 a='2' b c=\"<i>&\">a</t>": "a",
    '<t a="1>a</t>': "a",
    "<t><!-- a -- b -->a</t>": "a",
    "<t><?xml version='1.0'?>a</t>": "a",
    "<m:t>a</m:t>" * 200 + "&": "a" * 200 + "&",
}


def page_of(text, content_type="application/xml"):
    content = text.encode() if isinstance(text, str) else text
    return Response(Request("http://a.example/"), 200, {"Content-Type": content_type}, content)


def feed(items):
    return f"{DECLARATION}<rss><channel>{items}</channel></rss>"


AS_PARSED = page_of(feed(SOUND)).css("item").get()


@pytest.mark.parametrize("opener", ["<!--", "<![CDATA["])
def test_a_section_that_is_never_closed_swallows_nothing(opener):
    whole = "<![CDATA[<!--]]>" if opener == "<!--" else "<!--<![CDATA[-->"
    page = page_of(feed(f"<t>a{opener}b</t>" * 2000 + f"<u>{whole}</u><t>&amp;</t>"))
    assert page.css("t::text").getall() == ["ab"] * 2000 + ["&"]
    assert page.css("u::text").get() == ("<!--" if opener == "<!--" else None)


@pytest.mark.parametrize("defect", DEFECTS, ids=lambda defect: repr(defect[:30]))
def test_a_defect_stays_in_its_own_record(defect):
    items = page_of(feed(f"{SOUND}<item>{defect}</item>{SOUND}")).xpath("/rss/channel/item")
    assert [items[0].get(), items[1].xpath("string()").get(), items[2].get()] == [
        AS_PARSED, DEFECTS[defect], AS_PARSED,
    ]  # fmt: skip


@pytest.mark.parametrize(
    "text",
    [
        feed(SOUND.removesuffix("</item>") + SOUND),
        feed(SOUND * 2).removesuffix("</t></item></channel></rss>"),
        "<br />\n<b>Warning</b>: late headers<br />\n" + feed(SOUND * 2),
        feed(SOUND * 2) + "<!-- 0.3 s -->junk<script>x</script>",
        feed(SOUND) + feed(SOUND),
        feed(SOUND * 2).replace("<rss>", '<!DOCTYPE rss [<!ENTITY a "b">]><rss>&'),
    ],
    ids=["no end tag", "cut off", "warning first", "junk after", "two documents", "a DTD"],
)
def test_damage_to_the_structure_loses_no_record(text):
    assert page_of(text).xpath("/rss//channel/item").getall() == [AS_PARSED] * 2


def test_namespaces_survive_a_repair():
    page = page_of('<feed xmlns="urn:a"><title>a & b</title></feed>')
    assert page.xpath("//a:title/text()", namespaces={"a": "urn:a"}).get() == "a & b"
    page.selector.register_namespace("b", "urn:a")
    assert page.xpath("/b:feed").xpath("b:title/text()").get() == "a & b"
    page.selector.remove_namespaces()
    assert page.css("title::text").get() == "a & b"


@pytest.mark.parametrize("content_type", ["text/html", "application/xhtml+xml", "text/plain", ""])
@pytest.mark.parametrize(
    "content",
    [
        feed(SOUND),
        feed(SOUND).encode("utf-16"),
        "\ufeff\n<!-- by hand -->" + feed(SOUND).removeprefix(DECLARATION),
        f"{DECLARATION}<?xml-stylesheet href='s'?><!DOCTYPE rows><rows>{SOUND}</rows>",
        "<br />\n<b>Notice</b>: x<br />\n" + feed(SOUND),
    ],
    ids=["feed", "utf-16", "no declaration", "other XML", "warning first"],
)
def test_xml_is_known_under_any_content_type(content, content_type):
    assert page_of(content, content_type).css("link::text").get() == "/p?a=1&b=2"


@pytest.mark.parametrize(
    "start",
    [
        DECLARATION + '<!DOCTYPE html PUBLIC "x"><html xmlns="urn:x">',
        DECLARATION + "<!-- c --><HTML>",
        DECLARATION + "<div>",
        '<?xml encoding="utf-8"?><section>',
        "<feedback>",
    ],
)
def test_html_stays_html(start):
    assert page_of(start + "<P>a<br>b", "text/html").css("p::text").getall() == ["a", "b"]


PARTS = [
    "<a>", "</a>", "<b c='", '<b c="', "'>", '">', "</B>", "<a/>", "<", ">", "&", "&amp;", "&#0;",
    "&#xD800;", "&#9999999;", "<![CDATA[", "]]>", "<!--", "-->", "<?", "<?xml ", "<!DOCTYPE", "[",
    "=", " ", "\r\n", "\x0b", "é", "\uffff", "x", "/", "<é×>", "<a 1=2 ×=3>", "<b>",
]  # fmt: skip


def soup(dice):
    return "".join(dice.choices(PARTS, k=dice.randint(1, 30)))


def test_any_text_becomes_well_formed_and_then_stays_as_it_is():
    for text in (soup(random.Random(seed)) for seed in range(2000)):
        if once := xml.repaired(text):
            root = etree.fromstring(once)
            again = etree.fromstring(xml.repaired(etree.tostring(root, encoding="unicode")))
            assert etree.tostring(again) == etree.tostring(root), text


def test_no_damage_before_a_record_changes_it():
    damage = [part for part in PARTS if not part.startswith(("<!", "<?", "<b c"))]
    damage += ["<a:b:c>", "<a: xmlns:x=''>", "<x:a x:b=1 xml:id=1>", "<a xmlns='a b'>"]
    for dice in map(random.Random, range(300)):
        text = feed(f"<first>{''.join(dice.choices(damage, k=6))}</first>{SOUND}")
        assert page_of(text).xpath("/rss/channel/item").getall() == [AS_PARSED], text


@pytest.mark.parametrize("text", ["", "plain text", "<", DECLARATION])
def test_no_element_at_all_gives_no_match(text):
    assert page_of(text).css("item").getall() == []


def test_it_does_not_matter_where_the_pieces_are_cut():
    for dice in map(random.Random, range(200)):
        text = soup(dice) + "<a>" * 2700 + soup(dice)
        cut = dice.randrange(len(text) - 100, len(text))
        assert list(xml.tags([text[:cut], text[cut:]])) == list(xml.tags([text])), text


@pytest.mark.parametrize(
    "part", ["<", "<a b='", '<a b="c" ', "<!--", "<![CDATA[", "&a", "</a>", "<a>", "<?", "<a b"]
)
def test_repeated_fragments_take_memory_in_proportion(part):
    text = "<r>" + part * 5000
    tracemalloc.start()
    try:
        assert xml.repaired(text).endswith("</r>")
        assert tracemalloc.get_traced_memory()[1] < 150 * len(text)
    finally:
        tracemalloc.stop()
