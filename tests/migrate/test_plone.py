"""Against a real Plone 6. Each test has a folder of its own there."""

from pathlib import Path
from urllib.parse import unquote, urljoin

import lxml.html
import pytest
from support.crawling import fetchman2
from support.migrating import PNG, PYTHON_DOCS, RULES, SAMPLES, migrate, page, write_files
from support.plone import PASSWORD, add, forwarding, html_of, leads_to, order_in, paths_in
from support.site import Reply, links, redirect

from fetchman2.errors import FetchmanError

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
both = pytest.mark.parametrize("kind", ["classic", "volto"])


@pytest.fixture
def upload(plone, folder):
    def run(files, *arguments, **options):
        for stale in Path("site").rglob("*.*"):
            stale.unlink()
        target = f"--ploneupload={plone.target(folder)}"
        return migrate(write_files(files), *RULES, target, *arguments, **options)

    return run


def home(*targets):
    return {"index.html": page("Home", links(*targets))}


def pages(*names):
    return home(*(f"{name}.html" for name in names)) | {f"{n}.html": page(n) for n in names}


@both
def test_pythons_tutorial_and_howtos(plone, folder, kind):
    arguments = [
        "migrate",
        f"--pipeline={SAMPLES / 'sphinx.cfg'}",
        f"--crawler:url=file:{PYTHON_DOCS}",
        "--crawler:start-urls=tutorial/index.html\nhowto/index.html",
        "--crawler:ignore=^/(?!tutorial/|howto/|_images/)",
        f"--ploneupload={plone.target(folder)}",
    ]
    done = fetchman2(*arguments)
    assert PASSWORD not in done.stderr + Path("var/migration-report.html").read_text()
    sources = [*PYTHON_DOCS.glob("tutorial/*.html"), *PYTHON_DOCS.glob("howto/*.html")]
    ids, found, links_before = {}, [], 0
    for source in sources:
        old = source.relative_to(PYTHON_DOCS).as_posix()
        new = f"{folder}/{old.removesuffix('.html')}"
        new = new.removesuffix("/index") if kind == "volto" else new
        assert leads_to(plone, f"{folder}/{old}") == (302, new)
        content = plone.get(new)
        assert (content["@id"], content["review_state"]) == (plone.origin + new, "published")
        tree = lxml.html.fromstring(html_of(content))
        (main,) = lxml.html.parse(source).xpath("//*[@role='main']")
        assert len(tree.xpath(".//p")) == len(main.xpath(".//p"))
        assert content["title"].split() == main.find(".//h1").text_content().rstrip("¶").split()
        ids[new] = {"", *tree.xpath("//@id")}
        for href in main.xpath(
            ".//a[not(@class='headerlink' or ancestor::h1)]/@href | .//img/@src"
        ):
            url = urljoin(f"http://old/{old}", href)
            links_before += url.startswith(tuple(f"http://old/{s}" for s in ("tut", "how", "_im")))
        for href in tree.xpath("//a/@href | //img/@src"):
            # Volto's front end serves the site at the root of its own host.
            href = f"/volto{href}" if kind == "volto" and href[0] == "/" else href
            if (url := urljoin(plone.origin + new, href)).startswith(plone.origin):
                found.append(url.removeprefix(plone.origin).partition("#")[::2])
    assert len(sources) > 30
    assert len(found) == links_before
    image = (PYTHON_DOCS / "_images" / "logging_flow.png").read_bytes()
    others = {path for path, fragment in found if unquote(fragment) not in ids.get(path, ())}
    assert {plone.ask("GET", path, accept="*/*", anonymous=True)[2] for path in others} == {image}
    assert order_in(plone, f"{folder}/tutorial")[kind == "classic" :][:3] == [
        "appetite", "interpreter", "introduction",
    ]  # fmt: skip
    assert plone.get(f"{folder}/@search?SearchableText=Whetting+tedious")["items_total"] == 1
    if kind == "classic":
        shown = plone.ask("GET", f"{folder}/tutorial", accept="text/html", anonymous=True)[2]
        (first,) = lxml.html.fromstring(shown).xpath("//li[@class='toctree-l1'][1]/a/@href")
        assert urljoin(f"{plone.origin}{folder}/", first).endswith(f"{folder}/tutorial/appetite")

    stored = plone.bytes_stored()
    assert fetchman2(*arguments).stderr.count("nothing to do") == 6
    assert plone.bytes_stored() == stored


@both
def test_a_rerun_changes_only_what_changed(plone, folder, upload):
    files = pages("a", "b", "c", "gone") | {"doc.pdf": b"%PDF-1", "i.png": PNG}
    files["a.html"] = page("a", links("doc.pdf", "i.png"))
    assert not upload(files).problems
    assert plone.ask("POST", f"{folder}/a/@workflow/retract")[0] == 200
    before = {name: plone.get(f"{folder}/{name}") for name in ("a", "b", "i.png")}

    files |= home("c.html", "new.html", "a.html", "b.html") | {"new.html": page("New")}
    files |= {"b.html": page("b", "edited"), "doc.pdf": b"%PDF-2"}
    del files["gone.html"]
    hide = "--hideguess:condition=python:item['_path'] == 'c.html'"
    stored = plone.bytes_stored()
    planned = upload(files, hide, dry_run=True)
    assert plone.bytes_stored() == stored
    assert "ploneupdate: 3 updated (dry run)." in planned.messages
    assert not upload(files, hide).problems

    assert order_in(plone, folder) == ["index", "c", "new", "a", "b", "doc.pdf", "i.png", "trash"]
    for name in ("a", "i.png"):
        assert plone.get(f"{folder}/{name}")["modified"] == before[name]["modified"]
    assert plone.get(f"{folder}/a")["review_state"] == "private"
    assert plone.get(f"{folder}/b")["UID"] == before["b"]["UID"]
    assert "edited" in html_of(plone.get(f"{folder}/b"))
    assert plone.get(f"{folder}/doc.pdf/@@download/file") == b"%PDF-2"
    assert plone.get(f"{folder}/c")["exclude_from_nav"]
    assert plone.get(f"{folder}/trash/gone")["review_state"] == "private"

    assert not upload(files | pages("gone")).problems
    assert leads_to(plone, f"{folder}/gone.html") == (302, f"{folder}/gone")


@both
def test_a_page_can_gain_children_and_be_renamed(plone, folder, upload, kind):
    upload(pages("a", "b"))
    files = pages("a", "a/child", "b") | {"b.html": page("Better name")}
    options = "--urltidy:use_title=python:item['_path'] == 'b.html'", "--ploneprune:trash="
    assert not upload(files, *options).problems
    page_a = "a/index" if kind == "classic" else "a"
    assert set(paths_in(plone, folder)) == {"index", "a", page_a, "a/child", "better-name"}
    assert leads_to(plone, f"{folder}/a.html") == (302, f"{folder}/{page_a}")
    assert leads_to(plone, f"{folder}/b.html") == (302, f"{folder}/better-name")


def test_what_others_made_is_left_alone(plone, folder, upload):
    add(plone, folder, "taken")
    add(plone, folder, "shared", "Folder")
    add(plone, folder, "x")  # Zope would answer with it for shared/x.
    add(plone, folder, "was")  # An alias would lead a write to it.
    assert plone.ask("PATCH", f"{folder}/was", {"id": "is"})[0] == 204
    done = upload(pages("taken", "shared/x", "was", "own/a", "moved"))
    assert [problem.split(": ")[1] for problem in done.problems] == ["/taken"]
    assert plone.get(f"{folder}/shared/x")["title"] == "shared/x"
    add(plone, f"{folder}/own", "theirs")
    plone.ask("PATCH", f"{folder}/moved", {"id": "elsewhere"})

    upload(pages("moved"), "--ploneprune:trash=")
    theirs = ["is", "own/theirs", "shared", "taken", "x"]
    assert paths_in(plone, folder) == sorted([*theirs, "own", "index", "elsewhere"])
    for path in theirs:
        content = plone.get(f"{folder}/{path}")
        assert (content["title"], content["review_state"]) == ("Theirs", "private")

    options = "--ploneupload:overwrite", "--ploneprune:foreign", "--ploneprune:trash="
    assert not upload(pages("taken"), *options).problems
    trashed = ["elsewhere", "is", "own", "own/theirs", "shared", "taken", "x"]
    assert paths_in(plone, folder) == ["index", "taken", "trash", *(f"trash/{p}" for p in trashed)]
    assert plone.get(f"{folder}/trash/taken")["title"] == "Theirs"
    assert plone.get(f"{folder}/taken")["title"] == "taken"


def test_nothing_is_pruned_after_a_partial_crawl_or_by_another_site(plone, folder, upload):
    upload(pages("a", "b"))
    upload(pages("a", "b"), "--crawler:max=2")
    other = write_files(pages("c"), "other")
    assert len(migrate(other, *RULES, f"--ploneupload={plone.target(folder)}").problems) == 1
    assert paths_in(plone, folder) == ["a", "b", "c", "index"]


@both
def test_awkward_pages_of_a_live_site_arrive_under_their_old_urls(plone, folder, site, kind):
    old = ["edit.html", "layout", "_x", "caf%C3%A9.html", "p.php?id=7", "long", "bare", "away", "0"]
    at = folder.removeprefix(f"/{kind}")
    site.pages |= {f"{at}/{path}": page(path) for path in old}
    site.pages[f"{at}/"] = page("Home", links(*old))
    site.pages[f"{at}/long"] = page("line\n" * 400)
    site.pages[f"{at}/bare"] = "no markup at all"
    site.pages[f"{at}/away"] = redirect("http://elsewhere.invalid/")
    site.pages[f"{at}/0"] = Reply(b"", headers={"Content-Type": "application/pdf"})
    arguments = f"--crawler:url={site.origin}{at}/", f"--ploneupload={plone.target(folder)}"
    done = migrate(*arguments, *RULES, "--templateauto:condition=false")
    assert not done.problems
    assert any("layout cannot redirect" in message for message in done.messages)
    for path in ("edit.html", "caf%C3%A9.html", "p.php?id=7"):
        assert leads_to(plone, f"{folder}/{path}") == (302, f"{folder}/{done.moves[path]}")
    assert paths_in(plone, folder) == sorted(set(done.moves.values()) - {"0.pdf"})
    assert plone.get(f"{folder}/away")["remoteUrl"] == "http://elsewhere.invalid/"
    assert "no markup at all" in html_of(plone.get(f"{folder}/bare"))


@pytest.mark.parametrize("lost", ["process", "answer"])
def test_an_upload_goes_on_from_a_creation_whose_answer_never_came(
    plone, folder, site, launch, lost
):
    def lose(hit, status):
        if status == 201 and b'"id":"b"' in hit.body:
            if lost == "process":
                process.kill()
            return True

    site.default = forwarding(plone, lose)
    target = plone.target(folder).replace(str(plone.port), str(site.port))
    arguments = ["migrate", write_files(pages("a", "b", "c")), *RULES, f"--ploneupload={target}"]
    process = launch(*arguments)
    assert process.wait() == (-9 if lost == "process" else 0), process.log()
    fetchman2(*arguments)
    assert order_in(plone, folder) == ["index", "a", "b", "c"]
    assert leads_to(plone, f"{folder}/b.html") == (302, f"{folder}/b")
    assert plone.get(f"{folder}/b")["review_state"] == "published"


def test_a_wrong_target_is_refused_before_the_crawl(plone, folder, site):
    add(plone, folder, "inner", "Folder")
    add(plone, folder, "outer", "Folder")
    for target, message in [
        (plone.target(f"{folder}/inner").replace(PASSWORD, "hunter2"), "401.*user and password"),
        (plone.target(f"{folder}/nowhere"), "404.*must exist"),
        (plone.target(f"{folder}/inner/outer"), f"leads to .*{folder}/outer"),
    ]:
        with pytest.raises(FetchmanError, match=message) as error:
            migrate(f"--crawler:url={site.url}", f"--ploneupload={target}")
        assert "hunter2" not in str(error.value)
        assert PASSWORD not in str(error.value)
    assert not site.hits


def test_a_site_administrator_can_upload_with_extra_fields_and_types(plone, folder):
    plone.ask("POST", "/classic/@addons/plone.restapi/install")
    user = {"username": folder[-8:], "password": PASSWORD, "roles": ["Site Administrator"]}
    assert plone.ask("POST", "/classic/@users", user | {"email": "a@b.invalid"})[0] == 201
    extras = "--template1:subjects=list //b", "--template1:effective=optionaltext //time"
    extras += ("--changetype:value=python:item['_type'].replace('Document', 'News Item')",)
    files = {"index.html": page("Home", "<b>Tea</b><time>2020-05-01T10:00:00+00:00</time>")}
    target = plone.target(folder).replace("admin", user["username"])
    assert not migrate(write_files(files), *RULES, *extras, f"--ploneupload={target}").problems
    content = plone.get(f"{folder}/index")
    assert (content["@type"], content["subjects"]) == ("News Item", ["Tea"])
    assert content["effective"].startswith("2020-05-01")
