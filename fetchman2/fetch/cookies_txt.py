"""A browser's cookies, in the Netscape format that export tools, curl and wget write."""

import logging
import time

from fetchman2.errors import UsageError
from fetchman2.scheduler.client import SchedulerClient
from fetchman2.textfiles import read_text
from fetchman2.web.cookies import CookieJar
from fetchman2.web.request import digest
from fetchman2.web.set_cookie import Cookie

log = logging.getLogger("fetchman2")
IMPORTED = "cookies_file"  # The state space that names the files which this run has taken in.
_HTTP_ONLY = "#httponly_"


def import_cookies(path: str, jar: CookieJar, client: SchedulerClient) -> None:
    """Once in a run, since the site's cookies are newer afterwards; but again if the file is."""
    cookies = read_cookies(path)
    # Without the field that no file has, so that the mark is the one that stored runs hold.
    mark = digest(repr(cookies).replace(", created=0.0)", ")").encode()).hex()
    if client.scheduler.get(IMPORTED, mark) is None:
        fresh = [cookie for cookie in cookies if not 0 < cookie.expires <= time.time()]
        if not fresh:
            log.warning("Every cookie in %s has expired.", path)
        for cookie in fresh:
            jar.set(cookie)
        client.share(IMPORTED, mark, b"")


def read_cookies(path: str) -> list[Cookie]:
    cookies = []
    for number, written in enumerate(read_text(path, "cookies_file").splitlines(), 1):
        line = written.strip()
        if http_only := line.lower().startswith(_HTTP_ONLY):
            line = line[len(_HTTP_ONLY) :]
        if not line or line.startswith("#"):
            continue
        try:
            cookies.append(_cookie(line, http_only))
        except (ValueError, KeyError):
            raise UsageError(
                f"{path}, line {number}: not a line of a cookies.txt, which has domain, TRUE or "
                "FALSE, path, TRUE or FALSE, expiry, name and value, with tabs between."
            ) from None
    if not cookies:
        raise UsageError(f"{path} holds no cookies.")
    return cookies


def _cookie(line: str, http_only: bool) -> Cookie:
    flag = {"true": True, "false": False}
    # Copying often turns the tabs into spaces.
    fields = [field.strip() for field in line.split("\t" if "\t" in line else None, 6)]
    domain, subdomains, path, secure, expires, name, value = fields + [""] * (len(fields) == 6)
    if any(character in name + value for character in ";\0"):
        raise ValueError
    return Cookie(
        name, value.encode().decode("latin-1"), domain.removeprefix(".").lower(), path,
        not flag[subdomains.lower()], flag[secure.lower()], max(float(expires or 0), 0.0),
        http_only=http_only,
    )  # fmt: skip
