"""Turns a page's form into the request that a browser would send for it."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol
from urllib.parse import urlencode

from fetchman2.errors import UsageError, did_you_mean
from fetchman2.web import urls
from fetchman2.web.request import Request, digest

_CONTROLS = "//*[self::input or self::select or self::textarea or self::button]"
_IS_DISABLED = "boolean(@disabled | ancestor::fieldset[@disabled] | parent::optgroup[@disabled])"


class Page(Protocol):
    """What a form needs of the response that holds it."""

    url: str
    request: Request

    @property
    def selector(self) -> Any: ...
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
    fields = [
        (name, value)
        for control in controls
        for name, value in _entries(control, control is button)
        if name not in data
    ]
    for name, given in data.items():
        is_several = isinstance(given, list)
        fields += [
            (name, value) for value in (given if is_several else [given]) if value is not None
        ]

    def attribute(name: str) -> str:
        own = None if button is None else button.get(f"form{name}")
        return str(form.get(name, "") if own is None else own).strip()

    url = page.nice_join(attribute("action")) if attribute("action") else page.url
    if type(url) is urls.DeadLink:
        raise UsageError(f"The form on {page!r} is sent by a script, not to a URL.")
    labels = form.get("accept-charset", "").lower()
    codec = "utf-8" if "utf-8" in labels else page.reply_codec
    # Sites check these two against forged requests.
    origin, is_post = urls.origin_of(page.url), attribute("method").lower() == "post"
    headers = {"Referer": page.url if urls.origin_of(url) == origin else f"{origin}/"}
    options.setdefault("session", page.request.session)
    if is_post and attribute("enctype").lower() == "multipart/form-data":
        body, headers["Content-Type"] = _multipart(fields, codec)
    else:
        body = urlencode([(_encoded(k, codec), _encoded(v, codec)) for k, v in fields]).encode()
        if not is_post:
            url = f"{re.split('[?#]', url)[0]}?{body.decode()}"
            return Request(url, headers=headers | (options.pop("headers", None) or {}), **options)
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    headers |= {"Origin": origin, **(options.pop("headers", None) or {})}
    return Request(url, data=body, headers=headers, **options)


def _choose(page: Page, names: set[str], css: str | None) -> tuple[Any, list[Any]]:
    """The first form that has most of these fields, with its controls."""
    root = page.selector.root
    owned: dict[Any, list[Any]] = {form: [] for form in root.iter("form")}
    by_id = {form.get("id"): form for form in reversed(owned)}
    for control in root.xpath(_CONTROLS):
        around = next(control.iterancestors("form"), None)
        owner = by_id.get(control.get("form")) if control.get("form") else around
        if owner is not None and not control.xpath(_IS_DISABLED):
            owned[owner].append(control)
    forms = list(owned)
    if css is not None:
        forms = [form.root for form in page.selector.css(css).xpath("ancestor-or-self::form[1]")]
    if not forms:
        raise UsageError(f"{page!r} has no form{f' at {css!r}' if css else ''}.")

    def matches(form: Any) -> int:
        return len(names & {control.get("name") for control in owned[form]})

    best = max(forms, key=matches)
    if names and len(forms) > 1 and not matches(best):
        raise UsageError(f"No form on {page!r} has a field {min(names)!r}. Choose one with css=.")
    return best, owned[best]


def _kind(control: Any) -> str:
    default = {"input": "text", "button": "submit"}.get(control.tag)
    return str(control.get("type", default).strip().lower() if default else control.tag)


def _button(controls: list[Any], click: str | bool, names: set[str]) -> Any:
    """`click` is a button's name, value, id or text; True is the one that Enter would press."""
    buttons = [control for control in controls if _kind(control) in ("submit", "image")]
    if isinstance(click, bool):
        buttons.sort(key=lambda button: button.get("name") not in names)
        return buttons[0] if click and buttons else None
    labelled = {
        label: button
        for button in reversed(buttons)
        for label in (*map(button.get, ("name", "value", "id")), button.text_content().strip())
        if label
    }
    if click not in labelled:
        raise UsageError(f"The form has no button {click!r}. {did_you_mean(click, list(labelled))}")
    return labelled[click]


def _entries(control: Any, is_clicked: bool) -> Iterator[tuple[str, Any]]:
    name, kind = control.get("name"), _kind(control)
    if kind == "image" and is_clicked:
        yield from ((f"{name}.{axis}" if name else axis, "0") for axis in "xy")
    elif not name:
        return
    elif kind in ("submit", "image", "button", "reset"):
        if is_clicked:
            yield name, control.get("value", "")
    elif kind in ("checkbox", "radio"):
        if "checked" in control.attrib:
            yield name, control.get("value", "on")
    elif kind == "select":
        enabled = [option for option in control.iter("option") if not option.xpath(_IS_DISABLED)]
        chosen = [option for option in control.iter("option") if "selected" in option.attrib]
        if "multiple" not in control.attrib:
            chosen = chosen[-1:] or enabled[:1]
        for option in filter(set(enabled).__contains__, chosen):
            yield name, option.get("value", " ".join(option.text_content().split()))
    elif kind == "textarea":
        yield name, control.text_content().removeprefix("\n")
    else:
        yield name, ("", b"") if kind == "file" else control.get("value", "")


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
