"""A small Common Crawl on disk, laid out like the real one, and the programs that stand in."""

import gzip
import json
from base64 import b32encode
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha1
from pathlib import Path

from fetchman2.commoncrawl.surt import surt
from support.archives import arc_record, http_answer, warc_record
from support.services import Server, python_environment

# CmonCrawl has no option for its data gateway. This points it at ours, and at nothing else.
_CMON = """
import socket, sys
from cmoncrawl.integrations.commands import main
from cmoncrawl.processor.dao.api import CCAPIGatewayDAO

def loopback_only(host, *rest, resolve=socket.getaddrinfo, **options):
    assert host == "127.0.0.1", host
    return resolve(host, *rest, **options)

socket.getaddrinfo = loopback_only
CCAPIGatewayDAO.__init__.__defaults__ = (sys.argv.pop(1),)
main()
"""


def cmon(data_url):
    """The command line of the real CmonCrawl, up to its arguments."""
    return [python_environment("cmoncrawl", ["cmoncrawl==1.1.8"]) / "python", "-c", _CMON, data_url]


def pywb_programs():
    return python_environment("pywb", ["pywb==2.10.0", "setuptools<81"])


@dataclass
class Page:
    url: str
    body: bytes | str = ""
    time: str = "20240518015810"
    status: int = 200
    headers: dict = field(default_factory=dict)
    warc_headers: dict = field(default_factory=dict)
    charset: str | None = None
    arc: bool = False


class Mirror:
    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        self.rows = []  # As the Parquet index has them.
        self._listed = []

    def add_crawl(self, crawl, pages, lines_per_block=4, is_listed=True):
        """Returns each page's domain_record."""
        stored = [self._store(crawl, page) for page in pages]
        self._write_index(crawl, sorted(line for line, _ in stored), lines_per_block)
        times = sorted(record["timestamp"] for _, record in stored)
        if is_listed:
            self._listed.append({"id": crawl, "from": times[0], "to": times[-1]})
        newest_first = sorted(self._listed, key=lambda listed: listed["id"], reverse=True)
        (self.root / "collinfo.json").write_text(json.dumps(newest_first, indent=2))
        return [record for _, record in stored]

    def _store(self, crawl, page):
        subset = "warc" if page.status == 200 else "crawldiagnostics"
        subset = "robotstxt" if page.url.endswith("/robots.txt") else subset
        name = f"crawl-data/{crawl}/segments/1.0/{subset}/00000.{'arc' if page.arc else 'warc'}.gz"
        body = page.body.encode() if isinstance(page.body, str) else page.body
        digest = b32encode(sha1(body).digest()).decode()
        time = datetime.strptime(page.time, "%Y%m%d%H%M%S")
        fields = {"WARC-Date": f"{time.isoformat()}Z", "WARC-Payload-Digest": f"sha1:{digest}"}
        block = http_answer(body, page.status, page.headers)
        member = (
            arc_record(page.url, block)
            if page.arc
            else warc_record(page.url, block, headers=fields | page.warc_headers)
        )
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.root / name).open("ab") as file:
            offset = file.tell()
            file.write(member)
        place = {"url": page.url, "filename": name, "offset": offset, "length": len(member)}
        row = {key: str(value) for key, value in place.items()}
        has_status = crawl >= "CC-MAIN-2015-14"
        row |= {"digest": digest}
        row |= {"mime": "text/html", "status": str(page.status)} if has_status else {}
        row |= {"charset": page.charset} if page.charset else {}
        (self.rows if crawl >= "CC-MAIN-2013-20" else []).append({
            "url_surtkey": surt(page.url), "url": page.url, "fetch_time": time,
            "fetch_status": page.status if has_status else -1,
            "content_digest": digest, "content_charset": page.charset,
            "warc_filename": name, "warc_record_offset": offset, "warc_record_length": len(member),
            "crawl": crawl, "subset": subset,
        })  # fmt: skip
        record = place | {"digest": digest, "encoding": page.charset, "timestamp": time.isoformat()}
        return f"{surt(page.url)} {page.time} {json.dumps(row)}\n", record

    def _write_index(self, crawl, lines, lines_per_block):
        folder = self.root / "cc-index" / "collections" / crawl / "indexes"
        folder.mkdir(parents=True)
        summary, shards = [], {}
        for number, start in enumerate(range(0, len(lines), lines_per_block)):
            block = gzip.compress("".join(lines[start : start + lines_per_block]).encode())
            shard = f"cdx-{number // 7:05}.gz"
            key = " ".join(lines[start].split(" ")[:2])
            summary.append(
                f"{key}\t{shard}\t{len(shards.get(shard, b''))}\t{len(block)}\t{number}\n"
            )
            shards[shard] = shards.get(shard, b"") + block
        for shard, blocks in shards.items():
            (folder / shard).write_bytes(blocks)
        (folder / "cluster.idx").write_text("".join(summary))
        (folder / "cluster.loc").write_text("".join(f"{s}\t{folder / s}\n" for s in shards))


class Pywb(Server):
    """The index server's own software, on a mirror's zipnum files."""

    def __init__(self, folder, mirror):
        super().__init__(folder)
        self.url = f"http://127.0.0.1:{self.port}"
        (self.folder / "collections").symlink_to(mirror.root / "cc-index" / "collections")
        (self.folder / "config.yaml").write_text("cdx_api_endpoint: -index\nmax_blocks: 5\n")
        self.command = [pywb_programs() / "wayback", "-b", "127.0.0.1", "-p", self.port]


def write_records(records, name="records.jsonl"):
    Path(name).write_text("".join(json.dumps({"domain_record": r}) + "\n" for r in records))
    return name


def read_folder(folder):
    files = sorted(Path(folder).glob("*_file.jsonl")) + sorted(Path(folder).glob("dir*/*.jsonl"))
    return [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
