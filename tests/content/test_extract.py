import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetchman2.content import extract, to_markdown
from fetchman2.errors import UsageError

ROOT = Path(__file__).parents[2]
MENU = "".join(f'<li><a href="/{n}">Section {n}</a></li>' for n in range(12))
TEASER = """<div class="teaser"><h3><a href="/{0}">Another story about harbour number {0}</a></h3>
<p>A short taste of a quite different story, which you may want to read next...</p></div>"""
ARTICLE = f"""<!doctype html><html lang="en_gb"><head><title>How tides work | Sea News</title>
<meta property="article:published_time" content="2024-05-01T23:30:00-08:00">
<script>var tracking = "secret";</script></head><body>
<div class="menu"><img src="logo.png"><ul>{MENU}</ul></div>
<div class="cookie-banner"><p>We use cookies to improve your experience. By staying on this site
you accept our privacy policy and our terms of use.</p><button>Accept</button></div>
<div class="post"><h1>How tides work</h1><div class="entry">
<p>Tides are the slow rise and fall of the sea. The <a href="moon">moon</a> pulls on the water that
faces it more than on the water behind, and so the ocean is drawn out into two bulges.</p>
<p><img src="bulges.png" alt="Two bulges"></p>
<p>As the planet turns, each coast passes through both bulges, which is why most harbours see two
high tides a day. The sun adds a smaller pull of its own, at times with the moon.</p>
<h2>Kinds of tide</h2><ul><li>Spring tides</li><li>Neap tides</li></ul>
<table><tr><th>Harbour</th><th>Range</th></tr><tr><td>Northgate</td><td>4 m</td></tr></table>
<pre>range = high - low
    print(range)</pre>
<p>Sailors read the tides from tables that are worked out years ahead, since the motions of the moon
and the sun are known so well. Only the weather can still surprise them.</p></div></div>
<div class="related">{"".join(map(TEASER.format, range(3)))}</div>
<footer><p>Copyright Sea News. All rights reserved.</p></footer></body></html>"""


def test_an_article_comes_without_its_surroundings():
    page = extract(ARTICLE)

    assert (page.title, page.language, page.date) == ("How tides work", "en-GB", "2024-05-01")
    assert "The moon pulls on the water that faces it" in page.text
    assert "Kinds of tide\n\nSpring tides\nNeap tides\nHarbour\tRange\nNorthgate\t4 m" in page.text
    for output in (page.text, page.markdown, page.html):
        assert "still surprise them." in output
        for noise in ("Section", "cookies", "Another story", "Copyright", "secret", "logo"):
            assert noise not in output
    assert len(page.keywords) == 10
    assert page.keywords[0] == "tides"
    assert not {"the", "and", "tide"} & set(page.keywords)


def test_markdown_keeps_the_structure_of_the_content():
    page = extract(ARTICLE, "https://sea.example/news/tides")

    for part in [
        "[moon](https://sea.example/news/moon)",
        "![Two bulges](https://sea.example/news/bulges.png)",
        "## Kinds of tide\n\n- Spring tides\n- Neap tides",
        "| Harbour | Range |\n| --- | --- |\n| Northgate | 4 m |",
        "```\nrange = high - low\n    print(range)\n```",
    ]:
        assert part in page.markdown
    assert 'href="https://sea.example/news/moon"' in page.html
    assert page.date == "2024-05-01"


@pytest.mark.parametrize(
    "broken",
    [
        ARTICLE.replace('<div class="menu">', "<nav><div>"),
        ARTICLE.replace('<div class="post">', '</body></html><div class="post">'),
        ARTICLE.replace("Sailors", "\0Sai\0lors\x01"),
        ARTICLE.replace("<body>", "<body>" + "<font>" * 5000),
        "\ufeff" + ARTICLE.replace("\n", "\r\n").replace("<p>", "<P>"),
        '<?xml version="1.0" encoding="gbk"?>' + ARTICLE,
    ],
    ids=["open nav", "early end", "controls", "deep", "saved on Windows", "declaration"],
)
def test_broken_markup_loses_no_content(broken):
    page = extract(broken)

    assert "Sailors read the tides" in page.text
    assert "Sailors read the tides" in page.markdown


@pytest.mark.parametrize("html", ["", " \n", "\0", "<!-- a -->", "<script>a()</script>", "<p></p>"])
def test_a_page_without_text_gives_empty_results(html):
    page = extract(html)

    assert (page.text, page.markdown, page.keywords, page.word_count) == ("", "", [], 0)
    assert (page.title, page.language, page.date) == (None, None, None)


def test_a_long_url_is_not_repeated_without_end():
    url = "x" * 10_000

    assert len(to_markdown(f'<a href="{url}">' + "<div>a</div>" * 1000)) < 20_000
    assert len(to_markdown(f'<base href="{url}/">' + "<a href=a>a</a>" * 1000, "http://a")) < 20_000


def test_bytes_are_refused():
    with pytest.raises(UsageError, match=r"response\.text"):
        extract(b"<p>a</p>")


@pytest.mark.parametrize("tag", ["div", "blockquote", "ul><li", "b", "code", "table><tr><td"])
def test_any_depth_is_read_to_the_end_and_does_not_swell(tag):
    html = f"<{tag}>word " * 3000

    assert to_markdown(html).count("word") == 3000
    assert len(to_markdown(html)) < 3000 * 200
    assert "word" in extract(html).markdown


@pytest.mark.slow
def test_a_huge_text_node_is_kept_whole():
    assert extract("<p>" + "tide moon " * 2_200_000).word_count == 4_400_000


FRAGMENTS = [
    *(f"<{t}>" for t in ["p", "div", "a href=//[", "pre", "td", "li", "nav", "h1", "svg", "x:y"]),
    *[
        "</p>",
        "</div>",
        "</a>",
        "</html>",
        "<br>",
        "<img src=&#1;>",
        "<title>",
        "<table>",
        "<code>",
        "<b hidden>",
        "<div hidden>",
        "<math>",
    ],
    *["word ", "中文", "かな", "&#1;", "\ud800", "\xa0", "¶", "A sentence of some length. " * 5],
]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25).map("".join))
def test_text_markdown_and_html_agree_on_any_soup(html):
    page = extract(html, "https://x.example/")

    assert page.text.count("word") == page.markdown.count("word") == page.html.count("word")
    assert page.word_count >= len(page.keywords)


@pytest.mark.parametrize(
    ("html", "title"),
    [
        ("<title>Tides - Sea News</title>", "Tides"),
        ("<title>Tides - Sea News</title><h1>Sea News</h1>", "Tides"),
        ("<title>Tides - The Big Sea Book</title><h1>The Big Sea Book</h1>", "Tides"),
        ("<title>Buy tide clocks here</title><h1>Tide clocks</h1>", "Tide clocks"),
        ("<title>潮汐的成因_海洋网</title>", "潮汐的成因"),
        ('<meta property="og:site_name" content="Sea"><title>Sea | On tides</title>', "On tides"),
        (
            "<title>Diary | Tides at noon</title><div>Diary | Tides at noon</div>",
            "Diary | Tides at noon",
        ),
        ("<title>Sea | Tides at noon</title><h2>Tides at noon</h2>", "Tides at noon"),
        ("<title>Sea: Tides</title><h1><a href=/>Sea</a></h1>", "Sea: Tides"),
        ("<title>SELECT</title><h1>1. The big picture</h1>", "SELECT"),
        ("<h1>Tides<a href='#t'>¶</a></h1>", "Tides"),
        ("<svg><title>Icon</title></svg>", None),
    ],
)
def test_titles(html, title):
    assert extract(html).title == title


@pytest.mark.parametrize(
    ("html", "date"),
    [
        (
            '<script type="application/ld+json">{"datePublished": "2023-2-3",}</script>',
            "2023-02-03",
        ),
        ('<meta name="DC.date" content="Tue, 07 Mar 2023 10:00:00 GMT">', "2023-03-07"),
        ("<time>2023年4月5日</time>", "2023-04-05"),
        ('<time datetime="2020-01-01"></time><time datetime="2021-01-01"></time>', None),
        ('<meta name="date" content="2023-02-30">', None),
        ('<meta name="date" content="01/02/2023">', None),
    ],
)
def test_only_a_date_that_is_clearly_stated_is_given(html, date):
    assert extract(html).date == date


@pytest.mark.parametrize(
    ("text", "count", "keyword"),
    [
        ("It's 3 o'clock — high-water at the harbour, the harbour's best.", 10, "harbour"),
        ("我们研究潮汐，潮汐影响港口。", 6, "潮汐"),
        ("東京のホテルは駅に近い。ホテルを予約", 10, "ホテル"),
        ("Die Gezeiten und die Küste, und die Gezeiten", 8, "gezeiten"),
        ("L'océan et la marée de l'océan", 6, "océan"),
        ("समुद्र में ज्वार और समुद्र में लहरें", 7, "समुद्र"),
    ],
)
def test_words_are_counted_and_ranked_in_any_script(text, count, keyword):
    page = extract(f"<p>{text}</p>")

    assert (page.word_count, page.keywords[0]) == (count, keyword)


def test_numpy_and_the_segmenter_wait_until_they_are_needed():
    program = """import sys, fetchman2.content as c
page = c.extract("<title>A</title><p>b"); page.title, c.to_markdown("<p>a")
assert "numpy" not in sys.modules; page.keywords; assert "rjieba" not in sys.modules"""

    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.slow
def test_training_makes_weights_that_hold_on_other_sites(tmp_path):
    wanted = "Tides are the slow rise and fall of the sea, and come twice on day number {}."
    with gzip.open("pages.gz", "wt") as file:
        for n in range(60):
            text, noise = wanted.format(n), wanted.format(n).replace("e", "a")
            parts = [f'<p class="wheat">{text}</p>', f'<p class="chaff">{noise}</p>' * 99]
            html = "".join(parts if n % 2 else parts[::-1])
            row = {"id": str(n), "url": f"https://site{n}.com/", "html": html, "text": text}
            print(json.dumps(row), file=file)
    command = [ROOT / "training/train.py", "pages.gz", "--predictions", "p", "--weights", "w"]

    subprocess.run([sys.executable, *command], check=True)

    rows = list(map(json.loads, Path("p").read_text().splitlines()))
    assert {row["id"]: row["text"] for row in rows} == {str(n): wanted.format(n) for n in range(60)}
    ours, shipped = (
        json.loads(Path(p).read_text()) for p in ["w", ROOT / "fetchman2/content/weights.json"]
    )
    assert ours["names"]["wheat"] > 0 > ours["names"]["chaff"]
    assert all(len(ours[n]["mean"]) == len(shipped[n]["mean"]) for n in ("blocks", "regions"))
