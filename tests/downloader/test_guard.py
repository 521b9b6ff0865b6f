"""Which addresses count as private. Nothing is sent."""

import pytest

from fetchman2.downloader.guard import is_private


@pytest.mark.parametrize(
    "address",
    ["10.0.0.1", "100.64.0.1", "169.254.0.1", "0.0.0.0", "224.0.0.1", "::", "::1", "fd00::1",
     "fe80::1%lo", "fec0::1", "::ffff:10.0.0.1", "::10.0.0.1", "64:ff9b::a00:1", "2002:a00:1::"],
)  # fmt: skip
def test_private_addresses_are_known_in_every_form(address):
    assert is_private(address)
    assert not any(map(is_private, ["8.8.8.8", "2606:4700::1", "64:ff9b::808:808"]))
