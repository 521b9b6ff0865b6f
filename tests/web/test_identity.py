"""Which requests count as the same one."""

from hypothesis import given
from hypothesis import strategies as st
from support.crawling import crawl
from support.site import links

from fetchman2 import Request


def test_only_scheme_and_host_are_folded(site):
    site.default = "page"
    origin = f"http://localhost:{site.port}"
    site.pages["/"] = links("/Product/ABC", "/product/abc", f"{origin.upper()}/product/abc")
    crawl(origin)
    assert sorted(site.paths) == ["/", "/Product/ABC", "/product/abc"]


def test_method_and_body_tell_requests_apart(site):
    site.default = "page"
    bodies = [{"data": {"page": n}} for n in (1, 2, 1)]
    bodies += [{"json": {"a": 1, "b": 2}}, {"json": {"b": 2, "a": 1}}, {}, {"method": "POST"}]
    assert crawl([Request(site.url, **body) for body in bodies])["done"] == 5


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
