"""Properties of URLs, and the public conformance cases. Nothing is sent."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetchman2 import Request, Response, UsageError
from fetchman2.web import urls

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
