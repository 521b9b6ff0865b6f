"""WARC and ARC records, written out byte by byte so that tests can bend them."""

import gzip


def http_answer(body, status=200, headers=None):
    headers = {"Content-Type": "text/html", "Content-Length": len(body), **(headers or {})}
    lines = [f"HTTP/1.1 {status} X", *(f"{name}: {value}" for name, value in headers.items())]
    return "\r\n".join([*lines, "", ""]).encode() + body


def warc_record(url, block, *, zipped=True, kind="response", headers=None):
    headers = {
        "WARC-Type": kind,
        "WARC-Date": "2024-05-18T01:58:10Z",
        "WARC-Target-URI": url,
        "Content-Type": "application/http; msgtype=response",
        "Content-Length": len(block),
        **(headers or {}),
    }
    lines = ["WARC/1.0", *(f"{name}: {value}" for name, value in headers.items())]
    record = "\r\n".join([*lines, "", ""]).encode() + block + b"\r\n\r\n"
    return gzip.compress(record, 6, mtime=0) if zipped else record


def arc_record(url, block, *, zipped=True, length=None):
    head = f"{url} 192.0.2.1 20120204101112 text/html {length or len(block)}\n"
    record = head.encode() + block + b"\n"
    return gzip.compress(record, mtime=0) if zipped else record
