import re
from pathlib import Path
from urllib.parse import quote, urljoin

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.migrating import PNG, RULES, SAMPLES, hrefs, migrate, page, write_files
from support.site import Reply, links

from fetchman2.migrate.items import HIDDEN
from fetchman2.migrate.links import relative
from fetchman2.migrate.migration import Migration
from fetchman2.migrate.steps.urltidy import tidy


def through(steps, items, *arguments):
    """Run items through these steps alone."""
    migration = Migration(None, arguments)
    for name in steps.split():
        items = migration.config.blueprint(name)(migration, name, migration[name], items)
    return list(items)


def crawled(path, html="", mimetype="text/html"):
    known = {"_path": path, "_orig_path": path, "_origin": path, "_site_url": "http://old.invalid/"}
    return known | {"_content": html, "_mimetype": mimetype}


def extracted(html, *rules):
    options = [rule if rule[0] == "-" else f"--template1:{rule}" for rule in rules]
    return through("template1 template2", [crawled("a", html)], *options)[0]


ARTICLE = """
<div id="c">one <h1>A &amp; <b>B</b><a class="p">¶</a></h1>two<p>x</p><p>y<br>z</p></div>
<meta name="d" content=" <said> "><ul><li>t1<li>t2</ul>"""


@pytest.mark.parametrize("step", [1, -1])
def test_inner_matches_leave_the_outer_field_in_any_order(step):
    rules = ["text=html //div", "title=text //h1", "_x=delete css:a.p"]
    item = extracted(ARTICLE, *rules[::step])
    assert item["title"] == "A & B"
    assert item["text"] == '<div id="c">one two<p>x</p><p>y<br>z</p></div>'
    assert "<div" not in item["_template"]
    assert "t1" in item["_template"]


def test_a_title_leaves_its_anchors_in_the_text():
    item = extracted('<main>a<h1 id="x">T<i id="y"></i></h1>b</main>', "title=//h1", "text=//main")
    assert item["text"] == '<main>a<span id="x"></span><span id="y"></span>b</main>'


def test_what_follows_the_end_of_a_page_is_still_part_of_it():
    item = extracted("<html><body><p>a</p></body></html><p>b</p>", "text=text //p")
    assert item["text"] == "a\nb"


def test_formats():
    item = extracted(
        ARTICLE,
        "a=//p/text()",
        "description=optional //meta/@content",
        "b=optionaltext //nothing",
        "c=optionalhtml //*[re:test(@class, '^p$')]",
        "subjects=list //li",
        "text=text //meta/@content",
        "e=tal string:${item/a}!",
    )
    assert (item["a"], item["description"], item["e"]) == ("x y z", "<said>", "x y z!")
    assert (item["c"], item["subjects"]) == ('<a class="p">¶</a>', ["t1", "t2"])
    assert item["text"] == "&lt;said&gt;"
    assert "b" not in item


def test_the_first_group_that_matches_whole_wins_and_other_pages_stay_whole():
    groups = ["10-title=text //p", "2-title=text //li", "1-title=text //h1", "1-text=html //nope"]
    item = extracted(ARTICLE, *groups, "--template2:title=text //h1")
    assert (item["title"], item["_matched"]) == ("t1 t2", "template1 (2)")
    assert extracted(ARTICLE, "text=//nope", "--template2:text=//ul")["_matched"] == "template2"
    assert extracted(ARTICLE, "text=//nope") == crawled("a", ARTICLE)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (["About%20Us.HTML", "_img/A.PNG"], ["about-us", "img-1/a.png"]),
        (["A.html", "a.php", "a-1.html", "a"], ["a-2", "a-3", "a-1", "a"]),
        (["edit.html", "layout/x", "aq_x", "x__"], ["edit-1", "layout-1/x", "aq-x", "x"]),
        (["p.php?id=7&x=a/b", "?p=3", "dir/", ""], ["p-id-7-x-a-b", "p-3", "dir/", ""]),
        ([quote("Größe/Привет"), "%2E%2E%2F", "%25"], ["grosse/privet", "item", "item-1"]),
    ],
)
def test_urltidy_names(old, new):
    items = [crawled(p, "", "image/png" if "PNG" in p else "text/html") for p in old]
    assert [item["_path"] for item in through("urltidy", items)] == new


def test_urltidy_can_name_pages_by_title_and_gives_files_an_extension():
    items = [
        crawled("n/7") | {"title": "It's Here!"},
        crawled("get.php?f=1", b"", "application/pdf"),
    ]
    done = through("urltidy", items, "--urltidy:use_title=python:True")
    assert [item["_path"] for item in done] == ["n/its-here", "get-f-1.pdf"]


@given(st.text())
def test_a_tidy_name_is_a_plain_id(name):
    assert re.fullmatch(r"(?!aq_)[a-z0-9]([a-z0-9_.-]{0,100}[a-z0-9])?", tidy(name))


NAMES = st.sampled_from(["a", "A", "a.html", "a-1", "index", "index.html", "_b", "a%20b", "a:b"])
PATHS = st.builds(
    lambda names, end: "/".join(names) + (end if names else ""),
    st.lists(NAMES, max_size=3),
    st.sampled_from(["", "", "/", "?q=1", ".png"]),
)


@given(PATHS, PATHS)
def test_a_relative_link_leads_to_its_target(source, target):
    assert urljoin(f"http://h/{source}", relative(source, target)) == f"http://h/{target}"


@settings(max_examples=60)
@given(st.lists(PATHS, min_size=1, max_size=8, unique=True))
def test_any_site_becomes_a_tree_whose_links_lead_where_they_did(paths):
    text = links(*(f"/{path}#f" for path in paths))
    items = [
        crawled(p, b"x", "image/png") if p.endswith(".png") else crawled(p) | {"text": text}
        for p in paths
    ]
    done = through("typeguess urltidy addfolders", items)
    folders = set()
    for item in done:
        assert not item["_path"] or item["_path"].rpartition("/")[0] in folders
        if item["_type"] == "Folder":
            folders.add(item["_path"])
    assert len({item["_path"] for item in done}) == len(done)
    moves = {item["_orig_path"]: item["_path"] for item in done if "_orig_path" in item}
    for item in done:
        if "text" in item:
            found = [urljoin(f"http://h/{item['_path']}", href) for href in hrefs(item["text"])]
            assert found == [f"http://h/{moves[path]}#f" for path in paths]


PIECES = """<h1> </h1> <main> </main> </body> </html> <!-- --> <table> <frameset> <head> <p> &#1;
x &#x1F; \uffff <a|href= <img|src= <img|srcset= <base|href= <p|style=url( <i|id= " > # a.html
//[ %ff ? <script> <meta|charset=x> <?x?> http://a:b@ é ,"""
SOUP = st.lists(st.sampled_from([it.replace("|", " ") for it in PIECES.split()] + ["\x0b", " "]))


@settings(max_examples=150)
@given(SOUP.map("".join), SOUP.map("".join))
def test_no_markup_stops_a_migration(tmp_path_factory, head, main):
    out = tmp_path_factory.mktemp("out")
    items = [crawled("a.html", f"{head}<main>{main}<h1>T</h1>{main}"), crawled("b.html", head)]
    options = [f"--localupload:output={out}", f"--markdown:output={out}"]
    options += [*RULES, "--titleguess:condition=true"]
    through("template1 titleguess urltidy addfolders localupload markdown", items, *options)
    assert {file.name for file in out.glob("[ab].*")} == {"a.html", "a.md", "b.html", "b.md"}


def test_relinking_covers_base_srcset_styles_and_every_html_field():
    main = """<img srcset="A.png 1x, A.png 2x"><p style="background: url('A.png')">
        <a href="#x">x</a>"""
    home = '<base href="/Pics/">' + page("Home", main, nav=links("A.png"))
    site = write_files({"index.html": home, "Pics/A.png": PNG})
    item = migrate(site, *RULES, "--template1:side=html //nav").items["index"]
    assert item["text"].count("pics/a.png") == 3
    assert hrefs(item["text"]) == ["#x"]
    assert hrefs(item["side"]) == ["pics/a.png"]


def test_a_page_with_children_becomes_a_folder_and_image_folders_are_hidden():
    files = {"index.html": page("Home", links("team.html")), "My Pics/a.png": PNG}
    files["team.html"] = page("The Team", links("team/ann.html", "My Pics/a.png"))
    done = migrate(write_files(files | {"team/ann.html": page("Ann")}), *RULES)
    assert list(done.items) == [
        "", "index", "team", "team/index", "team/ann", "my-pics", "my-pics/a.png",
    ]  # fmt: skip
    team, pictures = done.items["team"], done.items["my-pics"]
    assert (team["title"], team["_defaultpage"], team.get(HIDDEN)) == ("The Team", "index", None)
    assert (pictures["title"], pictures[HIDDEN]) == ("My Pics", True)
    assert hrefs(done.items["team/index"]["text"]) == ["ann", "../my-pics/a.png"]


def test_numbered_folders_come_in_order():
    paths = ["2021/10/a", "news/a", "2019/b", "2021/9/c", "2020/d"]
    done = through("urltidy addfolders", [crawled(path) for path in paths])
    folders = [item["_path"] for item in done if item.get("_is_folder")]
    assert folders == ["", "2019", "news", "2020", "2021", "2021/9", "2021/10"]


def test_sitemapper_follows_nested_lists_or_breadcrumbs():
    menu = """<ul><li><a href="/">Home</a><li><a href="1.html">Our Work</a>
        <ul><li><a href="2.html">Roads</a></ul>
        <li>More<ul><li><a href="3.html">Jobs</a></ul></ul>"""
    files = {"index.html": page("Home", links("2.html"), nav=menu), "3.html": page("Three")}
    files["1.html"] = page("One")
    files["2.html"] = page("Two") + '<p id="c"><a href="/">Home</a> <a href="3.html">Up</a></p>'
    site = write_files(files)
    done = migrate(site, *RULES, "--template1:_map=optional //nav/ul", "--sitemapper:field=_map")
    assert list(done.moves.values()) == ["index", "our-work/index", "our-work/roads", "more/jobs"]
    assert hrefs(done.items["index"]["text"]) == ["our-work/roads"]
    crumbs = "--template1:_c=optional //*[@id='c']", "--sitemapper:breadcrumb_field=_c"
    done = migrate(site, *RULES, *crumbs)
    assert done.moves == {"": "index", "1.html": "1", "3.html": "up/index", "2.html": "up/two"}


def test_indexguess_moves_a_list_of_links_into_their_folder():
    files = {"index.html": page("Home", links("list.html", "wide.html", "one.html"))}
    files["wide.html"] = page(
        "Wide", links("d/e/a.html", "d/e/b.html", "/", "list.html", "one.html")
    )
    files["list.html"] = page("List", links("d/e/a.html", "d/e/b.html", "/"))
    files["one.html"] = page("One", links("d/e/a.html"))
    site = write_files(files | {"d/e/a.html": page("A"), "d/e/b.html": page("B")})
    done = migrate(site, *RULES, "--indexguess:condition=python:True")
    assert [done.moves[f"{name}.html"] for name in ("list", "wide", "one")] == [
        "d/e/list",
        "wide",
        "one",
    ]
    assert done.items["d/e"]["_defaultpage"] == "list"
    assert hrefs(done.items["d/e/list"]["text"]) == ["a", "b", "../../index"]


def test_titleguess_takes_the_commonest_text_that_is_used_for_nothing_else():
    texts = [("a", "Next")] * 3 + [("a", "PDF")] * 3 + [("a", "Annual report")] * 2
    texts += [("a", "Rare"), ("b", "PDF")]
    main = "".join(f'<a href="{name}.pdf">{text}</a>' for name, text in texts)
    files = {"index.html": page("Home", main + '<img src="c.png" alt="A cat">'), "c.png": PNG}
    site = write_files(files | {"a.pdf": b"%PDF", "b.pdf": b"%PDF2"})
    done = migrate(site, *RULES, "--titleguess:condition=python:True")
    titles = [item["title"] for item in done.items.values()]
    assert titles == ["Home", "Home", "Annual report", "b", "A cat"]


def test_attachmentguess_gathers_what_one_page_links_to():
    files = {"index.html": page("Home", links("talk.html", "f/both.pdf"))}
    files["talk.html"] = page("Talk", links("f/own.pdf", "f/both.pdf", "f/not.png"))
    site = write_files(files | {"f/own.pdf": b"1", "f/both.pdf": b"2", "f/not.png": PNG})
    done = migrate(site, *RULES, "--attachmentguess:condition=python:subitem['_type'] != 'Image'")
    assert done.items["talk"]["_defaultpage"] == "index-html"
    assert hrefs(done.items["talk/index-html"]["text"]) == [
        "own.pdf",
        "../f/both.pdf",
        "../f/not.png",
    ]


def test_hideguess_hides_by_condition_and_what_no_menu_lists():
    files = {"index.html": page("Home", links("a.html", "c.html"), nav=links("a.html", "b.html"))}
    site = write_files(files | {f"{name}.html": page(name) for name in "abc"})
    done = migrate(
        site, *RULES, "--hideguess:body_only", "--hideguess:condition=python:item['title']=='b'"
    )
    assert [path for path, item in done.items.items() if item.get(HIDDEN)] == ["b", "c"]


def test_drop_changetype_and_switching_steps_off():
    site = write_files({"index.html": page("Home", links("a.txt")), "a.txt": "words"})
    assert "a.txt" not in migrate(site, *RULES).items
    value = "--changetype:value=python:{'Document': 'News Item'}.get(item['_type'], item['_type'])"
    done = migrate(site, *RULES, value, "--drop:condition=python:False")
    assert [item["_type"] for item in done.items.values()] == ["Folder", "News Item", "File"]


CMS = {
    "wordpress": (
        "2024/05/hello/",
        """<body class="post-template-default single single-post"><main><article>
        <h1 class="entry-title">Hello</h1><img class="wp-post-image" alt="Featured">
        <ul><li><img class="wp-post-image" alt="JUNK"></li></ul>
        <time class="entry-date published" datetime="2024-05-01T10:00:00+00:00">May</time>
        <div class="entry-content"><p>The words.</p><div class="sharedaddy">JUNK</div></div>
        <a href="/tag/x/" rel="tag">Tea</a></article><div id="comments">JUNK</div></main>""",
        "category/news/",
        "2024/05/hello",
        {"subjects": ["Tea"], "effective": "2024-05-01T10:00:00+00:00"},
    ),
    "drupal": (
        "node/12",
        """<main><h1 class="title page-title"><span>Hello</span></h1>
        <article class="node node--type-article node--view-mode-full">
        <div class="field field--name-body field__item"><p>The words.</p></div>
        <div class="field field--name-field-tags"><a href="/taxonomy/term/1">Tea</a></div></article>
        </main><footer><div class="field field--name-body">JUNK</div></footer>""",
        "taxonomy/term/1",
        "node/hello",
        {"subjects": ["Tea"]},
    ),
    "dokuwiki": (
        "doku.php?id=wiki:hello",
        """<div class="site dokuwiki mode_show"><h1 class="logo">JUNK</h1><div class="page group">
        <div id="dw__toc"><h3>JUNK</h3></div><h1>Hello</h1><p>The words.</p></div></div>""",
        "doku.php?id=nothing",
        "wiki/hello",
        {},
    ),
    "joomla": (
        "index.php/news/hello",
        """<div class="com-content-article item-page"><div class="page-header"><h1>Hello</h1></div>
        <dl><dd class="published"><time datetime="2024-05-01T10:00:00+00:00">May</time></dd></dl>
        <div class="com-content-article__body"><p>The words.</p></div><nav>JUNK</nav></div>""",
        "index.php/news?start=5",
        "news/hello",
        {"effective": "2024-05-01T10:00:00+00:00"},
    ),
}


@pytest.mark.parametrize("name", CMS)
def test_the_sample_pipelines_read_their_systems_markup(site, name):
    path, html, listing, new_path, fields = CMS[name]
    site.pages |= {"/": page("Home", links(f"/{listing}")), f"/{path}": Reply(html)}
    site.pages[f"/{listing}"] = page("Listing", links(f"/{path}"))
    site.pages[f"/{listing}"] += '<div class="site dokuwiki notFound">' * (name == "dokuwiki")
    done = migrate(f"--crawler:url={site.url}", pipeline=SAMPLES / f"{name}.cfg")
    assert done.moves == {"": "index", path: new_path}
    item = done.items[new_path]
    assert item.items() >= (fields | {"title": "Hello"}).items()
    assert "<p>The words.</p>" in item["text"]
    assert "JUNK" not in item["text"]
    assert ("Featured" in item["text"]) == ("Featured" in html)
    assert Path("var/migration-report.html").exists()
