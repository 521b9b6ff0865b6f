"""Logins: once for the fleet, again when they lapse, and never until the account is locked."""

import pytest
from support.crawling import Follow, crawl, fetchman2, read_jsonl, write_spider
from support.odd import Members
from support.site import Reply, links, redirect

from fetchman2 import Halt, Request, SpiderCore, UsageError

FORM = '<form id="login"></form>'


class Member(Follow):
    password = "secret"
    form_path = "login"

    def start_requests(self):
        yield Request(self.url)

    def login(self):
        page = self.fetch(self.url + self.form_path)
        self.fetch(page.form({"user": "ann", "password": self.password}))

    def logged_out(self, response):
        return response.status_code == 401 or bool(response.css("form#login::attr(id)"))


def private_pages(result):
    return sorted(item["path"] for item in result.collected if item["h1"] == "ann")


def all_of(count):
    return sorted(f"/p/{n}" for n in range(count))


def test_login_comes_first_even_with_a_single_slot(site, both_schedulers):
    members = Members(site)
    result = crawl(Member(url=site.url), concurrency=1, host_concurrency=1)
    assert site.paths[:4] == ["/login", "/login", "/welcome", "/"]
    assert (private_pages(result), members.attempts) == (all_of(12), ["ann"])


@pytest.mark.parametrize(
    "turn_away",
    [
        None,
        lambda hit: Reply("", 401),
        lambda hit: Reply(FORM, headers={"Set-Cookie": "sid=guest; Path=/"}),
        lambda hit: redirect(f"/login?next={hit.path}", Set_Cookie="sid=guest; Path=/"),
    ],
    ids=["redirect", "401", "form in place", "redirect that resets the cookie"],
)
def test_each_lapse_brings_one_login_and_loses_no_page(site, turn_away):
    members = Members(site, 60, turn_away)
    members.expire_after = (10, 20, 30, 40, 50)
    result = crawl(Member(url=site.url), retries=0)
    assert private_pages(result) == sorted(members.served) == all_of(60)
    assert (len(members.attempts), result["logins"], result["failed"]) == (6, 6, 0)


def test_a_login_page_with_any_name_is_recognised_behind_a_redirect(site):
    members = Members(site, 30, form_path="/entrar")
    members.expire_after = (10, 20)
    result = crawl(Member(url=site.url, form_path="entrar"))
    assert (private_pages(result), len(members.attempts)) == (all_of(30), 3)


def test_a_page_that_leads_to_an_unknown_login_page_is_tried_again(site):
    members = Members(site, 6, lambda hit: redirect("/gate"))
    site.pages["/gate"], members.expire_after = FORM, (2, 4)
    result = crawl(Member(url=site.url), concurrency=1)
    assert (private_pages(result), len(members.attempts)) == (all_of(6), 3)


def test_ordinary_redirects_are_followed_as_ever(site):
    members = Members(site, 4)
    site.pages["/"] = links("/a", "/b", "/c", "/once")
    site.pages |= {path: redirect("/p/1") for path in ("/a", "/b", "/c")}
    site.pages["/once"] = redirect("/p/2")
    result = crawl(Member(url=site.url))
    assert (private_pages(result), len(members.attempts)) == (["/p/1", "/p/2"], 1)
    assert len(site.hits_of("/p/2")) == 1


def test_three_failed_logins_stop_the_crawl_and_it_resumes(site, both_schedulers):
    members = Members(site, 40)
    with pytest.raises(Halt, match="failed 3 times in a row"):
        crawl(Member(url=site.url, password="wrong"))
    assert len(members.attempts) == 3

    result = crawl(Member(url=site.url))
    assert (private_pages(result), len(members.attempts)) == (all_of(40), 4)
    assert (result["failed"], result.exit_code) == (0, 0)


def test_a_login_that_wrongly_reports_success_is_held_to_three_as_well(site):
    members = Members(site)

    class Sure(Member):
        def login(self):
            super().login()
            return True

    with pytest.raises(Halt, match="still looks logged out"):
        crawl(Sure(url=site.url, password="wrong"))
    assert len(members.attempts) == 3


def test_strangers_may_be_sent_to_a_home_page_that_members_see_too(site):
    members = Members(site, 12, lambda hit: redirect("/"))
    listing, members.expire_after = site.pages["/"], (4, 8)
    site.pages["/"] = lambda hit: listing if members.sessions else FORM
    result = crawl(Member(url=site.url))
    assert (private_pages(result), len(members.attempts)) == (all_of(12), 3)


@pytest.mark.parametrize("how", ["returned False", "ZeroDivisionError", "looks logged out"])
def test_a_login_that_says_it_failed_gets_three_tries_in_each_run(site, how):
    site.pages["/login"] = FORM

    class Failing(Member):
        def login(self):
            self.fetch(self.url + "login")
            return {"r": lambda: False, "Z": lambda: 1 / 0, "l": lambda: None}[how[0]]()

    for run in (1, 2):
        with pytest.raises(Halt, match=how):
            crawl(Failing(url=site.url))
        assert site.paths == ["/login"] * 3 * run


@pytest.mark.slow
def test_a_password_that_changes_in_mid_crawl_is_tried_three_times(site):
    members = Members(site, 30)
    members.expire_after = (10,)
    site.pages["/welcome"] = lambda hit: setattr(members, "password", "new") or "hello"
    with pytest.raises(Halt):
        crawl(Member(url=site.url), concurrency=1)
    assert len(members.attempts) == 1 + 3


@pytest.mark.parametrize("answer", [Reply("", 401), redirect("/login")], ids=["401", "redirect"])
def test_pages_that_always_look_logged_out_end_in_the_failure_list(site, answer):
    members = Members(site, 30)
    for odd in (5, 12, 19, 26, 29):
        site.pages[f"/p/{odd}"] = answer
    result = crawl(Member(url=site.url), concurrency=1)
    assert (result.finished, len(private_pages(result)), result["failed/logged_out"]) == (
        True,
        25,
        5,
    )
    assert len(members.attempts) == 2


def test_a_401_from_another_site_does_not_stop_the_crawl(site, make_site):
    members, other = Members(site), make_site()
    other.default, site.pages["/welcome"] = Reply("", 401), members.private
    site.pages["/"] = links(other.url)
    result = crawl(Member(url=site.url))
    assert (result["failed/logged_out"], result.exit_code, len(members.attempts)) == (1, 0, 2)


@pytest.mark.slow
def test_even_a_lone_page_that_looks_logged_out_stops_only_one_run(site):
    members = Members(site)
    site.pages["/"] = Reply("", 401)
    with pytest.raises(Halt):
        crawl(Member(url=site.url))
    result = crawl(Member(url=site.url))
    assert (result["failed/logged_out"], result.exit_code, len(members.attempts)) == (1, 1, 6)


def test_cookies_and_tokens_survive_a_resume(site, both_schedulers):
    members = Members(site)

    class Stopping(Member):
        def login(self):
            super().login()
            self.headers = {"Authorization": f"Bearer {len(members.attempts)}"}

        def after_response(self, response):
            if response.url.endswith("/p/3") and self.core:
                self.core.stop()

    first = Stopping(url=site.url)
    first.core = core = SpiderCore(first, concurrency=1)
    assert not core.start().finished
    assert crawl(Stopping(url=site.url, core=None)).finished
    assert (members.attempts, sorted(members.served)) == (["ann"], all_of(12))
    assert {hit.headers["Authorization"] for hit in site.hits if "/p/" in hit.path} == {"Bearer 1"}


def test_each_named_session_logs_in_for_itself(site):
    members = Members(site)

    class Two(Member):
        def start_requests(self):
            return [Request(self.url + "p/0", session=name) for name in ("ann", "bob")]

        def login(self, session):
            page = self.fetch(Request(self.url + "login", session=session))
            self.fetch(page.form({"user": session, "password": "secret"}))

    result = crawl(Two(url=site.url))
    assert (
        sorted(item["h1"] for item in result.collected)
        == sorted(members.attempts)
        == ["ann", "bob"]
    )


@pytest.mark.slow
def test_a_login_may_use_the_browser(site):
    members = Members(site)

    class Clicking(Member):
        def login(self):
            actions = [
                ("fill", "[name=user]", "ann"),
                ("fill", "[name=password]", "secret"),
                ("evaluate", "document.forms[0].submit()"),
            ]
            self.fetch(Request(self.url + "login", render={"actions": actions, "wait_for": "h1"}))

    assert (private_pages(crawl(Clicking(url=site.url))), members.attempts) == (all_of(12), ["ann"])


def test_a_login_page_is_never_saved_as_a_file(site, tmp_path):
    members = Members(site, turn_away=lambda hit: FORM)
    members.expire_after = (1,)

    class Saver(Member):
        def start_requests(self):
            return [Request(f"{self.url}p/{n}", save_to=f"out/{n}") for n in range(2)]

    crawl(Saver(url=site.url), concurrency=1)
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["<h1>ann</h1>"] * 2


def test_a_callback_may_be_named_login(site):
    site.pages["/"] = "page"

    class Old(Follow):
        start_requests = [Request(site.url, callback="login")]

        def login(self, response):
            yield {"text": response.text}

    assert crawl(Old()).collected == [{"text": "page"}]


def test_mistakes_are_named(site):
    class Yields(Member):
        def login(self):
            yield Request(self.url)

    with pytest.raises(UsageError, match="do not yield"):
        crawl(Yields(url=site.url))
    with pytest.raises(UsageError, match="logged_out needs"):
        crawl(Follow(start_requests=site.url, logged_out=bool))
    assert site.hits == []


def test_basic_auth_stays_with_the_start_origin(site, make_site):
    other = make_site()
    site.pages["/"], other.pages["/"] = links(other.url), "other"
    crawl(Follow(start_requests=site.url, auth=("ann", "pä:ss")))
    assert {hit.headers["Authorization"] for hit in site.hits} == {"Basic YW5uOnDDpDpzcw=="}
    assert {hit.headers["Authorization"] for hit in other.hits} == {None}


FLEET = """
import os, time
from fetchman2 import BaseProcessor

class Fleet(BaseProcessor):
    settings = {"concurrency": 2, "retry_delay": 0.05}

    def start_requests(self):
        yield self.url

    def login(self):
        page = self.fetch(self.url + "login")
        self.fetch(page.form({"user": "ann", "password": os.environ["PASSWORD"]}))
        self.headers = {"X-Token": str(time.time())}

    def logged_out(self, response):
        return response.status_code == 302 and "/login" in response.headers["Location"]

    def process(self, response):
        time.sleep(0.05)
        yield {"url": response.url, "pid": os.getpid()}
        yield from map(response.follow, response.css("a::attr(href)").getall())
"""


@pytest.mark.slow
def test_a_fleet_shares_its_logins_and_its_limit(site, both_schedulers, monkeypatch):
    members = Members(site, 240)
    members.expire_after = (80, 160)
    command = ("run", write_spider(FLEET), "-a", f"url={site.url}", "--workers", 3, "-o", "o.jsonl")
    monkeypatch.setenv("PASSWORD", "wrong")
    assert "failed 3 times" in fetchman2(*command, expect=1).stderr
    assert len(members.attempts) == 3

    monkeypatch.setenv("PASSWORD", "secret")
    before = len(site.hits)
    fetchman2(*command)
    items = read_jsonl("o.jsonl")
    assert (len(items), len(members.attempts)) == (241, 3 + 3)
    assert len({item["pid"] for item in items}) > 1
    assert all(hit.headers["X-Token"] for hit in site.hits[before:] if "/p/" in hit.path)
