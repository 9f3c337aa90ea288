"""A tour of the console in a Chinese browser, which finds any English that the console itself adds."""

import re

from browser import command, fits_a_phone, main, root, start
from playwright.sync_api import expect

NAMES = {"Belay", "English", "JSON", "MCP", "HTTP", "token", "YAML"}
OWN_ERRORS = {"In doubt", "Crashed"}
TEXTS = """() => {
    const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
    const texts = [];
    while (walker.nextNode()) {
        if (!walker.currentNode.parentElement.closest("noscript, code")) texts.push(walker.currentNode.data);
    }
    for (const name of ["aria-label", "title", "placeholder"]) {
        texts.push(...[...document.querySelectorAll(`[${name}]`)].map((it) => it.getAttribute(name)));
    }
    return texts;
}"""


def tour(page, *addresses):
    expect(page.locator("h1")).to_have_text("运行")
    for run in [1, 2]:
        start(page, id=run, deed="echo")
    command(page, "runs/w:2/cancel", {})
    start(page, id=3, deed="crash")
    data = []

    def record(route):
        response = route.fetch()
        data.append(response.text())
        route.fulfill(response=response)

    def check():
        for _ in range(3):
            page.evaluate("document.querySelectorAll('details').forEach((it) => it.open = true)")
            page.evaluate("new Promise(requestAnimationFrame)")
        phrases = {
            phrase
            for text in page.evaluate(TEXTS)
            for phrase in re.findall(r"[A-Za-z]{2,}(?: [A-Za-z]+)*", text)
        }
        served = "".join(data)
        # A project's own error names are shown as words.
        errors = {it.replace("_", " ").capitalize() for it in re.findall(r'"([A-Z_]+)"', served)}
        english = {it for it in phrases - NAMES - (errors - OWN_ERRORS) if it not in served}
        assert not english, (page.url, english)
        fits_a_phone(page)

    page.route(re.compile(r"/v1/(?!.*stream)"), record)
    for address in addresses:
        address, _, selector = address.partition(" ")
        page.locator("main").evaluate("main => main.replaceChildren()")
        page.goto(f"{root(page)}#/{address}")
        expect(page.locator(f"main {selector}").first).to_be_visible()
        check()
        for radio in page.get_by_role("radio").all():
            radio.check()
            check()
    page.goto(f"{root(page)}#/run/w:1")
    for name in ["修改", "分叉", "取消"]:
        page.get_by_role("button", name=name, exact=True).click()
        expect(page.get_by_role("dialog")).to_be_visible()
        check()
        page.keyboard.press("Escape")

    page.goto(f"{root(page)}#/workflows/absent")
    expect(page.get_by_role("alert").locator("strong")).to_have_text("未找到")
    expect(page.get_by_role("alert").locator("p[lang=en]")).to_contain_text("absent")
    page.goto(f"{root(page)}#/run/w:1")
    expect(page.locator("h1 .pill")).to_be_visible()

    page.unroute_all(behavior="ignoreErrors")
    page.get_by_role("button", name="English").click()
    expect(page.locator("h1 .pill")).to_have_text("Waiting")
    page.reload()
    expect(page.locator("html")).to_have_attribute("lang", "en")


main(globals(), locale="zh-CN")
