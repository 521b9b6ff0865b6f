"""`submit` and `worker`, on a real rq."""

import json
import os
import signal
import subprocess
import threading
from pathlib import Path

import pytest
import redis
from support.crawling import TREE_SPIDER, fetchman2, read_jsonl, write_spider
from support.services import RedisServer, wait_until

from fetchman2.fleet.jobs import queue_on

pytestmark = pytest.mark.slow
EVERY_SECOND = "* * * * * *"


def crawl_jobs(queue):
    return [key for key in queue.connection.keys("rq:job:work-*") if key.count(b":") == 2]


@pytest.fixture
def queue(redis_url, monkeypatch):
    monkeypatch.setenv("FETCHMAN2_REDIS", redis_url)
    return queue_on(redis.Redis.from_url(redis_url), "fetchman2")


def test_submit_creates_the_run_and_its_jobs_join_it(site, queue, launch, monkeypatch):
    monkeypatch.setenv("START", site.tree(50))
    command = "submit", write_spider(), "-a", "url=${START}", "-o", "out.jsonl", "--workers", 3
    assert "Queued 3 jobs" in fetchman2(*command).stdout
    assert "Queued 0 jobs" in fetchman2(*command).stdout
    assert site.hits == []
    assert site.url not in json.dumps(json.loads(queue.jobs[0].data))

    workers = [launch("worker", "--burst") for _ in range(2)]

    assert [worker.wait() for worker in workers] == [0, 0]
    assert sorted(item["n"] for item in read_jsonl("out.jsonl")) == list(range(50))
    assert (queue.finished_job_registry.count, len(site.paths)) == (3, 50)


def test_a_job_whose_process_dies_is_retried_and_one_that_fails_is_listed(site, queue):
    dies_once = (
        '        if not os.path.exists("died"):\n            open("died", "w"), os._exit(9)\n'
    )
    source = "import os\n" + TREE_SPIDER + dies_once + '        assert response.url[-1] != "3"\n'
    fetchman2("submit", write_spider(source), "-a", f"url={site.tree(5)}", "-o", "out.jsonl")
    fetchman2("worker", "--burst")
    assert sorted(item["n"] for item in read_jsonl("out.jsonl")) == list(range(5))
    assert (queue.failed_job_registry.count, queue.finished_job_registry.count) == (1, 0)


def test_firings_repeat_never_overlap_and_can_be_cancelled(site, queue, launch):
    released, url = threading.Event(), site.tree(1)
    site.pages["/0"] = lambda hit: released.wait(150) and "<h1>0</h1>"
    options = "-a", f"url={url}", "-o", "out.jsonl", "-s", "timeout=150"
    workers = [launch("worker") for _ in range(2)]
    # Firings go first, and on a slow machine one is always due. So no crawl waits behind them.
    fetchman2("submit", write_spider(), *options)
    wait_until(lambda: site.paths)
    fetchman2("submit", write_spider(), *options, "--cron", EVERY_SECOND)

    wait_until(lambda: queue.finished_job_registry.count >= 3, "three firings")
    assert (len(site.paths), len(crawl_jobs(queue))) == (1, 1)
    released.set()
    wait_until(lambda: len(crawl_jobs(queue)) >= 2, "a second run")
    fetchman2("submit", "--cancel", "tree")
    wait_until(lambda: len(list(Path().glob("out*.jsonl"))) >= 2, "its output")
    wait_until(lambda: not (queue.scheduled_job_registry.count or queue.count), "the end")
    for worker in workers:
        worker.terminate()
    assert [worker.wait() for worker in workers] == [0, 0]


@pytest.mark.parametrize("is_busy", [False, True])
def test_firings_go_on_after_redis_restarts(site, launch, tmp_path, is_busy):
    released, url = threading.Event(), site.tree(1)
    site.pages["/0"] = lambda hit: released.wait(150) and "<h1>0</h1>"
    with RedisServer(tmp_path / "redis", "--appendonly", "yes") as server:
        worker = launch("worker", "--redis", server.url)
        wait_until(lambda: "Listening" in worker.log())
        options = "-a", f"url={url}", "-s", "timeout=150", "--redis", server.url
        if is_busy:
            fetchman2("submit", write_spider(), *options)
            wait_until(lambda: site.paths)
            fetchman2("submit", write_spider(), *options, "--cron", EVERY_SECOND)
        server.stop()
        if is_busy:  # Its job ends while Redis is away, so nothing can be recorded.
            [horse] = map(int, subprocess.check_output(["pgrep", "-P", str(worker.pid)]).split())
            os.killpg(horse, signal.SIGKILL)
        wait_until(lambda: "retrying in 2" in worker.log() or "Waiting for Redis" in worker.log())
        server.start()
        released.set()
        if not is_busy:
            fetchman2("submit", write_spider(), *options, "--cron", EVERY_SECOND)
        wait_until(lambda: worker.log().count("Job OK (fire-") >= 2, "two firings")
        worker.terminate()
        assert worker.wait() == 0


def test_another_worker_fires_once_the_first_is_killed(site, queue, launch):
    workers = []
    for _ in range(2):
        workers.append(launch("worker"))
        wait_until(lambda: "Listening" in workers[-1].log())
    workers[0].kill()
    fetchman2("submit", write_spider(), "-a", f"url={site.tree(1)}", "--cron", EVERY_SECOND)
    wait_until(lambda: "Job OK (fire-" in workers[1].log(), "a firing")
    workers[1].terminate()
    assert workers[1].wait() == 0


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        (["-o", "postgresql://me:hunter2@127.0.0.1/db"], "holds a secret"),
        (["-a", "password=hunter2"], "holds a secret"),
        (["-a", "url=${NOT_SET}"], "NOT_SET"),
        (["--cron", "daily"], "not a cron expression"),
        (["-s", "retires=1"], "Did you mean 'retries'"),
    ],
)
def test_a_bad_submission_queues_nothing(queue, options, complaint):
    done = fetchman2("submit", write_spider(), *options, expect=2)
    assert complaint in done.stderr
    assert "hunter2" not in done.stderr
    assert queue.connection.keys() == []
