"""From a URL to a Redis client: plain, TLS, a socket file, or through Sentinel."""

from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from fetchman2.errors import UsageError
from fetchman2.secrets import redact


def redis_client(url: str, **options: Any) -> redis.Redis:
    """Also takes `redis[s]+sentinel://[user:password@]host:port[,host:port]/service[/db]`."""
    options = {
        "socket_connect_timeout": 5,
        "socket_timeout": 30,
        "protocol": 2,
        "retry": Retry(NoBackoff(), 0),  # Whether a command may be repeated is the caller's to say.
        **options,
    }
    try:
        if "+sentinel://" in url:
            return _through_sentinel(url, options)
        return redis.Redis.from_url(url, **options)
    except ValueError as error:
        raise UsageError(f"{redact(url)!r} is not a Redis URL: {error}") from None


def _through_sentinel(url: str, options: dict[str, Any]) -> redis.Redis:
    parts = urlsplit(url)
    service, _, database = parts.path.strip("/").partition("/")
    if not service:
        raise ValueError("name the service after the sentinels, as in /mymaster")
    hosts = [urlsplit(f"//{host}") for host in parts.netloc.rpartition("@")[2].split(",")]
    options |= dict(parse_qsl(parts.query), ssl=parts.scheme.startswith("rediss"))
    password = options.pop("sentinel_password", None)
    sentinel = redis.Sentinel(
        [(host.hostname or "", host.port or 26379) for host in hosts],
        sentinel_kwargs={**options, "socket_timeout": 2, "password": password},
    )
    client: redis.Redis = sentinel.master_for(
        service,
        db=int(database or 0),
        username=unquote(parts.username or "") or None,
        password=unquote(parts.password or "") or None,
        **options,
    )
    return client
