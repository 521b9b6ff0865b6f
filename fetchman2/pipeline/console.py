"""The pipeline that shows items as they pass."""

import sys
from typing import Any

from fetchman2.packing import pack_item, unpack
from fetchman2.pipeline.contract import ItemPipeline
from fetchman2.stores.formats import to_json


class ConsolePipeline(ItemPipeline):
    """Prints each item as a line of JSON, and passes it on."""

    def process_item(self, item: Any) -> None:
        print(to_json(unpack(pack_item(item))).decode())

    def flush(self) -> None:
        sys.stdout.flush()
