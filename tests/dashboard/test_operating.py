"""An operator's day in Chromium: the page says what is so, or that it does not know."""

import re
import signal
from pathlib import Path
from urllib.parse import quote

import pytest
from playwright.sync_api import expect
from support.crawling import TREE_SPIDER, fetchman2, write_spider
from support.services import Nginx, RedisServer, free_port, wait_until
from support.site import Reply, links

pytestmark = pytest.mark.slow
PHONE = {"width": 360, "height": 640}
SHOP = """
from fetchman2 import BaseProcessor

class Shop(BaseProcessor):
    spider_id = "shop"
    required_fields = ["name"]

    def start_requests(self):
        yield self.url

    def process(self, response):
        if response.css("article").get():
            yield {"name": response.css("h1::text").get(), "price": response.css("b::text").get()}
        yield from map(response.follow, response.css("a::attr(href)").getall())
"""


def run_command(url, name="tree", source=TREE_SPIDER):
    spider = write_spider(source.replace('"tree"', repr(name)), f"{name}.py")
    return "run", spider, "-a", f"url={url}", "-o", f"{name}.jsonl"


def expect_in_time(page, locator, count):
    """Moves the page's clock on, a second at a step, until so many of these are visible."""

    def step():
        page.clock.fast_forward(1000)
        return locator.filter(visible=True).count() == count

    wait_until(step, f"{count} of {locator}")


@pytest.fixture
def endless(site, launch):
    """Starts a crawl that goes on at about 20 pages a second."""
    site.default = lambda hit: Reply(
        f"<h1>{hit.path[1:]}</h1>" + links(f"/{int(hit.path[1:]) + 1}"), delay=0.05
    )
    site.pages["/robots.txt"] = ""

    def start(name="tree", *options):
        earlier, command = len(site.hits), run_command(site.url + "0", name)
        process = launch(*command, "-s", f"user_agent={name}", *options)
        wait_until(lambda: name in (hit.headers["User-Agent"] for hit in site.hits[earlier:]))
        return process

    return start


def test_the_address_names_the_spider_shown_and_actions_reach_no_other(endless, dashboard, page):
    endless("first"), endless("second")
    page.goto(dashboard())
    name = page.locator("#name")
    expect(name).to_have_text("firstrunning")
    assert page.url.endswith("/#spider=first")
    page.get_by_role("link", name="second").click()
    expect(name).to_have_text("secondrunning")
    another_tab = page.context.new_page()
    another_tab.goto(page.url)
    expect(another_tab.locator("#name")).to_have_text("secondrunning")
    another_tab.close()
    page.go_back()
    expect(name).to_have_text("firstrunning")

    waiting, pause = [], page.get_by_role("button", name="Pause")
    firsts_button = pause.element_handle()
    page.route("**/api/spider?spider=second", lambda route: waiting.append(route))
    with page.expect_request("**/api/spider?spider=second"):
        page.get_by_role("link", name="second").click()
    expect(pause).to_be_hidden()
    firsts_button.dispatch_event("click")  # As a click that was already on its way.
    expect(page.get_by_role("status")).to_have_text("Paused first.")
    assert "is running" in fetchman2("status", "second").stdout
    page.unroute_all()

    page.goto(page.url.replace("second", "secnod"))
    expect(page.locator("#absent")).to_contain_text("Did you mean 'second'?")
    expect(page.locator("#spider")).to_be_hidden()
    assert page.url.endswith("#spider=secnod")


def test_a_run_that_nothing_works_on_has_no_rate_and_says_what_to_do(
    site, endless, dashboard, page
):
    def expect_at_rest(state, advice):
        expect(page.locator("#name")).to_have_text(f"tree{state}")
        expect(page.locator("#advice")).to_contain_text(advice)
        assert page.locator("figcaption b").all_inner_texts()[:2] == ["0", "0"]

    def at_work():
        process = endless("tree", "-s", "lease=3")
        expect(page.locator("#name")).to_have_text("treerunning")
        expect(page.locator("#plot-pages figcaption b")).not_to_have_text("0")
        expect(page.locator("#advice")).to_be_hidden()
        return process

    page.goto(dashboard())
    at_work().kill()
    expect_at_rest("no workers", "Run its command again")
    stopped = at_work()
    fetchman2("stop", "tree")
    expect_at_rest("stopped", "it goes on where it left off")
    stopped.wait()
    at_work()
    site.default = "<h1>0</h1>"
    expect_at_rest("finished", "to begin a new one")


def test_old_figures_are_marked_as_old(endless, dashboard, page):
    endless()
    page.goto(dashboard())
    pages = page.tile("Pages")
    expect(pages).to_have_text(re.compile(r"\d\d"))
    pages.select_text()
    expect(page.get_by_text("The dimmed figures are old")).to_be_in_viewport()
    expect(page.locator("#tiles")).to_have_css("opacity", "0.55")
    held = pages.inner_text()
    assert page.evaluate("() => getSelection().toString().trim()") == held
    page.get_by_text("Over time").click()
    expect(pages).not_to_have_text(held)
    expect(page.locator("#held")).to_be_hidden()

    dashboard.process.send_signal(signal.SIGSTOP)
    expect_in_time(page, page.get_by_role("alert").filter(has_text="These figures are old"), 1)
    expect(page.locator("#name")).to_have_text("treeunknown")
    dashboard.process.send_signal(signal.SIGCONT)
    expect(page.locator("#name")).to_have_text("treerunning")
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_crawl_shorter_than_a_second_shows_its_items(site, dashboard, page, both_schedulers):
    fetchman2(*run_command(site.tree(30)))
    page.goto(dashboard())
    expect(page.tile("Items")).to_have_text("30")
    expect(page.locator("#items tbody tr")).to_have_count(10)


def test_a_click_is_answered_in_view_with_what_did_or_did_not_happen(
    site, endless, dashboard, page, tmp_path, monkeypatch
):
    def expect_said(text):
        expect(page.get_by_role("status").filter(has_text=text)).to_be_in_viewport(ratio=1)

    page.set_viewport_size(PHONE)
    site.pages |= {"/0": "<h1>0</h1>" + links("/gone"), "/gone": Reply("", 404)}
    with RedisServer(tmp_path / "redis", "--appendonly", "yes") as server:
        monkeypatch.setenv("FETCHMAN2_REDIS", server.url)
        endless("tree", "-s", "stay_up=true")
        origin, _, token = dashboard().partition("/#")
        with Nginx(
            tmp_path / "nginx", ".", extra=f"location / {{ proxy_pass {origin}; }}"
        ) as proxy:
            page.goto(f"{proxy.url}#{token}")
            page.get_by_role("button", name="Retry all").click()
            expect_said("Queued 1 request again.")

            wait_until(lambda: len(site.hits_of("/gone")) == 2)
            wait_until(lambda: "/gone" in fetchman2("failed", "tree").stdout)
            expect(page.tile("Failed")).to_have_text("1")
            server.stop()
            page.get_by_role("button", name="Pause").click()
            expect_said("Could not pause tree. Cannot use Redis")
            page.get_by_role("button", name="Retry all").click()
            expect_said("Could not retry the failures of tree. Cannot use Redis")
            expect(page.get_by_role("alert")).to_contain_text("These figures are old")
            server.start()
            expect(page.locator("#name")).to_have_text("treerunning")
            expect_in_time(page, page.locator("#said"), 0)
            expect(page.locator("#messages p:visible")).to_have_count(0)

            dashboard.process.kill()
            expect(page.get_by_role("alert")).to_contain_text("A proxy or another server answered")
            page.get_by_role("button", name="Pause").click()
            expect_said(re.compile("It is not known whether tree was paused.*HTTP 502"))


def test_a_fault_in_the_data_shows_at_the_top_with_an_example(site, dashboard, page):
    def crawl_with(product, exit_status):
        site.pages[quote("/товар")] = product
        fetchman2(*run_command(site.url, "shop", SHOP), expect=exit_status)

    def expect_alert(text):
        alert = page.locator("#alerts p", has_text=text)
        expect(alert).to_contain_text(f"such as on {site.url}товар")
        expect(alert).to_be_in_viewport(ratio=1)
        expect(page.locator("#name")).to_have_text("shopfinished with problems")
        expect(page.locator("nav .dot.bad")).to_be_visible()
        assert page.locator("html").evaluate("root => root.scrollWidth") == PHONE["width"]

    site.pages["/"] = links(quote("/товар"))
    page.set_viewport_size(PHONE)
    crawl_with("<article><h1>Tea</h1><b>3</b></article>", 0)
    page.goto(dashboard())
    expect(page.locator("#name")).to_have_text("shopfinished")
    expect(page.locator("#alerts")).to_be_hidden()
    crawl_with("<article><h1>Tea</h1></article>", 0)
    expect_alert("price is filled in 0 of 1 items (0%); the run before had 100%")
    crawl_with("<article><b>3</b></article>", 1)
    expect_alert("below its minimum of 100%")
    crawl_with("<div>A new design</div>", 1)
    expect_alert("No item has come out, where the run before had 1")
    fetchman2(*run_command(site.url, "shop", SHOP.replace('["name"]', "[]")))
    expect(page.locator("#advice")).to_contain_text("No item came out: callbacks yielded none")


def test_items_that_dry_up_in_mid_run_show_at_the_top(site, launch, dashboard, page):
    def product(hit):
        return Reply(markup + links(f"/{len(site.hits)}"), delay=0.02)

    markup, site.default = "<article><h1>Tea</h1></article>", product
    launch(*run_command(site.url, "shop", SHOP))
    page.goto(dashboard())
    expect(page.locator("#items")).to_contain_text("Tea")
    expect(page.locator("#alerts")).to_be_hidden()
    markup = "<div>A new design</div>"
    expect(page.locator("#alerts")).to_contain_text(
        re.compile(r"last \d+ pages.\s+such as on http")
    )
    markup = "<article><h1>Tea</h1></article>"
    expect(page.locator("#alerts")).to_be_hidden()


def test_a_sick_host_is_shown_with_its_cause_until_it_is_well(site, launch, dashboard, page):
    def answer(hit):
        if is_down:
            return Reply("", 503)
        more = links(*(f"/{len(site.hits)}-{n}" for n in range(2)))
        return Reply(f"<h1>0</h1>{more}", delay=0.2)

    is_down, site.default, site.pages["/robots.txt"] = False, answer, ""
    launch(*run_command(site.url))
    page.set_viewport_size(PHONE)
    page.goto(address := dashboard())
    expect(page.tile("Pages")).to_have_text(re.compile(r"\d\d"))
    is_down = True
    alert = page.locator("#alerts p", has_text="is sick")
    expect(alert).to_contain_text(re.compile(r"127.0.0.1 is sick \(.*503"))
    expect(alert).to_be_in_viewport(ratio=1)
    expect(page.locator("#hosts .pill")).to_have_text("sick")
    metrics = page.request.get(address.partition("#")[0] + "metrics").text()
    assert 'fetchman2_host_sick{spider="tree",host="127.0.0.1"} 1' in metrics
    is_down = False
    expect(page.locator("#name")).to_have_text("treerunning")
    expect(page.locator("#hosts .pill")).to_have_count(0)


def test_a_host_that_was_given_up_is_named(site, dashboard, page):
    def answer(_hit):
        return "<h1>0</h1>" + links(*range(60)) if len(site.hits) < 15 else Reply("", 503)

    site.default, site.pages["/robots.txt"] = answer, ""
    fetchman2(*run_command(site.url), "-s", "max_defer=1", expect=1)
    page.goto(dashboard())
    expect(page.locator("#alerts")).to_contain_text(re.compile(r"127.0.0.1 was given up: .*503"))


def test_a_host_whose_robots_txt_cannot_be_read_is_named(site, make_site, launch, dashboard, page):
    busy, dead = make_site("127.0.0.2"), f"http://127.0.0.3:{free_port()}/"
    busy.default, site.pages["/"] = Reply("", 500), "<h1>0</h1>" + links(busy.url, dead)
    named = "    allowed_domains = ['127.0.0.1', '127.0.0.2', '127.0.0.3']\n"
    launch(*run_command(site.url, source=TREE_SPIDER + named))
    page.goto(address := dashboard())
    expect(page.locator("#alerts p")).to_contain_text(
        [re.compile(r"127.0.0.2 is sick .*robots.txt.*500"), "127.0.0.3 was given up", "incomplete"]
    )
    expect(page.locator("#hosts .pill")).to_have_count(2)
    metrics = page.request.get(address.partition("#")[0] + "metrics").text()
    assert sorted(re.findall(r'host_sick.*host="(.*)"} 1', metrics)) == ["127.0.0.2", "127.0.0.3"]
    busy.default = "<h1>0</h1>"
    expect(page.locator("#hosts .pill")).to_have_text(["given up"])


def test_a_list_of_failures_that_is_behind_says_so(site, launch, dashboard, page):
    def as_if_long(route):
        answer = route.fetch()
        route.fulfill(response=answer, json=answer.json() | {"seconds": 600})

    launch(*run_command(site.url + "first"), "-s", "stay_up=true")
    wait_until(lambda: site.paths and "/first" in fetchman2("failed", "tree").stdout)
    page.route("**/api/failures?*", as_if_long)
    page.goto(dashboard())
    expect(pager := page.locator("#pager p")).to_have_text("1–1 of 1")
    fetchman2("push", "tree", site.url + "second")
    page.get_by_role("button", name="Show the latest").click()
    expect(pager).to_have_text("1–2 of 2")


def test_a_failure_stays_put_while_more_arrive_and_all_can_be_found(site, launch, dashboard, page):
    def fail(first, last):
        paths = (quote(f"/書籍/{n}") for n in range(first, last))
        site.pages[f"/from-{first}"] = "<h1>0</h1>" + links(*paths)
        return f"{site.url}from-{first}"

    launch(*run_command(fail(0, 40)), "-s", "stay_up=true")
    page.goto(dashboard())
    pager, rows = page.locator("#pager p"), page.locator("#failures summary .url")
    expect(pager).to_have_text("1–25 of 40")
    listed = rows.all_inner_texts()
    rows.nth(3).click()
    page.mouse.move(0, 0)
    place = page.locator("details[open]").bounding_box()
    fetchman2("push", "tree", fail(40, 70))
    expect(page.tile("Failed")).to_have_text("70")
    expect(page.get_by_role("button", name="Show the latest")).to_be_visible()
    assert (rows.all_inner_texts(), page.locator("details[open]").bounding_box()) == (listed, place)

    page.get_by_role("button", name="Next").click()
    expect(pager).to_have_text("56–70 of 70")
    everything = {f"{site.url}書籍/{n}" for n in range(40)}
    assert {*listed, *rows.all_inner_texts()} == everything
    page.get_by_role("button", name="Previous").click()
    expect(pager).to_have_text("1–25 of 70")
    assert not everything & set(rows.all_inner_texts())

    page.get_by_label("Search failures").fill("書籍/17 HTTP_404")
    expect(rows).to_have_text([f"{site.url}書籍/17"])
    page.get_by_label("Search failures").fill("nothing like it")
    expect(page.locator("#failures")).to_have_text("No failure matches.")

    page.get_by_label("Search failures").fill("")
    rows.first.click()
    site.default = "<h1>0</h1>"
    fetchman2("retry", "tree")
    expect(page.locator("#kinds")).to_have_text("Nothing has failed.")
    expect(rows).to_have_count(0)


def test_one_damaged_queue_is_named_and_the_others_are_shown(site, dashboard, page):
    fetchman2(*run_command(site.tree(3)))
    Path(".fetchman2/broken.sqlite").write_text("not a database" * 100)
    page.goto(dashboard())
    expect(page.tile("Pages")).to_have_text("3")
    page.get_by_role("link", name="broken").click()
    expect(page.locator("#absent")).to_contain_text(re.compile("broken.sqlite.*not a database"))
    page.go_back()
    expect(page.tile("Pages")).to_be_visible()
