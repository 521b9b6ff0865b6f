"""Answers that break the rules, and a site that wants a login."""

import secrets
import threading
from http.cookies import SimpleCookie
from urllib.parse import parse_qs

from fetchman2 import BaseProcessor, Request
from support.crawling import crawl
from support.site import Reply, links, redirect


def raw(*parts):
    """A page that writes these bytes and closes the connection."""
    return lambda hit: hit.connection.sendall(b"".join(parts))


def cookies_of(hit):
    return {name: c.value for name, c in SimpleCookie(hit.headers.get("Cookie", "")).items()}


def outcomes(requests, **options):
    """Crawl these requests alone. Returns what each one's callback or errback was given."""
    got = {}

    class Keep(BaseProcessor):
        def start_requests(self):
            for number, request in enumerate(requests):
                request = Request(request) if isinstance(request, str) else request
                yield request.replace(errback="failed", meta={"number": number})

        def process(self, response):
            got[response.meta["number"]] = response

        def failed(self, request, error):
            got[request.meta["number"]] = error

    crawl(Keep(), **{"obey_robots": False, **options})
    return [got.get(number) for number in range(len(requests))]


def outcome(request, **options):
    return outcomes([request], **options)[0]


class Members:
    """Puts a login in front of a Site. `/` is public and links to the private `/p/N`."""

    def __init__(self, site, pages=12, turn_away=None, form_path="/login"):
        self.site, self.url, self.form_path = site, site.url, form_path
        self.password = "secret"
        self.sessions = {}
        self.attempts = []
        self.served = []
        self.expire_after = ()  # Every session ends when this many private pages were served.
        self.turn_away = turn_away or (lambda hit: redirect(form_path))
        self._lock = threading.Lock()
        site.pages[form_path] = self._login
        site.pages["/welcome"] = "<h1>Welcome</h1>"
        site.pages["/"] = links(*(f"/p/{n}" for n in range(pages)))
        site.pages |= {f"/p/{n}": self.private for n in range(pages)}

    def _login(self, hit):
        if hit.method == "GET":
            token = secrets.token_hex(4)
            form = f"""<form id="login" method="post"><input type="hidden" name="csrf"
                value="{token}"><input name="user"><input name="password" type="password"></form>"""
            return Reply(form, headers={"Set-Cookie": f"sid=guest-{token}; Path=/"})
        sent = {name: values[0] for name, values in parse_qs(hit.body.decode()).items()}
        self.attempts.append(sent["user"])
        if sent["password"] != self.password or cookies_of(hit)["sid"] != f"guest-{sent['csrf']}":
            return "<h1>Wrong password</h1>"
        self.sessions[sid := secrets.token_hex(8)] = sent["user"]
        return redirect("/welcome", Set_Cookie=f"sid={sid}; Path=/; HttpOnly")

    def private(self, hit):
        with self._lock:
            if (user := self.sessions.get(cookies_of(hit).get("sid"))) is None:
                return self.turn_away(hit)
            self.served.append(hit.path)
            if len(self.served) in self.expire_after:
                self.sessions.clear()
        return f"<h1>{user}</h1>"
