"""Reads dates as pages write them: in figures, or with the month's name in many languages."""
# ruff: noqa: RUF001 (other alphabets are meant)

import re
from collections.abc import Iterator
from datetime import date

# Each month's names, in the forms that dates use. Three letters or more stand for a name.
_MONTH_NAMES = (
    "january januar januari jänner janvier janeiro enero gennaio ianuarie stycznia ledna ocak "
    "tammikuuta января січня януари ιανουαρίου يناير जनवरी",
    "february februar februari februarie février fevereiro febrero febbraio lutego února şubat "
    "helmikuuta февраля лютого февруари φεβρουαρίου فبراير फ़रवरी फरवरी",
    "march märz mars marts maart mrt marzo março maret martie marca března maaliskuuta марта "
    "березня μαρτίου مارس मार्च",
    "april aprile aprilie avril abril kwietnia dubna nisan huhtikuuta апреля квітня април "
    "απριλίου أبريل ابريل अप्रैल",
    "may mai maio mayo maggio mei maja května mayıs toukokuuta мая май травня μαΐου مايو मई",
    "june juni juin junio junho giugno iunie czerwca června haziran kesäkuuta июня червня юни "
    "ιουνίου يونيو जून",
    "july juli juillet julio julho luglio iulie lipca července temmuz heinäkuuta июля липня юли "
    "ιουλίου يوليو जुलाई",
    "august augustus augusti août agosto agustus sierpnia srpna ağustos elokuuta августа серпня "
    "αυγούστου أغسطس अगस्त",
    "september septembre septembrie septiembre setembro settembre września září eylül syyskuuta "
    "сентября вересня септември σεπτεμβρίου سبتمبر सितंबर सितम्बर",
    "october oktober octobre octombrie octubre outubro ottobre października října ekim lokakuuta "
    "октября жовтня октомври οκτωβρίου أكتوبر अक्टूबर",
    "november novembre novembro noviembre noiembrie listopada listopadu kasım marraskuuta ноября "
    "листопада ноември νοεμβρίου نوفمبر नवंबर नवम्बर",
    "december dezember desember décembre decembrie dezembro diciembre dicembre grudnia prosince "
    "aralık joulukuuta декабря грудня декември δεκεμβρίου ديسمبر दिसंबर दिसम्बर",
)
# Where two months start alike, the earlier one has the short form.
_MONTHS = {
    name[:length]: month
    for month, names in reversed(list(enumerate(_MONTH_NAMES, 1)))
    for name in names.split()
    for length in range(3, len(name) + 2)
}
_ENGLISH_MONTH = (
    r"jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?"
)
_WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|er|º)?"
_NAME = r"(?P<name>[^\W\d_][^\s\d.,/-]{1,12})"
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
            # Croatian has Polish and Czech names of months, for other months.
            is_clear = len(days) == 1 and not (language == "hr" and "name" in found.groupdict())
            yield found.start(), end, days[0].isoformat() if is_clear else None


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
        month = _MONTHS.get(parts["name"].lower(), 0) if "name" in parts else int(parts["month"])
        pairs = {(month, int(parts["day"])): None}
    days = []
    for month, day in pairs:
        try:
            days.append(date(year, month, day))
        except ValueError:
            continue
    return days


def _settled(days: list[date], found: re.Match[str], language: str | None) -> list[date]:
    before = found.string[max(0, found.start() - 12) : found.start()].lower()
    if len(named := [day for day in days if _WEEKDAYS[day.weekday()] in before]) == 1:
        return named
    if found["mark"] == "." and language != "en-US":
        return days[:1]
    if language in (None, "en", "en-CA"):
        return days
    return days[1:] if language in ("en-US", "en-PH") else days[:1]
