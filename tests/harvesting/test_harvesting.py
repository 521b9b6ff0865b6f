import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from support.crawling import crawl, fetchman2, read_jsonl
from support.databases import MariaDbServer, query
from support.services import wait_until
from support.site import Reply, redirect
from support.sitemaps import article, index, publish, typed, urlset

from fetchman2 import FetchmanError, SitemapProcessor, UsageError, harvest

SAMPLE = Path(__file__).parents[2] / "samples" / "harvest_site.py"


def harvested(sitemaps, **options):
    return sorted(row["url"] for row in harvest(sitemaps, retry_delay=0.01, **options))


def counts(result, source):
    return [result[f"harvest/{name}/{source}"] for name in ("found", "stored", "skipped", "failed")]


def test_each_html_page_becomes_a_row_and_nothing_is_left_behind(site, tmp_path):
    site.pages["/wall"] = article("Hadrian")
    site.pages["/plan.png"] = typed(b"\x89PNG", "image/png")
    site.pages["/sitemap.xml"] = urlset(site.url + "wall", site.url + "plan.png")
    [row] = harvest(site.url + "sitemap.xml", user_agent="corpus/1", markdown=True)
    assert list(row) == [
        "url", "title", "keywords", "content", "word_count", "language", "date", "author",
        "fetched_at", "content_hash", "gone", "markdown",
    ]  # fmt: skip
    assert (row["title"], row["language"], row["date"]) == ("Hadrian", "en", "2024-05-01")
    assert "rise before dawn" in row["content"] and "Shop" not in row["content"]
    assert "rise before dawn" in row["markdown"]
    assert len(row["keywords"]) == 10 and row["word_count"] >= 112
    assert {hit.headers["User-Agent"] for hit in site.hits} == {"corpus/1"}
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("way", ["robots", "relative robots", "usual name", "feed"])
def test_a_bare_address_leads_to_its_sitemaps(site, way):
    pages = publish(site, "/a", "/b")
    site.default = "<html><body>Nothing here, but with status 200"
    site.pages["/robots.txt"] = site.pages["/shop"] = Reply("", 404)
    if "robots" in way:
        site.pages["/robots.txt"] = f"sitemap: {'' if 'relative' in way else site.origin}/m"
    if way == "feed":
        site.pages["/"] = '<html><link rel="alternate" type="application/rss+xml" href="/m">'
    site.pages["/sitemap_index.xml" if way == "usual name" else "/m"] = urlset(*pages)
    assert harvested(site.origin) == harvested(site.url + "robots.txt") == pages


def test_the_address_of_a_section_keeps_to_that_section(site):
    inside = publish(site, "/docs/", "/docs/a")
    site.pages["/docs"] = redirect("/docs/")
    site.pages["/sitemap.xml"] = urlset(*inside, *publish(site, "/docs-old/a", "/blog"))
    assert harvested(site.url + "docs") == harvested(site.url + "docs/") == inside


def test_cycles_end_and_each_sitemap_is_read_once(site, both_schedulers):
    pages = publish(site, "/", "/deep")
    site.pages["/robots.txt"] = f"Sitemap: {site.url}robots.txt\nSitemap: {site.url}0"
    site.pages["/0"] = index(*(site.url + name for name in ("0", "1", "back")))
    site.pages["/back"] = redirect("/0", 301)
    site.pages |= {f"/{n}": index(f"{site.url}{n + 1}", site.url + "0") for n in range(1, 12)}
    site.pages["/12"] = urlset(*pages)
    result = crawl(SitemapProcessor(site.url))
    assert sorted(row["url"] for row in result.collected) == pages
    assert len(site.paths) == len(set(site.paths)) + result["probes"] and result.exit_code == 0


def test_an_endless_index_is_given_up_loudly(site):
    site.default = lambda hit: index(f"{site.origin}{hit.path}x")
    result = crawl(SitemapProcessor(site.url + "s"), obey_robots=False)
    assert result.exit_code == 1 and "nested over 50 deep" in result.problems[0]


def test_a_sitemap_that_redirects_to_a_page_does_not_use_that_page_up(site):
    site.pages["/index.xml"] = index(site.url + "old.xml", site.url + "new.xml")
    site.pages["/old.xml"] = redirect("/")
    site.pages["/new.xml"] = Reply(urlset(*publish(site, "/")), delay=0.2)
    result = crawl(SitemapProcessor(site.url + "index.xml"))
    assert [row["url"] for row in result.collected] == [site.url]
    assert result["failed/no_sitemap"] == 1 and result.exit_code == 1


@pytest.mark.parametrize("layers", [0, 1])
def test_gzip_is_told_by_the_bytes_after_http_decoding(site, layers):
    body = urlset(*publish(site, "/a")).encode()
    body = gzip.compress(gzip.compress(body) + b"<!-- x -->" if layers else body)
    site.pages["/s.xml.gz"] = Reply(body, headers={"Content-Encoding": "gzip"})
    assert harvested(site.url + "s.xml.gz") == [site.url + "a"]


def test_a_cut_sitemap_fails_but_its_whole_entries_are_harvested(site):
    source = site.url + "s.xml"
    site.pages["/s.xml"] = urlset(*publish(site, "/a", "/bcd"))[:-24]
    result = crawl(SitemapProcessor(source))
    assert counts(result, source) == [1, 1, 0, 0] and result.exit_code == 1
    assert len(site.hits_of("/s.xml")) == 4


def test_a_site_with_neither_a_sitemap_nor_a_home_page_is_an_error(site):
    with pytest.raises(FetchmanError, match="http_404"):
        harvest(site.url)


def test_a_sitemap_leads_to_no_other_site_unless_it_is_allowed(site, make_site):
    other = make_site("127.0.0.2")
    other.pages["/s.xml"] = urlset(*publish(other, "/listed"))
    site.pages["/away"] = redirect(publish(other, "/target")[0])
    site.pages["/index.xml"] = index(site.url + "s.xml", other.url + "s.xml")
    site.pages["/s.xml"] = urlset(
        *publish(site, "/a", "/b"), site.url + "away", other.url + "listed"
    )
    result = crawl(SitemapProcessor(site.url + "index.xml"))
    assert len(result.collected) == 2 and not other.hits
    assert "1 on other sites; 1 sitemaps on other sites" in result.summary()
    assert len(harvested(site.url + "index.xml", allowed_domains=[other.host])) == 4


def test_robots_txt_cannot_lead_to_a_private_address(site, make_site):
    other = make_site("127.0.0.2")
    site.pages["/robots.txt"] = f"Sitemap: {other.url}s.xml"
    result = crawl(SitemapProcessor(site.url))
    assert result["failed/private_address"] == 1 and result.exit_code == 1 and not other.hits


@pytest.mark.parametrize("way", ["robots", "redirect"])
def test_scope_follows_robots_txt_and_the_inputs_own_redirect(site, make_site, way):
    other = make_site("127.0.0.2")
    pages = publish(site, "/a") + publish(other, "/b")
    other.pages["/s.xml"] = urlset(*pages)
    other.pages["/empty.xml"] = urlset()  # As an input, it only makes its address reachable.
    site.pages["/robots.txt"] = f"Sitemap: {other.url}s.xml"
    site.pages["/s.xml"] = redirect(other.url + "s.xml", 301)
    source = site.url if way == "robots" else site.url + "s.xml"
    assert harvested([source, other.url + "empty.xml"]) == pages


def test_a_password_in_the_address_opens_its_pages_and_is_not_shown(site):
    def guarded(body):
        return lambda hit: body if hit.headers["Authorization"] else Reply("", 401)

    site.pages |= {"/s.xml": guarded(urlset(site.url + "a")), "/a": guarded(article("a"))}
    source = site.url.replace("://", "://me:hunter2@") + "s.xml"
    result = crawl(SitemapProcessor(source))
    assert len(result.collected) == 1 and "hunter2" not in result.summary() + str(result)
    with pytest.raises(UsageError, match="password"):
        SitemapProcessor([source, "https://other.example/"])


def test_filters_choose_before_anything_is_fetched(site):
    new, old, undated, tag, shop = publish(site, "/b/new", "/b/old", "/b/odd", "/b/tag/x", "/shop")
    site.pages["/s"] = urlset((new, "2024-06-01"), (old, "2020-01-01"), (undated, "?"), tag, shop)
    chosen = harvested(site.url + "s", include="/b/", exclude=["/tag/"], since="2024-01-01")
    assert chosen == [new, undated] and len(site.paths) == 3


def test_a_template_decides_the_content_where_it_fits(site):
    site.pages["/fits"] = article("Fits").replace("<nav>", '<div id="note">Only this.</div><nav>')
    site.pages["/s"] = urlset(site.url + "fits", *publish(site, "/other"))
    Path("site.toml").write_text("[[template]]\ncontent = \"//div[@id='note']\"\n")
    contents = {
        row["url"]: row["content"] for row in harvest(site.url + "s", templates="site.toml")
    }
    assert contents[site.url + "fits"] == "Only this."
    assert "rise before dawn" in contents[site.url + "other"]


def test_a_limit_is_exact_even_if_pages_fail(site):
    missing = [f"{site.url}missing/{n}" for n in range(4)]
    site.pages["/s"] = urlset(*missing, *publish(site, *(f"/{n}" for n in range(30))))
    assert len(harvest(site.url + "s", limit=5)) == 5
    assert len(site.paths) == 1 + 4 + 5


def two_level_site(site, sitemaps, each):
    for n in range(sitemaps):
        site.pages[f"/{n}.xml"] = urlset(*publish(site, *(f"/{n}/{m}" for m in range(each))))
    site.pages["/sitemap.xml"] = index(*(f"{site.url}{n}.xml" for n in range(sitemaps)))
    return site.url + "sitemap.xml"


def test_a_site_limit_holds_for_each_input_and_spares_its_other_sitemaps(site, make_site):
    other = make_site()
    found = harvested([two_level_site(site, 40, 3), two_level_site(other, 1, 9)], site_limit=7)
    assert [sum(url.startswith(one.url) for url in found) for one in (site, other)] == [7, 7]
    assert sum(path.endswith(".xml") for path in site.paths) < 40


def test_lastmod_spares_unchanged_pages_in_an_incremental_run(site):
    same, edited = publish(site, "/same", "/edited")
    site.pages["/s"] = urlset((same, "2020-01-01"), (edited, "2020-01-01"))
    assert len(harvested(site.url + "s", incremental=True)) == 2
    site.pages["/s"] = urlset((same, "2020-01-01"), (edited, "2020-02-02"))
    site.pages["/edited"] = article("Edited")
    assert harvested(site.url + "s", incremental=True) == [edited]
    assert len(site.hits_of("/same")) == 1


def test_the_command_sums_up_each_input_and_lists_bad_lines(site):
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /secret"
    good = publish(site, "/a", "/b", "/secret")
    site.pages["/s.xml"] = urlset(*good, good[0], site.url + "gone", "no url")
    Path("list.txt").write_text(f"{site.url}s.xml\nour sitemaps\n\n{site.url}no.xml\nftp://x/y\n")
    done = fetchman2("harvest", "--from-file", "list.txt", "-o", "pages.jsonl", expect=1)
    assert sorted(row["url"] for row in read_jsonl("pages.jsonl")) == good[:2]
    assert f"{site.url}s.xml: 6 found, 2 stored, 3 skipped, 1 failed" in done.stderr
    assert f"No sitemap could be read for {site.url}no.xml" in done.stderr
    assert Path("skippedurls.txt").read_text().splitlines() == [
        "our sitemaps\tlist.txt, line 2: it holds a space, or more than one value",
        "ftp://x/y\tlist.txt, line 5: only http and https can be fetched",
    ]


def test_a_limit_with_no_output_shows_pages(demo_url):
    lines = fetchman2("harvest", demo_url, "--limit", 2).stdout.splitlines()
    assert [json.loads(line)["url"].startswith(f"{demo_url}book/") for line in lines] == [True] * 2


@pytest.mark.parametrize(
    "mistake", [{"since": "01/02/2024"}, {"include": "("}, {"limit": 0}, {"site_limit": "x"}]
)
def test_a_mistake_is_named_before_anything_is_fetched(site, mistake):
    with pytest.raises(UsageError, match=next(iter(mistake))):
        harvest(site.url, **mistake)
    assert not site.hits


@pytest.mark.slow
def test_the_function_is_not_shadowed_by_any_import():
    code = "import fetchman2.cli.harvest; from fetchman2 import harvest; assert callable(harvest)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_the_sample_adds_a_column(demo_url):
    fetchman2("run", SAMPLE, "-a", f"url={demo_url}", "-o", "books.jsonl")
    rows = read_jsonl("books.jsonl")
    assert len(rows) == 30 and all(row["price"].startswith("£") and row["content"] for row in rows)


@pytest.mark.slow
def test_a_site_limit_is_exact_over_several_workers(site, both_schedulers):
    source = two_level_site(site, 60, 2)
    fetchman2("harvest", source, "--site-limit", 75, "--workers", 2, "-o", "pages.jsonl")
    assert len(read_jsonl("pages.jsonl")) == 75


@pytest.mark.slow
def test_a_kill_inside_a_sitemap_loses_and_repeats_nothing(site, launch, both_schedulers):
    site.pages["/robots.txt"] = "User-agent: *\nDisallow: /x"
    pages = publish(site, *(f"/{n}" for n in range(30)))
    filler = [f"{site.url}x{n}" for n in range(20_000)]
    site.pages["/s.xml"] = urlset(*pages[:15], *filler, *pages[15:])
    command = "harvest", site.url + "s.xml", "-o", "pages.jsonl", "--stats", "stats.json"
    process = launch(*command)
    wait_until(lambda: site.hits_of("/0"))
    process.kill()
    process.wait()
    fetchman2(*command)
    assert sorted(row["url"] for row in read_jsonl("pages.jsonl")) == sorted(pages)
    stats = json.loads(Path("stats.json").read_text())
    assert counts(stats, site.url + "s.xml") == [20_030, 30, 20_000, 0]


@pytest.mark.slow
def test_mysql_gets_a_table_keyed_by_url_however_long(site, tmp_path):
    long = "/" + "x" * 5000
    pages = publish(site, long + "a", long + "b", "/Case", "/case")
    site.pages["/s.xml"] = urlset(*pages)
    with MariaDbServer(tmp_path / "mariadb") as server:
        database = server.new_database()
        fetchman2("harvest", site.url + "s.xml", "-o", database)
        site.pages["/case"] = article("長城 🧱")
        assert harvest(site.url + "s.xml", output=database)["items"] == 4
        rows = {row["url"]: row for row in query(database, "SELECT * FROM pages")}
        assert len(query(database, "SELECT url FROM pages")) == 4 and set(rows) == set(pages)
        assert rows[site.url + "case"]["title"] == "長城 🧱"
        assert len(json.loads(rows[site.url + "Case"]["keywords"])) == 10


@pytest.mark.slow
def test_big_sitemaps_on_another_host_take_turns_and_are_each_fetched_once(site, make_site):
    static, source = make_site("127.0.0.2"), site.url + "robots.txt"
    for n in range(12):
        filler = [f"{site.url}x{n}/{m}" for m in range(2500)]
        static.pages[f"/{n}.xml"] = urlset(*filler, *publish(site, f"/{n}"))
    named = "".join(f"Sitemap: {static.origin}{path}\n" for path in static.pages)
    site.pages["/robots.txt"] = named + "User-agent: *\nDisallow: /x"
    result = crawl(SitemapProcessor(source, allowed_domains=[static.host]))
    assert counts(result, source) == [30_012, 12, 30_000, 0]
    assert sorted(static.paths) == sorted(static.pages)
