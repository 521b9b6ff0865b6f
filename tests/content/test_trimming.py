"""Parts that a page names outright, whatever the classifier makes of them."""

import pytest
from support.traps import prose

from fetchman2.content import extract
from fetchman2.content.blocks import Blocks
from fetchman2.content.tree import parse
from fetchman2.content.trimming import trimmed

BODY = "".join(f"<p>{prose(n)}</p>" for n in range(8))
JUMPS = '<ul><li><a href="#a">Spring tides</a><li><a href="#b">Neap tides</a></ul>'


def left_of(html):
    blocks = Blocks(parse(html))
    return blocks.join(trimmed(blocks, [True] * len(blocks.texts)))


@pytest.mark.parametrize(
    "html",
    [
        f'{BODY}<p>Also read: <a href="/moon">Why the moon matters</a></p>{BODY}',
        f"{BODY}<p>Like this? Sign up for our weekly newsletter.</p>{BODY}",
        f"<h3>Table of Contents</h3>{JUMPS}{BODY}{BODY}",
        f"{BODY}{BODY}<h2>About the author</h2><p>Ann has sailed for years.</p>",
        f'<head><link rel="next" title="2. Waves"></head>{BODY}{BODY}<table><tr><td>2. Waves',
    ],
    ids=["pointer", "newsletter", "contents", "afterword", "next chapter"],
)
def test_what_is_no_part_of_the_text_is_left_out(html):
    assert left_of(html) == left_of(BODY + BODY)


@pytest.mark.parametrize(
    "html",
    [
        f"{BODY}<p>Related: tides and currents have one cause.</p>",
        f"{BODY}<p>Ask each buyer to sign up for your newsletter.</p>",
        f"<h2>Contents</h2>{JUMPS}",
        f"{BODY}<h2>Related articles</h2>{BODY}",
        f"{BODY}<p>You may also use:</p><pre>tide --neap</pre>",
        f"{BODY}<ul><li>Latest news<li>Weather</ul>",
    ],
    ids=["no link", "advice", "only contents", "halfway", "manual", "item"],
)
def test_text_that_only_sounds_like_it_stays(html):
    blocks = Blocks(parse(html))
    assert left_of(html) == blocks.join([True] * len(blocks.texts))


@pytest.mark.parametrize(
    "note",
    [
        '<aside class="footnote"><span>[<a href="#n">1</a>]</span><p>See the tables.</p></aside>',
        '<div class="footnote"><p><a href="#n">[1]</a> See the tables.</p></div>',
    ],
    ids=["Sphinx", "DocBook"],
)
def test_footnotes_are_put_back(note):
    blocks = Blocks(parse(f"<p>Tides.</p>{note}<p>All rights reserved.</p>"))
    kept = trimmed(blocks, [text == "Tides." for text in blocks.texts])
    assert blocks.join(kept).split() == ["Tides.", "[1]", "See", "the", "tables."]


@pytest.mark.parametrize("key", ['accesskey="h"', ""])
def test_a_wiki_page_has_its_own_title_and_no_address_for_an_author(key):
    page = extract(
        f'<title>sea:tides [Club Wiki]</title><h1><a href="/w?id=start" {key}>Club Wiki</a></h1>'
        f"<h1>How tides work</h1><div>Last modified: 2022/09/03 17:15 by 127.0.0.1</div>{BODY}"
    )
    assert (page.title, page.author) == ("How tides work", None)
