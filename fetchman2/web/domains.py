"""Which domains belong together, by the Public Suffix List."""

from functools import lru_cache
from typing import Any

from fetchman2.web import urls


@lru_cache(maxsize=1)
def suffix_list() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


@lru_cache(maxsize=4096)
def is_public_suffix(domain: str) -> bool:
    return bool(suffix_list().is_public(domain))


def site_of(url: str) -> str:
    return site_of_host(urls.host_of(url))


@lru_cache(maxsize=4096)
def site_of_host(host: str) -> str:
    """The domain that somebody registered, or else the host."""
    return host if _is_address(host) else suffix_list().privatesuffix(host) or host


@lru_cache(maxsize=4096)
def domains_of(host: str) -> tuple[str, ...]:
    """The host and the domains above it. An address has none above it."""
    domains = [host]
    if not _is_address(host):
        while host := host.partition(".")[2]:
            domains.append(host)
    return tuple(domains)


def _is_address(host: str) -> bool:
    return host.endswith("]") or host.rpartition(".")[2].isdigit()
