"""Signing in through a real provider, behind a load balancer."""

import os
from urllib.parse import parse_qs, urlsplit

from browser import fits_a_phone, main, press
from playwright.sync_api import expect

LINK = "Sign in with your company account"
CONSOLE = {"x-belay-console": "1"}


def sign_in(page, name):
    page.get_by_role("link", name=LINK).click()
    page.locator("input[name=login]").fill(name)
    page.keyboard.press("Enter")


def sign_in_and_out(page):
    url = page.url
    visited = []
    page.on("request", lambda request: visited.append(request.url))
    sign_in(page, "sam")
    expect(page.get_by_role("alert")).to_contain_text("in no group that may use Belay")
    fits_a_phone(page)
    asked = parse_qs(urlsplit(next(it for it in visited if "code_challenge" in it)).query)
    assert asked["code_challenge_method"] == ["S256"] and asked["state"] != asked["nonce"]

    # A link in an alert leads to its run, by way of the provider, which asks again after a refusal.
    page.goto(f"{url}#/run/w:1")
    page.reload()
    sign_in(page, "kim")
    expect(page.locator("h1")).to_contain_text("w:1")
    [cookie] = page.context.cookies(url)
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Strict"), cookie
    assert "kim" not in cookie["value"] and page.evaluate("document.cookie") == ""

    def status(method, path, value=cookie["value"], **headers):
        headers |= {"cookie": f"{cookie['name']}={value}"}
        return page.request.fetch(url + path, method=method, headers=headers).status

    assert [status("GET", f"v1/runs/{run}") for run in ["w:1", "w:1", "v:1"]] == [200, 200, 403]
    assert status("GET", "v1/runs", value=cookie["value"][:-4] + "AAAA") == 401
    # A form can send no header of its own, and the browser says where a script is from.
    assert [status("POST", "v1/runs/w:1/cancel"), status("POST", "auth/logout")] == [401, 401]
    assert status("POST", "v1/runs/w:1/cancel", origin="http://localhost:1", **CONSOLE) == 403

    page.get_by_role("radio", name="Approve", exact=True).check()
    page.locator("form button[type=submit]").first.click()
    expect(page.locator("h1 .pill").first).to_have_text("Succeeded")

    press(page, "Sign out kim@plant (operator)")
    expect(page.get_by_role("link", name=LINK)).to_be_visible()
    # Each node soon refuses a copy of the cookie.
    while [status("GET", "v1/caller") for _ in range(4)] != [401] * 4:
        page.wait_for_timeout(100)

    # The provider's reply is of no use a second time, or in another browser.
    page.goto([it for it in visited if "/auth/callback" in it][-1])
    expect(page.get_by_role("alert")).to_contain_text("began in another browser")
    sign_in(page, "lee")
    expect(page.get_by_role("button", name="Sign out lee@plant (viewer)")).to_be_visible()


main(globals(), others=[os.environ["PROVIDER"]])
