"""Real processes: signals, deaths, hangs, and the commands that act on a fleet."""

import json
import signal
import threading
from pathlib import Path

import pytest
from support.crawling import TREE_SPIDER, fetchman2, read_jsonl, write_spider
from support.services import wait_until
from support.site import Reply

pytestmark = [pytest.mark.usefixtures("both_schedulers"), pytest.mark.slow]


def numbers(path="out.jsonl"):
    return sorted(item["n"] for item in read_jsonl(path))


def status():
    return json.loads(fetchman2("status", "tree", "--json").stdout)


def on_page(number, statement):
    """The tree spider, with a statement run on one page."""
    line = '        yield {"n"'
    added = f'        if response.url.endswith("/{number}"):\n            {statement}\n'
    return write_spider("import os, re, time\n" + TREE_SPIDER.replace(line, added + line))


def hold(site, path):
    """Keeps a page from answering until the event is set."""
    released, page = threading.Event(), site.pages[path]
    site.pages[path] = lambda hit: released.wait(120) and page
    return released


@pytest.mark.parametrize("workers", [1, 2])
def test_ctrl_c_stops_cleanly_and_the_same_command_resumes(site, launch, workers):
    command = (
        "run",
        write_spider(),
        "-a",
        f"url={site.tree(80)}",
        "-o",
        "out.jsonl",
        "-o",
        "out.json",
    )
    released = hold(site, "/3")
    process = launch(*command, "--workers", workers)
    wait_until(lambda: len(site.paths) > 20)
    process.send_signal(signal.SIGINT)

    assert process.wait() == 130, process.log()
    assert "Traceback" not in process.log()
    assert json.loads(Path("out.json").read_text()) == read_jsonl("out.jsonl") != []
    released.set()
    assert "--restart" in fetchman2(*command[:-2], expect=2).stderr
    assert "other -a" in fetchman2(*command, "-a", "more=1", expect=2).stderr
    fetchman2(*command)
    assert numbers() == list(range(80))
    assert len(site.paths) == 81


def test_a_killed_crawl_resumes_without_waiting_for_its_lease(site, launch):
    command = (
        "run",
        write_spider(),
        "-a",
        f"url={site.tree(80)}",
        "-o",
        "out.jsonl",
        "-s",
        "lease=3600",
    )
    released = hold(site, "/3")
    process = launch(*command)
    wait_until(lambda: len(site.paths) > 20)
    process.kill()
    process.wait()
    released.set()
    fetchman2(*command)
    assert numbers() == list(range(80))


def test_separate_commands_seed_once_and_all_exit_at_the_end(site, launch):
    source = TREE_SPIDER.replace(
        "        yield Request(", "        print('seeding')\n        yield Request("
    )
    command = "run", write_spider(source), "-a", f"url={site.tree(100)}", "-o", "out.jsonl"
    released = hold(site, "/0")
    processes = [launch(*command) for _ in range(3)]
    wait_until(lambda: site.paths and len(status()["workers"]) == 3)
    released.set()
    assert [process.wait() for process in processes] == [0, 0, 0]
    assert sum(process.log().count("seeding") for process in processes) == 1
    assert (numbers(), len(site.paths)) == (list(range(100)), 100)


def test_a_request_that_kills_its_workers_ends_in_the_failure_list(site):
    spider = on_page(30, "os._exit(1)")
    done = fetchman2(
        "run", spider, "-a", f"url={site.tree(60)}", "-o", "out.jsonl", "--workers", 2, expect=1
    )
    assert numbers() == [n for n in range(60) if n != 30]
    assert done.stderr.count("replacing it") == 4
    assert json.loads(fetchman2("failed", "tree", "--json").stdout)["kind"] == "killed_worker"


@pytest.mark.parametrize(
    "hang",
    [
        "time.sleep(999)",
        "re.match('(a+)+b', 'a' * 99)",
        "__import__('gevent').monkey.get_original('time', 'sleep')(999)",
    ],
)
def test_a_hung_callback_is_ended(site, hang):
    url = site.tree(20)
    done = fetchman2(
        "run",
        on_page(9, hang),
        "-a",
        f"url={url}",
        "-o",
        "out.jsonl",
        "-s",
        "callback_timeout=1.5",
        expect=1,
    )
    assert numbers() == [n for n in range(20) if n != 9]
    assert "callback_timeout" in done.stderr


def test_a_slow_callback_keeps_its_lease_and_costs_other_requests_no_retry(site):
    spider = on_page(1, "exec('end = time.time() + 5\\nwhile time.time() < end: pass')")
    url = site.tree(5)
    site.pages["/2"].delay = 0.5
    options = "-s", "lease=2", "-s", "timeout=3", "-s", "retries=0", "--workers", 2
    fetchman2("run", spider, "-a", f"url={url}", "-o", "out.jsonl", *options)
    assert (numbers(), len(site.hits_of("/1"))) == (list(range(5)), 1)


def test_failures_are_listed_with_their_page_and_retried_without_repeats(site):
    broken = TREE_SPIDER + '        assert not response.url.endswith("/2"), "a mistake"\n'
    command = (
        "run",
        write_spider(broken),
        "-a",
        f"url={site.tree(20)}",
        "-o",
        "out.jsonl",
        "-o",
        "out.csv",
    )
    page, site.pages["/7"] = site.pages["/7"], Reply("", 404)
    fetchman2(*command, expect=1)

    rows = map(json.loads, fetchman2("failed", "tree", "--json").stdout.splitlines())
    failures = {row["kind"]: row for row in rows}
    assert failures["http_404"]["url"] == site.url + "7"
    assert "a mistake" in failures["callback"]["traceback"]
    assert Path(failures["callback"]["page"]).read_text() == site.pages["/2"].body

    site.pages["/7"] = page
    write_spider()
    assert "Queued 2" in fetchman2("retry", "tree").stdout
    fetchman2(*command)
    assert numbers() == sorted(map(int, Path("out.csv").read_text().split()[1:])) == list(range(20))
    assert (len(site.paths), fetchman2("failed", "tree").stdout) == (22, "")
    assert sorted(path.name for path in Path().glob("*out*")) == ["out.csv", "out.jsonl"]


def test_push_pause_resume_and_stop_act_on_the_whole_fleet(site, make_site, launch):
    other = make_site("127.0.0.2")
    other.default = lambda hit: f"<h1>{hit.path[1:]}</h1>"
    command = (
        "run",
        write_spider(),
        "-a",
        f"url={site.tree(1)}",
        "-o",
        "out.jsonl",
        "-s",
        "stay_up=true",
    )
    process = launch(*command, "--workers", 2)
    wait_until(lambda: site.paths and len(status()["workers"]) == 2)

    fetchman2("push", "tree", other.url + "1")
    wait_until(lambda: numbers() == [0, 1])
    fetchman2("pause", "tree")
    fetchman2("push", "tree", "-", input=f"\ufeff{other.url}2\r\n\r\n{other.url}1\r\n")
    assert (status()["status"], status()["waiting"], other.paths) == ("paused", 2, ["/1"])
    fetchman2("resume", "tree")
    wait_until(lambda: numbers() == [0, 1, 2])
    fetchman2("stop", "tree")

    assert process.wait() == 130
    assert (status()["workers"], other.paths) == ([], ["/1", "/2"])


def test_run_ids_and_join(site):
    command = "run", write_spider(), "-a", f"url={site.tree(2)}", "-o", "out.jsonl"
    assert "no run" in fetchman2(*command, "--join", expect=2).stderr
    for arguments, fetched in [
        (["--run-id", "monday"], 2), (["--run-id", "monday"], 2), (["--join"], 2),
        (["--run-id", "tuesday"], 4), (["--run-id", "monday"], 4), ([], 6),
    ]:  # fmt: skip
        fetchman2(*command, *arguments)
        assert len(site.paths) == fetched
    assert [numbers(path) for path in Path().glob("out*.jsonl")] == [[0, 1]] * 3


def test_workers_are_fresh_interpreters_that_run_none_of_their_parents_greenlets(site):
    report = "lambda born=os.getpid(): print(f'{born} {os.getpid()}')"
    prelude = f"import gevent, os\ngevent.spawn_later(0.2, {report})\n"
    spider, url = write_spider(prelude + TREE_SPIDER), site.tree(6, delay=1)
    done = fetchman2("run", spider, "-a", f"url={url}", "-o", "out.jsonl", "--workers", 2)
    pairs = [line.split() for line in done.stdout.splitlines()]
    assert len(pairs) >= 2
    assert all(born == ran for born, ran in pairs)


def test_a_post_in_hand_at_a_death_is_listed_and_not_sent_again(site, launch):
    source = TREE_SPIDER.replace("Request(self.url)", "Request(self.url, data={'pay': 1})")
    command = "run", write_spider(source), "-a", f"url={site.tree(1)}"
    released = hold(site, "/0")
    process = launch(*command)
    wait_until(lambda: site.paths)
    process.kill()
    process.wait()
    released.set()
    assert "1 maybe_sent" in fetchman2(*command, expect=1).stderr
    assert site.paths == ["/0"]


def test_a_crawl_killed_while_seeding_loses_and_repeats_no_seed(site):
    source = "import os, time\n" + TREE_SPIDER.replace(
        "        yield Request(self.url)\n",
        """        for n in range(20):
            yield Request(f"{self.url}{n}", duplicate_remove=False)
            if n == 9 and not os.path.exists("died"):
                time.sleep(0.5), open("died", "w"), os._exit(9)
""",
    )
    site.default = lambda hit: f"<h1>{hit.path[1:]}</h1>"
    command = "run", write_spider(source), "-a", f"url={site.url}", "-o", "out.jsonl"
    fetchman2(*command, expect=9)
    fetchman2(*command)
    assert numbers() == list(range(20))
