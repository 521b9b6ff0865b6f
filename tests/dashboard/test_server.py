import json
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import quote, urlsplit

import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families
from support.crawling import Follow, crawl, fetchman2
from support.site import Reply, links

from fetchman2.dashboard.metrics import METRICS, exposition
from fetchman2.dashboard.views import readable


def ask(address, path, headers=None, method="GET"):
    """With no `headers`, it sends the token that is in the address."""
    if headers is None:
        headers = {"Authorization": f"Bearer {address.partition('#token=')[2]}"}
    connection = HTTPConnection("127.0.0.1", urlsplit(address).port, timeout=60)
    try:
        connection.request(method, path, headers=headers)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()
    finally:
        connection.close()


def samples(text):
    return {
        (sample.name.removeprefix("fetchman2_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


class Counting(Follow):
    def process(self, response):
        self.stats.inc_value("seen")
        yield from super().process(response)


def test_metrics_and_failures_match_the_run(site, dashboard, both_schedulers):
    site.pages["/"] = "<h1>Home</h1>" + links("/a", "/a", "/gone")
    site.pages["/a"] = "no heading"
    page = "é".encode("latin-1")
    site.pages["/gone"] = Reply(page, 404, {"Content-Type": "text/html; charset=latin-1"})
    crawl(Counting(start_requests=site.url))
    address = dashboard()
    found = samples(ask(address, "/metrics", {})[1])
    assert found["pages_total", "follow"] == found["items_total", "follow"] == 2
    assert found["failures", "follow", "http_404"] == found["run_status", "follow", "finished"] == 1
    assert found["requests_total", "follow", "duplicate"] == 1
    assert found["stat", "follow", "seen"] == 2
    assert found["queue_requests", "follow", "ready"] == found["workers", "follow"] == 0
    assert [rate for key, rate in found.items() if key[-1] == "h1"] == [0.5]
    [failure] = json.loads(ask(address, "/api/failures?spider=follow")[1])["rows"]
    assert json.loads(ask(address, f"/api/page?spider=follow&key={failure['key']}")[1]) == "é"
    status, text = ask(address, "/api/pause?spider=follow", method="POST")
    assert status == 400 and "is finished" in text


@given(st.text(st.characters(codec="utf-8") | st.sampled_from('"\\\n{},')))
def test_any_text_stays_one_label(name):
    numbers = dict.fromkeys(("waiting", "delayed", "unexported", "leased", "started"), 0)
    lists = {key: [] for key in ("workers", "hosts", "fields")}
    status = {"spider_id": "s", "status": "running", "stats": {f"x{name}": 7}, **numbers, **lists}
    assert samples(exposition([status]))["stat", "s", f"x{name}"] == 7


def test_the_manual_lists_every_metric():
    manual = (Path(__file__).parents[2] / "docs" / "dashboard.md").read_text()
    assert [name for name in METRICS if f"`fetchman2_{name}`" not in manual] == []


def test_on_loopback_all_but_the_metrics_needs_the_token(site, dashboard):
    crawl(site.url)
    address = dashboard()
    assert address.startswith("http://127.0.0.1:")
    for path in ("spiders", "spider?spider=follow", "failures?spider=follow", "page?spider=follow"):
        assert ask(address, f"/api/{path}", {})[0] == 401
    for action in ("pause", "resume", "retry"):
        assert ask(address, f"/api/{action}?spider=follow", {}, "POST")[0] == 401
    assert ask(address, "/metrics", {"Host": "localhost:9"})[0] == 200
    assert ask(address, "/metrics", {"Host": "localhost.other.example"})[0] == 401
    assert ask(address, "/api/retry?spider=follow")[0] == 404
    assert ask(address, "/api/spider?spider=../follow")[0] == 400
    assert ask(address, "/api/failures?spider=follow&after=x")[0] == 400
    assert ask(address, "/api/retry?spider=follow", method="POST") == (200, "1")


def test_with_a_token_file_the_metrics_need_it_too(dashboard):
    Path("token").write_text("a-token-of-some-length")
    assert ask(dashboard("--token-file", "token"), "/metrics", {})[0] == 401


def test_one_damaged_queue_leaves_the_others_metrics(site, dashboard, both_schedulers, request):
    crawl(site.tree(2))
    if both_schedulers == "redis":
        with redis.Redis.from_url(request.getfixturevalue("redis_url")) as client:
            client.hset("fetchman2:{broken}:run", mapping={"record": b"\xc1", "status": "running"})
    else:
        Path(".fetchman2/broken.sqlite").write_text("not a database" * 100)
    address = dashboard()
    found = samples(ask(address, "/metrics", {})[1])
    assert (found["state_readable", "broken"], found["state_readable", "follow"]) == (0, 1)
    assert found["pages_total", "follow"] == 2
    assert ask(address, "/api/spider?spider=broken")[0] == 503


def test_a_url_in_a_cause_is_readable_and_can_be_searched_for(site, dashboard):
    class Failing(Follow):
        def process(self, response):
            raise ValueError(f"No price on {site.url}{quote('товар')}")

    site.pages["/"] = ""
    crawl(Failing(start_requests=site.url))
    answer = ask(dashboard(), f"/api/failures?spider=follow&search={quote('Товар')}")[1]
    assert [row["cause"][-6:] for row in json.loads(answer)["rows"]] == ["/товар"]


@given(st.text(st.characters(min_codepoint=128, codec="utf-8")))
def test_a_path_is_shown_in_its_own_script_unless_that_would_hide_something(text):
    url = f"http://xn--e1afmkfd.example/{quote(text)}/a%2Fb%20%FF"
    shown = text if text.isprintable() else quote(text)
    assert readable(url) == f"http://пример.example/{shown}/a%2Fb%20%FF"


def test_any_other_address_needs_the_token(dashboard):
    address = dashboard("--host", "0.0.0.0")
    token = address.partition("#token=")[2]
    for path in ("/metrics", "/api/spiders"):
        for given_token, status in [("", 401), (token[:-1], 401), ("é", 401), (token, 200)]:
            assert ask(address, path, {"Authorization": f"Bearer {given_token}"})[0] == status


@pytest.mark.slow
def test_mistakes_are_named(site):
    Path("token").write_text("short")
    assert "16 or more" in fetchman2("dashboard", "--token-file", "token", expect=2).stderr
    assert "Cannot listen" in fetchman2("dashboard", "--port", site.port, expect=2).stderr
