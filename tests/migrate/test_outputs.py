import http.client
import subprocess
from pathlib import Path

import lxml.html
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from support.crawling import fetchman2
from support.migrating import (
    PNG,
    PYTHON_DOCS,
    RULES,
    SAMPLES,
    local_links,
    migrate,
    page,
    read_markdown,
    write_files,
)
from support.services import Nginx, python_environment
from support.site import Reply, links

from fetchman2.migrate.steps.outputs import _yaml

SITE = {
    "index.html": page("Home", links("Team.html#ann", "raw.html") + '<img src="i.png" alt="I">'),
    "Team.html": page(
        "Team: &lt;all&gt;", '<p id="ann">Ann</p><p id="bob">' + links("Team/a.html")
    ),
    "Team/a.html": page("A", f"<pre>x = {links('../index.html')}</pre>"),
    "raw.html": ('<meta charset="latin-1"><title>Raw</title>café' + links("Team.html")).encode(
        "latin-1"
    ),
    "i.png": PNG,
}
OPTIONS = [*RULES, "--templateauto:condition=false", "--localupload:output=html"]


def listing(folder):
    files = (file for file in Path(folder).rglob("[!.]*") if file.is_file())
    return sorted(file.relative_to(folder).as_posix() for file in files)


def test_html_and_markdown_have_working_links_and_their_assets():
    migrate(write_files(SITE), *OPTIONS, "--markdown:output=md")
    assert listing("html") == ["i.png", "index.html", "raw.html", "team/a.html", "team/index.html"]
    assert [works for *_, works in local_links("html")] == [True] * 6
    raw = lxml.html.parse("html/raw.html")
    assert "café" in raw.getroot().text_content()
    assert listing("md") == ["i.png", "index.md", "raw.md", "team/a.md", "team/index.md"]
    assert Path("md/i.png").read_bytes() == PNG
    assert "[link](team/index.md#ann)" in read_markdown("md/index.md")[1]
    front, body = read_markdown("md/team/index.md")
    assert front == {"title": "Team: <all>", "weight": 200, "aliases": ["/Team.html"]}
    assert 'id="ann"' in body
    assert "bob" not in body
    assert "<all>" not in body
    assert read_markdown("md/team/a.md")[1].endswith("x = link\n```\n\n[`link`](../index.md)")


@given(st.text() | st.lists(st.text(), max_size=3))
def test_any_text_stays_one_value_in_the_front_matter(value):
    assert yaml.safe_load(f"key: {_yaml(value)}\n") == {"key": value}


def test_a_rerun_touches_only_its_own_files_and_only_those_that_changed():
    site = write_files(SITE)
    write_files({"notes.txt": "mine", "raw.html": "mine too"}, "html")
    assert "raw.html: not written" in migrate(site, *OPTIONS).problems[0]
    assert Path("html/raw.html").read_text() == "mine too"
    before = Path("html/index.html").stat().st_mtime_ns
    migrate(site, *OPTIONS, "--crawler:max=1", "--localupload:condition=python:item['_path']=='x'")
    assert Path("html/team/a.html").exists()
    Path("site/Team/a.html").unlink()
    write_files({"index.html": SITE["index.html"].replace("Team.html#ann", "raw.html")})
    migrate(site, *OPTIONS, dry_run=True)
    assert Path("html/index.html").stat().st_mtime_ns == before
    before = Path("html/i.png").stat().st_mtime_ns
    assert not migrate(site, *OPTIONS, "--localupload:overwrite").problems
    assert listing("html") == ["i.png", "index.html", "notes.txt", "raw.html", "team.html"]
    assert Path("html/i.png").stat().st_mtime_ns == before


def test_two_sites_or_two_steps_can_share_a_folder():
    migrate(write_files(SITE), *OPTIONS, "--markdown:output=html", "--markdown:index=_index")
    before = listing("html")
    assert {"index.html", "_index.md", "team/_index.md"} < set(before)
    write_files({"b.html": page("B")}, "other")
    migrate("--crawler:url=file:other/b.html", *OPTIONS)
    assert listing("html") == sorted([*before, "b.html"])


def test_without_urltidy_no_path_leaves_the_folder(site):
    odd = "..%2F..%2Fup", "a?b=/../../c", "%2Fetc", "n" * 400
    site.pages["/"], site.default = page("Home", links(*odd)), page("Odd")
    steps = "--transmogrifier:pipeline=crawler template1 localupload"
    migrate(f"--crawler:url={site.url}", steps, *RULES, "--localupload:output=a/b/out")
    assert len(listing("a/b/out")) == len(listing("a")) == 5
    assert [works for *_, works in local_links("a/b/out")] == [True] * 4


def test_nginx_redirects_by_the_map(site, tmp_path):
    old = ["About.html", "ABOUT.html", "p.php?id=7", "caf%C3%A9%20x", "a%22;$x%7B.html", "same"]
    site.pages["/old/"] = page("Home", links(*old))
    site.default = lambda hit: Reply(page(hit.path), 404 if "robots" in hit.path else 200)
    options = "--redirectmap:output=map.conf", "--redirectmap:prefix=/old"
    done = migrate(f"--crawler:url={site.url}old/", *RULES, *options)
    server = Nginx(tmp_path / "nginx", ".", extra="if ($migrated_to) { return 301 $migrated_to; }")
    conf = server.folder / "nginx.conf"
    conf.write_text(conf.read_text().replace("http {", f"http {{ include {tmp_path}/map.conf;"))

    def location(path):
        connection = http.client.HTTPConnection("127.0.0.1", server.port)
        connection.request("GET", f"/old/{path}")
        return connection.getresponse().headers.get("Location", "").removeprefix(server.url)

    with server:
        assert [location(path) for path in old[:-1]] == [f"old/{done.moves[p]}" for p in old[:-1]]
        assert location("About.html?utm=1") == "old/about"
        assert location("same") == location("about") == location("p.php?id=8") == ""


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_all_of_pythons_documentation_keeps_its_links_in_html_and_through_mkdocs():
    outputs = "--localupload:output=html", "--markdown:output=docs", "--crawler:ignore=/_sources/"
    done = migrate(f"--crawler:url=file:{PYTHON_DOCS}", *outputs, pipeline=SAMPLES / "sphinx.cfg")
    assert not done.problems
    old_path = {"index.html": ""} | {
        a: it["_orig_path"] for it in done.items.values() for a in it.get("_aliases", ())
    }
    old_path |= {path: path for path in done.moves}
    # A title becomes plain text, and the sample deletes the buttons that need a script.
    before = local_links(
        PYTHON_DOCS, "//*[@role='main']", but="ancestor::h1 or ../@class='toggler'"
    )
    worked = {
        (done.moves[old_path[source]], done.moves[old_path[target]], fragment)
        for source, target, fragment, works in before
        if works and source in old_path and source != target
    }
    assert len(worked) > 40_000

    Path("mkdocs.yml").write_text("site_name: x\nuse_directory_urls: false\nplugins: []\nnav: []\n"
                                  "theme: {name: null, custom_dir: theme}")  # fmt: skip
    write_files({"main.html": "<html><body>{{ page.content }}</body></html>"}, "theme")
    mkdocs = python_environment("mkdocs", ["mkdocs==1.6.*"]) / "mkdocs"
    subprocess.run([mkdocs, "build", "--strict", "-d", "built"], check=True)
    for folder in ("html", "built"):
        working = {
            (source.removesuffix(".html"), target.removesuffix(".html"), fragment)
            for source, target, fragment, works in local_links(folder)
            if works
        }
        assert sorted(worked - working)[:10] == []


def test_the_command_refuses_a_stray_argument_without_repeating_it():
    done = fetchman2("migrate", "--ploneupload", "http://me:hunter2@localhost/P", expect=2)
    assert "Expected --step:option=value" in done.stderr
    assert "hunter2" not in done.stderr
