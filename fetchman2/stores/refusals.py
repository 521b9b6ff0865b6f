"""One item that a store cannot take must not sink its batch."""

from collections.abc import Callable
from typing import TypeVar

from fetchman2.stores.contract import Record

T = TypeVar("T")
Refusals = list[tuple[Record, str]]


def convert_each(
    records: list[Record], convert: Callable[[Record], T]
) -> tuple[list[tuple[Record, T]], Refusals]:
    """The records with what `convert` made of them; and those that it refused, with why."""
    converted, refused = [], []
    for record in records:
        try:
            converted.append((record, convert(record)))
        except (TypeError, ValueError, ArithmeticError, RecursionError) as error:
            refused.append((record, str(error)))
    return converted, refused
