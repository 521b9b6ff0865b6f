"""Files as funnelweb's users have them."""

from pathlib import Path

import pytest
from support.migrating import RULES, migrate, page, write_files, write_pipeline
from support.site import links

from fetchman2.errors import UsageError
from fetchman2.migrate.blueprints import blueprint_named
from fetchman2.migrate.funnelweb import BLUEPRINTS
from fetchman2.migrate.migration import Migration

SITE = {
    "index.html": page("Home", links("list.html", "about.html")),
    "about.html": page("About"),
    "list.html": page("List", links("news/a.html", "news/b.html")),
    "news/a.html": page("A"),
    "news/b.html": page("B"),
}


def test_every_dotted_name_is_a_step():
    assert all(map(blueprint_named, BLUEPRINTS))


def test_a_whole_pipeline_of_dotted_blueprints_runs():
    file = write_pipeline("""
        [transmogrifier]
        pipeline = fetch keep kinds fields defaults relink upload save
        [fetch]
        blueprint = transmogrify.webcrawler
        url = file:site
        [keep]
        blueprint = transmogrify.webcrawler.cache
        [kinds]
        blueprint = transmogrify.webcrawler.typerecognitor
        [fields]
        blueprint = transmogrify.htmlcontentextractor
        text = html //main
        [defaults]
        blueprint = transmogrify.siteanalyser.defaultpage
        [relink]
        blueprint = transmogrify.siteanalyser.relinker
        [upload]
        blueprint = transmogrify.ploneremote.remoteconstructor
        target =
        path-key = _path
        [save]
        blueprint = transmogrify.webcrawler.cache
        output = out
    """)
    write_files(SITE)
    assert migrate(pipeline=file).items["news"]["_defaultpage"] == "list"
    assert 'href="a.html"' in Path("out/news/index.html").read_text()
    with pytest.raises(UsageError, match=r"upload:path-key: .* only be '_path'"):
        migrate("--upload:path-key=where", pipeline=file)


def test_a_buildout_serves_as_the_pipeline():
    write_files(SITE, "project/site")
    write_pipeline("[template1]\ntitle = text //h1", "project/rules.cfg")
    write_pipeline("[move]\ncrawler-ignore = about\n[cache]\nport = 8080", "project/base.cfg")
    text = """
        [buildout]
        extends = base.cfg http://versions.invalid/versions.cfg
        parts += instance move
        [instance]
        recipe = plone.recipe.zope2instance
        [move]
        recipe = funnelweb
        eggs = anything
        pipeline = rules.cfg
        crawler-url = file://${buildout:directory}/site
        crawler-ignore +=
            b\\.html
        template1-text = html //main
        localupload-output = out${cache:port}
    """
    done = migrate(pipeline=write_pipeline(text, "project/buildout.cfg"))
    assert sorted(done.moves.values()) == ["index", "list", "news/a"]
    assert "<h1>A</h1>" in Path("out8080/news/a.html").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[a]\nrecipe = other", "needs one part .* none"),
        ("[a]\nrecipe = funnelweb\n[b]\nrecipe = funnelweb", "has a and b"),
        ("[a]\nrecipe = funnelweb\nurl = x", "line 3: expected .* step-option"),
        ("[a]\nrecipe = funnelweb\ncrawler-url = ${:crawler-url}", "line 3: .* refers to itself"),
        ("[buildout]\nextends = pipeline.cfg", "extends itself"),
    ],
)
def test_a_buildout_that_cannot_serve_says_why(text, message):
    with pytest.raises(UsageError, match=message):
        Migration(write_pipeline(text))


def test_an_expression_that_expects_a_leading_slash_gets_one():
    option = "--urltidy:link_expr=python:"
    moving = "item['_path'].startswith('/news') and '/otn/news'+item['path'][5:] or item['_path']"
    done = migrate(write_files(SITE), *RULES, option + moving)
    assert (done.moves["news/a.html"], done.moves[""]) == ("otn/news/a.html", "index")
    done = migrate(write_files(SITE), *RULES, option + "item['_path'].replace('/news/', '/n/')")
    assert any("link_expr changed no path" in message for message in done.messages)
