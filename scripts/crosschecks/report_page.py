#!/usr/bin/env python3
"""Opens a run's report.html in headless Chromium, and checks what a reader would see.

Usage: report_page.py QCHECK
"""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from log_layout import write_model
from support.claims import require

TIME_LIMIT_SECONDS = 180
HOSTILE = "</td></script><script>window.ran=1</script><img src=x onerror='window.ran=1'>`\"../"
NAMES = ["first", HOSTILE, "two\nlines\x1b[31m", "/very/long" * 30, "last"]
FLAGS = [
    "--headless",
    "--remote-debugging-pipe",
    "--window-size=1200,900",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),  # Chromium has no sandbox for root
]


class Page:
    """One tab, driven over the DevTools protocol."""

    def __init__(self, browser: "subprocess.Popen[bytes]") -> None:
        assert browser.stdin and browser.stdout
        self.requests, self.replies = browser.stdin, browser.stdout
        self.unread = b""
        self.events: list[dict[str, Any]] = []
        self.session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)

    def receive(self) -> Any:
        while b"\0" not in self.unread:
            more = os.read(self.replies.fileno(), 1 << 16)
            require(more, "Chromium keeps running")
            self.unread += more
        text, self.unread = self.unread.split(b"\0", 1)
        message = json.loads(text)
        if "method" in message:
            self.events.append(message)
        return message

    def call(self, method: str, **params: object) -> Any:
        self.requests.write(
            json.dumps({"id": 1, "method": method, "params": params, **self.session}).encode() + b"\0"
        )
        self.requests.flush()
        while "id" not in (reply := self.receive()):
            pass
        require("result" in reply, f"{method}: {reply}")
        return reply["result"]

    def seen(self, method: str) -> list[Any]:
        return [event["params"] for event in self.events if event["method"] == method]

    def evaluate(self, expression: str) -> Any:
        reply = self.call("Runtime.evaluate", expression=expression, returnByValue=True)
        require("exceptionDetails" not in reply, f"{expression}: {reply}")
        return reply["result"].get("value")

    def each(self, selector: str, expression: str) -> Any:
        return self.evaluate(f"[...document.querySelectorAll({json.dumps(selector)})].map(e => {expression})")

    def load(self, url: str) -> None:
        for domain in ("Page", "Network", "Runtime", "Log"):
            self.call(f"{domain}.enable")
        self.events.clear()
        self.call("Page.navigate", url=url)
        while not (
            self.seen("Page.loadEventFired")
            and self.evaluate("document.title && document.readyState") == "complete"
        ):
            self.receive()


@contextlib.contextmanager
def open_page(url: str, profile: Path) -> Iterator[Page]:
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if not program:
        sys.exit("FAILED: Chromium is not installed (Debian's package is chromium)")
    # Chromium reads requests from descriptor 3, and replies on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh", program, *FLAGS]
    with subprocess.Popen(
        [*command, f"--user-data-dir={profile}"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,
    ) as browser:
        try:
            page = Page(browser)
            page.load(url)
            yield page
        finally:
            os.killpg(browser.pid, signal.SIGKILL)


def check_layout(page: Page, result: dict[str, Any]) -> None:
    require(
        page.evaluate("document.body.innerText").startswith(result["verdict"].upper()), "the verdict is first"
    )
    require(page.each("body > *", "e.id")[:2] == ["verdict", "findings"], "the findings are next")
    require(
        result["findings"][0]["cause"] in page.each("article h3", "e.innerText")[0], "the first finding shows"
    )
    require(
        page.evaluate("document.documentElement.scrollWidth <= innerWidth"),
        "long names do not widen the page",
    )
    require(page.each("img.picture", "e.naturalWidth") == [48], "the input's picture shows")


def check_plots(page: Page, result: dict[str, Any]) -> None:
    coloured = page.each(
        "img.plot",
        """{ const canvas = new OffscreenCanvas(600, 200).getContext('2d');
             canvas.drawImage(e, 0, 0, 600, 200);
             const below_key = canvas.getImageData(0, 40, 600, 160).data;
             return below_key.filter(
                 (red, i) => i % 4 == 0 && Math.abs(red - below_key[i + 2]) > 60).length; }""",
    )
    require(len(coloured) == 10 and min(coloured) > 20, f"ten plots have data drawn in them: {coloured}")
    x, y = page.evaluate(
        """{ const image = document.querySelector('.along img');
             image.scrollIntoView();
             const box = image.getBoundingClientRect();
             [box.left + 0.95 * box.width, box.top + box.height / 2] }"""
    )
    page.call("Input.dispatchMouseEvent", type="mouseMoved", x=x, y=y)
    caption = page.each(".along figcaption", "e.textContent")[0]
    require(caption.endswith(result["nodes"][-1]["tensor"]), f"pointing at a plot names the node: {caption}")


def check_table(page: Page, result: dict[str, Any]) -> None:
    figures = [node["shadow_sqnr_db"] for node in result["nodes"]]
    rising = sorted(range(len(figures)), key=figures.__getitem__)
    for expected in (rising, rising[::-1]):
        page.each("#nodes th button", "e.textContent == 'shadow dB' && e.click()")
        require(
            page.each("#nodes tbody tr", "+e.cells[0].textContent") == expected, "a click sorts the table"
        )
    page.each("#filter", "e.focus()")
    page.call("Input.insertText", text="LAST")
    require(page.each("#nodes tbody tr:not([hidden]) .name", "e.textContent") == ["last"], "the filter works")


def check_inert(page: Page, url: str) -> None:
    names = page.each("#nodes td.name", "e.textContent")
    require(HOSTILE in names and r"two\nlines\x1b[31m" in names, f"names show as text: {names}")
    require(page.evaluate("document.scripts.length == 1 && !window.ran"), "no name became a script")
    fetched = [event["request"]["url"] for event in page.seen("Network.requestWillBeSent")]
    require([at for at in fetched if not at.startswith("data:")] == [url], "the page fetches nothing")
    complaints = page.seen("Runtime.exceptionThrown")
    complaints += [event for event in page.seen("Log.entryAdded") if event["entry"]["level"] == "error"]
    require(not complaints, f"the console shows no error: {complaints}")


def check_layers(qcheck: str, folder: Path) -> None:
    suite = Path(__file__).resolve().parents[2] / "suites" / "decoder-injected"
    subprocess.run([qcheck, "run", suite, "--out", folder / "decoder"], check=True, stdout=subprocess.DEVNULL)
    shown = "#nodes tbody tr:not([hidden]) .name"
    with open_page((folder / "decoder" / "report.html").as_uri(), folder / "other-profile") as page:
        layers = page.each("#layers a", "e.textContent")
        require(layers == ["before", "layers.0", "layers.1", "after"], f"a row for each layer: {layers}")
        names = page.each(shown, "e.textContent")
        require("layers.1.qkv" in names and "layers.0.qkv" not in names, "the faulty layer is open")
        page.each("#layers a", "e.textContent == 'layers.0' && (e.click(), onhashchange())")
        names = page.each(shown, "e.textContent")
        require("layers.0.qkv" in names and "layers.1.qkv" not in names, "a click opens another")
        plots = set(page.each("img.plot", "e.naturalWidth > 0 && e.alt"))
        require(plots >= {"SQNR by layer", "SQNR by position"}, f"both plots show: {plots}")


def main() -> None:
    signal.signal(signal.SIGALRM, lambda *_: sys.exit("FAILED: Chromium did not answer in time"))
    signal.alarm(TIME_LIMIT_SECONDS)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        arguments = [*write_model(folder, NAMES), "--inject", "skip-observer", "--out", str(folder / "run")]
        status = subprocess.run([sys.argv[1], *arguments], check=False, stdout=subprocess.DEVNULL).returncode
        require(status == 1, f"the run finds its planted fault, yet it exits {status}")
        result = json.loads((folder / "run" / "result.json").read_text())
        # Alone in another folder, the page has nothing to lean on.
        url = (folder / "run" / "report.html").rename(folder / "alone.html").as_uri()
        with open_page(url, folder / "profile") as page:
            check_layout(page, result)
            check_plots(page, result)
            check_table(page, result)
            check_inert(page, url)
        check_layers(sys.argv[1], folder)
    print("report page: verdict first, plots drawn, table sorts, names inert, nothing fetched")


if __name__ == "__main__":
    main()
