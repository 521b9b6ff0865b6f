from decimal import Decimal
from typing import Any

from fetchman2 import DropItem, ItemPipeline


class CleanPrices(ItemPipeline):
    def process_item(self, item: dict[str, Any]) -> dict[str, Any]:
        if not item["price"]:
            raise DropItem("it has no price")
        return item | {"price": Decimal(item["price"].strip().removeprefix("£"))}
