"""Name resolution, against a DNS server on loopback. No query leaves the machine."""

import socket
from contextlib import closing

import gevent
import pytest
from support.dns import FAILING, SILENT, Dns
from support.odd import outcome, outcomes
from support.site import redirect

from fetchman2 import DownloadError, Outgoing, Refused, Request
from fetchman2.downloader import names


@pytest.fixture
def system(monkeypatch):
    """Stands in for the C library's resolver, which would ask the machine's own DNS server."""
    known = {}

    def getaddrinfo(name, *_):
        if (host := name.decode()) not in known:
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        if known[host] == FAILING:
            raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (known[host], 0))]

    monkeypatch.setattr(names, "system_getaddrinfo", getaddrinfo)
    return known


@pytest.fixture
def dns(monkeypatch, system):
    with closing(Dns()) as server:
        for name, value in {
            "resolver_nameservers": [server.address[0]],
            "ares_udp_port": server.address[1],
            "ares_tcp_port": server.address[1],
        }.items():
            monkeypatch.setitem(vars(gevent.config.settings[name]), "value", value)
        monkeypatch.setenv("LOCALDOMAIN", "corp.test")
        yield server


@pytest.fixture
def look_up(dns):
    def look_up(host, may_be_private=True):
        request = Outgoing.of(Request(f"http://{host}/"), may_be_private=may_be_private)
        return resolver.place_of(request).addresses

    with closing(names.Names()) as resolver:
        yield look_up


@pytest.fixture(params=["curl", pytest.param("impersonate", marks=pytest.mark.slow)])
def pinning(request):
    """`requests` connects by the system's resolver."""
    return {"downloader": request.param, "retries": 0}


def test_a_name_is_asked_for_once_and_each_of_its_addresses_is_tried(dns, site, pinning):
    site.default, dns.names["shop.test"] = "ok", "127.0.0.3 127.0.0.1"
    answers = outcomes([f"http://shop.test:{site.port}/{n}" for n in range(9)], **pinning)
    assert [answer.text for answer in answers] == ["ok"] * 9
    assert (dns.asked, site.hits[0].headers["Host"]) == (["shop.test"], f"shop.test:{site.port}")


def test_search_domains_final_dots_and_the_systems_other_sources_work(dns, system, site, pinning):
    site.default = "ok"
    dns.names = {"wiki.corp.test": "127.0.0.1", "shop.test": "127.0.0.1"}
    system["printer.local"] = "127.0.0.1"
    hosts = "wiki", "shop.test.", "printer.local", "localhost", "app.localhost", "gone.test"
    *answers, gone = outcomes([f"http://{host}:{site.port}/" for host in hosts], **pinning)
    assert [answer.text for answer in answers] == ["ok"] * 5
    assert str(gone) == "Could not resolve host: gone.test (Name or service not known)"
    assert not gone.sent and not any("localhost" in name for name in dns.asked)


def test_names_that_hang_hold_up_no_other(dns, look_up):
    hung = [f"hung{number}.test" for number in range(60)]
    dns.names = dict.fromkeys(hung, SILENT) | {"shop.test": "127.0.0.1"}
    waiting = [gevent.spawn(look_up, host) for host in hung]
    while set(dns.asked) != set(hung):
        gevent.sleep(0.01)
    assert look_up("shop.test") == ("127.0.0.1",)
    assert not any(one.ready() for one in waiting)
    gevent.killall(waiting)


def test_a_look_up_ends_with_the_requests_timeout(dns):
    dns.names["hung.test"] = SILENT
    error = outcome("http://hung.test/", timeout=0.1, retries=0)
    assert str(error) == "Could not resolve host: hung.test (no answer within 0.1 s)"


@pytest.mark.slow
def test_a_lost_query_is_sent_again(dns, look_up):
    dns.names["shop.test"] = [SILENT, "127.0.0.1"]
    assert look_up("shop.test") == ("127.0.0.1",)


@pytest.mark.parametrize(("ttl", "second"), [(300, "127.0.0.1"), (0, "127.0.0.2")])
def test_an_answer_holds_for_its_ttl(dns, look_up, monkeypatch, ttl, second):
    monkeypatch.setattr(names, "SHORTEST_TTL", 0)
    dns.ttl, dns.names["shop.test"] = ttl, ["127.0.0.1", "127.0.0.2"]
    assert [look_up("shop.test"), look_up("shop.test")] == [("127.0.0.1",), (second,)]


def test_an_old_address_serves_while_dns_is_down_but_not_once_the_name_is_gone(
    dns, system, look_up, monkeypatch
):
    monkeypatch.setattr(names, "SHORTEST_TTL", 0)
    dns.ttl, system["down.test"] = 0, FAILING
    dns.names = {"down.test": ["127.0.0.1", FAILING], "gone.test": ["127.0.0.1", None]}
    assert look_up("down.test") == look_up("down.test") == look_up("gone.test")
    with pytest.raises(DownloadError, match="not known"):
        look_up("gone.test")


def test_only_public_addresses_are_given_for_a_host_that_was_not_named(dns, look_up):
    dns.names = {"mixed.test": "127.0.0.1 8.8.8.8", "inner.test": "127.0.0.1"}  # Only looked up.
    assert look_up("mixed.test", may_be_private=False) == ("8.8.8.8",)
    assert look_up("inner.test") == ("127.0.0.1",)
    with pytest.raises(Refused, match="private address"):
        look_up("inner.test", may_be_private=False)


def test_a_page_cannot_lead_to_a_name_with_a_private_address(http_downloader, dns, system, site):
    dns.names["inner.test"] = system["printer.local"] = "127.0.0.1"
    site.default = lambda hit: redirect(f"http:/{hit.path}:{site.port}/inside")
    errors = outcomes([site.url + "inner.test", site.url + "printer.local"])
    assert ([error.reason for error in errors], len(site.hits)) == (["private_address"] * 2, 2)
