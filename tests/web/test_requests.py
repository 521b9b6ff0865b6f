"""Requests and headers as data. Nothing is sent."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fetchman2 import Request, UsageError
from fetchman2.web.headers import Headers

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text() | st.binary() | st.dates(),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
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


def test_replace_takes_the_constructors_arguments_and_no_others():
    request = Request("http://a.test/", meta={"n": 1}, priority=3)
    posted = request.replace(json={"q": 1}, params={"p": 2}, priority=0)
    assert (posted.url, posted.method, posted.body) == ("http://a.test/?p=2", "POST", b'{"q":1}')
    assert (posted.headers["Content-Type"], posted.priority) == ("application/json", 0)
    posted.meta["n"] = 2
    assert (request.meta, request.method, request.priority) == ({"n": 1}, "GET", 3)
    for wrong in ({"metta": {}}, {"trail": None}, {"url": "/relative"}, {"method": "A B"}):
        with pytest.raises(UsageError):
            request.replace(**wrong)
