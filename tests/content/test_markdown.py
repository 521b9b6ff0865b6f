"""Markdown is checked by what two independent renderers make of it."""

import lxml.html
import markdown
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from fetchman2.content import to_markdown

RENDERERS = {
    "commonmark": MarkdownIt("commonmark").enable(["table", "strikethrough"]).render,
    "python-markdown": lambda text: markdown.markdown(text, extensions=["tables", "fenced_code"]),
}


@pytest.fixture(params=RENDERERS, scope="module")
def rendered(request):
    def render(html, **options):
        output = RENDERERS[request.param](to_markdown(html, **options))
        return lxml.html.fragment_fromstring(output, create_parent="div")

    return render


def texts(tree, rule):
    return [" ".join(element.text_content().split()) for element in tree.xpath(rule)]


def test_ordinary_markup_reads_as_a_person_would_write_it():
    html = """<h2>Tides</h2><p>They <b>rise </b>and <em>fall</em>; see <a href="/moon">the
    moon</a> and <code>tide_table()</code>.</p><ul><li>High</li><li>Low</li></ul>
    <img src="sea.png" alt="The sea"><pre class="language-python">if high:\n    wait()</pre>"""

    assert to_markdown(html, "https://sea.example/a/") == (
        "## Tides\n\n"
        "They **rise** and *fall*; see [the moon](https://sea.example/moon) and `tide_table()`.\n\n"
        "- High\n- Low\n\n"
        "![The sea](https://sea.example/a/sea.png)\n\n"
        "```python\nif high:\n    wait()\n```"
    )


def test_lists_nest(rendered):
    tree = rendered("<ol><li>a<ul><li>b<ol><li>c</li></ol></li><li>d</li></ul></li><li>e</li></ol>")

    assert texts(tree, "ol/li[1]/ul/li[1]/ol/li") == ["c"]
    assert texts(tree, "ol/li[1]/ul/li[2] | ol/li[2]") == ["d", "e"]


def test_a_list_keeps_its_first_number():
    assert to_markdown('<ol start="9"><li>a<li>b</ol>') == "9. a\n10. b"


@pytest.mark.parametrize(
    "around",
    ["{}", "<ul><li>{}</ul>", "<ul><li>a<ul><li>b</ul>{}</ul>", "<blockquote>a{}</blockquote>"],
)
def test_code_is_kept_exactly(rendered, around):
    tree = rendered(around.format("<pre>```\n  &lt;b&gt;*x*\n\n<span>y</span><br>z</pre>"))

    assert [pre.text_content() for pre in tree.iter("pre")] == ["```\n  <b>*x*\n\ny\nz\n"]


def test_spanning_cells_keep_the_columns_aligned(rendered):
    tree = rendered(
        """<table><tr><th>A<th>B<th>C<tr><td rowspan=2>1<td colspan=2>x|y
        <tr><td><code>a|b</code><td><p>p<p>q</table>"""
    )

    assert texts(tree, "//th") == ["A", "B", "C"]
    assert texts(tree, "//td") == ["1", "x|y", "", "", "a|b", "pq"]
    assert len(tree.xpath("//td/br")) == 1


def test_a_table_that_lays_out_a_page_becomes_its_content():
    assert to_markdown("<table><tr><td>Menu<td><h1>Hi</h1>Text</table>") == "Menu\n\n# Hi\n\nText"


def test_a_link_around_blocks_links_each_of_them():
    assert to_markdown('<a href="x"><div><h2>A</h2><p>b</p></div></a>') == "## [A](x)\n\n[b](x)"


@pytest.mark.parametrize("link", ["javascript:a()", " JaVa\tScript:a()", "data:text/html,x"])
def test_links_that_run_code_are_left_out(link):
    assert to_markdown(f'<a href="{link}">go</a><img src="{link}">') == "go"


def test_a_link_cannot_break_out_of_its_brackets(rendered):
    tree = rendered("""Hi!<a href='a) <b> "c'>x](y)</a><a href="&amp;#106;avascript:a">z</a>""")

    assert [(a.text, a.get("href")) for a in tree.iter("a")] == [
        ("x](y)", "a%29%20%3Cb%3E%20%22c"),
        ("z", "%26#106;avascript:a"),
    ]


def test_links_follow_the_base_tag():
    html = '<base href="/b/"><a href="c">c</a>'

    assert to_markdown(html, "https://x.example/a") == "[c](https://x.example/b/c)"
    assert to_markdown(html) == "[c](c)"


def test_anchors_are_kept_where_asked(rendered):
    html = """<section id="s"><h1 id="h">T</h1><a name="n"></a><pre id="p"><b id="b">x</b></pre>
    <table id="t"><tr id="r"><td id="d">1<td><code id="c">2</code></table><p id='e"*'></p>"""

    assert sorted(rendered(html, anchors=True).xpath("//@id")) == sorted([*"shnpbtrdc", 'e"*'])
    assert rendered(html, anchors={"h", "d"}).xpath("//@id") == ["h", "d"]
    assert rendered(html).xpath("//@id") == []


def test_an_element_is_converted_without_its_tail_and_is_not_changed():
    root = lxml.html.fromstring("<div><p>a<!-- b -->c</p>tail</div>")
    before = lxml.html.tostring(root)

    assert to_markdown(root[0]) == "ac"
    assert lxml.html.tostring(root) == before


PIECES = [*"\\`*_{}[]()<>#+-.!|~=&:; a1中", "<b>", "&amp;", "1. ", "---", "[a](b)", "    ", "amp;"]
TEXT = st.lists(st.sampled_from(PIECES), max_size=5).map("".join)
TAGS = "p div h2 ul ol li blockquote b i code pre s sup span".split(" ")  # noqa: SIM905


def escaped(text):
    return text.replace("&", "&amp;").replace("<", "&lt;")


def wrapped(children):
    inner = st.lists(children, max_size=3).map("".join)
    return st.one_of(
        st.builds("<{0}>{1}</{0}>".format, st.sampled_from(TAGS), inner),
        inner.map('<a href="x">{}</a>'.format),
        inner.map("{}<br>".format),
        st.builds("<table><tr><td>{}</td><td>{}</td></tr></table>".format, inner, inner),
    )


@settings(max_examples=200)
@given(st.lists(st.recursive(TEXT.map(escaped), wrapped, max_leaves=8), max_size=4).map("".join))
def test_text_stays_text(rendered, html):
    source = lxml.html.document_fromstring(f"<body>{html}")
    tree = rendered(html)

    assert "".join(tree.text_content().split()) == "".join(source.text_content().split())
    assert set(tree.xpath("//@href | //@src")) <= {"x"}
