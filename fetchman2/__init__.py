"""fetchman2: a crawling framework on gevent that is fast, polite, and never loses a page.

The public names are listed in `__init__.pyi`, and each is imported on first use.
"""

import lazy_loader

from fetchman2.catalog import naming_missing_extras

_find, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = naming_missing_extras()(_find)
# `import *` leaves out the kinds of these three, which are slow to import or need an extra.
__all__ = [n for n in _names if not n[1:].lower().endswith(("store", "scheduler", "downloader"))]
