"""A real Plone 6 on loopback, with empty Classic and Volto sites."""

import base64
import json
import subprocess
import urllib.error
import urllib.request

from support.services import Server, python_environment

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
        (self.folder / "sites.py").write_text(MAKE_SITES)
        run("zconsole", "run", conf, self.folder / "sites.py")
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
