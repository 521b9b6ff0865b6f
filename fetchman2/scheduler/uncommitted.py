"""Reads a value as it will be once a batch is committed."""

from fetchman2.scheduler.contract import Batch, Change


class Uncommitted:
    """It indexes a growing batch's changes as they are asked for, so a read takes constant time."""

    def __init__(self) -> None:
        self._batch: Batch | None = None
        self._indexed = 0
        self._changes: dict[tuple[str, str], list[Change]] = {}

    def over(self, value: bytes | None, batch: Batch, space: str, key: str) -> bytes | None:
        if batch is not self._batch:
            self._batch, self._indexed, self._changes = batch, 0, {}
        for change in batch.changes[self._indexed :]:
            earlier = self._changes.setdefault((change.space, change.key), [])
            earlier[:] = [*earlier, change][:2] if change.operation == "add" else [change]
        self._indexed = len(batch.changes)
        for operation, _, _, written in self._changes.get((space, key), ()):
            if operation != "add" or value is None:
                value = None if operation == "delete" else written
        if count := batch.counts.get((space, key)):
            return b"%d" % (int(value or 0) + count)
        return value
