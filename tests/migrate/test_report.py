from pathlib import Path

import lxml.html
import pytest
from playwright.sync_api import sync_playwright
from support.migrating import RULES, migrate, page, write_files
from support.services import QUIET_CHROMIUM, program
from support.site import links

REPORT = "var/migration-report.html"


def rows(title):
    found = lxml.html.parse(REPORT).xpath(
        f"//body/details[starts-with(summary, '{title}')]//tr[td]"
    )
    return [[cell.text_content().strip() for cell in row] for row in found]


@pytest.fixture
def shop():
    names = [f"dir/p{n}.html" for n in range(30)]
    files = {name: page(name, links("/gone.html") * 2) for name in names}
    files["dir/p0.html"] = page("&lt;script&gt;x&lt;/script&gt;", nav=links("/lost.html"))
    files |= {
        "index.html": page("Home", links(*names, "raw.html")),
        "raw.html": "<title>Raw</title>",
    }
    return write_files(files), *RULES, "--templateauto:condition=false"


def test_it_names_the_site_templates_unmatched_pages_and_every_source_of_a_broken_link(shop):
    migrate(*shop, "--localupload:output=html")
    report = lxml.html.parse(REPORT)
    assert report.xpath("//h1/a/@href") == [Path("site").resolve().as_uri() + "/"]
    assert report.xpath("string(//summary)") == "Problems (0)"
    assert rows("Unmatched") == [["/raw.html", "Raw"]]
    (target, why, count, sources), in_menu = rows("Broken")
    assert in_menu == ["/lost.html", "HTTP 404", "1", "/dir/p0.html"]
    assert (target, why, count) == ("/gone.html", "HTTP 404", "58")
    assert (sources[:8], sources.count("/dir/")) == ("29 pages", 29)
    row = ["p0", "<script>x</script>", "Document", "template1", "", "/dir/p0.html"]
    assert row in rows("New tree")
    assert report.xpath("//a[.='p0']/@href") == [Path("html/dir/p0.html").resolve().as_uri()]
    assert len(report.xpath("//script")) == 1


def test_it_says_which_learned_rule_read_a_page_and_what_that_dropped():
    text = "<p>Story %d tells how the harbour was built, and who paid for all of the stone.</p>"
    menu = "".join(f'<p><a href="{n}.html">Read all about harbour {n}</a></p>' for n in range(8))
    files = {f"{n}.html": page(f"Story {n}", text % n * 3, menu) for n in range(8)}
    files = {name: html.replace("<nav>", "<body><nav>") for name, html in files.items()}
    files["3.html"] += "<footer>Thanks to the ferry</footer>"
    migrate(write_files(files) + "/0.html", dry_run=True)
    ((name, pages, rule),) = rows("Templates")
    assert (name, pages) == ("learned rule 1", "8")
    assert rule.startswith("1-text = html //main")
    (row,) = (row for row in rows("New tree") if row[0] == "3")
    assert row[3:5] == ["learned rule 1", "4 wordsThanks to the ferry"]


@pytest.mark.slow
def test_the_filter_works_and_the_page_fits_a_phone(shop):
    migrate(*shop)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=program("chromium"), args=QUIET_CHROMIUM
        )
        tab = browser.new_page(viewport={"width": 360, "height": 700})
        tab.goto(Path(REPORT).resolve().as_uri())
        assert tab.evaluate("document.documentElement.scrollWidth") <= 360
        tab.fill("input", "P17 document")
        assert tab.locator("tbody > tr:visible").count() == 1
        assert tab.inner_text("output") == "1 found"
        browser.close()
