"""From a body to text and a tree."""

import codecs
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.odd import outcome
from support.site import Reply

from fetchman2 import Refused, Request, Response, UsageError


def html(body, charset=None):
    return Reply(body, headers={"Content-Type": f"text/html; charset={charset}"} if charset else {})


@pytest.mark.parametrize(
    ("body", "charset", "text"),
    [
        (codecs.BOM_UTF8 + "<p>Привет".encode(), "cp1251", "Привет"),
        ("<p>Привет".encode("utf-16"), "cp1251", "Привет"),
        ('<meta charset="utf-8"><p>Привет'.encode("cp1251"), "cp1251", "Привет"),
        ('<meta charset="koi8-r"><p>Привет'.encode("koi8-r"), "no-such-charset", "Привет"),
        (b"<p>\x93caf\xe9\x94", '"ISO-8859-1"', "“café”"),
        ("<p>镕𠀀".encode("gb18030") + b"\x80", "gb2312", "镕𠀀€"),
        (
            b'<meta httpequiv="ContentType" content="text/html; charset=gbk"><p>'
            + "中华人民共和国".encode("gbk"),
            None,
            "中华人民共和国",
        ),
    ],
)
def test_pages_are_decoded_as_browsers_do(site, body, charset, text):
    site.pages["/"] = html(body, charset)
    page = outcome(site.url)
    assert page.css("p::text").get() == page.css("p").xpath("text()").get() == text
    assert page.text.endswith(text) and page.text.startswith("<")


@pytest.mark.parametrize(
    "obstacle",
    [b"\0", b"x" * 21_000_000, b"</body></html>", b"</html>\n<!-- c -->", b"<div>" * 2000],
    ids=["NUL", "21 MB of text", "early end", "comment after the end", "deep"],
)
def test_the_rest_of_a_page_is_not_dropped(site, obstacle):
    site.pages["/"] = b"<html><body><p>first</p>" + obstacle + b"<p>last</p>"
    page = outcome(site.url)
    assert (
        page.css("p::text").getall() == page.css("p").xpath("text()").getall() == ["first", "last"]
    )


@pytest.mark.parametrize(
    ("kind", "body", "read"),
    [
        ("text/html", "<div>" * 100_000, lambda page: page.css("div")),
        ("text/xml", "<a>" * 100_000, lambda page: page.css("a")),
        ("application/json", "[" * 100_000, lambda page: page.json()),
    ],
    ids=["html", "xml", "json"],
)
def test_nesting_past_the_limit_is_a_named_failure(site, kind, body, read):
    site.pages["/"] = Reply(body, headers={"Content-Type": kind})
    with pytest.raises(Refused) as refusal:
        read(outcome(site.url))
    assert refusal.value.reason == "max_nesting"


def test_xml_entities_read_no_file(site, tmp_path):
    (tmp_path / "own.txt").write_text("private")
    body = f'<!DOCTYPE a [<!ENTITY e SYSTEM "file://{tmp_path}/own.txt">]><a>text&e;</a>'
    site.pages["/"] = Reply(body, headers={"Content-Type": "text/xml"})
    assert outcome(site.url).xpath("string(/a)").get() == "text"


def page_of(content, content_type):
    return Response(Request("http://a.example/"), 200, {"Content-Type": content_type}, content)


@pytest.mark.parametrize("content_type", ["application/json", "text/html", "text/javascript", ""])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig"])
def test_json_is_not_decoded_by_a_meta_tag_inside_it(content_type, codec):
    text = """{"html": "<meta charset='koi8-r'>", "town": "Zürich", "n": NaN}"""
    page = page_of(text.encode(codec), content_type)
    assert (page.json()["town"], page.text) == ("Zürich", text)


JSON_VALUES = st.recursive(
    st.none() | st.integers(-(10**30), 10**30) | st.floats() | st.text(st.characters()),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=5,
)


@given(JSON_VALUES, st.sampled_from(["utf-8", "utf-16", "gbk"]))
def test_json_gives_what_the_standard_library_does(value, charset):
    text = json.dumps(value)
    page = page_of(text.encode(charset), f"application/json; charset={charset}")
    assert repr(page.json()) == repr(json.loads(text))
    with pytest.raises(json.JSONDecodeError):
        page_of(f"{text},".encode(), "application/json").json()


@pytest.mark.parametrize("html5", [False, True])
@pytest.mark.parametrize("codec", ["utf-8", "cp437", "utf-16-le"])
def test_an_encoding_that_the_user_sets_holds_everywhere(codec, html5):
    page = page_of("<meta charset=koi8-r><h1>Crème</h1>".encode(codec), "text/html; charset=gbk")
    page.html5 = html5

    def readings():
        rows = page.css("h1")
        return {
            page.css("h1::text").get(),
            rows.css("::text").get(),
            page.selector.css("h1::text").get(),
        }

    assert "Crème" not in readings() and "Crème" not in page.text
    page.encoding = codec
    assert readings() == {"Crème"} and "Crème" in page.text
    with pytest.raises(UsageError, match="no encoding 'utf-9'"):
        page.encoding = "utf-9"


TABLE = "<table id=t><tr><td>a<td>b</table><noscript><img src=i></noscript><template><b>t</b>"


def test_html5_gives_the_browsers_tree_and_parsels_stays_the_default(site):
    site.pages["/"] = TABLE
    usual, page = outcome(site.url), outcome(site.url, html5=True)
    assert usual.css("#t > tr") and not usual.css("#t > tbody")
    assert page.css("#t > tbody > tr > td:nth-child(2)::text").get() == "b"
    assert page.xpath("//noscript/img/@src | //template/b/text()").getall() == ["i", "t"]


@pytest.mark.slow
def test_a_rendered_page_has_the_browsers_tree_in_a_replay_too(site):
    site.pages["/"] = "<a class=card><table><tr><td>Plum</table></a>"
    for options in ({"record": "rec"}, {"replay": "rec"}):
        page = outcome(Request(site.url, render=True), **options)
        assert page.css("a.card td::text").get() == "Plum"


def test_the_browsers_tree_takes_any_name_character_and_depth():
    page = page_of(
        b'<p {a}=1 a"b=\x01>\x0cx\x02<a<b>y<?z?><!--a--->' + b"<div>" * 5000, "text/html"
    )
    page.html5 = True
    assert page.xpath("string(//p)").get() == " x\ufffdy"
    assert len(page.css("div")) == 5000


def test_encoding_conformance(data):
    from frostwork.encoding import resolve_label

    cases = [
        found.groups()
        for path in sorted((data / "conformance/encoding/html5lib").glob("*.dat"))
        for found in re.finditer(rb"(?s)#data\n(.*?)\n#encoding\n(\S+)", path.read_bytes())
    ]
    assert len(cases) == 82
    wrong = []
    for content, label in cases:
        got, expected = (
            Response(Request("http://a.example/"), content=content).encoding,
            resolve_label(label.decode()),
        )
        # With nothing declared, UTF-8 stands in for windows-1252. For ASCII they are the same.
        if got != expected and (got, expected, content.isascii()) != (
            "UTF-8",
            "windows-1252",
            True,
        ):
            wrong.append(content.removeprefix(b"<!DOCTYPE HTML>\n").decode())
    assert sorted(wrong) == sorted(FROSTWORK_GETS_WRONG)


FROSTWORK_GETS_WRONG = [
    '<meta http-equiv="Content-Type " content="text/html; charset=iso8859-2">',
    '<meta content="text/html; charset=iso8859-2" http-equiv="Content-Type ">',
    """<script>document.write('<meta charset="iso8859-2">')</script>""",
    '<script type="text/plain"><meta charset="iso8859-2"></script>',
    '<style type="text/plain"><meta charset="iso8859-2"></style>',
    "<meta charset=euc-jp",
]
