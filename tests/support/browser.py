"""Chromium, kept to this machine."""

import shutil
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium")
ANOTHER_SITE = "elsewhere.test"  # which the browser finds on loopback, as a site that has pointed its name there
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    f"--host-resolver-rules=MAP {ANOTHER_SITE} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=_FLAGS)
