"""Reading a site with no rules, and saying so when pages were read wrongly."""

import re
from pathlib import Path

import pytest
from support.migrating import migrate, write_files, write_pipeline
from support.site import links

from fetchman2.migrate.titles import Candidates, choose_titles

MENU = '<div id="top"><h1>Sea News</h1><h2>Site tools</h2>%s</div>'


def prose(n):
    return (
        f"<p>Story {n} tells how the harbour was built, who paid for the stone, and why the "
        f"ferry of year {n} still leaves from the old quay when the tide is out.</p>"
    )


def site_of(pages):
    menu = MENU % links(*pages)
    return write_files({name: html.replace("MENU", menu) for name, html in pages.items()})


def stories(count, title="Story {n} - Sea News", body="<h2>Overview</h2>{prose}"):
    names = ["index.html", *(f"s{n}.html" for n in range(1, count))]
    html = f'<title>{title}</title>MENU<div id="text">{body}</div>'
    return {name: html.format(n=n, prose=prose(n)) for n, name in enumerate(names)}


def test_templateauto_prints_rules_that_work_as_a_template(demo_url):
    done = migrate(f"--crawler:url={demo_url}")
    book = done.items["book/1"]
    assert (book["title"], book["_matched"]) == ("A Short History of Bridges", "templateauto")
    assert "This book explains" in book["text"]
    assert "made-up shop" not in book["text"]
    (rules,) = (it.partition("\n")[2] for it in done.messages if it.startswith("templateauto"))
    again = migrate(f"--crawler:url={demo_url}", pipeline=write_pipeline(rules)).items["book/1"]
    assert again["_matched"].startswith("template1")
    assert again["title"] == book["title"]
    assert "This book explains" in again["text"]
    assert "made-up shop" not in again["text"]


@pytest.mark.parametrize(
    ("title", "body"),
    [
        ("Story {n} - Sea News", "<h2>Overview</h2>{prose}"),
        ("Sea News: Story {n}", "<h2>Overview</h2><h2>Story {n}</h2>{prose}"),
        ("Story {n} (Sea News: a paper)", "<h2>Overview</h2>{prose}"),
        ("Sea News", "<h2>Story {n}</h2><h3>Overview</h3>{prose}"),
        ("", "<h2>Overview</h2><h2>Story {n}</h2>{prose}"),
        ("s{n} [Sea News]", "<h3>Overview</h3><h1>Story {n}</h1>{prose}"),
    ],
)
def test_each_page_gets_its_own_title_and_keeps_its_other_headings(title, body):
    done = migrate(site_of(stories(8, title, body)))
    assert not done.problems
    for n in range(1, 8):
        item = done.items[f"s{n}"]
        assert item["title"] == f"Story {n}"
        assert re.findall(r"<h\d>(.*?)<", item["text"]) == ["Overview"]
        assert prose(n) in item["text"]


def test_a_heading_that_is_not_the_pages_name_does_not_replace_it():
    pages = [Candidates(f"{n}", f"Book {n}: a life | Shop", [f"Part {n}"]) for n in range(4)]
    pages.append(Candidates("x", "Tea - Drinks | Shop", ["Basket", "Tea"]))
    assert choose_titles(pages) == [*(f"Book {n}: a life" for n in range(4)), "Tea"]


def test_a_commands_page_is_not_named_after_its_first_section():
    pages = [Candidates(f"{n}", f"Book {n}", []) for n in range(4)]
    assert choose_titles([*pages, Candidates("grep.html", "grep", ["Name"])])[-1] == "grep"


def test_a_rule_that_reads_the_frame_for_the_text_is_a_problem():
    rules = "--template1:title=text //title", "--template1:text=html //footer"
    done = migrate(site_of(stories(4, body="{prose}{prose}<footer>By us</footer>")), *rules)
    assert ["other pages have too" in problem for problem in done.problems] == [True] * 3


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_a_small_site_keeps_its_text_even_if_the_pages_share_it(count):
    done = migrate(site_of(stories(count, body="<div><h1>Story {n}</h1></div>" + prose(0))))
    for item in done.items.values():
        assert item["_type"] == "Folder" or prose(0) in item["text"]


def test_a_page_that_the_learned_rule_would_empty_is_read_by_itself():
    odd = f'<title>Odd</title>MENU<div id="text"></div><div>{prose(98)}{prose(99)}</div>'
    done = migrate(site_of(stories(30) | {"odd.html": odd}))
    assert prose(99) in done.items["odd"]["text"]
    assert "Site tools" not in done.items["odd"]["text"]
    assert not done.problems


def test_a_home_page_with_a_layout_of_its_own_keeps_its_table_of_contents():
    pages = stories(12, body="{prose}" + "".join(f"<h6>Chapter {n} of it</h6>" for n in range(12)))
    entries = "".join(f'<dt><a href="s{n}.html">Chapter {n} of it</a></dt>' for n in range(1, 12))
    notice = "".join(map(prose, range(90, 94)))
    pages["index.html"] = (
        f'<title>Contents</title><div class="set"><div class="notice">{notice}</div>'
        f'<div class="toc"><dl>{entries}</dl></div></div>'
    )
    text = migrate(site_of(pages)).items["index"]["text"]
    assert prose(90) in text
    assert text.count("Chapter") == 11


def test_repeated_titles_and_emptied_pages_are_problems():
    site = site_of(stories(4, "Sea News", "{prose}"))
    (problem,) = migrate(site).problems
    assert "4 pages have the title 'Sea News', such as /index.html, /s1.html" in problem
    rules = "--template1:title=text //p", "--template1:text=html //h2"
    assert len(migrate(site, *rules).problems) == 4
    assert not migrate(site, *rules, "--audit:condition=python:False").problems


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize(("manual", "pages"), [("sqlite3", 700), ("git-doc", 200)])
def test_real_manuals_keep_the_titles_that_their_pages_give_themselves(manual, pages):
    folder = Path("/usr/share/doc", manual)
    done = migrate(f"--crawler:url=file:{folder}")
    assert not done.problems
    read = [item for item in done.items.values() if "text" in item]
    wrong = [item["_path"] for item in read if item["title"] not in item["_title"]]
    assert len(read) > pages
    assert len(wrong) < len(read) * 0.02
