"""fetchman2: a crawling framework on gevent that is fast, polite, and never loses a page.

The public names are listed in `__init__.pyi`, and each is imported on first use.
"""

import lazy_loader

from fetchman2.catalog import naming_missing_extras

_find, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = naming_missing_extras()(_find)
# `import *` leaves out the parts that are slow to import or need an extra.
__all__ = [n for n in _names if not n.lower().endswith(("store", "scheduler", "downloader"))]
