import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.crawling import fetchman2
from support.migrating import RULES, migrate, page, write_files, write_pipeline
from support.services import python_environment

from fetchman2.errors import FetchmanError, UsageError
from fetchman2.migrate.blueprints import BUILT_IN, blueprint_named
from fetchman2.migrate.expressions import BUILT_INS, compile_expression
from fetchman2.migrate.migration import Migration

PIPELINE = """\
[transmogrifier]
include = funnelweb.remote

[crawler]
url: http://example.test/café/
ignore =
    one
# not this
    two

[template1]
title = text //h1[@class='é']
"""
INDENTED = "".join(f"  {line}\n" for line in PIPELINE.splitlines())
SAVED_AS = {
    "BOM": PIPELINE.encode("utf-8-sig"),
    "CRLF": PIPELINE.replace("\n", "\r\n").encode(),
    "CR": PIPELINE.replace("\n", "\r").encode(),
    "UTF-16": PIPELINE.replace("\n", "\r\n").encode("utf-16"),
    "Windows-1252": PIPELINE.encode("cp1252"),
    "tabs": PIPELINE.replace("    ", "\t").encode(),
    "trailing space": PIPELINE.replace("\n", "  \n").encode(),
    "blank lines": PIPELINE.replace("\n", "\n\n").encode(),
    "no last newline": PIPELINE.strip().encode(),
    "comments": PIPELINE.replace("\n", "  # It's so\n").encode(),
    "quotes": PIPELINE.replace("one", "'one'")
    .replace("text //h1[@class='é']", "\"text //h1[@class='é']\"")
    .encode(),
    "indented": INDENTED.encode(),
}


@pytest.mark.parametrize("content", SAVED_AS.values(), ids=SAVED_AS)
def test_a_pipeline_reads_the_same_however_it_was_saved(content):
    Path("p.cfg").write_bytes(content)
    config = Migration("p.cfg")
    assert config["crawler"]["url"] == "http://example.test/café/"
    assert config["crawler"]["ignore"] == "one\ntwo"
    assert config["template1"]["title"] == "text //h1[@class='é']"


def test_later_includes_win_and_the_own_file_most():
    write_pipeline("[crawler]\nmax = 1\nmaxsize = 1\nurl = a\nignore += x", "a.cfg")
    write_pipeline("[crawler]\nmax = 2\nmaxsize = 2", "b.cfg")
    own = """
        [transmogrifier]
        include = funnelweb.remote a.cfg b.cfg fetchman2.migrate:remote.cfg
        [crawler]
        maxsize = 3
        ignore += cgi-bin
        ignore -= cgi-bin
    """
    crawler = Migration(write_pipeline(own))["crawler"]
    assert (crawler["url"], crawler["max"], crawler["maxsize"]) == ("a", "2", "3")
    assert crawler["ignore"] == "javascript:\nx\ncgi-bin"


def test_references_resolve_after_the_command_line(monkeypatch):
    monkeypatch.setenv("WORD", "w")
    file = write_pipeline("""
        [vars]
        name = old
        [localupload]
        output = ${buildout:directory}/${vars:name}/${env:WORD}
    """)
    config = Migration(file, ["--vars:name=new", "--drop:debug", "--ploneupload=http://x"])
    assert config["localupload"]["output"] == f"{Path.cwd()}/new/w"
    assert config["drop"].flag("debug")
    assert config["plonealias"]["target"] == "http://x"
    repeated = Migration(None, ["--crawler:ignore=a", "--crawler:ignore=b=c"])
    assert repeated["crawler"]["ignore"] == "a\nb=c"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[crawlr]\nurl = x", r"line 1: unknown step 'crawlr'. Did you mean 'crawler'"),
        ("[crawler]\n\nURL = x", r"line 3: crawler:URL: unknown option. Did you mean 'url'"),
        ("[transmogrifier]\npipeline = crawler nope", r"line 2: unknown step 'nope'"),
        ("[drop]\nblueprint = no.such", r"line 2: unknown step 'no.such'"),
        ("[transmogrifier]\ninclude = pipeline.cfg", r"line 2: .* includes itself"),
        ("[transmogrifier]\ninclude = gone.cfg", r"line 2: cannot include 'gone.cfg'"),
        ("[crawler]\nmax = ${crawler:max}", r"line 2: .* refers to itself"),
        ("[crawler]\nmax = ${no:such}", r"line 2: \$\{no:such\} names no"),
        ("[crawler]\nmax = 1\nmax = 2", r"line 3: crawler:max is already set on line 2"),
        ("[crawler]\nmax = ten", r"line 2: crawler:max: expected a whole number"),
        ("[crawler]\nignore = (", r"line 2: crawler:ignore: '\(' is no regex"),
        ("[crawler]\npatterns = a", r"crawler:subs: 1 patterns need"),
        ("[crawler]\nignore =\nunindented", r"line 3: expected `option = value`"),
        ("url = x", r"line 1: expected a \[section\]"),
        ("[drop]\ncondition = python:1 +", r"line 2: drop:condition: cannot read"),
        ("[template1]\ntitle = txt //h1[", r"line 2: template1:title: cannot read"),
        ("[template1]\nTitle = text //h1", r"line 2: template1:Title: did you mean 'title'"),
    ],
)
def test_a_mistake_is_named_with_its_place_before_anything_is_fetched(site, text, message):
    with pytest.raises(UsageError, match=message):
        migrate(f"--crawler:url={site.url}", pipeline=write_pipeline(text))
    assert not site.hits


def test_a_second_url_is_refused(site):
    with pytest.raises(UsageError, match="crawler:url: give one URL"):
        migrate(f"--crawler:url={site.url}a/", f"--crawler:url={site.url}b/")


def test_references_that_multiply_are_refused():
    lines = [f"v{n} = ${{v:v{n + 1}}}${{v:v{n + 1}}}" for n in range(60)]
    text = "\n".join(["[crawler]", "url = ${v:v0}", "[v]", *lines, "v60 = x"])
    with pytest.raises(UsageError, match="the value is over"):
        Migration(write_pipeline(text))


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("python:[c for c in item['_path'] if c != name]", ["/", "b"]),
        ("python:modules['os.path'].basename(item['_path'])", "b"),
        ("string:$name-${item/_path} $$5${nothing}", "a-a/b $5"),
        ("item/_path/upper", "A/B"),
        ("item/gone | string:else", "else"),
        ("not:exists:item/gone", True),
        ("python:False", False),
    ],
)
def test_expressions(source, value):
    scope = BUILT_INS | {"item": {"_path": "a/b"}, "name": "a"}
    assert compile_expression(source)(scope) == value


@given(st.text() | st.sampled_from(["python:1/0", "${item/x}", "$name", "${python:1/0}"]))
def test_a_value_from_a_page_is_never_evaluated(text):
    assert compile_expression("string:<${item/x}>")({"item": {"x": text}}) == f"<{text}>"


def test_an_expression_that_fails_names_its_line_and_item():
    file = write_pipeline("[changetype]\nvalue = python:item['nope']")
    with pytest.raises(FetchmanError, match=r"line 2: changetype:value failed on / with KeyError"):
        migrate(write_files({"index.html": page("A")}), pipeline=file)


def test_the_shown_pipeline_runs_and_has_no_password():
    site = write_files({"index.html": page("Home")})
    arguments = [site, *RULES, "--localupload:output=out", "--crawler:ignore+=x"]
    shown = Migration(None, arguments).config.show()
    assert Migration(write_pipeline(shown)).config.show() == shown
    migrate(pipeline="pipeline.cfg")
    assert "<h1>Home</h1>" in Path("out/index.html").read_text()

    secrets = ["--ploneupload=http://me:hun/t@r 2@localhost/P", "--crawler:login_fields=pwd=hun2"]
    shown = fetchman2("migrate", "--show-pipeline", *secrets).stdout
    assert "me:***@localhost/P" in shown
    assert "hun" not in shown
    with pytest.raises(UsageError, match="hid the password"):
        migrate(site, pipeline=write_pipeline(shown))
    with pytest.raises(UsageError, match="%2F") as error:
        migrate(site, secrets[0])
    assert "hun" not in str(error.value)


def test_a_password_that_the_target_refers_to_is_hidden_too():
    file = write_pipeline("""
        [mine]
        word = hunter2
        [crawler]
        url = http://localhost:8080/@me/
        [ploneupload]
        target = http://me:${mine:word}@localhost/Plone
    """)
    shown = Migration(file).config.show()
    assert "hunter2" not in shown
    assert "url = http://localhost:8080/@me/" in shown


def test_help_and_the_manual_list_every_option():
    file = write_pipeline("[template1]\ntitle = text //h1\n@title = The headline")
    listed = fetchman2("migrate", "--help", f"--pipeline={file}").stdout
    assert "The headline" in listed
    manual = (Path(__file__).parents[2] / "docs" / "migrate.md").read_text()
    for name in BUILT_IN:
        for option in blueprint_named(name).declared:
            assert f"`{option}`" in manual
            assert name in ("template", "inserter", "relinker") or f"--{name}:{option}" in listed


STEP = """
def shout(transmogrifier, name, options, previous):
    for item in previous:
        item["title"] = options["word"] + transmogrifier["crawler"]["max"]
        yield item
"""
LOUD = {
    "loud.py": STEP,
    "loud-1.dist-info/METADATA": "Name: loud\nVersion: 1",
    "loud-1.dist-info/entry_points.txt": "[fetchman2.steps]\nmy.shout = loud:shout",
}


def test_a_step_from_another_package_comes_through_the_entry_point():
    write_files(LOUD, ".")
    file = write_pipeline("""
        [transmogrifier]
        pipeline = crawler template1 shout localupload
        [shout]
        blueprint = my.shout
        word = Hey
    """)
    site = write_files({"index.html": page("Home")})
    fetchman2(
        "migrate", "--pipeline", file, site, *RULES, "--crawler:max=7", "--localupload:output=out"
    )
    assert "<h1>Hey7</h1>" in Path("out/index.html").read_text()


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_buildout_part_becomes_a_script():
    programs = python_environment("buildout", ["zc.buildout==5.*"])
    write_files({"index.html": page("Home", '<a href="a.html">a</a>'), "a.html": page("A")})
    write_pipeline("[template1]\ntitle = text //h1\ntext = html //main")
    Path("index").mkdir()  # Even offline, buildout asks its index for what it cannot find.
    write_files(LOUD, "develop-eggs")
    Path("buildout.cfg").write_text(
        "[buildout]\nparts = move\noffline = true\nnewest = false\nallow-hosts = none.invalid\n"
        f"index = {Path('index').resolve().as_uri()}\n[move]\nrecipe = fetchman2\neggs = loud\n"
        "pipeline = pipeline.cfg\ncrawler-url = file:${buildout:directory}/site\n"
        "crawler-ignore =\n    a.html\n    it's\nlocalupload-output = baked\n"
    )
    # This Python has fetchman2, and borrows buildout, so that nothing need be downloaded.
    (packages,) = programs.parent.glob("lib/*/site-packages")
    borrow = f"import site; site.addsitedir({str(packages)!r}); import zc.buildout.buildout as b"
    subprocess.run([sys.executable, "-c", f"{borrow}; b.main()"], check=True)
    subprocess.run(["bin/move"], check=True)
    assert [file.name for file in Path("baked").glob("*.html")] == ["index.html"]
    given = ["--localupload:output=own", "--crawler:ignore=x", "--shout:word=Hey"]
    given += ["--transmogrifier:pipeline=crawler template1 shout localupload"]
    subprocess.run(["bin/move", *given, "--shout:blueprint=my.shout"], check=True)
    assert "<h1>Hey</h1>" in Path("own/a.html").read_text()
