"""What a later run does with the output of an earlier one, in a folder and in Plone."""

from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.crawling import fetchman2
from support.migrating import PNG, RULES, migrate, page, read_markdown
from support.plone import add, html_of, leads_to, order_in, paths_in, rewrite
from support.site import Reply, links, redirect

from fetchman2.errors import FetchmanError
from fetchman2.migrate.weights import weigh

OUT = "--markdown:output=out"

both = pytest.mark.parametrize("kind", ["classic", "volto"])


def plone_test(test):
    return pytest.mark.slow(pytest.mark.timeout(900)(test))


def set_up(site, menu):
    """Gives the home page this menu, and adds its pages. Returns the arguments for the site."""
    if menu is not None:
        site.pages["/"] = page("Home", nav=links(*(f"/{name}.html" for name in menu)))
        site.pages = {f"/{name}.html": page(name, "Old words.") for name in menu} | site.pages
    return f"--crawler:url={site.url}", "--crawler:cache=", *RULES


@pytest.fixture
def old(site):
    def run(*arguments, menu=None, **options):
        return migrate(*set_up(site, menu), *arguments, settings={"retries": 0}, **options)

    return run


@pytest.fixture
def by_release(site, released):
    def run(*arguments, menu=None):
        released.fetchman2("migrate", *set_up(site, menu), *arguments)

    return run


def files(folder="out"):
    found = (file for file in Path(folder).rglob("[!.]*") if file.is_file())
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in found}


def trashed():
    return [content.decode() for content in files(".fetchman2/trash").values()]


def edit(file):
    Path(file).write_text(Path(file).read_text() + "An editor's words.\n")


def test_after_retry_the_page_that_had_failed_joins_the_others(site, old):
    start = "--crawler:start-urls=landing.html"
    done = old(OUT, start, menu="ab")
    site.pages["/landing.html"] = page("Landing")
    fetchman2("retry", done.steps["crawler"].site.spider_id)
    assert not old(OUT, start).problems
    assert sorted(files()) == ["a.md", "b.md", "index.md", "landing.md"]


@pytest.mark.parametrize(
    ("answer", "stays"),
    [
        (Reply(status=404), False),
        (Reply(status=410), False),
        (redirect("/a.html", 301), False),
        (redirect("/nowhere", 301), False),
        (page("b", "Old words."), True),
        (Reply(status=403), True),
        (Reply(status=500), True),
        (redirect("/a.html", 302), True),
        (redirect("/nowhere", 302), True),
        (redirect("/sorry", 302), True),
        (redirect("http://elsewhere.invalid/login", 302), True),
    ],
)
def test_a_page_that_nothing_links_to_goes_only_if_the_site_says_so(site, old, answer, stays):
    old(OUT, menu="ab")
    site.pages |= {"/b.html": answer, "/sorry": page("Back soon")}
    old(OUT, menu="a")
    assert (b"Old words." in files().get("b.md", b"")) == stays
    assert "a.md" in files()


LOGIN = page("Members", '<form><input type="password"></form>')


@pytest.mark.parametrize(
    ("path", "answer", "why"),
    [
        ("/b.html", page("Page not found", "Try the search."), "only says 'Page not found"),
        ("/b.html", LOGIN, "login form"),
        ("/b.html", redirect("/login", 301), "login form"),
        ("/b.html", Reply(b"", headers={"Content-Type": "text/html"}), "empty"),
        ("/b.pdf", page("Members"), "was a file"),
    ],
)
def test_what_stands_in_for_a_page_does_not_replace_it(site, old, path, answer, why):
    site.pages |= {"/a.html": page("a", links("b.pdf", "b.html")), "/login": LOGIN}
    site.pages["/b.pdf"] = Reply(b"%PDF-1", headers={"Content-Type": "application/pdf"})
    old(OUT, menu="ab")
    before, site.pages[path] = files(), answer
    (problem,) = old(OUT).problems
    assert why in problem
    assert files() == before
    assert not old(OUT, "--crawler:believe=/(b|login)").problems
    assert files() != before


def test_a_short_page_may_change_its_title_beside_a_login_box(site, old):
    box = '<input type="password">'
    site.pages |= {"/a.html": page("a", "Words.", box), "/b.html": page("b", "word " * 200, box)}
    old(OUT, menu="abc")
    site.pages |= {"/a.html": page("a", "Others.", box), "/c.html": page("Sea", "Few words.")}
    site.pages["/b.html"] = page("Error handling", "<p>One more word here.</p>" * 50, box)
    assert not old(OUT).problems


@pytest.mark.parametrize(
    "answer",
    [
        lambda hit: page("Home" if hit.path == "/" else "Travaux", f"Pas de {hit.path} ce soir."),
        lambda hit: page("Travaux") if hit.path == "/t" else redirect("/t", 301),
        lambda hit: page("Travaux") if hit.path == "/t" else redirect("/t", 302),
        lambda hit: page("Home") if hit.path == "/" else redirect("/", 301),
        lambda hit: page("Home") if hit.path == "/" else redirect("http://new.invalid/", 301),
        lambda hit: page("Home") if hit.path == "/" else Reply(status=404),
    ],
)
def test_a_fault_of_the_whole_site_changes_no_page_and_stays_out_of_the_cache(site, old, answer):
    site.pages["/robots.txt"] = ""
    old(OUT, menu="abcdef")
    before, pages = files(), site.pages
    site.pages, site.default = {"/robots.txt": ""}, answer
    with suppress(FetchmanError):  # Nothing at all was found.
        assert old(OUT).problems
    assert files().keys() == before.keys()
    assert files() | {"index.md": b""} == before | {"index.md": b""}
    site.pages = pages
    assert not migrate(f"--crawler:url={site.url}", *RULES, OUT).problems
    assert all(files()[f"{name}.md"].endswith(b"Old words.\n") for name in "abcdef")


def test_a_file_that_goes_or_shrinks_is_copied_to_the_trash(site, old):
    site.pages["/a.html"] = page("a", "Many words. " * 50)
    old(OUT, menu="abcdefg")
    before = files()
    site.pages = {"/a.html": page("a", "Few.")}
    assert not old(OUT, "--crawler:believe=.", menu="a").problems
    assert sorted(files()) == ["a.md", "index.md"]
    assert sorted(trashed()) == [before[f"{name}.md"].decode() for name in "abcdefg"]


def test_what_the_pipeline_leaves_out_stays_until_that_is_asked_for(old):
    old(OUT, menu="abc")
    options = OUT, "--crawler:ignore=/b", "--drop:condition=python:item['_path'] != 'c.html'"
    notes = [note.text for note in old(*options).notes]
    assert notes == ["kept: left out by crawler:ignore", "kept: dropped by drop"]
    old(*options, "--crawler:remove_left_out")
    assert sorted(files()) == ["a.md", "index.md"]


def test_an_outage_changes_neither_the_files_nor_the_links_to_them(site, old):
    site.pages["/a.html"] = page("a", links("/a/child.html"))
    old(OUT, menu=["a", "a/child", "B", "b"])
    before = files()
    site.pages["/a/child.html"] = site.pages["/b.html"] = Reply(status=503)
    assert old(OUT).problems
    assert files() == before


def test_an_edited_file_stays_or_is_copied_to_the_trash(site, old):
    old(OUT, menu=["same", "parent", "renamed", "changed", "gone"])
    for name in files():
        edit(f"out/{name}")
    site.pages |= {"/changed.html": page("changed", "New words."), "/gone.html": Reply(status=404)}
    site.pages |= {"/renamed.html": redirect("/new.html", 301)}
    site.pages["/new.html"] = page("renamed", "Old words.")
    before = files()
    old(OUT, menu=["same", "parent", "parent/child", "renamed", "changed"], dry_run=True)
    assert (files(), trashed()) == (before, [])
    old(OUT)
    edited = sorted(name for name, content in files().items() if b"editor" in content)
    assert edited == ["index.md", "new.md", "parent/index.md", "same.md"]
    assert sorted(trashed()) == [before[f"{name}.md"].decode() for name in ("changed", "gone")]
    assert sorted(files()) == sorted([*edited, "changed.md", "parent/child.md"])


def test_a_moved_page_keeps_its_aliases_when_nothing_links_to_them(site, old):
    old(OUT, menu="a")
    site.pages["/a.html"] = redirect("/b.html", 301)
    old(OUT, menu="b")
    old(OUT, "--redirectmap:output=map.conf")
    assert read_markdown("out/b.md")[0]["aliases"] == ["/b.html", "/a.html"]
    assert Path("map.conf").read_text().count('"/b/"') == 2


def test_one_new_page_rewrites_no_other(old):
    names = [f"p{number}" for number in range(20)]
    old(OUT, menu=names)
    before = files()
    old(OUT, menu=(names := ["new", *names]))
    assert [name for name, content in files().items() if content != before.get(name)] == ["new.md"]
    weights = [read_markdown(f"out/{name}.md")[0]["weight"] for name in ["index", *names]]
    assert weights == sorted(set(weights))


@given(st.lists(st.none() | st.integers(-2, 30)))
def test_weights_rise_and_are_then_left_alone(before):
    weights = weigh(before)
    assert len(weights) == len(before)
    assert [0, *weights] == sorted({0, *weights})
    assert weigh(weights) == weights


def test_an_image_that_redirects_to_another_host_stays_an_image(site, old):
    site.pages["/"] = page(
        "Home", '<img src="pic" alt="a"><img src="both.png">' + links("both.png")
    )
    site.pages["/pic"] = redirect("http://cdn.invalid/1.png")
    site.pages["/both.png"] = redirect("http://cdn.invalid/2.png")
    assert not old(OUT).missing
    assert read_markdown("out/index.md")[1].endswith(
        "![a](http://cdn.invalid/1.png)![](http://cdn.invalid/2.png)[link](both.png.md)"
    )
    assert sorted(files()) == ["both.png.md", "index.md"]


@pytest.mark.slow
def test_a_manifest_of_the_release_keeps_working(site, old, by_release):
    site.pages |= {"/i.png": Reply(PNG, headers={"Content-Type": "image/png"})}
    site.pages["/gone.html"] = page("gone", links("i.png"))
    by_release(OUT, menu=["gone", "unlinked", "changed", "Renamed"])
    del site.pages["/gone.html"]
    site.pages |= {"/changed.html": page("New"), "/Renamed.html": redirect("/b.html", 301)}
    edit("out/changed.md")
    assert not old(OUT, menu=["changed", "b"]).problems
    assert sorted(files()) == ["b.md", "changed.md", "i.png", "index.md", "unlinked.md"]
    assert any(b"editor" in copy for copy in files(".fetchman2/trash").values())


@pytest.mark.slow
def test_no_answer_for_a_guessed_url_removes_a_file(site, old, by_release):
    site.pages["/"] = page("Home", links("/My_Logo.PNG", "/p.php?id=7", "/was.html", "/q.html"))
    site.pages["/My_Logo.PNG"] = Reply(PNG, headers={"Content-Type": "image/png"})
    site.pages |= {"/p.php?id=7": page("Seven"), "/is/": page("Is"), "/q.php?id=8": page("Eight")}
    site.pages |= {"/was.html": redirect("/is/", 301), "/q.html": redirect("/q.php?id=8", 301)}
    outputs = OUT, "--localupload:output=html"
    by_release(*outputs)
    before = {*files(), *files("html")}
    del site.pages["/was.html"], site.pages["/q.html"]
    for unknown in (Reply(status=404), redirect("/", 301)):
        site.default = lambda hit, answer=unknown: answer
        done = old(*outputs, menu=[])
        assert {*files(), *files("html")} >= before
        assert any("old URL was not recorded" in note.text for note in done.notes)


@pytest.fixture
def upload(old, plone, folder):
    return lambda *arguments, **how: old(f"--ploneupload={plone.target(folder)}", *arguments, **how)


@plone_test
@both
def test_an_edit_stays_when_its_page_gains_and_loses_children(plone, folder, site, upload, kind):
    site.pages["/about.html"] = page("about", "Old words." + links("/other.html"))
    upload(menu=["about", "other"])
    uid = plone.get(f"{folder}/about")["UID"]
    rewrite(plone, f"{folder}/about", "An editor's words.")
    assert not upload(menu=["about", "other", "about/team"]).problems
    place = f"{folder}/about" + "/index" * (kind == "classic")
    add(plone, f"{folder}/about", "theirs")
    del site.pages["/about/team.html"]
    assert not upload(menu=["about", "other"]).problems
    assert (plone.get(place)["UID"], html_of(plone.get(place))) == (uid, "An editor's words.")
    assert plone.get(place)["review_state"] == "published"
    assert paths_in(plone, f"{folder}/trash") == ["team"]

    site.pages["/about.html"] = page("about", "New words.")
    assert not upload().problems
    assert "New words." in html_of(plone.get(place))
    copy = plone.get(f"{folder}/trash/{'index' if kind == 'classic' else 'about'}")
    assert (html_of(copy), copy["review_state"]) == ("An editor's words.", "private")
    assert len(paths_in(plone, f"{folder}/trash")) == 2


@plone_test
def test_a_redirected_page_moves_and_no_old_url_leads_to_the_trash(plone, folder, site, upload):
    site.pages["/i.png"] = Reply(PNG, headers={"Content-Type": "image/png"})
    site.pages["/was.html"] = page("was", '<img src="/i.png">' + links("/dir/x.html"))
    upload(menu=["was", "dir/x", "twin", "gone"])
    uid = plone.get(f"{folder}/was")["UID"]
    site.pages["/dir/is.html"] = site.pages["/was.html"]
    site.pages |= {"/was.html": redirect("/dir/is.html"), "/gone.html": Reply(status=404)}
    site.pages["/twin.html"] = redirect("/dir/x.html", 301)
    stored = plone.bytes_stored()
    assert not upload(menu=["was", "dir/x"], dry_run=True).problems
    assert plone.bytes_stored() == stored
    assert not upload().problems
    moved = plone.get(f"{folder}/dir/is")
    assert moved["UID"] == uid
    assert f'href="{plone.origin}{folder}/dir/x"' in html_of(moved)
    for path in (f"{folder}/was", "/classic/was.html", "/classic/dir/is.html"):
        assert leads_to(plone, path) == (302, f"{folder}/dir/is")
    assert leads_to(plone, f"{folder}/twin") == (302, f"{folder}/dir/x")
    assert leads_to(plone, f"{folder}/gone")[0] == 404
    assert paths_in(plone, f"{folder}/trash") == ["gone", "twin"]


@plone_test
def test_without_a_trash_only_what_nobody_changed_is_deleted(plone, folder, site, upload):
    for name in ("plain", "swapped"):
        site.pages[f"/{name}.pdf"] = Reply(b"%PDF-1", headers={"Content-Type": "application/pdf"})
    site.pages["/plain.html"] = page("plain", links("plain.pdf", "swapped.pdf"))
    site.pages["/link.html"] = page("link", links("/a/x.html"))
    upload(menu=["plain", "tagged", "link"])
    plone.ask("PATCH", f"{folder}/tagged", {"subjects": ["Tea"]})
    rewrite(plone, f"{folder}/link", html_of(plone.get(f"{folder}/link")).replace("/a/", "/b/"))
    other = {"data": "JVBERi0y", "encoding": "base64", "filename": "swapped.pdf"}
    plone.ask("PATCH", f"{folder}/swapped.pdf", {"file": other})
    site.pages.clear()
    upload("--ploneprune:trash=", menu=[])
    assert paths_in(plone, folder) == [
        "index",
        "trash",
        "trash/link",
        "trash/swapped.pdf",
        "trash/tagged",
    ]


@plone_test
def test_a_login_wall_changes_nothing_in_plone(plone, site, upload):
    site.pages["/a.html"] = page("a", links("b.pdf"))
    site.pages["/b.pdf"] = Reply(b"%PDF-1", headers={"Content-Type": "application/pdf"})
    upload(menu="a")
    stored = plone.bytes_stored()
    site.pages["/a.html"] = site.pages["/b.pdf"] = LOGIN
    assert len(upload().problems) == 2
    assert plone.bytes_stored() == stored


@plone_test
def test_an_editors_order_and_folder_name_stay(plone, folder, upload):
    upload(menu=["a", "b", "dir/x"])
    plone.ask("PATCH", folder, {"ordering": {"obj_id": "b", "delta": "top"}})
    plone.ask("PATCH", f"{folder}/dir", {"id": "better"})
    assert not upload(menu=["c", "a", "b", "dir/x", "dir/y"]).problems
    assert order_in(plone, folder) == ["b", "index", "a", "better", "c"]
    assert order_in(plone, f"{folder}/better") == ["x", "y"]


@plone_test
def test_a_new_type_keeps_the_edited_object_and_an_unknown_one_is_refused(plone, folder, upload):
    upload(menu="a")
    rewrite(plone, f"{folder}/a", "An editor's words.")
    change = "--changetype:value=python:item['_type'].replace('Document', '%s')"
    stored = plone.bytes_stored()
    with pytest.raises(ValueError, match=r"no type HelpCenterLeafPage.*--changetype:value="):
        upload(change % "HelpCenterLeafPage", menu="ab")
    assert plone.bytes_stored() == stored
    assert not upload(change % "News Item", "--ploneprune:trash=").problems
    assert plone.get(f"{folder}/a")["@type"] == "News Item"
    assert paths_in(plone, f"{folder}/trash") == ["a"]
    assert html_of(plone.get(f"{folder}/trash/a")) == "An editor's words."


@plone_test
def test_a_ledger_of_the_release_keeps_working(plone, folder, site, upload, by_release):
    no_alias = "--plonealias:condition=python:item['_path'] not in ('about2', 'guessed')"
    menu = ["about2", "unlinked", "gone2", "dir/gone", "Guessed"]
    by_release(f"--ploneupload={plone.target(folder)}", no_alias, menu=menu)
    rewrite(plone, f"{folder}/about2", "An editor's words.")
    del site.pages["/gone2.html"], site.pages["/dir/gone.html"]
    assert not upload(menu=["about2", "about2/team"]).problems
    assert html_of(plone.get(f"{folder}/about2/index")) == "An editor's words."
    assert paths_in(plone, f"{folder}/trash") == ["dir", "dir/gone", "gone2"]
    assert plone.get(f"{folder}/unlinked")["review_state"] == "published"
    assert plone.get(f"{folder}/guessed")["review_state"] == "published"
