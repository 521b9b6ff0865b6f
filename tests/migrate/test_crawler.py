import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from support.crawling import fetchman2
from support.migrating import PNG, RULES, hrefs, migrate, page, write_files
from support.services import program, wait_until
from support.site import Reply, links, redirect

from fetchman2 import BaseProcessor
from fetchman2.errors import FetchmanError


def typed(body, mimetype):
    return Reply(body, headers={"Content-Type": mimetype})


def test_it_keeps_to_the_prefix_and_gives_items_funnelwebs_keys(site):
    targets = "b.html", "/outside", "/docs2/", "cgi-bin/x", "gone", "i.png", "s.css", "mailto:a@b.c"
    site.pages["/docs/"] = page("Home", links(*targets), nav="MENU")
    site.pages["/docs/b.html"] = page("B")
    site.pages["/docs/i.png"] = typed(PNG, "image/png")
    site.pages["/docs/s.css"] = typed("a {}", "text/css")
    done = migrate(f"--crawler:url={site.url}docs/", *RULES)
    assert sorted(site.paths) == [f"/docs/{p}" for p in ("", "b.html", "gone", "i.png", "s.css")]
    assert list(done.items) == ["", "index", "b", "i.png"]
    assert done.items[""]["_defaultpage"] == "index"
    b = done.items["b"]
    assert b["_site_url"] + b["_orig_path"] == f"{site.url}docs/b.html"
    assert (b["_type"], b["_mimetype"], b["_sort_order"]) == ("Document", "text/html", 1)
    assert (b["_content"], b["_transitions"], b["_origin"]) == (page("B"), ["publish"], "b")
    assert "MENU" in done.items["index"]["_template"]
    assert (done.items["i.png"]["_content"], done.items["i.png"]["_type"]) == (PNG, "Image")
    assert done.bad_urls == [{"_bad_url": f"{site.url}docs/{p}"} for p in ("cgi-bin/x", "gone")]
    new, old = hrefs(done.items["index"]["text"]), site.url
    assert new[:5] == [
        "b",
        f"{old}outside",
        f"{old}docs2/",
        f"{old}docs/cgi-bin/x",
        f"{old}docs/gone",
    ]


def test_the_order_follows_the_links_and_not_the_answers(site):
    site.pages["/"] = page("Home", links("slow", "fast"))
    site.pages["/slow"] = Reply(page("Slow", links("one")), delay=0.2)
    site.pages |= {"/fast": page("Fast", links("two")), "/one": page("1"), "/two": page("2")}
    done = migrate(f"--crawler:url={site.url}", *RULES)
    assert list(done.items) == ["", "index", "slow", "fast", "one", "two"]


def test_redirects_and_twins_become_other_names_of_one_item(site):
    site.pages["/"] = site.pages["/index.html"] = page(
        "Home", links("old", "refresh", "away", "index.html", "new?ref=1#part", "loop", "gate")
    )
    site.pages["/old"] = redirect("/older", 301)
    site.pages["/older"] = redirect("/new")
    site.pages["/refresh"] = '<meta http-equiv="Refresh" content="0; URL=\'new\'">'
    site.pages["/new"] = site.pages["/new?ref=1"] = page("New")
    site.pages["/away"] = redirect("http://elsewhere.invalid/x")
    site.pages["/loop"] = redirect("/loop")
    site.pages["/gate"] = [redirect("/gate", Set_Cookie="a=1"), page("Gate")]
    done = migrate(f"--crawler:url={site.url}", *RULES)
    assert list(done.items) == ["", "index", "new", "away", "gate"]
    assert done.items["new"]["_aliases"] == ["new?ref=1", "old", "older", "refresh"]
    assert done.items["away"]["remoteUrl"] == "http://elsewhere.invalid/x"
    assert done.items["away"]["_type"] == "Link"
    assert hrefs(done.items["index"]["text"])[:5] == ["new", "new", "away", "index", "new#part"]


def test_a_start_that_leads_away_or_nowhere_is_an_error(site):
    site.pages["/a/"] = redirect("/b/")
    with pytest.raises(FetchmanError, match=f"redirects to {site.url}b/, so use that"):
        migrate(f"--crawler:url={site.url}a/")
    with pytest.raises(FetchmanError, match="HTTP 404"):
        migrate(f"--crawler:url={site.url}c/")


def test_max_maxsize_patterns_and_robots(site):
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /secret"
    site.pages["/"] = page("Home BAD", "go('hidden')" + links("big", "secret", "c", "d"))
    site.pages |= {f"/{name}": page(name) for name in ("hidden", "secret", "c", "d")}
    site.pages["/big"] = page("Big", "x" * 2000)
    options = [f"--crawler:url={site.url}", *RULES, "--cache:output=", "--crawler:maxsize=1000"]
    options += ["--crawler:patterns=BAD", "--crawler:subs=<EMPTYSTRING>"]
    options += [r"--crawler:patterns=go\('(\w+)'\)", r'--crawler:subs=<a href="\1">x</a>']
    done = migrate(*options)
    assert list(done.items) == ["", "index", "hidden", "c", "d"]
    assert done.items["index"]["title"] == "Home"
    assert sorted(done.skipped) == ["big", "secret"]
    assert done.old_site.is_whole
    done = migrate(*options, "--crawler:ignore_robots", "--crawler:max=3")
    assert list(done.items) == ["", "index", "hidden", "secret"]
    assert not done.old_site.is_whole


def test_the_cache_spares_the_site_until_it_is_turned_off(site):
    site.pages["/"] = page("Home", links("a", "a/b", "moved"))
    site.pages["/a"] = typed(page("Привет").encode("koi8-r"), "text/html; charset=koi8-r")
    site.pages |= {"/a/b": page("B"), "/moved": redirect("/a", 301)}
    url = f"--crawler:url={site.url.replace('//', '//me:hunter2@')}"
    first = migrate(url, *RULES)
    assert site.hits_of("/a/b")[0].headers["Authorization"]
    site.hits.clear()
    site.pages["/a/b"] = page("Changed")
    assert migrate(url, *RULES).items == first.items
    assert first.items["a/index"]["title"] == "Привет"
    assert not site.hits
    assert migrate(url, *RULES, "--crawler:cache=").items["a/b"]["title"] == "Changed"
    assert migrate(url, *RULES).items["a/b"]["title"] == "Changed"
    for file in Path("var").rglob("*"):
        assert "hunter2" not in str(file) + (file.read_text("latin-1") if file.is_file() else "")


def test_a_copy_saved_by_wget_serves_as_the_cache(site):
    site.pages["/"] = page("Home", links("p.php?id=7", "dir/", "plain", "caf%C3%A9.html"))
    site.pages |= {path: page(path) for path in ("/p.php?id=7", "/dir/", "/plain")}
    site.pages["/caf%C3%A9.html"] = page("Cafe")
    wget = [program("wget"), "-q", "--mirror", "--adjust-extension", "-nH", "-P", "copy", site.url]
    subprocess.run(wget, check=True)
    live = migrate(f"--crawler:url={site.url}", *RULES, "--cache:output=")
    site.hits.clear()
    saved = migrate(f"--crawler:url={site.url}", *RULES, "--crawler:cache=copy")
    assert saved.items == live.items
    assert set(saved.moves.values()) == {"index", "p-id-7", "dir", "plain", "cafe"}
    assert not site.hits


def test_a_folders_pages_cannot_lead_out_of_it():
    Path("secret.html").write_text(page("Secret"))
    ways_out = "../secret.html", "..%2Fsecret.html", Path("secret.html").resolve().as_uri()
    ways_out += (
        "link.html",
        "%00",
        "x" * 500,
        "/" + str(Path("secret.html").resolve()).replace("/", "%2F"),
    )
    files = {"index.html": page("Home", links(*ways_out, "sub", "i.png?v=2")), "i.png": PNG}
    site = write_files(files | {"sub/index.html": page("Sub", links("../"))})
    Path("site/link.html").symlink_to("../secret.html")
    done = migrate(site, *RULES)
    assert list(done.items) == ["", "index", "sub", "i.png"]
    assert [h for h in hrefs(done.items["index"]["text"]) if ":" not in h] == ["sub", "i.png"]
    assert done.items["index"]["text"].count("<span>link</span>") == 6
    assert not done.problems


def test_a_folder_with_a_public_url_links_there_for_what_is_left_behind():
    home = page("Home", links("https://docs.invalid/v1/a.html", "b.html"))
    site = write_files({"index.html": home, "a.html": page("A"), "b.html": page("B")})
    done = migrate(
        site, *RULES, "--crawler:public_url=https://docs.invalid/v1/", "--crawler:ignore=/b"
    )
    assert hrefs(done.items["index"]["text"]) == ["a", "https://docs.invalid/v1/b.html"]


def test_pages_that_cannot_be_read_are_listed_and_the_rest_go_on(site):
    site.pages["/"] = page("Home", links("deep", "nowhere", "empty", "odd"))
    site.pages |= {"/deep": "<div>" * 5000, "/nowhere": Reply(status=302), "/empty": ""}
    site.pages["/odd"] = page("a\x0bb", '<p>\x01<a href="/\x02" id="\x03">x</a>\x04<h1>b</h1>\x05')
    outputs = "--localupload:output=html", "--markdown:output=md"
    for rules in (RULES, []):
        done = migrate(f"--crawler:url={site.url}", *rules, *outputs)
        assert set(done.moves) == {"", "empty", "odd"}
        assert "nested" in done.skipped["deep"]
        assert "Location" in done.skipped["nowhere"]


def test_a_page_that_keeps_failing_is_a_problem(site):
    site.pages |= {"/": page("Home", links("down")), "/down": Reply(status=500)}
    done = fetchman2("migrate", f"--crawler:url={site.url}", *RULES, "-s", "retries=0", expect=1)
    assert "incomplete" in done.stderr


def test_a_form_login_comes_from_the_options(demo_url):
    options = [f"--crawler:url={demo_url}account", *RULES, "--crawler:login_url=/login"]
    options.append("--crawler:login_fields=user=reader")
    with pytest.raises(FetchmanError, match="did not accept"):
        migrate(*options, "--crawler:login_fields=password=wrong")
    done = migrate(*options, "--crawler:login_fields=password=secret")
    assert "3 orders" in done.items["index"]["text"]


class Member(BaseProcessor):
    headers = {"X-Team": "web"}

    def login(self):
        self.fetch(self.crawler.root + "enter")


def test_a_processor_lends_its_login_and_the_crawl_does_not_log_out(site):
    def home(hit):
        return page("Member" if hit.headers["Cookie"] else "Visitor", links("logout"))

    site.pages |= {"/": home, "/enter": Reply("in", headers={"Set-Cookie": "s=1"})}
    assert migrate(f"--crawler:url={site.url}", *RULES).items["index"]["title"] == "Visitor"
    site.hits.clear()
    done = migrate(f"--crawler:url={site.url}", *RULES, f"--crawler:processor={__name__}:Member")
    assert done.items["index"]["title"] == "Member"
    assert site.paths == ["/enter", "/"]
    assert site.hits[-1].headers["X-Team"] == "web"


@pytest.mark.slow
def test_rendering_gives_what_scripts_wrote(demo_url):
    done = migrate(f"--crawler:url={demo_url}app", *RULES, "--crawler:render")
    assert "<li>A Short History of Bridges</li>" in done.items["index"]["text"]


@pytest.mark.slow
@pytest.mark.parametrize(("how", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130)])
def test_a_stopped_crawl_resumes(site, launch, how, status):
    stopped = threading.Event()
    site.tree(60)
    for n in range(21, 60):  # The crawl cannot end before the signal, however late that comes.
        site.pages[f"/{n}"] = lambda _, reply=site.pages[f"/{n}"]: stopped.wait() and reply
    site.pages["/"] = links("0")
    arguments = ["migrate", f"--crawler:url={site.url}", "--cache:output=", "--markdown:output=o"]
    process = launch(*arguments, "-s", "host_concurrency=2")
    wait_until(lambda: len(site.paths) > 22)
    process.send_signal(how)
    stopped.set()
    assert process.wait() == status
    fetchman2(*arguments)
    assert len(list(Path("o").glob("*.md"))) == 61
    assert len(site.hits_of("/0")) == 1


def test_an_endless_calendar_is_left_behind(site):
    site.pages["/"] = page("Home", links("/cal?month=1"))
    site.default = lambda hit: (
        page("Calendar", "No events." + links(f"/cal?month={int(hit.path[11:]) + 1}"))
        if hit.path.startswith("/cal")
        else Reply(status=404)
    )
    options = f"--crawler:url={site.url}", *RULES, "--crawler:max=300"
    done = migrate(*options)
    assert len(site.paths) < 250
    assert list(done.skipped.values()) == ["it looks like a crawler trap"]
    assert any("--crawler:not_a_trap" in message for message in done.messages)
    assert len(migrate(*options, "--crawler:not_a_trap=*").moves) == 300


def test_progress_is_logged_where_there_is_no_terminal(site):
    seen = threading.Event()
    site.pages |= {"/": page("Home", links("a")), "/a": lambda _: seen.wait(60) and page("A")}
    often = "import fetchman2.cli.migrate as it; it.PROGRESS_INTERVAL = 0.05; it.migrate()"
    command = [sys.executable, "-c", often, f"--crawler:url={site.url}", *RULES]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        assert any(line.startswith("crawler: 1 answers, ") for line in process.stderr)
        seen.set()
        assert "Finished" in process.stderr.read()
