"""Prints a table of the files that a plain crawl loads, with their lines."""

import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import fetchman2
from fetchman2 import BaseProcessor, Response, SpiderCore


class Plain(BaseProcessor):
    start_requests = ["https://books.example/"]
    settings = {"obey_robots": False}

    def before_request(self, request):
        return Response(request, content=b'<h1>Books</h1><a href="/">Home</a>')

    def process(self, response):
        yield {"title": response.css("h1::text").get()}
        yield response.follow(response.css("a::attr(href)").get())


with tempfile.TemporaryDirectory() as folder:
    SpiderCore(Plain(), output=f"{folder}/items.jsonl", state_dir=folder).start()

package, rooms = Path(fetchman2.__file__).parent, defaultdict(dict)
for name, module in sys.modules.items():
    if name.startswith("fetchman2.") and (file := Path(module.__file__)).stem != "__init__":
        room = "The top level" if file.parent == package else f"`{file.parent.name}/`"
        rooms[room][file.stem] = len(file.read_text().splitlines())
print("\n| Room | Lines | Files |\n|---|---|---|")
for room, files in sorted(rooms.items()):
    listed = ", ".join(f"{name} {lines}" for name, lines in sorted(files.items()))
    print(f"| {room} | {sum(files.values()):,} | {listed} |")
print(f"| All | {sum(sum(files.values()) for files in rooms.values()):,} | |\n")
