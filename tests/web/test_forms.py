"""`response.form` sends what a browser would."""

from email import message_from_bytes
from pathlib import Path

import pytest
from support.odd import outcome

from fetchman2 import Request, Response, UsageError

EVERYTHING = """<meta charset="windows-1251"><form action="/search"><input name="q"></form>
<form id="f" method="POST" action="go?x=1">
<input type="HIDDEN" name="token" value="a&amp;b ж"><input name="user" value="old"><input value="x">
<input type="checkbox" name="on" checked><input type="checkbox" name="off" value="1">
<input type="radio" name="r" value="1"><input type="radio" name="r" value="2" checked>
<select name="one"><option disabled>no<option> first  choice </select>
<select name="many" multiple><option selected value=1><option value=2><option selected>3</select>
<textarea name="text">\nline\nline</textarea><input name="dead" disabled>
<fieldset disabled><input name="inside"></fieldset><input type="reset" name="reset">
<button name="do" value="save">Save</button>
<button name="do" value="drop" formaction="/drop">Drop</button>
</form><input form="f" name="outside" value="1">""".encode("cp1251")


def page(content=EVERYTHING):
    return Response(Request("https://a.example/dir/page?p=1", session="s"), content=content)


def test_hidden_and_preset_fields_are_carried_in_the_page_s_encoding():
    request = page().form({"user": "юля", "r": None, "extra": [1, 2]}, callback="next")
    assert (request.method, request.url) == ("POST", "https://a.example/dir/go?x=1")
    assert request.body.decode().split("&") == [
        "token=a%26b+%E6", "user=%FE%EB%FF", "on=on", "one=first+choice", "many=1", "many=3",
        "text=line%0D%0Aline", "do=save", "outside=1", "extra=1", "extra=2",
    ]  # fmt: skip
    assert (request.session, request.callback) == ("s", "next")
    assert request.trail.referrer == "https://a.example/dir/page?p=1"


def test_choosing_the_form_and_the_button():
    assert page().form({"q": "a b"}).url == "https://a.example/search?q=a+b"
    dropping = page().form(css="#f", click="Drop")
    assert (dropping.url, dropping.body.count(b"do=drop")) == ("https://a.example/drop", 1)
    assert b"do=" not in page().form(css="[name=token]", click=False).body


def test_a_form_around_table_rows_keeps_its_fields():
    content = b"<table><form method=post><tr><td><input name=a value=1></td></tr></form></table>"
    assert page(content).form().body == b"a=1"


@pytest.mark.parametrize(
    "content",
    [
        b"<div><form action=/go><input name=a></div><input name=b></form><input name=c>",
        b"<form action=/go><input name=a><div><form action=/other><input name=b></form></div>",
    ],
    ids=["closed early", "nested"],
)
def test_broken_nesting_loses_no_field(content):
    assert page(content).form({"b": 2}, css="[name=b]").url == "https://a.example/go?a=&b=2"


def test_a_file_is_uploaded():
    Path("notes.txt").write_bytes(b"\0notes")
    form = page(b"<form method=post enctype=multipart/form-data><input name=a value=1></form>")
    request = form.form({"file": Path("notes.txt")})
    head = f"Content-Type: {request.headers['Content-Type']}\r\n\r\n".encode()
    parts = message_from_bytes(head + request.body).get_payload()
    assert [(part.get_filename(), part.get_payload(decode=True)) for part in parts] == [
        (None, b"1"), ("notes.txt", b"\0notes"),
    ]  # fmt: skip
    assert request.fingerprint() == form.form({"file": Path("notes.txt")}).fingerprint()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (b"<p>none", {}, "has no form"),
        (EVERYTHING, {"data": {"usr": 1}}, "has a field 'usr'"),
        (EVERYTHING, {"css": "#f", "click": "sav"}, "Did you mean 'save'"),
        (b"<form action='javascript:go()'>", {}, "sent by a script"),
    ],
    ids=["no form", "no field", "no button", "no URL"],
)
def test_mistakes_are_named(content, options, message):
    with pytest.raises(UsageError, match=message):
        page(content).form(**options)


@pytest.mark.slow
def test_chromium_sends_the_same(site):
    site.pages |= {"/": EVERYTHING, "/go?x=1": "sent"}
    outcome(Request(site.url, render={"actions": [("click", "text=Save")]}))
    assert site.hits_of("/go?x=1")[0].body == outcome(site.url).form(css="#f").body
