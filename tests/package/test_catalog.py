"""Every name that loads a module late leads somewhere."""

import subprocess
import sys

import pytest

LOAD_ALL = """
import fetchman2
from fetchman2 import catalog

fetchman2.RequestsDownLoader  # First, since it patches the standard library.
tables = catalog.DOWNLOADERS, catalog.FILE_OF_ENDING, catalog.DATABASE_OF_SCHEME, catalog.PARTS
for table in tables:
    for path in table.values():
        assert callable(catalog.load(path)), path
for name in dir(fetchman2):
    getattr(fetchman2, name)
"""


@pytest.mark.slow
def test_every_listed_and_every_public_name_loads():
    done = subprocess.run([sys.executable, "-c", LOAD_ALL], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
