"""Decides from a selector alone how it can be answered, and puts it in the scan's terms.

frostwork takes a selector that begins with `/`, `./` or `normalize-space(` for XPath, and any
other for CSS. The selectors that come out of here follow that rule.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import frostwork

_QUOTED = re.compile(r""""[^"]*"|'[^']*'""")
_ENDS_IN_VALUE = re.compile(r"(?:::text|::attr\([^()]*\)|\btext\(\)|/@[\w:-]+)\s*\Z")
_XPATH_START = ("/", "./", "normalize-space(")
_STRING_OF = re.compile(r"(string|normalize-space)\(\s*(.*?)\s*\)", re.S)
_RELATIVE_STEP = re.compile(r"[a-z@*]")
# In XPath every string contains the empty one. frostwork follows CSS, where none does.
_EMPTY_OPERAND = re.compile(r""",\s*(?:""|'')""")
_SPACES = re.compile(r"[ \t\r\n]+")
_LEADS_OUT = re.compile(
    r"""(?:^|[\s(\[|,=<>+-]|(?<![/:])\*|[\])'](?:or|and|div|mod))/  # A path from the root.
    | \.\. | (?:parent|ancestor|ancestor-or-self|following|preceding|namespace)\s*::
    | (?<![\w-])(?!(?:text|node|comment|contains|starts-with|concat|not|count|position|last|string|
        normalize-space|string-length|substring|substring-before|substring-after|translate|name|
        local-name|boolean|number|sum|true|false|has-class|and|or|mod)\s*\()[\w-]++\s*\(""",
    re.X,
)
_FIRST_STEP_DOWN = re.compile(
    r"""\s*(?:descendant-or-self::([\w*-]++)|(?:\.//?|descendant::)?[\w*][\w-]*+)(?!\s*(?:::|\())
    (?:\[(?:[^\[\]]|\[[^\[\]]*+\])*+\]|[\w/@*:.-]|\(\))*+\s*\Z""",
    re.X,
)
_PAGES_OF_ONLY_A_FRAME = ("x", "<head></head>x")


class Scannable(NamedTuple):
    selector: str
    gives_elements: bool = False
    # For XPath's string functions: makes the one result from the first match's string value.
    function: Callable[[str], str] | None = None


def is_xpath(selector: str) -> bool:
    return selector.startswith(_XPATH_START)


@lru_cache(maxsize=4096)
def on_page(query: str, syntax: str) -> Scannable | None:
    """None if the selector needs the tree."""
    if (wanted := _translated(query, syntax, in_row=False)) is None:
        return None
    if wanted.gives_elements and wanted.function is _normalize_space:
        wanted = Scannable(f"normalize-space({wanted.selector})")
    if not wanted.gives_elements:
        return wanted if frostwork.check([wanted.selector]).ok else None
    return wanted if wanted.function is None and _can_be_rows(wanted.selector) else None


@lru_cache(maxsize=4096)
def in_rows(rows: str, query: str, syntax: str) -> Scannable | None:
    """The same for a selector inside each of the elements that `rows` selects."""
    if (wanted := _translated(query, syntax, in_row=True)) is None:
        return None
    fields = {"field": wanted.selector}
    if wanted.gives_elements and wanted.function:
        fields["text"] = text_below(wanted.selector)
    return wanted if frostwork.check([], [(rows, fields)]).ok else None


@lru_cache(maxsize=4096)
def nested(rows: str, inner: str) -> str | None:
    """One selector for the `inner` elements of all rows."""
    if is_xpath(rows) != is_xpath(inner):
        return None
    joined = rows + inner[1:] if is_xpath(rows) else f"{rows} {inner}"
    return joined if _can_be_rows(joined) else None


@lru_cache(maxsize=4096)
def stays_inside(path: str, tag: str) -> bool:
    """Whether an XPath, put to an element of this name, can look at nothing outside it."""
    bare = _QUOTED.sub("''", path)
    if _LEADS_OUT.search(bare):
        return False
    # The siblings of anything below the element are inside it too, but its own are not.
    starts = map(_FIRST_STEP_DOWN.match, bare.split("|"))
    return "-sibling" not in bare or all(start and start[1] not in (tag, "*") for start in starts)


def text_below(path: str) -> str:
    return f"{path}//text()"


def _translated(query: str, syntax: str, *, in_row: bool) -> Scannable | None:
    selector, function = query.strip(" \t\r\n"), None
    if syntax == "xpath":
        if call := _STRING_OF.fullmatch(selector):
            selector, function = call[2] or ".", str if call[1] == "string" else _normalize_space
            if in_row and selector == ".":
                return Scannable(selector, True, function)
        if in_row and _RELATIVE_STEP.match(selector):
            selector = f"./{selector}"
        elif not in_row and selector.startswith("//@"):
            selector = f"/html{selector}"
        # Inside a row, a path that begins with a slash means the whole page.
        starts = "./" if in_row else ("/", "./")
        if not selector.startswith(starts) or _EMPTY_OPERAND.search(selector):
            return None
    elif is_xpath(selector) or selector == ".":
        return None
    members = _QUOTED.sub("", selector).split("," if syntax == "css" else "|")
    are_values = {bool(_ENDS_IN_VALUE.search(member)) for member in members}
    return Scannable(selector, are_values == {False}, function) if len(are_values) == 1 else None


def _can_be_rows(selector: str) -> bool:
    """<html>, <head> and <body> cannot, since a page need not write their tags."""
    page = frostwork.Page().many("rows", selector, {})
    return page.check().ok and not any(
        page.extract(frame).get_all("rows") for frame in _PAGES_OF_ONLY_A_FRAME
    )


def _normalize_space(text: str) -> str:
    return _SPACES.sub(" ", text).strip(" ")
