import subprocess
import sys
from pathlib import Path

import pytest
from support.crawling import crawl, fetchman2, read_jsonl
from support.site import Reply, redirect

pytestmark = pytest.mark.slow
SAMPLES = Path(__file__).parents[2] / "samples"


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_a_new_project_passes_its_test_and_crawls(site):
    fetchman2("new", "my-shop", site.tree(5) + "?q='\\$x")
    site.pages["/0?q=%27\\$x"] = site.pages["/0"]
    assert "1 passed" in python("-m", "pytest", "-q", cwd="my-shop")
    python("run.py", "-o", "items.jsonl", cwd="my-shop")
    assert sorted(item["title"] for item in read_jsonl("my-shop/items.jsonl")) == list("01234")
    assert "exists already" in fetchman2("new", "my-shop", expect=2).stderr


@pytest.mark.parametrize(
    "arguments", [["2shops"], ["class"], ["shop", "ftp://a.test/"], ["shop", "http://a:b@a.test/"]]
)
def test_new_refuses_what_could_not_work(arguments):
    fetchman2("new", *arguments, expect=2)
    assert not list(Path().iterdir())


def test_the_shell_has_the_response_ready_and_fetches_more(site):
    site.pages |= {"/old": redirect("/"), "/": "<h1>Emma</h1>", "/b": Reply("<h1>Lost</h1>", 404)}
    show = "print(response.status_code, response.css('h1::text').get())\n"
    typed = f"{show}fetch(response.follow('/b'))\n{show}"
    shown = fetchman2("shell", site.url + "old", input=typed).stdout
    assert "200 Emma" in shown
    assert "404 Lost" in shown
    assert not list(Path().iterdir())


def test_the_shell_reads_recordings_and_saved_pages_and_says_what_fails(site):
    site.pages["/"] = "<h1>Emma</h1>"
    crawl([site.url], record="rec")
    Path("saved.html").write_text(site.pages.pop("/"))
    code = ["-c", "response.css('h1::text').get()"]
    assert fetchman2("shell", site.url, "--replay", "rec", *code).stdout == "Emma\n"
    assert fetchman2("shell", "saved.html", *code).stdout == "Emma\n"
    lacking = fetchman2("shell", site.url + "b", "--replay", "rec", expect=1)
    assert "not in the recording" in lacking.stderr
    assert "ZeroDivisionError" in fetchman2("shell", "saved.html", "-c", "1/0", expect=1).stderr


@pytest.mark.slow
def test_the_shell_says_when_a_selector_would_match_in_the_other_tree():
    Path("saved.html").write_text("<table><tr><td>a</table>")
    code = "[len(response.css(query)) for query in ('tbody td', 'table > tr', 'p')]"
    usual = fetchman2("shell", "saved.html", "-c", code)
    assert usual.stdout == "[0, 1, 0]\n"
    assert usual.stderr == "Nothing matches, but 1 would in the browser's tree. Set html5=true.\n"
    other = fetchman2("shell", "saved.html", "-s", "html5=true", "-c", code)
    assert other.stdout == "[1, 0, 0]\n" and other.stderr.count("in parsel's tree") == 1


def test_the_sample_goes_from_a_redesign_to_a_fix():
    shown = python(SAMPLES / "redesign.py")
    assert "Health gate: book.price is filled in 0 of 30 items" in shown
    assert "css .price::text missed 30 of 30 times" in shown
    assert [line for line in shown.splitlines() if line.startswith("Exit")] == [
        f"Exit status {status}" for status in (0, 1, 0, 0)
    ]
