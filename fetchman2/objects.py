"""Takes a user's object apart into data, and puts it together again as its own class.

Unlike pickle, this imports nothing and calls nothing that the data names: the class must be
loaded already, and be an item, a container, an enum, a path, a time zone's date or a URL.
"""

import sys
from collections import OrderedDict, defaultdict
from datetime import datetime
from enum import Enum
from functools import lru_cache
from pathlib import Path, PurePath
from typing import Any
from weakref import WeakValueDictionary
from zoneinfo import ZoneInfo

from fetchman2.errors import UnknownClass

_CONTAINERS: tuple[Any, ...] = (defaultdict, OrderedDict, dict, list, tuple, set, frozenset)
_FACTORIES = {kind.__name__: kind for kind in (list, set, dict, int, float, str)}
_RUN_AS = ("__main__", "_processor_")  # What a file's module is called when it is the program.
_stored: WeakValueDictionary[str, type] = WeakValueDictionary()


def take_apart(value: Any) -> list[Any] | None:
    """The class's name, the contents and the attributes. None if it is no such object."""
    kind, contents, attributes = type(value), None, dict[str, Any]()
    if isinstance(value, Enum):
        contents = value.value
    elif _is_text(kind):
        contents = str(value)
    elif kind is datetime:
        contents = [value.replace(tzinfo=None).isoformat(), value.tzinfo.key, value.fold]
    elif (base := _container_of(kind)) or _is_item(kind):
        contents = base and (dict(value.items()) if isinstance(value, dict) else list(value))
        state: Any = object.__getstate__(value)  # Its `__dict__`, or that and its slots.
        for part in state if isinstance(state, tuple) else [state]:
            attributes.update(part or {})
        if base is defaultdict:
            attributes["default_factory"] = _factory_name(value.default_factory)
    else:
        return None
    _stored[name := _name_of(kind)] = kind
    return [name, contents, attributes]


def put_together(name: str, contents: Any, attributes: dict[str, Any]) -> Any:
    """No `__init__` or validator runs, since each has had its effect on these values already."""
    kind: Any = _class_named(name)
    if issubclass(kind, Enum) or _is_text(kind):
        return kind(contents)
    if kind is datetime:
        moment, zone, fold = contents
        return datetime.fromisoformat(moment).replace(tzinfo=ZoneInfo(zone), fold=fold)
    if (base := _container_of(kind)) in (tuple, frozenset):
        value = base.__new__(kind, contents)
    elif base:
        value = base.__new__(kind)
        (base.extend if base is list else base.update)(value, contents)
        if base is defaultdict:
            attributes["default_factory"] = _FACTORIES.get(attributes["default_factory"])
    elif _is_item(kind):
        value = object.__new__(kind)
    else:
        raise UnknownClass(f"The stored {name} is no longer an item's class.")
    for attribute, held in attributes.items():
        object.__setattr__(value, attribute, held)
    return value


def _container_of(kind: type) -> Any:
    return next((base for base in _CONTAINERS if issubclass(kind, base)), None)


def _is_text(kind: type) -> bool:
    is_url = kind.__module__.startswith("pydantic") and hasattr(kind, "unicode_string")
    return is_url or issubclass(kind, PurePath)


def _is_item(kind: type) -> bool:
    from itemadapter import ItemAdapter

    return ItemAdapter.is_item_class(kind)


def _factory_name(factory: Any) -> str | None:
    if factory is not None and factory not in _FACTORIES.values():
        raise TypeError(f"a defaultdict's factory must be one of {', '.join(_FACTORIES)}.")
    return factory and factory.__name__  # type: ignore[no-any-return]


def _name_of(kind: type) -> str:
    """The same whether the class's file is run by Python, run by fetchman2, or imported."""
    home = kind.__module__
    if home.startswith(_RUN_AS):
        home = Path(getattr(sys.modules.get(home), "__file__", None) or home).stem
    return f"{home}:{kind.__qualname__}"


def _class_named(name: str) -> type:
    if (kind := _stored.get(name) or _search(name, len(sys.modules))) is None:
        raise UnknownClass(
            f"A stored value is of the class {name}, which this program has not loaded. "
            "Bring the class back, or begin again with --restart."
        )
    return kind


@lru_cache(maxsize=256)
def _search(name: str, _modules_loaded: int) -> type | None:
    """Among all classes, since one that a function defines is in no module's names."""
    wanted, pending, seen = name.partition(":")[2], list[type]([object]), set[type]()
    while pending:
        kinds = set[type](type.__subclasses__(pending.pop())) - seen
        seen |= kinds
        pending += kinds
        for kind in kinds:
            if kind.__qualname__ == wanted and _name_of(kind) == name:
                return _stored.setdefault(name, kind)
    return None
