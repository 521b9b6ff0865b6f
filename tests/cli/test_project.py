"""A project of many spiders: imports, `list`, `status`, and running several."""

import json
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.crawling import fetchman2, read_jsonl
from support.services import wait_until

pytestmark = pytest.mark.slow

BASE = """
from fetchman2 import BaseProcessor

class Shop(BaseProcessor):
    def start_requests(self):
        yield self.url + self.first

    def process(self, response):
        yield {"by": type(self).__name__, type(self).__name__: response.css("h1::text").get()}
        yield from response.follow_all(css="a")
"""
FILES = {
    "base.py": BASE,
    "books.py": 'from .base import Shop\nclass Books(Shop):\n    "Old books."\n    first = "0"',
    "more/two-shops.py": "from ..base import Shop\nfrom processors import base\n"
    "assert base.Shop is Shop\n"
    'class Maps(Shop):\n    first = "1"\nclass Toys(Maps):\n    spider_id = "toy"',
    "more/prints.py": 'from ..base import Shop\nclass Prints(Shop):\n    first = "2"',
}


@pytest.fixture(autouse=True)
def project():
    for name, source in FILES.items():
        (file := Path("processors", name)).parent.mkdir(exist_ok=True)
        file.write_text(source)


def table_of(text):
    return {cells[0]: cells[1:] for cells in map(str.split, text.splitlines()) if cells}


def test_list_shows_the_spiders_and_not_their_bases():
    assert table_of(fetchman2("list").stdout) == {
        "books": ["processors/books.py:Books", "Old", "books."],
        "prints": ["processors/more/prints.py:Prints"],
        "toy": ["processors/more/two-shops.py:Toys"],
    }
    Path("processors/broken.py").write_text("import nowhere")
    done = fetchman2("list", "--json", expect=1)
    assert len(list(map(json.loads, done.stdout.splitlines()))) == 3
    assert "No module named 'nowhere'" in done.stderr


def test_all_run_into_one_database_and_status_shows_them(site):
    site.tree(9)
    outputs = ["-o", "shop.db", "-o", "{spider}/items.jsonl", "--stats", "stats.json"]
    done = fetchman2("run", "processors", "-a", f"url={site.url}", *outputs)
    counts = {"books": 9, "prints": 1, "toy": 5}
    closing_table, status = table_of(done.stderr), table_of(fetchman2("status").stdout)
    for name, count in counts.items():
        assert closing_table[name][:2] == ["complete", str(count)]
        assert status[name][1:3] == ["finished", str(count)]
        assert len(read_jsonl(f"{name}/items.jsonl")) == count
        assert json.loads(Path("stats.json").read_text())[name]["items"] == count
    with closing(sqlite3.connect("shop.db")) as database:
        query = "SELECT count(Books), count(Prints), count(Toys) FROM items"
        assert database.execute(query).fetchall() == [(9, 1, 5)]
    assert fetchman2("run", "toy", "-a", f"url={site.url}").stdout.count("Toys") == 10


def test_one_that_fails_spoils_the_exit_status_and_no_other_spider(site):
    site.tree(2)
    Path("processors/broken.py").write_text("import nowhere")
    Path("run.py").write_text(
        "from fetchman2.cli.main import run_project\nrun_project(__file__, default='books')"
    )
    command = [sys.executable, "run.py", "--all", "-a", f"url={site.url}", "-q"]
    done = subprocess.run(command, capture_output=True, text=True)
    verdicts = {name: cells[0] for name, cells in table_of(done.stderr).items() if cells}
    assert [verdicts[name] for name in ("books", "broken", "prints", "toy")] == [
        "complete", "mistake", "incomplete", "complete",
    ]  # fmt: skip
    assert (done.returncode, len(list(map(json.loads, done.stdout.splitlines())))) == (1, 3)


def test_a_signal_stops_all_and_the_same_run_id_goes_on(site, launch):
    site.tree(12, 1, 0.2)
    run = ["run", "books", "toy", "--at-once", 1, "-a", f"url={site.url}", "--run-id", "monday"]
    process = launch(*run, "-o", "{spider}.jsonl")
    wait_until(lambda: site.paths)
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 130
    assert [table_of(process.log())[name][0] for name in ("books", "toy")] == ["stopped", "not"]
    fetchman2(*run, "-o", "{spider}.jsonl")
    assert [len(read_jsonl(f"{name}.jsonl")) for name in ("books", "toy")] == [12, 11]


def test_what_spiders_cannot_share_is_refused():
    assert "Put {spider}" in fetchman2("run", "books", "toy", "-o", "all.csv", expect=2).stderr
    assert "Did you mean 'books'" in fetchman2("run", "boks", expect=2).stderr
    Path("processors/copy.py").write_text(FILES["books.py"])
    assert "share one queue" in fetchman2("run", "processors/", expect=2).stderr
