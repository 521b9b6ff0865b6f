"""A real Plone 6 on loopback, with empty Classic and Volto sites."""

import base64
import fcntl
import http.client
import json
import os
import shutil
import subprocess
import urllib.error
import urllib.request
import zlib

from support.services import Server, python_environment
from support.site import Reply

MAKE_SITES = """
import transaction
from AccessControl.SecurityManagement import newSecurityManager
from Products.CMFPlone.factory import addPloneSite
from Testing.makerequest import makerequest
from zope.globalrequest import setRequest

app = makerequest(app)
setRequest(app.REQUEST)
newSecurityManager(None, app.acl_users.getUser("admin").__of__(app.acl_users))
for name in ("classic", "volto"):
    addPloneSite(app, name, distribution_name=name, setup_content=False)
    transaction.commit()
"""
PASSWORD = "s3cret-word"


class _StayPut(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_):
        return None


class Plone(Server):
    """The sites are at /classic and /volto. Its own client shares no code with the product's."""

    seconds_to_start = 600

    def __init__(self, folder):
        super().__init__(folder)
        self.origin = f"http://127.0.0.1:{self.port}"
        programs = python_environment("plone", ["Plone==6.2.2"])
        etc = self.folder / "instance" / "etc"

        def run(program, *arguments):
            subprocess.run([programs / program, *arguments], check=True, capture_output=True)

        run("mkwsgiinstance", "-d", etc.parent, "-u", f"admin:{PASSWORD}")
        conf, ini = etc / "zope.conf", etc / "zope.ini"
        conf.write_text(
            conf.read_text().replace("Data.fs\n", "Data.fs\nblob-dir $INSTANCE/var/blobs\n")
        )
        assert "host = 127.0.0.1" in ini.read_text()
        ini.write_text(ini.read_text().replace("port = 8080", f"port = {self.port}"))
        # Making the sites costs more than starting Plone, so it is done once for each install.
        made = programs.parent / f"sites-{zlib.crc32((MAKE_SITES + PASSWORD).encode()):x}"
        with open(f"{made}.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not made.exists():
                (self.folder / "sites.py").write_text(MAKE_SITES)
                run("zconsole", "run", conf, self.folder / "sites.py")
                shutil.copytree(etc.parent / "var", f"{made}.partial", dirs_exist_ok=True)
                os.rename(f"{made}.partial", made)
        shutil.copytree(made, etc.parent / "var", dirs_exist_ok=True)
        self.command = [programs / "runwsgi", ini]

    def target(self, path):
        return self.origin.replace("//", f"//admin:{PASSWORD}@") + path

    def ask(self, method, path, body=None, *, accept="application/json", anonymous=False):
        """The status, the headers and the body (parsed, if it is JSON). No redirect is followed."""
        headers = {"Accept": accept, "Content-Type": "application/json"}
        if not anonymous:
            headers["Authorization"] = (
                "Basic " + base64.b64encode(f"admin:{PASSWORD}".encode()).decode()
            )
        data = None if body is None else json.dumps(body).encode()
        url = path if path.startswith(self.origin) else self.origin + path
        opener = urllib.request.build_opener(_StayPut, urllib.request.ProxyHandler({}))
        try:
            answer = opener.open(urllib.request.Request(url, data, headers, method=method))
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            content = answer.read()
        is_json = content and "json" in answer.headers.get("Content-Type", "")
        return answer.status, answer.headers, json.loads(content) if is_json else content

    def get(self, path):
        status, _, body = self.ask("GET", path)
        assert status == 200, (path, status, body)
        return body

    def bytes_stored(self):
        """It grows with every transaction that writes."""
        return (self.folder / "instance" / "var" / "Data.fs").stat().st_size


def add(plone, parent, name, kind="Document"):
    assert plone.ask("POST", parent, {"@type": kind, "id": name, "title": "Theirs"})[0] == 201


def paths_in(plone, folder):
    found = plone.get(f"{folder}/@search?b_size=999")["items"]
    return sorted(it["@id"].removeprefix(plone.origin + folder)[1:] for it in found)[1:]


def order_in(plone, folder):
    return [item["@id"].rpartition("/")[2] for item in plone.get(folder)["items"]]


def html_of(content):
    return (
        content["blocks"]["main"].get("html", "")
        if "blocks" in content
        else content["text"]["data"]
    )


def leads_to(plone, path):
    status, headers, _ = plone.ask("GET", path, accept="text/html", anonymous=True)
    return status, headers.get("Location", "").removeprefix(plone.origin)


def rewrite(plone, path, html):
    """As an editor would."""
    if path.startswith("/volto"):
        body = {"blocks": {"title": {"@type": "title"}, "main": {"@type": "html", "html": html}}}
    else:
        body = {"text": {"data": html, "content-type": "text/html", "encoding": "utf-8"}}
    assert plone.ask("PATCH", path, body)[0] == 204


def forwarding(plone, on_write):
    """A proxy's answers. Where `on_write(hit, status)` is true, Plone's answer is lost."""

    def forward(hit):
        connection = http.client.HTTPConnection("127.0.0.1", plone.port)
        connection.request(hit.method, hit.path, hit.body, dict(hit.headers))
        answer = connection.getresponse()
        if hit.method != "GET" and on_write(hit, answer.status):
            return None
        kept = [(n, v) for n, v in answer.getheaders() if n.lower() != "content-length"]
        return Reply(answer.read(), answer.status, kept)

    return forward
