"""MongoDB. A document's `_id` is the item's identity, so one that comes again changes nothing."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal, DecimalException
from typing import Any
from uuid import UUID

import bson
import msgspec
from bson.raw_bson import RawBSONDocument

from fetchman2.errors import StoreError, StoreUnavailable, UsageError
from fetchman2.stores.contract import Record, Written
from fetchman2.stores.database import INT64, DatabaseStore, key_digest, key_values
from fetchman2.stores.refusals import Refusals, convert_each

with warnings.catch_warnings():  # Where pyOpenSSL is installed, pymongo uses a deprecated name.
    warnings.filterwarnings("ignore", module="pymongo.ocsp_support")
    import pymongo
    from pymongo import errors
    from pymongo.collection import Collection

log = logging.getLogger("fetchman2")
MAX_DOCUMENT = 16 * 2**20
MAX_DEPTH = 100
DUPLICATE_KEY = 11000
_INTERRUPTIONS = {6, 7, 89, 91, 189, 262, 9001, 11600, 11601, 11602}  # Shutdowns and elections.
_DEFAULTS = {"serverSelectionTimeoutMS": 5000, "socketTimeoutMS": 600_000, "journal": True}
_AS_THEY_ARE = {str, float, bool, bytes, type(None)}


class MongoStore(DatabaseStore):
    """Upserts items into a MongoDB collection."""

    _collection: Collection[Any] | None = None
    refuses_nul = "in names"
    _is_indexed = _has_warned = False

    def open(self) -> None:
        for field in self.key:
            if not _is_plain(field):
                raise UsageError(f"MongoDB would read the key field {field!r} as a path.")
        with self._connected() as collection:
            # It matches nothing, but needs the right to write.
            collection.update_one({"_id": {"$in": []}}, {"$set": {"_": 0}})

    def prepare(self, checkpoint: bytes) -> bytes:
        if self.key and self.key != ["_id"] and not self._is_indexed:
            # Without the right, or with the user's own index, there is nothing to do.
            with self._connected() as collection, suppress(errors.OperationFailure):
                collection.create_index(self.key)
            self._is_indexed = True
        return checkpoint

    def write(self, records: list[Record], checkpoint: bytes) -> Written:
        operations, rejected = convert_each(records, self._operation)
        with self._connected() as collection:
            while operations:
                operations = self._send(collection, operations, rejected)
        return Written(checkpoint, rejected)

    def _send(
        self, collection: Collection[Any], operations: list[tuple[Record, Any]], rejected: Refusals
    ) -> list[tuple[Record, Any]]:
        """Returns the operations that an error kept from being tried."""
        # Updates keep their order, since the later of two with one key must win.
        in_order = any(type(operation) is pymongo.UpdateOne for _, operation in operations)
        try:
            collection.bulk_write([operation for _, operation in operations], ordered=in_order)
        except errors.BulkWriteError as failure:
            for doubt in failure.details["writeConcernErrors"]:
                raise errors.AutoReconnect(doubt["errmsg"]) from None
            for error in failure.details["writeErrors"]:
                if error["code"] in _INTERRUPTIONS:
                    raise errors.AutoReconnect(error["errmsg"]) from None
                record, operation = operations[error["index"]]
                is_repeat = type(operation) is pymongo.InsertOne and error["code"] == DUPLICATE_KEY
                if not (is_repeat and collection.find_one({"_id": record.key}, ["_id"])):
                    rejected.append((record, error["errmsg"][:300]))
            return operations[error["index"] + 1 :] if in_order else []
        return []

    def _operation(self, record: Record) -> Any:
        document = self._storable(record.item, 0)
        key = self.key or (["_id"] if "_id" in document else [])
        if not key:
            return pymongo.InsertOne(_encoded({"_id": record.key, **document}))
        values = key_values(document, key)
        match = {field: {"$eq": value} for field, value in zip(key, values, strict=True)}
        # An id made from the key keeps two writers at once from both inserting.
        new_id = document.pop("_id") if "_id" in document else key_digest(record.item, key)
        fields = _encoded(document)
        if all(map(_is_plain, document)):
            return pymongo.UpdateOne(match, {"$set": fields, "$setOnInsert": {"_id": new_id}}, True)
        merged = {"$mergeObjects": [{"$literal": {"_id": new_id}}, "$$ROOT", {"$literal": fields}]}
        return pymongo.UpdateOne(match, [{"$replaceWith": merged}], True)

    def _storable(self, value: Any, depth: int) -> Any:
        kind = type(value)
        if kind in _AS_THEY_ARE or (kind is int and value in INT64):
            return value
        if depth > MAX_DEPTH:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
        if kind is dict:
            return {name: self._storable(inner, depth + 1) for name, inner in value.items()}
        if kind in (int, Decimal):
            try:
                return bson.Decimal128(Decimal(value))
            except DecimalException:
                raise ValueError(f"{value} does not fit MongoDB's 34 digits") from None
        if kind is datetime:
            if value.microsecond % 1000 and not self._has_warned:
                self._has_warned = True
                log.warning("MongoDB keeps times to the millisecond, so %s is cut to that.", value)
            return value
        if kind is UUID:
            return bson.Binary.from_uuid(value)
        if kind in (date, time, timedelta):
            return msgspec.to_builtins(value)
        return [self._storable(inner, depth + 1) for inner in value]

    @contextmanager
    def _connected(self) -> Iterator[Collection[Any]]:
        try:
            if self._collection is None:
                self._collection = self._connect()
            yield self._collection
        except errors.PyMongoError as error:
            passes = isinstance(error, errors.ConnectionFailure | errors.WriteConcernError)
            passes = passes or error.has_error_label("RetryableWriteError")
            passes = passes or getattr(error, "code", None) in _INTERRUPTIONS
            cause = str(error).split(" (configured timeouts")[0].split(", full error")[0]
            failure = StoreUnavailable if passes else StoreError
            raise failure(f"Cannot write {self.name}: {cause}") from None

    def _connect(self) -> Collection[Any]:
        options: Any = {
            k: v for k, v in _DEFAULTS.items() if f"{k}=".lower() not in self.url.lower()
        }
        try:
            with warnings.catch_warnings(action="error", category=UserWarning):
                client = pymongo.MongoClient[Any](self.url, connect=False, **options)
            return client.get_default_database()[self.table]
        except (errors.ConfigurationError, errors.InvalidName, ValueError, UserWarning) as error:
            raise UsageError(
                f"Cannot use {self.name} (expected mongodb://host/database): {error}"
            ) from None

    def close(self) -> None:
        if self._collection is not None:
            with pymongo.timeout(2):  # It says goodbye, to a server that may hang.
                self._collection.database.client.close()
        self._collection, self._is_indexed = None, False


def _is_plain(field: str) -> bool:
    return bool(field) and "." not in field and not field.startswith("$")


def _encoded(document: dict[str, Any]) -> RawBSONDocument:
    """Done for each document apart, since the driver would fail the whole batch."""
    try:
        encoded = bson.encode(document)
    except bson.errors.BSONError as error:
        raise ValueError(str(error)[:300]) from None
    if len(encoded) > MAX_DOCUMENT:
        raise ValueError("it exceeds MongoDB's 16 MiB for a document")
    return RawBSONDocument(encoded)
