"""What people and other programs do to an output while its run is unfinished."""

import os
from pathlib import Path

import pytest
import redis
from support.crawling import Follow, crawl, read_jsonl
from support.outputs import records_of

from fetchman2 import DropItem, Halt, RedisStore, Store, UsageError, Written
from fetchman2.scheduler.contract import BATCH_BYTES


class Halting(Follow):
    def process(self, response):
        if self.halts and response.url.endswith("/5"):
            raise Halt("half way")
        yield from super().process(response)


def interrupted(site, meddle, output, **options):
    start = site.tree(10)
    with pytest.raises(Halt):
        crawl(Halting(start_requests=start, halts=True), output=output, concurrency=1, **options)
    meddle()
    return crawl(Halting(start_requests=start, halts=False), output=output, **options)


@pytest.mark.parametrize(("output", "removed"), [("o.jsonl", "o.jsonl"), ("o.csv", ".o.csv.spool")])
def test_a_deleted_output_fails_the_run_and_incremental_yields_all_again(site, output, removed):
    result = interrupted(site, lambda: os.remove(removed), output, incremental=True)
    assert result.exit_code == 1 and "removed or emptied" in result.summary()
    again = crawl(Halting(start_requests=site.url + "0", halts=False), incremental=True)
    assert again["items"] == 10


def test_lines_that_someone_appended_are_moved_aside(site):
    def append():
        with open("o.jsonl", "a") as file:
            file.write('{"mine": 1}\n')

    result = interrupted(site, append, "o.jsonl")
    (aside,) = Path().glob("o.*.jsonl")
    assert (len(read_jsonl("o.jsonl")), read_jsonl(aside)) == (10, [{"mine": 1}])
    assert aside.name in result.summary() and result.exit_code == 0


@pytest.mark.parametrize("output", ["o.jsonl", "o.csv"])
def test_a_second_spider_on_the_same_file_is_refused(site, output):
    class First(Follow):
        def process(self, response):
            with pytest.raises(UsageError, match="being written by another spider: follow"):
                crawl(Follow(spider_id="second", start_requests=site.url), output=output)
            yield {"n": 1}

    assert crawl(First(start_requests=site.tree(1)), output=output).exit_code == 0
    assert sorted(os.listdir()) == [".fetchman2", output]


def test_a_redis_list_holds_each_item_once_after_its_queue_went_back(redis_url):
    store = RedisStore(redis_url)
    checkpoint, records = store.prepare(b""), records_of(*({"n": n} for n in range(6)))
    store.write(records[:4], checkpoint)
    store.write([records[5], records[1], records[4], records[0]], checkpoint)
    store.forget()
    store.close()
    with redis.Redis.from_url(redis_url) as client:
        assert sorted(client.lrange("items", 0, -1)) == [b'{"n":%d}' % n for n in range(6)]
        assert client.keys() == [b"items"]


class Large(Follow):
    def process(self, response):
        yield from ({"n": n, "text": "x" * 1_000_000} for n in range(30))


def test_a_batch_is_bounded_in_bytes(site, both_schedulers):
    class Counting(Store):
        name, sizes = "counting", []

        def write(self, records, checkpoint):
            self.sizes.append(len(records))
            return Written()

    crawl(Large(start_requests=site.tree(1)), output=Counting())
    assert sum(Counting.sizes) == 30 and max(Counting.sizes) <= BATCH_BYTES // 1_000_000 + 1


def test_dropped_items_are_kept_within_bounds_and_all_counted(site):
    class DropsAll:
        def process_item(self, item):
            raise DropItem("unwanted")

    result = crawl(Large(start_requests=site.tree(1), pipelines=[DropsAll()]))
    assert (result["items_dropped"], result["items_dropped_unkept"]) == (30, 21)
