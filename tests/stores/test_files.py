import json
import os
import subprocess
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.crawling import COMMAND, Follow, fetchman2, write_spider
from support.outputs import read, step, write
from support.site import Reply, links

from fetchman2 import SpiderCore, StoreError, UsageError
from fetchman2.stores.targets import store_for

in_one_folder = settings(
    max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture]
)
ENDINGS = ["jsonl", "jsonl.gz", "json", "json.gz", "csv", "csv.gz", "parquet"]


@pytest.fixture(params=ENDINGS)
def name(request):
    return f"items.{request.param}"


def values(name):
    return [item["v"] for item in read(name)]


def outputs():
    """Each file's values, for all that is in the folder."""
    return sorted(values(path.name) for path in Path().iterdir() if path.is_file())


def test_a_later_field_loses_nothing(name):
    write(name, [{"a": "中文"}], [{"b": 'x,"y"\r\nz', "a": "2"}])
    present = [{k: v for k, v in item.items() if v} for item in read(name)]
    assert present == [{"a": "中文"}, {"a": "2", "b": 'x,"y"\r\nz'}]
    assert os.listdir() == [name]


def test_a_run_without_items_leaves_a_valid_file(name):
    write(name)
    assert read(name) == []
    if name.endswith(".gz"):
        subprocess.run(["gzip", "-t", name], check=True)


def test_an_earlier_output_is_moved_aside(name):
    for text in "abc":
        write(name, [{"v": text}])
    assert values(name) == ["c"]
    assert outputs() == [["a"], ["b"], ["c"]]


def test_what_a_killed_run_collected_survives_a_restart(name):
    step(store_for(name), b"", "a")
    write(name, [{"v": "b"}])
    assert outputs() == [["a"], ["b"]]


def test_a_restart_after_a_torn_write_keeps_the_whole_items(name):
    store = store_for(name)
    step(store, b"", "a")
    if store.journal != store.path:
        with store.journal.open("ab") as spool:
            spool.write(store.encode({"v": "torn"})[:-3])
    write(name, [{"v": "b"}])
    assert outputs() == [["a"], ["b"]]


@in_one_folder
@given(st.lists(st.sampled_from(["kept", "unrecorded", "torn", "stopped"]), max_size=6))
def test_crashes_are_cut_back_to_the_checkpoint(name, fates):
    checkpoint, expected = step(store_for(name), b""), []
    for number, fate in enumerate(fates):
        store = store_for(name)
        reached = step(store, checkpoint, f"n{number}", publish=fate in ("stopped", "unrecorded"))
        if fate == "torn":
            os.truncate(store.journal, store.journal.stat().st_size - 2)
        elif fate != "unrecorded":
            checkpoint = reached
            expected.append(f"n{number}")
    step(store_for(name), checkpoint, publish=True)
    assert values(name) == expected


def test_a_file_that_was_edited_between_two_starts_is_never_cut(caplog):
    checkpoint = step(store_for("items.jsonl"), b"", "a")
    Path("items.jsonl").write_text('{"v": "mine"}\n{"v": "too"}\n')
    step(store_for("items.jsonl"), checkpoint, "b")
    assert outputs() == [["b"], ["mine", "too"]]
    assert "not as this run left it" in caplog.text


def test_a_file_that_was_edited_after_a_stop_is_not_overwritten():
    checkpoint = step(store_for("items.csv"), b"", "a", publish=True)
    Path("items.csv").write_text("v\nmy notes\n")
    step(store_for("items.csv"), checkpoint, "b", publish=True)
    store_for("items.csv").forget()
    assert outputs() == [["a", "b"], ["my notes"]]


def test_a_run_that_stopped_empty_does_not_cut_another_runs_output(name):
    checkpoint = step(store_for(name), b"")
    step(store_for(name), b"", "other")
    step(store_for(name), checkpoint, "a", publish=True)
    store_for(name).forget()
    assert outputs() == [["a"], ["other"]]


def test_a_machine_that_lost_the_exporter_shows_its_share_at_the_end():
    step(store_for("items.csv"), b"", "a")
    store_for("items.csv").forget()
    assert values("items.csv") == ["a"]


def test_a_folder_that_was_copied_elsewhere_resumes(name, monkeypatch):
    Path("here").mkdir()
    checkpoint = step(store_for(f"here/{name}"), b"", "a")
    if "jsonl" not in name:
        step(store_for(f"here/{name}"), checkpoint, "unrecorded")
    subprocess.run(["cp", "-r", "here", "there"], check=True)
    monkeypatch.chdir("there")
    step(store_for(name), checkpoint, "b", publish=True)
    assert values(name) == ["a", "b"]


def test_an_item_that_cannot_be_written_does_not_sink_its_batch(name):
    assert len(write(name, [{"v": "a"}, {("x",): 1}, {"v": "b"}])) == 1
    assert values(name) == ["a", "b"]


@pytest.mark.parametrize(
    "text",
    ["=1+1", "+cmd", "-2+3", "@SUM(A1)", " =1", "\t=1", "\r1", "＝1", "-A1", "-1%+A1", "--cmd"],
)
def test_a_formula_stays_text_in_csv(text):
    write("items.csv", [{text: text}])
    assert read("items.csv") == [{f"'{text}": f"'{text}"}]


@pytest.mark.parametrize("text", ["-", "--", "+", "-20%", "+1.5 %", "-$1,200.50", "-.5", "-1e-3"])
def test_what_cannot_be_a_formula_is_spared(text):
    write("items.csv", [{"v": text}])
    assert values("items.csv") == [text]


def test_the_guard_can_be_turned_off():
    write("items.csv.gz?guard=False", [{"=a": "@b"}])
    assert read("items.csv.gz") == [{"=a": "@b"}]
    with pytest.raises(UsageError, match=r"takes \?guard=false"):
        store_for("items.csv?gard=false")


def test_csv_cells():
    item = {"a": -5, "b": "-1.5", "c": Decimal("-1.50"), "d": date(2026, 1, 2), "e": ["x", 1]}
    write("items.csv", [item | {"f": None, "g": True, "h": Decimal("-1E+3")}])
    cells = list(read("items.csv")[0].values())
    assert cells == ["-5", "-1.5", "-1.50", "2026-01-02", '["x",1]', "", "True", "-1E+3"]


@in_one_folder
@given(st.lists(st.text(), min_size=1, max_size=4))
def test_any_text_comes_back(name, texts):
    write(name, [{"v": text} for text in texts])
    for text, found in zip(texts, values(name), strict=True):
        assert found == text or (".csv" in name and found == f"'{text}")


@pytest.mark.parametrize("target", ["folder.jsonl", "file/items.csv", "file/items.db"])
def test_an_unwritable_path_fails_before_any_page(target, site):
    Path("folder.jsonl").mkdir()
    Path("file").touch()
    with pytest.raises(
        StoreError, match=f"Cannot write .*{target}.*(regular file|Not a directory)"
    ):
        SpiderCore(Follow(start_requests=site.url), output=target).start()
    assert not site.hits


def test_an_unknown_ending_lists_the_known_ones():
    with pytest.raises(UsageError, match=r"\.jsonl .* \.parquet"):
        store_for("items.xlsx")


def test_two_names_for_one_file_are_refused(site):
    with pytest.raises(UsageError, match="named twice"):
        SpiderCore(
            Follow(start_requests=site.url), output=["a.csv", Path("a.csv").absolute()]
        ).start()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet", "s3"])
def test_retry_keeps_the_output(kind, new_target, site):
    target = new_target(kind)
    site.pages["/0"] = "<h1>0</h1>" + links("/1")
    site.pages["/1"] = Reply("gone", 404)
    command = ["run", write_spider(), "-a", f"url={site.url}0", "-o", target]
    fetchman2(*command)
    site.pages["/1"] = "<h1>1</h1>"
    fetchman2("retry", "tree")
    assert "Moved" not in fetchman2(*command).stderr
    assert [int(item["n"]) for item in read(target)] == [0, 1]


@pytest.mark.slow
def test_stdout_holds_only_items_and_is_utf8_in_any_locale(site):
    site.pages["/"] = "<h1>1</h1>"
    spider = write_spider()
    Path(spider).write_text(Path(spider).read_text().replace('{"n"', '{"中": "文", "n"'))
    latin1 = os.environ | {"PYTHONIOENCODING": "latin-1"}
    done = fetchman2("run", spider, "-a", f"url={site.url}", "-o", "-", env=latin1)
    assert json.loads(done.stdout) == {"中": "文", "n": 1}


@pytest.mark.slow
def test_a_reader_that_leaves_stops_the_crawl_without_a_traceback(site):
    command = [*COMMAND, "run", write_spider(), "-a", f"url={site.tree(500, delay=0.02)}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as crawler:
        assert crawler.stdout.readline() == b'{"n":0}\n'
        crawler.stdout.close()
        assert crawler.stderr.read() == b"fetchman2: Cannot write -: Broken pipe\n"
        assert crawler.wait() == 1


@pytest.mark.slow
def test_a_full_disk_stops_the_crawl_resumably(site, redis_url):
    spider = write_spider()
    Path(spider).write_text(
        Path(spider).read_text()
        + """
import os, resource
if os.environ.get("FULL"):
    resource.setrlimit(resource.RLIMIT_FSIZE, (305, 305))
"""
    )
    command = ["run", spider, "-a", f"url={site.tree(100)}", "-o", "items.jsonl"]
    command += ["--redis", redis_url]
    assert "File too large" in fetchman2(*command, env=os.environ | {"FULL": "1"}, expect=1).stderr
    fetchman2(*command)
    assert sorted(item["n"] for item in read("items.jsonl")) == list(range(100))
