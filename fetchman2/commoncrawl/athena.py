"""Queries through Amazon Athena, on Common Crawl's Parquet index."""

import logging
import re
from datetime import datetime
from functools import cached_property
from typing import Any

import gevent
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from fetchman2.commoncrawl.aws import aws_session
from fetchman2.commoncrawl.cluster import ClusterIndex
from fetchman2.commoncrawl.query import SUBSETS, Hit, Index, Search, crawl_id
from fetchman2.commoncrawl.records import DomainRecord
from fetchman2.errors import DownloadError, UsageError
from fetchman2.extension import Crawl
from fetchman2.result import Result
from fetchman2.web.request import digest

log = logging.getLogger("fetchman2")

DATABASE = "fetchman2"
MAX_PARAMETER = 1024
FIRST_CRAWL = "CC-MAIN-2013-20"  # Of those that the Parquet index has.
NO_STATUS = -1  # In the crawls before CC-MAIN-2015-14, whose indexes have none.
COLUMNS = {
    "STRING": "url_surtkey url url_host_name url_host_tld url_host_2nd_last_part "
    "url_host_3rd_last_part url_host_4th_last_part url_host_5th_last_part url_host_registry_suffix "
    "url_host_registered_domain url_host_private_suffix url_host_private_domain "
    "url_host_name_reversed url_protocol url_path url_query fetch_redirect content_digest "
    "content_mime_type content_mime_detected content_charset content_languages content_truncated "
    "warc_filename warc_segment",
    "INT": "url_port warc_record_offset warc_record_length",
    "SMALLINT": "fetch_status",
    "TIMESTAMP": "fetch_time",
}
SELECTED = (
    "fetch_status", "warc_filename", "url", "warc_record_offset", "warc_record_length",
    "content_digest", "content_charset", "fetch_time",
)  # fmt: skip
_SCANNED = "athena/bytes_scanned"


class AthenaIndex(Index):
    """Searches the Parquet index with SQL, on AWS Athena.

    Results go to `bucket`, and are reused from there for a week. Without one, the run makes a
    bucket of its own and deletes it at the end, unless a `workgroup` is named: that has a place for
    them. `where` is a further SQL condition on `cc`.
    """

    # A cursor is (the query's id, the token of its next page of results).

    scopes_at_once = 100

    def __init__(
        self, bucket: str | None = None, where: str | None = None, workgroup: str | None = None
    ) -> None:
        self.bucket = bucket and bucket.removeprefix("s3://").rstrip("/")
        if self.bucket and not re.fullmatch(r"[a-z0-9][a-z0-9.-]{1,61}[a-z0-9]", self.bucket):
            raise UsageError(f"{bucket!r} is not the name of a bucket.")
        if workgroup is not None and not re.fullmatch(r"[a-zA-Z0-9._-]{1,128}", workgroup):
            raise UsageError(f"{workgroup!r} is not the name of a workgroup.")
        self.where, self.workgroup = where, workgroup
        self._makes_bucket = not (self.bucket or workgroup)
        self._session = aws_session()
        self._cluster = ClusterIndex("s3")

    def __repr__(self) -> str:
        workgroup = f", {self.workgroup!r}" if self.workgroup else ""
        return f"AthenaIndex({self.bucket!r}, {self.where!r}{workgroup})"

    @cached_property
    def _athena(self) -> Any:
        return self._session.client("athena", config=Config(retries={"mode": "standard"}))

    def page(self, crawl: Crawl, search: Search, cursor: Any) -> tuple[list[Hit], Any]:
        if crawl_id(search.crawl) < FIRST_CRAWL:
            return self._page_of_early_crawl(crawl, search, cursor)
        try:
            if cursor is None:  # The id is committed first, so a resumed run does not pay twice.
                return [], (self._begin(crawl, search), None)
            query_id, token = cursor
            if token is None:
                query_id = self._await_results(crawl, search, query_id)
            more = {"NextToken": token} if token else {}
            answer = self._athena.get_query_results(QueryExecutionId=query_id, **more)
        except (BotoCoreError, ClientError) as error:
            raise DownloadError(f"Athena: {error}", permanent=True) from None
        rows = [[c.get("VarCharValue") for c in row["Data"]] for row in answer["ResultSet"]["Rows"]]
        hits = [_hit(*row) for row in rows if row[0] != SELECTED[0]]
        return hits, (query_id, answer["NextToken"]) if answer.get("NextToken") else None

    def _page_of_early_crawl(
        self, crawl: Crawl, search: Search, cursor: Any
    ) -> tuple[list[Hit], Any]:
        """From cluster.idx. Here a cursor is (a scope's number, ClusterIndex's cursor)."""
        if self.where:
            raise UsageError(
                f"Athena's index begins at {FIRST_CRAWL}, so --where cannot be applied to "
                f"{crawl_id(search.crawl)}. Leave that crawl out, as --since 2013-01-01 does."
            )
        number, position = cursor or (0, None)
        one = search._replace(scopes=[search.scopes[number]])
        hits, position = self._cluster.page(crawl, one, position)
        number += position is None
        return hits, (number, position) if number < len(search.scopes) else None

    def _begin(self, crawl: Crawl, search: Search) -> str:
        location = f"{crawl.settings.cc_s3_url.rstrip('/')}/cc-index/table/cc-main/warc/"
        # Named after its location, so that a table left for another mirror is never used.
        table = f"{DATABASE}.ccindex_{digest(location.encode()).hex()[:8]}"
        sql, parameters = select(table, search, self.where)
        place: dict[str, Any] = {"WorkGroup": self.workgroup} if self.workgroup else {}
        if bucket := _own_bucket(crawl) if self._makes_bucket else self.bucket:
            self._make_if_absent(bucket)
            place["ResultConfiguration"] = {"OutputLocation": f"s3://{bucket}/fetchman2/"}

        def start(statement: str, **options: Any) -> str:
            started = self._athena.start_query_execution(QueryString=statement, **place, **options)
            return str(started["QueryExecutionId"])

        for statement in definitions(table, location, crawl_id(search.crawl)):
            self._await(start(statement))
        reuse = {"Enabled": bool(self.bucket), "MaxAgeInMinutes": 7 * 24 * 60}
        return start(
            sql,
            ExecutionParameters=[_literal(parameter) for parameter in parameters],
            ResultReuseConfiguration={"ResultReuseByAgeConfiguration": reuse},
        )

    def _make_if_absent(self, bucket: str) -> None:
        s3 = self._session.client("s3")
        try:
            s3.head_bucket(Bucket=bucket)
        except s3.exceptions.ClientError as error:
            if error.response["Error"]["Code"] != "404":
                raise
            s3.create_bucket(Bucket=bucket)

    def _await_results(self, crawl: Crawl, search: Search, query_id: str) -> str:
        try:
            execution = self._await(query_id)
        except DownloadError as error:  # A failed query stays failed, also for `fetchman2 retry`.
            log.warning("%s. Starting it once more.", error)
            execution = self._await(query_id := self._begin(crawl, search))
        scanned = execution.get("Statistics", {}).get("DataScannedInBytes", 0)
        log.info("Athena scanned %s bytes of %s.", f"{scanned:,}", crawl_id(search.crawl))
        crawl.stats.inc_value(_SCANNED, scanned)
        return query_id

    def _await(self, query_id: str) -> Any:
        pause = 0.1
        while True:
            execution = self._athena.get_query_execution(QueryExecutionId=query_id)[
                "QueryExecution"
            ]
            status = execution["Status"]
            if status["State"] == "SUCCEEDED":
                return execution
            if status["State"] in ("FAILED", "CANCELLED"):
                why = status.get("StateChangeReason") or "it was cancelled"
                raise DownloadError(f"Athena's query {query_id} failed: {why}", permanent=True)
            gevent.sleep(pause := min(pause * 1.5, 3))

    def review(self, crawl: Crawl, result: Result) -> None:
        result.notes.append(f"Athena scanned {result[_SCANNED]:,} bytes in all.")
        if not self._makes_bucket:
            return
        bucket = self._session.resource("s3").Bucket(_own_bucket(crawl))
        try:
            if result.finished and not result["failed/index"]:
                bucket.objects.delete()
                bucket.delete()
            else:
                bucket.meta.client.head_bucket(Bucket=bucket.name)
                result.notes.append(f"The bucket {bucket.name} is kept until the query is done.")
        except (BotoCoreError, ClientError) as error:
            if getattr(error, "response", {}).get("Error", {}).get("Code") not in _ABSENT:
                result.notes.append(f"The bucket {bucket.name} may be left over: {error}")


_ABSENT = ("404", "NoSuchBucket")


def _own_bucket(crawl: Crawl) -> str:
    """A name that every worker of this run arrives at, and no other run."""
    run = f"{crawl.spider_id} {crawl.run.id} {crawl.run.signature} {crawl.run.started:.3f}"
    return f"fetchman2-athena-{digest(run.encode()).hex()}"


def definitions(table: str, location: str, crawl: str) -> list[str]:
    """Athena takes no parameters here. `crawl` has been checked against its pattern."""
    if re.search(r"['\\]", location):
        raise UsageError(f"cc_s3_url cannot hold quotes or backslashes: {location!r}")
    columns = ", ".join(f"{name} {kind}" for kind in COLUMNS for name in COLUMNS[kind].split())
    partitions = " ".join(
        f"PARTITION (crawl = '{crawl}', subset = '{subset}') "
        f"LOCATION '{location}crawl={crawl}/subset={subset}/'"
        for subset in SUBSETS
    )
    return [
        f"CREATE DATABASE IF NOT EXISTS {DATABASE}",
        f"CREATE EXTERNAL TABLE IF NOT EXISTS {table} ({columns}) "
        f"PARTITIONED BY (crawl STRING, subset STRING) STORED AS PARQUET LOCATION '{location}'",
        f"ALTER TABLE {table} ADD IF NOT EXISTS {partitions}",
    ]


def select(table: str, search: Search, where: str | None) -> tuple[str, list[str]]:
    query = search.query
    ranges = " OR ".join(["(url_surtkey >= ? AND url_surtkey < ?)"] * len(search.scopes))
    conditions = ["crawl = ?", f"subset IN ({', '.join('?' * len(search.subsets))})", f"({ranges})"]
    parameters = [crawl_id(search.crawl), *search.subsets]
    parameters += [key for scope in search.scopes for key in (scope.start, scope.end)]
    if search.only_200:
        conditions.append(f"fetch_status IN (200, {NO_STATUS})")
    for operator, moment in ((">=", query.since), ("<=", query.to)):
        if moment:
            conditions.append(f"fetch_time {operator} CAST(? AS TIMESTAMP)")
            parameters.append(moment.isoformat(" ", "seconds"))
    # The user's condition stands outside, where no OR in it can widen the scan.
    sql = (
        f"SELECT {', '.join(SELECTED)} FROM (SELECT * FROM {table} "
        f"WHERE {' AND '.join(conditions)}) AS cc {f'WHERE {where}' if where else ''}\n"
        "ORDER BY url_surtkey, fetch_time"
    )
    return (
        f"{sql} LIMIT {query.limit:d}" if query.limit and not query.unique_urls else sql,
        parameters,
    )


def _literal(text: str) -> str:
    """Athena reads a parameter as SQL, so text must come quoted."""
    if len(quoted := "'" + text.replace("'", "''") + "'") > MAX_PARAMETER:
        raise UsageError(f"Athena takes URLs of up to {MAX_PARAMETER} characters: {text[:60]}...")
    return quoted


def _hit(status: str, filename: str, url: str, offset: str, length: str, *rest: Any) -> Hit:
    sha1, charset, time = rest
    moment = datetime.fromisoformat(time)
    record = DomainRecord(filename, url, int(offset), int(length), sha1, charset, moment)
    return Hit(200 if int(status) == NO_STATUS else int(status), record)
