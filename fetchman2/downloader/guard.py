"""Keeps a crawled page from leading to the crawler's own network."""

from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from fetchman2.errors import Refused
from fetchman2.web import urls
from fetchman2.web.outgoing import Outgoing

_NAT64 = ip_network("64:ff9b::/96")


def is_private(address: str) -> bool:
    """Whether an IP address is anything but a public one."""
    ip = ip_address(address.partition("%")[0])
    if isinstance(ip, IPv6Address):  # These forms carry an IPv4 address inside.
        nat64 = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or nat64 or ip
        if isinstance(ip, IPv6Address) and (ip.is_site_local or ip.is_reserved):
            return True
    return not ip.is_global or ip.is_multicast


def private_address_refusal(request: Outgoing, address: str) -> Refused:
    host = urls.host_of(request.url)
    return Refused(
        "private_address",
        f"{host} is at the private address {address}. To crawl it, name it in allowed_domains.",
    )


def check_name(request: Outgoing) -> None:
    """All that can be checked when a proxy resolves the name: addresses and localhost."""
    host = urls.host_of(request.url).strip("[]")
    is_local = host.rpartition(".")[2] == "localhost"
    with suppress(ValueError):
        is_local = is_local or is_private(host)
    if is_local and not request.may_be_private:
        raise private_address_refusal(request, host)
