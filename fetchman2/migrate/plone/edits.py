"""Telling whether a person has changed an object since it was last written.

Its `modified` date cannot tell: it counts whole seconds, and moves or new children change it too.
So each field is noted as Plone gave it back, and compared before anything would destroy it.
"""

from collections.abc import Callable
from typing import Any

import msgspec

from fetchman2.migrate import markup
from fetchman2.web.request import digest

Marks = dict[str, str]

# They change with the object's place, state or neighbours, or no later write touches them.
_PASSING = frozenset(
    [
        "batching",
        "changeNote",
        "created",
        "exclude_from_nav",
        "id",
        "image_scales",
        "items",
        "items_total",
        "layout",
        "lock",
        "modified",
        "next_item",
        "parent",
        "previous_item",
        "review_state",
        "type_title",
        "version",
        "versioning_enabled",
        "working_copy",
        "working_copy_of",
    ]
)
_PLACE, _LINKS = "@id", "@links"


def digest_of(value: Any) -> str:
    return digest(msgspec.json.encode(value, order="sorted")).hex()


def marks_of(shown: dict[str, Any], bytes_of: Callable[[str], bytes]) -> Marks:
    """`shown` is an object's JSON, and `bytes_of` gives what one of its file fields holds."""
    values: dict[str, Any] = {_PLACE: shown["@id"], _LINKS: []}
    for name, value in shown.items():
        if not value or name in _PASSING or name.startswith("@"):
            continue
        if isinstance(value, dict) and "download" in value:
            value = [value.get("filename"), digest(bytes_of(name)).hex()]
        elif isinstance(value, dict) and isinstance(value.get("data"), str):
            value = _steady_html(value["data"], values[_LINKS])
        values[name] = value
    return {name: digest_of(value)[:12] for name, value in values.items()}


def differ(before: Marks, now: Marks) -> bool:
    ignored = {_PLACE, _LINKS} if before.get(_PLACE) != now[_PLACE] else set()
    if "effective" not in before:  # Publishing sets it.
        ignored.add("effective")
    return any(before.get(name) != now.get(name) for name in {*before, *now} - ignored)


def _steady_html(html: str, links: list[str]) -> str:
    """Plone makes links absolute from where the object is now, and describes an image once that
    exists. What is left without those is the same at any place and time."""
    tree = markup.parse(html)
    for image in tree.iter("img"):
        source, alt = image.get("src", ""), image.get("alt", "")
        image.attrib.clear()
        image.set("alt", f"{alt} {source.partition('/@@')[0].rpartition('/')[2]}")
    for element in tree.xpath(".//*[@href or @src or @srcset or @poster]"):
        for name in ("href", "src", "srcset", "poster"):
            if link := element.attrib.pop(name, None):
                links += [link] * (name == "href")
                element.set(name, link.partition("/@@")[0].rpartition("/")[2])
    return markup.inner_html(tree)
