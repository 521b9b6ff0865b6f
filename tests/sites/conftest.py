from contextlib import ExitStack

import pytest
from support.proxies import HttpProxy
from support.services import Nginx


@pytest.fixture
def make_proxy(tmp_path):
    """The Nth proxy reaches sites from 127.0.0.(10 + N), so that a site can tell them apart."""
    made = []
    with ExitStack() as stack:

        def make(kind=HttpProxy, login=None):
            number = len(made)
            made.append(kind(tmp_path / f"proxy-{number}", f"127.0.0.{10 + number}", login))
            return stack.enter_context(made[-1])

        yield make


@pytest.fixture(scope="session")
def secure(tmp_path_factory):
    """nginx with TLS, HTTP/2 and gzip. /facts tells how it saw the request."""
    folder = tmp_path_factory.mktemp("secure")
    (folder / "page.html").write_text("<h1>Secure</h1>" + "<p>text</p>" * 1000)
    facts = "$server_protocol|$connection|$remote_addr|$ssl_ciphers|$http_user_agent"
    extra = f'gzip on; location /facts {{ return 200 "{facts}"; }}'
    extra += 'location /odd { add_header Content-Encoding UTF-8; return 200 "$remote_addr"; }'
    with Nginx(folder / "nginx", folder, tls=True, extra=extra) as server:
        yield server
