import secrets

import pytest
from support.plone import Plone, add


@pytest.fixture(scope="session")
def plone(tmp_path_factory):
    with Plone(tmp_path_factory.mktemp("plone")) as server:
        yield server


@pytest.fixture
def kind():
    return "classic"


@pytest.fixture
def folder(plone, kind):
    """A published folder in Plone, for this test alone."""
    name = f"t{secrets.token_hex(4)}"
    add(plone, f"/{kind}", name, "Folder" if kind == "classic" else "Document")
    plone.ask("POST", f"/{kind}/{name}/@workflow/publish")
    return f"/{kind}/{name}"
