import gzip
import json
import weakref
from contextlib import suppress

import pytest
from bs4 import BeautifulSoup
from hypothesis import given, settings
from hypothesis import strategies as st

from fetchman2.commoncrawl.soup import Unusual, build, make_soup, outline

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

NAMES = "p P a br img pre script style title textarea template rt meta td x:y iframe plaintext"
BITS = [
    *"<>/&;#=\"'- \n\t\r\f\v\0\xa0a1é!?`", "&amp;", "&amp", "&nope;", "&#65;", "&#x80;",
    "&#0;", "&#", "&copy=", "<!--", "-->", "--!>", "<!-- c -->", "<!---->", "<!DOCTYPE html>",
    "<?x?>", "<![CDATA[",
    "]]>", "</", " class", ' class=" a  b"', " id=x", " ID='y'", " rel=a", " charset=x",
    ' href="?a&b&lt;"',
]  # fmt: skip
_bits = st.lists(st.sampled_from(BITS), max_size=3).map("".join)
_names = st.sampled_from(NAMES.split())
_piece = st.one_of(
    st.sampled_from(BITS),
    st.builds("<{}{}>".format, _names, _bits),
    st.builds("</{}>".format, _names),
    st.builds("<{0}>{1}</{0}>".format, _names, _bits),
)


def is_quick_and_right(text):
    with suppress(Unusual):
        quick = build(text)
        assert outline(quick) == outline(BeautifulSoup(text, "html.parser"))
        return True
    return False


@settings(max_examples=500)
@given(st.lists(_piece, max_size=8).map("".join))
def test_the_tree_is_beautifulsoups_own_or_is_left_to_it(text):
    is_quick_and_right(text)


def test_everyday_markup_takes_the_quick_way():
    assert is_quick_and_right(
        '<!doctype html>\n<HTML><meta charset="latin-1"><title>A &amp; B</title><!-- x --y -->\n'
        "<script>if (a<b) w('</p>')</script><p class='a b' hidden data-x=1/2>1 < 2 &copy 3<br>\n"
        '</br><a href="?a=1&b=2"title=""><b>x</a></b><pre>  </pre>  <svg><path/></svg>'
    )


def test_soups_that_outlive_their_page_are_freed_in_the_end():
    made = []
    for _ in range(500):
        kept_until_the_next = make_soup("<p>a", "html.parser")
        made.append(weakref.ref(kept_until_the_next))
    assert sum(soup() is not None for soup in made) < 150


@pytest.mark.slow
def test_real_pages(data):
    with gzip.open(data / "content" / "pages.jsonl.gz") as lines:
        pages = [json.loads(line)["html"] for line in list(lines)[::12]]
    assert sum(map(is_quick_and_right, pages)) > 0.8 * len(pages)
