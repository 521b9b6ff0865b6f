"""Common Crawl's bucket. boto3 finds the credentials and signs; the engine sends."""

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


def http_url(s3_url: str) -> str:
    endpoint = aws_session().client("s3").meta.endpoint_url
    return f"{endpoint.rstrip('/')}/{quote(s3_url.partition('://')[2])}"


class S3Gateway(DataGateway):
    slot = "Common Crawl's bucket"
    throttles_with_403 = False  # Here it means that access is denied.

    def open(self, crawl: Crawl) -> None:
        super().open(crawl)
        self._credentials = aws_session().get_credentials()

    def _send(self, request: Outgoing) -> Response:
        if not request.trail.chain:  # A signature must not follow a redirect.
            signed = AWSRequest("GET", request.url)
            credentials = self._credentials.get_frozen_credentials()
            S3SigV4Auth(credentials, "s3", REGION).add_auth(signed)
            request.headers.update(signed.headers.items())
        return super()._send(request)
