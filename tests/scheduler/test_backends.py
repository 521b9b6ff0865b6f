"""Redis as it is deployed, and storage that is full or too new."""

import resource
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import redis
from support.crawling import crawl, fetchman2, read_jsonl, write_spider
from support.services import RedisServer, Server, free_port, make_certificate, program, wait_until

from fetchman2 import SchedulerError


def test_a_password_and_tls(site, tmp_path):
    certificate, key = make_certificate(tmp_path)
    port = free_port()
    options = ["--tls-port", port, "--tls-cert-file", certificate, "--tls-key-file", key]
    with RedisServer(tmp_path, *options, "--tls-auth-clients", "no", "--requirepass", "s3cret"):
        url = f"rediss://:s3cret@localhost:{port}/1?ssl_ca_certs={certificate}"
        done = fetchman2("run", write_spider(), "-a", f"url={site.tree(5)}", "--redis", url)
        assert len(done.stdout.splitlines()) == 5
        with pytest.raises(SchedulerError, match="password") as refusal:
            crawl(site.url, scheduler=url.replace("s3cret", "wr0ng"))
    assert "wr0ng" not in str(refusal.value)


def test_all_keys_share_the_spiders_hash_tag_and_old_runs_leave_none(site, redis_url):
    client = redis.Redis.from_url(redis_url)
    for _ in range(2):
        crawl(site.tree(20), scheduler=redis_url)
    assert all(key.startswith(b"fetchman2:{follow}:") for key in client.scan_iter())
    assert client.keys("*}:2:*") and not client.keys("*}:1:*")


def test_an_eviction_policy_that_could_drop_the_queue_is_warned_of(site, tmp_path, caplog):
    with RedisServer(tmp_path, "--maxmemory-policy", "allkeys-lru") as server:
        crawl(site.tree(1), scheduler=server.url)
    assert "maxmemory-policy is allkeys-lru" in caplog.text


def test_cut_connections_lose_and_repeat_nothing(site, redis_url):
    client, url = redis.Redis.from_url(redis_url), site.tree(150)
    for number in range(0, 150, 10):
        page = site.pages[f"/{number}"]
        site.pages[f"/{number}"] = lambda hit, page=page: (
            client.client_kill_filter(_type="normal"),
            page,
        )[1]
    fetchman2("run", write_spider(), "-a", f"url={url}", "--redis", redis_url, "-o", "out.jsonl")
    assert sorted(item["n"] for item in read_jsonl("out.jsonl")) == list(range(150))


def test_a_full_redis_stops_the_crawl_loudly_and_resumably(site, tmp_path):
    with RedisServer(tmp_path) as server:
        client, url = redis.Redis.from_url(server.url), site.tree(100)
        page = site.pages["/40"]
        site.pages["/40"] = [lambda hit: client.config_set("maxmemory", 1) and page, page]
        command = (
            "run",
            write_spider(),
            "-a",
            f"url={url}",
            "--redis",
            server.url,
            "-o",
            "out.jsonl",
        )
        assert "is full" in fetchman2(*command, expect=1).stderr
        client.config_set("maxmemory", 0)
        fetchman2(*command)
    assert sorted(item["n"] for item in read_jsonl("out.jsonl")) == list(range(100))


def test_a_full_disk_stops_the_crawl_loudly_and_resumably(site):
    command = "run", write_spider(), "-a", f"url={site.tree(200)}", "-o", "out.jsonl"

    def cap_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, 600_000))

    stopped = fetchman2(*command, expect=1, preexec_fn=cap_file_size)
    assert "Cannot use the crawl's state" in stopped.stderr
    assert 0 < len(site.paths) < 200
    fetchman2(*command)
    assert sorted(item["n"] for item in read_jsonl("out.jsonl")) == list(range(200))


def test_state_in_a_newer_format_is_refused(site, redis_url):
    for scheduler in (None, redis_url):
        crawl(site.tree(1), scheduler=scheduler)
    with closing(sqlite3.connect(".fetchman2/follow.sqlite")) as db:
        db.execute("PRAGMA user_version = 2")
    redis.Redis.from_url(redis_url).hset("fetchman2:{follow}:run", "format", 2)
    for scheduler in (None, redis_url):
        with pytest.raises(SchedulerError, match=r"format 2.*Upgrade fetchman2"):
            crawl(site.url, scheduler=scheduler)


@pytest.mark.slow
def test_a_crawl_rides_out_a_sentinel_failover(site, tmp_path, launch):
    with ExitStack() as stack:
        master = stack.enter_context(RedisServer(tmp_path / "a", "--repl-diskless-sync-delay", 0))
        replica = RedisServer(tmp_path / "b", "--replicaof", "127.0.0.1", master.port)
        stack.enter_context(replica)
        info = redis.Redis.from_url(replica.url).info
        wait_until(lambda: info()["master_link_status"] == "up")
        sentinel = Server(tmp_path / "sentinel")
        Path(sentinel.folder, "conf").write_text(
            f"bind 127.0.0.1\nport {sentinel.port}\n"
            f"sentinel monitor main 127.0.0.1 {master.port} 1\n"
            "sentinel down-after-milliseconds main 1500\nsentinel failover-timeout main 3000\n"
        )
        sentinel.command = [program("redis-server"), "conf", "--sentinel"]
        stack.enter_context(sentinel)
        url = f"redis+sentinel://127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}/main/2"
        start = site.tree(200, delay=0.1)
        process = launch(
            "run", write_spider(), "-a", f"url={start}", "--redis", url, "-o", "out.jsonl"
        )
        wait_until(lambda: len(site.paths) > 50)
        master.kill()
        assert process.wait() == 0, process.log()
    assert "Redis is back" in process.log()
    assert sorted(item["n"] for item in read_jsonl("out.jsonl")) == list(range(200))


def test_a_greenlet_killed_in_mid_command_leaves_no_reply_for_the_next(redis_url):
    program = f"""
from gevent import monkey; monkey.patch_all()
import gevent
from fetchman2 import RedisScheduler
from fetchman2.scheduler.contract import Batch, Change, Run

scheduler = RedisScheduler({redis_url!r}).connect("s")
scheduler.begin(Run(1, "run", "", [], 0.0))
scheduler.apply(Batch(changes=[Change("put", "x", key, key.encode()) for key in "ab"]))
for _ in range(50):
    looping = gevent.spawn(lambda: [scheduler.get("x", "a") for _ in range(10**9)])
    gevent.sleep(0.002)
    looping.kill()
    assert scheduler.get("x", "b") == b"b"
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
