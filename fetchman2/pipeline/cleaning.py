"""Pipelines that tidy items and turn bad ones away. `fetchman2 failed --items` lists the latter."""

from collections.abc import MutableMapping
from typing import Any

import msgspec
from itemadapter import ItemAdapter

from fetchman2.errors import DropItem, UsageError
from fetchman2.packing import pack_item
from fetchman2.pipeline.contract import ItemPipeline, current_passage, item_key
from fetchman2.processor.usage import is_filled
from fetchman2.web.request import digest


def _fields_of(item: Any) -> MutableMapping[str, Any]:
    return item if type(item) is dict else ItemAdapter(item)


def _names(owner: object, fields: tuple[Any, ...]) -> tuple[str, ...]:
    """Field names, given one by one or as one list."""
    names = tuple(fields[0]) if len(fields) == 1 and isinstance(fields[0], list | tuple) else fields
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{type(owner).__name__} takes field names, not {fields!r}.")
    return names


def _with_changes(item: Any, changes: dict[str, Any]) -> Any:
    """The same item where it can be changed, and a copy where it is frozen."""
    try:
        _fields_of(item).update(changes)
    except (AttributeError, ValueError):  # How dataclasses and attrs, and pydantic, refuse.
        if hasattr(item, "model_copy"):
            return item.model_copy(update=changes)
        return type(item)(**{**ItemAdapter(item), **changes})
    return item


class CleanWhitespace(ItemPipeline):
    """Trims text, in lists and dicts too, and makes each run of white space one space."""

    def __init__(self, *fields: str, keep_lines: bool = False) -> None:
        self._fields = _names(self, fields)
        self._keep_lines = keep_lines

    def process_item(self, item: Any) -> Any:
        changes = {
            name: cleaned
            for name, value in _fields_of(item).items()
            if (not self._fields or name in self._fields)
            and (cleaned := self._clean(value)) != value
        }
        return _with_changes(item, changes)

    def _clean(self, value: Any) -> Any:
        if isinstance(value, str):
            lines = value.splitlines() if self._keep_lines else [value]
            return "\n".join(" ".join(line.split()) for line in lines).strip()
        if type(value) in (list, tuple):
            return type(value)(map(self._clean, value))
        if type(value) is dict:
            return {name: self._clean(inner) for name, inner in value.items()}
        return value


class RequireFields(ItemPipeline):
    """Rejects an item in which any of these is absent, None, blank or empty."""

    def __init__(self, *fields: str) -> None:
        self._fields = _names(self, fields)
        if not self._fields:
            raise UsageError('RequireFields needs field names: RequireFields("title", "price").')

    def process_item(self, item: Any) -> None:
        values = _fields_of(item)
        if missing := [name for name in self._fields if not is_filled(values.get(name))]:
            raise DropItem(f"missing {', '.join(missing)}")


class Validate(ItemPipeline):
    """Rebuilds an item under its own class's types and validators. Dicts become `item_class`."""

    def __init__(self, item_class: type | None = None) -> None:
        if item_class is not None and not (
            isinstance(item_class, type) and ItemAdapter.is_item_class(item_class)
        ):
            raise UsageError(
                f"Validate takes a dataclass, attrs or pydantic class, not {item_class!r}."
            )
        self._item_class = item_class

    def process_item(self, item: Any) -> Any:
        kind: Any = self._item_class if isinstance(item, dict) else type(item)
        if kind is None:
            raise UsageError("A dict has no types to check. Name its class: Validate(Book).")
        values = dict(_fields_of(item))
        if hasattr(kind, "model_validate"):
            return self._by_pydantic(kind, values | (getattr(item, "model_extra", None) or {}))
        declared = ItemAdapter.get_field_names_from_class(kind) or values
        if unknown := [name for name in values if name not in declared]:
            raise DropItem(f"invalid {kind.__name__}: it has no field {unknown[0]!r}")
        try:
            return msgspec.convert(values, kind, strict=False)
        except ValueError as error:  # A validator's own, too.
            raise DropItem(f"invalid {kind.__name__}: {error}") from None

    def _by_pydantic(self, kind: Any, values: dict[str, Any]) -> Any:
        try:
            return kind.model_validate(values, by_name=True)
        except ValueError as error:
            faults: Any = getattr(error, "errors", list)()
            why = "; ".join(f"{'.'.join(map(str, f['loc']))}: {f['msg']}" for f in faults)
            raise DropItem(f"invalid {kind.__name__}: {why or error}") from None


class DropDuplicates(ItemPipeline):
    """Keeps the run's first item with these values, over all workers. No fields: the whole item.

    The commit has the last word, so a page that is retried or redone never loses to itself.
    What is already known here is dropped here, to keep it from the pipelines that follow.
    """

    def __init__(self, *fields: str) -> None:
        self._fields = _names(self, fields)

    def process_item(self, item: Any) -> None:
        values = item_key(item, self._fields) if self._fields else dict(_fields_of(item))
        if self._fields and not any(map(is_filled, values)):
            return  # Items without a key are not copies of each other.
        passage = current_passage.get()
        if passage.unique is not None:
            raise UsageError("An item can pass through only one DropDuplicates.")
        key = digest(pack_item([type(item).__name__, self._fields, _ordered(values)])).hex()
        if passage.is_claimed(key):
            raise DropItem(f"duplicate {', '.join(self._fields) or 'item'}")
        passage.unique = key


def _ordered(value: Any) -> Any:
    """Equal values must pack to equal bytes, in any process."""
    if isinstance(value, dict):
        return {name: _ordered(value[name]) for name in sorted(value, key=repr)}
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    return list(map(_ordered, value)) if isinstance(value, list | tuple) else value
