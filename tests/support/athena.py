"""moto takes Athena's calls but runs no SQL. This stands before it, and runs the SQL in DuckDB."""

import json
import re
import urllib.request
from urllib.parse import parse_qsl, urlsplit

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from support.site import Reply

_TYPES = {"string": pa.string(), "int": pa.int32(), "smallint": pa.int16()}
_TYPES["timestamp"] = pa.timestamp("ms")
ROWS_PER_PAGE = 20


class Athena:
    """`columns` are (name, type) pairs; without them, the files have the table's own."""

    def __init__(self, site, moto, rows, folder, columns=None):
        self._moto, self._rows, self._folder, self.columns = moto, rows, folder, columns
        self.selects, self.partitions, self.failures = {}, set(), 0
        self.started = []
        self.url, site.default = site.url, self._answer

    def _answer(self, hit):
        url = self._moto.url + hit.path
        forwarded = urllib.request.Request(url, hit.body or None, dict(hit.headers))
        with urllib.request.urlopen(forwarded) as reply:
            answer = json.load(reply)
        _, _, query_id, results, *_ = f"{urlsplit(url).path}//".split("/")
        select = self.selects.get(query_id)
        if not query_id:
            self._start(json.loads(hit.body), answer["QueryExecutionId"])
        elif select and not results:
            select["polls"] += 1
            state = "RUNNING" if select["polls"] == 1 else select["state"]
            answer["QueryExecution"]["Status"] = {"State": state, "StateChangeReason": "too busy"}
            answer["QueryExecution"]["Statistics"] = {"DataScannedInBytes": 1_000_000}
        elif select:
            asked = dict(parse_qsl(urlsplit(url).query))
            rows, start = self._run(select), int(asked.get("NextToken", 0))
            page = rows[start : start + ROWS_PER_PAGE]
            cells = [[{} if v is None else {"VarCharValue": str(v)} for v in row] for row in page]
            answer = {"ResultSet": {"Rows": [{"Data": row} for row in cells]}}
            if start + ROWS_PER_PAGE < len(rows):
                answer["NextToken"] = str(start + ROWS_PER_PAGE)
        return Reply(json.dumps(answer), headers={"Content-Type": "application/json"})

    def _start(self, asked, query_id):
        sql = asked["QueryString"]
        self.started.append(asked)
        if sql.startswith("SELECT"):
            self.failures -= 1
            state = "FAILED" if self.failures >= 0 else "SUCCEEDED"
            self.selects[query_id] = asked | {"state": state, "polls": 0}
        elif found := re.match(r"CREATE EXTERNAL TABLE IF NOT EXISTS (\S+) \((.*?)\)", sql):
            self._table = found[1]
            self.declared = [tuple(column.lower().split()) for column in found[2].split(", ")]
        self.partitions |= set(re.findall(r"LOCATION '[^']*/(crawl=[^/]+/subset=\w+)/'", sql))

    def _run(self, select):
        schema = pa.schema([(name, _TYPES[kind]) for name, kind in self.columns or self.declared])
        for partition in self.partitions:  # As in Athena, only those added to the table are read.
            rows = [
                r for r in self._rows if f"crawl={r['crawl']}/subset={r['subset']}" == partition
            ]
            (self._folder / partition).mkdir(parents=True, exist_ok=True)
            table = pa.Table.from_pylist(rows, schema)
            pq.write_table(table, self._folder / partition / "part-00000.parquet")
        # Athena puts each parameter in as SQL, just as it was sent.
        parameters = iter(select["ExecutionParameters"])
        sql = re.sub(r"\?", lambda _: next(parameters), select["QueryString"])
        assert next(parameters, None) is None
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            files = f"read_parquet('{self._folder}/*/*/*.parquet', hive_partitioning = true)"
            database.execute(f"CREATE SCHEMA {self._table.partition('.')[0]}")
            database.execute(f"CREATE VIEW {self._table} AS SELECT * FROM {files}")
            result = database.execute(sql)
            return [[column[0] for column in result.description], *result.fetchall()]
