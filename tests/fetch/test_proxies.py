"""Rotation, resting and waiting, through real proxies."""

import threading
from collections import Counter, defaultdict
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.crawling import Follow, crawl
from support.odd import raw
from support.proxies import HttpProxy, SocksProxy
from support.services import free_port, wait_until
from support.site import Reply

from fetchman2 import Halt, Request, UsageError
from fetchman2.fetch.proxies import read_proxies
from fetchman2.web import urls


@pytest.fixture
def mirror(site):
    """Each page's heading is the address that its request came from."""
    site.default = lambda hit: f"<h1>{hit.connection.getpeername()[0]}</h1>"
    return site


def pages(site, count, **options):
    return [Request(f"{site.url}{n}", **options) for n in range(count)]


def sources(result):
    return Counter(item["h1"] for item in result.collected)


def dead_proxy():
    return f"http://127.0.0.1:{free_port()}"


def test_proxies_from_a_file_take_turns(mirror, make_proxy):
    plain, locked, socks = make_proxy(), make_proxy(login=("u", "p")), make_proxy(SocksProxy)
    Path("proxies.txt").write_text(
        f"127.0.0.1,{plain.port}\n127.0.0.1,{locked.port},u,p\n{socks.url}\n"
    )
    result = crawl(pages(mirror, 30), proxies="proxies.txt")
    assert sources(result) == {plain.source: 10, locked.source: 10, socks.source: 10}


def test_a_session_keeps_to_one_proxy_and_moves_only_if_that_dies(mirror, make_proxy):
    proxies = [make_proxy() for _ in range(3)]
    seen = defaultdict(list)

    class Sessions(Follow):
        def process(self, response):
            seen[response.request.session].append(source := response.css("h1::text").get())
            if len(seen["a"]) == 4 and response.request.session == "a":
                next(proxy for proxy in proxies if proxy.source == source).stop()

    listed = [proxy.url for proxy in proxies]
    crawl(Sessions(start_requests=pages(mirror, 9, session="a")), use_proxy=listed, concurrency=1)
    assert seen["a"] == [seen["a"][0]] * 4 + [seen["a"][-1]] * 5
    assert seen["a"][0] != seen["a"][-1]


@pytest.mark.parametrize("fault", ["dead", "password", "closes", "hangs", "bad gateway"])
def test_a_bad_proxy_is_rested_and_spends_no_retries(mirror, make_site, make_proxy, fault):
    good, broken = make_proxy(), make_site()
    broken.default = {"closes": raw(), "hangs": Reply(delay=30)}.get(fault, Reply("", 502))
    if fault == "password":
        broken.default = Reply("", 407)
    bad = dead_proxy() if fault == "dead" else broken.origin
    options = {"timeout": 1} if fault == "hangs" else {}
    result = crawl(
        pages(mirror, 20), use_proxy=[bad, good.url], retries=0, retry_delay=5, **options
    )
    assert (sources(result), result["failed"]) == ({good.source: 20}, 0)
    assert result["proxy_rests"] >= 1


def test_a_dead_page_still_fails_behind_good_proxies(mirror, make_proxy):
    mirror.pages["/dead"] = Reply("", 502)
    listed = [make_proxy().url for _ in range(3)]
    result = crawl(
        [*pages(mirror, 6), mirror.url + "dead"], use_proxy=listed, concurrency=1, retries=1
    )
    assert (result["done"], result["failed/retries"]) == (6, 1)
    assert len(mirror.hits_of("/dead")) == 3


def test_with_every_proxy_down_the_crawl_waits_and_says_so(mirror, tmp_path, caplog):
    proxy = HttpProxy(tmp_path / "late", "127.0.0.10")

    def start_late():
        wait_until(lambda: "Every proxy is down, so the crawl waits" in caplog.text)
        proxy.start()

    starter = threading.Thread(target=start_late)
    starter.start()
    try:
        result = crawl(pages(mirror, 5), use_proxy=[proxy.url], retries=0)
    finally:
        starter.join()
        proxy.stop()
    assert sources(result) == {proxy.source: 5}


@pytest.mark.slow
def test_after_max_defer_it_stops_resumably_and_has_never_gone_direct(mirror, make_proxy, caplog):
    secret = dead_proxy().replace("//", "//user:hunter2@")
    with pytest.raises(Halt, match="Every proxy has been down") as stop:
        crawl(pages(mirror, 5), use_proxy=[secret], max_defer=0.2)
    assert mirror.hits == []
    assert "hunter2" not in caplog.text + str(stop.value)
    assert crawl(pages(mirror, 5), use_proxy=[make_proxy().url])["done"] == 5


def test_the_usual_variables_are_obeyed(mirror, make_proxy, monkeypatch):
    first, second = make_proxy(), make_proxy(SocksProxy)
    monkeypatch.setenv("ALL_PROXY", second.url)
    assert sources(crawl(mirror.url)) == {second.source: 1}
    monkeypatch.setenv("http_proxy", first.url)
    assert sources(crawl(mirror.url)) == {first.source: 1}
    monkeypatch.setenv("no_proxy", "example.invalid, 127.0.0.1")
    assert sources(crawl(mirror.url)) == {"127.0.0.1": 1}
    assert sources(crawl(mirror.url, use_proxy=[second.url])) == {second.source: 1}


def test_a_request_may_name_its_own_proxy_and_its_failure_is_its_own(mirror, make_proxy):
    own = make_proxy()
    requests = [Request(mirror.url + "a", proxy=dead_proxy()), Request(mirror.url, proxy=own.url)]
    result = crawl(requests, retries=0)
    assert (sources(result), result["failed"]) == ({own.source: 1}, 1)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("10.0.0.1,8080", "http://10.0.0.1:8080"),
        ("10.0.0.1 , 80 , u , p@ss,w:rd", "http://u:p%40ss%2Cw%3Ard@10.0.0.1:80"),
        ('"10.0.0.1";"80";"u";"p";', "http://u:p@10.0.0.1:80"),
        ("socks5://10.0.0.1:1080:u:p@", "socks5h://u:p%40@10.0.0.1:1080"),
        ("10.0.0.1,8080,,", "http://10.0.0.1:8080"),
        ("Proxy.Example:80", "http://proxy.example:80"),
        ("proxy.example:3128:u:p", "http://u:p@proxy.example:3128"),
        ("u:1234@proxy.example:3128", "http://u:1234@proxy.example:3128"),
        ("SOCKS5://u:p@[::1]/", "socks5h://u:p@[::1]:1080"),
        ("https://proxy.example", "https://proxy.example:443"),
    ],
)
def test_forms_of_a_proxy(written, meant):
    assert read_proxies([written]) == [meant]


@given(st.text(st.characters(min_codepoint=33, max_codepoint=300, categories="LNPS"), min_size=1))
def test_any_password_in_a_list_is_the_password_of_the_url(password):
    (url,) = read_proxies([("10.0.0.1", 80, "user", password)])
    assert urls.split_credentials(url + "/") == ("http://10.0.0.1:80/", ("user", password))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_however_it_was_saved(encoding):
    Path("p.txt").write_text("10.0.0.1,1\r\n\r\n# mine\r\n  10.0.0.2,2 ", encoding=encoding)
    assert read_proxies("p.txt") == ["http://10.0.0.1:1", "http://10.0.0.2:2"]


@pytest.mark.parametrize(
    ("use_proxy", "message"),
    [
        ([], "is empty"),
        (True, "needs the setting proxies"),
        ("missing.txt", "cannot read 'missing.txt'"),
        (["ftp://u:hunter2@host:1"], "Proxy number 1 is no proxy"),
        (["host"], "Write host,port"),
        (["host,99999"], "is no proxy"),
    ],
)
def test_a_mistake_is_an_error_and_not_a_direct_crawl(site, use_proxy, message):
    with pytest.raises(UsageError, match=message) as error:
        crawl(site.url, use_proxy=use_proxy)
    assert site.hits == [] and "hunter2" not in str(error.value)
