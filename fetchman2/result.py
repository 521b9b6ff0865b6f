"""What a run came to, over all its workers and resumptions."""

from typing import Any

# Every request that was yielded ends under exactly one of these, or under "skipped/...".
OUTCOMES = (
    "done", "redirected", "duplicate", "out_of_scope", "robots", "too_deep", "bad_link",
    "url_too_long", "failed", "waiting",
)  # fmt: skip
WHY_NOT_FETCHED = {
    "out_of_scope": "outside allowed_domains",
    "robots": "disallowed by robots.txt",
    "too_deep": "beyond max_depth",
    "bad_link": "no http(s) link",
    "url_too_long": "too long",
}


def is_engines_stat(key: str) -> bool:
    others = ("items", "items_dropped", "items_rejected", "characters_replaced", "fatal", "retried")
    return key in OUTCOMES + others or key.startswith(("failed/", "skipped/", "fields/"))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


class Result(dict[str, Any]):
    """A run's counters, where an absent one is 0, and its verdict.

    It has `run_id`, `finished` and `seconds`, and the lists of sentences `notes` and `problems`.
    """

    def __init__(self, counts: dict[str, Any], run_id: str, *, finished: bool) -> None:
        super().__init__(counts)
        self.run_id = run_id
        self.finished = finished
        self.seconds = 0.0
        self.examples: dict[str, str] = {}  # One URL for each reason to turn a request away.
        self.problems: list[str] = []  # Each one makes the exit status 1.
        self.notes: list[str] = []

    def __missing__(self, key: str) -> int:
        return 0

    def get_value(self, key: str, default: Any = None) -> Any:
        return self.get(key, default)

    @property
    def exit_code(self) -> int:
        """0 if the run is complete, 1 if it has `problems`, and 130 if it is unfinished."""
        return 130 if not self.finished else 1 if self.problems else 0

    def under(self, prefix: str) -> dict[str, int]:
        """The counters whose names begin like this, without that beginning."""
        return {k.removeprefix(prefix): count for k, count in self.items() if k.startswith(prefix)}

    def outcomes(self) -> dict[str, int]:
        """How many requests ended in each way."""
        skipped = {f"skipped ({reason})": n for reason, n in self.under("skipped/").items()}
        return {outcome: self[outcome] for outcome in OUTCOMES if self[outcome]} | skipped

    def why_no_items(self) -> str:
        if self["items_dropped"]:
            return f"the pipelines dropped all {self['items_dropped']:,}."
        if not self.outcomes():
            return "the processor has no start requests."
        pages = counted(self["done"], "page")
        reasons = [f"callbacks yielded none from {pages}"] if self["done"] else []
        reasons += [f"{n:,} failed ({kind})" for kind, n in self.under("failed/").items()]
        reasons += [f"{n:,} skipped ({reason})" for reason, n in self.under("skipped/").items()]
        reasons += [
            f"{self[reason]:,} {why}, such as {self.examples.get(reason, '?')}"
            for reason, why in WHY_NOT_FETCHED.items()
            if self[reason]
        ]
        return "; ".join(reasons or ["no page was fetched"]) + "."

    def summary(self) -> str:
        """The text that the command prints at the end."""
        outcomes = self.outcomes()
        lines = [
            f"Run {self.run_id} {'finished' if self.finished else 'stopped'}: "
            f"{counted(self['items'], 'item')} from {counted(self['done'], 'page')} "
            f"in {self.seconds:.1f} s.",
            f"{counted(sum(outcomes.values()), 'request')}: "
            + (
                ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in outcomes.items())
                or "none"
            ),
        ]
        if self["failed"]:
            kinds = ", ".join(f"{n:,} {kind}" for kind, n in self.under("failed/").items())
            lines.append(f"Failures: {kinds}")
        if self["items_dropped"]:
            unkept = self["items_dropped_unkept"]
            beyond = (
                f" ({unkept:,} of them too many to keep for `failed --items`)" if unkept else ""
            )
            lines.append(f"Items dropped by pipelines: {self['items_dropped']:,}{beyond}")
        if replaced := self["characters_replaced"]:
            lines.append(f"Characters that an output cannot hold, replaced: {replaced:,}")
        if self.finished and not (self["items"] or self["incremental/unchanged"]):
            lines.append(f"No item came out: {self.why_no_items()}")
        return "\n".join(lines + self.notes + self.problems)
