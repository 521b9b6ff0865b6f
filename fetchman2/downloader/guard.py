"""Keeps a crawled page from leading to the crawler's own network."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from fetchman2.errors import Refused

_NAT64 = ip_network("64:ff9b::/96")


def is_private(address: str) -> bool:
    """Whether an IP address is anything but a public one."""
    ip = ip_address(address.partition("%")[0])
    if isinstance(ip, IPv6Address):  # These forms carry an IPv4 address inside.
        nat64 = IPv4Address(ip.packed[-4:]) if ip in _NAT64 else None
        ip = ip.ipv4_mapped or ip.sixtofour or nat64 or ip
    return not ip.is_global or ip.is_multicast


def private_address_refusal(host: str, address: str) -> Refused:
    return Refused(
        "private_address",
        f"{host} is at the private address {address}. To crawl it, name it in allowed_domains.",
    )
