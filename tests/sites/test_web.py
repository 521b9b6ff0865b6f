"""Properties of URLs and requests, and the public conformance cases. Nothing is sent."""

import base64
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


def test_stored_identities_stay_the_same():
    """A resumed run compares these with what an earlier version wrote."""
    url = "http://a.example/?b=1"
    requests = [Request(url), Request(url, key="k"), Request(url, b"x" * 70_000, session="s")]
    assert [request.fingerprint().hex() for request in requests] == [
        "2dc50b244ffcb69ad4afc03e4b456d75",
        "ee02612a503a748dc8346fc75a84daba",
        "6879aadbe67cd958e15371f8b6e5e92e",
    ]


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
