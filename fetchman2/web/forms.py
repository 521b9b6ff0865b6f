"""Turns a page's form into the request that a browser would send for it."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import quote_plus

from frostwork import encoding as encodings
from parsel import Selector
from turbohtml import Element

from fetchman2.errors import UsageError, did_you_mean
from fetchman2.web import html5, urls
from fetchman2.web.controls import controls_by_form, entries, kind_of
from fetchman2.web.request import Request, digest


class Page(Protocol):
    """What a form needs of the response that holds it."""

    url: str
    request: Request

    @property
    def text(self) -> str: ...
    @property
    def reply_codec(self) -> str: ...
    def nice_join(self, href: str | None) -> str: ...


def submission(
    page: Page,
    data: Mapping[str, Any],
    css: str | None,
    click: str | bool,
    options: dict[str, Any],
) -> Request:
    form, controls = _choose(page, set(data), css)
    button = _button(controls, click, set(data))
    codec = _codec(form.attr("accept-charset") or "", page.reply_codec)
    fields = _fields(controls, button, data, encodings.resolve_label(codec) or "UTF-8")

    def attribute(name: str) -> str:
        own = None if button is None else button.attr(f"form{name}")
        return ((form.attr(name) or "") if own is None else own).strip()

    url = page.nice_join(attribute("action")) if attribute("action") else page.url
    if type(url) is urls.DeadLink:
        raise UsageError(f"The form on {page!r} is sent by a script, not to a URL.")
    is_post = attribute("method").lower() == "post"
    headers = {"Origin": urls.origin_of(page.url)}  # Sites check it against forged requests.
    options.setdefault("session", page.request.session)
    enctype = attribute("enctype").lower() if is_post else ""
    if enctype == "multipart/form-data":
        body, headers["Content-Type"] = _multipart(fields, codec)
    elif enctype == "text/plain":
        body = b"".join(b"%s=%s\r\n" % (_encoded(k, codec), _encoded(v, codec)) for k, v in fields)
        headers["Content-Type"] = enctype
    else:
        body = "&".join(f"{_escaped(k, codec)}={_escaped(v, codec)}" for k, v in fields).encode()
        if not is_post:
            url = f"{re.split('[?#]', url)[0]}?{body.decode()}"
            return Request(url, **options)
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    headers |= options.pop("headers", None) or {}
    return Request(url, data=body, headers=headers, **options)


def _choose(page: Page, names: set[str], css: str | None) -> tuple[Element, list[Element]]:
    """The first form that has most of these fields, with its controls."""
    document = html5.read(page.text)
    owned = controls_by_form(document, page.text)
    forms = list(owned)
    if css is not None:
        origins: dict[Any, Element] = {}
        found = Selector(root=html5.to_lxml(document, page.url, origins), type="html").css(css)
        owners = {control: form for form, controls in owned.items() for control in controls}
        elements = [origins[one.root] for one in found if one.root in origins]
        around = (owners.get(element) or element.closest("form") for element in elements)
        forms = [form for form in dict.fromkeys(around) if form in owned]
    if not forms:
        raise UsageError(f"{page!r} has no form{f' at {css!r}' if css else ''}.")

    def matches(form: Element) -> int:
        return len(names & {control.attr("name") for control in owned[form]})

    best = max(forms, key=matches)
    if names and len(forms) > 1 and not matches(best):
        raise UsageError(f"No form on {page!r} has a field {min(names)!r}. Choose one with css=.")
    return best, owned[best]


def _button(controls: list[Element], click: str | bool, names: set[str]) -> Element | None:
    """`click` is a button's name, value, id or text; True is the one that Enter would press."""
    buttons = [control for control in controls if kind_of(control) in ("submit", "image")]
    if isinstance(click, bool):
        buttons.sort(key=lambda button: button.attr("name") not in names)
        return buttons[0] if click and buttons else None
    labelled = {
        label: button
        for button in reversed(buttons)
        for label in (*map(button.attr, ("name", "value", "id")), button.text.strip())
        if label
    }
    if click not in labelled:
        raise UsageError(f"The form has no button {click!r}. {did_you_mean(click, list(labelled))}")
    return labelled[click]


def _fields(
    controls: list[Element], button: Element | None, data: Mapping[str, Any], encoding: str
) -> list[tuple[str, Any]]:
    """In the page's order. What is filled in stands where its first control does, or else last."""
    fields: list[tuple[str, Any]] = []
    unplaced = dict(data)

    def place(name: str) -> None:
        given = unplaced.pop(name)
        values = given if isinstance(given, list) else [given]
        fields.extend((name, value) for value in values if value is not None)

    for control in controls:
        if (name := control.attr("name")) in unplaced:
            place(name)
        fields += [
            pair for pair in entries(control, control == button, encoding) if pair[0] not in data
        ]
    for name in list(unplaced):
        place(name)
    return fields


def _codec(accepted: str, of_page: str) -> str:
    """The first of the form's encodings that exists."""
    named = next(filter(None, map(encodings.codec_name, re.split(r"[\s,]+", accepted))), None)
    return urls.sending_codec(named) if named else of_page


def _escaped(value: Any, codec: str) -> str:
    return quote_plus(_encoded(value, codec), safe="*").replace("~", "%7E")


def _encoded(value: Any, codec: str) -> bytes:
    if isinstance(value, bytes):
        return value
    text = value[0] if isinstance(value, tuple) else str(value)  # Of a file, only its name.
    return re.sub(r"\r\n?|\n", "\r\n", text).encode(codec, "xmlcharrefreplace")


def _multipart(fields: list[tuple[str, Any]], codec: str) -> tuple[bytes, str]:
    """A file is a Path, or (name, bytes), or (name, bytes, media type)."""
    from urllib3 import encode_multipart_formdata

    parts: list[tuple[str, Any]] = []
    for name, value in fields:
        if isinstance(value, os.PathLike):
            value = Path(value).name, Path(value).read_bytes()
        parts.append((name, value if isinstance(value, tuple) else _encoded(value, codec)))
    # Not random, so that the same submission has the same identity.
    return encode_multipart_formdata(parts, digest(repr(parts).encode()).hex())
