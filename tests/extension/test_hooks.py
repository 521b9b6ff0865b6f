"""Hooks, as a user writes them."""

from support.crawling import Follow, crawl

from fetchman2 import Response


def test_hooks_run_in_order_and_may_change_replace_or_answer(site):
    site.default, order = "from the site", []

    class Hook:
        def before_request(self, request):
            order.append("hook")
            request.headers["X-Signed"] = request.headers["X-Signed"] + " twice"

        def after_response(self, response):
            return Response(response.request, content=b"<h1>%s</h1>" % response.content)

    class Hooked(Follow):
        hooks = [Hook()]

        def before_request(self, request):
            order.append("processor")
            request.headers["X-Signed"] = "signed"
            return Response(request, content=b"made up") if "cached" in request.url else None

    result = crawl(Hooked(start_requests=[site.url, site.url + "cached"]), concurrency=1)
    assert [item["h1"] for item in result.collected] == ["from the site", "made up"]
    assert (site.paths, site.hits[-1].headers["X-Signed"]) == (["/"], "signed twice")
    assert order[-3:] == ["processor", "hook", "processor"]
