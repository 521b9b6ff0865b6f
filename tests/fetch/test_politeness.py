"""What a host sees. Only lower bounds on waits are checked, which no slow machine can break."""

import json
import time
from email.utils import formatdate
from itertools import pairwise

import pytest
from support.crawling import Follow, crawl, fetchman2, write_spider
from support.services import free_port
from support.site import Reply, links

pytestmark = pytest.mark.usefixtures("both_schedulers")


def mean_gap(hits):
    return (hits[-1].at - hits[0].at) / (len(hits) - 1)


def test_three_workers_share_one_delay(site):
    url = site.tree(25, fan_out=25)
    fetchman2("run", write_spider(), "-a", f"url={url}", "--workers", 3, "-s", "host_delay=0.1")
    assert (len(site.paths), len(site.hits_of("/robots.txt"))) == (25, 1)
    assert mean_gap(site.hits) >= 0.09


def test_three_workers_share_one_limit_on_concurrency(site):
    url = site.tree(60, fan_out=60, delay=0.05)
    fetchman2("run", write_spider(), "-a", f"url={url}", "--workers", 3, "-s", "host_concurrency=2")
    assert max(hit.active for hit in site.hits) == 2


def test_crawl_delay_holds_from_the_first_page_and_blocks_no_other_host(make_site):
    slow, quick = make_site(), make_site("127.0.0.2")
    slow.pages["/robots.txt"] = "User-agent: *\nCrawl-delay: 0.4"
    slow.default = "page"
    crawl([*(f"{slow.url}{n}" for n in range(3)), quick.tree(10)], concurrency=2)
    assert mean_gap(slow.hits) >= 0.35
    assert quick.hits[1].at < slow.hits[-1].at


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_pauses_the_whole_host_and_spends_no_retry(site, as_date):
    def busy(hit):
        return Reply(
            "", 429, {"Retry-After": formatdate(time.time() + 2, usegmt=True) if as_date else "1"}
        )

    site.pages["/a"], site.pages["/b"] = [busy, "a"], "b"
    result = crawl([site.url + "a", site.url + "b"], retries=0, concurrency=1)
    assert result["done"] == 2
    assert site.hits[2].at - site.hits[1].at >= 0.95


def test_strain_slows_a_host_down_and_good_answers_speed_it_up_again(site):
    site.pages["/robots.txt"] = ""
    site.default = lambda hit: Reply("", 503) if len(site.paths) <= 4 else "page"
    result = crawl([f"{site.url}{n}" for n in range(20)], retry_delay=0.25, concurrency=1)
    gaps = [b.at - a.at for a, b in pairwise(site.hits[1:])]
    assert result["done"] == 20
    assert all(gap >= least for gap, least in zip(gaps, [0.02, 0.04, 0.09, 0.19], strict=False))
    assert json.loads(fetchman2("status", "follow", "--json").stdout)["hosts"][0]["delay"] == 0


def test_a_host_that_asks_for_too_long_fails_together_and_can_be_retried(site):
    site.pages["/robots.txt"] = ""
    site.default = Reply("", 429, {"Retry-After": "86400"})
    urls = [f"{site.url}{n}" for n in range(30)]
    result = crawl(urls, concurrency=1)
    assert (result["failed/host_down"], len(site.paths), result.exit_code) == (30, 1, 1)
    assert "Retry-After 86400" in fetchman2("failed", "follow").stdout

    site.default = "page"
    fetchman2("retry", "follow")
    result = crawl(urls)
    assert (result["done"], result["failed"], result.exit_code) == (30, 0, 0)


def test_an_unreachable_start_url_is_a_named_failure():
    result = crawl(f"http://127.0.0.1:{free_port()}/")
    assert (result["failed/host_down"], result.exit_code) == (1, 1)
    assert "127.0.0.1 was given up: cannot read" in result.summary()


def test_a_host_that_refuses_most_requests_fails_the_run(site):
    site.pages["/"], site.default = links(*map(str, range(9))), Reply("", 403)
    result = crawl(site.url)
    assert result.problems == ["127.0.0.1 refused 9 of 10 requests."]


def test_hosts_that_share_a_slot_share_its_own_delay(make_site):
    one, two = make_site(), make_site("127.0.0.2")

    class OneOwner(Follow):
        def slot_for(self, request):
            return "their server"

        def slot_delay(self, slot):
            return 0.05 if slot == "their server" else 0

    crawl(OneOwner(start_requests=[one.tree(4), two.tree(4)]), obey_robots=False)
    hits = sorted(one.hits + two.hits, key=lambda hit: hit.at)
    assert len(hits) == 8
    assert mean_gap(hits) >= 0.045
