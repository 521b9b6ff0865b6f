import sys
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import attrs
import msgpack
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fetchman2 import UsageError
from fetchman2.packing import pack, pack_exactly, unpack
from fetchman2.web.headers import Headers

keys = st.text() | st.integers() | st.binary()
leaves = st.one_of(
    keys, st.none(), st.booleans(), st.floats(allow_nan=False), st.decimals(allow_nan=False),
    st.datetimes(), st.dates(), st.times(), st.timedeltas(), st.uuids(), st.sets(keys),
    st.integers(min_value=2**64),
)  # fmt: skip
values = st.recursive(
    leaves, lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)  # fmt: skip


@given(values)
def test_a_value_comes_back_equal_and_of_the_same_type(value):
    restored = unpack(pack(value))
    assert (restored, type(restored)) == (value, type(value))


@dataclass(frozen=True, slots=True)
class Boxed:
    held: Any


@dataclass
class Doubling:
    price: int

    def __post_init__(self):
        self.price *= 2


@attrs.define
class Attributed:
    _held: Any


class Model(pydantic.BaseModel):
    held: Any = pydantic.Field(None, alias="Held")
    url: pydantic.HttpUrl | None = None


class Colour(StrEnum):
    RED = "red"


class Row(dict):
    pass


Pair = namedtuple("Pair", "left right")
wrappers = st.sampled_from([
    Boxed, Attributed, lambda v: Model(Held=v), lambda v: Pair(v, 1), lambda v: OrderedDict(a=v),
    lambda v: Row(a=v), lambda v: defaultdict(list, a=v), lambda v: (v,), lambda v: [v],
])  # fmt: skip
special = st.sampled_from([
    Colour.RED, Path("a/b"), Counter("aab"), Doubling(2), Model(url="https://a.example/x"),
    datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris")),
])  # fmt: skip


@given(special | st.integers() | st.text() | st.dates(), st.lists(wrappers, max_size=3))
def test_items_and_containers_keep_their_classes_at_any_depth(value, wrappers):
    for wrap in wrappers:
        value = wrap(value)
    restored = unpack(pack_exactly(value))
    assert (restored, repr(restored)) == (value, repr(value))


def test_what_cannot_come_back_as_it_was_is_refused():
    loop = Doubling(1)
    loop.price = loop
    for value in (object(), Headers({"a": "b"}), defaultdict(lambda: 1), deque(), loop, len):
        with pytest.raises(UsageError, match="Cannot store"):
            pack_exactly({"held": value})


def test_stored_data_cannot_have_just_any_class_made():
    for name in ("subprocess:Popen", "antigravity:Thing"):
        stored = msgpack.packb(msgpack.ExtType(64, pack([name, None, {}])))
        with pytest.raises(UsageError, match=name):
            unpack(stored)
    assert "antigravity" not in sys.modules
