"""A server that leaves out its intermediate certificates."""

import ssl
from ipaddress import ip_network
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, pkcs7
from support.authorities import Certificate
from support.odd import outcome, outcomes
from support.site import Reply, redirect

from fetchman2 import DownloadError, Request

TRUST = {"ca_file": "root.pem"}


@pytest.fixture
def root(own_folder):
    made = Certificate("root")
    Path("root.pem").write_bytes(made.pem)
    return made


@pytest.fixture
def serve(make_site):
    """A site whose certificate is signed by `issuer`, which is to be had `at` these addresses."""

    def serve(issuer, *at, address="127.0.0.1"):
        leaf = Certificate("leaf", issuer, at, address=address)
        Path("leaf.pem").write_bytes(leaf.key_pem + leaf.pem)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain("leaf.pem")
        made = make_site("127.0.0.1", 0, context)
        made.default = Reply("ok", headers={"Content-Type": "text/plain"})
        return made

    return serve


def test_it_is_fetched_once_and_without_the_pages_secrets(downloader, site, root, serve):
    middle = Certificate("middle", root)
    site.pages["/middle"] = middle.der
    first, second = (serve(middle, site.url + "middle") for _ in range(2))
    post = Request(first.url, data="x", auth=("u", "p"), cookies={"a": "b"})
    answers = outcomes([post, first.url, second.url], retries=0, concurrency=1, **TRUST)
    assert [getattr(one, "text", one) for one in answers] == ["ok"] * 3
    assert [hit.method for hit in first.hits] == ["POST", "GET"]
    (hit,) = site.hits
    assert (hit.method, hit.headers["Authorization"], hit.headers["Cookie"]) == ("GET", None, None)


def test_several_are_fetched_in_any_format_and_through_the_proxy(site, root, serve, make_proxy):
    upper = Certificate("upper", root)
    lower = Certificate("lower", upper, ["ldap://127.0.0.1/upper", site.url + "moved"])
    site.pages |= {"/lower": lower.pem, "/moved": redirect("/upper")}
    site.pages["/upper"] = pkcs7.serialize_certificates([upper.certificate], Encoding.DER)
    secure = serve(lower, site.url + "gone", site.url + "lower")
    assert outcome(secure.url, retries=0, use_proxy=[make_proxy().url], **TRUST).text == "ok"
    assert site.paths == ["/gone", "/lower", "/moved", "/upper"]
    assert all("tinyproxy" in hit.headers["Via"] for hit in site.hits)


def test_it_is_never_trusted_on_its_own_word(http_downloader, site, root, serve):
    elsewhere = x509.NameConstraints([x509.IPAddress(ip_network("127.9.0.0/16"))], None)
    for_mail = x509.ExtendedKeyUsage([x509.ExtendedKeyUsageOID.EMAIL_PROTECTION])
    parents = {
        "unknown": Certificate("unknown"),
        "namesake": Certificate("root"),
        "server": Certificate("server", root, address="127.0.0.1"),
        "expired": Certificate("expired", root, days=-1),
        "confined": Certificate("confined", root, extensions=[elsewhere]),
        "mail": Certificate("mail", root, extensions=[for_mail]),
    }
    sites = []
    for name, parent in parents.items():
        child = Certificate(f"under {name}", parent, [site.url + name])
        site.pages |= {f"/{name}": parent.der, f"/{name}/child": child.der}
        sites += [serve(parent, site.url + name), serve(child, f"{site.url}{name}/child")]
    errors = outcomes([one.url for one in sites], **TRUST)
    assert [isinstance(one, DownloadError) and one.permanent for one in errors] == [True] * 12
    assert set(site.paths) == set(site.pages)
    assert not any(one.hits for one in sites)


def test_a_good_chain_vouches_for_nothing_else(http_downloader, site, root, serve):
    middle, stray = Certificate("middle", root), Certificate("stray")
    site.pages["/both"] = middle.pem + stray.pem
    good = serve(middle, site.url + "both")
    others = serve(stray, site.url + "both"), serve(middle, site.url + "both", address="127.0.0.9")
    page, *errors = outcomes([one.url for one in (good, *others)], concurrency=1, **TRUST)
    assert (page.text, [error.permanent for error in errors]) == ("ok", [True, True])


def test_the_address_is_under_the_usual_guards(site, make_site, root, serve):
    middle, inner = Certificate("middle", root), make_site("127.0.0.2")
    inner.default = middle.der
    site.pages |= {"/inward": redirect(inner.url), "/loop": redirect("/loop")}
    site.pages |= {"/large": middle.pem + b" " * 100_000, "/junk": b"\x30\x82junk"}
    Path("middle.der").write_bytes(middle.der)
    places = [inner.url, Path("middle.der").absolute().as_uri()]
    places += [site.origin + path for path in site.pages]
    errors = outcomes([serve(middle, place).url for place in places], **TRUST)
    assert [error.permanent for error in errors] == [True] * 6
    assert "private address" in str(errors[0])
    assert (inner.hits, len(site.hits_of("/loop"))) == ([], 6)


def test_an_issuer_that_is_down_for_a_moment_costs_a_retry(site, root, serve):
    middle = Certificate("middle", root)
    site.pages["/middle"] = [Reply("", 503), middle.der]
    assert outcome(serve(middle, site.url + "middle").url, retries=1, **TRUST).text == "ok"
