"""What needs a process of its own: gevent's patches, and limits on memory and descriptors."""

import os
import subprocess
import sys
import textwrap
import zlib
from functools import cache
from itertools import repeat
from pathlib import Path

import pytest
from support.crawling import fetchman2, read_jsonl, write_spider
from support.odd import raw
from support.site import Reply

pytestmark = pytest.mark.slow
OUTCOMES = "import sys; from support.odd import outcome, outcomes; from fetchman2 import Request\n"


@cache
def bomb():
    """600 MB of zeros, gzipped."""
    packer = zlib.compressobj(1, wbits=31)
    return b"".join(packer.compress(bytes(10**6)) for _ in range(600)) + packer.flush()


@pytest.fixture
def python(request, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath / "tests"))

    def run(source, *arguments):
        command = [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=170)
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout.split()

    return run


@pytest.mark.parametrize("downloader", ["curl", "requests"])
@pytest.mark.parametrize(
    "imports",
    [
        "import requests",
        "import grequests, requests",
        "import requests, grequests",
        "import requests, gevent.monkey; gevent.monkey.patch_all()",
    ],
)
def test_tls_works_in_any_order_of_imports(python, secure, imports, downloader):
    crawl = "print(outcome(sys.argv[1], ca_file=sys.argv[2], downloader=sys.argv[3]).status_code)"
    arguments = secure.url + "facts", secure.certificate, downloader
    assert python(f"{imports}\n{OUTCOMES}{crawl}", *arguments) == ["200"]


def test_grequests_passes_the_tests_of_every_downloader():
    patched_pytest = "import gevent.monkey as m; m.patch_all(); import pytest; exit(pytest.main())"
    options = ["-q", "--tb=short", "-k", "by_requests", Path(__file__).parent]
    done = subprocess.run(
        [sys.executable, "-c", patched_pytest, *options],
        env=os.environ | {"CONTRACT_DOWNLOADER": "requests"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-6000:]


def test_nothing_is_patched_until_grequests_is_chosen(python, site):
    source = OUTCOMES + textwrap.dedent("""
        from fetchman2 import *
        from gevent.monkey import is_module_patched
        for downloader in ("curl", "requests"):
            outcome(Request(sys.argv[1], downloader=downloader))
            print(is_module_patched("socket"))
    """)
    assert python(source, site.url) == ["False", "True"]


def test_a_missing_extra_gives_the_line_that_installs_it(python):
    source = """
        import sys, fetchman2
        sys.modules["playwright"] = sys.modules["curl_cffi"] = None
        for name in ("browser", "impersonate"):
            try:
                fetchman2.SpiderCore(fetchman2.BaseProcessor(), downloader=name)
            except fetchman2.UsageError as error:
                print(str(error).split()[-1])
    """
    assert python(source) == ['".[browser]"', '".[impersonate]"']


def test_any_requests_auth_and_adapter_work_and_the_auth_stays_at_home(site, make_site):
    other = make_site()
    challenge = Reply("", 401, {"WWW-Authenticate": 'Digest realm="r", nonce="n", qop="auth"'})
    site.default = lambda hit: (
        f'<a href="{other.url}">' if hit.headers["Authorization"] else challenge
    )
    other.default = challenge
    spider = write_spider(f"""
        import requests
        from fetchman2 import BaseProcessor, RequestsDownLoader

        class Stamping(requests.adapters.HTTPAdapter):
            def add_headers(self, request, **options):
                request.headers["X-Adapter"] = "yes"

        class Digest(BaseProcessor):
            start_requests = [{site.url!r}]
            handle_statuses = [401]
            settings = dict(downloader="requests")
            downloaders = dict(requests=RequestsDownLoader(
                requests.auth.HTTPDigestAuth("u", "p"), {{{site.url!r}: Stamping()}}
            ))

            def process(self, response):
                yield dict(status=response.status_code)
                yield from map(response.follow, response.css("a::attr(href)").getall())
    """)
    fetchman2("run", spider, "-o", "out.jsonl")
    assert read_jsonl("out.jsonl") == [{"status": 200}, {"status": 401}]
    assert site.hits[-1].headers["Authorization"].startswith('Digest username="u"')
    assert site.hits[-1].headers["X-Adapter"] == "yes"
    assert not any(hit.headers["Authorization"] for hit in other.hits)


def test_urllib3_still_connects_through_the_private_method_that_guards_it(python, site, secure):
    source = """
        import sys
        from fetchman2 import Refused
        from fetchman2.downloader.grequests import _public_only, urllib3
        for url in map(urllib3.util.parse_url, sys.argv[1:]):
            pool = _public_only(urllib3.poolmanager.pool_classes_by_scheme[url.scheme])
            try:
                pool(url.host, url.port, retries=False).request("GET", "/")
            except Refused as refusal:
                print(refusal.reason)
    """
    assert python(source, site.url, secure.url) == ["private_address"] * 2
    assert site.hits == []


def test_impersonation_changes_the_handshake_and_the_name(python, secure):
    source = OUTCOMES + textwrap.dedent("""
        for name in ("curl", "impersonate"):
            facts = outcome(sys.argv[1], ca_file=sys.argv[2], downloader=name).text.split("|")
            print(facts[0], facts[3], "Chrome/" in facts[4])
    """)
    facts = python(source, secure.url + "facts", secure.certificate)
    assert (facts[0], facts[2], facts[3], facts[5]) == ("HTTP/2.0", "False", "HTTP/2.0", "True")
    assert facts[4].startswith("0x") and not facts[1].startswith("0x")  # Chrome's GREASE value.


@pytest.mark.parametrize("downloader", ["curl", "requests", "impersonate"])
def test_past_each_limit_comes_a_named_failure_under_a_memory_cap(python, site, downloader):
    def endless(start, piece):
        def page(hit):
            hit.connection.sendall(b"HTTP/1.1 200 OK\r\n" + start)
            for chunk in repeat(piece * 10_000):
                hit.connection.sendall(chunk)

        return page

    site.pages["/bomb"] = Reply(bomb(), headers={"Content-Encoding": "gzip"})
    site.pages["/body"] = endless(b"\r\n", b"endless ")
    site.pages["/headers"] = endless(b"", b"X-More: and more\r\n")
    site.pages["/line"] = endless(b"X-Long: ", b"and more")
    source = OUTCOMES + textwrap.dedent("""
        import resource
        resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))
        for path in ("bomb", "body", "headers", "line"):
            print(outcome(sys.argv[1] + path, downloader=sys.argv[2]).reason)
    """)
    assert python(source, site.url, downloader) == ["max_size"] * 2 + ["max_header_size"] * 2


def test_many_endless_bodies_at_once_stay_under_a_memory_cap(python, site):
    def endless(hit):
        hit.connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        for chunk in repeat(bytes(1 << 20)):
            hit.connection.sendall(chunk)

    site.pages["/"], site.default = "ok", endless
    source = OUTCOMES + textwrap.dedent("""
        import resource
        resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))
        wanted = [sys.argv[1], *(f"{sys.argv[1]}{n}" for n in range(30))]
        _, *errors = outcomes(wanted, host_concurrency=30, max_size=30 << 20)
        print(*(error.reason for error in errors))
    """)
    assert python(source, site.url) == ["max_size"] * 30


@pytest.mark.parametrize("downloader", ["curl", "impersonate"])
def test_crawls_in_threads_leave_no_descriptors(python, site, downloader, both_schedulers):
    source = OUTCOMES + textwrap.dedent("""
        import os, threading
        from support.services import wait_until

        def crawl_twice():
            for _ in range(2):
                print(outcome(sys.argv[1], downloader=sys.argv[2]).status_code)

        def descriptors_after(crawls):
            for _ in range(crawls):
                thread = threading.Thread(target=crawl_twice)
                thread.start()
                thread.join()
            return len(os.listdir("/proc/self/fd"))

        before = descriptors_after(1)
        descriptors_after(5)
        wait_until(lambda: descriptors_after(0) <= before, "descriptors to be closed", 20)
    """)
    site.default = "ok"
    assert python(source, site.url, downloader) == ["200"] * 12


@pytest.mark.parametrize("downloader", ["curl", "requests", "impersonate"])
def test_sockets_do_not_leak(python, make_site, downloader):
    """More servers than descriptors, and answers that fail as well as good ones."""
    pages = {"/": "ok", "/broken": raw(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")}
    source = OUTCOMES + textwrap.dedent("""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        ports, downloader = sys.argv[2:], sys.argv[1]
        wanted = [f"http://127.0.0.1:{port}/{path}" for path in ("broken", "") for port in ports]
        got = outcomes(wanted, downloader=downloader, retries=0)
        print(sum(getattr(one, "text", "") == "ok" for one in got))
    """)
    sites = [make_site() for _ in range(120)]
    for one in sites:
        one.pages = pages
    assert python(source, downloader, *(one.port for one in sites)) == ["120"]
