"""Headless Chromium, driven through ChromeDriver's WebDriver protocol."""

import base64
import json
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.servers import Server

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMEDRIVER = shutil.which("chromedriver")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--disable-dev-shm-usage",
    "--hide-scrollbars",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    # The page must work with no network but its own server.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    # Chromium refuses to start as root with its sandbox on.
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]


class Browser(Server):
    ready_path = "/status"
    session = ""

    def command(self) -> Sequence[str | Path]:
        return [str(CHROMEDRIVER), f"--port={self.port}"]

    def start(self) -> None:
        super().start()
        chromium = {"binary": CHROMIUM, "args": [*FLAGS, f"--user-data-dir={self.folder}/profile"]}
        wanted = {"goog:chromeOptions": chromium, "goog:loggingPrefs": {"browser": "SEVERE"}}
        try:
            self.session = "/" + self._do("", capabilities={"alwaysMatch": wanted})["sessionId"]
        except RuntimeError:
            super().close()
            raise
        self.resize(1360, 900)

    def close(self) -> None:
        self.request("DELETE", f"/session{self.session}")
        super().close()
        shutil.rmtree(self.folder / "profile", ignore_errors=True)

    def __exit__(self, *_: object) -> None:
        # Chromium's helpers may still be writing to the profile.
        self.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def visit(self, url: str) -> None:
        self._do("/url", url="about:blank")
        self._do("/url", url=url)

    def run(self, script: str, *arguments: object) -> Any:
        return self._do("/execute/sync", script=script, args=arguments)

    def texts(self, selector: str) -> list[str]:
        """Of the elements that are shown."""
        script = (
            "return [...document.querySelectorAll(arguments[0])].filter(e => e.checkVisibility()).map(e => e.innerText)"
        )
        return list(self.run(script, selector))

    def wait_for(self, selector: str, text: str = "", count: int = 1) -> list[str]:
        deadline = time.monotonic() + 120
        while True:
            found = self.texts(selector)
            if sum(text in one for one in found) >= count:
                return found
            if time.monotonic() > deadline:
                raise TimeoutError(f"no '{text}' in {selector}: {found}\n{self.texts('#notice')}\n{self.errors()}")
            time.sleep(0.05)

    def click(self, selector: str) -> None:
        """In one step, since the page may draw an element anew at any moment."""
        self.run("document.querySelector(arguments[0]).click()", selector)

    def enter(self, selector: str, value: str) -> None:
        script = """const field = document.querySelector(arguments[0]); field.value = arguments[1];
                    for (const kind of ["input", "change"]) field.dispatchEvent(new Event(kind))"""
        self.run(script, selector, value)

    def errors(self) -> list[str]:
        """Those in the console since the last call, refused requests and scripts among them."""
        return [entry["message"] for entry in self._do("/se/log", type="browser")]

    def prefer(self, scheme: str) -> None:
        self._devtools("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": scheme}])

    def resize(self, width: int, height: int) -> None:
        self._devtools(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False
        )

    def screenshot(self) -> bytes:
        return base64.b64decode(self._devtools("Page.captureScreenshot")["data"])

    def _devtools(self, command: str, **parameters: object) -> Any:
        return self._do("/goog/cdp/execute", cmd=command, params=parameters)

    def _do(self, path: str, **body: object) -> Any:
        reply = self.request("POST", f"/session{self.session}{path}", json.dumps(body).encode())
        if reply.status != 200:
            raise RuntimeError(f"{path}: {reply.json()['value']['message']}")
        return reply.json()["value"]
