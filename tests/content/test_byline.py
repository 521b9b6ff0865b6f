from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetchman2.content import extract

BODY = "<p>" + "The tide comes in twice a day, and the boats go out with it. " * 4 + "</p>"


def page(line="", head="", language="en"):
    return extract(f'<html lang="{language}">{head}<h1>Tides</h1>{line}{BODY}')


def linked(data):
    return f'<script type="application/ld+json">{data}</script>'


@pytest.mark.parametrize(
    ("head", "line", "author"),
    [
        (linked('{"author": [{"name": "Ann Lee"}, "Bo Li"]}'), "", "Ann Lee, Bo Li"),
        (linked('{"@graph": [{"author": {"@id": "a"}}, {"@id": "a", "name": "Ann"}]}'), "", "Ann"),
        (linked('<![CDATA[{"author": "Ann Lee",}]]>'), "", "Ann Lee"),
        (linked("[" * 5000), "", None),
        (linked('{"@type": "Review", "author": "Ann"}'), "", None),
        (linked('{"author": [7, {"name": []}], '), "", None),
        ('<meta name="author" content="Di Stefano">', "", "Di Stefano"),
        ('<meta property="article:author" content="https://x.example/ann">', "", None),
        ("", "<p>Posted on May 3, 2024 by Ann Lee | News</p>", "Ann Lee"),
        ("", '<p>By <a href="/ann">Ann Lee</a> Harbour Editor</p>', "Ann Lee"),
        ("", '<div class="byline"><span class="name">Ann Lee</span> Editor</div>', "Ann Lee"),
        ("", "<p>作者：李安 来源：海洋网</p>", "李安"),
        ("", "<p>Trusted by Harbour Masters</p>", None),
        ("", '<div class="comment"><span class="author">Bo Li</span></div>', None),
        (
            '<meta property="og:site_name" content="Sea"><meta name="author" content="Sea">',
            "<p>By Ann Lee</p>",
            "Ann Lee",
        ),
    ],
)
def test_authors(head, line, author):
    assert page(line, head).author == author


@pytest.mark.parametrize(
    ("language", "written", "day"),
    [
        ("en", "Tue, 07/25/2023 - 17:57", "2023-07-25"),
        ("en", "Wed, 07/05/2023 - 17:57", "2023-07-05"),
        ("en-US", "07/05/2023", "2023-07-05"),
        ("en-GB", "07/05/2023", "2023-05-07"),
        ("en", "07/05/2023", None),
        ("en", "Sept. 3rd, 2021", "2021-09-03"),
        ("de", "07.05.2023", "2023-05-07"),
        ("de", "3. März 2021", "2021-03-03"),
        ("fr", "1er juillet 2021", "2021-07-01"),
        ("es", "3 de agosto de 2021", "2021-08-03"),
        ("ru", "3 мая 2021 г.", "2021-05-03"),
        ("hr", "3. listopada 2021.", None),
        ("pl", "3 listopada 2021", "2021-11-03"),
        ("ko", "2021년 5월 3일", "2021-05-03"),
        ("en", "12 products 2021", None),
        ("en", "10 Marketers, 2021", None),
    ],
)
def test_dates_as_pages_write_them(language, written, day):
    stated = f'<meta property="article:published_time" content="{written}">'

    assert page(head=stated, language=language).date == day
    assert page(f"<p>{written}</p>", language=language).date == day


@given(
    st.dates(date(1990, 1, 1), date(2060, 1, 1)),
    st.sampled_from(["%B %d, %Y", "%d %b %Y", "%Y/%m/%d", "%d.%m.%Y", "%a %b %d 10:00:00 %Y"]),
)
def test_any_day_is_read_back(day, form):
    assert page(f"<p>{day:{form}}</p>").date == day.isoformat()


def test_the_day_of_a_change_is_only_a_last_resort():
    updated = "<p>Updated 9 June 2024</p>"

    assert page(f"{updated}<p>Published 3 May 2024</p>").date == "2024-05-03"
    assert extract(updated, "https://x.example/2024/05/03/tides").date == "2024-05-03"
    assert page(updated).date == "2024-06-09"


@pytest.mark.parametrize(
    ("html", "language"),
    [
        (BODY, "en"),
        ("<p>Die Flut kommt zweimal am Tag, und die Boote fahren mit ihr hinaus.", "de"),
        ("<p>潮水每天涨落两次，渔船随着潮水出海，傍晚才回到港口。", "zh"),
        (f'<html lang="cy">{BODY}', "cy"),
        ("<p>OK", None),
    ],
)
def test_a_language_that_is_not_stated_is_detected(html, language):
    assert extract(html).language == language


def test_keywords_come_from_the_prose():
    found = extract(f"{BODY}<pre>{'printf(buffer); buffer ' * 9}</pre>{BODY.replace('The', 'A')}")

    assert "printf" in found.text
    assert "tide" in found.keywords
    assert "buffer" not in found.keywords
