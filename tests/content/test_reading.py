"""What a reader sees and what is left out: hidden text, formulas, drawings and line numbers."""

import pytest

from fetchman2.content import Template, Templates, extract, to_markdown

PROSE = (
    "<p>The harbour wall was raised twice in the last century, and each time the work took longer "
    "than planned because the stone had to be brought in by boat at high water.</p>"
)


def article(inner, heading="<h1>The harbour wall</h1>"):
    ending = PROSE.replace("The harbour wall", "Later the quay").replace("twice", "once")
    return f"""<title>The harbour wall | Sea News</title><nav><a href="/">Home</a></nav>
    <main><article>{heading}{PROSE}{inner}{ending}</article></main><footer>Contact</footer>"""


def outputs(inner):
    """Every way in which a page becomes text or Markdown."""
    pages = [extract(article(inner)), Templates([Template("//article")]).extract(article(inner))]
    return [to_markdown(article(inner)), *(out for p in pages for out in (p.text, p.markdown))]


@pytest.mark.parametrize(
    "hidden",
    [
        '<span style="display:none">secret</span>',
        '<a href="/x" style="color: red; DISPLAY : None">secret</a>',
        "<b hidden>secret</b>",
        '<span style="visibility: hidden"><i>secret</i></span>',
        "</p><div hidden><p>A secret that goes on for a whole sentence, like prose.</p></div><p>",
        "</p><table><tr><td>a<td>b<tr hidden><td>secret<td>c</table><p>",
    ],
)
def test_hidden_text_is_left_out(hidden):
    for output in outputs(
        f"<p>The wall holds back the sea {hidden}in all but the worst gales.</p>"
    ):
        assert "worst gales" in output
        assert "secret" not in output


@pytest.mark.parametrize(
    "around",
    [
        '<div role="tabpanel" hidden>{}</div>',
        '<h2><button aria-expanded="false">Why?</button></h2><div style="display:none">{}</div>',
        '<div hidden id="S:1">{}</div>',
    ],
)
def test_text_that_a_click_or_a_script_shows_is_kept(around):
    for output in outputs(around.format(PROSE.replace("The harbour wall", "The lighthouse"))):
        assert "The lighthouse" in output


def test_a_page_that_is_hidden_until_it_has_loaded_is_read():
    assert "harbour wall" in extract(f'<div style="visibility:hidden">{PROSE * 2}</div>').text


POWER = "<msup><mn>10</mn><mn>4</mn></msup>"


@pytest.mark.parametrize(
    ("formula", "tex"),
    [
        (f'<math alttext="10^4">{POWER}</math>', "10^4"),
        (
            f"<math><mfrac><mn>1</mn><msqrt>{POWER}</msqrt></mfrac></math>",
            r"\frac{1}{\sqrt{10^{4}}}",
        ),
        (
            f'<span><span><math><semantics>{POWER}<annotation encoding="application/x-tex">10^4'
            '</annotation></semantics></math></span><span aria-hidden="true">104</span></span>',
            "10^4",
        ),
        (f'<span style="display: none"><math>{POWER}</math></span>', "10^{4}"),
        ('<script type="math/tex">10^4</script>', "10^4"),
    ],
    ids=["alttext", "MathML", "KaTeX", "Wikipedia", "MathJax"],
)
def test_a_formula_becomes_tex_once(formula, tex):
    inner = f"<p>The wall is made of about {formula} blocks of granite from the island.</p>"

    assert f"about {tex} blocks" in extract(article(inner)).text
    assert f"about $`{tex}`$ blocks" in extract(article(inner)).markdown


def test_a_raised_number_does_not_join_the_one_before():
    assert extract("<p>10<sup>4</sup> on the 4<sup>th</sup>").text == "10^4 on the 4th"


@pytest.mark.parametrize(
    "code",
    [
        "<table><tr><td><pre>41\n42</pre><td><pre>a = 1\nb(a)</pre></table>",
        '<table><tr><td class="gutter"><p>41</p><p>42</p><td><pre>a = 1\nb(a)</pre></table>',
        '<pre><span class="linenos">41</span>a = 1\n<span class="linenos">42</span>b(a)</pre>',
    ],
)
def test_code_comes_without_its_line_numbers(code):
    for output in outputs(code):
        assert "a = 1\nb(a)" in output
        assert "42" not in output


def test_numbers_that_are_data_stay():
    assert "1\n2" in to_markdown("<pre>1\n2</pre><pre>3</pre>")
    assert "| 41 | a |" in to_markdown("<table><tr><td>41<td>a</table>")


@pytest.mark.parametrize(
    "attributes",
    [
        'src="blank.gif" data-original="wall.jpg"',
        'src="blank.gif" data-lazy-src="wall.jpg"',
        'src="blank.gif" data-srcset="small.jpg 300w, wall.jpg 900w"',
        'src="data:image/gif;base64,R0" srcset="wall.jpg 2x"',
        'src="wall.jpg" srcset="other.jpg 2x"',
    ],
)
def test_an_image_that_loads_late_has_its_real_address(attributes):
    assert to_markdown(f'<img alt="Wall" {attributes}>') == "![Wall](wall.jpg)"


def test_a_list_put_straight_into_a_list_is_nested():
    assert to_markdown("<ol><li>a</li><ul><li>b</li></ul><li>c</li></ol>") == (
        to_markdown("<ol><li>a<ul><li>b</li></ul></li><li>c</li></ol>")
    )


def test_a_drawing_leaves_its_labels_and_an_icon_nothing():
    drawing = "<svg><title>Section</title><text>granite</text><text>rubble</text></svg>"
    icon = '<svg width="16" height="16"><title>Star</title></svg>'
    page = extract(article(f"<p>The wall has two layers {icon}, as this shows: {drawing}</p>"))

    assert "shows: Section granite rubble" in page.text
    assert r"\[Drawing: Section granite rubble\]" in page.markdown
    assert page.html.count("<svg") == 1
    assert "Star" not in page.text + page.markdown
    assert to_markdown('<svg width="400" height="300"><path/></svg>') == r"\[Drawing\]"


def test_the_title_byline_and_date_line_go_to_their_own_fields():
    top = "<h1>The harbour wall</h1><p>By Ann Lee</p><p>Published 3 May 2024 · 4 min read</p>"
    html = article("", top)

    for page in (extract(html), Templates([Template("//article")]).extract(html, whole=False)):
        assert (page.title, page.author, page.date) == ("The harbour wall", "Ann Lee", "2024-05-03")
        assert page.text.startswith("The harbour wall was raised")


@pytest.mark.parametrize(
    "line", ["By default the gate is shut.", "The gate was opened on 3 May 2024 by Ann Lee."]
)
def test_a_sentence_is_not_taken_for_a_byline(line):
    html = article("", f"<h1>The harbour wall</h1><p>{line}</p>")
    page = Templates([Template("//article")]).extract(html, whole=False)

    assert page.text.startswith(line)
    assert page.author is None


@pytest.mark.parametrize(("entry", "count"), [("<h2>{} May 2024</h2>", 2), ("<li>{} May 2024", 6)])
def test_dates_that_are_content_stay(entry, count):
    entries = "".join(entry.format(day + 1) for day in range(count))
    html = article("", f"<h1>The harbour wall</h1><div>{entries}</div>")

    assert (
        Templates([Template("//article")]).extract(html, whole=False).text.count("May 2024")
        == count
    )


def test_a_long_manual_has_no_holes():
    entries = "".join(
        f'<dt>option.{n}</dt><dd><p>See <a href="o{n}.html">the section on option {n}</a>.</p></dd>'
        if n % 7 == 0
        else f"<dt>option.{n}</dt><dd><p>When set to {n}, the gate stays open that long.</p></dd>"
        for n in range(400)
    )
    text = extract(f"<title>gate</title><h1>gate</h1>{PROSE}<dl>{entries}</dl>{PROSE}").text

    assert text.count("option.") == 400
    assert text.count("the section on") == 58
