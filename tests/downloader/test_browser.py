"""Rendering, in a real Chromium."""

import os
import signal
import subprocess
import threading

import pytest
from support.crawling import Follow, crawl, write_spider
from support.odd import cookies_of, outcome, outcomes
from support.proxies import SocksProxy
from support.services import wait_until
from support.site import Reply, redirect

from fetchman2 import BrowserDownloader, Halt, LinkExtractor, Request, Rule, UsageError

pytestmark = pytest.mark.slow
FILLED = """<h1></h1><script>fetch("/api").then(r => r.text())
    .then(text => document.querySelector("h1").textContent = text)</script>"""


def heading(response):
    return response.css("h1::text").get()


def descendants(pid):
    """Each process below this one, with its command line."""
    listing = subprocess.run(["ps", "-ewwo", "pid=,ppid=,args="], capture_output=True, text=True)
    rows = [line.split(None, 2) for line in listing.stdout.splitlines()]
    found, parents = {}, {pid}
    while new := {
        int(p): args for p, up, args in rows if int(up) in parents and int(p) not in found
    }:
        found |= new
        parents = set(new)
    return found


def test_scripts_run_and_a_selector_is_waited_for(site):
    site.pages |= {"/": FILLED, "/api": Reply("filled", delay=0.2), "/picture": "<img src=/a.png>"}
    site.pages["/late"] = "<script>setTimeout(() => document.write('<h1>late</h1>'), 1500)</script>"
    site.pages["/gbk"] = '<meta charset="gbk"><h1>中文</h1>'.encode("gbk")
    site.pages["/route"] = "<script>document.write(`<h1>${location.hash}</h1>`)</script>"
    plain, *rendered = outcomes([
        site.url,
        Request(site.url, render=True),
        Request(site.url + "late", render="h1"),
        Request(site.url + "gbk", render=True),
        Request(site.url + "route#/two", render=True),
        Request(site.url + "picture", render=True),
    ])  # fmt: skip
    assert heading(plain) is None
    assert list(map(heading, rendered)) == ["filled", "late", "中文", "#/two", None]
    assert site.hits_of("/a.png") == []


def test_page_actions(site):
    site.pages["/"] = """<form method="post" action="/find"><input name="q">
        <select name="in"><option>a<option>b</select><button>Go</button></form>"""
    site.pages["/find"] = redirect("/found", 303)
    site.pages["/found"] = """<h1>found</h1><script>
        const grow = () => document.body.insertAdjacentHTML("beforeend", "<p style=height:200vh>x")
        grow(); onscroll = () => document.querySelectorAll("p").length < 4 && grow()</script>"""
    actions = [
        ("fill", "[name=q]", "it's é"), ("select", "select", "b"), ("click", "text=Go"),
        ("wait_for", "h1"), ("scroll", 20), ("evaluate", "document.title = 'done'"),
    ]  # fmt: skip
    page = outcome(Request(site.url, render={"actions": actions}))
    assert site.hits_of("/find")[0].body == b"q=it%27s+%C3%A9&in=b"
    assert (page.url, len(page.css("p")), page.css("title::text").get()) == (
        site.url + "found", 4, "done",
    )  # fmt: skip


def test_half_an_emoji_that_a_script_writes_costs_one_character(site):
    site.pages["/"] = '<p></p><script>document.querySelector("p").append("a\\ud83db")</script>'
    (page,) = outcomes([Request(site.url, render="p")])
    assert page.css("p::text").get() == "a\ufffdb"


def test_shadow_roots_are_read_and_frames_on_request(site, make_site):
    other = make_site()
    site.pages["/"] = f"""<!doctype html><my-card>a &lt; b<!--c--><i>light</i></my-card><br>
        <iframe src="{other.url}dir/jobs"></iframe><p style="height: 9999px"></p>
        <iframe loading="lazy" src="/frames"></iframe><noscript><b>off</b></noscript><script>
        const root = document.querySelector("my-card").attachShadow({{mode: "open"}});
        root.innerHTML = "<b>7</b><span></span><slot></slot>";
        root.querySelector("span").attachShadow({{mode: "open"}}).innerHTML = "<u>deep</u>";
        Set = Array.prototype.map = null</script>"""
    other.pages["/dir/jobs"] = '<a href="1?a&amp;b">Picker</a><img src="p.png">'
    site.pages |= {"/frames": '<frameset><frame src="/leaf"></frameset>', "/leaf": "<h2>leaf</h2>"}
    framed = [Request(site.url + path, render={"frames": True}) for path in ("", "frames")]
    plain, page, frameset = outcomes([Request(site.url, render="my-card > b"), *framed])
    card = "<b>7</b><span><u>deep</u></span><slot></slot>a &lt; b<!--c--><i>light</i>"
    assert f"<body><my-card>{card}</my-card><br>" in plain.text and "Picker" not in plain.text
    assert plain.text.startswith("<!DOCTYPE html>") and "<b>off</b>" in plain.text
    assert page.css("[data-frame] a::attr(href)").getall() == [other.url + "dir/1?a&b"]
    assert page.css("h2::text").getall() == frameset.css("h2::text").getall() == ["leaf"]


def test_scrolling_passes_every_part_of_a_page_or_its_pane(site):
    parts = (
        "<section style='height: 1500px'></section>" * 6
        + """<script>
        const watch = new IntersectionObserver(entries => entries.forEach(
            entry => entry.isIntersecting && (entry.target.innerHTML = "<b>seen</b>")));
        document.querySelectorAll("section").forEach(part => watch.observe(part))</script>"""
    )
    site.pages["/page"] = "<!doctype html><style>html {scroll-behavior: smooth}</style>" + parts
    site.pages["/pane"] = "<div style='height: 90vh; overflow: auto'>" + parts
    render = {"actions": [("scroll", 1)]}
    pages = outcomes([Request(site.url + path, render=render) for path in ("page", "pane")])
    assert [len(page.css("b")) for page in pages] == [6, 6]


def test_rules_keep_an_app_s_routes_but_not_its_anchors(site):
    site.pages["/"] = """<a href="#/a"></a><a href="#!b"></a><a href="#top"></a><a href="#/"></a>
        <script>document.write(`<h1>${location.hash} ${document.referrer}</h1>`)</script>"""

    class App(Follow):
        rules = [Rule(LinkExtractor())]

        def process(self, response):
            yield {"h1": heading(response)}
            yield from self.follow_rules(response)

    for way in ("record", "replay"):
        app = App(start_requests=[site.url, site.url + "#/start"])
        result = crawl(app, downloader="browser", **{way: "recording"})
        shown = sorted(item["h1"] for item in result.collected)
        assert shown == [" ", f"#!b {site.url}", f"#/a {site.url}", "#/start "]


def test_an_error_page_is_rendered_only_for_code_that_gets_it(site):
    site.pages |= {f"/{status}": Reply(FILLED, status) for status in (201, 403, 404, 410)}
    site.pages["/201"].headers["Content-Type"] = ""  # A browser tells by how it begins.
    site.pages["/201"].body = "<html>" + FILLED
    site.pages["/api"] = "filled"

    class Statuses(Follow):
        handle_statuses = [404]

        def process(self, response):
            yield {response.status_code: heading(response)}
            if response.status_code == 404:
                yield {410: heading(self.fetch(Request(site.url + "410", render=True)))}

    starts = [Request(f"{site.url}{status}", render=True) for status in (201, 403, 404)]
    result = crawl(Statuses(start_requests=starts), concurrency=1)
    assert result.collected == [{status: "filled"} for status in (201, 404, 410)]
    rendered = {hit.headers["Referer"].removeprefix(site.url) for hit in site.hits_of("/api")}
    assert (result["failed/http_403"], rendered) == (1, {"201", "404", "410"})


def test_actions_keep_to_robots_txt_and_the_scope(site, make_site):
    other_port, off_site = make_site(), make_site("127.0.0.2")
    site.pages["/robots.txt"] = other_port.pages["/robots.txt"] = "User-agent: *\nDisallow: /secret"
    site.pages["/hop"], other_port.pages["/"] = redirect("/secret"), "<h1>open</h1>"
    targets = ["/hop", other_port.url + "secret", off_site.url, other_port.url]
    site.pages["/"] = "".join(f'<a id="a{n}" href="{to}">x</a>' for n, to in enumerate(targets))
    starts = [Request(site.url, render={"actions": [("click", f"#a{n}")]}) for n in range(4)]
    result = crawl(Follow(start_requests=starts, allowed_domains=[site.host]), host_concurrency=1)
    assert [item["h1"] for item in result.collected] == ["open"]
    assert result.under("failed/") == {"robots": 2, "out_of_scope": 1}
    assert site.hits_of("/secret") == other_port.hits_of("/secret") == off_site.hits == []


def test_cookies_go_both_ways(site):
    site.pages["/in"] = Reply(
        "", headers=[("Set-Cookie", c) for c in ("a=1", "h=2; HttpOnly", "old=1")]
    )
    site.pages["/app"] = Reply(
        """<script>document.write(`<h1>${document.cookie}</h1>`); document.cookie = "js=3";
        document.cookie = "doc=new"; document.cookie = "old=; max-age=0"; fetch("/api")</script>""",
        headers={"Set-Cookie": "doc=first"},
    )
    site.pages |= {"/api": Reply("", headers={"Set-Cookie": "api=4"}), "/after": ""}
    _, page, _ = outcomes(
        [site.url + "in", Request(site.url + "app", render=True), site.url + "after"], concurrency=1
    )
    assert sorted(heading(page).split("; ")) == ["a=1", "doc=first", "old=1"]
    sent = {"a": "1", "h": "2", "js": "3", "doc": "new"}
    assert cookies_of(site.hits_of("/api")[0]) == sent
    assert cookies_of(site.hits_of("/after")[0]) == sent | {"api": "4"}


def test_a_script_s_redirect_is_checked_like_any_other(site):
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /secret"
    site.pages |= {f"/to-{p}": f"<script>location = '/{p}'</script>" for p in ("open", "secret")}
    site.pages["/open"] = "<h1>open</h1>"
    result = crawl([Request(f"{site.url}to-{p}", render=True) for p in ("open", "secret")])
    assert (result.collected, site.hits_of("/secret")) == ([{"path": "/open", "h1": "open"}], [])


def test_a_page_reaches_no_private_host_and_spreads_no_credentials(site, make_site):
    inner, neighbour = make_site("127.0.0.2"), make_site()
    site.pages |= {"/hop": redirect(inner.url + "by-redirect"), "/api": ""}
    site.pages["/"] = f"""<script src="{inner.url}script"></script>
        <script src="{neighbour.url}script"></script><iframe src="{inner.url}frame"></iframe>
        <script>fetch("/hop"); fetch("/api"); open("{inner.url}popup");
        new WebSocket("ws://127.0.0.2:{inner.port}/socket");
        new Worker(URL.createObjectURL(new Blob(['fetch("{inner.url}worker")'])))</script>"""
    result = crawl(Follow(start_requests=Request(site.url, render=True), auth=("u", "p")))
    assert (result["done"], inner.hits) == (1, [])
    assert result["browser/failed_parts/private_address"] >= 3
    assert site.hits_of("/api")[0].headers["Authorization"]
    assert [hit.headers["Authorization"] for hit in neighbour.hits] == [None]


def test_a_page_that_hangs_or_leaks_stalls_nothing_and_is_replaced(site):
    site.pages |= {"/": FILLED, "/api": "fine", "/never": "<p>nothing</p>"}
    site.pages["/hangs"] = "<script>for (;;);</script>"
    site.pages["/leaks"] = "<script>for (let a = [];;) a.push(new Array(1e7).fill(0.5))</script>"
    hangs, leaks, never, fine = outcomes(
        [
            Request(site.url + "hangs", render=True, timeout=3),
            Request(site.url + "leaks", render=True),
            Request(site.url + "never", render="#absent", timeout=8),
            Request(site.url, render=True),
        ],
        retries=0,
        concurrency=1,
    )
    assert "Not rendered within 3 s" in str(hangs) and "crashed" in str(leaks)
    assert "wait_for '#absent'" in str(never)
    assert heading(fine) == "fine"


def test_a_browser_that_dies_is_replaced(site):
    def kill_browser(hit):
        for pid, command in descendants(os.getpid()).items():
            if "--remote-debugging-pipe" in command and "--type=" not in command:
                os.kill(pid, signal.SIGKILL)
        return "too late"

    site.pages |= {"/": FILLED, "/api": [kill_browser, "second time"]}
    assert heading(outcome(Request(site.url, render=True))) == "second time"
    assert not any("chromium" in command for command in descendants(os.getpid()).values())


def test_a_browser_is_retired_after_so_many_pages(site, monkeypatch):
    monkeypatch.setattr("fetchman2.downloader.browser.PAGES_PER_BROWSER", 2)
    helpers = []

    def note_helpers(hit):
        helpers.append(
            {pid for pid, args in descendants(os.getpid()).items() if "chromium.py" in args}
        )
        return "ok"

    site.default, site.pages["/api"] = FILLED, note_helpers
    outcomes([Request(f"{site.url}{n}", render=True) for n in range(4)], concurrency=1)
    assert helpers[0] == helpers[1] and len(helpers[3]) == 1 and helpers[3] != helpers[0]


def test_a_page_s_calls_use_the_crawl_s_proxy_and_certificates(secure, make_proxy):
    proxy = make_proxy(SocksProxy, ("user", "pass"))
    script = "fetch('/facts').then(r => r.text()).then(text => document.title = text)"
    request = Request(secure.url + "page.html", render={"actions": [("evaluate", script)]})
    page = outcome(request, ca_file=secure.certificate, use_proxy=[proxy.url])
    assert page.css("title::text").get().split("|")[2] == proxy.source


def test_plain_requests_go_on_while_every_page_is_taken(site):
    plain_done = threading.Event()
    site.default = FILLED
    site.pages["/api"] = lambda hit: "after" if plain_done.wait(100) else "stalled"
    site.pages["/plain"] = lambda hit: plain_done.set() or "<h1>plain</h1>"
    requests = [Request(f"{site.url}{n}", render="h1:has-text('after')") for n in range(3)]
    processor = Follow(
        start_requests=[*requests, site.url + "plain"],
        downloaders={"browser": BrowserDownloader(pages=1)},
    )
    headings = [item["h1"] for item in crawl(processor, concurrency=3).collected]
    assert sorted(headings) == ["after"] * 3 + ["plain"]


def test_no_browser_outlives_a_killed_worker(site, launch):
    site.pages |= {"/": FILLED, "/api": Reply(delay=100)}
    spider = write_spider(f"""
        from fetchman2 import BaseProcessor, Request
        class Rendered(BaseProcessor):
            start_requests = [Request({site.url!r}, render="#never")]
    """)
    worker = launch("run", spider)
    wait_until(lambda: site.hits_of("/api"))
    started = descendants(worker.pid)
    worker.kill()

    def is_running(pid):
        state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
        return state.strip()[:1] not in (b"", b"Z")

    assert len(started) > 2
    wait_until(lambda: not any(map(is_running, started)), "the browser to end")


def test_a_missing_browser_stops_the_crawl_with_the_cause(site):
    site.pages["/"] = "page"
    with pytest.raises(Halt, match="Cannot start Chromium"):
        crawl(Request(site.url, render=True), browser_path="/bin/false")


@pytest.mark.parametrize(
    ("render", "message"),
    [
        ({"waitfor": "a"}, "Did you mean 'wait_for'"),
        ({"actions": [("clik", "a")]}, "Did you mean 'click'"),
        ({"actions": [("fill", "a")]}, "takes: text, text"),
        ({"actions": [print]}, "is a tuple"),
    ],
)
def test_a_mistake_in_render_is_an_error_where_it_is_made(render, message):
    with pytest.raises(UsageError, match=message):
        Request("http://example.invalid/", render=render)
