"""ISO dates and times as whole numbers since 1970."""

import datetime
import re
from typing import NamedTuple

# Each unit that a column can get, coarsest first, with its length in nanoseconds.
NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}

_UNIT_OF_DIGITS = ("s", "ms", "ms", "ms", "us", "us", "us", "ns", "ns", "ns")
_ISO = re.compile(
    r"(?P<day>[0-9]{4}-[0-9]{2}-[0-9]{2})"
    r"(?:[T ](?P<clock>[0-9]{2}:[0-9]{2}(?::[0-9]{2})?)"
    r"(?:(?<=:[0-9]{2}:[0-9]{2})[.,](?P<fraction>[0-9]{1,9}))?"
    r" ?(?P<zone>Z|UTC|[-+][0-9]{2}(?::?[0-9]{2})?)?)?"
)
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)


class Time(NamedTuple):
    """A moment. Without a zone, it is counted as if it were in UTC.

    Attributes:
        seconds: Whole seconds since 1970.
        nanoseconds: The rest.
        unit: The coarsest that holds all the digits that were written.
        has_zone: Whether a time zone was written.
    """

    seconds: int
    nanoseconds: int
    unit: str
    has_zone: bool


def read_time(cell: str) -> Time | None:
    match = _ISO.fullmatch(cell)
    if match is None:
        return None
    zone = (match["zone"] or "Z").replace("UTC", "Z")
    try:
        moment = datetime.datetime.fromisoformat(
            f"{match['day']}T{match['clock'] or '00:00'}{zone}"
        )
    except ValueError:  # such as the 31st of February
        return None
    digits = match["fraction"] or ""
    return Time(
        seconds=(moment - _EPOCH) // datetime.timedelta(seconds=1),
        nanoseconds=int(digits.ljust(9, "0")),
        unit=_UNIT_OF_DIGITS[len(digits)] if match["clock"] else "D",
        has_zone=match["zone"] is not None,
    )


def finer(unit: str, other: str) -> str:
    return min(unit, other, key=NANOSECONDS.__getitem__)


def in_unit(seconds: int, nanoseconds: int, unit: str) -> int:
    return (seconds * NANOSECONDS["s"] + nanoseconds) // NANOSECONDS[unit]
