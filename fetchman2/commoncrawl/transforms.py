"""Small steps for PageExtractor, under CmonCrawl's names. A None passes through all of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from functools import reduce
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bs4 import Tag

Step = Callable[[Any], Any]
ByField = Mapping[str, Step | Sequence[Step]]


def get_tag_transform(tag_desc: str) -> Step:
    """A step from an element to the first that a CSS selector finds in it."""
    return lambda tag: tag.select_one(tag_desc)


def get_tags_transform(tag_desc: str) -> Step:
    """A step from an element to all that a CSS selector finds in it."""
    return lambda tag: tag.select(tag_desc)


def get_attribute_transform(attr_name: str) -> Step:
    """A step from an element to one of its attributes."""
    return lambda tag: tag.get(attr_name)


def get_text_transform(tag: "Tag", recursive: bool = True) -> str | None:
    """All the text within the tag, or else only its own first piece."""
    holder = tag if recursive else tag.find(string=True, recursive=False)
    return None if holder is None else holder.get_text()


def get_text_list_transform(sep: str = "") -> Step:
    """A step from elements to their joined text."""
    return lambda tags: sep.join(tag.get_text() for tag in tags)


def chain_transforms(trans: Step | Sequence[Step]) -> Step:
    """One step that applies these in turn, and stops at None."""
    steps = [trans] if callable(trans) else trans
    return lambda first: reduce(lambda got, step: got if got is None else step(got), steps, first)


def all_same_transform(fields: Iterable[str], fc: Step | Sequence[Step]) -> ByField:
    """The same steps for each of these fields."""
    return dict.fromkeys(fields, fc)


def transform(values: Mapping[str, Any], transforms: ByField) -> dict[str, Any]:
    """The values, each after its field's steps."""
    return {name: chain_transforms(transforms.get(name, ()))(values[name]) for name in values}


def extract_transform(
    tag: "Tag | None", extract_dict: Mapping[str, str], extract_transform_dict: ByField
) -> dict[str, Any]:
    """Each field's first element by its CSS selector, after that field's steps."""
    if tag is None:
        return {}
    found = {name: tag.select_one(selector) for name, selector in extract_dict.items()}
    return transform(found, extract_transform_dict)


def combine_dicts(dicts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """For each field, the first value that is not None."""
    combined: dict[str, Any] = {}
    for fields in dicts:
        combined |= {name: fields[name] for name in fields if combined.get(name) is None}
    return combined


def must_exist_filter(soup: "Tag", filter_list: Iterable[str]) -> bool:
    """Whether each of these CSS selectors finds something."""
    return all(soup.select_one(selector) is not None for selector in filter_list)


def must_not_exist_filter(soup: "Tag", filter_list: Iterable[str]) -> bool:
    """Whether none of these CSS selectors finds anything."""
    return all(soup.select_one(selector) is None for selector in filter_list)


def check_required(
    required_fields: Mapping[str, bool], extractor_name: str = "", non_empty: bool = False
) -> Callable[[Mapping[str, Any], Any], bool]:
    """A validator: every field is there, and those marked True have a value."""

    def is_filled(value: Any) -> bool:
        return value is not None and not (non_empty and isinstance(value, Sized) and not len(value))

    return lambda item, _metadata: all(
        name in item and (not needed or is_filled(item[name]))
        for name, needed in required_fields.items()
    )
