from contextlib import closing
from datetime import date, datetime
from decimal import Decimal
from uuid import uuid4

import pymongo
import pytest
from bson import Decimal128
from support.outputs import read, records_of, write

from fetchman2 import UsageError
from fetchman2.stores.targets import store_for

pytestmark = pytest.mark.slow


@pytest.fixture
def url(mongo):
    return mongo.new_database()


@pytest.fixture
def collection(url):
    with pymongo.MongoClient(url) as client:
        yield client.get_default_database()["items"]


def test_values_keep_their_types(url):
    same = {"text": "007", "raw": b"\0", "seen": datetime(2026, 1, 2), "id": uuid4(), "n": 2**62}
    write(url, [same | {"deep": [{"price": Decimal("1.50")}], "day": date(2026, 1, 2), "set": {1}}])
    changed = {"deep": [{"price": Decimal128("1.50")}], "day": "2026-01-02", "set": [1]}
    assert read(url) == [same | changed]


def test_lost_microseconds_are_reported(url, caplog):
    write(url, [{"seen": datetime(2026, 1, 2, microsecond=1500)}] * 2)
    assert caplog.text.count("to the millisecond") == 1


def test_a_key_updates_the_fields_that_an_item_has(url, collection):
    collection.insert_one({"sku": "a", "note": "mine"})
    items = [{"sku": "a", "price": 1}, {"sku": "b"}, {"price": 0}, {"sku": "a", "price": 2}]
    assert write(f"{url}?key=sku", items) == ["it has no value for the key field 'sku'"]
    assert read(url) == [{"sku": "a", "note": "mine", "price": 2}, {"sku": "b"}]


def test_an_items_own_id_is_its_key(url, collection):
    assert write(url, [{"_id": 1, "v": 1}, {"_id": 1, "v": 2}, {"_id": 2}]) == []
    assert list(collection.find()) == [{"_id": 1, "v": 2}, {"_id": 2}]


@pytest.mark.parametrize("options", ["", "?key=sku"])
def test_names_and_values_never_become_operators(url, options):
    items = [{"sku": "a"}, {"sku": {"$ne": None}}, {"sku": "$b", "a.b": "$sku", "$inc": {"n": 1}}]
    assert write(url + options, items) == []
    assert read(url) == items


@pytest.mark.parametrize("options", ["", "?key=n"])
def test_bad_documents_do_not_sink_their_batch(url, collection, options):
    collection.create_index("ean", unique=True)
    bad = [{"ean": 0}, {"v": "x" * 2**24}, {"v": Decimal("1." + "1" * 40)}, {"a\0": 1}, {"_id": []}]
    items = [{"n": 0, "ean": 0}, *({"n": n, **b} for n, b in enumerate(bad, 2)), {"n": 1, "ean": 1}]
    assert len(write(url + options, items)) == len(bad)
    assert read(url) == [{"n": 0, "ean": 0}, {"n": 1, "ean": 1}]


def test_a_repeated_batch_is_no_clash_with_a_unique_index(url, collection):
    collection.create_index("ean", unique=True)
    records = records_of({"ean": 1})
    with closing(store_for(url)) as store:
        assert not store.write(records, b"").rejected
        assert not store.write(records, b"").rejected
    assert read(url) == [{"ean": 1}]


@pytest.mark.parametrize(
    ("end", "message"), [("", "No default database"), ("/a?tabel=b", "Unknown option")]
)
def test_a_wrong_url_is_a_usage_error(mongo, end, message):
    with pytest.raises(UsageError, match=message):
        store_for(mongo.url + end).open()
