"""Small items a second into each database: the store beside its driver's own bulk write.

    python benchmarks/stores.py [--quick]

Both commit 1,000 items at a time, durably, into a table with a text primary key. The last
figure is a whole `fetchman2 run` that yields the same items, with its start-up and its outbox.
"""

import argparse
import sqlite3
import tempfile
import time
from contextlib import closing
from hashlib import md5
from pathlib import Path

import psycopg
import pymongo
import pymysql
import sqlalchemy as sa
from common import FETCHMAN2, ROOT, timed
from crawlers.yielding_items import PER_PAGE, item
from support.databases import MariaDbServer, MongoServer, PostgresServer
from support.outputs import read
from support.site import Site

from fetchman2 import Record
from fetchman2.stores.exporter import BATCH_SIZE
from fetchman2.stores.targets import store_for

SPIDER = ROOT / "benchmarks" / "crawlers" / "yielding_items.py"
CREATE = """CREATE TABLE items
    (_key VARCHAR(255) PRIMARY KEY, n BIGINT, url TEXT, title TEXT, price DOUBLE PRECISION)"""


def with_store(url, batches):
    with closing(store_for(url)) as store:
        store.open()
        for records in batches:
            store.write(records, store.prepare(b""))


def with_pymongo(url, batches):
    """`insert_many`; or with a key, a `bulk_write` of upserts."""
    url, is_keyed, _ = url.partition("?")
    with pymongo.MongoClient(url, journal=True) as client:
        items = client.get_default_database()["items"]
        if is_keyed:
            items.create_index("url")
        for records in batches:
            if is_keyed:
                changes = [({"url": fields["url"]}, {"$set": fields}) for _, fields in records]
                items.bulk_write([pymongo.UpdateOne(*change, upsert=True) for change in changes])
            else:
                items.insert_many([{"_id": key, **fields} for key, fields in records], False)


def with_driver(url, batches):
    """Plain inserts with `executemany`, where the store upserts."""
    address = sa.make_url(url := url.partition("?")[0])
    connection, mark = {
        "sqlite": lambda: (sqlite3.connect(address.database), "?"),
        "postgresql": lambda: (psycopg.connect(url), "%s"),
        "mysql": lambda: (pymysql.connect(**address.translate_connect_args(username="user")), "%s"),
    }[address.drivername]()
    with closing(connection):
        cursor = connection.cursor()
        cursor.execute(CREATE)
        for records in batches:
            rows = [(key, *fields.values()) for key, fields in records]
            cursor.executemany(f"INSERT INTO items VALUES ({', '.join([mark] * 5)})", rows)
            connection.commit()


def compare(name, new_database, count, folder, site):
    keys = (f"run:{md5(b'%d' % (n // PER_PAGE)).hexdigest()}:{n % PER_PAGE}" for n in range(count))
    records = [Record(key, item(n)) for n, key in enumerate(keys)]
    batches = [records[start : start + BATCH_SIZE] for start in range(0, count, BATCH_SIZE)]

    def with_command(url, _):
        arguments = ["-a", f"url={site.url}", "-a", f"count={count}", "-o", url]
        timed([*FETCHMAN2, "run", SPIDER, *arguments], folder)

    def rate(write, options):
        url, began = new_database(), time.perf_counter()
        write(url + options, batches)
        seconds = time.perf_counter() - began
        if sorted(read(url), key=lambda found: found["n"]) != [fields for _, fields in records]:
            raise SystemExit(f"{name}: {write.__name__} stored other items.")
        return count / seconds

    for label, options in ((name, ""), (f"{name}, `key=url`", "?key=url")):
        driver = rate(with_pymongo if name == "MongoDB" else with_driver, options)
        store, command = rate(with_store, options), rate(with_command, options)
        verdict = "met" if store >= min(10_000, 0.7 * driver) else "MISSED"
        print(
            f"| {label} | {driver:,.0f} | {store:,.0f} | {store / driver:.0%} | {verdict} "
            f"| {command:,.0f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true")
    count = 10_000 if parser.parse_args().quick else 100_000
    print(f"{count:,} items of four fields. Target: 10,000 a second, or 70% of the driver.\n")
    print("| Items a second | Driver | Store | Store / driver | Target | Whole command |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, closing(Site()) as site:
        site.default = "a page"
        compare("SQLite", lambda: f"sqlite:///{folder}/{time.time_ns()}.db", count, folder, site)
        servers = {"PostgreSQL": PostgresServer, "MariaDB": MariaDbServer, "MongoDB": MongoServer}
        for name, kind in servers.items():
            with kind(Path(folder, name)) as server:
                compare(name, server.new_database, count, folder, site)


if __name__ == "__main__":
    main()
