"""A page's JSON-LD and microdata, as one list of dicts in JSON-LD's shape."""

import html
import json
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

from fetchman2.errors import Refused

if TYPE_CHECKING:
    from turbohtml import MicrodataItem

Thing = dict[str, Any]

SCRIPTS = 'script[type*="ld+json" i]::text'
SCOPES = "[itemscope]::attr(itemscope)"
_DECODER = json.JSONDecoder(strict=False)  # A string may hold a line break.
_BEFORE_A_VALUE = re.compile(r"(?:<!\[CDATA\[|/\*.*?(?:\*/|\Z)|[^{\[])*+", re.S)
_ESCAPE = re.compile(r'\\(["\\/bfnrt]|u(?=[0-9a-fA-F]{4}))')
# The repair library misreads some escapes, so they pass through it as noncharacters.
_MASKS = {letter: chr(0xFDD0 + number) for number, letter in enumerate('"\\/bfnrtu')}
_UNMASK = {ord(mask): f"\\{letter}" for letter, mask in _MASKS.items()}


def things(
    scripts: Iterable[str], microdata: str | None, url: str, kind: str | None
) -> list[Thing]:
    """`microdata` is the page's text, if it has any. `kind` is the `@type` that is wanted."""
    try:
        found = [thing for script in scripts for thing in _flat(list(_values(script)), None)]
        found += _microdata(microdata, url) if microdata else ()
    except RecursionError:
        raise Refused("max_nesting", "The structured data is nested too deeply") from None
    return found if kind is None else list(_of_type(found, _short(kind)))


def properties(found: list[Thing]) -> dict[str, list[str]]:
    """The texts of each property, at any depth. Those of outer things come first."""
    texts: dict[str, list[str]] = {}
    waiting = list(found)
    for thing in waiting:
        for name, value in thing.items():
            for one in value if type(value) is list else (value,):
                if type(one) is str:
                    texts.setdefault(name, []).append(one)
                elif type(one) is dict:
                    waiting.append(one)
    return texts


def _values(script: str) -> Iterator[Any]:
    """A script may hold several values, with comments or a CDATA section around them."""
    if '"' not in script:  # A template has escaped it as if it were HTML.
        script = html.unescape(script)
    at = 0
    while (before := _BEFORE_A_VALUE.match(script, at)) and (at := before.end()) < len(script):
        try:
            value, at = _DECODER.raw_decode(script, at)
        except ValueError:
            yield _repaired(script[at:])
            return
        yield value


def _repaired(text: str) -> Any:
    from json_repair import repair_json

    masked = _ESCAPE.sub(lambda escape: _MASKS[escape[1]], text)
    try:
        # In a list, since of two objects side by side it may keep only the last.
        mended = repair_json(f"[{masked}]", skip_json_loads=True, ensure_ascii=False)
        return _DECODER.decode(mended.translate(_UNMASK))
    except ValueError:
        return None


def _flat(value: Any, context: Any) -> Iterator[Thing]:
    if isinstance(value, list):
        for member in value:
            yield from _flat(member, context)
    elif isinstance(value, dict):
        context, graph = value.get("@context", context), value.pop("@graph", None)
        if value.keys() - {"@context", "@id"}:
            yield {"@context": context, **value} if context else value
        yield from _flat(graph, context)


def _of_type(found: list[Thing], kind: str) -> Iterator[Thing]:
    """Things inside others count too, since one site's product is another's `mainEntity`."""
    waiting: list[Any] = found[::-1]
    while waiting:
        if isinstance(value := waiting.pop(), list):
            waiting += reversed(value)
        elif isinstance(value, dict):
            types = value.get("@type")
            if kind in (
                _short(str(one)) for one in (types if isinstance(types, list) else [types])
            ):
                yield value
            else:
                waiting += reversed(value.values())


def _short(kind: str) -> str:
    """`Product`, `schema:Product` and `https://schema.org/product` are one type."""
    return _split(kind)[1].rpartition(":")[2].lower()


def _split(kind: str) -> tuple[str, str]:
    """A type's vocabulary, and its name there."""
    vocabulary, _, name = kind.strip().rstrip("/").replace("#", "/").rpartition("/")
    return vocabulary, name


def _microdata(text: str, url: str) -> list[Thing]:
    from turbohtml import Element

    from fetchman2.web import html5

    document = html5.read(text)
    # Sites write these two for search engines, which accept them. The standard does not.
    for element in document.select("[itemprop][content]:not(meta, [itemscope])"):
        stated = {name: element.attr(name) or "" for name in ("itemprop", "content")}
        element.insert(0, Element("meta", stated))
        del element.attrs["itemprop"]
    referred = {n for e in document.select("[itemref]") for n in (e.attr("itemref") or "").split()}
    for element in document.select("[itemscope][itemprop]:not([itemscope] *)"):
        if not any(
            e.attr("id") in referred
            for e in (element, *element.ancestors)
            if isinstance(e, Element)
        ):
            del element.attrs["itemprop"]
    return [_thing(item, "") for item in document.microdata(url) if item.type or item.properties]


def _thing(item: "MicrodataItem", context: str) -> Thing:
    thing: Thing = {}
    if types := [_split(kind) for kind in (item.type or "").split()]:
        if types[0][0] not in ("", context):
            thing["@context"] = context = types[0][0]
        thing["@type"] = _one_or_all([name for _, name in types])
    if item.id:
        thing["@id"] = item.id
    for name, values in item.properties.items():
        thing[name] = _one_or_all(
            [" ".join(v.split()) if isinstance(v, str) else _thing(v, context) for v in values]
        )
    return thing


def _one_or_all(values: list[Any]) -> Any:
    return values[0] if len(values) == 1 else values
