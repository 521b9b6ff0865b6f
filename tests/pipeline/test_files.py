"""Files on disk: their names, their checksums, and nothing half written."""

import gzip
import hashlib
import os
import threading
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.crawling import Follow, crawl, fetchman2, write_spider
from support.odd import outcome
from support.services import wait_until
from support.site import Reply, redirect

from fetchman2 import FilesPipeline, Halt, ImagesPipeline, Request, UsageError, file_name_for


class Gallery(Follow):
    def process(self, response):
        sources = response.css("img::attr(src)").getall()
        yield {"image_urls": [response.nice_join(source) for source in sources]}


def gallery(site, *sources, pages=1, **options):
    site.default = "".join(f'<img src="{source}">' for source in sources)
    starts = [f"{site.url}page/{n}" for n in range(pages)]
    return crawl(Gallery(start_requests=starts, pipelines=[ImagesPipeline("out", **options)]))


def test_paths_and_checksums_join_the_item_and_each_file_is_fetched_once(site):
    site.pages |= {"/a.PNG?v=1": Reply(b"aaa", delay=0.05), "/b": redirect("/c"), "/c": b""}
    result = gallery(site, "/a.PNG?v=1", "/b", pages=5)
    first, second = result.collected[0]["images"]
    assert all(item["images"] == [first, second] for item in result.collected)
    assert (first["size"], first["sha256"]) == (3, hashlib.sha256(b"aaa").hexdigest())
    assert first["path"].startswith("a-") and first["path"].endswith(".png")
    assert {path.name: path.read_bytes() for path in Path("out").iterdir()} == {
        first["path"]: b"aaa", second["path"]: b"",
    }  # fmt: skip
    assert len(site.hits_of("/c")) == 1 and result["files/downloaded"] == 2
    assert len(site.paths) == 5 + 3 + result["probes"] and result["probes"] <= 2


def test_a_file_that_fails_is_reported_in_the_item(site, make_site):
    inner = make_site("127.0.0.2")
    site.pages |= {
        "/gone": Reply("", 404),
        "/big": b"x" * 11,
        "/robots.txt": "User-agent: *\nDisallow: /no",
    }
    result = gallery(site, "/gone", "/big", "/no", "data:,x", inner.url, max_size=10)
    errors = [entry["error"] for entry in result.collected[0]["images"]]
    for error, cause in zip(
        errors, ["404", "max_size", "robots", "http(s)", "private"], strict=True
    ):
        assert cause in error
    assert (os.listdir("out"), result["files/failed"], inner.hits) == ([], 5, [])


def test_a_later_run_fetches_afresh_unless_max_age_allows(site):
    site.pages["/a"] = [b"old", b"new"]
    path = Path("out", gallery(site, "/a").collected[0]["images"][0]["path"])
    os.utime(path, (0, path.stat().st_mtime - 100))
    assert (gallery(site, "/a", max_age=3600)["files/reused"], path.read_bytes()) == (1, b"old")
    assert (gallery(site, "/a")["files/downloaded"], path.read_bytes()) == (1, b"new")


@given(st.text(), st.text())
def test_any_url_gets_a_plain_short_name_of_its_own(path, query):
    url = f"http://a.example/{path * 30}?{query}."
    name = file_name_for(url)
    assert len(name.encode()) <= 120 and name[0] not in ".-"
    assert all(character.isalnum() or character in "._-" for character in name)
    assert name == file_name_for(url + "#part") != file_name_for(url.replace("a.", "b.", 1))


def test_a_folder_stands_for_a_safe_name_in_it(site):
    site.default = b"content"
    saved = outcome(Request(site.url + "..%2F..%2Fbaz.txt?fizz", save_to="out/")).file
    assert [str(path) for path in Path("out").iterdir()] == [saved.path]
    with pytest.raises(UsageError, match="give a folder"):
        Request(site.url, save_to="out/../elsewhere")


@pytest.mark.parametrize(
    ("path", "headers", "body", "ending"),
    [
        ("get.php?id=7", {"Content-Disposition": 'attachment; filename="../Plan.ODT"'}, "", ".odt"),
        ("get", {"Content-Disposition": "inline; filename*=UTF-8''%C3%A9.tar.xz"}, "", ".tar.xz"),
        ("get.aspx", {"Content-Type": "text/csv; charset=utf-8"}, "a,b", ".csv"),
        ("picture", {"Content-Type": "binary/octet-stream"}, b"\xff\xd8\xff\xe0", ".jpg"),
        ("2301.00001v2", {"Content-Type": "application/pdf"}, "", ".00001v2.pdf"),
        ("a.whl", {"Content-Type": "application/zip"}, "", ".whl"),
        ("blob", {"Content-Type": "application/octet-stream"}, "", ""),
        ("get.php", {"Content-Type": "x/y", "Content-Disposition": "filename=a.b/c"}, "", ".php"),
    ],
)
def test_a_file_gets_the_ending_that_its_url_lacks(site, path, headers, body, ending):
    site.default = Reply(body, headers=headers)
    saved = Path(outcome(Request(site.url + path, save_to="out/")).file.path)
    assert ("".join(saved.suffixes), os.listdir("out")) == (ending, [saved.name])
    assert outcome(Request(site.url + path, save_to="chosen")).file.path == "chosen"


def test_an_archive_that_a_script_serves_is_saved_as_it_came(site):
    headers = {"Content-Encoding": "gzip", "Content-Disposition": "attachment; filename=a.tar.gz"}
    site.default = Reply(packed := gzip.compress(b"\0" * 512), headers=headers)
    saved = Path(outcome(Request(site.url + "get.php", save_to="out/")).file.path)
    assert (saved.suffixes, saved.read_bytes()) == ([".tar", ".gz"], packed)


def test_a_file_with_a_new_ending_is_unchanged_in_the_next_run(site):
    site.pages |= {"/latest": redirect("/get"), "/get": b"%PDF-1.4"}
    request = Request(site.url + "latest", save_to="out/")
    runs = [crawl(request, incremental=True) for _ in range(2)]
    assert [run["incremental/unchanged"] for run in runs] == [0, 1]
    assert os.listdir("out") == [file_name_for(request.url) + ".pdf"]


def test_a_disk_that_cannot_be_written_stops_the_crawl_resumably(site):
    site.pages["/"] = b"content"
    Path("out").write_text("in the way")
    with pytest.raises(Halt, match="Cannot write out/a"):
        crawl(Request(site.url, save_to="out/a"))
    with pytest.raises(UsageError, match="Cannot write files"):
        crawl(Follow(pipelines=[FilesPipeline("out")]))
    Path("out").unlink()
    crawl(Request(site.url, save_to="out/a"))
    assert Path("out/a").read_bytes() == b"content"


@pytest.mark.slow
def test_a_kill_leaves_no_half_written_file(site, launch):
    content, half_sent, killed = os.urandom(40_000_000), threading.Event(), threading.Event()

    def half(hit):
        hit.connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 40000000\r\n\r\n")
        hit.connection.sendall(content[:30_000_000])
        half_sent.set()
        killed.wait(100)

    site.pages["/"] = [half, content]
    spider = write_spider(f"""
        from fetchman2 import BaseProcessor, Request
        class Big(BaseProcessor):
            start_requests = [Request({site.url!r}, save_to="out/big")]
    """)
    worker = launch("run", spider)
    wait_until(half_sent.is_set)
    worker.kill()
    worker.wait()
    killed.set()
    assert not [name for name in os.listdir("out") if not name.endswith(".partial")]
    fetchman2("run", spider)
    assert Path("out/big").read_bytes() == content
