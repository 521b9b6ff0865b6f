"""Query Common Crawl's indexes, download captures and extract from them, on the engine."""

import lazy_loader

from fetchman2.catalog import naming_missing_extras

_find, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = naming_missing_extras()(_find)
__all__ = [name for name in _names if name != "AthenaIndex"]  # It needs an extra.
