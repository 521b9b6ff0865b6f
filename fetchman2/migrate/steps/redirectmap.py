"""Old URLs to new ones, as an nginx map."""

import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from fetchman2.migrate.config import Option
from fetchman2.migrate.items import Item
from fetchman2.migrate.links import old_addresses
from fetchman2.migrate.step import Step

MAX_TOKEN = 4000  # nginx reads no longer word.
_FILE = """\
# Include this in the http block, and put in the server block:
#     if ($migrated_to) {{ return 301 $migrated_to; }}
map $uri $migrated_path {{
    default "";
{paths}}}
map $request_uri $migrated_to {{
    default $migrated_path;
{queries}}}
"""


class RedirectMap(Step):
    """Writes an nginx map from each old URL to its address in the last output."""

    declared = {
        "output": Option("", "The file to write; empty: the step is off"),
        "prefix": Option("/", "What comes before each new address: a path, or a whole URL"),
    }

    def prepare(self) -> bool:
        return bool(self.options["output"])

    def run(self, items: Iterator[Item]) -> Iterator[Item]:
        prefix = quote(self.options["prefix"].rstrip("/"), safe="/:%") + "/"
        moves: dict[str, str] = {}
        for item in items:
            if self.applies(item):
                new = prefix + quote(str(item.get("_address", item["_path"])), safe="/%@")
                moves |= dict.fromkeys(old_addresses(item), new)
            yield item
        live = set(map(unquote_to_bytes, moves.values()))
        paths: list[str] = []
        queries: list[str] = []
        for old, new in moves.items():
            # Plain keys would match in any case, and so send /about to /about for ever.
            key = old.encode() if "?" in old else unquote_to_bytes(old)
            pattern = re.sub(rb"[^\w/-]", lambda byte: b"\\x%02x" % byte[0][0], key).decode()
            if len(pattern) > MAX_TOKEN:
                self.problem(old[1:100], "too long for nginx.")
            elif key not in live:
                (queries if "?" in old else paths).append(f'    "~^{pattern}$" "{new}";\n')
        text = _FILE.format(paths="".join(paths), queries="".join(queries))
        if not self.migration.dry_run:
            file = Path(self.options["output"]).expanduser()
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text, "utf-8")
        self.say(f"{self.options['output']}: {len(paths) + len(queries):,} redirects.")
