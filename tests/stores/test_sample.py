from pathlib import Path

import pytest
from support.crawling import fetchman2
from support.outputs import read


@pytest.mark.slow
def test_price_history_holds_one_row_for_each_book_and_day(demo_url):
    sample = Path(__file__).parents[2] / "samples" / "price_history.py"
    for _ in range(2):
        fetchman2("run", sample, "-a", f"url={demo_url}")
    rows = read("sqlite:///shop.db", "prices")
    assert len(rows) == len({(row["url"], row["day"]) for row in rows})
    assert len({row["url"] for row in rows}) == 30
    assert {row["price"] for row in rows if row["url"].endswith("/book/1")} == {"15.13"}
