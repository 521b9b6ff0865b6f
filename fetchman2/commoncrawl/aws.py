"""Common Crawl's bucket, and any other. boto3 finds the credentials and signs; the engine sends."""

import re
from functools import cache
from typing import Any
from urllib.parse import quote

import boto3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.exceptions import BotoCoreError

from fetchman2.commoncrawl.gateways import DataGateway
from fetchman2.errors import UsageError
from fetchman2.extension import Crawl
from fetchman2.web.outgoing import Outgoing
from fetchman2.web.response import Response

REGION = "us-east-1"  # Where Common Crawl is.


def aws_session() -> Any:
    try:
        session = boto3.Session(region_name=REGION)
        if session.get_credentials() is not None:
            return session
    except BotoCoreError as error:
        raise UsageError(f"AWS: {error}") from None
    raise UsageError("S3 and Athena need AWS credentials: set AWS_PROFILE, or AWS_ACCESS_KEY_ID.")


def endpoint_of(region: str) -> str:
    return f"{aws_session().client('s3', region_name=region).meta.endpoint_url.rstrip('/')}/"


def http_url(s3_url: str) -> str:
    """In Common Crawl's region. The gateway moves a request to that of its bucket."""
    return endpoint_of(REGION) + quote(s3_url.partition("://")[2])


class S3Gateway(DataGateway):
    slot = "Common Crawl's bucket"
    throttles_with_403 = False  # Here it means that access is denied.

    def open(self, crawl: Crawl) -> None:
        super().open(crawl)
        self._credentials = aws_session().get_credentials()
        self._endpoint_of = cache(endpoint_of)
        self._regions: dict[str, str] = {}  # Of the buckets that have turned out to be elsewhere.

    def _send(self, request: Outgoing) -> Response:
        home = self._endpoint_of(REGION)
        if request.trail.chain or not request.url.startswith(home):
            return super()._send(request)  # A signature must not follow a redirect.
        path = request.url.removeprefix(home)
        bucket = path.partition("/")[0]
        response = self._send_to(region := self._regions.get(bucket, REGION), path, request)
        if (named := _right_region(response)) and named != region:
            self._regions[bucket] = named
            response = self._send_to(named, path, request)
        return response

    def _send_to(self, region: str, path: str, request: Outgoing) -> Response:
        request.url = self._endpoint_of(region) + path
        signed = AWSRequest("GET", request.url)
        S3SigV4Auth(self._credentials.get_frozen_credentials(), "s3", region).add_auth(signed)
        request.headers.update(signed.headers.items())
        return super()._send(request)


def _right_region(response: Response) -> str | None:
    """S3 names it in a header or in its error, when a request has come to another."""
    if response.status_code not in (301, 307, 400):
        return None
    in_error = re.search("<Region>(.*?)</Region>", response.text)
    region = response.headers.get("x-amz-bucket-region") or (in_error[1] if in_error else "")
    return region if re.fullmatch("[a-z][a-z0-9-]{0,61}[a-z0-9]", region) else None
