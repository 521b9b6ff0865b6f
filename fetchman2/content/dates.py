"""Reads dates as pages write them: in figures, or with the month's name in many languages."""
# ruff: noqa: RUF001 (other alphabets are meant)

import re
from collections.abc import Iterator
from datetime import date

# How each month's names start, which covers their short forms and their cases.
_MONTH_NAMES = (
    "jan jän ene gen sty led oca янв січ ιαν يناير जनवरी tammi ian",
    "feb fév fev lut úno şub фев лют φεβ فبراير फ़रवरी फरवरी helmi",
    "mar mär maa mrt bře мар бер μαρ مارس मार्च maalis",
    "apr avr abr kwi dub nis апр кві απρ أبريل ابريل अप्रैल huhti",
    "may mai mag mei maj kvě май мая тра μαΐ μαϊ مايو मई touko",
    "jun juin giu cze června červen haz июн юни чер ιουν يونيو जून kesä iun",
    "jul juil lug lip červenc tem июл юли лип ιουλ يوليو जुलाई heinä iul",
    "aug aoû aou ago agu sie srp ağu авг сер αυγ أغسطس अगस्त elo",
    "sep set wrz zář eyl сен сеп вер σεπ سبتمبر सितंबर सितम्बर syys",
    "oct okt ott out paź říj eki окт жов οκτ أكتوبر अक्टूबर loka",
    "nov lis kas ноя ное лис νοε نوفمبر नवंबर नवम्बर marras noi",
    "dec déc dez dic des gru pro ara дек гру δεκ ديسمبر दिसंबर दिसम्बर joulu",
)
_MONTHS = {start: n for n, starts in enumerate(_MONTH_NAMES, 1) for start in starts.split()}
_ENGLISH_MONTH = (
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|º)?"
_NAME = r"(?P<name>[^\W\d_][^\s\d.,/-]{1,11})"
_FORMS = [
    re.compile(rf"(?<!\d){form}(?!\d)", re.IGNORECASE)
    for form in (
        rf"{_YEAR} ?(?P<mark>[-/.])\ ?(?P<month>\d\d?)(?P=mark) ?(?P<day>\d\d?)",
        rf"{_YEAR} ?[年년] ?(?P<month>\d\d?) ?[月월] ?(?P<day>\d\d?)",
        rf"^{_YEAR}(?P<month>\d\d)(?P<day>\d\d)",
        rf"{_DAY}[-./ ]+(?:de |of )?{_NAME}[-.,/ ]+(?:del? )?{_YEAR}",
        rf"(?P<name>{_ENGLISH_MONTH})[-./ ]+{_DAY}(?:[-,/ ]+| [\d:]{{5,8}} (?:\w+ )?){_YEAR}",
        rf"{_YEAR}[-./ ]+(?P<name>{_ENGLISH_MONTH})[-./ ]+{_DAY}",
        rf"(?P<first>\d\d?)(?P<mark>[-/.]) ?(?P<second>\d\d?)(?P=mark) ?{_YEAR}",
        r"(?<![./])(?P<first>\d\d?)(?P<mark>/)(?P<second>\d\d?)/(?P<year>\d\d)(?!/)",
        rf"(?P<name>{_ENGLISH_MONTH})\.? {_DAY},? ['\u2019](?P<year>\d\d)",
    )
]
_MAY_HOLD_ONE = re.compile(r"(?:19|20)\d\d|\d/\d\d?/\d|['\u2019]\d\d")


def find_dates(text: str, language: str | None = None) -> Iterator[tuple[int, int, str | None]]:
    """The start, the end and the YYYY-MM-DD of each date, in the order of the text.

    A date such as 01/02/2023 has no value unless the language or a weekday settles its order.
    """
    if not _MAY_HOLD_ONE.search(text):
        return
    end = 0
    matches = [found for form in _FORMS for found in form.finditer(text)]
    for found in sorted(matches, key=re.Match.start):
        if found.start() >= end and (days := _readings(found)):
            end = found.end()
            days = _settled(days, found, language) if len(days) > 1 else days
            yield found.start(), end, days[0].isoformat() if len(days) == 1 else None


def first_date(text: str, language: str | None = None) -> str | None:
    return next((day for _, _, day in find_dates(" ".join(text[:200].split()), language)), None)


def _readings(found: re.Match[str]) -> list[date]:
    """The days that the match can mean: with the day first, then with the month first."""
    parts = found.groupdict()
    year = int(parts["year"])
    if year < 100:
        year += 1900 if year > 68 else 2000
    if "first" in parts:
        first, second = int(parts["first"]), int(parts["second"])
        pairs = dict.fromkeys([(second, first), (first, second)])
    else:
        month = _month(parts["name"]) if "name" in parts else int(parts["month"])
        pairs = {(month, int(parts["day"])): None}
    days = []
    for month, day in pairs:
        try:
            days.append(date(year, month, day))
        except ValueError:
            continue
    return days


def _month(name: str) -> int:
    name = name.lower()
    return next(filter(None, (_MONTHS.get(name[:n]) for n in range(len(name), 1, -1))), 0)


def _settled(days: list[date], found: re.Match[str], language: str | None) -> list[date]:
    before = found.string[max(0, found.start() - 12) : found.start()].lower()
    if len(named := [day for day in days if _WEEKDAYS[day.weekday()] in before]) == 1:
        return named
    if found["mark"] == "." and language != "en-US":
        return days[:1]
    if language in (None, "en", "en-CA"):
        return days
    return days[1:] if language in ("en-US", "en-PH") else days[:1]
