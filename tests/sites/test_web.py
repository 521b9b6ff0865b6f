"""Properties of URLs, requests and selectors, and the public conformance cases. Nothing is sent."""

import base64
import gzip
import json
import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fetchman2 import Request, Response, UsageError
from fetchman2.downloader.guard import is_private
from fetchman2.downloader.robots import RobotsRules
from fetchman2.web import urls
from fetchman2.web.headers import Headers
from fetchman2.web.scan import ScanPlan, can_scan

PIECES = [
    "/",
    "//",
    "\\",
    ".",
    "..",
    "a",
    "B",
    "?",
    "#",
    "=",
    "&",
    ":",
    "@",
    "%2f",
    "%41",
    "%",
    " ",
]
PIECES += ["\n", "é", "http:", "https://", "http://", "mailto:", "[", "x.example", ";", "\ud800"]
hrefs = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
pages = st.sampled_from(
    ["http://a.example/", "https://a.example:8/d/p?q=/1", "http://a.example/d/"]
)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.dates(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)


def page_at(url, content=b"", **headers):
    return Response(Request(url), 200, headers, content)


@given(pages, hrefs, hrefs)
def test_the_quick_way_to_follow_a_link_agrees_with_the_careful_one(url, base, href):
    page = page_at(url, f'<base href="{base}">'.encode(errors="replace"))
    quick, careful = page.follow(href), Request(page.nice_join(href))
    assert (quick.url, type(quick.url), quick.auth) == (
        careful.url,
        type(careful.url),
        careful.auth,
    )


@given(pages, hrefs)
def test_normal_and_canonical_forms_are_stable(base, href):
    if type(url := urls.join(base, href)) is str:
        url = Request(url).url
        assert urls.parse(url) == url
        assert urls.canonical(urls.canonical(url)) == urls.canonical(url)
        assert "@" not in urls.origin_of(url)


@given(st.dictionaries(st.text(min_size=1), st.text(), min_size=1), st.randoms())
def test_identity_ignores_order_but_not_values(fields, random):
    def identities(pairs):
        return (
            Request("http://a.example/", params=pairs).fingerprint(),
            Request("http://a.example/", json=dict(pairs)).fingerprint(),
        )

    pairs = list(fields.items())
    assert identities(random.sample(pairs, len(pairs))) == identities(pairs)
    assert set(identities([(name, value + "x") for name, value in pairs])).isdisjoint(
        identities(pairs)
    )


@settings(max_examples=25)
@given(st.dictionaries(st.text(), values, max_size=3), st.binary(), st.integers(-9, 9))
def test_a_request_comes_back_from_the_queue_as_it_went_in(meta, body, priority):
    request = Request(
        "http://u:p@a.example/", body, headers={"X-A": "1"}, meta=meta, priority=priority,
        render={"actions": [("click", "a")]},
    )  # fmt: skip
    stored = Request.from_bytes(request.to_bytes())
    assert (vars(stored), stored.fingerprint()) == (vars(request), request.fingerprint())


@given(st.text(), st.text())
def test_no_header_can_start_another(name, value):
    try:
        ((name, value),) = Headers({name: value}).pairs()
    except UsageError:
        return
    assert ":" not in name and not re.search("[\r\n\0]", name + value)


@pytest.mark.parametrize(
    "address",
    ["10.0.0.1", "100.64.0.1", "169.254.0.1", "0.0.0.0", "224.0.0.1", "::", "::1", "fd00::1",
     "fe80::1%lo", "fec0::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"],
)  # fmt: skip
def test_private_addresses_are_known_in_every_form(address):
    assert is_private(address)
    assert not any(map(is_private, ["8.8.8.8", "2606:4700::1", "64:ff9b::808:808"]))


SELECTORS = [
    "title::text", "h1::text", "p::text", "p ::text", "a::attr(href)", "div > a::text",
    "li:nth-child(2)::text", "div.a p::text", "img::attr(src)", "meta[name]::attr(content)",
    "td::text", "h1 + p::text", "[id]::attr(id)", "b:not(.a)::text",
]  # fmt: skip
TAGS = ["div", "p", "a", "b", "li", "ul", "h1", "table", "tr", "td", "span"]
openings = st.builds(
    "<{}{}>".format,
    st.sampled_from(TAGS),
    st.sampled_from(["", ' class="a b"', " id=x", " href='/?a=1&amp;b'", " CLASS=a"]),
)
markup = st.lists(
    openings
    | st.sampled_from(TAGS).map("</{}>".format)
    | st.sampled_from(
        [
            "text",
            " é ",
            "&lt;&nbsp;&#8364;",
            "<!-- <p> -->",
            "<br>",
            # Within a closed element, since in the tree these keep an unclosed <p> from ending.
            "<i>a<wbr>b</i>",
            "<video><source src=s>c</video>",
            "<img src=i>",
        ]
    )
    | st.sampled_from(["<script>'<p>'</script>", "\r\n", "\0", "a < b", "</body>", "</html>"]),
    min_size=5,
    max_size=40,
).map("".join)


def differences(content, plan):
    page = page_at("http://a.example/", content, **{"Content-Type": "text/html; charset=utf-8"})
    page.scan_plan = plan
    scanned = {query: page.css(query).getall() for query in SELECTORS}
    from_tree = {query: page.selector.css(query).getall() for query in SELECTORS}
    return {q: (scanned[q], from_tree[q]) for q in SELECTORS if scanned[q] != from_tree[q]}


SHARED_PLAN = ScanPlan()


@given(markup)
def test_the_scan_and_the_tree_agree(body):
    assert all(can_scan((query, "css")) for query in SELECTORS)
    content = f"<!doctype html><title>t</title><body>{body}".encode()
    assert differences(content, SHARED_PLAN) == differences(content, ScanPlan()) == {}


def test_a_page_may_be_cut_off_anywhere():
    whole = (
        '<!doctype html><META charset="utf-8"><!-- c --><p id=a>é&amp;<script>1</script>'.encode()
    )
    for end in range(len(whole)):
        page = page_at("http://a.example/", whole[:end])
        assert page.text.startswith("<!doctype html>"[:end])
        assert len(page.css("p::text")) == len(page.css("p").xpath("text()"))


@pytest.mark.slow
def test_the_scan_and_the_tree_agree_on_real_pages(data):
    with gzip.open(data / "content/pages.jsonl.gz") as lines:
        rows, plan = list(map(json.loads, lines)), ScanPlan()
    found = {row["id"]: list(differences(row["html"].encode(), plan)) for row in rows}
    assert len(rows) > 700
    assert {page: queries for page, queries in found.items() if queries} == {}


def test_url_conformance(data):
    listed = json.loads((data / "conformance/url/wpt/wpt-urltestdata.json").read_bytes())
    cases = [case for case in listed if isinstance(case, dict)]
    is_web = [case.get("href", "").startswith(urls.WEB_SCHEMES) for case in cases]
    assert sum(is_web) == 244
    for case, expected in zip(cases, is_web, strict=True):
        base = case["base"] if (case["base"] or "").startswith(urls.WEB_SCHEMES) else None
        if base is None and case["base"] and not expected:
            continue
        if base:
            page = Response(Request("http://a.example/"), url=urls.parse(base))
            got = page.nice_join(case["input"])
            assert (got if type(got) is str else None) == (case["href"] if expected else None), case
        elif expected:
            assert vars(Request(case["input"], render=True)) == vars(
                Request(case["href"], render=True)
            )
            assert urls.parse(case["input"]) == case["href"]
        else:
            with pytest.raises(UsageError):
                Request(case["input"])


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
            page_at("http://a.example/", content).encoding,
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


def test_robots_conformance(data):
    listed = json.loads((data / "conformance/robots/google/cases.json").read_bytes())
    cases = [case for case in listed if case["type"] == "STANDARD"]
    wrong = Counter(
        case["file"].partition("/")[2].removesuffix(".textproto")
        for case in cases
        if RobotsRules(base64.b64decode(case["robots_b64"]), case["agent"]).allows(case["url"])
        != case["allowed"]
    )
    # These 13 follow the draft before RFC 9309, or rest on how Google matches its own names.
    excused = {"BOM-characters": 2, "non-ascii-paths": 3, "327748": 1, "369883": 5}
    assert (len(cases), wrong) == (378, excused | {"701159": 1, "860237": 1})


@pytest.mark.slow
def test_real_robots_files_can_be_read(data):
    paths = list((data / "conformance/robots/protego/files").iterdir())
    verdicts = [RobotsRules(p.read_bytes(), "fetchman2").allows("http://a.example/") for p in paths]
    assert len(paths) == 421 and sum(verdicts) > 300
