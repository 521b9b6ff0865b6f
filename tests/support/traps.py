"""Sites without end, and large honest ones, for `Site.default`."""

import calendar
import random
from datetime import date, timedelta
from urllib.parse import parse_qsl, urlencode, urlsplit

from support.site import Reply

_WORDS = [
    a + b + c for a in "bdfgklmnprst" for b in ("a", "ei", "o", "u") for c in ("n", "rk", "st")
]


def prose(seed, words=60):
    """Text that differs for each seed."""
    return " ".join(random.Random(str(seed)).choices(_WORDS, k=words)).capitalize() + "."


def page(body, *hrefs, title="The club"):
    anchors = "".join(f'<li><a href="{href}">more</a></li>' for href in hrefs)
    noise = random.Random()
    return (
        f"<html><head><title>{title}</title></head><body><nav><ul>{anchors}</ul></nav>"
        f"<main>{body}</main><footer>Made in {noise.random():.5f} s at "
        f"12:{noise.randrange(60):02}:{noise.randrange(60):02}</footer></body></html>"
    )


def _query(hit):
    return dict(parse_qsl(urlsplit(hit.path).query))


def months(hit):
    query = _query(hit)
    year, month = int(query.get("y", 2024)), int(query.get("m", 5))
    weeks = "".join(
        "<tr>" + "".join(f"<td>{day or ''}</td>" for day in week) + "</tr>"
        for week in calendar.monthcalendar(year, month)
    )
    around = (divmod(year * 12 + month - 1 + step, 12) for step in (-12, -1, 1, 12))
    name = f"{calendar.month_name[month]} {year}"
    body = f"<h1>{name}</h1><table>{weeks}</table><p>There are no events in {name}.</p>"
    return page(body, *(f"/trap?y={y}&m={m + 1}" for y, m in around), title=name)


def german_days(hit):
    day = date.fromisoformat(hit.path.removeprefix("/trap").strip("/") or "2024-05-01")
    names = ["Jänner", "Feber", "März", "Ostermond", "Mai", "Juni"] * 2
    week = (day + timedelta(n) for n in range(7))
    body = "".join(f"<p>{one.day}. {names[one.month - 1]} {one.year}: nichts</p>" for one in week)
    return page(body, *(f"/trap/{day + timedelta(step)}" for step in (-7, 7)))


def facets(hit):
    chosen = _query(hit)
    goods = random.Random(hit.path).sample(range(12), 4)
    body = f"<h1>Goods: {', '.join(chosen.values())}</h1>"
    body += "".join(f"<p>{prose(number, 12)}</p>" for number in goods)
    options = [(name, f"{name}{value}") for name in "abcdefg" for value in ("x", "y", "z")]
    return page(body, *("/trap?" + urlencode(chosen | {name: value}) for name, value in options))


def deeper(hit):
    return page(f"<p>You are at {hit.path}, level {hit.path.count('/')}.</p>", "left/", "right/")


def empty_pages(hit):
    number = int(_query(hit).get("page", 1))
    return page(f"<h1>Page {number}</h1><p>No results.</p>", f"/trap?page={number + 1}")


def sessions(spelling, pages):
    """Every answer puts a fresh id into its links to /trap/0 and so on."""

    def answer(hit):
        number = hit.path.partition("/trap/")[2].partition("?")[0].partition(";")[0]
        token = f"{random.getrandbits(120):031x}7"
        digits = random.randrange(10**8, 10**9)
        targets = [(int(number or 0) + step) % pages for step in range(1, 9)]
        hrefs = (spelling.format(path=f"/trap/{n}", id=token, digits=digits) for n in targets)
        return page(f"<p>{prose(number)}</p><p>You are at {hit.path}</p>", *hrefs)

    return answer


def catalogue(listings, each, describe=prose, label=lambda number: "more"):
    """/list?page=N, each leading only to the next, and to its own /item?id=N."""

    def answer(hit):
        query = _query(hit)
        if "id" in query:
            return page(f"<p>{describe(int(query['id']))}</p>")
        if not hit.path.startswith("/list"):
            return Reply("", 404)
        number = int(query.get("page", 0))
        items = range(number * each, (number + 1) * each)
        body = "".join(f'<a href="/item?id={item}">{label(item)}</a>' for item in items)
        return page(body, *[f"/list?page={number + 1}"] * (number + 1 < listings))

    return answer


def counted_facets(hit):
    """Filters go by number in the URL, and by name and with counts on the page."""
    chosen, chance = _query(hit), random.Random(hit.path)
    names = " with ".join(prose(pair, 2) for pair in sorted(chosen.items()))
    body = f"<h1>All goods in our shop that are {names}</h1>"
    body += f"<p>Showing 41 to 60 of {chance.randrange(900)} goods</p>"
    options = [(name, str(value)) for name in "abcdefg" for value in range(2)]
    body += "".join(f"<li>{prose(pair, 2)} ({chance.randrange(900)})" for pair in options)
    return page(body, *("/trap?" + urlencode(chosen | {name: value}) for name, value in options))


def archive(hit):
    """Years lead to months, and those to days, with no words. Only a day's /story has any."""
    parts = hit.path.strip("/").split("/")[1:]
    if parts[3:]:
        return page(f"<p>{prose(hit.path)}</p>")
    below = [range(2020, 2024), range(1, 9), range(1, 4), ["story"]][len(parts)]
    return page("", *(f"{hit.path}/{part}" for part in below))
