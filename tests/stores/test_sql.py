import json
import sqlite3
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import count
from uuid import uuid4

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from support.databases import query
from support.outputs import read, records_of, slow, write

from fetchman2 import StoreError, StoreUnavailable, UsageError
from fetchman2.stores.targets import store_for

few = settings(max_examples=15, suppress_health_check=[HealthCheck.function_scoped_fixture])
tables = (f"table_{number}" for number in count())


@pytest.fixture(params=["sqlite", *slow("postgres", "mariadb")])
def url(request, new_target):
    return new_target(request.param)


@pytest.fixture(params=slow("postgres", "mariadb"))
def server_url(request, new_target):
    return new_target(request.param)


def column(url, name, table="items"):
    return sorted((row[name] for row in read(url, table)), key=lambda v: (v is None, v))


def as_clerk(url, table):
    """The URL for a user who may read and write this table, and nothing else."""
    user = f"clerk_{uuid4().hex[:8]}"
    if url.startswith("mysql"):
        query(url, f"CREATE USER {user} IDENTIFIED BY 'p@ss'")
    else:
        query(url, f"CREATE USER {user}")
        query(url, f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {user}")
    query(url, f"GRANT SELECT, INSERT, UPDATE ON {table} TO {user}")
    return f"{url.partition('://')[0]}://{user}:p%40ss@{url.partition('@')[2]}"


def test_values_keep_their_types(url):
    item = {
        "text": "007 中文 😀",
        "flag": True,
        "count": 2**62,
        "huge": 10**30,
        "ratio": 0.1 + 0.2,
        "price": Decimal("12345678901234567890.10"),
        "raw": b"\x00\xff'",
        "seen": datetime(2026, 1, 2, 3, 4, 5, 678901),
        "zoned": datetime(2026, 1, 2, 3, tzinfo=timezone(timedelta(hours=2))),
        "day": date(2026, 1, 2),
        "nested": {"tags": ["a", 1, None]},
        "long": "x" * 100_000,
        "absent": None,
    }
    assert write(url, [item]) == []
    assert write(url, [item]) == []  # Into the columns as a later run finds them.
    expected = dict(item)
    if url.startswith("sqlite"):
        expected |= {name: str(item[name]) for name in ("huge", "price", "seen", "zoned", "day")}
    elif url.startswith("mysql"):
        expected["zoned"] = datetime(2026, 1, 2, 1)
    if not url.startswith("postgres"):
        expected["nested"] = '{"tags":["a",1,null]}'
    assert read(url) == [expected, expected]


def test_rarer_types_are_stored_too(url):
    item = {"id": uuid4(), "opens": time(9, 30, 0, 5), "lasts": timedelta(hours=1), "set": {1}}
    assert write(url, [item]) == write(url, [item]) == []
    assert str(read(url)[1]["id"]) == str(item["id"])


def test_later_fields_get_columns(url):
    assert write(url, [{"a": 1}, {"a": 2, "b": "x"}], [{"c": 1.5}]) == []
    assert sorted(read(url), key=str) == [
        {"a": 1, "b": None, "c": None},
        {"a": 2, "b": "x", "c": None},
        {"a": None, "b": None, "c": 1.5},
    ]


def test_a_field_that_was_only_none_takes_the_kind_of_its_first_value(url):
    write(url, [{"stock": None, "tags": None}])
    assert write(url, [{"stock": 7, "tags": ["a"]}]) == []
    assert column(url, "stock") == [7, None]


@pytest.mark.parametrize("fraction", [10.5, Decimal("10.50")])
def test_an_integer_column_is_widened_for_a_fraction(url, fraction):
    assert write(url, [{"price": 10}], [{"price": 11}, {"price": fraction}]) == []
    assert sorted(Decimal(str(price)) for price in column(url, "price")) == [10, 10.5, 11]


@pytest.mark.parametrize(
    ("first", "second"),
    [("007", 7), (7, "007"), (7, True), (True, 1), (2**60 + 1, 0.5), (0.5, 2**60 + 1), ("a", [1])],
)
@pytest.mark.parametrize("together", [True, False])
def test_a_value_of_another_kind_is_refused_not_converted(url, first, second, together):
    items = [{"v": first}, {"v": second}]
    [reason] = write(url, items) if together else write(url, items[:1], items[1:])
    assert "cannot hold" in reason
    assert column(url, "v") == [first]


def test_without_a_key_each_run_adds_its_rows(url):
    write(url, [{"a": 1}, {"a": 1}])
    write(url, [{"a": 1}])
    assert column(url, "a") == [1, 1, 1]


def test_a_key_updates_the_fields_that_an_item_has(url):
    target, day = f"{url}?table=prices&key=sku,day", date(2026, 1, 2)
    write(target, [{"sku": "a", "day": day, "price": 1, "name": "A"}, {"sku": "A", "day": day}])
    reasons = write(target, [{"sku": "a", "day": day, "price": n} for n in (2, 3)] + [{"sku": "b"}])
    assert reasons == ["it has no value for the key field 'day'"]
    found = {row["sku"]: (row["price"], row["name"]) for row in read(url, "prices")}
    assert found == {"a": (3, "A"), "A": (None, None)}


def test_keys_of_any_length_stay_apart_and_the_url_beats_the_defaults(url):
    items = [{"url": "http://a.example/" + "x" * 20_000 + end} for end in ("a", "A", "a ", "a")]
    write(store_for(url, table="pages", key=["url"]), items)
    write(store_for(f"{url}?table=all_pages", table="pages"), items)
    assert (len(read(url, "pages")), len(read(url, "all_pages"))) == (3, 4)


@few
@given(name=st.text(min_size=1), value=st.text())
@example(name='a"); DROP TABLE items; --', value="'); DROP TABLE items; --")
@example(name="100% :x ? %s %(y)s $1", value="\\' %s %(y)s")
@example(name="a`b", value="`")
@example(name="select", value="")
@example(name="x" * 70, value="a")
@example(name="_KEY", value="a")
def test_any_name_and_text_is_stored_as_it_is_or_refused(url, name, value):
    table = next(tables)
    reasons = write(f"{url}?table={table}", [{"plain": "a"}, {name: value}])
    rows = [{k: v for k, v in row.items() if v is not None} for row in read(url, table)]
    assert {"plain": "a"} in rows
    assert len(rows) == 1 if reasons else {name: value} in rows
    if name.isascii() and f"{name}{value}".isprintable() and len(name) < 60:
        assert not reasons or name != name.rstrip() or "`" in name or name.lower() == "_key"


@few
@given(st.lists(st.integers() | st.floats() | st.decimals(), min_size=1, max_size=5))
def test_any_number_is_stored_exactly_or_refused(url, numbers):
    table = next(tables)
    batches = ([{"n": n, "v": number}] for n, number in enumerate(numbers))
    refusals, rows = write(f"{url}?table={table}", *batches), read(url, table)
    assert len(rows) + len(refusals) == len(numbers)
    if (first := Decimal(numbers[0])).is_finite() and abs(first) < 10**9:
        assert 0 in [row["n"] for row in rows]  # Nothing stands in the way of an ordinary first.
    for row in rows:
        assert Decimal(str(row["v"])) == Decimal(str(numbers[row["n"]])) or row["v"] != row["v"]


def test_a_table_name_stays_a_name(url):
    assert write(f"{url}?table=a%22%60%25s%3B+b", [{"a": 1}], [{"b": 1}]) == []
    assert read(url, '`a"``%s; b`' if url.startswith("mysql") else '"a""`%s; b"')


def test_bad_rows_do_not_sink_their_batch(url):
    query(url, "CREATE TABLE items (n INTEGER CHECK (n % 10 > 0), name VARCHAR(5) NOT NULL)")
    items = [{"n": n, "name": "ok"} for n in range(1, 30)]
    items += [{"n": 31, "name": "too long"}, {"n": 32}, {"n": 33, "name": "x", "N": 1}, {1: 2}]
    assert len(write(url, items)) == 6
    assert column(url, "n") == [n for n in range(1, 30) if n % 10]


def test_an_existing_table_keeps_its_defaults_and_is_keyed_by_its_primary_key(url):
    query(url, "CREATE TABLE items (sku VARCHAR(9) PRIMARY KEY, n INTEGER DEFAULT 5, tags TEXT)")
    assert write(url, [{"SKU": "a"}], [{"sku": "a", "tags": ["x"]}]) == []
    assert read(url) == [{"sku": "a", "n": 5, "tags": '["x"]'}]


def test_a_key_needs_no_unique_index(url):
    query(url, "CREATE TABLE items (sku TEXT, n INTEGER)")
    write(f"{url}?key=sku", [{"sku": "a", "n": 1}, {"sku": "a", "n": 1}], [{"sku": "a", "n": 2}])
    assert read(url) == [{"sku": "a", "n": 2}]


def test_a_clash_on_another_unique_column_overwrites_nothing(url):
    query(url, "CREATE TABLE items (sku VARCHAR(9) UNIQUE, ean INTEGER UNIQUE)")
    assert len(write(f"{url}?key=sku", [{"sku": "a", "ean": 1}, {"sku": "b", "ean": 1}])) == 1
    assert read(url) == [{"sku": "a", "ean": 1}]


def test_a_key_that_the_table_lacks_is_named_before_the_crawl(url):
    query(url, "CREATE TABLE items (sku TEXT)")
    with (
        pytest.raises(UsageError, match="Did you mean 'sku'"),
        closing(store_for(f"{url}?key=skus")) as store,
    ):
        store.open()


@pytest.mark.parametrize("has_arrived", [True, False])
def test_a_table_without_any_key_takes_a_repeated_batch_once(url, has_arrived):
    query(url, "CREATE TABLE items (n INTEGER, name CHAR(5))")
    items = [{"n": n, "name": "a"} for n in (1, 1, 2, 3)]
    write(url, items)  # An earlier run, with the very same rows.
    records = records_of(*items)
    with closing(store_for(url)) as killed, closing(store_for(url)) as heir:
        checkpoint = killed.prepare(b"")
        if has_arrived:
            killed.write(records[:3], checkpoint)
        heir.write(records, heir.prepare(checkpoint))
    assert column(url, "n") == [1, 1, 1, 1, 2, 2, 3, 3]


def test_another_writers_rows_are_not_taken_for_a_repeated_batch(url):
    query(url, "CREATE TABLE items (sku TEXT, day DATE, price NUMERIC(6, 2), seen TIMESTAMP NULL)")
    item = {"sku": "a", "price": Decimal("1.10"), "seen": datetime(2026, 1, 1, 12)}
    records = records_of(*(item | {"day": date(2026, 1, day)} for day in (2, 3)))
    with closing(store_for(url)) as killed, closing(store_for(url)) as heir:
        checkpoint = killed.prepare(b"")
        write(url, [item | {"day": date(2026, 1, 1)}])
        killed.write(records[:1], checkpoint)
        heir.write(records, heir.prepare(checkpoint))
    assert [str(day)[-1] for day in column(url, "day")] == ["1", "2", "3"]


@pytest.mark.slow
def test_mysql_tables_with_a_prefix_index_or_without_transactions(mariadb):
    url = mariadb.new_database()
    query(url, "CREATE TABLE pages (url TEXT, UNIQUE (url(3)))")
    assert len(write(f"{url}?table=pages&key=url", [{"url": "abc1"}, {"url": "abc2"}])) == 1
    assert read(url, "pages") == [{"url": "abc1"}]
    query(url, "CREATE TABLE items (n TINYINT) ENGINE MyISAM")
    assert len(write(url, [{"n": 1}, {"n": 2}, {"n": 300}, {"n": 3}])) == 1
    assert column(url, "n") == [1, 2, 3]


def test_two_writers_can_grow_one_table(url):
    with closing(store_for(url)) as one, closing(store_for(url)) as other:
        one.prepare(b"")
        other.prepare(b"")
        for store in (one, other):
            assert not store.write(records_of({"a": 1}), b"").rejected
    assert column(url, "a") == [1, 1]


@pytest.mark.parametrize("options", ["", "?key=sku"])
def test_an_existing_table_needs_no_ddl_rights(server_url, options):
    query(server_url, "CREATE TABLE items (id SERIAL PRIMARY KEY, sku VARCHAR(9) UNIQUE)")
    items = [{"sku": "a", "empty": None}, {"sku": "b", "colour": "red"}, {"sku": "c"}]
    [reason] = write(as_clerk(server_url, "items") + options, items)
    assert "no column 'colour', and the table cannot be altered" in reason
    assert column(server_url, "sku") == ["a", "c"]


def test_a_table_that_cannot_be_created_stops_the_crawl(server_url):
    query(server_url, "CREATE TABLE other (a TEXT)")
    with pytest.raises(StoreError, match="denied") as raised:
        write(as_clerk(server_url, "other"), [{"a": 1}])
    assert not isinstance(raised.value, StoreUnavailable)
    assert "p%40ss" not in str(raised.value)


@pytest.mark.parametrize(
    ("sql_type", "fits", "does_not"),
    [
        ("NUMERIC(6, 2)", Decimal("1.250"), Decimal("1.255")),
        ("NUMERIC(6, 2)", 1.25, 12345),
        ("SMALLINT", 3.0, 3.5),
        ("SMALLINT", 3, 70_000),
        ("FLOAT(24)", 0.25, 0.123456789),
        ("VARCHAR(3)", "abc", "abc "),
        ("TIMESTAMP(0) NULL", datetime(2026, 1, 2), datetime(2026, 1, 2, microsecond=5)),
        ("DATE", date(2026, 1, 2), datetime(2026, 1, 2, 3, tzinfo=UTC)),
    ],
)
def test_what_the_server_would_round_or_cut_is_refused(server_url, sql_type, fits, does_not):
    query(server_url, f"CREATE TABLE items (v {sql_type})")
    assert len(write(server_url, [{"v": does_not}, {"v": fits}])) == 1
    assert column(server_url, "v") == [fits]


@pytest.mark.slow
def test_mysql_refuses_text_that_a_latin1_column_or_a_packet_cannot_hold(mariadb):
    url = mariadb.new_database()
    query(url, "CREATE TABLE items (v LONGTEXT)")
    large = ["a" * 9_000_000, "b" * 9_000_000, "c" * 17_000_000]
    reasons = write(url, [{"v": text} for text in ("中文", "é", *large)])
    assert len(reasons) == 2
    assert "max_allowed_packet" in reasons[1]
    assert [text[0] for text in column(url, "v")] == ["a", "b", "é"]


@pytest.mark.slow
def test_postgres_takes_schemas_arrays_and_enums_and_refuses_nul(postgres):
    url = postgres.new_database()
    query(url, "CREATE SCHEMA shop; CREATE TYPE size AS ENUM ('s', 'large')")
    query(url, "CREATE DOMAIN amount AS INTEGER")
    query(url, "CREATE TABLE shop.items (tags TEXT[], size size, note TEXT, extra JSON, n amount)")
    good = {"tags": ["a"], "size": "large", "note": "", "extra": {"a": 1}, "n": 1}
    assert (
        len(write(f"{url}?table=shop.items", [{"size": "m"}, good, {"note": "\0"}, {"n": 1.5}]))
        == 3
    )
    assert read(url, "shop.items") == [good]


def test_a_file_name_means_sqlite():
    write("data/shop.db?table=books", [{"tags": ["a"]}])
    assert json.loads(read("sqlite:///data/shop.db", "books")[0]["tags"]) == ["a"]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("sqlite://items.db", "sqlite:///items.db"),
        ("items.db?tabel=a", "not tabel"),
        ("mysql://root:secret@127.0.0.1", "Name the database"),
        ("postgresql://me:secret@127.0.0.1:port/a", "expected a URL"),
        ("postgresql://me:secret?x@127.0.0.1/a", "%3F"),
        ("oracle://me:secret@127.0.0.1/a", "Use sqlite://"),
    ],
)
def test_a_wrong_target_gets_one_clear_error(target, message):
    with pytest.raises(UsageError, match=message) as raised:
        store_for(target).open()
    assert "secret" not in str(raised.value)


def test_a_file_that_is_no_database_is_left_alone(tmp_path):
    (tmp_path / "notes.db").write_text("my notes " * 100)
    with pytest.raises(StoreError, match="not a database"):
        write("notes.db")


@pytest.mark.slow
def test_a_locked_sqlite_file_is_waited_for():
    with closing(store_for("items.db")) as store, closing(sqlite3.connect("items.db")) as other:
        store.write(records_of({"a": 1}), store.prepare(b""))
        other.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StoreUnavailable, match="locked"):
            store.write(records_of({"a": 2}), b"")
