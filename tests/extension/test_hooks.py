"""Hooks, as a user writes them."""

import pytest
from support.crawling import Follow, crawl
from support.site import Reply, links, redirect

from fetchman2 import Hook, Outcome, Response, UsageError


def test_hooks_run_in_order_and_may_change_replace_or_answer(site):
    site.default, order = "from the site", []

    class Signer:
        def before_request(self, request):
            order.append("hook")
            request.headers["X-Signed"] = request.headers["X-Signed"] + " twice"

        def after_response(self, response):
            return Response(response.request, content=b"<h1>%s</h1>" % response.content)

    class Hooked(Follow):
        hooks = [Signer()]

        def before_request(self, request):
            order.append("processor")
            request.headers["X-Signed"] = "signed"
            return Response(request, content=b"made up") if "cached" in request.url else None

    result = crawl(Hooked(start_requests=[site.url, site.url + "cached"]), concurrency=1)
    assert [item["h1"] for item in result.collected] == ["from the site", "made up"]
    assert (site.paths, site.hits[-1].headers["X-Signed"]) == (["/"], "signed twice")
    assert order[-3:] == ["processor", "hook", "processor"]


class Misspelt(Hook):
    def open(self, crawl): ...
    def after_respone(self, response): ...


class FromScrapy:
    def process_request(self, request, spider): ...


class Swapped(Hook):
    def after_request(self, request): ...


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (Misspelt(), "after_respone would never be called. Did you mean after_response"),
        (FromScrapy(), "Did you mean before_request"),
        (Swapped(), "after_request would never be called"),
        (Hook(), "is no hook"),
        (print, "is no hook"),
        (Swapped, r"write Swapped\(\)"),
    ],
)
def test_a_hook_that_would_never_be_called_is_an_error(site, hook, message):
    with pytest.raises(UsageError, match=message):
        crawl(site.url, hooks=[hook])
    assert not site.hits


def test_a_processors_misspelt_hook_is_an_error_but_its_callbacks_are_not(site):
    class Typo(Follow):
        def before_requests(self, request): ...

    class Fine(Follow):
        def after_login(self, response): ...
        def after_download(self, response): ...

    with pytest.raises(UsageError, match="Did you mean before_request"):
        crawl(Typo(start_requests=site.tree(1)))
    assert crawl(Fine(start_requests=site.tree(1)))["done"] == 1


def test_a_hook_sees_each_outcome_and_its_state_commits_with_the_request(site, both_schedulers):
    site.pages["/"] = links("flaky", "gone", "moved", "private")
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /private"
    site.pages |= {"/flaky": [Reply("", 500), "ok"], "/moved": redirect("/")}
    seen = {}

    class Ledger(Hook):
        def open(self, crawl):
            self.crawl = crawl
            crawl.state.increment("keep/ledger", "opened")

        def after_response(self, response):
            self.crawl.state.increment("ledger", "kept")
            self.crawl.state.detached.increment("ledger", "all")

        def after_task(self, attempt):
            if attempt.outcome is not Outcome.POSTPONED:
                key = f"{attempt.request.url.removeprefix(site.url)} {attempt.outcome.value}"
                self.crawl.state.put("outcomes", key, attempt.reason.encode())

        def close(self):
            self.crawl.stats.inc_value("closed")

        def review(self, crawl, result):
            seen.update(crawl.state.scan("outcomes"))
            seen.update(crawl.state.counts("ledger") | crawl.state.counts("keep/ledger"))

    for run in (1, 2):
        assert crawl(site.url, hooks=[Ledger()])["closed"] == 1
        assert seen.pop("opened") == run
        if run == 1:
            assert seen == {
                " done": b"",
                "flaky retried": b"",
                "flaky done": b"",
                "gone failed": b"http_404",
                "moved redirected": b"",
                "private skipped": b"robots",
                "all": 5,
                "kept": 3,  # What a retried or failed attempt wrote is discarded.
            }


def test_what_is_being_sent_cannot_be_queued(site):
    class Keeps(Follow):
        def before_request(self, request):
            self.sent = request

        def process(self, response):
            yield self.sent.replace(url=site.url + "next")

    site.default = "page"
    assert crawl(Keeps(start_requests=site.url))["failed/callback"] == 1
    assert site.paths == ["/"]
