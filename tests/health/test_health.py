import dataclasses
import json

import pytest
from support.crawling import crawl, fetchman2, write_spider
from support.site import Reply, links

from fetchman2 import BaseProcessor, ItemLoader, RequireFields, UsageError
from fetchman2.fleet.control import Fleet
from fetchman2.health.monitor import MAX_FIELDS
from fetchman2.health.report import health_report, percent
from fetchman2.scheduler import choose_scheduler
from fetchman2.settings import Settings


class Shop(BaseProcessor):
    def process(self, response):
        for href in response.css("a::attr(href)").getall():
            yield response.follow(href, self.book)

    def book(self, response):
        book = ItemLoader(response=response).add_css("title", "h1::text")
        book.add_css("price", [".price::text", ".cost::text", "b::text"], first_match=True)
        yield book.load_item()


class Yields(BaseProcessor):
    def process(self, response):
        return self.items


def stock(site, priced, books=4):
    site.pages["/"] = links(*(f"/{n}" for n in range(books)))
    for n in range(books):
        site.pages[f"/{n}"] = f"<h1>{n}</h1>" + '<p class="cost">5</p>' * (n < priced)
    return [site.url]


def report(spider_id="shop"):
    with Fleet(choose_scheduler(Settings.gather({}).redis, ".fetchman2"), spider_id) as fleet:
        return health_report(fleet.scheduler, fleet.scheduler.run())


def test_rates_and_hits_stand_beside_the_previous_runs(site, both_schedulers):
    first = crawl(Shop(start_requests=stock(site, priced=4)))
    second = crawl(Shop(start_requests=stock(site, priced=3)))

    health = report()
    assert health["previous_run_id"] == first.run_id
    fields = health["fields"]
    assert [(f["field"], f["rate"], f["previous_rate"], f["samples"]) for f in fields] == [
        ("price", 0.75, 1, [site.url + "3"]), ("title", 1, 1, []),
    ]  # fmt: skip
    assert [
        (s["selector"], s["hits"], s["misses"], s["previous_hits"], s["dead"])
        for s in health["selectors"]
    ] == [
        (".price::text", 0, 4, 0, True), (".cost::text", 3, 1, 4, False),
        ("b::text", 0, 1, 0, True), ("h1::text", 4, 0, 4, False),
    ]  # fmt: skip
    assert health["selectors"][1]["samples"] == [site.url + "3"]
    assert second.exit_code == 0
    assert "Fill rate fell: book.price is filled in 3 of 4 items (75%)" in second.summary()


@pytest.mark.parametrize(
    ("gate", "priced", "exit_code"),
    [
        ({"min_fill_rates": {"price": 0.75}}, 3, 0),
        ({"min_fill_rates": {"price": 0.75}}, 2, 1),
        ({"min_fill_rates": {"book.price": 0.75}}, 2, 1),
        ({"required_fields": ["title", "price"]}, 4, 0),
        ({"required_fields": "price"}, 3, 1),
        ({"required_fields": ["price"]}, 0, 1),
        ({"required_fields": ["price"], "pipelines": [RequireFields("price")]}, 3, 1),
    ],
)
def test_the_gate_names_the_field_and_its_selectors(site, gate, priced, exit_code):
    result = crawl(Shop(start_requests=stock(site, priced), **gate))
    assert result.exit_code == exit_code
    assert ("Health gate: book.price" in result.summary()) == bool(exit_code)
    assert ("css .cost::text missed" in result.summary()) == bool(exit_code)


def test_a_gate_is_not_passed_by_yielding_nothing(site):
    result = crawl(Shop(start_requests=stock(site, 0, books=0), required_fields=["price"]))
    assert result.problems == [
        "Health gate: price must be filled in 100% of items, but no item came out."
    ]
    result = crawl(Shop(start_requests=stock(site, 4), required_fields=["bok.price"]))
    assert "no item of that kind came out (there are: book)" in result.problems[0]


def test_plain_and_typed_items_are_counted_by_kind(site):
    @dataclasses.dataclass
    class Review:
        stars: int | None

    site.default = "page"
    values = [0, False, "x", ["", "x"], None, "", " \n", [], [" "], {}]
    items = [*({"v": value, "never": None} for value in values), Review(3), Review(None)]
    crawl(Yields(start_requests=[site.url], items=items))
    fields = report("yields")["fields"]
    assert [(f["kind"], f["field"], f["filled"], f["items"]) for f in fields] == [
        ("Review", "stars", 1, 2), ("process", "never", 0, 10), ("process", "v", 4, 10),
    ]  # fmt: skip


def test_field_names_that_are_data_are_bounded_and_harmless(site):
    site.default = "page"
    items = [{"\x1b[2J": 1, 7: 1}, *({f"spec {n}": 1} for n in range(1000)), {"sku": 1}]
    result = crawl(Yields(start_requests=[site.url], items=items, min_fill_rates={"sku": 0.0001}))
    names = [row["field"] for row in report("yields")["fields"]]
    assert len(names) == MAX_FIELDS + 1
    assert {"\\x1b[2J", "7", "sku"} <= set(names)
    assert result.exit_code == 0


def test_what_an_errback_yields_is_not_held_to_the_gate(site):
    class Tolerant(Shop):
        def process(self, response):
            yield from (response.follow(p, self.book, errback=self.lost) for p in ("/0", "/none"))

        def lost(self, request, error):
            yield {"error": str(error)}

    result = crawl(Tolerant(start_requests=stock(site, 4), required_fields=["price"]))
    assert (result["items"], result.exit_code) == (2, 0)


@pytest.mark.parametrize("rates", [{"price": 90}, {"price": "high"}, ["price"]])
def test_a_mistaken_gate_is_refused_before_any_fetch(site, rates):
    with pytest.raises(UsageError, match="min_fill_rates"):
        crawl(Shop(start_requests=[site.url], min_fill_rates=rates))
    assert not site.hits


def test_a_rate_is_never_rounded_to_all_or_nothing():
    assert list(map(percent, [0, 1e-6, 0.5, 0.99999, 1])) == ["0%", "0.1%", "50%", "99.9%", "100%"]


@pytest.mark.slow
def test_counts_add_up_across_workers_and_the_command_shows_them(site, both_schedulers):
    site.pages |= {f"/{n}": Reply("<h1>x</h1>" * (n % 2), delay=0.05) for n in range(200)}
    write_spider("""
        import os
        from fetchman2 import BaseProcessor, ItemLoader

        class Shop(BaseProcessor):
            required_fields = ["title"]
            settings = {"concurrency": 2}

            def start_requests(self):
                return (f"{self.url}{n}" for n in range(200))

            def process(self, response):
                book = ItemLoader(response=response).add_css("title", ["h1::text", "h6::text"])
                yield book.add_value("pid", os.getpid()).load_item()
    """)
    run = fetchman2("run", "spider.py", "-a", f"url={site.url}", "--workers", 2, expect=1)

    assert len({json.loads(line)["pid"][0] for line in run.stdout.splitlines()}) == 2
    assert "process.title is filled in 100 of 200 items (50%)" in run.stderr
    selectors = json.loads(fetchman2("health", "shop", "--json").stdout)["selectors"]
    assert [(s["hits"], s["misses"]) for s in selectors] == [(100, 100), (0, 200)]
    lines = fetchman2("health", "shop").stdout.splitlines()
    assert [line.split()[-1] for line in lines if "DEAD" in line] == ["h6::text"]
