"""`fetchman2 run` and run.py, as a user meets them."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import pytest
from support.crawling import COMMAND, TREE_SPIDER, fetchman2, write_spider
from support.services import free_port
from support.site import Reply, redirect

from fetchman2 import Settings, UsageError

ROOT = Path(__file__).parents[2]


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_the_demo_shows_cleaned_items():
    done = python(ROOT / "run.py")
    items = [json.loads(line) for line in done.stdout.splitlines()]
    assert len({item["url"] for item in items}) == 30
    assert {"title": "A Short History of Bridges", "price": "15.13"}.items() <= min(
        items, key=lambda item: item["url"]
    ).items()
    assert "30 items from 33 pages" in done.stderr


def test_data_goes_to_stdout_and_the_summary_to_stderr(site):
    done = fetchman2("run", write_spider(), "-a", f"url={site.tree(3)}", "--stats", "stats.json")
    assert sorted(done.stdout.split()) == ['{"n":0}', '{"n":1}', '{"n":2}']
    assert "3 requests: 3 done" in done.stderr
    assert json.loads(Path("stats.json").read_text())["items"] == 3


@pytest.mark.parametrize(
    ("change", "options", "status", "cause"),
    [
        (("self.url", "'books.example'"), [], 2, "Cannot request 'books.example'"),
        (("self.url", "self.url, callback='proces'"), [], 2, "Did you mean 'process'?"),
        (("", ""), ["-s", "host_dealy=1"], 2, "Did you mean 'host_delay'?"),
        (("", ""), ["-s", "timeout=soon"], 2, "timeout takes a number, not 'soon'"),
        (
            ("", ""),
            ["--redis", "redis://:hunter2@127.0.0.1:PORT", "-smax_defer=0"],
            1,
            "Connection refused",
        ),
        (("", ""), ["--redis", "localhost"], 2, "is not a Redis URL"),
        (("", ""), ["-o", "spider.py/out.csv"], 1, "Cannot write spider.py/out.csv"),
        (("", ""), ["-o", "out.xls"], 2, "Cannot tell what output 'out.xls' is"),
        (("class Tree(BaseProcessor)", "class Tree"), [], 2, "no subclass of BaseProcessor"),
        (('"tree"', '"../tree"'), [], 2, "The spider_id '../tree'"),
    ],
)
def test_a_mistake_is_one_clear_line_before_any_fetch(site, change, options, status, cause):
    options = [option.replace("PORT", str(free_port())) for option in options]
    spider = write_spider(TREE_SPIDER.replace(*change))
    done = fetchman2("run", spider, "-a", f"url={site.url}", *options, expect=status)
    assert cause in done.stderr
    assert (len(done.stderr.splitlines()), done.stdout, site.hits) == (1, "", [])
    assert "hunter2" not in done.stderr


def test_a_run_that_a_mistake_ended_at_once_does_not_block_the_corrected_command(site):
    fetchman2("run", write_spider(), "-a", "url=books.example", expect=2)
    fetchman2("run", write_spider(), "-a", f"url={site.tree(1)}")


def test_the_summary_says_why_no_item_came_out(site):
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /private"
    site.pages["/"] = '<a href="/private">x</a><a href="http://other.invalid/">y</a>'
    source = TREE_SPIDER.replace('yield {"n"', '# {"n"') + "    allowed_domains = ['127.0.0.1']\n"
    done = fetchman2("run", write_spider(source), "-a", f"url={site.url}")
    assert "No item came out: callbacks yielded none from 1 page" in done.stderr
    assert "outside allowed_domains, such as http://other.invalid/" in done.stderr
    assert f"disallowed by robots.txt, such as {site.url}private" in done.stderr


@pytest.mark.parametrize(
    ("path", "reply", "status"),
    [("/0", Reply("", 404), 1), ("/1", Reply("", 404), 0), ("/1", Reply("", 401), 1),
     ("/1", Reply("", 500), 1), ("/0", redirect("/2"), 0)],
)  # fmt: skip
def test_exit_status(site, path, reply, status):
    url = site.tree(3)
    site.pages[path] = reply
    fetchman2("run", write_spider(), "-a", f"url={url}", "-s", "retries=0", expect=status)


def test_a_terminal_gets_a_live_progress_line(site):
    screen, terminal = pty.openpty()
    command = [*COMMAND, "run", write_spider(), "-a", f"url={site.tree(6, delay=0.3)}"]
    subprocess.run(command, stderr=terminal, stdout=subprocess.DEVNULL, check=True)
    assert b"in hand" in os.read(screen, 65536)


def test_json_logs(site):
    done = fetchman2("run", write_spider(), "-a", f"url={site.tree(2)}", "--json-logs")
    assert [json.loads(line)["stats"]["done"] for line in done.stderr.splitlines()] == [2]


def test_the_command_line_beats_variables_which_beat_code(monkeypatch):
    monkeypatch.setenv("FETCHMAN2_RETRIES", "2")
    monkeypatch.setenv("FETCHMAN2_OBEY_ROBOTS", "No")
    settings = Settings.gather({"retries": 1, "obey_robots": True, "timeout": 9}, {"retries": "5"})
    assert (settings.retries, settings.obey_robots, settings.timeout) == (5, False, 9.0)
    monkeypatch.setenv("FETCHMAN2_RETIRES", "2")
    with pytest.raises(UsageError, match="Did you mean 'retries'"):
        Settings.gather({})


def test_importing_patches_and_writes_nothing():
    python("-c", "from fetchman2 import *; import gevent.monkey as m; assert not m.saved")
    assert os.listdir() == []


@pytest.mark.parametrize(
    "start",
    [
        "import requests; go()",
        "from gevent import monkey; monkey.patch_all(); go()",
        "import threading; t = threading.Thread(target=go); t.start(); t.join()",
        "import asyncio\nasync def cell(): go()\nasyncio.run(cell())",
    ],
)
def test_start_works_however_the_program_is_set_up(site, start):
    go = f"def go(): print(SpiderCore(Tree(url={site.tree(9)!r}), output='o.csv').start()['items'])"
    program = f"{TREE_SPIDER}\nfrom fetchman2 import SpiderCore\n{go}\n{start}"
    done = python("-c", program)
    assert (done.stdout, done.stderr) == ("9\n", "")


def test_shell_completion_lists_commands():
    variables = {
        "_FETCHMAN2_COMPLETE": "bash_complete",
        "COMP_WORDS": "fetchman2 st",
        "COMP_CWORD": "1",
    }
    assert fetchman2(env=os.environ | variables).stdout.split() == ["plain,status", "plain,stop"]


def test_the_sample_crawls_the_shop_with_two_workers(demo_url):
    sample = ROOT / "samples" / "books.py"
    done = fetchman2("run", sample, "-a", f"url={demo_url}", "-o", "books.csv", "--workers", 2)
    rows = Path("books.csv").read_text().splitlines()
    assert (len(rows), len(done.stderr.splitlines())) == (31, 2)
    assert f"A Short History of Bridges,15.13,{demo_url}book/1" in rows
