"""Bodies in every content coding, well made and otherwise."""

import gzip
import sys
import zlib

import brotli

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PACKERS = {
    "gzip": lambda content: gzip.compress(content, mtime=0),
    "deflate": zlib.compress,
    "br": lambda content: brotli.compress(content, quality=4),
    "zstd": zstd.compress,
}


def raw_deflate(content):
    return zlib.compress(content, wbits=-15)


def never_closed(content):
    packer = zlib.compressobj(wbits=31)
    return packer.compress(content) + packer.flush(zlib.Z_SYNC_FLUSH)


def gzip_with_every_field(content):
    head = b"\x1f\x8b\x08\x1e" + bytes(6) + b"\3\0a\0c" + b"name\0" + b"comment\0" + b"xx"
    return head + raw_deflate(content) + bytes(8)


def odd_bodies(content):
    """By name: a Content-Encoding, and a body that stands for the content."""
    packed = {coding: pack(content) for coding, pack in PACKERS.items()}
    halves = content[: len(content) // 2], content[len(content) // 2 :]
    return {
        **{coding: (coding, body) for coding, body in packed.items()},
        **{
            f"{coding} and more": (coding, body + b"\n<!-- 3 ms -->")
            for coding, body in packed.items()
        },
        **{f"{coding} in name only": (coding, content) for coding in packed},
        **{f"two {c} frames": (c, b"".join(map(PACKERS[c], halves))) for c in ("gzip", "zstd")},
        "an empty second member": ("gzip", packed["gzip"] + gzip.compress(b"")),
        "no checksum": ("gzip", packed["gzip"][:-8]),
        "a wrong checksum": ("gzip", packed["gzip"][:-8] + bytes(8)),
        "never closed": ("gzip", never_closed(content)),
        "every gzip field": ("X-GZIP", gzip_with_every_field(content)),
        "raw deflate": ("deflate", raw_deflate(content)),
        "two codings": ("gzip, identity, br", PACKERS["br"](packed["gzip"])),
        "an unknown coding": ("UTF-8", content),
    }
