"""Loads optional parts by name, so that nobody pays for what they do not use."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from fetchman2.errors import UsageError

EXTRA_OF_MODULE = {
    "boto3": "aws",
    "botocore": "aws",
    "curl_cffi": "impersonate",
    "playwright": "browser",
    "psycopg": "postgres",
    "pyarrow": "parquet",
    "pymongo": "mongo",
    "bson": "mongo",
    "pymysql": "mysql",
}


def load(path: str) -> Any:
    """Import "module" or "module:name"."""
    module_name, _, name = path.partition(":")
    with naming_missing_extras():
        module = import_module(module_name)
    return getattr(module, name) if name else module


@contextmanager
def naming_missing_extras() -> Iterator[None]:
    """Turns the failed import of an extra into the line that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing not in EXTRA_OF_MODULE:
            raise
        raise UsageError(
            f"This needs {missing}. Add it, in fetchman2's folder, with: "
            f'pip install ".[{EXTRA_OF_MODULE[missing]}]"'
        ) from None
