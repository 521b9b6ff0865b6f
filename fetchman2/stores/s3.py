"""A file on S3. Its spool is on S3 too, so any machine can go on with it or finish it."""

import gzip
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from typing import Any, cast

import boto3
from boto3.s3.transfer import TransferConfig
from botocore import exceptions
from botocore.config import Config

from fetchman2.errors import StoreError, StoreUnavailable, UsageError
from fetchman2.packing import pack, unpack
from fetchman2.stores.contract import Record, Store, Written
from fetchman2.stores.database import sockets_block
from fetchman2.stores.journal import JournalStore, in_thread, name_aside, read_spool, spooled
from fetchman2.stores.refusals import convert_each
from fetchman2.stores.targets import file_store_for, split_options

log = logging.getLogger("fetchman2")
MADE_FROM = "fetchman2-spool"  # The file's metadata: "<run>/<number of items>".
_IN_THIS_THREAD = TransferConfig(use_threads=False)
_OUTAGES = (
    exceptions.ConnectionError,
    exceptions.HTTPClientError,
    exceptions.IncompleteReadError,
)


class S3Store(Store):
    """Writes one file to an `s3://` URL, in the format that its ending names."""

    # A batch is the object `.NAME.spool/<run>/<first item>-<end>`, numbered through the run. So
    # batches that were written twice overlap, and are read once. A checkpoint is a name for the
    # run, and how many items it has spooled.

    interval = 10.0  # Each request costs money.

    def __init__(self, url: str) -> None:
        self.name = url
        self._bucket, _, self._key = split_options(url)[0].partition("://")[2].partition("/")
        if "@" in self._bucket:
            raise UsageError("An s3:// URL takes no credentials: set AWS_ACCESS_KEY_ID and so on.")
        self._format = cast(JournalStore, file_store_for(url))
        folder, slash, name = self._key.rpartition("/")
        self._spool = f"{folder}{slash}.{name}.spool/"
        self._run, self._count, self._published = "", 0, ""
        self.blocking = sockets_block()

    @cached_property
    def _client(self) -> Any:
        # The exporter does the waiting, for as long as the settings say.
        config = Config(connect_timeout=10, retries={"mode": "standard", "total_max_attempts": 2})
        return boto3.Session().client("s3", config=config)

    def open(self) -> None:
        with self._translating():
            probe = f"{self._spool}probe"
            self._client.put_object(Bucket=self._bucket, Key=probe)
            self._client.delete_object(Bucket=self._bucket, Key=probe)
            self._parts()
            self._made_from()

    def prepare(self, checkpoint: bytes) -> bytes:
        run, count = unpack(checkpoint) if checkpoint else ("", 0)
        with self._translating():
            if count and run != self._run and not self._parts(run):
                log.warning(
                    "%s has lost its spool. The remaining items go to a new file.", self.name
                )
                run = ""
            if not run:
                self._finish_earlier_runs()
                run, count = os.urandom(8).hex(), 0
        self._run, self._count = run, count
        return pack([run, count])

    def _finish_earlier_runs(self) -> None:
        """What a killed run had collected is kept, like any earlier output."""
        for run in sorted({part.split("/")[-2] for part in self._parts()}):
            self._publish(run, max(_span(part).stop for part in self._parts(run)))
            self._delete_spool(run)

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        accepted, rejected = convert_each(records, lambda record: self._format.encode(record.item))
        end = self._count + len(accepted)
        if accepted:
            body = gzip.compress(pack([spooled(record.item) for record, _ in accepted]), 1)
            part = f"{self._spool}{self._run}/{self._count:012}-{end:012}"
            with self._translating():
                self._client.put_object(Bucket=self._bucket, Key=part, Body=body)
        self._count = end
        return Written(pack([self._run, end]), rejected)

    def publish(self) -> None:
        if self._published != (state := f"{self._run}/{self._count}"):
            with self._translating():
                self._publish(self._run, self._count)
            self._published = state

    def _publish(self, run: str, count: int) -> None:
        earlier_run, _, earlier_count = self._made_from().partition("/")
        if earlier_run == run and int(earlier_count) >= count:
            return
        with tempfile.NamedTemporaryFile() as spool, tempfile.TemporaryFile() as output:
            spool.writelines(self._spooled_items(run, count))
            spool.flush()
            in_thread(self._format.render, lambda: read_spool(spool.name), output)
            if earlier_run != run:
                self._move_aside()
            output.seek(0)
            extra = {"Metadata": {MADE_FROM: f"{run}/{count}"}}
            self._client.upload_fileobj(
                output, self._bucket, self._key, extra, None, _IN_THIS_THREAD
            )

    def _spooled_items(self, run: str, count: int) -> Iterator[bytes]:
        position = 0
        for part in self._parts(run):
            if position < count and position in (span := _span(part)):
                with closing(
                    self._client.get_object(Bucket=self._bucket, Key=part)["Body"]
                ) as body:
                    items = unpack(gzip.decompress(body.read()))
                yield from items[position - span.start : count - span.start]
                position = span.stop
        if position < count:
            raise StoreError(
                f"Cannot write {self.name}: a part of {self._spool}{run} has been deleted. "
                "Delete the rest of that folder to go on without its items."
            )

    def _move_aside(self) -> None:
        if (earlier := self._head(self._key)) and earlier["ContentLength"]:
            folder, slash, name = self._key.rpartition("/")
            aside = name_aside(
                name,
                earlier["LastModified"].timestamp(),
                lambda n: bool(self._head(folder + slash + n)),
            )
            source = {"Bucket": self._bucket, "Key": self._key}
            self._client.copy(source, self._bucket, folder + slash + aside, Config=_IN_THIS_THREAD)
            log.warning("Moved the earlier %s to %s.", self.name, aside)

    def forget(self) -> None:
        with self._translating():
            if run := self._made_from().partition("/")[0]:
                self._delete_spool(run)

    def _delete_spool(self, run: str) -> None:
        parts = self._parts(run)
        for start in range(0, len(parts), 1000):
            some = [{"Key": part} for part in parts[start : start + 1000]]
            self._client.delete_objects(Bucket=self._bucket, Delete={"Objects": some})

    def _parts(self, run: str = "") -> list[str]:
        """In order."""
        listing = self._client.get_paginator("list_objects_v2")
        pages = listing.paginate(Bucket=self._bucket, Prefix=self._spool + run)
        keys = (found["Key"] for page in pages for found in page.get("Contents", ()))
        return sorted(key for key in keys if key[-1].isdigit())

    def _made_from(self) -> str:
        # The names are headers, and MinIO and others capitalise them.
        metadata = self._head(self._key).get("Metadata", {})
        return next((value for name, value in metadata.items() if name.lower() == MADE_FROM), "")

    def _head(self, key: str) -> dict[str, Any]:
        try:
            return dict(self._client.head_object(Bucket=self._bucket, Key=key))
        except exceptions.ClientError as error:
            if _status(error) != 404:
                raise
            return {}

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except (exceptions.BotoCoreError, exceptions.ClientError) as error:
            passes = isinstance(error, _OUTAGES) or _status(error) in (408, 429, 500, 502, 503, 504)
            passes = passes or "(RequestTimeout)" in str(error)
            failure = StoreUnavailable if passes else StoreError
            raise failure(f"Cannot write {self.name}: {' '.join(str(error).split())}") from None

    def close(self) -> None:
        if client := vars(self).pop("_client", None):
            client.close()
        self._run = self._published = ""


def _span(part: str) -> range:
    return range(*map(int, part.rpartition("/")[2].split("-")))


def _status(error: Exception) -> int | None:
    status: int | None = (
        (getattr(error, "response", None) or {}).get("ResponseMetadata", {}).get("HTTPStatusCode")
    )
    return status
