"""`response.form()` sends what Chromium sends, to the same address."""

import json
import random
import re
from urllib.parse import parse_qsl

import pytest
from support.site import Reply

from fetchman2 import Request, Response

pytestmark = pytest.mark.slow

CONTROLS = [
    "<input name=N>", "<input name=N value='a b&amp;~*é ж'>", "<input name=N value=' a&#10;b '>",
    "<input type=HIDDEN name=N value='a&#10;b&#1;'>", "<input value=unnamed>",
    "<input type=hidden name=_charset_>", "<input type=' hidden' name=N value='a&#10;b'>",
    "<input type=checkbox name=N>", "<input type=checkbox name=N checked>",
    "<input type=radio name=r value=N>", "<input type=radio name=r value=N checked>",
    "<input type=radio name=r value=N checked disabled>", "<input name=N value=1 disabled>",
    "<input type=number name=N value=1,5>", "<input type=number name=N value=1e3>",
    "<input type=range name=N max=9>", "<input type=color name=N>", "<input type=file name=N>",
    "<input type=color name=N value=#AABB00>", "<input type=date name=N value=1/2/2020>",
    "<input type=email name=N value=' a@b '>", "<input name=N dirname=N.dir value=x>",
    "<input type=reset name=N>", "<input type=submit name=N value=other>", "<button name=N>",
    "<input name=N form=f value=1>", "<input name=N form=none value=1>",
    "<textarea name=N>\n\na\r\nb </form></textarea>", "<select name=N></select>",
    "<select name=N><option disabled>a<option>  b\n c&nbsp;</select>",
    "<select name=N size=2><option>a</select>",
    "<select name=N><option selected>a<option selected value=''>b</select>",
    "<select name=N multiple><option selected>a<optgroup disabled><option selected>b</select>",
    "<template><input name=N></template>", "<datalist><input name=N></datalist>",
    "<output name=N>1</output>",
    "<svg><input name=N /></svg>", "<!-- </form> -->", "<script>'</form>'</script>",
]  # fmt: skip
STRUCTURE = [
    "<div>", "</div>", "<p>", "<table>", "<tr><td>", "</table>", "<fieldset disabled>", "<legend>",
    "</legend>", "</fieldset>", "</button>", "</form>", "<form action=/other>", "<span>", "</span>",
]  # fmt: skip
FORMS = [
    "", "method=post", "method=POST enctype=multipart/form-data", "method=post enctype=text/plain",
    "method=put", "method=post accept-charset='nonsense koi8-r'", "accept-charset=UTF-8",
]  # fmt: skip
ACTIONS = ["", "action=''", "action='go?a=1#b'", "action=' /é '", "action=?"]
BUTTONS = [
    "<input type=submit X>", "<input type=submit name=b X>", "<button name=b value=1 X>Go</button>",
    "<button type=odd X formaction=/own formmethod=post></button>", "<input type=image name=b X>",
]  # fmt: skip
FIELDS = r"""pages => {
    const inner = document.body.appendChild(document.createElement('iframe')).contentDocument;
    return JSON.stringify(pages.map(page => {
        inner.open(); inner.write(page); inner.close();
        const button = inner.getElementById('go');
        return [...new FormData(button.form, button)].map(
            ([name, value]) => [name, (value.name ?? value).replace(/\r?\n/g, '\r\n')]);
    }));
}"""
SUBMIT = """async paths => {
    const loaded = frame => new Promise(done => frame.addEventListener('load', done, {once: true}));
    const frame = document.body.appendChild(document.createElement('iframe'));
    for (const path of paths) {
        frame.src = path;
        await loaded(frame);
        const button = frame.contentDocument.getElementById('go');
        button.form.noValidate = true;
        button.form.requestSubmit(button);
        await loaded(frame);
    }
}"""


def page_with_a_form(dice, forms=FORMS):
    def some(*kinds, most):
        parts = [dice.choice(dice.choice(kinds)) for _ in range(dice.randint(0, most))]
        return "".join(re.sub(r"\bN\b", f"n{dice.randrange(99)}", part) for part in parts)

    return (
        f"<!doctype html>{dice.choice(['', '<base href=/base/>'])}"
        + dice.choice(BUTTONS).replace("X", "id=go form=f")
        + dice.choice(["", "<div>", "<table>", "<div><table><tr>", "<p><span>"])
        + f"<form id=f {dice.choice(forms)} {dice.choice(ACTIONS)}>"
        + some(CONTROLS, CONTROLS, STRUCTURE, most=16)
    )


def comparable(method, path, content_type, body):
    kind, _, boundary = (content_type or "").partition("; boundary=")
    return method, path, kind, body.replace(boundary.encode(), b"B") if boundary else body


def test_generated_forms_have_the_fields_that_chromium_finds(site, tab):
    pages = [page_with_a_form(random.Random(seed), ["method=post"]) for seed in range(500)]
    headers = {"Content-Type": "text/html; charset=utf-8"}
    site.pages["/"] = Reply("<body>", headers=headers)
    tab.goto(site.url)
    for html, theirs in zip(pages, json.loads(tab.evaluate(FIELDS, pages)), strict=True):
        request = Response(Request(site.url), 200, headers, html.encode()).form(css="#f")
        ours = parse_qsl(request.body.decode(), keep_blank_values=True)
        assert ours == list(map(tuple, theirs)), html


def test_generated_forms_are_sent_as_chromium_sends_them(site, tab):
    pages = {}
    for seed in range(20):
        dice = random.Random(seed)
        charset = dice.choice(["utf-8", "windows-1251"])
        content = page_with_a_form(dice).encode(charset, "xmlcharrefreplace")
        headers = {"Content-Type": f"text/html; charset={charset}", "Cache-Control": "no-store"}
        pages[f"/forms/{seed}?old"] = Reply(content, headers=headers)
    site.pages |= pages | {"/": "<link rel=icon href=data:,><body>"}
    site.default = Reply("sent", headers={"Cache-Control": "no-store"})
    tab.goto(site.url)
    tab.evaluate(SUBMIT, list(pages))
    for (path, reply), hit in zip(pages.items(), site.hits[2::2], strict=True):
        page = Response(Request(site.origin + path), 200, reply.headers, reply.body)
        ours = page.form(css="#f", click="go")
        sent = (
            ours.url.removeprefix(site.origin),
            ours.headers.get("Content-Type"),
            ours.body or b"",
        )
        theirs = hit.path, hit.headers["Content-Type"], hit.body
        assert comparable(ours.method, *sent) == comparable(hit.method, *theirs), reply.body
