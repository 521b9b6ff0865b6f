import json
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import uuid4

import duckdb
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.outputs import read, write

from fetchman2.stores.formats import to_json


def test_values_keep_their_types():
    item = {
        "text": "007", "flag": True, "count": 2**62, "huge": 10**30, "ratio": 0.1,
        "price": Decimal("1.50"), "raw": b"\0", "day": date(2026, 1, 2), "at": time(1, 2),
        "seen": datetime(2026, 1, 2, 3, 4, 5, 6), "zoned": datetime(2026, 1, 2, tzinfo=UTC),
        "lasts": timedelta(1), "tags": ["a", None], "offers": [{"price": 1.5}], "none": None,
    }  # fmt: skip
    write("items.parquet", [item])
    assert read("items.parquet") == [item]


def test_the_schema_fits_the_last_item_as_well_as_the_first():
    first = {"price": 1, "exact": 100, "tags": [], "size": {"w": 1}, "id": uuid4()}
    last = {"price": 1.5, "exact": Decimal("0.125"), "tags": {"a"}, "size": {"h": 2}}
    write("items.parquet", [first] * 1500, [last])
    rows = duckdb.sql("SELECT * FROM 'items.parquet'").fetchall()
    assert rows[0] == (1, 100, [], {"w": 1, "h": None}, str(first["id"]))
    assert rows[-1] == (1.5, Decimal("0.125"), ["a"], {"w": None, "h": 2}, None)


def test_a_field_of_several_kinds_is_json(caplog):
    write("items.parquet", [{"v": 7}, {"v": "7"}, {"v": None}, {"v": {}}])
    assert [item["v"] for item in read("items.parquet")] == ["7", '"7"', None, "{}"]
    assert "as JSON" in caplog.text


def test_a_large_output_has_several_row_groups():
    write("items.parquet", [{"n": n, "text": "x" * 2**20} for n in range(20)])
    assert [item["n"] for item in read("items.parquet")] == list(range(20))
    assert duckdb.sql(
        "SELECT num_row_groups FROM parquet_file_metadata('items.parquet')"
    ).fetchall() == [(2,)]


scalars = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_nan=False), st.text(max_size=3),
    st.decimals(allow_nan=False), st.datetimes(timezones=st.sampled_from([None, UTC])),
    st.dates(), st.timedeltas(), st.binary(max_size=3),
)  # fmt: skip
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.frozensets(st.integers(), max_size=1)
        | st.fixed_dictionaries({"k": inner})
    ),
    max_leaves=4,
)


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(values, min_size=1, max_size=3))
def test_any_values_come_back_equal_or_as_their_json(tmp_path_factory, given_values):
    name = str(tmp_path_factory.mktemp("parquet") / "items.parquet")
    assert write(name, [{"v": value} for value in given_values]) == []
    for value, item in zip(given_values, read(name), strict=True):
        assert item["v"] == value or json.loads(item["v"]) == json.loads(to_json(value))
