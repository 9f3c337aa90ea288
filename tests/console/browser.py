"""What the visits to the console share. Each file of visits runs as `FILE URL VISIT ARGUMENT...`."""

import shutil
import sys
from urllib.parse import quote

from playwright.sync_api import expect, sync_playwright

PATIENCE_MS = 90_000
BROWSER = ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
BROWSER += ["--disable-background-networking", "--disable-component-update"]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose(page, name):
    page.get_by_role("radio", name=name, exact=True).check()


def go(page, section):
    page.get_by_label("Sections").get_by_role("link", name=section).click()


def root(page):
    return page.url.split("#")[0]


def open_run(page, run_id):
    page.goto(f"{root(page)}#/run/{quote(run_id, safe='')}")
    expect(page.locator("h1")).to_contain_text(run_id)


def has_status(page, status):
    expect(page.locator("h1 .pill").first).to_have_text(status)


def command(page, path, body, wait=True):
    """Sends a command as a colleague called kim would, past the page."""
    options = {"wait": str(wait).lower()} | ({} if path.endswith("/runs") else {"by": "kim"})
    response = page.request.post(f"{root(page)}v1/{path}", params=options, data=body)
    assert response.ok, response.text()
    return response.json()


def start(page, wait=True, workflow="w", **fields):
    return command(page, f"workflows/{workflow}/runs", fields, wait)


def fits_a_phone(page):
    size = page.viewport_size
    page.set_viewport_size({"width": 360, "height": 740})
    assert page.locator("html").evaluate("html => html.scrollWidth") <= 360, page.url
    page.set_viewport_size(size)


def main(visits, locale="en-GB", others=()):
    """A request is a fault unless it goes to the console, or to one of the `others`."""
    url, visit, *arguments = sys.argv[1:]
    with sync_playwright() as playwright:
        # The headless shell is the same engine without the browser's own windows, at half the cost.
        path = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        path = path or sys.exit("there is no chromium; run infra/setup test")
        browser = playwright.chromium.launch(executable_path=path, args=BROWSER)
        context = browser.new_context(locale=locale)
        context.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        faults = []
        context.on("weberror", lambda fault: faults.append(fault.error))
        context.on("request", lambda it: it.url.startswith((url, *others)) or faults.append(it.url))
        context.on("console", lambda it: "Policy" in it.text and faults.append(it.text))
        page = context.new_page()
        page.goto(url)
        try:
            visits[visit](page, *arguments)
        except Exception:
            print(faults, page.url, page.locator("body").inner_text(), sep="\n")
            raise
        assert not faults, faults
