"""A page's forms as a browser sees them: which controls each one owns, and what those send."""

import copy
import re
from bisect import bisect
from collections.abc import Iterator
from typing import Any

import turbohtml
from turbohtml import Element

_CONTROLS = ("input", "select", "textarea", "button")
_SPACES = re.compile(r"[\t\n\f\r ]+")
_SEND_A_DIRECTION = ("hidden", "text", "search", "tel", "url", "email", "password", "textarea")


def controls_by_form(document: turbohtml.Document, text: str) -> dict[Element, list[Element]]:
    """Each form with its enabled controls, all in the order of the page."""
    forms: dict[Element, list[Element]] = {form: [] for form in _elements(document, "form")}
    by_id = {element.attr("id"): element for element in reversed(document.select("[id]"))}
    # The parser gives a control to the form whose end tag is still to come, even if broken
    # nesting has closed the element. So the source decides, and not only the tree.
    marks: list[tuple[Any, Element | None]] = [(form.position, form) for form in forms]
    marks += [
        ((token.line, token.col), None)
        for token in turbohtml.tokenize(text, capture_attributes=False)
        if token.tag == "form" and token.type is turbohtml.TokenType.END_TAG
    ]
    marks.sort(key=lambda mark: mark[0])
    for control in _elements(document, *_CONTROLS):
        if (named := control.attr("form")) is not None:
            owner = by_id.get(named) if named else None
        else:
            passed = bisect(marks, control.position or (0, 0), key=lambda mark: mark[0])
            owner = (marks[passed - 1][1] if passed else None) or control.closest("form")
        if owner in forms:
            forms[owner].append(control)
    return {form: _usable(controls) for form, controls in forms.items()}


def _elements(document: turbohtml.Document, *tags: str) -> Iterator[Element]:
    for element in document.iter_elements(tags):
        is_in_template = any(isinstance(a, turbohtml.DocumentFragment) for a in element.ancestors)
        if element.namespace is turbohtml.Namespace.HTML and not is_in_template:
            yield element


def _usable(controls: list[Element]) -> list[Element]:
    """Of a group's radio buttons, the last that is checked unchecks the others."""
    checked = {c.attr("name"): c for c in controls if kind_of(c) == "radio" and c.checked}
    return [
        control
        for control in controls
        if not control.matches(":disabled")
        and (kind_of(control) != "radio" or checked.get(control.attr("name"), control) == control)
    ]


def kind_of(control: Element) -> str:
    written = (control.attr("type") or "").lower()
    if control.tag == "button":
        return written if written in ("button", "reset") else "submit"
    return written or "text" if control.tag == "input" else control.tag


def entries(control: Element, is_clicked: bool, encoding: str) -> Iterator[tuple[str, Any]]:
    """The names and values that a control adds to a submission."""
    name, kind, value = control.attr("name"), kind_of(control), control.attr("value")
    if kind == "image" and is_clicked:
        yield from ((f"{name}.{axis}" if name else axis, "0") for axis in "xy")
    elif not name:
        return
    elif kind in ("submit", "image", "button", "reset"):
        if is_clicked:
            yield name, "Submit" if value is None and control.tag == "input" else value or ""
    elif kind == "file":
        yield name, ("", b"")
    elif kind == "hidden" and name.lower() == "_charset_":
        yield name, encoding
    elif kind == "color":
        yield name, (value or "#000000").lower()
    else:
        # The parser's library knows each type's rules, but takes a form for its descendants.
        alone = Element("form")
        alone.append(copy.copy(control))
        for option in alone.select("option:not([value])"):
            option.attrs["value"] = _SPACES.sub(" ", option.text).strip(" ")
        yield from alone.form_data()
        if kind in _SEND_A_DIRECTION and (dirname := control.attr("dirname")):
            yield dirname, "rtl" if control.matches(":dir(rtl)") else "ltr"
