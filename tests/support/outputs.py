"""Write to a store directly, and read any output back with its own library."""

import csv
import gzip
import io
import json
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

from fetchman2 import Record
from fetchman2.stores.targets import store_for
from support.databases import query

_numbers = count()


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def records_of(*items):
    return [Record(f"run:request:{next(_numbers):09}", item) for item in items]


def write(target, *batches):
    """One run, which writes each list of items as a batch. Returns the reasons for refusals."""
    reasons = []
    with closing(store_for(target)) as store:
        store.open()
        with store.exclusive():
            checkpoint = store.prepare(b"")
        with store.exclusive():
            for items in batches:
                checkpoint, rejected = store.write(records_of(*items), store.prepare(checkpoint))
                reasons += [reason for _, reason in rejected]
            store.publish()
        store.forget()
    return reasons


def read(target, table="items"):
    """The items, without the store's own id for them."""
    scheme, _, place = target.partition("://")
    if scheme in ("sqlite", "postgresql", "mysql"):
        rows = query(target, f"SELECT * FROM {table}")
        return [{name: value for name, value in row.items() if name != "_key"} for row in rows]
    if scheme == "mongodb":
        import pymongo

        with pymongo.MongoClient(target.partition("?")[0], uuidRepresentation="standard") as client:
            return list(client.get_default_database()[table].find({}, {"_id": False}))
    if scheme == "redis":
        import redis

        with redis.Redis.from_url(target.partition("?")[0]) as client:
            is_hash = client.type(table) == b"hash"
            values = client.hvals(table) if is_hash else client.lrange(table, 0, -1)
            return list(map(json.loads, values))
    if scheme == "s3":
        import boto3

        bucket, _, key = place.partition("/")
        found = boto3.Session().client("s3").get_object(Bucket=bucket, Key=key)
        return _parse(key, found["Body"].read())
    return _parse(target, Path(target).read_bytes())


def _parse(name, content):
    if name.endswith(".gz"):
        return _parse(name.removesuffix(".gz"), gzip.decompress(content))
    if name.endswith(".parquet"):
        import pyarrow.parquet

        return pyarrow.parquet.ParquetFile(io.BytesIO(content)).read().to_pylist()
    if name.endswith(".csv"):
        return list(csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline="")))
    if name.endswith(".json"):
        return json.loads(content)
    return [json.loads(line) for line in content.splitlines()]


def step(store, checkpoint, *texts, publish=False):
    """What the exporter does for one batch."""
    while True:
        with store.exclusive():
            if (prepared := store.prepare(checkpoint)) == checkpoint:
                if records := records_of(*({"v": text} for text in texts)):
                    checkpoint = store.write(records, checkpoint).checkpoint
                if publish:
                    store.publish()
                return checkpoint
        checkpoint = prepared
