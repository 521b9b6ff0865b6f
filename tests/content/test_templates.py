import subprocess
import sys
import tracemalloc
from pathlib import Path
from statistics import fmean

import pytest
from support.manuals import MANUALS, try_templates

from fetchman2.content import Template, Templates, learn_templates
from fetchman2.errors import UsageError

MENU = "".join(f'<p><a href="/{name}">All about {name}</a></p>' for name in ["us", "you", "them"])
SHARE = """<div class="share"><p>If you liked this, please tell your friends and your family.</p>
<p>Every reader helps to keep the lights on.</p></div>"""


def sentence(n, part):
    return f"Part {part} of story {n} tells how the harbour was built, and who paid for the stone."


def story(n):
    return f"""<title>Story {n} - Sea News</title><div id="top"><h1>Sea News</h1>{MENU}</div>
    <div id="page"><div class="story" id="post-{1000 + n}"><h2>Story {n}</h2><p>{sentence(n, 1)}</p>
    {SHARE}<p>{sentence(n, 2)}</p></div><div class="side">{MENU}</div></div>"""


def recipe(n):
    """Another layout, in which the stories' rule would find the wrong thing."""
    return f"""<title>Recipe {n}</title><table class="old"><tr><td><div class="story">{MENU}</div>
    <td class="recipe"><h1>Recipe {n}</h1><p>{sentence(n, 3)}</p></table>"""


def test_each_layout_gets_rules_that_read_unseen_pages():
    templates = learn_templates([*map(story, range(30)), "", *map(recipe, range(40))])

    assert sorted(template.pages for template in templates) == [30, 40]
    page = templates.extract(story(77), whole=False)
    assert page.title == "Story 77"
    assert page.text == f"{sentence(77, 1)}\n\n{sentence(77, 2)}"
    assert page.markdown == f"## Story 77\n\n{page.text}"
    assert templates.extract(story(77)).text == f"Story 77\n\n{page.text}"
    page = templates.extract(recipe(77), whole=False)
    assert (page.title, page.text) == ("Recipe 77", sentence(77, 3))
    assert templates.extract("<p>A page of some other site.</p>") is None


def test_rules_are_readable_and_survive_saving():
    templates = learn_templates(map(story, range(10)))
    templates.save("rules.toml")

    assert "content = \"//div[@class='story']\"" in Path("rules.toml").read_text()
    assert "drop = [\"//div[@class='share']\"]" in Path("rules.toml").read_text()
    assert list(Templates.load("rules.toml")) == list(templates)


def test_edited_rules_are_used():
    Path("rules.toml").write_bytes(
        b"\xef\xbb\xbf[[template]]\r\n\r\ncontent = '//*[re:test(name(), \"^(p|div)$\")]'\r\n"
        b"title = '//p/@title'\r\ndrop = '//b'\r\n"
    )

    page = Templates.load("rules.toml").extract("<div><p title=T>a<b>x</b>c</p></div>x<p>d</p>")

    assert (page.title, page.text, page.markdown) == ("T", "ac\n\nd", "ac\n\nd")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[template]]\ncontent = '//div['", "not valid XPath"),
        ("[[template]]\ncontent = 'count(//p)'", "must select elements"),
        ("[[template]]\ncontent = 3", "in quotes"),
        ("[[template]]\ncontnet = '//p'", "contnet"),
        ("[template]\ncontent = '//p'", r"\[\[template\]\]"),
        ("content //p", "line 1"),
        ("", "Expected templates"),
    ],
)
def test_a_bad_file_is_explained(text, cause):
    Path("rules.toml").write_text(text)

    with pytest.raises(UsageError, match=f"rules.toml.*{cause}"):
        Templates.load("rules.toml")


def test_dropping_a_block_does_not_join_the_lines_around_it():
    templates = Templates([Template("//div", drop=["//p"])])

    assert templates.extract("<div>a<p>x</p>b<p>x</p><b>c</b></div>").text == "a\n\nb\n\nc"


def test_a_rule_for_text_is_refused_when_it_finds_some():
    with pytest.raises(UsageError, match="must select elements"):
        Templates([Template("//p/text()")]).extract("<p>a</p>")


def test_no_pages_give_no_templates_and_one_string_is_refused():
    assert len(learn_templates([])) == 0
    with pytest.raises(UsageError, match="many pages"):
        learn_templates(story(1))


def test_memory_does_not_grow_with_the_number_of_pages():
    def peak(count):
        tracemalloc.start()
        try:
            learn_templates(map(story, range(count)))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    learn_templates([story(0)])  # Imports and weights are not the pages' doing.

    assert peak(2000) < peak(50) * 1.5


@pytest.mark.slow
@pytest.mark.parametrize("site", MANUALS)
def test_learned_rules_find_the_content_of_real_manuals(site):
    _, scores = try_templates(*MANUALS[site], every=2)

    assert len(scores) > 50
    assert fmean(scores.values()) >= 0.97


def test_the_sample_learns_from_a_folder():
    for n in range(5):
        Path(f"{n}.html").write_text(story(n))
    sample = Path(__file__).parents[2] / "samples" / "site_templates.py"

    output = subprocess.check_output([sys.executable, sample, "."], text=True)

    assert "//div[@class='story']" in output
    assert f"## Story 0\n\n{sentence(0, 1)}" in output
