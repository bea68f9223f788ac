"""Which addresses secrets may be sent to."""

import ipaddress
from urllib.parse import urlsplit

from ..circuits.errors import InputError


def is_loopback(host: str | None) -> bool:
    """Whether traffic to this host stays on this machine."""
    try:
        return ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return host == "localhost"


def check_private(url: str, what: str) -> None:
    """Refuse a URL that is neither https nor on this machine."""
    try:
        address = urlsplit(url)
    except ValueError:
        raise InputError("the URL is not valid") from None
    if address.scheme != "https" and not is_loopback(address.hostname):
        raise InputError(f"{what} must not cross a network in the clear; use https")
