"""Credentials and private addresses are for what the user named, and for nothing a page adds."""

import pytest
from support.crawling import Follow, crawl, fetchman2, read_jsonl, write_spider
from support.services import Nginx, make_certificate

from fetchman2 import BaseProcessor, Request


def replaced(request, url):
    return request.replace(url=url)


def changed_in_place(request, url):
    request.url = url
    return request


@pytest.mark.parametrize("copy", [replaced, changed_in_place])
@pytest.mark.parametrize("allowed", [[], ["127.0.0.1"]])
def test_a_copy_of_a_start_request_is_no_start_request(make_site, copy, allowed):
    site, other = make_site(), make_site("127.0.0.2")
    site.default = other.default = "page"

    class Copies(BaseProcessor):
        allowed_domains = allowed
        headers = {"Authorization": "Bearer secret"}

        def process(self, response):
            yield copy(response.request, other.url)

    result = crawl(Copies(start_requests=site.url))
    assert result["out_of_scope" if allowed else "failed/private_address"] == 1
    assert not other.hits


def test_replace_leaves_credentials_with_their_origin():
    own = {"headers": {"X-Api-Key": "k", "Accept": "a"}, "cookies": {"c": "1"}, "auth": ("u", "p")}
    request = Request("https://a.test/", **own)
    assert request.replace(url="https://a.test/b").has_credentials
    moved = request.replace(url="HTTPS://B.test/x/../y#z")
    assert (moved.url, dict(moved.headers)) == ("https://b.test/y", {"Accept": "a"})
    assert not moved.has_credentials
    assert request.replace(url="https://b.test/", auth=("v", "q")).auth == ("v", "q")


def test_credentials_go_to_start_origins_and_to_those_that_are_listed(make_site):
    site, api, stranger = make_site(), make_site(), make_site()
    site.default = f'<a href="{api.url}">api</a><a href="{stranger.url}">stranger</a>'
    api.default = stranger.default = "page"
    own = {"headers": {"X-Api-Key": "k", "X-Team": "t"}, "auth": ("u", "p")}
    crawl(Follow(start_requests=site.url, credential_origins=[api.origin], **own))
    for server, has_them in ((site, True), (api, True), (stranger, False)):
        sent = server.hits_of("/")[0].headers
        assert ("X-Api-Key" in sent, "Authorization" in sent) == (has_them, has_them)
        assert sent["X-Team"] == "t"


def test_a_client_certificate_goes_only_where_credentials_go(tmp_path):
    certificate, key = make_certificate(tmp_path)
    asks = f"ssl_verify_client optional; ssl_client_certificate {certificate};"
    asks += 'location / { return 200 "<h1>$ssl_client_verify</h1>"; }'
    with Nginx(tmp_path / "nginx", tmp_path, tls=True, extra=asks) as server:
        spider = f"""
            from fetchman2 import BaseProcessor, Request, RequestsDownLoader

            class Both(BaseProcessor):
                start_requests = ["{server.url}"]
                allowed_domains = ["localhost"]
                downloaders = {{"own": RequestsDownLoader(cert=("{certificate}", "{key}"))}}
                settings = {{"downloader": "own", "ca_file": "{server.certificate}"}}

                def process(self, response):
                    yield {{"verified": response.css("h1::text").get()}}
                    yield Request(response.url.replace("127.0.0.1", "localhost"))
        """
        fetchman2("run", write_spider(spider), "-o", "o.jsonl")
    assert read_jsonl("o.jsonl") == [{"verified": "SUCCESS"}, {"verified": "NONE"}]
