import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.crawling import Follow, crawl, fetchman2, read_jsonl, write_spider
from support.services import wait_until
from support.site import Reply, links, redirect
from warcio import ArchiveIterator

from fetchman2 import BaseProcessor, Outgoing, Request, SpiderCore, UsageError
from fetchman2.archive.record import Recorder
from fetchman2.archive.scrub import scrub_request
from fetchman2.testing import replay, saved_response


class Texts(BaseProcessor):
    def process(self, response):
        yield {"text": response.text}


def warcs():
    return sorted(Path("rec").glob("*.warc.gz"))


def assert_valid():
    command = [sys.executable, "-m", "warcio.cli", "check", "-v", *warcs()]
    checked = subprocess.run(command, capture_output=True, text=True, check=True)
    assert checked.stdout.count("digest pass") == checked.stdout.count("WARC-Record-ID") > 0


def both_ways(site, processor, **options):
    """Record, then replay. Both must give the same, and the replay must reach no server."""
    live = crawl(processor, record="rec", **options)
    site.hits.clear()
    replayed = crawl(processor, replay="rec", **options)
    assert sorted(replayed.collected, key=repr) == sorted(live.collected, key=repr)
    assert (replayed.outcomes(), replayed.exit_code) == (live.outcomes(), live.exit_code)
    assert not site.hits
    return replayed


def test_a_replay_is_the_crawl_again_and_warcio_accepts_the_recording(site, both_schedulers):
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /secret"
    site.pages["/"] = links("/zipped", "/old", "/none", "/secret", "/flaky", "/gbk", "/down")
    site.pages["/zipped"] = Reply(gzip.compress(b"<h1>z</h1>"), 200, {"Content-Encoding": "gzip"})
    site.pages |= {"/old": redirect("/\xe9"), "/%E9": "<h1>moved</h1>", "/down": Reply("", 500)}
    site.pages["/flaky"] = [Reply("", 500), "<h1>at last</h1>"]
    gbk = {"Content-Type": "text/html; charset=gbk"}
    site.pages["/gbk"] = Reply("<h1>中文</h1>".encode("gbk"), 200, gbk)

    result = both_ways(site, [site.url])

    assert {item["h1"] for item in result.collected} == {None, "z", "moved", "at last", "中文"}
    assert_valid()
    with warcs()[0].open("rb") as file:
        bodies = [record.content_stream().read() for record in ArchiveIterator(file)]
    assert b"<h1>z</h1>" in bodies


@pytest.mark.parametrize("index", [True, False])
def test_bodies_methods_ranges_sessions_and_page_tokens_are_told_apart(site, index):
    site.default = lambda hit: f"answer {len(site.hits)}"
    url = site.url
    start = [
        url, Request(url, session="other"), Request(url, headers={"Range": "bytes=0-1"}),
        Request(url, method="PUT"), *(Request(url, data={"page": n}) for n in (1, 2)),
        *(Request(url, json={"a": 1, "pageToken": token}) for token in "xy"),
        *(Request(url, params={"key": key}) for key in "xy"),
    ]  # fmt: skip
    live = crawl(Texts(start_requests=start), record="rec", concurrency=1).collected
    if not index:
        next(Path("rec").glob("*.index")).unlink()
    start[6] = Request(url, json={"pageToken": "x", "a": 1})
    assert crawl(Texts(start_requests=start), replay="rec", concurrency=1).collected == live
    assert len({item["text"] for item in live}) == 10


def test_a_recording_holds_no_credentials_and_a_login_still_replays(site):
    class Login(BaseProcessor):
        auth = ("ann", "SECRET-basic")
        headers = {"X-Api-Key": "SECRET-header"}

        def start_requests(self):
            url, word = site.url + "login", f"SECRET-{self.password}"
            yield Request(url, data={"user": "ann", "user[password]": word, "pwd": word})
            yield Request(url, data=f"password=***#{word}")
            yield Request(url, json={"login": {"name": "ann", "password": word}})
            yield Request(url, json={"query": f'mutation {{ login(password: "{word}") }}'})
            yield Request(url, data=f"<login><password>{word}</password></login>")

        def process(self, response):
            params = {"api_key": "SECRET-url", "token": response.json()["token"]}
            yield response.follow("/data", self.data, params=params, cookies={"a": "SECRET-own"})

        def data(self, response):
            yield {"text": response.text}

    headers = {"Set-Cookie": "id=SECRET-cookie", "Content-Type": "application/json"}
    site.pages["/login"] = Reply(json.dumps({"token": "SECRET-granted"}), 200, headers)
    site.default = Reply("the data", headers={"X-Auth-Token": "SECRET-answer"})
    crawl(Login(password="real"), record="rec")

    assert b"SECRET" not in gzip.decompress(warcs()[0].read_bytes())
    assert_valid()
    assert replay(Login(password="dummy"), "rec").items == [{"text": "the data"}]


NAMES = st.sampled_from(["q", "page", "password", "token", "api_key"])


@given(st.dictionaries(NAMES, st.text(max_size=8)), st.sampled_from(["params", "data", "json"]))
def test_scrubbing_is_done_after_once_and_leaves_other_fields_alone(fields, place):
    def scrubbed(values):
        return scrub_request(Outgoing.of(Request("http://a.test/", **{place: values})))

    once = scrubbed(fields)
    assert scrub_request(once).fingerprint() == once.fingerprint()
    assert scrubbed(fields | {"q": "other one"}).fingerprint() != once.fingerprint()


def test_the_requests_that_a_recording_lacks_are_named(site):
    site.pages["/"] = links("/a")
    crawl([site.url], record="rec", max_depth=0)
    result = crawl([site.url, Request(site.url, data={"page": 2})], replay="rec")
    assert result.exit_code == 1
    assert result.problems[-1].split("\n  ") == [
        "The recording lacks 2 of the requests:", f"GET {site.url}a", f"POST {site.url} page=2",
    ]  # fmt: skip


def test_the_latest_answer_wins_and_a_304_is_none(site):
    old = Reply("<h1>old</h1>")
    site.pages["/"] = [old, Reply("<h1>new</h1>", 200, {"ETag": '"1"'}), Reply("", 304)]
    for _ in range(3):
        crawl([site.url], record="rec", incremental=True)
    assert saved_response("rec", site.url).text == "<h1>new</h1>"
    for index in Path("rec").glob("*.index"):
        index.write_bytes(b"damaged")
    assert saved_response("rec", site.url).text == "<h1>new</h1>"


def test_a_replay_cannot_resume_a_live_run(site):
    start = site.tree(50)
    core = SpiderCore(Follow(start_requests=[start]), record="rec", concurrency=1)
    site.pages["/1"] = lambda hit: core.stop() or "page"
    assert not core.start().finished
    with pytest.raises(UsageError, match="--restart"):
        crawl([start], replay="rec")


def test_files_are_rotated(site):
    live = crawl([site.tree(10)], hooks=[Recorder("rec", max_file_size=2000)])
    assert len(warcs()) > 3
    assert crawl([site.url + "0"], replay="rec")["items"] == live["items"] == 10


@pytest.mark.parametrize("options", [[], ["--no-warc-compression"]])
def test_wgets_recordings_replay(site, options):
    start = site.tree(9)
    site.pages |= {"/8": redirect("/9"), "/9": "<h1>9</h1>", "/form": lambda hit: hit.body}
    Path("rec").mkdir()
    wget = ["wget", "-q", "--no-proxy", "--delete-after", *options]
    subprocess.run([*wget, "--warc-file=rec/tree", "-r", start], check=True)
    subprocess.run([*wget, "--warc-file=rec/a", "--post-data=n=1", site.url + "form"], check=True)

    items = replay(Follow(start_requests=[start]), "rec").items

    assert sorted(item["h1"] for item in items) == list("012345679")
    assert saved_response("rec", Request(site.url + "form", data={"n": 1})).text == "n=1"
    with pytest.raises(UsageError, match="not in the recording"):
        saved_response("rec", Request(site.url + "form", data={"n": 2}))


@pytest.mark.parametrize(
    ("name", "url"),
    [
        ("warcio/example.warc.gz", "http://example.com/"),  # Its latest answer is a revisit.
        ("warcio/example.arc.gz", "http://example.com/"),
        ("warcio/example-resource.warc.gz", "http://example.com/"),
        ("warcio/example-wget-bad-target-uri.warc.gz", "http://example.com/"),
        ("warcio/example-iana.org-chunked.warc", "http://www.iana.org/"),
        ("whirlwind/whirlwind.warc.gz", "https://an.wikipedia.org/wiki/Escopete"),
    ],
)
def test_other_tools_recordings_replay(data, name, url):
    assert saved_response(data / "conformance/warc" / name, url).css("title::text").get()


def test_what_is_no_recording_is_refused_by_name(site):
    Path("empty").mkdir()
    Path("page.warc").write_text("<html>\n")
    for path, why in (("absent", "no such"), ("empty", "holds no"), ("page.warc", "not WARC")):
        with pytest.raises(UsageError, match=why):
            crawl([site.url], replay=path)
    with pytest.raises(UsageError, match="Cannot record in the folder"):
        crawl([site.url], record="page.warc")


def test_a_torn_tail_is_tolerated_and_then_cut_off(site):
    start = site.tree(5)
    crawl([start], record="rec", concurrency=1)
    torn = Path(f"{warcs()[0]}.open")
    torn.write_bytes(warcs()[0].read_bytes()[:-30])
    warcs()[0].unlink()

    assert crawl([start], replay="rec").outcomes() == {"done": 4, "failed": 1}
    crawl([site.url + "4"], record="rec")
    assert not torn.exists()
    assert_valid()
    assert crawl([start], replay="rec").outcomes() == {"done": 5}


@pytest.mark.slow
def test_a_recording_survives_a_kill_and_several_workers(site, launch, both_schedulers):
    command = ["run", write_spider(), "-a", f"url={site.tree(300, delay=0.02)}", "-o", "o.jsonl"]
    process = launch(*command, "--record", "rec")
    wait_until(lambda: len(site.hits) > 60)
    process.kill()
    process.wait()
    fetchman2(*command, "--record", "rec", "--workers", 2)
    site.hits.clear()

    assert not list(Path("rec").glob("*.open"))
    assert_valid()
    fetchman2(*command, "--replay", "rec", "--workers", 2)
    assert sorted(item["n"] for item in read_jsonl("o.jsonl")) == list(range(300))
    assert not site.hits


def test_a_saved_file_is_recorded_whole(site):
    site.pages["/big"] = body = bytes(range(256)) * 10_000
    crawl([Request(site.url + "big", save_to="live.bin")], record="rec")
    crawl([Request(site.url + "big", save_to="replayed.bin")], replay="rec")
    assert Path("live.bin").read_bytes() == Path("replayed.bin").read_bytes() == body
    assert_valid()


def test_a_body_that_broke_off_is_never_replayed_as_whole(site):
    head = b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n"
    site.pages["/"] = lambda hit: hit.connection.sendall(head + b"start")
    crawl([partial := Request(site.url, allow_partial=True)], record="rec")
    assert (saved_response("rec", partial).text, saved_response("rec", partial).truncated) == (
        "start", True,
    )  # fmt: skip
    assert crawl([site.url], replay="rec").under("failed/") == {"truncated": 1}


def test_all_that_login_posts_is_masked_whatever_its_name(site):
    class Member(Texts):
        def login(self):
            self.fetch(Request(site.url + "enter", data={"u": "ann", "p": self.word}))

    site.default = "welcome"
    crawl(Member(start_requests=[site.url], word="SECRET"), record="rec")
    assert b"SECRET" not in gzip.decompress(warcs()[0].read_bytes())
    assert replay(Member(start_requests=[site.url], word="x"), "rec").items == [{"text": "welcome"}]


def test_a_damaged_record_fails_its_page_alone(site):
    crawl([start := site.tree(3)], record="rec", concurrency=1)
    content = bytearray(warcs()[0].read_bytes())
    content[-20] ^= 0xFF
    warcs()[0].write_bytes(content)
    assert crawl([start], replay="rec").outcomes() == {"done": 2, "failed": 1}
