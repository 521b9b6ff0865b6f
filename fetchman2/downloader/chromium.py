"""The program that drives Chromium for `BrowserDownloader`, over the socket on its stdin.

The browser has no network. Each request of a page is handed to the worker, which answers it.
"""

import asyncio
import base64
import logging
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack
from playwright.async_api import Browser, Error, Page, async_playwright

DISABLED_FEATURES = [
    # Two fifths of a page's cost: each new window's address bar is itself made of web pages,
    # and spare processes are started for pages that never come.
    *("WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "WebUIOmniboxFullPopup", "InitialWebUI"),
    *("WebUIReloadButton", "PreloadTopChromeWebUI", "SpareRendererForSitePerProcess"),
    *("RenderDocument", "BackForwardCache"),
    # This list takes the place of Playwright's, which turns these off too.
    *("HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "PaintHolding", "MediaRouter"),
    *("AvoidUnnecessaryBeforeUnloadCheckSync", "AvoidCorsURLLoaderRestartOnRedirect"),
    *("ThirdPartyStoragePartitioning", "DestroyProfileOnBrowserClose", "OptimizationHints"),
    *("LensOverlay", "AimEnabled", "PreconnectToSearch", "NetworkTimeServiceQuerying"),
]
FLAGS = [
    f"--disable-features={','.join(DISABLED_FEATURES)}",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # What is not handed to the worker, such as a WebSocket, must go nowhere.
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--block-new-web-contents",
    "--disable-site-isolation-trials",  # Keeps frames in the page's process, where we see them.
    "--js-flags=--max-old-space-size=1024",
]
QUIET, LONGEST_SETTLING = 0.3, 10.0
NEVER_LOADED = {"Media", "Font", "Ping", "EventSource", "CSPViolationReport", "Prefetch"}
READ_PAGE, SCROLL_PAGE = (
    Path(__file__).with_name(name).read_text() for name in ("read_page.js", "scroll_page.js")
)
LOAD_FRAMES = "() => document.querySelectorAll('iframe[loading]').forEach(f => f.loading = 'eager')"


class Rendering:
    """One page, in a browser context of its own, so that nothing of it outlives it."""

    def __init__(self, job: dict[str, Any], tell: Callable[..., None]) -> None:
        self._job = job
        self._tell = tell
        self._pending: dict[str, asyncio.Future[Any]] = {}
        self._active_at = time.monotonic()
        self._has_document = False
        self._ended: asyncio.Future[Any] = asyncio.Future()

    async def run(self, browser: Browser) -> None:
        context = await browser.new_context(
            user_agent=self._job["user_agent"], service_workers="block", accept_downloads=False
        )
        driving = None
        try:
            context.set_default_timeout(0)  # The worker keeps the deadline.
            for cookie in self._job["cookies"]:
                with suppress(Error):  # One that Chromium will not take must not cost the page.
                    await context.add_cookies([cookie])
            before = await context.cookies()
            page = await context.new_page()
            page.on("crash", lambda _: self.end(Error("The page crashed")))
            self._session = await context.new_cdp_session(page)
            tree = await self._session.send("Page.getFrameTree")
            self._main_frame = tree["frameTree"]["frame"]["id"]
            # Playwright's own routing does not see the hops of a redirect.
            self._session.on("Fetch.requestPaused", self._answer)
            await self._session.send("Fetch.enable")
            driving = asyncio.ensure_future(self._drive(page))
            driving.add_done_callback(
                lambda t: None if t.cancelled() else self.end(t.exception() or t.result())
            )
            if isinstance(outcome := await self._ended, BaseException):
                raise outcome
            self._tell("done", *outcome, before, await context.cookies())
        finally:
            for waiting in filter(None, [driving, *self._pending.values()]):
                waiting.cancel()
            with suppress(Error):
                await context.close()

    def end(self, outcome: Any) -> None:
        if not self._ended.done():
            self._ended.set_result(outcome)

    async def _drive(self, page: Page) -> tuple[str, str]:
        job = self._job
        self._tell("step", "loading the page")
        await page.goto(job["url"], wait_until="domcontentloaded", referer=job["referer"])
        last = [["wait_for", job["wait_for"]]] if job["wait_for"] else []
        if job["actions"] or not last:
            await self._settle()
        for name, *arguments in [*job["actions"], *last]:
            self._tell("step", " ".join([name, *map(repr, arguments[:1])])[:200])
            await self._act(page, name, *arguments)
        if job["frames"]:
            await self._call(LOAD_FRAMES)
        if job["frames"] or not last:
            await self._settle()
        self._tell("step", "reading the page")
        return await self._read((await self._session.send("Page.getFrameTree"))["frameTree"])

    async def _read(self, tree: dict[str, Any]) -> tuple[str, str]:
        """A frame's URL and HTML. No script can reach into a frame from another origin."""
        send, frame = self._session.send, tree["frame"]["id"]
        world, contents, owners = await self._world(frame), [], []
        for child in tree.get("childFrames", []) if self._job["frames"] else []:
            if "unreachableUrl" not in child["frame"]:
                with suppress(Error):  # It may have gone meanwhile.
                    _, html = await self._read(child)
                    owner = await send("DOM.getFrameOwner", {"frameId": child["frame"]["id"]})
                    node = {"backendNodeId": owner["backendNodeId"], "executionContextId": world}
                    owners.append((await send("DOM.resolveNode", node))["object"]["objectId"])
                    contents.append(html)
        arguments = [{"value": frame != self._main_frame}, {"value": contents}]
        arguments += [{"objectId": owner} for owner in owners]
        url, html = await self._call(READ_PAGE, world, arguments)
        return url, html

    async def _world(self, frame: str) -> int:
        """A place for our own scripts, in which the page's cannot interfere."""
        made = await self._session.send("Page.createIsolatedWorld", {"frameId": frame})
        return int(made["executionContextId"])

    async def _call(self, function: str, world: int = 0, arguments: Any = ()) -> Any:
        answer = await self._session.send(
            "Runtime.callFunctionOn",
            {
                "functionDeclaration": function,
                "executionContextId": world or await self._world(self._main_frame),
                "arguments": list(arguments),
                "awaitPromise": True,
                "returnByValue": True,
            },
        )
        if "exceptionDetails" in answer:
            raise Error(answer["result"].get("description", "A script failed"))
        return answer["result"].get("value")

    async def _act(self, page: Page, name: str, target: Any, *arguments: Any) -> None:
        if name == "wait":
            await asyncio.sleep(target)
        elif name == "wait_for":
            await page.locator(target).first.wait_for(state="attached")
        elif name == "evaluate":
            await page.evaluate(target)
        elif name == "scroll":
            height = None
            for _ in range(target):
                if height == (height := await self._call(SCROLL_PAGE)):
                    break
                await self._settle()
        else:
            method = "select_option" if name == "select" else name
            await getattr(page.locator(target).first, method)(*arguments)
            if name != "fill":
                await self._settle()

    async def _settle(self) -> None:
        """Until the page has asked for nothing for a moment. Some pages never stop asking."""
        self._active_at = began = time.monotonic()
        while (now := time.monotonic()) - began < LONGEST_SETTLING:
            if not self._pending and now - self._active_at >= QUIET:
                return
            await asyncio.sleep(0.02)

    async def _answer(self, event: dict[str, Any]) -> None:
        key, request, kind = event["requestId"], event["request"], event["resourceType"]
        is_page = kind == "Document" and event["frameId"] == self._main_frame
        if is_page and not self._has_document:
            self._has_document, answer = True, self._job["document"]
        elif is_page and request["method"] == "GET" and not self._job["actions"]:
            # A script's redirect is the engine's to follow, like any other.
            return self.end((request["url"] + request.get("urlFragment", ""), None))
        elif kind in NEVER_LOADED or (kind == "Image" and not self._job["images"]):
            answer = None
        else:
            parts = request.get("postDataEntries", ())
            body = b"".join(base64.b64decode(part.get("bytes", "")) for part in parts)
            self._pending[key] = waiting = asyncio.Future[Any]()
            self._tell(
                "fetch", key, request["method"], request["url"], request["headers"], body, is_page
            )
            answer = await waiting
            del self._pending[key]
            self._active_at = time.monotonic()
        with suppress(Error):  # The page may have gone, or lost interest.
            if answer:
                return await self._fulfil(key, *answer)
            await self._session.send(
                "Fetch.failRequest", {"requestId": key, "errorReason": "Failed"}
            )

    async def _fulfil(self, key: str, status: int, headers: bytes, content: bytes) -> None:
        await self._session.send(
            "Fetch.fulfillRequest",
            {
                "requestId": key,
                "responseCode": status,
                "responsePhrase": "Status",
                "binaryResponseHeaders": base64.b64encode(headers).decode(),
                "body": base64.b64encode(content).decode(),
            },
        )

    def receive(self, key: str, answer: Any) -> None:
        if (waiting := self._pending.get(key)) and not waiting.done():
            waiting.set_result(answer)


async def serve(path: str, sandbox: bool) -> None:
    reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=os.dup(0)))
    jobs: dict[int, tuple[Rendering, asyncio.Task[None]]] = {}

    def tell(*message: Any) -> None:
        writer.write(msgpack.packb(message, unicode_errors="replace"))

    async def render(number: int, rendering: Rendering) -> None:
        try:
            browser = await launching
        except Error as error:
            return tell(number, "unusable", error.message.strip()[:600])
        try:
            await rendering.run(browser)
        except Error as error:
            kind = "failed" if browser.is_connected() else "crashed"
            tell(number, kind, error.message.partition("\n")[0])

    def start(number: int, job: dict[str, Any]) -> None:
        rendering = Rendering(job, lambda *message: tell(number, *message))
        jobs[number] = rendering, asyncio.ensure_future(render(number, rendering))
        jobs[number][1].add_done_callback(lambda _: jobs.pop(number))

    async def launched() -> Browser:
        browser = await playwright.chromium.launch(
            executable_path=path or None,
            args=FLAGS,
            chromium_sandbox=sandbox and os.geteuid() != 0,  # As root it cannot start with one.
        )
        browser.on("disconnected", lambda _: writer.close())  # The worker starts another.
        return browser

    async with async_playwright() as playwright:
        launching = asyncio.ensure_future(launched())
        messages = msgpack.Unpacker(max_buffer_size=2**31 - 1)
        with suppress(ConnectionError):
            while received := await reader.read(256 * 1024):
                messages.feed(received)
                for number, kind, *values in messages:
                    if kind == "render":
                        start(number, *values)
                    elif number in jobs and kind == "answer":
                        jobs[number][0].receive(*values)
                    elif number in jobs:
                        jobs[number][0].end(Error("The worker gave up"))
        with suppress(Error):
            await (await launching).close()


if __name__ == "__main__":
    logging.getLogger("asyncio").disabled = True  # It reports each page that was cut short.
    asyncio.run(serve(sys.argv[1], sys.argv[2] == "True"))
