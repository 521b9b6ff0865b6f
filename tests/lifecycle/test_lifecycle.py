"""`self.state`, stats, `self.logger`, `run_finished`, and what a resume says."""

import subprocess
import sys
from datetime import date
from functools import cached_property
from pathlib import Path

import pytest
from support.crawling import TREE_SPIDER, Follow, crawl, fetchman2, write_spider

from fetchman2 import BaseProcessor, Halt, Request, Retry, UsageError


class Counting(Follow):
    halts_at = None

    def start_requests(self):
        self.state["token"] = "secret"
        self.state.setdefault("pages", []).append("start")
        yield Request(self.url)

    def process(self, response):
        self.stats.inc_value("seen")
        if self.state.get("count", 0) == self.halts_at:
            raise Halt("enough")
        self.state["count"] = self.state.get("count", 0) + 1
        self.state["pages"].append(response.url)
        yield from super().process(response)

    def run_finished(self, result):
        self.ends.append((dict(self.state), result["items"], self.stats.get_value("seen")))


def test_state_is_exact_within_a_worker_and_lasts_through_a_resume(site, both_schedulers):
    url, ends = site.tree(60), []
    with pytest.raises(Halt):
        crawl(Counting(url=url, ends=ends, halts_at=20))
    assert ends == []
    crawl(Counting(url=url, ends=ends))
    ((state, items, seen),) = ends
    assert (state["token"], state["count"], items, seen) == ("secret", 60, 60, 60)
    assert sorted(state["pages"]) == sorted(["start", *(f"{site.url}{n}" for n in range(60))])


def test_callbacks_that_wait_lose_none_of_each_others_changes(site):
    class Waiting(Counting):
        def process(self, response):
            pages = self.state["pages"]
            self.state["count"] = self.state.get("count", 0) + 1
            self.fetch(self.url)
            pages.append(response.url)
            yield from Follow.process(self, response)

    ends = []
    crawl(Waiting(url=site.tree(30), ends=ends))
    assert [(state["count"], len(state["pages"])) for state, _, _ in ends] == [(30, 31)]


def test_a_callback_that_a_probe_runs_again_changes_nothing(site):
    class Picky(Counting):
        def process(self, response):
            if response.text == "wait":
                raise Retry("it is not ready")
            yield from super().process(response)

    url, ends = site.tree(40), []
    site.pages |= {f"/{n}": "wait" for n in range(30, 40)}
    assert crawl(Picky(url=url, ends=ends))["probes"]
    assert [(state["count"], len(state["pages"]), n) for state, _, n in ends] == [(30, 31, 30)]


def test_a_new_run_begins_with_no_state(site):
    ends = []
    for _ in range(2):
        crawl(Counting(url=site.tree(2), ends=ends))
    assert [state["count"] for state, _, _ in ends] == [2, 2]


def test_state_outlasts_a_retry_and_acts_as_a_dict(site):
    class Refreshing(Follow):
        def process(self, response):
            if "token" not in self.state:
                self.state.update(token="fresh", old=1)
                raise Retry("no token")
            del self.state["old"]
            self.state["new"] = (1, date(2026, 1, 2))
            for key, value in ((1, "x"), ("x", object())):
                with pytest.raises(UsageError, match=r"self\.state"):
                    self.state[key] = value
            yield dict(self.state)

    result = crawl(Refreshing(start_requests=site.tree(1)))
    assert result.collected == [{"token": "fresh", "new": (1, date(2026, 1, 2))}]


def test_a_processor_may_have_a_state_and_a_logger_of_its_own():
    own = Follow(state="CA", logger=print)
    assert (own.state, own.logger, getattr(Follow(), "state", None)) == ("CA", print, None)


def test_stats_are_set_and_read(site, both_schedulers):
    class Reporting(Follow):
        def process(self, response):
            stats = self.stats
            stats.inc_value("level", 7)
            stats.set_value("level", 10)
            stats.inc_value("level")
            stats.inc_value("pages")
            stats.set_value("last", date(2026, 1, 2))
            assert stats.get_value("last") == date(2026, 1, 2)
            assert (stats.get_value("level"), stats.get_value("absent", 5)) == (11, 5)
            with pytest.raises(UsageError, match="counts 'done' itself"):
                stats.set_value("done", 0)
            yield {"n": stats.get_value("pages")}
            yield from (r for r in super().process(response) if isinstance(r, Request))

        def run_finished(self, result):
            self.stats.set_value("share", result["items"] / 80)

    result = crawl(Reporting(start_requests=site.tree(40)))
    assert sorted(item["n"] for item in result.collected) == list(range(1, 41))
    assert (result["level"], result["last"], result["share"]) == (11, date(2026, 1, 2), 0.5)


def test_an_error_in_run_finished_fails_the_run_and_a_generator_is_refused(site, caplog):
    class Failing(Follow):
        def run_finished(self, result):
            raise KeyError("mail")

    class Yielding(Follow):
        def run_finished(self, result):
            yield {}

    assert crawl(Failing(start_requests=site.tree(1))).exit_code == 1
    assert "KeyError: 'mail'" in caplog.text
    with pytest.raises(UsageError, match="cannot yield"):
        crawl(Yielding())


@pytest.mark.slow
def test_run_finished_is_called_once_in_a_fleet_and_sees_whole_outputs(site, launch):
    method = """
    def run_finished(self, result):
        self.logger.info("Rows: %d", len(open("out.csv").readlines()) - 1)
    """
    run = ["run", write_spider(TREE_SPIDER + method), "-a", f"url={site.tree(80, 1, 0.03)}"]
    workers = [launch(*run, "-o", "out.csv", "--run-id", "one") for _ in range(3)]
    assert [worker.wait(60) for worker in workers] == [0, 0, 0]
    lines = "".join(worker.log() for worker in workers).splitlines()
    assert [line for line in lines if "Rows" in line] == ["Rows: 80"]


KILLED_AT_THE_END = """
    def run_finished(self, result):
        die_once("run_finished")
        self.logger.info("Rows: %d", len(open("out.csv").readlines()) - 1)

import os

def die_once(moment):
    if os.path.exists(moment):
        os.remove(moment)
        os.kill(os.getpid(), 9)

class Killer:
    def review(self, crawl, result):
        die_once("review")

Tree.hooks = [Killer()]
"""


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--run-id", "one", "--workers", 2]])
def test_the_next_command_closes_a_run_that_was_killed_at_its_end(site, both_schedulers, options):
    run = ["run", write_spider(TREE_SPIDER + KILLED_AT_THE_END), "-a", f"url={site.tree(5)}"]
    run += ["-o", "out.csv", *options]
    Path("review").touch(), Path("run_finished").touch()
    fetchman2(*run, expect=-9), fetchman2(*run, expect=-9)
    assert fetchman2(*run).stderr.count("Rows: 5") == 1
    assert len(site.hits_of("/4")) == 1
    # It is closed now, so the same command begins a new run, or finds the named one finished.
    assert ("Rows: 5" in fetchman2(*run).stderr) == (not options)
    assert len(site.hits_of("/4")) == (1 if options else 2)


def test_a_processor_can_read_its_default_id():
    class Shop(BaseProcessor):
        pass

    class Books(Shop):
        pass

    assert (Shop().spider_id, Books().spider_id, Books(spider_id="b").spider_id) == (
        "shop",
        "books",
        "b",
    )


def test_a_lazy_proxy_in_the_program_is_left_asleep(site, monkeypatch):
    class Proxy:
        def __getattribute__(self, name):
            raise RuntimeError("not configured")

    monkeypatch.setitem(globals(), "settings", Proxy())
    assert crawl(Counting(url=site.tree(1), ends=[])).exit_code == 0


def test_a_resume_names_the_attributes_that_were_lost(site, caplog):
    class Remembering(Follow):
        names, untouched, halts = {"a": []}, [1], False

        @cached_property
        def table(self):
            return {}

        def process(self, response):
            if self.halts and response.url.endswith("/1"):
                raise Halt("enough")
            self.token = self.table
            self.names["a"].append(response.url)
            yield from super().process(response)

    with pytest.raises(Halt):
        crawl(Remembering(start_requests=site.tree(2), halts=True))
    assert not caplog.messages
    crawl(Remembering(start_requests=site.tree(2)))
    (said,) = caplog.messages
    assert "changed self.names, self.token in another process" in said


@pytest.mark.slow
def test_a_resume_says_when_the_code_has_changed(site):
    halting = TREE_SPIDER + "            from fetchman2 import Halt; raise Halt('enough')\n"
    run = ["run", write_spider(halting), "-a", f"url={site.tree(2)}"]
    fetchman2(*run, expect=1)
    assert "code has changed" not in fetchman2(*run, expect=1).stderr
    write_spider()
    assert "code has changed" in fetchman2(*run).stderr


def test_the_loggers_info_shows_once_with_or_without_set_up():
    Path("program.py").write_text(
        "import logging, fetchman2\n"
        "logger = fetchman2.BaseProcessor(spider_id='shop').logger\n"
        "logger.debug('hidden'), logger.info('one')\n"
        "logging.basicConfig(format='%(name)s %(message)s'), logger.info('two')\n"
    )
    done = subprocess.run([sys.executable, "program.py"], capture_output=True, text=True)
    assert done.stderr == "one\nfetchman2.spider.shop two\n"
